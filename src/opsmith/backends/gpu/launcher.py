"""Loads GPU binaries, and launches a plan's kernels through the driver.

Triton's own launcher costs several microseconds more, needs a C compiler, and changes between
releases. Here the CPU's native runner makes the driver calls.
"""

import ctypes
import functools
import json
import struct
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opsmith.backends import store
from opsmith.backends.cpu import launcher as host
from opsmith.backends.cpu import layout
from opsmith.backends.gpu import driver
from opsmith.backends.kernel import Kernel, word_of
from opsmith.core.dtypes import INT64
from opsmith.families.launch import Fixed, Launch, Pointer, fault_error, leaves

# A program's arguments are a stream, the address of a fault record or 0, and the plan's slots.
STREAM_SLOT, FAULT_SLOT = -2, -1
FIRST_SLOT = 3  # among the runner's, which start with its own fault record
FAULT_BYTES = 24

# CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, switched on; see ptx.overlap_launches.
OVERLAP_ATTRIBUTE = (ctypes.c_int64 * 9)(6, 1)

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


def binary(kernel: Kernel, arch: str) -> tuple[dict[str, Any], bytes]:
    """A kernel's launch facts and its cubin."""

    def build() -> bytes:
        from opsmith.backends.gpu import compiler

        return compiler.build(kernel, arch, overlaps(arch))

    name = store.name_for(store.toolchain("gpu", "triton/__init__.py"), arch, kernel.signature())
    header, _, cubin = store.fetch(name, build).partition(b"\n")
    return json.loads(header), cubin


@functools.cache
def loaded(kernel: Kernel, arch: str, device: int) -> tuple[dict[str, Any], Any]:
    header, cubin = binary(kernel, arch)
    return header, driver.load(device, cubin, header["symbol"], header["shared"])


def pack(launch: Launch, arch: str, device: int) -> list[int]:
    """A launch as a step of the native runner; `cpu.layout` describes the words."""
    header, function = loaded(Kernel.of(launch, is_gpu=True), arch, device)
    given = leaves(tuple(launch.arguments[name] for name in header["order"]))
    arguments = [value for value in given if not isinstance(value, Fixed)]
    arguments += [0] * (len(header["widths"]) - len(arguments))
    parameters, patches = b"", [layout.FRAME_STREAM, FIRST_SLOT + STREAM_SLOT]
    for value, width in zip(arguments, header["widths"], strict=True):
        parameters += bytes(-len(parameters) % width)
        if isinstance(value, Pointer):
            patches += (layout.FRAME_PARAMETERS + len(parameters) // 8, FIRST_SLOT + value.slot)
        word = value.offset if isinstance(value, Pointer) else word_of(value)
        parameters += (word % 256**width).to_bytes(width, "little")
    shape = (launch.grid, 1, 1, 32 * launch.warps, 1, 1, header["shared"])
    attributes = (ctypes.addressof(OVERLAP_ATTRIBUTE), overlaps(arch))
    frame = struct.pack("7IPPIN", *shape, 0, *attributes, len(parameters)) + parameters
    words = memoryview(frame + bytes(-len(frame) % 8)).cast("Q").tolist()
    assert len(words) <= layout.MAX_FRAME_WORDS
    calls = (driver.address("cuLaunchKernelEx"), driver.address("cuCtxSetCurrent"))
    opening = (*calls, driver.context(device), function, len(words), len(patches) // 2)
    return host.step(Kernel("cuda.launch", ()), 1, [*opening, *words, *patches])


@functools.cache
def fault_memory(device: int) -> int:
    return driver.create("cuMemAlloc_v2", FAULT_BYTES)


class Program:
    """A plan's launches on one device. `run` and `run_checked` return None or a fault record."""

    def __init__(self, launches: Sequence[Launch], function: str, arch: str, device: int) -> None:
        self.launches, self.device = launches, device
        self.steps = [pack(with_reporting(launch, function), arch, device) for launch in launches]
        self.run = host.native_function(self.steps, is_long=True)

    def run_checked(self, stream: int, _: int, *addresses: int) -> bytes | None:
        """Wait after each launch that can find a fault, so that none after it changes anything."""
        driver.activate(self.device)
        with checking:
            fault, record = fault_memory(self.device), ctypes.create_string_buffer(FAULT_BYTES)
            driver.call("cuMemsetD8Async", fault, 0, FAULT_BYTES, stream)
            for number, (launch, step) in enumerate(zip(self.launches, self.steps, strict=True)):
                if failure := host.native_function([step], True)(stream, fault, *addresses):
                    return failure
                if launch.guard:
                    driver.call("cuMemcpyDtoHAsync_v2", record, fault, FAULT_BYTES, stream)
                    driver.call("cuStreamSynchronize", stream)
                    if any(record.raw):
                        return record.raw + struct.pack("q", number)
        return None

    def error(self, record: bytes) -> Exception:
        kind, status = struct.unpack_from("2q", record)
        if kind == layout.DRIVER_FAULT:
            return driver.error(status, "a kernel launch")
        return fault_error(self.launches, record)
