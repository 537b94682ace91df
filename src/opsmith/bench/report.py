"""A record as plain text, which reads the same in a terminal, a pipe and a log."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from opsmith.bench.race import Outcome
from opsmith.bench.record import PASSING_RATIO, SMALL_CALL_US, Record, ratio

Column = list[str]  # a heading, then a cell per row

LEGEND = """\
Times are median µs a call. x: how many times faster opsmith is than that peer.
floor: the time to copy the case's bytes, as a share of opsmith's time."""
GPU_LEGEND = """
target: µs on an H100. host: µs to queue a call.
MiB: peak memory beyond the inputs, opsmith/eager."""


def figure(value: float | None) -> str:
    """About three significant digits."""
    return "-" if value is None else f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def column(heading: str, rows: Sequence[Any], names: list[str], cell: Callable[..., Any]) -> Column:
    """Each cell has a part for each of the contestants `names`."""
    return [heading, *("/".join(cell(row, name) or "-" for name in names) for row in rows)]


def time_of(case: Outcome, name: str) -> str:
    if name in case.faults:
        return "WRONG"
    if name in case.times_us:
        return figure(case.times_us[name].median)
    return "failed" if name in case.peer_errors else "-"


def aligned(columns: Sequence[Column], gap: int) -> list[str]:
    widths = [max(map(len, column)) for column in columns]
    return [
        name.ljust(widths[0]) + "".join(map(str.rjust, cells, (w + gap for w in widths[1:])))
        for name, *cells in zip(*columns, strict=True)
    ]


def tables(names: Column, groups: Sequence[list[Column]], width: int) -> list[str]:
    """One table if it fits in `width`, else one per group of columns. Nothing is ever cut."""
    columns = [names, *(column for group in groups for column in group)]
    for gap in (2, 1):
        if len((lines := aligned(columns, gap))[0]) <= width:
            return ["", *lines]
    if len(groups) == 1:
        return ["", *lines]
    return [line for group in groups if group for line in tables(names, [group], width)]


def case_tables(record: Record, width: int) -> list[str]:
    def speedups(heading: str, rivals: list[str]) -> Column:
        return column(heading, cases, ours, lambda case, name: figure(ratio(case, name, rivals)))

    def share(case: Outcome, name: str) -> Any:
        floor, timing = record.floor_us(case), case.times_us.get(name)
        return floor and timing and f"{floor / timing.median:.0%}"

    def host(case: Outcome, name: str) -> Any:
        return name in case.times_us and f"{case.times_us[name].host:.1f}"

    def peak(case: Outcome, name: str) -> Any:
        return name in case.peak_bytes and f"{case.peak_bytes[name] / 2**20:.0f}"

    cases, ours, peers = record.cases, record.ours, record.peers
    if not any("deterministic" in (*case.times_us, *case.peer_errors) for case in cases):
        peers = [peer for peer in peers if peer != "deterministic"]
    results = [column("opsmith", cases, ours, time_of)]
    for peer, heading in (("eager", "x eager"), ("deterministic", "x det.")):
        if peer in peers:
            results.append(speedups(heading, [peer]))
    if set(peers) - {"eager"}:
        results.append(speedups("x best", peers))
    results.append(column("floor", cases, ours, share))
    if record.device == "cuda":
        results.append(["target", *(f"{c.target_us:g}" if c.target_us else "-" for c in cases)])
        results += [column("host", cases, ours, host), column("MiB", cases, [*ours, "eager"], peak)]
    rivals = [column(peer, cases, [peer], time_of) for peer in peers]
    legend = LEGEND + GPU_LEGEND if record.device == "cuda" else LEGEND
    return [legend, *tables(["case", *(case.name for case in cases)], [results, rivals], width)]


def mean_table(record: Record, width: int) -> list[str]:
    def mean(rival: str, group: str, name: str) -> str:
        return figure(means[name].get(group, {}).get(rival))

    means = {name: record.means(name) for name in record.ours}
    groups = list(dict.fromkeys(group for own in means.values() for group in own))
    rivals = ["eager", "best"] if "eager" in record.peers else ["best"]
    columns = [column(f"x {rival}", groups, record.ours, partial(mean, rival)) for rival in rivals]
    labels = [{"top_k": "top_k, without in_top_k"}.get(group, group) for group in groups]
    return tables(["geometric mean", *labels], [columns], width) if groups else []


def sweep_lines(record: Record) -> Iterator[str]:
    score = record.score
    cases = sorted(record.cases, key=score)
    columns = [
        ["draw", *(case.name for case in cases)],
        ["x best", *(figure(score(case) if score(case) < math.inf else None) for case in cases)],
        column("opsmith", cases, record.ours, time_of),
        *(column(peer, cases, [peer], time_of) for peer in record.peers),
    ]
    yield "Times are median µs a call, worst ratio first.\n"
    for line, call in zip(aligned(columns, 2), ["call", *(c.call for c in cases)], strict=True):
        yield f"{line}  {call}"
    passed, raced, judged = record.verdict()
    if raced:
        small = f" or within {SMALL_CALL_US} µs" if record.device == "cpu" else ""
        yield (
            f"\n{passed} of {raced} draws ({passed / raced:.1%}) are at least "
            f"{PASSING_RATIO}x{small}; the worst ratio is {figure(min(judged, default=None))}."
        )


def problem_lines(record: Record) -> Iterator[str]:
    failures: dict[tuple[str, str], list[str]] = {}
    for case in record.cases:
        for failure in case.peer_errors.items():
            failures.setdefault(failure, []).append(case.name)
    for (peer, error), names in failures.items():
        others = f" and {len(names) - 1} more" if names[1:] else ""
        yield f"{peer} failed on {names[0]}{others}: {error}"
    for case in record.cases:
        for name, fault in case.faults.items():
            yield f"WRONG: {name} on {case.name}, {case.call}: {fault}"
    correct = sum(not case.faults for case in record.cases)
    yield f"{correct} of {len(record.cases)} results are correct."


def report(record: Record, width: int) -> str:
    lines = [record.machine]
    if record.copy_gb_per_s:
        lines[0] += f", copying {figure(record.copy_gb_per_s)} GB/s"
    if record.seconds:
        if len(record.ours) > 1:
            lines.append("a/b: opsmith given NumPy arrays/PyTorch tensors.")
        if record.sweep_seed is None:
            lines += case_tables(record, width) + mean_table(record, width)
        else:
            lines += sweep_lines(record)
    return "\n".join([*lines, "", *problem_lines(record)])
