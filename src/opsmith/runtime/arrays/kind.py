"""What the runtime needs to know about a kind of array."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from opsmith.core.spec import TensorSpec

# By an operand's exact type: a cheap key that differs whenever the operand needs another plan
# or another treatment. Kinds add their types; any other type takes the slow path.
FINGERPRINTS: dict[type, Callable[[Any], Hashable]] = {
    bool: repr,
    int: hex,
    float: lambda value: value or repr(value) if value == value else "nan",  # -0.0 equals 0.0
}
# PyTorch's plain types, once it is in use. Shortcuts test them with its guards.
TENSOR_TYPES: set[type] = set()


class Kind(ABC):
    # Appended to an array's name, these make its address, and what a launcher takes for it.
    pointer = address_suffix = ".data_ptr()"

    def readable(self, array: Any, name: str) -> Any:
        """`array` in a form that kernels can read: itself, a view or, failing that, a copy."""
        return array

    @abstractmethod
    def spec(self, array: Any) -> TensorSpec: ...

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    @abstractmethod
    def is_writable(self, array: Any) -> bool: ...

    def mark_changed(self, array: Any) -> None:  # noqa: B027
        """Tell the array's owner that a kernel wrote to it."""


class OwnKind(Kind):
    """A kind that opsmith can also create."""

    @abstractmethod
    def allocator(self, spec: TensorSpec) -> Callable[[], Any]: ...

    @abstractmethod
    def from_numpy(self, array: np.ndarray, device: str) -> Any: ...

    @abstractmethod
    def to_numpy(self, array: Any) -> np.ndarray: ...
