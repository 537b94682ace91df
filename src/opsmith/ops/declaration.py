"""How an operator is declared.

A declaration is a function whose annotations give each parameter's role. Its body runs once per
plan, on symbolic views and clean attributes, and returns the results with the problems that
fill them.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

from opsmith.core import dtypes
from opsmith.core.dtypes import DType
from opsmith.core.view import View
from opsmith.families.shared.target import Problem
from opsmith.ops import attributes


class Role(enum.Enum):
    DATA = "shares one dtype with the other data operands"
    MUTABLE = "data that the operator changes in place"
    INDEX = "integers or a mask, with a dtype of their own"
    FILL = "a number or a tensor of any dtype, which the operator converts"
    BOUND = "a number that sizes the result, so the host reads it even from a tensor"


class Operand(NamedTuple):
    """A parameter that can be a tensor."""

    role: Role
    dtypes: tuple[DType, ...] = dtypes.ALL
    takes_number: bool = False  # a number reaches the body as it is, not as a view


Tensor: TypeAlias = Annotated[Any, Operand(Role.DATA)]
Numbers: TypeAlias = Annotated[Any, Operand(Role.DATA, dtypes.NUMBERS)]
Floats: TypeAlias = Annotated[Any, Operand(Role.DATA, dtypes.FLOATS)]
TensorOrNumber: TypeAlias = Annotated[Any, Operand(Role.DATA, takes_number=True)]
MutableTensor: TypeAlias = Annotated[Any, Operand(Role.MUTABLE)]
MutableNumbers: TypeAlias = Annotated[Any, Operand(Role.MUTABLE, dtypes.NUMBERS)]
Indices: TypeAlias = Annotated[Any, Operand(Role.INDEX, dtypes.INTEGERS)]
Mask: TypeAlias = Annotated[Any, Operand(Role.INDEX, (dtypes.BOOL,))]
Fill: TypeAlias = Annotated[Any, Operand(Role.FILL, takes_number=True)]
Bound: TypeAlias = Annotated[Any, Operand(Role.BOUND, dtypes.NUMBERS, takes_number=True)]

Int: TypeAlias = Annotated[int, attributes.integer]
Flag: TypeAlias = Annotated[bool, attributes.flag]
Real: TypeAlias = Annotated[float, attributes.real]
OptionalReal: TypeAlias = Annotated[float | None, attributes.optional(attributes.real)]
Ints: TypeAlias = Annotated[Sequence[int], attributes.integers]
Axes: TypeAlias = Annotated[Any, attributes.integers]  # one integer or several
OptionalInts: TypeAlias = Annotated[Sequence[int] | None, attributes.optional(attributes.integers)]
OptionalDType: TypeAlias = Annotated[Any, attributes.optional(dtypes.as_dtype)]
# The caller's choice of device for an operator without tensors. The runtime acts on it.
Device: TypeAlias = Annotated[Any, attributes.optional(attributes.text)]


class Lowered:
    """An operator's results, and the problems that fill them, in order."""

    def __init__(self, results: View | tuple[View, ...], *problems: Problem) -> None:
        self.results = results if isinstance(results, tuple) else (results,)
        self.problems = problems


class Declaration[**P]:
    """Everything that opsmith knows about one operator."""

    def __init__(self, lower: Callable[P, Lowered]) -> None:
        self.lower: Callable[..., Lowered] = lower
        self.name = lower.__name__
        self.signature = inspect.signature(lower)
        self.operands: dict[str, Operand] = {}
        self.attributes: dict[str, attributes.Reader] = {}
        for name, parameter in self.signature.parameters.items():
            (meaning,) = parameter.annotation.__metadata__
            if isinstance(meaning, Operand):
                self.operands[name] = meaning
            else:
                self.attributes[name] = meaning
        self.data = self.having(Role.DATA, Role.MUTABLE)
        self.mutated = next(iter(self.having(Role.MUTABLE)), None)
        # For an elementwise operator: by operand, the elementwise operator that gives its
        # gradient from (*operands, dy, **attributes).
        self.gradients: Mapping[str, Declaration[Any]] = {}

    def having(self, *roles: Role) -> list[str]:
        return [name for name, operand in self.operands.items() if operand.role in roles]


def operator[**P](lower: Callable[P, Lowered]) -> Declaration[P]:
    """Declare an operator."""
    return Declaration(lower)
