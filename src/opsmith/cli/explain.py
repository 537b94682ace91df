"""`opsmith explain FUNCTION`, and how a call is written on the command line."""

import ast
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from opsmith.cli import common
from opsmith.cli.explain_model import explain_model
from opsmith.core import dtypes
from opsmith.core.errors import naming
from opsmith.core.spec import TensorSpec
from opsmith.ops.declaration import Declaration
from opsmith.toolchain.plans import Plan, planned

# float16[8,4096], or float16:8x4096 which no shell expands. Strides may follow, as @[1,8] or @1x8.
SIZES = r"(\[[-\d\s,x]*\]|[-\d,x]*)"
TENSOR = re.compile(rf"([a-z]+\d*)\s*(?::|(?=\[)){SIZES}(?:@{SIZES})?")
WORDS = {"true": True, "false": False, "none": None}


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
    try:
        return (
            float(text) if text.lstrip("+-").lower() in ("inf", "nan") else ast.literal_eval(text)
        )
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
        try:
            given = declaration.signature.bind(*positional, **named)
        except TypeError as error:
            raise TypeError(
                f"{error}; it takes {', '.join(declaration.signature.parameters)}"
            ) from None
        given.apply_defaults()
        return planned(declaration, given.arguments, chip)


def explain(
    function: Annotated[
        str, Argument(metavar="FUNCTION", help="A name, FILE.py:NAME, or a MindIR or ONNX file.")
    ],
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="ARGUMENT",
            help="VALUE or NAME=VALUE. A tensor is DTYPE[SHAPE], or DTYPE[SHAPE]@[STRIDES].",
        ),
    ] = None,
    device: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="cpu, cuda (an H100 if there is no GPU) or npu. Default: cpu, or with a chip npu.",
        ),
    ] = None,
    chip: Annotated[
        str | None, Option(metavar="NAME", help="An Ascend chip, whose dtypes are enforced.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the plan as JSON.")] = False,
) -> None:
    """Show how a call is planned, or what a model holds. Nothing runs.

    A plan has outputs, a tiling key, tiling data and a workspace.

    \b
    opsmith explain logit 'float16[8,4096]' eps=1e-6
    opsmith explain top_k f32:64x128256 50 --device cuda
    opsmith explain masked_fill 'bf16[4,128]' 'bool[128]' -1 --chip ascend910b
    opsmith explain model.mindir
    """
    if function.endswith(".py"):
        raise ValueError(f"name an operator of that file, as {function}:NAME")
    is_file = Path(function).suffix or "/" in function or Path(function).is_file()
    if is_file and not re.fullmatch(r".+:\w+|opsmith\.\w+", function):
        if arguments or device or chip:
            raise ValueError("a model file takes no arguments, --device or --chip")
        explain_model(Path(function), as_json)
        return
    device = device or ("npu" if chip else "cpu")
    plan = plan_of(common.operator_named(function), arguments or [], device, chip)
    if as_json:
        common.print_json(described(plan))
    else:
        show(plan)


def described(plan: Plan) -> dict[str, Any]:
    def plain(spec: TensorSpec) -> dict[str, Any]:
        return {**vars(spec), "dtype": spec.dtype.name}

    return {
        "function": plan.recipe.function,
        "chip": plan.chip and plan.chip.unit,
        "inputs": {name: plain(spec) for name, spec in plan.inputs.items()},
        "outputs": [plain(spec) for spec in plan.outputs],
        "workspace_size": plan.workspace_size,
        "tiling_key": plan.tiling_key,
        "tiling": plan.tiling,
    }


def show(plan: Plan) -> None:
    tiling = plan.tiling
    rows = [("function", plan.recipe.function), ("target", tiling["target"])]
    rows += [(f"input {name}", spec) for name, spec in plan.inputs.items()]
    rows += [("output", spec) for spec in plan.outputs]
    rows += [("workspace", f"{plan.workspace_size} bytes"), ("tiling key", plan.tiling_key)]
    count = len(tiling["launches"])
    common.print_table([*rows, ("tiling data", "1 launch" if count == 1 else f"{count} launches")])
    for launch in tiling["launches"]:
        typer.echo(f"\n{launch['kernel']}, grid {launch['grid']}")
        given = [(f"  {name}", v) for name, v in launch["arguments"].items() if v is not None]
        common.print_table(given)
