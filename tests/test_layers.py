"""Imports point from the outer layers to the inner ones, and private interfaces stay confined."""

import ast
import importlib.util
import re

import pytest
from processes import ROOT

SOURCE = ROOT / "src"
MODULES = sorted((SOURCE / "opsmith").rglob("*.py"))
# Innermost first. Parts that share a layer do not know each other. "" is the package's own
# namespace, which holds the public functions.
LAYERS = [
    ["core"],
    ["families"],
    ["backends", "ops"],
    ["runtime"],
    ["pytorch", "toolchain"],
    ["aclnn", "graph"],
    [""],
    ["bench", "demo"],
    ["cli"],
    ["__main__"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def part_of(module):
    """The part that a dotted name within the package belongs to."""
    name = [*module.split("."), ""][1]
    path = SOURCE / "opsmith" / name
    return name if name and (path.is_dir() or path.with_suffix(".py").exists()) else ""


def imported_parts(source, package):
    """The parts that a module imports anywhere, inside its functions too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{origin}.{alias.name}" for alias in node.names]
    return {part_of(name) for name in names if name.partition(".")[0] == "opsmith"}


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(SOURCE)))
def test_a_module_imports_only_inner_layers(path):
    names = path.relative_to(SOURCE).with_suffix("").parts
    own = part_of(".".join(names).removesuffix(".__init__"))
    assert own in DEPTH, f"{own} needs a place in LAYERS"
    others = imported_parts(path.read_text(), ".".join(names[:-1])) - {own}
    assert {part for part in others if DEPTH[part] >= DEPTH[own]} == set()


@pytest.mark.parametrize(
    ("source", "parts"),
    [
        ("import numpy", set()),
        ("import opsmith", {""}),
        ("from opsmith import cumsum, runtime", {"", "runtime"}),
        ("from ..backends import store", {"backends"}),
        ("def late():\n    import opsmith.core.spec", {"core"}),
    ],
)
def test_every_form_of_import_is_seen(source, parts):
    assert imported_parts(source, "opsmith.ops") == parts


# The modules that may use what a library does not document. Ascend's Triton is a library apart.
INSIDERS = {
    "runtime/arrays/torch_internals.py",
    "runtime/bridge.py",  # marks two functions for Dynamo, before PyTorch is imported
    "pytorch/internals.py",
    "pytorch/accelerate/gate.py",
    "backends/cpu/openmp.py",
    "backends/cpu/tracing.py",
    "backends/cpu/lowering.py",
    "backends/gpu/compiler.py",
    "backends/gpu/language.py",
}
INNER_PACKAGE = (
    r"(C|(.*\.)?_C|numba\.(core|cpython|np)|triton\.(backends|compiler|runtime)|tl\.core)"
)
IN_PYTHONS_MANUAL = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}


def private_names(source):
    """The private interfaces that a module uses, by their dotted names from the private part on."""
    tree = ast.parse(source)
    inner = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "module", None)
            names += [".".join(filter(None, [origin, alias.name])) for alias in node.names]
        elif isinstance(node, ast.Attribute) and id(node) not in inner:
            parts = []
            while isinstance(node, ast.Attribute):
                parts, node = [node.attr, *parts], node.value
            names.append(".".join([getattr(node, "id", "value"), *parts]))
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            names.append(f"value.{getattr(node.args[1], 'value', '')}")
        elif isinstance(node, ast.Subscript) and ast.unparse(node.value).startswith("vars("):
            names.append(f"value.{getattr(node.slice, 'value', '')}")
    found = set()
    for name in names:
        if own := re.fullmatch(rf"{INNER_PACKAGE}\.(?P<rest>.+)", name):
            found.add(own["rest"])
        elif own := re.search(r"\.(_[a-zA-Z].*|__triton.*)", name):
            found.add(own[1])
    return found - IN_PYTHONS_MANUAL


def test_each_private_interface_is_used_in_one_module():
    users = {}
    for path in MODULES:
        for name in private_names(path.read_text()) if "ascend" not in path.parent.name else ():
            users.setdefault(name, set()).add(str(path.relative_to(SOURCE / "opsmith")))
    assert {name: own for name, own in users.items() if len(own) > 1 or own - INSIDERS} == {}


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("torch.empty(1).shape; self.__class__; pair._replace(a=1); numba.extending.models", set()),
        ("tensor._base; f(x)._version", {"_base", "_version"}),
        ("torch._C._is_tracing(); C._is_tracing; C.DispatchKey", {"_is_tracing", "DispatchKey"}),
        ("from torch._dynamo import config", {"_dynamo.config"}),
        ("from triton.compiler import ASTSource; tl.core.dtype", {"ASTSource", "dtype"}),
        ("getattr(x, '_cdata'); vars(f)['_mark'] = 1", {"_cdata", "_mark"}),
    ],
)
def test_every_form_of_private_use_is_seen(source, names):
    assert private_names(source) == names
