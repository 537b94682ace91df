"""The compile cache on disk. It is disposable: a missing or damaged entry is compiled again."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path

from opsmith.backends import IMPORTED, interrupts
from opsmith.core.errors import MissingBinary

DIGEST_BYTES = hashlib.sha256().digest_size
ROOT = Path(__file__).parents[1]


def directory() -> Path:
    if chosen := os.environ.get("OPSMITH_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or default), "opsmith")


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def was_edited() -> bool:
    """Whether the source has changed under this process, whose code may then be a mixture."""
    return any(file.stat().st_ctime_ns > IMPORTED for file in ROOT.rglob("*.py"))


@functools.cache
def source(backend: str) -> str:
    """A digest of all our source that shapes a backend's binaries."""
    if was_edited():
        return os.urandom(16).hex()
    folders = ("core", "families/**", "ops", "backends", "backends/cpu", f"backends/{backend}/**")
    files = sorted({file for folder in folders for file in ROOT.glob(f"{folder}/*.py")})
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def toolchain(backend: str, *version_files: str) -> str:
    """The same with the compilers' versions, read from files since importing a compiler is slow."""
    texts = []
    for version_file in version_files:
        package, name = version_file.split("/")
        spec = importlib.util.find_spec(package)
        # Without the compiler there is no entry to find, and compiling says what is missing.
        texts.append(Path(spec.origin).with_name(name).read_text() if spec and spec.origin else "")
    return name_for(source(backend), *texts)


def name_for(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:40]


def fetch(name: str, what: str, build: Callable[[], bytes]) -> bytes:
    """The binary stored under `name`, built and stored first if need be."""
    path = directory() / name
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[DIGEST_BYTES:]).digest() == entry[:DIGEST_BYTES]:
            return entry[DIGEST_BYTES:]
    if is_set("OPSMITH_NO_COMPILE"):
        raise MissingBinary(
            f"no bundle or cache has the binary of {what}, and OPSMITH_NO_COMPILE forbids "
            "compiling it; make a bundle with `opsmith build` and name it in OPSMITH_BUNDLES"
        )
    with interrupts.deferred():
        binary = build()
        # A cache that cannot be written only costs the next process a compile.
        with contextlib.suppress(OSError):
            if not was_edited():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                publish(path, hashlib.sha256(binary).digest() + binary)
    return binary


def publish(path: Path, content: bytes) -> None:
    """Write a file so that readers see all of it or none."""
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
