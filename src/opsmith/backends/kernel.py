"""The part of a launch that decides which binary it needs."""

import functools
import importlib
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from opsmith.core.dtypes import DType
from opsmith.core.nested import map_leaves
from opsmith.core.spec import ALIGNMENT
from opsmith.core.view import Constant
from opsmith.families.shared.launch import Fixed, Guard, Launch, Multiple, Pointer, Table


@dataclass(frozen=True)
class Parameter:
    """The type of one run-time argument."""

    kind: type  # Pointer, Constant, Table, Guard or int
    dtype: DType | None = None
    divisor: int = 1  # of an integer, or of a pointer's address


@dataclass(frozen=True)
class Kernel:
    """A kernel function with the types and constants that it is compiled for."""

    name: str
    parameters: tuple[tuple[str, Any], ...]  # by name: Parameter, Fixed, or tuples of them
    warps: int = 0
    registers: int | None = None

    @staticmethod
    def of(launch: Launch, is_gpu: bool) -> "Kernel":
        def parameter(value: Any) -> Any:
            if isinstance(value, Pointer):
                return Parameter(Pointer, value.dtype, ALIGNMENT if is_gpu and value.aligned else 1)
            if isinstance(value, Constant):
                return Parameter(Constant, value.dtype)
            if isinstance(value, Table | Guard):
                return Parameter(type(value))
            if isinstance(value, Fixed):
                return value
            if not is_gpu:
                return Parameter(int)
            return Parameter(
                int, launch.integer, value.factor if isinstance(value, Multiple) else 1
            )

        parameters = ((name, map_leaves(parameter, v)) for name, v in launch.arguments.items())
        return Kernel(
            launch.kernel, tuple(parameters), *((launch.warps, launch.registers) if is_gpu else ())
        )

    def function(self, backend: str) -> Any:
        module, name = self.name.split(".")
        return getattr(
            importlib.import_module(f"opsmith.backends.{backend}.kernels.{module}"), name
        )

    @functools.cache  # noqa: B019 (kernels stay loaded for the life of the process anyway)
    def signature(self) -> str:
        """A text that is the same in every process, and differs between binaries."""

        def stable(value: Any) -> Any:
            if isinstance(value, Fixed):
                return map_leaves(stable, value.value)
            if isinstance(value, FunctionType):
                return f"{value.__module__}.{value.__qualname__}"
            return value

        return repr((self.name, self.warps, self.registers, map_leaves(stable, self.parameters)))


def type_name(dtype: DType) -> str:
    """As Triton spells it."""
    names = {"bool": "u8", "bfloat16": "bf16"}
    return names.get(dtype.name) or f"{dtype.kind.replace('f', 'fp')}{8 * dtype.itemsize}"


def word_of(value: int | Multiple | Constant) -> int:
    """The integer that carries a scalar argument."""
    if isinstance(value, Constant):
        return value.pattern
    return value.value if isinstance(value, Multiple) else value
