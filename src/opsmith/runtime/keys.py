"""What tells one call's attributes from another's. Operands have `FINGERPRINTS`."""

import marshal
from typing import Any

from opsmith.runtime import devices
from opsmith.runtime.arrays.kind import FINGERPRINTS
from opsmith.runtime.bridge import tensors


def attribute_key(value: Any) -> Any:
    """Tells apart the values that Python calls equal, such as 1, 1.0 and True."""
    kind = type(value)
    if kind is list or isinstance(value, tuple):  # such as a torch.Size
        try:
            return marshal.dumps(tuple(value), 2)  # later versions depend on reference counts
        except ValueError:
            return None  # it holds more than numbers, so no plan will be made for it
    return FINGERPRINTS[float](value) if kind is float else (kind, value)


def device_key(device: Any) -> Any:
    """A call that names a device has no tensor whose fingerprint would show a tracer."""
    if device is None:
        return None
    return device if device == "cpu" else devices.canonical(device), tensors().is_recording()
