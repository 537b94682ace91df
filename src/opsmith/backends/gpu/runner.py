"""Native code that makes a plan's driver calls. In Python a launch costs half as much again.

It is emitted without Numba, which a GPU call would otherwise import and warm up just for this.
"""

from typing import Any

from llvmlite import ir

from opsmith.backends import native
from opsmith.backends.cpu.blocks import I64, Block, builder, each, emitting
from opsmith.backends.cpu.memory import address_of, get_item, set_item, stack
from opsmith.backends.cpu.threads import call, words_at
from opsmith.backends.gpu import layout as at
from opsmith.core.dtypes import INT64

INVALID_CONTEXT, INVALID_HANDLE = 201, 400
BUFFER_POINTER, BUFFER_SIZE, END = 1, 2, 0  # CU_LAUNCH_PARAM_*


def launch(program: Any, step: Any, slots: Any, status: Any) -> None:
    frame, extra = stack(program, at.MAX_FRAME_WORDS), stack(program, 5)
    with each(get_item(step, at.FRAME_WORDS)) as i:
        set_item(frame, i, get_item(step, at.FRAME + i))
    patches = step + (at.FRAME + get_item(step, at.FRAME_WORDS))
    with each(get_item(step, at.PATCHES)) as i:
        word, slot = get_item(patches, 2 * i), get_item(patches, 2 * i + 1)
        set_item(frame, word, get_item(frame, word) + get_item(slots, slot))
    parameters, size = frame + at.FRAME_PARAMETERS, frame + at.FRAME_SIZE
    for position, value in enumerate((BUFFER_POINTER, parameters, BUFFER_SIZE, size, END)):
        set_item(extra, position, address_of(value))

    def attempt() -> Any:
        driver, function = get_item(program, at.LAUNCH_KERNEL), get_item(step, at.FUNCTION)
        set_item(status, 0, call(driver, frame, function, 0, extra) & 0xFFFF)
        return get_item(status, 0)

    first = attempt()
    # These mean that this thread has not used the device yet.
    with builder.get().if_then(((first == INVALID_CONTEXT) | (first == INVALID_HANDLE)).value):
        call(get_item(program, at.SET_CONTEXT), get_item(program, at.CONTEXT))
        attempt()


def run(program_object: Any, objects: Any, count: Any) -> Any:
    """A Python function of addresses, which returns the driver's status."""
    program = words_at(call("PyBytes_AsString", program_object))
    slots, status = stack(program, at.MAX_SLOTS), stack(program, 1)
    with each(count) as i:
        set_item(slots, i, call("PyLong_AsVoidPtr", get_item(words_at(objects), i)))
    set_item(status, 0, 0)
    thread_state = call("PyEval_SaveThread")  # the driver blocks when its queue is full
    steps = get_item(program, at.STEP_COUNT)
    with each(steps) as i, builder.get().if_then(((get_item(status, 0) == 0) & (i < steps)).value):
        launch(program, program + get_item(program, at.STEP_STARTS + i), slots, status)
    call("PyEval_RestoreThread", thread_state)
    return call("PyLong_FromLong", get_item(status, 0))


def build(symbol: str) -> bytes:
    module = ir.Module()
    entry = ir.Function(module, ir.FunctionType(I64, [I64] * 3), symbol)
    emit = ir.IRBuilder(entry.append_basic_block())
    with emitting(emit):
        emit.ret(run(*(Block(word, INT64) for word in entry.args)).value)
    return bytes(native.machine().emit_object(native.llvm().parse_assembly(str(module))))
