"""What a run measured, the figures that follow from it, and its JSON form."""

import contextlib
import importlib.metadata
import json
import os
import platform
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import opsmith
from opsmith.bench.race import Outcome

FORMAT = 1
DISTRIBUTIONS = (
    *("numpy", "numba", "torch", "triton", "jax"),
    *("cupy", "cupy-cuda12x", "cupy-cuda13x", "flag_gems", "flashinfer-python"),
)


def hardware(device: str) -> dict[str, Any]:
    found = {"cpu": platform.machine(), "cores": os.cpu_count()}
    with contextlib.suppress(OSError, IndexError):
        found["cpu"] = Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0]
        found["cpu"] = str(found["cpu"]).strip(" \t:")
    if device == "cuda":
        import torch

        found["gpu"] = torch.cuda.get_device_name()
    return found


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "opsmith": opsmith.__version__}
    for name in DISTRIBUTIONS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def ratio(outcome: Outcome, ours: str, peers: Sequence[str]) -> float | None:
    """How many times faster `ours` is than the fastest of `peers`."""
    times = outcome.times_us
    rivals = [times[peer].median for peer in peers if peer in times]
    return min(rivals) / times[ours].median if rivals and ours in times else None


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

    def floor_us(self, outcome: Outcome) -> float | None:
        if outcome.floor_bytes is None or self.copy_gb_per_s is None:
            return None
        return outcome.floor_bytes / self.copy_gb_per_s / 1e3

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

    def save(self, path: Path) -> None:
        """Replace `path` in one step, so that an interrupted run leaves a whole file."""
        content = {"format": FORMAT, **asdict(self)}
        for entry, outcome in zip(content["cases"], self.cases, strict=True):
            entry["floor_us"] = self.floor_us(outcome)
        if self.sweep_seed is None:
            content["geometric_means"] = {ours: self.means(ours) for ours in self.ours}
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            draft.write_text(json.dumps(content, indent=1) + "\n")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
