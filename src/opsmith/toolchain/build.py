"""Compiles operators ahead of time, with no device."""

import functools
import importlib.metadata
import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opsmith.backends import bundles
from opsmith.backends.ascend.lowering import Lowering, Refusal
from opsmith.backends.cpu import launcher as cpu
from opsmith.backends.cpu import processor
from opsmith.backends.gpu import launcher as gpu
from opsmith.backends.kernel import Kernel
from opsmith.ops import aclnn_only
from opsmith.ops.declaration import Declaration
from opsmith.toolchain import contents
from opsmith.toolchain.contents import Entry
from opsmith.toolchain.plans import Plan

# They have no configs, and come with a bundle of all the operators.
FOR_ACLNN = (aclnn_only.scatter_nd_update, aclnn_only.scan_as)

waiting: list[Kernel] = []  # forked workers inherit them, as a user's formula cannot be pickled


def compile_waiting(position: int, arch: str) -> bytes:
    os.environ.pop("OPSMITH_NO_COMPILE", None)  # in this worker only
    return cpu.cached(waiting[position]) if arch == "cpu" else gpu.cached(waiting[position], arch)


def compiled(arch: str, kernels: Sequence[Kernel], jobs: int) -> Iterator[bytes]:
    waiting[:] = kernels
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as workers:
        yield from workers.map(compile_waiting, range(len(kernels)), [arch] * len(kernels))


def versions(*packages: str) -> dict[str, str]:
    try:
        return {package: importlib.metadata.version(package) for package in packages}
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'this build needs {error.name}: run pip install ".[torch]" in the opsmith folder'
        ) from error


@dataclass(frozen=True)
class Outcome:
    """What became of one operator."""

    function: str
    signatures: int
    built: int  # signatures that have all their binaries
    general: int  # binaries, which other operators may share
    tuned: int
    refusals: dict[str, list[str]]  # by reason, the dtypes that did not lower
    failed: bool  # for another reason than a known limit


class Compiler:
    """What turns kernels into one target's binaries, with the facts that a manifest records."""

    def __init__(self, target: str, ascend_python: Path | None) -> None:
        self.target, self.chip = contents.find_target(target)
        self.facts: dict[str, Any] = {"target": self.target.arch}
        self.run: Callable[[Sequence[Kernel], int], Iterator[bytes | Refusal]]
        if self.chip:
            lowering = Lowering(self.chip, ascend_python)
            self.facts["toolchain"], self.run = lowering.versions, lowering.lower_all
            return
        is_gpu = self.target.is_gpu
        self.facts["toolchain"] = versions("triton" if is_gpu else "numba", "llvmlite")
        self.run = functools.partial(compiled, self.target.arch)
        if not is_gpu:
            self.facts["cpu"] = dict(zip(("name", "features"), processor.host(), strict=True))


class Build:
    """The binaries of some operators for one target."""

    def __init__(
        self,
        compiler: Compiler,
        tuned: Mapping[Declaration[Any], bool],
        calls: Sequence[Plan],
        for_aclnn: bool,
    ) -> None:
        """`calls` get their tuned binaries too, whichever device they were planned for."""
        self.compiler, target, chip = compiler, compiler.target, compiler.chip
        self.arch = target.arch
        self.entries = {
            declaration: entries
            for declaration, is_tuned in tuned.items()
            if (entries := list(contents.entries(declaration, target, chip, is_tuned)))
        }
        for call in () if chip else calls:
            self.entries[call.declaration] = contents.with_call(
                self.entries[call.declaration], call, target
            )
        listed = [entry for entries in self.entries.values() for entry in entries]
        for declaration in FOR_ACLNN if for_aclnn and not chip else ():
            listed += contents.entries(declaration, target, None, tuned=False)
        kernels = {kernel for entry in listed for kernel in entry.general | entry.tuned}
        if not chip:
            kernels.update([gpu.RUNNER] if target.is_gpu else cpu.RUNNERS)
        self.kernels = sorted(kernels, key=Kernel.signature)
        self.binaries: dict[Kernel, bytes | Refusal] = {}

    def compile(self, jobs: int, advance: Callable[[], Any]) -> None:
        for kernel, result in zip(self.kernels, self.compiler.run(self.kernels, jobs), strict=True):
            self.binaries[kernel] = result
            advance()

    def files(self, kernels: Iterable[Kernel]) -> dict[str, bytes]:
        """By file name, the binaries of those kernels that have one."""
        found = ((bundles.file_name(k, self.arch), self.binaries[k]) for k in kernels)
        return {name: binary for name, binary in found if isinstance(binary, bytes)}

    def refusals(self, entry: Entry) -> set[Refusal]:
        results = (self.binaries[kernel] for kernel in entry.general)
        return {result for result in results if isinstance(result, Refusal)}

    def outcomes(self) -> Iterator[Outcome]:
        for declaration, entries in self.entries.items():
            refused = [(e.sample.dtype.name, why) for e in entries for why in self.refusals(e)]
            reasons: dict[str, list[str]] = {}
            for dtype, reason in dict.fromkeys((dtype, why.reason) for dtype, why in refused):
                reasons.setdefault(reason, []).append(dtype)
            general = {kernel for entry in entries for kernel in entry.general}
            tuned = {kernel for entry in entries for kernel in entry.tuned} - general
            built = sum(not self.refusals(entry) for entry in entries)
            failed = any(why.is_failure for _, why in refused)
            yield Outcome(
                declaration.name, len(entries), built, len(general), len(tuned), reasons, failed
            )
