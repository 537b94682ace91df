"""A bundle's folder for one target: what it holds, and how a build is written into it."""

import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from opsmith.backends import bundles, native, store
from opsmith.backends.bundles import BINARIES, MANIFEST
from opsmith.toolchain import recipes
from opsmith.toolchain.recipes import Recipe

UNIT_LIST, CONFIG_FILE, KEY_FILE = "ascendc_config.json", "_binary.json", "_simplified_key.ini"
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

    def is_current(self, facts: Mapping[str, Any]) -> bool:
        """Whether a build whose manifest has these facts can keep the binaries that are here."""
        files = {path.name: path for path in self.path.glob(f"{BINARIES}/*") if path.is_file()}
        return facts.items() <= self.manifest.items() and all(
            name in files and bundles.checksum(files[name].read_bytes()) == digest
            for name, digest in self.manifest["binaries"].items()
        )

    def write(self, files: Mapping[str, bytes], manifest: Mapping[str, Any]) -> None:
        """The manifest changes last and in one step, so a build that is killed can be repeated."""
        (self.path / BINARIES).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (self.path / name).write_bytes(content)
        (self.path / UNIT_LIST).write_bytes(as_json([*manifest["operators"].values()]))
        store.publish(self.path / MANIFEST, as_json(bundles.sealed(manifest)))

    def remove_all_but(self, files: Collection[str]) -> list[str]:
        """Remove what earlier builds wrote, and give what the user should know of it."""
        kept = {self.path / name for name in files}
        keys = sorted(key for key in self.path.glob(f"*{KEY_FILE}") if key not in kept)
        lost = [key.name.removesuffix(KEY_FILE) for key in keys]
        old = {f for f in (self.path / BINARIES).iterdir() if OWN_FILE.fullmatch(f.name)} - kept
        for path in (*keys, *(self.path / (name + CONFIG_FILE) for name in lost), *old):
            path.unlink(missing_ok=True)
        losses = f"; it no longer has {', '.join(lost)}" if lost else ""
        return [f"{self.path} was replaced, as {self.damage}{losses}"] if self.damage else []

    def unrecorded_calls(self, built: set[str]) -> list[str]:
        """Format 1 has no record of `--call`, so tuned binaries that are gone may have been its."""
        if self.manifest.get("format") != 1:
            return []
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


def obstacle(folder: Path) -> Path | None:
    """What keeps a folder from being made or written to, if anything."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return None if nearest.is_dir() and os.access(nearest, os.W_OK) else nearest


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
