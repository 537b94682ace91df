"""Huawei's Ascend chips, and the dtypes that CANN's definitions allow on each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from opsmith.core.dtypes import BFLOAT16, BOOL, BY_NAME, FLOAT16, FLOAT32, INT32, DType, describe

# CANN defines these operators. The others are refused nowhere.
DEFINED = ("masked_fill", "logit", "logit_grad", "shrink")

PLAIN_FLOATS = (FLOAT16, FLOAT32)
FLOATS = (*PLAIN_FLOATS, BFLOAT16)
OLDER = {"masked_fill": (*PLAIN_FLOATS, BY_NAME["int8"], INT32, BOOL)}
NEWER = {"masked_fill": (*OLDER["masked_fill"], BFLOAT16), "logit": FLOATS, "logit_grad": FLOATS}


@dataclass(frozen=True, eq=False)
class Chip:
    unit: str  # CANN's "compute unit"
    aliases: tuple[str, ...]  # former names and products
    dtypes: Mapping[str, tuple[DType, ...]]  # of the defined operators that it has
    arch: str | None = None  # as Ascend's Triton compiler calls it, if that supports it

    def takes(self, function: str, dtype: DType) -> bool:
        return function not in DEFINED or dtype in self.dtypes.get(function, ())

    def check(self, function: str, argument: str, dtype: DType) -> None:
        if self.takes(function, dtype):
            return
        own = describe(self.dtypes[function]) if function in self.dtypes else "none"
        others = ", ".join(chip.unit for chip in CHIPS if chip.takes(function, dtype)) or "none"
        raise TypeError(
            f"{argument} has dtype {dtype.name}, which {self.unit} does not take "
            f"(it takes {own}); chips that do: {others}"
        )


def atlas(series: str) -> tuple[str, ...]:
    uses = ("", " training", " inference", " training and inference")
    return tuple(f"Atlas {series}{use}" for use in uses)


CHIPS = (
    Chip(
        "ascend950",
        ("ascend910_95", "Ascend 950PR", "Ascend 950DT", "950PR", "950DT", "Ascend 950PR, 950DT"),
        {**NEWER, "shrink": PLAIN_FLOATS},
        "Ascend950PR_9589",
    ),
    Chip("ascend910_93", atlas("A3"), NEWER, "Ascend910_9391"),
    Chip("ascend910b", atlas("A2"), NEWER, "Ascend910B1"),
    Chip(
        "ascend310b",
        tuple(
            f"Atlas {model} A2{use}"
            for model in ("200I/500", "200I", "500")
            for use in ("", " inference")
        ),
        OLDER,
    ),
    Chip("ascend310p", ("Atlas inference",), OLDER),
    Chip("ascend910", ("Atlas training",), OLDER),
)


def spelling(name: str) -> str:
    return re.sub(r"series|products?|[\W_]", "", name.lower())


def find(name: object) -> Chip:
    """The chip of a unit or product name, in any case and spacing."""
    for chip in CHIPS:
        if spelling(str(name)) in map(spelling, (chip.unit, *chip.aliases)):
            return chip
    units = ", ".join(chip.unit for chip in CHIPS)
    raise ValueError(f"chip is {name!r}; it must be one of {units}, or a product like 'Atlas A2'")
