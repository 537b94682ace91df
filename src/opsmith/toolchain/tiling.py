"""A plan's tiling data, as values that can be printed or saved as JSON."""

from types import FunctionType
from typing import Any

import numpy as np

from opsmith.core.dtypes import FLOATS, unsigned
from opsmith.core.view import Constant
from opsmith.families.launch import Fixed, Guard, Launch, Multiple, Pointer, Table
from opsmith.runtime.plan import Plan


def data(plan: Plan) -> dict[str, Any]:
    slots = [*plan.inputs, *(f"out{i}" for i in range(len(plan.outputs))), "workspace"]

    def plain(value: Any) -> Any:
        if isinstance(value, Fixed | Multiple):
            return plain(value.value)
        if isinstance(value, Table):
            return list(value.values)
        if isinstance(value, tuple):
            return [plain(member) for member in value]
        if isinstance(value, Pointer):
            return slots[value.slot] + f"{value.offset:+}" * bool(value.offset)
        if isinstance(value, Constant):
            number = np.array(value.pattern, unsigned(value.dtype.itemsize)).view(value.dtype)
            if value.dtype not in FLOATS:
                return number.item()
            return float(str(number)) if np.isfinite(number) else str(number)
        if isinstance(value, Guard):
            return value.argument
        if isinstance(value, FunctionType):
            return value.__name__
        return value if value is None or isinstance(value, int | float) else str(value)

    def described(launch: Launch) -> dict[str, Any]:
        arguments = {name: plain(value) for name, value in launch.arguments.items()}
        return {"kernel": launch.kernel, "grid": launch.grid, "arguments": arguments}

    return {
        "target": plan.target.arch,
        "cores": plan.target.cores,
        "launches": [described(launch) for launch in plan.launches],
    }
