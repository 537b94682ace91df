"""A bundle's folder for one target: what it holds, and how a build is written into it."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opsmith.backends import bundles, native, store
from opsmith.backends.bundles import BINARIES, MANIFEST
from opsmith.toolchain import configs, recipes
from opsmith.toolchain.build import Build, Compiler
from opsmith.toolchain.recipes import Recipe

KEY_FILE = "_simplified_key.ini"
# What a build writes among the binaries: kernels, and the lists of them.
OWN_FILE = re.compile(r".+\.[0-9a-f]{24}\.(o|bin|mlir)|.+_[0-9a-f]{32}\.json")


class Folder:
    """Its manifest is empty if it has none, or if `damage` says why that is of no use."""

    def __init__(self, path: Path) -> None:
        self.path, self.manifest, self.recipe, self.damage = path, {}, Recipe(), ""
        if not (path / MANIFEST).exists():
            return
        try:
            self.manifest = bundles.read_manifest(path)
            self.recipe = recipes.recorded(self.manifest, path)
        except bundles.Damaged as error:
            if is_foreign(path / MANIFEST):
                raise ValueError(
                    f"{path / MANIFEST} is not opsmith's; use another folder"
                ) from None
            self.damage = str(error)
        except ValueError as error:
            raise ValueError(f"{path} is left as it is: {error}") from None

    def is_current(self, compiler: Compiler) -> bool:
        """Whether a build can keep the binaries that are here."""
        held = self.manifest
        if not compiler.facts.items() <= held.items() or bundles.difference(held):
            return False
        files = {path.name: path for path in self.path.glob(f"{BINARIES}/*") if path.is_file()}
        return all(
            name in files and bundles.checksum(files[name].read_bytes()) == digest
            for name, digest in held["binaries"].items()
        )

    def write(self, build: Build, recipe: Recipe, adds: bool) -> list[str]:
        """Add to the bundle or replace it. Gives what the user should know.

        The manifest changes in one step and nothing is deleted before, so a build that is killed
        can be repeated.
        """
        binaries = self.path / BINARIES
        binaries.mkdir(parents=True, exist_ok=True)
        checksums, units = (
            dict(self.manifest[k]) if adds else {} for k in ("binaries", "operators")
        )
        files = {binaries / name: binary for name, binary in build.files(build.kernels).items()}
        checksums |= {path.name: bundles.checksum(binary) for path, binary in files.items()}
        for declaration, entries in build.entries.items():
            listed = [configs.described(declaration, entry) for entry in entries]
            for item, entry in zip(listed, entries, strict=True):
                # The files that make up an entry's binary. The tiling chooses among them.
                files[binaries / f"{item['bin_filename']}.json"] = as_json(
                    {
                        "general": sorted(build.files(entry.general)),
                        "tuned": sorted(build.files(entry.tuned)),
                        "missing": sorted(refusal.reason for refusal in build.refusals(entry)),
                    }
                )
            name, config = declaration.name, {"op_type": configs.op_type(declaration)}
            files[self.path / f"{name}_binary.json"] = as_json(config | {"op_list": listed})
            files[self.path / f"{name}{KEY_FILE}"] = configs.simplified_key(declaration).encode()
            units[name] = configs.units(declaration, build.arch)
        files[self.path / configs.UNIT_LIST] = as_json(list(units.values()))
        for path, content in files.items():
            path.write_bytes(content)
        manifest = bundles.needs(build.arch) | build.compiler.facts
        manifest |= {"recipe": recipe.saved(self.path), "operators": units, "binaries": checksums}
        store.publish(self.path / MANIFEST, as_json(bundles.sealed(manifest)))
        return [] if adds else self.remove_all_but(files)

    def remove_all_but(self, kept: Mapping[Path, Any]) -> list[str]:
        """Remove what earlier builds wrote. Other files stay."""
        keys = sorted(key for key in self.path.glob(f"*{KEY_FILE}") if key not in kept)
        lost = [key.name.removesuffix(KEY_FILE) for key in keys]
        old = [f for f in (self.path / BINARIES).iterdir() if OWN_FILE.fullmatch(f.name)]
        for path in (*keys, *(self.path / f"{name}_binary.json" for name in lost), *old):
            if path not in kept:
                path.unlink(missing_ok=True)
        losses = f"; it no longer has {', '.join(lost)}" if lost else ""
        return [f"{self.path} was replaced, as {self.damage}{losses}"] if self.damage else []

    def unrecorded_calls(self, build: Build) -> list[str]:
        """Format 1 has no record of `--call`, so tuned binaries that are gone may have been its."""
        if self.manifest.get("format") != 1:
            return []
        built = build.files(build.kernels).keys()
        parts = recipes.listed_parts(self.manifest, self.path)
        names = ", ".join(name for name, own in parts.items() if own["tuned"] - built)
        notice = (
            f"{self.path} had other tuned binaries of {names}. Its format has no record of --call; "
            "if that was given, give it again"
        )
        return [notice] if names else []


def is_foreign(manifest: Path) -> bool:
    """Whether it is another program's file of that name."""
    try:
        found = json.loads(manifest.read_bytes())
    except (RecursionError, ValueError):
        return False
    return bool(isinstance(found, dict) and found and not found.keys() & {"checksum", "operators"})


def bundles_in(root: Path) -> dict[str, Folder]:
    """By target. `root` is a folder that `build` wrote to, or one target's."""
    manifests = [*root.glob(MANIFEST)] or sorted(root.glob(f"*/{MANIFEST}"))
    found: dict[str, Folder] = {}
    for folder in (Folder(manifest.parent) for manifest in manifests):
        if folder.damage:
            raise ValueError(f"{folder.path} must be built afresh, as {folder.damage}")
        if (other := found.setdefault(folder.manifest["target"], folder)) is not folder:
            raise ValueError(f"{other.path} and {folder.path} have one target; upgrade each alone")
    if not found:
        raise ValueError(f"there is no bundle in {root}")
    return found


def destination(root: Path, arch: str) -> Folder:
    """Refuses a folder where the bundle would not be found."""
    if root.exists() and not root.is_dir():
        raise ValueError(f"{root} is not a folder")
    if (root / MANIFEST).exists():
        raise ValueError(
            f"{root} has a {MANIFEST}, as one target's folder does; give the one above it"
        )
    return Folder(root / arch)


def keep_processor(folder: Folder) -> None:
    """Have Numba compile for the CPU that a bundle was built for, unless its settings name one."""
    llvm, cpu = native.llvm(), folder.manifest["cpu"]
    own = {"name": llvm.get_host_cpu_name(), "features": llvm.get_host_cpu_features().flatten()}
    is_chosen = os.environ.keys() & {"NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"}
    is_portable = folder.manifest.get("platform") == bundles.needs("cpu")["platform"]
    if cpu != own and is_portable and not is_chosen:
        os.environ.update(NUMBA_CPU_NAME=cpu["name"], NUMBA_CPU_FEATURES=cpu["features"])


def as_json(content: Any) -> bytes:
    return json.dumps(content, indent=1).encode() + b"\n"
