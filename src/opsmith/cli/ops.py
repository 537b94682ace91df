"""`opsmith ops`."""

from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option

from opsmith.cli import calls, common
from opsmith.core import dtypes


def summary(names: Sequence[str]) -> str:
    groups = {"all": dtypes.ALL, "numbers": dtypes.NUMBERS}
    whole = [word for word, group in groups.items() if len(group) == len(names)]
    return whole[0] if whole else ", ".join(names) or "none"


def ops(
    functions: Annotated[
        list[str] | None, Argument(metavar="FUNCTION", help="Default: all built-in ones.")
    ] = None,
    target: Annotated[
        list[str] | None,
        Option("--target", "--chip", metavar="NAME", help="Only cpu, sm_80, sm_90 or this chip."),
    ] = None,
    dtype: Annotated[
        str | None, Option(metavar="NAME", help="Only where this dtype is taken.")
    ] = None,
    as_json: common.AsJson = False,
) -> None:
    """List the operators, with their dtypes on each target.

    "all" is bool, int8 to int64, uint8 to uint64, float16, bfloat16, float32 and float64.
    "numbers" leaves out bool. A chip's row is what CANN allows, not what has run there.

    \b
    opsmith ops logit masked_fill
    opsmith ops --target "Atlas A2" --dtype bfloat16
    """
    from opsmith.toolchain import contents

    chosen = [*map(calls.operator_named, functions or [])] or common.built_in().values()
    targets = [contents.find_target(name) for name in target or contents.TARGETS]
    wanted = dtype and dtypes.as_dtype(calls.dtype_name(dtype), "--dtype")
    table: dict[str, dict[str, list[str]]] = {}
    for declaration in chosen:
        for found, chip in targets:
            taken = contents.dtypes_on(declaration, chip)
            if not dtype or wanted in taken:
                table.setdefault(declaration.name, {})[found.arch] = [own.name for own in taken]
    if as_json:
        common.print_json(table)
        return
    rows = [("function", "dtypes", "targets")]
    for function, by_target in table.items():
        alike: dict[str, list[str]] = {}
        for arch, names in by_target.items():
            alike.setdefault(summary(names), []).append(arch)
        rows += [(function, names, ", ".join(archs)) for names, archs in alike.items()]
    common.print_table(rows)
