"""`opsmith explain`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from opsmith.cli import calls, common
from opsmith.core.spec import TensorSpec
from opsmith.graph import load
from opsmith.graph.explain import explain as described_model
from opsmith.toolchain.explicit import Plan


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
    as_json: common.AsJson = False,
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
        (common.print_json if as_json else show_model)(described_model(load(function)))
        return
    device = device or ("npu" if chip else "cpu")
    plan = calls.plan_of(calls.operator_named(function), arguments or [], device, chip)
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


def show_model(report: dict[str, Any]) -> None:
    def listed(value: Any) -> str:
        return f"[{', '.join(map(listed, value))}]" if isinstance(value, tuple) else str(value)

    def ends(side: str) -> list[tuple[str, str]]:
        return [(side, "type"), *((value["name"], value["type"]) for value in report[f"{side}s"])]

    rows = [("node", "operator", "adapted to", "runs", "results", "inputs, @attributes")]
    for node in report["nodes"]:
        results = ", ".join(f"{value['name']} {value['type']}" for value in node["outputs"])
        marked = node["inputs"] | {f"@{name}": value for name, value in node["attributes"].items()}
        given = ", ".join(f"{name}={listed(value)}" for name, value in marked.items())
        rows.append((node["name"], node["operator"], node["type"], node["runs"], results, given))
    common.print_table(ends("input"), rows, ends("output"))
