"""How an operator and a call of it are written on the command line, and in a bundle's recipe."""

import ast
import contextlib
import difflib
import functools
import importlib
import re
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from opsmith.cli.common import built_in
from opsmith.core import dtypes
from opsmith.core.errors import naming
from opsmith.core.spec import TensorSpec
from opsmith.ops.declaration import Declaration
from opsmith.toolchain.explicit import Plan
from opsmith.toolchain.plans import by_name, declaration_of, planned

# float16[8,4096], or float16:8x4096 which no shell expands. Strides may follow, as @[1,8] or @1x8.
SIZES = r"(\[[-\d\s,x]*\]|[-\d,x]*)"
TENSOR = re.compile(rf"([a-z]+\d*)\s*(?::|(?=\[)){SIZES}(?:@{SIZES})?")
WORDS = {"true": True, "false": False, "none": None}


@functools.cache
def defined_in(place: str) -> dict[str, Any]:
    """Run a user's file or module. What it prints is kept apart from a command's own output."""
    is_file = place.endswith(".py")
    sys.path.insert(0, str(Path(place).parent) if is_file else "")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return runpy.run_path(place) if is_file else vars(importlib.import_module(place))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"line {frame.lineno}: " for frame in frames if frame.name == "<module>"]
        cause = f"{''.join(lines[:1])}{type(error).__name__}: {error}"
        raise ValueError(f"cannot load {place}: {cause}") from None


def spelling(name: str) -> str:
    return re.sub("[-_]", "", name.lower())


@functools.cache
def operator_named(name: str) -> Declaration[Any]:
    """A built-in function, or a user's as MODULE:NAME or FILE.py:NAME."""
    place, _, own = name.rpartition(":")
    if place:
        names = defined_in(place)
        if own not in names:
            raise ValueError(f"{place} defines no {own!r}")
        return declaration_of(names[own])
    known = built_in()
    # MaskedFill, masked-fill and opsmith.masked_fill are masked_fill.
    for candidate, declaration in known.items():
        if spelling(candidate) == spelling(name.removeprefix("opsmith.")):
            return declaration
    near = difflib.get_close_matches(name.lower(), known, 1)
    hint = f"did you mean {near[0]}?" if near else "`opsmith ops` lists them"
    raise ValueError(f"there is no function {name!r}; {hint}")


def dtype_name(text: str) -> str:
    """f32, fp32, bf16, i64 and u8 are spelled out."""
    short = {"f": "float", "fp": "float", "bf": "bfloat", "i": "int", "u": "uint"}
    return re.sub(r"^(fp?|bf|i|u)(?=\d)", lambda found: short[found[1]], text)


def value_of(text: str, device: str) -> Any:
    text = text.strip()
    if found := TENSOR.fullmatch(text):
        shape, strides = (
            None if part is None else [int(n) for n in re.findall(r"-?\d+", part)]
            for part in found.groups()[1:]
        )
        return TensorSpec(shape or (), dtype_name(found[1]), device, strides)
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    if dtype_name(text) in dtypes.BY_NAME:
        return dtype_name(text)
    read = float if text.lstrip("+-").lower() in ("inf", "nan") else ast.literal_eval
    try:
        return read(text)
    except (SyntaxError, ValueError):
        raise ValueError(
            f"cannot read {text!r}; give a tensor like float16[8,4096], a number or a list"
        ) from None


def plan_of(
    declaration: Declaration[Any], arguments: list[str], device: str, chip: str | None = None
) -> Plan:
    positional, named = [], {}
    with naming(declaration.name):
        for text in arguments:
            name, _, value = text.rpartition("=")
            if not name and text.startswith("--"):
                raise ValueError(f"there is no option {text}; give a parameter as NAME=VALUE")
            if (name := name.strip().lstrip("-")) in named:
                raise ValueError(f"{name} is given twice")
            if name:
                named[name] = value_of(value, device)
            else:
                positional.append(value_of(value, device))
        if "device" in declaration.attributes:
            named.setdefault("device", device)
        return planned(declaration, by_name(declaration, *positional, **named), chip)
