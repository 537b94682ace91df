"""Records as one picture: a panel each, with a bar per case that runs left of 1x for a loss."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opsmith.bench.record import Record
from opsmith.bench.report import figure

try:
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'charts need Matplotlib: run pip install ".[plot]" in the opsmith folder'
    ) from error

FORMATS = ("png", "svg", "pdf")
# Blue and orange, which colour-blind readers can tell apart.
GAIN, LOSS = "#3572b0", "#d9540b"
INCHES_A_CASE, INCHES_A_PANEL = 0.165, 3.9
SWEEP_ROWS = 24  # a sweep is as tall as this many cases, whatever its draws
LEGEND = """\
How many times faster opsmith is than the fastest peer. Losses are orange.
"eager" is PyTorch, and "compile" is torch.compile.
Where opsmith ran on both arrays and tensors, its slower time counts."""


def format_of(path: Path) -> str:
    if (suffix := path.suffix[1:].lower()) not in FORMATS:
        raise ValueError(f"--plot is {str(path)!r}; it must end in .png, .svg or .pdf")
    return suffix


def draw(records: Sequence[Record]) -> Figure:
    sweeps = {record.sweep_seed is not None for record in records}
    if len(sweeps) > 1:
        raise ValueError("a sweep and the listed cases cannot share a chart")
    scores = [record.score(case) for record in records for case in record.cases]
    if not (ratios := [score for score in scores if 0 < score < math.inf]):
        raise ValueError("there is nothing to draw: no case was timed against a peer")
    is_sweep = True in sweeps
    names = list(dict.fromkeys(case.name for record in records for case in record.cases))
    rows = SWEEP_ROWS if is_sweep else len(names)
    size = 2.4 + INCHES_A_PANEL * len(records), 1.6 + INCHES_A_CASE * rows
    picture = Figure(size, dpi=120, layout="constrained")
    picture.suptitle(LEGEND, fontsize=9)
    panels = picture.subplots(1, len(records), sharex=True, sharey=not is_sweep, squeeze=False)[0]
    for panel, record in zip(panels, records, strict=True):
        # The margins leave room for the labels.
        frame(panel, record, min(*ratios, 1) / 2.5, max(*ratios, 1) * 5)
        if is_sweep:
            draw_sweep(panel, record)
        else:
            draw_cases(panel, record, names)
    return picture


def frame(panel: Any, record: Record, least: float, most: float) -> None:
    losses = sum(record.score(case) < 1 for case in record.cases)
    title = f"{record.machine}\n{losses} of {len(record.cases)} below 1x"
    # The machine and the cases are named by a file, so a dollar sign in them is no formula.
    panel.set_title(title, fontsize=10, parse_math=False)
    panel.set_xscale("log")
    ticks = [tick for tick in (0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 1000) if least <= tick <= most]
    panel.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    panel.set(xlim=(least, most), axisbelow=True)
    panel.minorticks_off()
    panel.tick_params(length=0, labelsize=8)
    panel.spines[:].set_visible(False)
    panel.grid(axis="x", color="0.9")
    panel.axvline(1, color="0.2", linewidth=0.8)


def bar(panel: Any, row: int, score: float, height: float) -> None:
    panel.barh(row, score - 1, height, left=1, color=LOSS if score < 1 else GAIN, linewidth=0)


def draw_cases(panel: Any, record: Record, names: list[str]) -> None:
    for case in record.cases:
        row, score = names.index(case.name), record.score(case)
        label, end = "wrong result" if case.faults else "no peer", 1.0
        if 0 < score < math.inf:
            bar(panel, row, score, 0.7)
            label, end = f"{figure(score)}x {case.fastest(record.peers)}", max(score, 1)
        color, weight = (LOSS, "bold") if score < 1 else ("0.3", "normal")
        style = {"color": color, "weight": weight, "fontsize": 7.5, "parse_math": False}
        panel.text(end * 1.07, row, label, va="center", **style)
    families = [name.partition("/")[0] for name in names]
    for row in range(1, len(names)):
        if families[row] != families[row - 1]:
            panel.axhline(row - 0.5, color="0.8", linewidth=0.6)
    panel.set_yticks(range(len(names)), names, parse_math=False)
    panel.set_ylim(len(names) - 0.5, -0.5)


def draw_sweep(panel: Any, record: Record) -> None:
    scores = sorted(score for case in record.cases if 0 < (score := record.score(case)) < math.inf)
    for row, score in enumerate(scores):
        bar(panel, row, score, 1)
    panel.set(ylabel="random calls, worst first", yticks=[], ylim=(len(scores) - 0.5, -0.5))


def render(records: Sequence[Record], format: str) -> bytes:
    file = io.BytesIO()
    draw(records).savefig(file, format=format)
    return file.getvalue()
