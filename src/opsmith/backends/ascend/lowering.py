"""Hands kernels to Ascend's compiler, whose own Triton needs an environment of its own."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

from opsmith.backends.kernel import Kernel, type_name
from opsmith.core import lang
from opsmith.core.chips import Chip
from opsmith.families.shared.launch import Fixed, Guard, Pointer

WORKER = Path(__file__).with_name("worker.py")
KERNELS_PER_WORKER = 12  # starting one takes as long as lowering a kernel
SECONDS_PER_KERNEL = 120


@dataclass(frozen=True)
class Refusal:
    """Why a kernel has no lowered form."""

    reason: str
    is_failure: bool = False  # as opposed to a known limit


def job(kernel: Kernel) -> dict[str, Any]:
    types, constants = {}, {}
    for name, parameter in kernel.parameters:
        if not isinstance(parameter, Fixed):
            own = "i64" if parameter.kind is Guard else type_name(parameter.dtype)
            types[name] = "*" * (parameter.kind in (Pointer, Guard)) + own
        elif isinstance(value := parameter.value, FunctionType):
            constants[name] = {"text": lang.source_of(value), "name": value.__name__}
        else:
            constants[name] = value
    return {"kernel": kernel.name.removeprefix("general."), "types": types, "constants": constants}


class Lowering:
    def __init__(self, chip: Chip, python: Path | None) -> None:
        self.chip, self.python, self.versions = chip, python, {}
        if chip.arch and python:
            self.versions = self.ask([])["versions"]

    def ask(self, jobs: list[dict[str, Any]]) -> Any:
        """With -I the worker sees only its own environment's packages."""
        worker = subprocess.run(
            [str(self.python), "-I", str(WORKER), str(self.chip.arch)],
            input=json.dumps(jobs),
            capture_output=True,
            text=True,
            env={name: v for name, v in os.environ.items() if not name.startswith("TRITON_")},
            timeout=SECONDS_PER_KERNEL * (1 + len(jobs)),
        )
        if worker.returncode:
            last = worker.stderr.strip().rpartition("\n")[2]
            raise OSError(f"{self.python} cannot run Ascend's compiler: {last}")
        return json.loads(worker.stdout.strip().rpartition("\n")[2])

    def lower(self, kernels: Sequence[Kernel]) -> list[bytes | Refusal]:
        if not self.chip.arch:
            return [Refusal(f"Ascend's Triton does not support {self.chip.unit}")] * len(kernels)
        if not self.python:
            return [Refusal("Ascend's compiler was not given")] * len(kernels)
        jobs = [job(kernel) for kernel in kernels]
        is_double = [any("fp64" in kind for kind in own["types"].values()) for own in jobs]
        wanted = [own for own, skips in zip(jobs, is_double, strict=True) if not skips]
        answers = (
            answer["mlir"].encode() if "mlir" in answer else Refusal(answer["error"], True)
            for answer in self.ask(wanted)["answers"]
        )
        return [Refusal("Ascend has no float64") if skips else next(answers) for skips in is_double]

    def lower_all(self, kernels: Sequence[Kernel], jobs: int) -> Iterator[bytes | Refusal]:
        starts = range(0, len(kernels), KERNELS_PER_WORKER)
        batches = [kernels[start : start + KERNELS_PER_WORKER] for start in starts]
        with ThreadPoolExecutor(jobs) as threads:
            for results in threads.map(self.lower, batches):
                yield from results
