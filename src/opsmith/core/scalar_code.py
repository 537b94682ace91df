"""Lets a user's Python run on symbols, and points at the line that cannot."""

import builtins
import dis
import functools
import linecache
import math
import sys
import traceback
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from opsmith.core import symbols
from opsmith.core.scalar_math import SUBSTITUTES, either

# These run as they are, and their frames are never the place to send a user to.
LIBRARIES = ("opsmith.core", "opsmith.ops.formulas", "opsmith.runtime", "numpy", "torch")


class FormulaError(TypeError):
    """A formula that cannot be compiled."""


class Module:
    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return symbolic(getattr(self.__module, name))


class Scope(dict[str, Any]):
    """Global names, each translated when it is read."""

    def __init__(self, names: dict[str, Any]) -> None:
        def imported(*arguments: Any) -> Any:
            return Module(builtins.__import__(*arguments))

        own = vars(builtins) | {"__import__": imported}
        super().__init__(__builtins__=own, __name__=names.get("__name__"))
        self.names = names

    def __missing__(self, name: str) -> Any:
        return symbolic(self.names[name] if name in self.names else vars(builtins)[name])


def is_library(module: Any) -> bool:
    return module == "opsmith" or f"{module}.".startswith(tuple(f"{name}." for name in LIBRARIES))


def unknown(name: str, *_: Any) -> None:
    raise TypeError(f"{name} is not among the functions that a formula may use")


def has_try(function: FunctionType) -> bool:
    """A `with` block handles exceptions too, and has an instruction of its own for it."""
    names = [instruction.opname for instruction in dis.get_instructions(function)]
    return names.count("PUSH_EXC_INFO") > names.count("WITH_EXCEPT_START")


def symbolic(value: Any) -> Any:
    """What a name's value means inside a formula."""
    if id(value) in SUBSTITUTES:
        return SUBSTITUTES[id(value)]
    if isinstance(value, ModuleType):
        return Module(value)
    if isinstance(value, np.ufunc) or getattr(value, "__self__", None) is math:
        return either(value, functools.partial(unknown, value.__name__))
    if not isinstance(value, FunctionType):
        return value
    if hasattr(value, "formula"):  # another user's operator
        return symbolic(value.formula)
    if is_library(value.__module__):
        return value

    def call(*values: Any, **named: Any) -> Any:
        if has_try(value):
            raise TypeError(f"{value.__name__} has a `try`, but a kernel raises nothing to catch")
        cells = tuple(CellType(symbolic(cell.cell_contents)) for cell in value.__closure__ or ())
        defaults = tuple(map(symbolic, value.__defaults__ or ()))
        twin = FunctionType(value.__code__, Scope(value.__globals__), None, defaults, cells)
        twin.__kwdefaults__ = value.__kwdefaults__
        # Branches are joined where each function returns, so that they do not multiply.
        return symbols.every_way(lambda: twin(*values, **named))

    return call


def error_in(formula: Callable[..., Any], error: Exception) -> FormulaError:
    file, line = formula.__code__.co_filename, formula.__code__.co_firstlineno
    for frame, number in traceback.walk_tb(error.__traceback__):
        own = frame.f_code.co_filename
        is_installed = own.startswith((sys.prefix, sys.base_prefix, "<opsmith")) and own != file
        if not is_installed and not is_library(frame.f_globals.get("__name__")):
            file, line = own, number
    text = linecache.getline(file, line).strip()
    shown = f"`{text}`" if text else "this line"
    return FormulaError(f'File "{file}", line {line}: cannot compile {shown}: {error}')
