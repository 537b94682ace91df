"""One call to race, described without any array so that every library can be given the same."""

import math
from dataclasses import dataclass, field
from typing import Any

from opsmith.core.dtypes import as_dtype
from opsmith.core.spec import Shape

LAYOUTS = ("contiguous", "transposed", "sliced", "stepped", "broadcast")


@dataclass(frozen=True)
class Operand:
    """An array to generate. `fill` names a method of `data.Source`, which is passed `bound`."""

    shape: Shape
    dtype: str = "float32"
    fill: str = "normal"
    bound: int | Shape | None = None
    layout: str = "contiguous"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * as_dtype(self.dtype).itemsize

    @property
    def stored_shape(self) -> Shape:
        """The shape of the contiguous array that `view` takes."""
        *leading, last = self.shape
        return {
            "contiguous": self.shape,
            "transposed": (last, *leading[1:], *leading[:1]),
            "sliced": (*leading, last + 3),
            "stepped": (*leading, last * 2),
            "broadcast": (1, *self.shape[1:]),
        }[self.layout]

    def view(self, stored: Any, xp: Any) -> Any:
        match self.layout:
            case "transposed":
                return stored.swapaxes(0, -1)
            case "sliced":
                return stored[..., 1:-2]
            case "stepped":
                return stored[..., ::2]
            case "broadcast":
                return xp.broadcast_to(stored, self.shape)
        return stored

    def __repr__(self) -> str:
        notes = (word for word in (self.fill, self.layout) if word not in ("normal", "contiguous"))
        return " ".join([f"{self.dtype}[{','.join(map(str, self.shape))}]", *notes])


@dataclass(frozen=True)
class Problem:
    """A call of a public function. `target` is the time in µs to reach on an H100."""

    name: str
    function: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)
    target: float | None = None
    seed: int = 0
    backward: bool = False  # the call is followed by the gradient of its first operand
    idiom: str | None = None  # how peers spell it, if not as they do the function

    @property
    def operands(self) -> list[Operand]:
        return [argument for argument in self.arguments if isinstance(argument, Operand)]

    @property
    def in_place(self) -> bool:
        return self.function.startswith("inplace_")

    def __str__(self) -> str:
        keywords = (f"{name}={value}" for name, value in self.keywords.items())
        call = f"{self.function}({', '.join([*map(repr, self.arguments), *keywords])})"
        return f"{call} and its gradient" if self.backward else call
