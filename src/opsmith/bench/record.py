"""What a run measured, the figures that follow from it, and its JSON form."""

import json
import math
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import opsmith
from opsmith.bench.machine import versions
from opsmith.bench.race import Outcome
from opsmith.bench.timing import Timing

FORMAT = 1
PASSING_RATIO = 0.95
SMALL_CALL_US = 3  # on the CPU, a call this quick passes whatever the peers take


def ratio(outcome: Outcome, ours: str, peers: Sequence[str]) -> float | None:
    """How many times faster `ours` is than the fastest of `peers`."""
    times, rival = outcome.times_us, outcome.fastest(peers)
    return times[rival].median / times[ours].median if rival and ours in times else None


@dataclass
class Record:
    device: str
    ours: list[str]
    peers: list[str]
    seconds: float
    sweep_seed: int | None
    copy_gb_per_s: float | None
    hardware: dict[str, Any]
    threads: int = field(default_factory=opsmith.get_num_threads)
    versions: dict[str, str] = field(default_factory=versions)
    command: str = field(default_factory=lambda: shlex.join(["opsmith", *sys.argv[1:]]))
    # PyTorch's switch for huge pages, which changes its CPU times severalfold.
    torch_huge_pages: bool = field(default_factory=lambda: os.getenv("THP_MEM_ALLOC_ENABLE") == "1")
    cases: list[Outcome] = field(default_factory=list)

    @property
    def machine(self) -> str:
        return self.hardware.get("gpu") or f"{self.hardware['cpu']}, {self.threads} threads"

    def floor_us(self, outcome: Outcome) -> float | None:
        if outcome.floor_bytes is None or self.copy_gb_per_s is None:
            return None
        return outcome.floor_bytes / self.copy_gb_per_s / 1e3

    def score(self, case: Outcome) -> float:
        """The ratio to the best peer, for the kind of array that opsmith is slower on.

        It is 0 for a wrong result, and infinite where there was no race.
        """
        ratios = (ratio(case, name, self.peers) or math.inf for name in self.ours)
        return 0 if case.faults else min(ratios)

    def verdict(self) -> tuple[int, int, list[float]]:
        """How many of a sweep's draws passed, how many were raced, and the scores that count."""

        def is_small(case: Outcome) -> bool:
            quick = (case.times_us[name].median <= SMALL_CALL_US for name in self.ours)
            return self.device == "cpu" and not case.faults and all(quick)

        raced = [case for case in self.cases if self.score(case) < math.inf]
        judged = [self.score(case) for case in raced if not is_small(case)]
        return len(raced) - sum(score < PASSING_RATIO for score in judged), len(raced), judged

    def means(self, ours: str) -> dict[str, dict[str, float]]:
        """Geometric means of the ratios, for each group of listed cases that has any."""
        groups: dict[str, list[Outcome]] = {"all": [], "large": []}
        for case in self.cases:
            family = case.name.partition("/")[0]
            if family != "train":  # few peers have gradients, so these stand apart
                groups["all"].append(case)
            if family not in ("small", "train"):
                groups["large"].append(case)
            # in_top_k only counts, so it says nothing about selection.
            if case.name != "top_k/in_top_k":
                groups.setdefault(family, []).append(case)
        means: dict[str, dict[str, float]] = {}
        for group, cases in groups.items():
            for rival, peers in (("eager", ["eager"]), ("best", self.peers)):
                if ratios := [found for case in cases if (found := ratio(case, ours, peers))]:
                    means.setdefault(group, {})[rival] = geometric_mean(ratios)
        return means

    def content(self) -> dict[str, Any]:
        """As it is saved, with the figures that follow for readers of the file."""
        content = {"format": FORMAT, **asdict(self)}
        for entry, outcome in zip(content["cases"], self.cases, strict=True):
            entry["floor_us"] = self.floor_us(outcome)
        if self.sweep_seed is None:
            content["geometric_means"] = {ours: self.means(ours) for ours in self.ours}
        return content


def load(path: Path) -> Record:
    def made(kind: Any, entries: Any) -> Any:
        return kind(**{own.name: entries[own.name] for own in fields(kind) if own.name in entries})

    try:
        content = json.loads(path.read_bytes())
        if content["format"] == FORMAT:
            record: Record = made(Record, content)
            record.cases = [made(Outcome, case) for case in content["cases"]]
            for case in record.cases:
                case.times_us = {who: made(Timing, time) for who, time in case.times_us.items()}
            return record
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or holds no cases of `opsmith bench`") from error
    raise ValueError(f"{path} has format {content['format']}, and this opsmith reads {FORMAT}")
