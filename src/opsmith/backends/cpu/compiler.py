"""Compiles a kernel to object code that runs without Numba.

Every binary exports one C function of three words. A kernel's are its task, its packed arguments
and the call's slots.
"""

import gc
import inspect
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from opsmith.backends import native
from opsmith.backends.cpu import lowering, processor, tracing
from opsmith.backends.cpu.blocks import I64, Block, Pointer, emitting, scalar
from opsmith.backends.cpu.memory import get_item, load
from opsmith.backends.cpu.threads import words_at
from opsmith.backends.kernel import Kernel
from opsmith.core.dtypes import INT64
from opsmith.core.nested import map_leaves
from opsmith.core.view import Constant
from opsmith.families.shared import launch


def unpack(kernel: Kernel, words: Pointer, slots: Pointer) -> dict[str, Any]:
    """Emit the reading of the arguments that `launcher.pack` lays out."""
    places: Iterator[int] = itertools.count()

    def word() -> Any:
        return get_item(words, next(places))

    def argument(parameter: Any) -> Any:
        if isinstance(parameter, launch.Fixed):
            return parameter.value
        if parameter.kind is launch.Pointer:
            return Pointer(words_at(get_item(slots, word()) + word()).value, parameter.dtype)
        if parameter.kind is Constant:
            return load(Pointer((words + next(places)).value, parameter.dtype), 1)
        if parameter.kind is launch.Table:
            return words + word()
        return words_at(get_item(slots, 0)) if parameter.kind is launch.Guard else word()

    return {name: map_leaves(argument, parameter) for name, parameter in kernel.parameters}


def with_definitions(module: Any) -> Any:
    """Link in the functions that the module calls, and those that they call."""
    for function in module.functions:
        if function.is_declaration and function.name in lowering.definitions:
            module.link_in(llvm.parse_assembly(lowering.definitions[function.name]))
            return with_definitions(module)
    module.verify()
    return module


@contextmanager
def without_collections() -> Iterator[None]:
    """Numba makes so many objects that looking for cycles takes a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_collections()
def build(kernel: Kernel, symbol: str) -> bytes:
    function = kernel.function("cpu")
    wrapper = ir.Module()
    entry = ir.Function(wrapper, ir.FunctionType(I64, [I64] * 3), symbol)
    emit = ir.IRBuilder(entry.append_basic_block())
    with emitting(emit):
        arguments = [Block(word, INT64) for word in entry.args]
        if kernel.parameters:
            task, words, slots = arguments
            named = unpack(kernel, words_at(words), words_at(slots))
            arguments = list(inspect.signature(function).bind(task, **named).args)
        result = tracing.helper(function)(*arguments)
    emit.ret(I64(0) if result is None else scalar(result).value)

    name, features = processor.host()
    # SSE4a has no AVX encoding, and amid AVX code one instruction of it takes hundreds of cycles.
    machine = native.machine(name, features.replace("+sse4a", "-sse4a"))
    wrapper.triple, wrapper.data_layout = machine.triple, str(machine.target_data)
    module = with_definitions(llvm.parse_assembly(str(wrapper)))
    # Numba's names are unique only within the process that compiled them.
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))
