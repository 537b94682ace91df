"""Compiles operators ahead of time, with no device, and writes the bundle."""

import importlib.metadata
import json
import multiprocessing
import os
import re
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
from opsmith.toolchain import configs, contents
from opsmith.toolchain.contents import Entry
from opsmith.toolchain.plans import Plan

# They have no configs, and come with a bundle of all the operators.
FOR_ACLNN = (aclnn_only.scatter_nd_update, aclnn_only.scan_as)

KEY_FILE = "_simplified_key.ini"
# What a build writes among the binaries: kernels, and the lists of them.
OWN_FILE = re.compile(r".+\.[0-9a-f]{24}\.(o|bin|mlir)|.+_[0-9a-f]{32}\.json")

waiting: list[Kernel] = []  # forked workers inherit them, as a user's formula cannot be pickled


def compile_waiting(position: int, arch: str) -> bytes:
    os.environ.pop("OPSMITH_NO_COMPILE", None)  # in this worker only
    return cpu.cached(waiting[position]) if arch == "cpu" else gpu.cached(waiting[position], arch)


def compiled(kernels: Sequence[Kernel], arch: str, jobs: int) -> Iterator[bytes]:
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


class Build:
    """The bundle of some operators for one target."""

    def __init__(
        self,
        declarations: Sequence[Declaration[Any]],
        target: str,
        tuned: bool = True,
        for_aclnn: bool = False,
        calls: Sequence[Plan] = (),
    ) -> None:
        """`calls` get their tuned binaries too, whichever device they were planned for."""
        self.target, self.chip = contents.find_target(target)
        self.arch = self.target.arch
        self.entries = {
            declaration: entries
            for declaration in declarations
            if (entries := list(contents.entries(declaration, self.target, self.chip, tuned)))
        }
        for call in () if self.chip else calls:
            self.entries[call.declaration] = contents.with_call(
                self.entries[call.declaration], call, self.target
            )
        listed = [entry for entries in self.entries.values() for entry in entries]
        for declaration in FOR_ACLNN if for_aclnn and not self.chip else ():
            listed += contents.entries(declaration, self.target, None, tuned=False)
        kernels = {kernel for entry in listed for kernel in entry.general | entry.tuned}
        if not self.chip:
            kernels.update(cpu.RUNNERS if self.arch == "cpu" else [gpu.RUNNER])
        self.kernels = sorted(kernels, key=Kernel.signature)
        self.binaries: dict[Kernel, bytes | Refusal] = {}
        self.facts: dict[str, Any] = {}
        self.notices: list[str] = []  # about the bundle that was there before

    def compile(self, jobs: int, advance: Callable[[], Any], ascend_python: Path | None) -> None:
        results: Iterator[bytes | Refusal]
        if self.chip:
            lowering = Lowering(self.chip, ascend_python)
            self.facts = {"toolchain": lowering.versions}
            results = lowering.lower_all(self.kernels, jobs)
        else:
            compiler = "numba" if self.arch == "cpu" else "triton"
            self.facts = {"toolchain": versions(compiler, "llvmlite")}
            if self.arch == "cpu":
                self.facts["cpu"] = dict(zip(("name", "features"), processor.host(), strict=True))
            results = compiled(self.kernels, self.arch, jobs)
        for kernel, result in zip(self.kernels, results, strict=True):
            self.binaries[kernel] = result
            advance()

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

    def write(self, root: Path) -> Path:
        """A bundle that is there already is added to if it still matches, and else replaced."""
        folder = root / self.arch
        before = self.earlier(folder)
        (folder / bundles.BINARIES).mkdir(parents=True, exist_ok=True)
        checksums, units = before.get("binaries", {}), before.get("operators", {})
        for kernel, binary in self.binaries.items():
            if isinstance(binary, bytes):
                name = bundles.file_name(kernel, self.arch)
                (folder / bundles.BINARIES / name).write_bytes(binary)
                checksums[name] = bundles.checksum(binary)
        for declaration, entries in self.entries.items():
            listed = [configs.described(declaration, entry) for entry in entries]
            for item, entry in zip(listed, entries, strict=True):
                save(folder / bundles.BINARIES / f"{item['bin_filename']}.json", self.parts(entry))
            config = {"op_type": configs.op_type(declaration), "op_list": listed}
            save(folder / f"{declaration.name}_binary.json", config)
            key = configs.simplified_key(declaration)
            (folder / f"{declaration.name}{KEY_FILE}").write_text(key, "utf-8")
            units[declaration.name] = configs.units(declaration, self.arch)
        if damaged := [name for name in checksums if not is_intact(folder, name, checksums[name])]:
            others = sorted(units.keys() - {declaration.name for declaration in self.entries})
            self.notices.append(
                f"{folder} still has {len(damaged)} damaged or missing binaries; "
                f"repeat the earlier builds, of {', '.join(others or units)}"
            )
        save(folder / configs.UNIT_LIST, list(units.values()))
        manifest = {**bundles.needs(self.arch), **self.facts, "operators": units}
        save(folder / bundles.MANIFEST, bundles.sealed(manifest | {"binaries": checksums}))
        return folder

    def parts(self, entry: Entry) -> dict[str, list[str]]:
        """The files that make up an entry's binary. The tiling chooses among them."""

        def names(kernels: frozenset[Kernel]) -> list[str]:
            built = (kernel for kernel in kernels if isinstance(self.binaries[kernel], bytes))
            return sorted(bundles.file_name(kernel, self.arch) for kernel in built)

        missing = sorted(refusal.reason for refusal in self.refusals(entry))
        return {"general": names(entry.general), "tuned": names(entry.tuned), "missing": missing}

    def earlier(self, folder: Path) -> Mapping[str, Any]:
        if not (folder / bundles.MANIFEST).exists():
            return {}
        try:
            manifest = bundles.read_manifest(folder)
            if (self.facts | {"target": self.arch}).items() <= manifest.items():
                return manifest
            reason = "it comes from another toolchain or CPU"
        except ValueError as error:
            reason = str(error)
        for binary in folder.glob(f"{bundles.BINARIES}/*"):
            if OWN_FILE.fullmatch(binary.name):
                binary.unlink()
        had = {key.name.removesuffix(KEY_FILE) for key in folder.glob(f"*{KEY_FILE}")}
        for name in had:
            (folder / f"{name}{KEY_FILE}").unlink()
            (folder / f"{name}_binary.json").unlink(missing_ok=True)
        lost = sorted(had - {declaration.name for declaration in self.entries})
        self.notices.append(
            f"{folder} was replaced, as {reason}"
            + f"; it no longer has {', '.join(lost)}" * bool(lost)
        )
        return {}


def check_destination(root: Path, archs: Iterable[str]) -> None:
    """Refuse a folder where a bundle would not be found, or would replace another program's."""
    if root.exists() and not root.is_dir():
        raise ValueError(f"{root} is not a folder")
    if (root / bundles.MANIFEST).exists():
        raise ValueError(
            f"{root} has a {bundles.MANIFEST}, as one target's folder does; give the one above it"
        )
    for path in (root / arch / bundles.MANIFEST for arch in archs):
        try:
            found = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            continue  # new, or damaged
        if isinstance(found, dict) and found and not found.keys() & {"checksum", "operators"}:
            raise ValueError(f"{path} is not opsmith's; build into another folder")


def is_intact(folder: Path, name: str, digest: str) -> bool:
    path = folder / bundles.BINARIES / name
    return path.is_file() and bundles.checksum(path.read_bytes()) == digest


def save(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n")
