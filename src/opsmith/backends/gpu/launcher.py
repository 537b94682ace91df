"""Loads GPU binaries, and launches a plan's kernels through the driver.

Triton's own launcher costs several microseconds more, needs a C compiler, and changes between
releases. Here a launch is one struct.pack_into and one driver call.
"""

import ctypes
import functools
import json
import struct
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opsmith.backends import store
from opsmith.backends.gpu import driver
from opsmith.backends.kernel import Kernel, word_of
from opsmith.core.dtypes import INT64
from opsmith.core.errors import is_checked
from opsmith.families.launch import Fixed, Launch, Pointer, Target, leaves

FAULT_SLOT = -1
FAULT_BYTES = 24

# A CUlaunchConfig: grid, block and shared bytes, then the stream, then the attributes. After it
# we keep the size of the parameters, and the parameters.
CONFIG = "@32sP16sN"
SIZE_OFFSET, PARAMETERS_OFFSET = 56, 64
# CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 1; see ptx.overlap_launches.
OVERLAP_ATTRIBUTE = (ctypes.c_int64 * 9)(6, 1)


class Frame(threading.local):
    """Where a thread lays out a launch. The driver copies it before it returns."""

    def __init__(self) -> None:
        memory = (ctypes.c_uint64 * 1024)()
        start = ctypes.addressof(memory)
        # CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE, CU_LAUNCH_PARAM_END
        extra = (ctypes.c_uint64 * 5)(1, start + PARAMETERS_OFFSET, 2, start + SIZE_OFFSET, 0)
        self.parts = (memoryview(memory), ctypes.byref(memory), ctypes.byref(extra))


frame = Frame()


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


@dataclass(frozen=True)
class Layout:
    """A launch as values to pack. The stream and the pointers are filled in for each call."""

    packing: struct.Struct
    values: list[Any]
    pointers: list[tuple[int, int, int]]  # position among the values, slot, offset


def lay_out(launch: Launch, header: dict[str, Any], arch: str) -> Layout:
    given = leaves(tuple(launch.arguments[name] for name in header["order"]))
    arguments = [value for value in given if not isinstance(value, Fixed)]
    widths = header["widths"]
    arguments += [0] * (len(widths) - len(arguments))
    packing = struct.Struct(CONFIG + "".join({1: "B", 2: "H", 4: "I", 8: "Q"}[w] for w in widths))
    values: list[Any] = [
        struct.pack("7I", launch.grid, 1, 1, 32 * launch.warps, 1, 1, header["shared"]),
        0,
        struct.pack("PI", ctypes.addressof(OVERLAP_ATTRIBUTE), overlaps(arch)),
        packing.size - PARAMETERS_OFFSET,
    ]
    pointers = []
    for value, width in zip(arguments, widths, strict=True):
        if isinstance(value, Pointer):
            pointers.append((len(values), value.slot, value.offset))
            values.append(0)
        else:
            values.append(word_of(value) % (1 << 8 * width))
    return Layout(packing, values, pointers)


def program(
    launches: Sequence[Launch], function: str, target: Target, device: int
) -> Callable[..., bytes | None]:
    """A function of a stream and the addresses of the slots, then 0 for the fault record.

    It returns None or, inside `checked()`, a fault record.
    """
    steps = []
    for launch in launches:
        spelled = with_reporting(launch, function)
        header, handle = loaded(Kernel.of(spelled, is_gpu=True), target.arch, device)
        layout = lay_out(spelled, header, target.arch)
        steps.append((layout.packing.pack_into, layout.values, layout.pointers, handle))
    guarded = [n for n, launch in enumerate(launches) if launch.guard]
    launch_kernel = driver.library().cuLaunchKernelEx

    def run(stream: int, addresses: Sequence[int], chosen: Sequence[Any] = steps) -> bytes | None:
        if guarded and not addresses[FAULT_SLOT] and is_checked.get():
            return run_checked(stream, addresses)
        memory, config, extra = frame.parts
        for pack_into, template, pointers, handle in chosen:
            values = template.copy()
            values[1] = stream
            for position, slot, offset in pointers:
                values[position] = addresses[slot] + offset
            pack_into(memory, 0, *values)
            if status := launch_kernel(config, handle, None, extra):
                if status in driver.WRONG_CONTEXT:
                    driver.activate(device)
                    status = launch_kernel(config, handle, None, extra)
                driver.check(status, f"a launch of {function}")
        return None

    def run_checked(stream: int, addresses: Sequence[int]) -> bytes | None:
        """Wait after each launch that can find a fault, so that none after it changes anything."""
        driver.activate(device)
        with checking:
            fault, record = fault_memory(device), ctypes.create_string_buffer(FAULT_BYTES)
            driver.call("cuMemsetD8Async", fault, 0, FAULT_BYTES, stream)
            for number, step in enumerate(steps):
                run(stream, (*addresses[:FAULT_SLOT], fault), [step])
                if number in guarded:
                    driver.call("cuMemcpyDtoHAsync_v2", record, fault, FAULT_BYTES, stream)
                    driver.call("cuStreamSynchronize", stream)
                    if any(record.raw):
                        return record.raw + struct.pack("q", number)
        return None

    return run


checking = threading.Lock()


@functools.cache
def fault_memory(device: int) -> int:
    return driver.create("cuMemAlloc_v2", FAULT_BYTES).value or 0
