"""Imports point from the outer layers to the inner ones, never back."""

import ast
import importlib.util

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
