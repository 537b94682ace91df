"""Loads GPU binaries, and launches a plan's kernels through the driver.

Triton's own launcher costs several microseconds more, needs a C compiler, and changes between
releases. Here a few lines of native code make the driver calls.
"""

import ctypes
import functools
import itertools
import json
import os
import struct
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from opsmith.backends import bundles, native, store
from opsmith.backends.gpu import driver, layout
from opsmith.backends.kernel import Kernel, word_of
from opsmith.core.dtypes import INT64
from opsmith.core.nested import leaves
from opsmith.families.shared.launch import Fixed, Launch, Pointer, fault_error

FAULT_SLOT = layout.FAULT - layout.FIRST_BUFFER  # as the plan would number it
FAULT_BYTES = 24

# CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, switched on; see ptx.overlap_launches.
OVERLAP_ATTRIBUTE = (ctypes.c_int64 * 9)(6, 1)

RUNNER, RUNNER_SYMBOL = Kernel("runner.launch", ()), "opsmith_launch"  # host code

checking = threading.Lock()


def overlaps(arch: str) -> bool:
    return int(arch.removeprefix("sm_")) >= 90


def with_reporting(launch: Launch, function: str) -> Launch:
    """The launch with its guard spelled out: the fault record's pointer and the texts to print."""
    guard = launch.guard
    if guard is None:
        return launch
    opening = f"opsmith.{function}: {guard.argument} holds"
    texts = Fixed(opening), Fixed(f"{opening} a value {guard.complaint}")
    fault = (Pointer(FAULT_SLOT, 0, INT64, aligned=True), *texts)
    return replace(launch, arguments={**launch.arguments, "fault": fault})


def cached(kernel: Kernel, arch: str) -> bytes:
    """The kernel's binary, from the cache or else the compiler."""

    def build() -> bytes:
        if kernel == RUNNER:
            from opsmith.backends.gpu import runner

            return runner.build(RUNNER_SYMBOL)
        from opsmith.backends.gpu import compiler

        return compiler.build(kernel, arch, overlaps(arch))

    machine = native.llvm().get_process_triple() if kernel == RUNNER else arch
    name = store.name_for(store.toolchain("gpu", "triton/__init__.py"), machine, kernel.signature())
    return store.fetch(name, f"{kernel.name} for {arch}", build)


@functools.cache
def binary(kernel: Kernel, arch: str) -> tuple[dict[str, Any], bytes]:
    """A kernel's launch facts and its cubin."""
    header, _, cubin = (bundles.read(kernel, arch) or cached(kernel, arch)).partition(b"\n")
    return json.loads(header), cubin


fetched: set[tuple[Kernel, str]] = set()


def fetch_together(launches: Sequence[Launch], arch: str) -> None:
    """Triton releases the GIL in its passes, so a plan's kernels compile side by side."""
    if len(launches) == 1:
        return
    wanted = {(Kernel.of(launch, is_gpu=True), arch) for launch in launches}
    if len(wanted - fetched) > 1:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(os.cpu_count()) as threads:
            binaries = threads.map(lambda pair: binary(*pair), wanted - fetched)
            runner_address(arch)  # a first call builds this too, so it need not wait its turn
            list(binaries)
    fetched.update(wanted)


@functools.cache
def loaded(
    kernel: Kernel, arch: str, device: int, shared_percent: int | None
) -> tuple[dict[str, Any], Any]:
    header, cubin = binary(kernel, arch)
    return header, driver.load(device, cubin, header["symbol"], header["shared"], shared_percent)


def pack(launch: Launch, arch: str, device: int) -> list[int]:
    """A launch as a step of the native runner."""
    header, function = loaded(Kernel.of(launch, is_gpu=True), arch, device, launch.shared_percent)
    given = leaves(tuple(launch.arguments[name] for name in header["order"]))
    arguments = [value for value in given if not isinstance(value, Fixed)]
    arguments += [0] * (len(header["widths"]) - len(arguments))
    parameters, patches = b"", [layout.FRAME_STREAM, layout.STREAM]
    for value, width in zip(arguments, header["widths"], strict=True):
        parameters += bytes(-len(parameters) % width)
        if isinstance(value, Pointer):
            patches += (
                layout.FRAME_PARAMETERS + len(parameters) // 8,
                layout.FIRST_BUFFER + value.slot,
            )
        word = value.offset if isinstance(value, Pointer) else word_of(value)
        parameters += (word % 256**width).to_bytes(width, "little")
    shape = (launch.grid, 1, 1, 32 * launch.warps, 1, 1, header["shared"])
    attributes = (ctypes.addressof(OVERLAP_ATTRIBUTE), overlaps(arch))
    frame = struct.pack("7IPPIN", *shape, 0, *attributes, len(parameters)) + parameters
    words = memoryview(frame + bytes(-len(frame) % 8)).cast("Q").tolist()
    assert len(words) <= layout.MAX_FRAME_WORDS
    return [function, len(words), len(patches) // 2, *words, *patches]


@functools.cache
def runner_address(arch: str) -> int:
    return native.load(bundles.read(RUNNER, arch) or cached(RUNNER, arch), RUNNER_SYMBOL)


def joined(steps: Sequence[list[int]], arch: str, device: int) -> Callable[..., int]:
    """A function of the slots that launches `steps` and returns the driver's status."""
    calls = (driver.address("cuLaunchKernelEx"), driver.address("cuCtxSetCurrent"))
    starts = list(itertools.accumulate(map(len, steps), initial=layout.STEP_STARTS + len(steps)))
    header = [*calls, driver.context(device), len(steps), *starts[:-1]]
    return native.builtin(runner_address(arch), [*header, *itertools.chain(*steps)])


@functools.cache
def fault_memory(device: int) -> int:
    return driver.create("cuMemAlloc_v2", FAULT_BYTES)


class Program:
    """A plan's launches on one device. Running them gives 0, or a failure for `error`."""

    def __init__(self, launches: Sequence[Launch], function: str, arch: str, device: int) -> None:
        self.launches, self.arch, self.device = launches, arch, device
        self.spelled = [with_reporting(launch, function) for launch in launches]
        usual = [launch for launch in self.spelled if not launch.only_checked]
        fetch_together(usual, arch)
        self.run = joined([pack(launch, arch, device) for launch in usual], arch, device)

    @functools.cached_property
    def steps(self) -> list[list[int]]:
        return [pack(launch, self.arch, self.device) for launch in self.spelled]

    def run_checked(self, stream: int, _: int, *addresses: int) -> bytes | int:
        """Wait after each launch that can find a fault, so that none after it changes anything."""
        driver.activate(self.device)
        with checking:
            fault, record = fault_memory(self.device), ctypes.create_string_buffer(FAULT_BYTES)
            driver.call("cuMemsetD8Async", fault, 0, FAULT_BYTES, stream)
            for number, (launch, step) in enumerate(zip(self.launches, self.steps, strict=True)):
                if failure := joined([step], self.arch, self.device)(stream, fault, *addresses):
                    return failure
                if launch.guard:
                    driver.call("cuMemcpyDtoHAsync_v2", record, fault, FAULT_BYTES, stream)
                    driver.call("cuStreamSynchronize", stream)
                    if any(record.raw):
                        return record.raw + struct.pack("q", number)
        return 0

    def error(self, failure: bytes | int) -> Exception:
        if isinstance(failure, int):
            return driver.error(failure, "a kernel launch")
        return fault_error(self.launches, failure)
