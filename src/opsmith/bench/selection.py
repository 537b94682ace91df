"""Turns the command's options into problems and contestants, or says what is wrong with them."""

import itertools
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

import opsmith
from opsmith.bench import sweep
from opsmith.bench.cases import listed_cases
from opsmith.bench.libraries import KINDS, PEERS, Library, installed
from opsmith.bench.problem import Problem
from opsmith.runtime.devices import torch_module

NEEDS_PYTORCH = 'needs PyTorch: run pip install ".[torch]" in the opsmith folder'


def choose_device(device: str | None) -> str:
    if device == "cpu":
        return device
    if installed("torch") and torch_module().cuda.is_available():
        return "cuda"
    if device is None:
        return "cpu"
    if not installed("torch"):
        raise ValueError(f"--device cuda {NEEDS_PYTORCH}")
    raise ValueError("no GPU found; it takes a CUDA driver and a CUDA build of PyTorch")


def choose_threads(count: int) -> None:
    try:
        opsmith.set_num_threads(count)
    except ValueError as error:
        raise ValueError(f"--threads: {error}") from None
    if installed("torch"):
        torch_module().set_num_threads(count)


def choose_kinds(kind: str | None, device: str) -> list[Library]:
    usable = [name for name, way in KINDS.items() if device in way.devices and installed(name)]
    if kind == "torch" and not installed(kind):
        raise ValueError(f"--kind torch {NEEDS_PYTORCH}")
    if kind is not None and kind not in usable:
        raise ValueError(f"--kind {kind} cannot run on {device} here; use {', '.join(usable)}")
    return [KINDS[name](device) for name in ([kind] if kind else usable)]


def choose_peers(names: str | None, device: str, sweeping: bool) -> list[Library]:
    known = {name: peer for name, peer in PEERS.items() if device in peer.devices}
    usable = [name for name, peer in known.items() if installed(peer.package)]
    if names is None:
        chosen = [name for name in usable if not sweeping or name in ("eager", "numpy")]
    else:
        chosen = list(dict.fromkeys(name for name in re.split(r"[,\s]+", names.lower()) if name))
    for name in chosen:
        if name not in known:
            raise ValueError(f"no peer {name!r} on {device}; there are {', '.join(known)}")
        if name not in usable and known[name].package == "torch":
            raise ValueError(f"peer {name!r} {NEEDS_PYTORCH}")
        if name not in usable:
            raise ValueError(f"peer {name!r} is not installed; these are: {', '.join(usable)}")
    return [known[name](device) for name in chosen]


def matching(names: Sequence[str], filters: Sequence[str], what: str) -> set[str]:
    """The names that contain any filter, or that match it as a glob."""
    chosen = set() if filters else set(names)
    for pattern in filters:
        found = {name for name in names if pattern in name or fnmatchcase(name, pattern)}
        if not found:
            raise ValueError(f"no {what} matches {pattern!r}; there are {', '.join(names)}")
        chosen |= found
    return chosen


def choose_cases(filters: Sequence[str], device: str) -> list[Problem]:
    cases = listed_cases(device)
    names = matching([case.name for case in cases], filters, "case")
    return [case for case in cases if case.name in names]


def runnable(problems: Sequence[Problem], ours: Sequence[Library]) -> list[Problem]:
    kept = [problem for problem in problems if any(kind.supports(problem) for kind in ours)]
    if not kept:
        raise ValueError(f"gradients take --kind torch, which {NEEDS_PYTORCH}")
    return kept


def choose_draws(
    filters: Sequence[str], seed: int, count: int, numbers: Sequence[int], max_bytes: int
) -> list[Problem]:
    """The given draws, or else the first `count` whose function passes the filters."""
    functions = matching(list(sweep.FUNCTIONS), filters, "function")
    passing = (n for n in numbers or itertools.count() if sweep.function_of(n) in functions)
    chosen = list(itertools.islice(passing, len(numbers) or count))
    if not chosen:
        raise ValueError("the filter leaves none of the draws given by --draw")
    return [sweep.draw(seed, number, max_bytes) for number in chosen]


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d+) ?([KMG]?)(?:I?B)?", text.upper())
    size = int(match[1]) << 10 * " KMG".index(match[2] or " ") if match else 0
    if size < sweep.FEWEST_BYTES:
        raise ValueError(f"--max-bytes is {text!r}; it must be a size of 1K or more, such as 64M")
    return size


def take_shard(problems: list[Problem], shard: str) -> list[Problem]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"--shard is {shard!r}; it must be I/N with I from 1 to N, such as 3/16")
    return problems[int(match[1]) - 1 :: int(match[2])]
