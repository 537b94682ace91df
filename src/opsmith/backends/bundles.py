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
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opsmith.backends import native, store
from opsmith.backends.kernel import Kernel

FORMAT = 1
MANIFEST = "bundle.json"
BINARIES = "binaries"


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


def read_manifest(folder: Path) -> dict[str, Any]:
    """A bundle's manifest, or a ValueError that says why it is of no use to this opsmith."""
    import json

    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"its {MANIFEST} cannot be read ({error})") from None
    if isinstance(manifest, dict) and manifest.get("format", FORMAT) != FORMAT:
        raise ValueError(f"it has format {manifest['format']}, and this opsmith reads {FORMAT}")
    if not isinstance(manifest, dict) or sealed(manifest) != manifest:
        raise ValueError(f"its {MANIFEST} is damaged")
    for name, own in needs(manifest["target"]).items():
        if manifest[name] != own:
            if name == "source":
                raise ValueError("it was built from another version of opsmith")
            raise ValueError(f"its {name} is {manifest[name]}, but here it is {own}")
    return manifest


def check_processor(cpu: Mapping[str, str]) -> None:
    own, features = native.llvm().get_host_cpu_features(), cpu["features"].split(",")
    if missing := [name[1:] for name in features if name[:1] == "+" and not own.get(name[1:])]:
        raise ValueError(f"it needs CPU features that this one lacks: {', '.join(missing)}")
    # A model's name brings its features along, unless the list also says which are off.
    is_complete = any(name[:1] == "-" for name in features)
    if not is_complete and cpu["name"] not in ("", "generic", native.llvm().get_host_cpu_name()):
        raise ValueError(f"it was built for a {cpu['name']} CPU")


def refuse(what: Path, reason: object) -> None:
    message = f"opsmith does not use {what}: {reason}; run `opsmith build` again"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


@functools.cache
def index(setting: str, arch: str) -> dict[str, list[tuple[Path, str]]]:
    """For each binary's name, the folders that have it with its checksum there, in order."""
    found: dict[str, list[tuple[Path, str]]] = {}
    for entry in filter(None, setting.split(os.pathsep)):
        root = Path(entry.strip()).expanduser().absolute()
        folder = root if (root / MANIFEST).exists() else root / arch
        if not folder.exists() and any(root.glob(f"*/{MANIFEST}")):
            continue  # it is for other targets
        try:
            if (manifest := read_manifest(folder))["target"] != arch:
                continue
            if arch == "cpu":
                check_processor(manifest["cpu"])
        except ValueError as reason:
            refuse(folder, reason)
            continue
        for name, digest in manifest["binaries"].items():
            found.setdefault(name, []).append((folder, digest))
    return found


def installed(arch: str) -> dict[str, list[tuple[Path, str]]]:
    return index(os.environ.get("OPSMITH_BUNDLES", ""), arch)


def read(kernel: Kernel, arch: str) -> bytes | None:
    """The kernel's binary, from the first bundle that has it undamaged."""
    name = file_name(kernel, arch)
    for folder, digest in installed(arch).get(name, ()):
        path = folder / BINARIES / name
        try:
            if checksum(binary := path.read_bytes()) == digest:
                return binary
            refuse(path, "its checksum is wrong, so it is damaged")
        except OSError as error:
            refuse(path, error.strerror)
    return None
