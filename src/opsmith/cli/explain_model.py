"""`opsmith explain MODEL`."""

from pathlib import Path
from typing import Any

import typer

from opsmith.cli import common


def explain_model(path: Path, as_json: bool) -> None:
    """Show each node of a model, what it was adapted to, and its shapes."""
    from opsmith.graph import explain, load

    report = explain.explain(load(path))
    if as_json:
        common.print_json(report)
        return

    def arguments(node: dict[str, Any]) -> str:
        marked = node["inputs"] | {f"@{name}": value for name, value in node["attributes"].items()}
        return ", ".join(f"{name}={listed(value)}" for name, value in marked.items())

    def listed(value: Any) -> str:
        return f"[{', '.join(map(listed, value))}]" if isinstance(value, tuple) else str(value)

    def results(node: dict[str, Any]) -> str:
        return ", ".join(f"{value['name']} {value['type']}" for value in node["outputs"])

    def ends(side: str) -> list[tuple[str, str]]:
        return [(side, "type"), *((value["name"], value["type"]) for value in report[f"{side}s"])]

    nodes = [
        (n["name"], n["operator"], n["type"], n["runs"], results(n), arguments(n))
        for n in report["nodes"]
    ]
    heading = "node", "operator", "adapted to", "runs", "results", "inputs, @attributes"
    common.print_table(ends("input"))
    typer.echo()
    common.print_table([heading, *nodes])
    typer.echo()
    common.print_table(ends("output"))
