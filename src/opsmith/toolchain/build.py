"""One target's build, which needs no device.

The recipe says which operators it is of, `contents` which kernels they need, and `configs` what
describes them. The kernels are compiled, and it all goes into a folder.
"""

import importlib.metadata
import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from opsmith.backends import bundles
from opsmith.backends.ascend.lowering import Lowering, Refusal
from opsmith.backends.cpu import launcher as cpu
from opsmith.backends.cpu import processor
from opsmith.backends.gpu import launcher as gpu
from opsmith.backends.kernel import Kernel
from opsmith.families.shared.target import Target
from opsmith.ops import aclnn_only
from opsmith.ops.declaration import Declaration
from opsmith.toolchain import configs, contents
from opsmith.toolchain.contents import Entry
from opsmith.toolchain.explicit import Plan
from opsmith.toolchain.folders import Folder, obstacle
from opsmith.toolchain.recipes import Recipe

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


def tools_for(target: Target) -> dict[str, Any]:
    """What a manifest records of the compiler for a CPU or a GPU."""
    packages = ("triton" if target.is_gpu else "numba", "llvmlite")
    try:
        facts = {"toolchain": {name: importlib.metadata.version(name) for name in packages}}
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'this build needs {error.name}: run pip install ".[torch]" in the opsmith folder'
        ) from error
    if not target.is_gpu:
        facts["cpu"] = dict(zip(("name", "features"), processor.host(), strict=True))
    return facts


class Build:
    """Adds what is `asked` to the bundle in `place`, or repeats an `old` one there.

    `load` gives a recipe's operators, each with the calls that it is to be tuned for. Whatever can
    be refused is refused here, before `run` changes a file.
    """

    def __init__(
        self,
        arch: str,
        place: Folder,
        asked: Recipe,
        old: Folder | None,
        ascend_python: Path | None,
        load: Callable[[Recipe], dict[Declaration[Any], list[Plan]]],
    ) -> None:
        self.arch, self.place, self.old = arch, place, old or place
        self.target, self.chip = contents.find_target(arch)
        self.lowering = self.chip and Lowering(self.chip, ascend_python)
        tools = {"toolchain": self.lowering.versions} if self.lowering else tools_for(self.target)
        self.facts = bundles.needs(arch) | tools
        self.adds = not old and place.is_current(self.facts)

        held = place.recipe | self.old.recipe
        if old:  # the names only say where operators are, for whichever targets have them
            asked = Recipe({n: w for n, w in asked.operators.items() if n in held.operators})
        self.recipe = self.todo = held | asked
        if self.adds:
            self.todo = Recipe({n: self.recipe.operators[n] for n in asked.operators}, asked.aclnn)
        self.operators = load(self.todo)

        self.notices: list[str] = []  # what the user should know
        if place.manifest and not (old or self.adds):
            self.notices += [f"{place.path} was out of date or damaged, so all of it was rebuilt"]
        if self.chip and self.chip.arch and ascend_python is None:
            hint = "`make ascend` installs it; or give --ascend-python"
            if any(folder.manifest.get("binaries") for folder in (place, self.old)):
                raise ValueError(f"{self.old.path} has kernels from Ascend's compiler: {hint}")
            self.notices += [f"Without Ascend's compiler only the configs were written: {hint}"]
        if blocked := obstacle(place.path):
            raise ValueError(f"cannot write to {blocked}; give another folder with -o")
        self.binaries: dict[Kernel, bytes] = {}
        self.refusals: dict[Kernel, Refusal] = {}

    def run(self, jobs: int, progress: Callable[..., Any]) -> dict[str, Any]:
        """Gives the report. `progress` is told the `total` of kernels, and of each `advance`."""
        started, entries = time.perf_counter(), {}
        for own, calls in self.operators.items():
            tuned = self.todo.operators[own.name].tuned
            if found := list(contents.entries(own, self.target, self.chip, tuned, calls)):
                entries[own] = found
        self.compile([entry for found in entries.values() for entry in found], jobs, progress)
        self.write(entries)
        return {
            "target": self.arch,
            "folder": str(self.place.path),
            "binaries": len(self.binaries),
            "bytes": sum(map(len, self.binaries.values())),
            "seconds": round(time.perf_counter() - started, 1),
            "operators": [self.outcome(own.name, found) for own, found in entries.items()],
        }

    def compile(self, entries: list[Entry], jobs: int, progress: Callable[..., Any]) -> None:
        for declaration in FOR_ACLNN if self.todo.aclnn and not self.chip else ():
            entries += contents.entries(declaration, self.target, None, tuned=False)
        needed = {kernel for entry in entries for kernel in entry.general | entry.tuned}
        if not self.chip:
            needed.update([gpu.RUNNER] if self.target.is_gpu else cpu.RUNNERS)
        kernels = sorted(needed, key=Kernel.signature)
        progress(total=len(kernels))
        compile_all = self.lowering.lower_all if self.lowering else partial(compiled, self.arch)
        for kernel, result in zip(kernels, compile_all(kernels, jobs), strict=True):
            if isinstance(result, Refusal):
                self.refusals[kernel] = result
            else:
                self.binaries[kernel] = result
            progress(advance=1)

    def write(self, entries: dict[Declaration[Any], list[Entry]]) -> None:
        binaries = {bundles.file_name(k, self.arch): code for k, code in self.binaries.items()}
        files = {f"{bundles.BINARIES}/{name}": code for name, code in binaries.items()}
        for own, found in entries.items():
            files |= configs.files(own, {entry: self.parts(entry) for entry in found})
        listed: dict[str, dict[str, Any]] = {
            "operators": {own.name: configs.units(own, self.arch) for own in entries},
            "binaries": {name: bundles.checksum(code) for name, code in binaries.items()},
        }
        if self.adds:
            listed = {key: self.place.manifest[key] | new for key, new in listed.items()}
        self.notices += self.old.unrecorded_calls(set(binaries))
        recipe = self.recipe.saved(self.place.path)
        self.place.write(files, self.facts | {"recipe": recipe} | listed)
        if not self.adds:
            self.notices += self.place.remove_all_but(files)

    def parts(self, entry: Entry) -> dict[str, list[str]]:
        def names(kernels: Iterable[Kernel]) -> list[str]:
            return sorted(bundles.file_name(k, self.arch) for k in kernels if k in self.binaries)

        missing = sorted(refusal.reason for refusal in self.refused(entry))
        return {"general": names(entry.general), "tuned": names(entry.tuned), "missing": missing}

    def refused(self, entry: Entry) -> set[Refusal]:
        return {self.refusals[kernel] for kernel in entry.general if kernel in self.refusals}

    def outcome(self, function: str, entries: list[Entry]) -> dict[str, Any]:
        refused = [(e.sample.dtype.name, why) for e in entries for why in self.refused(e)]
        reasons: dict[str, list[str]] = {}
        for dtype, reason in dict.fromkeys((dtype, why.reason) for dtype, why in refused):
            reasons.setdefault(reason, []).append(dtype)
        general = {kernel for entry in entries for kernel in entry.general}
        return {
            "function": function,
            "signatures": len(entries),
            "built": sum(not self.refused(entry) for entry in entries),  # with all their binaries
            "general": len(general),  # binaries, which other operators may share
            "tuned": len({kernel for entry in entries for kernel in entry.tuned} - general),
            "refusals": reasons,  # by reason, the dtypes that did not lower
            "failed": any(why.is_failure for _, why in refused),  # not for a known limit
        }
