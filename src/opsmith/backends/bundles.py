"""Bundles of prebuilt binaries, which are found through OPSMITH_BUNDLES.

A bundle's manifest says what its binaries need, and holds their checksums and its own. Checksums
find damage, not forgery: a bundle is native code, and is trusted as such.
"""

import functools
import hashlib
import os
import platform
import sys
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from opsmith.backends import native, store
from opsmith.backends.kernel import Kernel

FORMAT = 2
MANIFEST = "bundle.json"
BINARIES = "binaries"
NOTED_BYTES = 1 << 24

# What each format's manifest must hold. The key `str` stands for every key of a table.
FIELDS: dict[int, dict[Any, Any]] = {
    1: {"target": str, "operators": {str: {"name": str}}, "binaries": {str: str}}
}
FIELDS[2] = FIELDS[1] | {
    "recipe": {
        "operators": {str: {"sources": [str], "tuned": bool, "calls": [[str]]}},
        "aclnn": bool,
    }
}
CPU_FIELDS = {"cpu": {"name": str, "features": str}}


class Damaged(ValueError):
    """A manifest says nothing that can be relied on."""


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_name(kernel: Kernel, arch: str) -> str:
    suffix = "o" if arch == "cpu" else "bin" if arch.startswith("sm_") else "mlir"
    return f"{kernel.name}.{store.name_for(kernel.signature())[:24]}.{suffix}"


def needs(arch: str) -> dict[str, Any]:
    """What must be the same where a bundle is built and where it runs."""
    return {
        "format": FORMAT,
        "target": arch,
        "source": store.source("cpu" if arch == "cpu" else "gpu"),
        "platform": f"{sys.platform} {platform.machine()}",
        "object_header_bytes": object.__basicsize__,  # the CPU's runner reads ndarrays
    }


def sealed(manifest: Mapping[str, Any]) -> dict[str, Any]:
    import json  # not at start-up, as most programs have no bundle

    body = {name: value for name, value in manifest.items() if name != "checksum"}
    return body | {"checksum": checksum(json.dumps(body, sort_keys=True).encode())}


def has_form(value: Any, form: Any) -> bool:
    if isinstance(form, list):
        return isinstance(value, list) and all(has_form(item, form[0]) for item in value)
    if not isinstance(form, dict):
        return type(value) is form
    return isinstance(value, dict) and all(
        has_form(value.get(key), form.get(key, form.get(str)))
        for key in (value if str in form else form)
    )


def read_manifest(folder: Path) -> dict[str, Any]:
    """A bundle's manifest, of this format or an earlier one."""
    import json

    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        is_whole = has_form(manifest, {"format": int}) and sealed(manifest) == manifest
    except (OSError, RecursionError, ValueError) as error:
        raise Damaged(f"its {MANIFEST} cannot be read ({error})") from None
    if has_form(manifest, {"format": int}) and manifest["format"] > FORMAT:
        raise ValueError(f"it has format {manifest['format']}, which needs a newer opsmith")
    if not (
        is_whole
        and has_form(manifest, FIELDS.get(manifest["format"]))
        and (manifest["target"] != "cpu" or has_form(manifest, CPU_FIELDS))
    ):
        raise Damaged(f"its {MANIFEST} is damaged")
    return dict(manifest)


def difference(manifest: Mapping[str, Any]) -> str | None:
    """Why this opsmith must not load a bundle's binaries, if so."""
    for name, own in needs(manifest["target"]).items():
        if manifest.get(name) != own:
            if name in ("format", "source"):
                return "it was built from another version of opsmith"
            return f"its {name} is {manifest.get(name)}, but here it is {own}"
    return None


def check_processor(cpu: Mapping[str, str]) -> None:
    own, features = native.llvm().get_host_cpu_features(), cpu["features"].split(",")
    if missing := [name[1:] for name in features if name[:1] == "+" and not own.get(name[1:])]:
        raise ValueError(f"it needs CPU features that this one lacks: {', '.join(missing)}")
    # A model's name brings its features along, unless the list also says which are off.
    is_complete = any(name[:1] == "-" for name in features)
    if not is_complete and cpu["name"] not in ("", "generic", native.llvm().get_host_cpu_name()):
        raise ValueError(f"it was built for a {cpu['name']} CPU")


def refuse(what: Path, reason: object, upgradable: Path | None = None) -> None:
    import shlex

    advice = "run `opsmith build` again"
    if upgradable:
        advice = f"`opsmith build --upgrade {shlex.quote(str(upgradable))}` rebuilds it"
    warnings.warn(f"opsmith does not use {what}: {reason}; {advice}", RuntimeWarning, stacklevel=2)


@functools.cache
def index(setting: str, arch: str) -> dict[str, list[tuple[Path, str]]]:
    """For each binary's name, the folders that have it with its checksum there, in order."""
    found: dict[str, list[tuple[Path, str]]] = {}
    for entry in filter(None, map(str.strip, setting.split(os.pathsep))):
        root = Path(os.path.expanduser(entry)).absolute()
        folder = root if os.path.exists(root / MANIFEST) else root / arch
        try:
            if not os.path.exists(folder) and any(root.glob(f"*/{MANIFEST}")):
                continue  # it is for other targets
            if (manifest := read_manifest(folder))["target"] != arch:
                continue
            if reason := difference(manifest):
                refuse(folder, reason, upgradable=root)
                continue
            if arch == "cpu":
                check_processor(manifest["cpu"])
        except (OSError, ValueError) as error:
            refuse(folder, error)
            continue
        for name, digest in manifest["binaries"].items():
            found.setdefault(name, []).append((folder, digest))
    return found


def installed(arch: str) -> dict[str, list[tuple[Path, str]]]:
    return index(os.environ.get("OPSMITH_BUNDLES", ""), arch)


def to_choose_from(arch: str) -> Collection[str]:
    """The binaries that a plan should keep to, if any."""
    may_compile = not store.is_set("OPSMITH_NO_COMPILE")
    return () if may_compile and store.is_set("OPSMITH_PREFER_TUNED") else installed(arch)


def note_general(function: str, nbytes: int) -> None:
    """A slow variant must not go unnoticed where it costs time that a compile could save."""
    if nbytes >= NOTED_BYTES and not store.is_set("OPSMITH_NO_COMPILE"):
        message = (
            f"opsmith.{function}: the bundles have only slow, general binaries for this call; add "
            "it with `opsmith build --call`, or set OPSMITH_PREFER_TUNED=1 to compile when needed"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def read(kernel: Kernel, arch: str) -> bytes | None:
    """The kernel's binary, from the first bundle that has it undamaged."""
    name = file_name(kernel, arch)
    for folder, digest in installed(arch).get(name, ()):
        path = folder / BINARIES / name
        try:
            if checksum(binary := path.read_bytes()) == digest:
                return binary
            refuse(path, "its checksum is wrong, so it is damaged", upgradable=folder)
        except OSError as error:
            refuse(path, error.strerror, upgradable=folder)
    return None
