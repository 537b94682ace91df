"""Compiles a kernel to a cubin. It needs no GPU. All use of Triton's compiler is in this module."""

import json
import re
from types import FunctionType
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from opsmith.backends.gpu import language, ptx
from opsmith.backends.gpu.language import Block, Const
from opsmith.backends.kernel import Kernel, type_name
from opsmith.families.launch import Fixed, Pointer, map_leaves

OPTIONS = {
    "debug": True,  # keeps the assertion that stops the stream
    "sanitize_overflow": False,  # integers wrap
    "enable_fp_fusion": False,  # formulas say where they want an FMA
}


def entry(arguments: Block, KERNEL: Const, OVERLAP: Const) -> None:
    if OVERLAP:
        ptx.overlap_launches()
    KERNEL(*arguments)


def constant(value: Any) -> Any:
    """A compile-time value as a kernel sees it."""
    return language.compiled(value) if isinstance(value, FunctionType) else value


def ordered_parameters(kernel: Kernel) -> tuple[Any, ...]:
    parameters = dict(kernel.parameters)
    return tuple(parameters[name] for name in kernel.function("gpu").arg_names)


def compile_kernel(kernel: Kernel, arch: str, overlap: bool) -> Any:
    constants: dict[tuple[int, ...], Any] = {(1,): kernel.function("gpu"), (2,): overlap}
    attributes = {}

    def describe(parameter: Any, path: tuple[int, ...]) -> Any:
        if isinstance(parameter, Fixed) and isinstance(parameter.value, tuple):
            parameter = map_leaves(Fixed, parameter.value)
        if isinstance(parameter, tuple):
            return tuple(describe(member, (*path, i)) for i, member in enumerate(parameter))
        if isinstance(parameter, Fixed):
            constants[path] = constant(parameter.value)
            return "constexpr"
        if parameter.divisor > 1:
            attributes[path] = [["tt.divisibility", parameter.divisor]]
        return "*" * (parameter.kind is Pointer) + type_name(parameter.dtype)

    types = describe(ordered_parameters(kernel), (0,))
    function = triton.jit(entry, repr=lambda _: f"opsmith_{kernel.name.replace('.', '_')}")
    signature = {"arguments": types, "KERNEL": "constexpr", "OVERLAP": "constexpr"}
    return triton.compile(
        ASTSource(function, signature, constants, attributes),
        target=GPUTarget("cuda", int(arch.removeprefix("sm_")), 32),
        options={"num_warps": kernel.warps, "maxnreg": kernel.registers, **OPTIONS},
    )


def build(kernel: Kernel, arch: str, overlap: bool) -> bytes:
    """A line of JSON that says how to launch the kernel, then its cubin."""
    compiled = compile_kernel(kernel, arch, overlap)
    declared = compiled.asm["ptx"].partition(".entry")[2].partition(")")[0]
    header = {
        "symbol": compiled.name,
        "shared": compiled.metadata.shared,
        "order": kernel.function("gpu").arg_names,
        # Triton appends pointers of its own, which these kernels do not use.
        "widths": [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", declared)],
    }
    return json.dumps(header).encode() + b"\n" + bytes(compiled.asm["cubin"])
