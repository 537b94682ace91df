"""Compiles a kernel to a cubin. It needs no GPU. All use of Triton's compiler is in this module."""

import json
import re
from types import FunctionType
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from opsmith.backends.gpu import language, ptx
from opsmith.backends.gpu.language import Block, Const
from opsmith.backends.kernel import Kernel, type_name
from opsmith.core.nested import map_leaves
from opsmith.core.spec import ALIGNMENT
from opsmith.families.shared.launch import Fixed, Pointer
from opsmith.families.shared.sizes import cdiv

OPTIONS = {
    "debug": True,  # keeps the assertion that stops the stream
    "sanitize_overflow": False,  # integers wrap
    "enable_fp_fusion": False,  # formulas say where they want an FMA
}

INLINE_ATOMIC = re.compile(r"@p (?:atom|red\.shared\.add)\.")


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


def compile_kernel(kernel: Kernel, arch: str, overlap: bool) -> dict[str, Any]:
    """The kernel's "ptx" and "cubin", and what the compiler noted about it."""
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
    source = ASTSource(function, signature, constants, attributes)
    target = GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)
    options = {"num_warps": kernel.warps, "maxnreg": kernel.registers, **OPTIONS}
    return run_stages(source, target, options)


def run_stages(source: ASTSource, target: GPUTarget, settings: dict[str, Any]) -> dict[str, Any]:
    """What `triton.compile` does, less its own cache, whose key alone takes half a second."""
    backend, context = make_backend(target), ir.context()
    options = backend.parse_options(settings)
    ir.load_dialects(context)
    backend.load_dialects(context)
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    hooks = backend.get_codegen_implementation(options), backend.get_module_map()
    module = source.make_ir(target, options, *hooks, context)
    facts = {"target": target, **vars(options)}
    atomics = {}
    for name, stage in stages.items():
        module = stage(module, facts)
        if isinstance(module, str | bytes):
            facts[name] = module
        else:
            atomics[name] = len(INLINE_ATOMIC.findall(module.str_nodebug()))
    # Triton may repeat inline assembly to have its result in two layouts, side effects and all.
    if atomics["ttgir"] > atomics["ttir"]:
        raise RuntimeError(
            f"Triton {triton.__version__} has duplicated an atomic in {facts['name']}"
        )
    return facts


def build(kernel: Kernel, arch: str, overlap: bool) -> bytes:
    """A line of JSON that says how to launch the kernel, then its cubin."""
    compiled = compile_kernel(kernel, arch, overlap)
    declared = compiled["ptx"].partition(".entry")[2].partition(")")[0]
    large_room = max(map(int, re.findall(r"// large room (\d+)", compiled["ptx"])), default=0)
    header = {
        "symbol": compiled["name"],
        "shared": cdiv(compiled["shared"], ALIGNMENT) * ALIGNMENT + large_room,
        "order": kernel.function("gpu").arg_names,
        # Triton appends pointers of its own, which these kernels do not use.
        "widths": [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", declared)],
    }
    return json.dumps(header).encode() + b"\n" + bytes(compiled["cubin"])
