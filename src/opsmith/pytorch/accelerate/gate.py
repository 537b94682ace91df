"""Native code that hands a call back to PyTorch's kernel before it reaches Python.

The dispatcher's trip into Python and back costs 0.6 to 1.6 µs on a fast host with no work done, and
three times that on a slow one. A gate takes the place of a Python kernel's entry point, and lets
through only the calls that are large enough and unlike any that Python has declined.

Everything that opsmith knows of PyTorch's C++ classes is in this module.
"""

import ctypes
import functools
import platform
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from llvmlite import ir

from opsmith.backends import native, store
from opsmith.backends.cpu.blocks import (
    I8,
    I64,
    Block,
    Pointer,
    builder,
    each,
    emitting,
    scalar,
    where,
)
from opsmith.backends.cpu.memory import get_item, set_item, stack
from opsmith.backends.cpu.threads import atomic_add, call, words_at
from opsmith.core.dtypes import INT64
from opsmith.core.errors import MissingBinary
from opsmith.pytorch import internals
from opsmith.pytorch.accelerate.takeover import Takeover
from opsmith.pytorch.internals import exported
from opsmith.runtime.eager import planning


def has_run_on(system: str, machine: str, version: str) -> bool:
    """Elsewhere, and in builds between releases, the classes may differ."""
    is_known = re.fullmatch(r"2\.(11|13|14|16)\.\d+(\+(cpu|cu\d+))?", version) is not None
    return is_known and (system, machine) == ("linux", "x86_64")


# Otherwise Python hands the calls back.
IS_SUPPORTED = has_run_on(sys.platform, platform.machine(), torch.__version__)

# Positions and sizes, in words.
FUNCTOR, ENTRY = 0, 1  # of a KernelFunction
PAYLOAD, TAG, VALUE_WORDS = 0, 1, 2  # of an IValue, which is one argument
BEGIN, END = 0, 1  # of a vector, such as the stack of arguments
LIST_ITEMS = 2  # a ListImpl's vector
LEAST, PASSED_ON, PYTHON_ENTRY, THEIR_FUNCTOR, THEIR_ENTRY, DECLINED = range(6)  # of a gate's state
DECLINED_SLOTS = 256

BOXED_KERNEL = ir.FunctionType(ir.VoidType(), [I64] * 4)  # functor, operator, keys, stack
MIXER = 0x5851F42D4C957F2D
WORD = ctypes.c_void_p


class Handle(ctypes.Structure):
    """An OperatorHandle. The spare word has it returned through memory, as C++ returns it."""

    _fields_ = (("entry", WORD), ("position", WORD), ("spare", WORD))


@functools.cache
def prepare() -> str:
    """Let gates call PyTorch, and give a digest of all that shapes their code."""
    for name in (f"aoti_torch_get_{fact}" for fact in ("dim", "dtype", "numel", "size", "stride")):
        native.llvm().add_symbol(name, ctypes.cast(exported(name), WORD).value)
    sources = [file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("*.py"))]
    toolchain = store.toolchain("cpu", "llvmlite/_version.py")
    return store.name_for(toolchain, platform.machine(), torch.__version__, *sources)


class Gate:
    """Stands in front of one overload's Python kernel on one kind of device."""

    def __init__(self, takeover: Takeover, key: str) -> None:
        self.takeover, self.key = takeover, key
        self.symbol = f"opsmith_gate_{takeover.overload}_{key}"
        self.state = native.immortal((ctypes.c_int64 * (DECLINED + DECLINED_SLOTS))())

    @functools.cached_property
    def address(self) -> int | None:
        """None if compiling is forbidden and the cache lacks it."""
        with planning, suppress(MissingBinary):
            code = store.fetch(store.name_for(prepare(), self.symbol), self.symbol, self.build)
            native.llvm().add_symbol(f"{self.symbol}_state", ctypes.addressof(self.state))
            return native.load(code, self.symbol)
        return None

    def build(self) -> bytes:
        module = ir.Module()
        function = ir.Function(module, BOXED_KERNEL, self.symbol)
        state = Pointer(ir.GlobalVariable(module, I8, f"{self.symbol}_state"), INT64)
        with emitting(ir.IRBuilder(function.append_basic_block())):
            self.emit(state, *(Block(word, INT64) for word in function.args))
        return bytes(native.machine().emit_object(native.llvm().parse_assembly(str(module))))

    def stand_before(self, register: Callable[[], None]) -> bool:
        """Stand in front of a new kernel, and pass calls on to the present one.

        Not if that too is written in Python. Its owner may remove it, which a gate would not see.
        """
        dispatcher = WORD(exported("_ZN3c1010Dispatcher13realSingletonEv")())
        find = exported("_ZN3c1010Dispatcher17findSchemaOrThrowEPKcS2_", Handle)
        name, _, overload = f"aten::{self.takeover.overload}".encode().partition(b".")
        entry = WORD(find(dispatcher, name, overload).entry)
        key = internals.key_number(self.key)
        tail = "ERKNS_10DispatcherENS_11DispatchKeyE"
        registered = exported(f"_ZNK3c104impl13OperatorEntry25computeDispatchTableEntry{tail}")
        publish = exported(f"_ZN3c104impl13OperatorEntry25updateDispatchTableEntry_{tail}")

        theirs = (ctypes.c_int64 * 2).from_address(registered(entry, dispatcher, key))
        self.state[THEIR_FUNCTOR], self.state[THEIR_ENTRY] = theirs[FUNCTOR], theirs[ENTRY]
        register()
        ours = (ctypes.c_int64 * 2).from_address(registered(entry, dispatcher, key))
        if ours[ENTRY] == self.state[THEIR_ENTRY]:
            return False
        assert self.address
        self.state[PYTHON_ENTRY], ours[ENTRY] = ours[ENTRY], self.address
        publish(entry, dispatcher, key)
        return True

    def emit(self, state: Any, functor: Any, operator: Any, keys: Any, arguments: Any) -> None:
        """A call without dispatch keys comes from Python, which declines it and all like it."""
        types = self.takeover.types
        first = words_at(get_item(words_at(arguments), END)) + -VALUE_WORDS * len(types)
        values = [first + VALUE_WORDS * place for place in range(len(types))]
        read, least = Reader(stack(state, 1), stack(state, 1)), get_item(state, LEAST)
        sizes = [read.size(types[place], values[place], first) for place in self.takeover.places]
        with when(self.takeover.work(*sizes) >= least):
            mark = read.fingerprint(types, values, least)
            slot = state + (DECLINED + (mark >> 48 & DECLINED_SLOTS - 1))
            with when(keys == 0):
                set_item(slot, 0, mark)
            with when((keys != 0) & (get_item(slot, 0) != mark)):
                jump(get_item(state, PYTHON_ENTRY), functor, operator, keys, arguments)
        atomic_add(state + PASSED_ON, 1)
        keys = where(keys == 0, scalar(internals.key_set(self.key).raw_repr()), keys)
        theirs = get_item(state, THEIR_ENTRY), get_item(state, THEIR_FUNCTOR)
        jump(*theirs, operator, keys, arguments)


def when(condition: Any) -> Any:
    return builder.get().if_then(condition.value)


def jump(target: Any, *words: Any) -> None:
    """End in another kernel. No frame of ours remains for its C++ exceptions to cross."""
    emit = builder.get()
    kernel = emit.inttoptr(target.value, BOXED_KERNEL.as_pointer())
    emit.call(kernel, [word.value for word in words], tail="musttail")
    emit.ret_void()


class Reader:
    """Emits the code that reads a call's arguments."""

    def __init__(self, answer: Any, total: Any) -> None:
        self.answer, self.total = answer, total  # words on the stack

    def ask(self, fact: str, tensor: Any, *axis: Any) -> Any:
        """A fact about a tensor, through PyTorch's stable C interface."""
        set_item(self.answer, 0, 0)
        call(f"aoti_torch_get_{fact}", tensor, *axis, self.answer)
        return get_item(self.answer, 0)

    @contextmanager
    def items(self, value: Any) -> Iterator[Any]:
        """Emit a loop over a list of integers."""
        vector = words_at(get_item(value, PAYLOAD)) + LIST_ITEMS
        begin = get_item(vector, BEGIN)
        count = (get_item(vector, END) - begin) // (8 * VALUE_WORDS)
        with when(count > 0), each(count) as i:
            yield get_item(words_at(begin), VALUE_WORDS * i + PAYLOAD)

    def size(self, kind: str, value: Any, first: Any) -> Any:
        """As `Takeover.sizes`."""
        set_item(self.total, 0, self.ask("numel", value) if kind == "Tensor" else 1)
        if kind == "int":
            set_item(self.total, 0, get_item(value, PAYLOAD))
        elif kind == "List[int]":
            with self.items(value) as item:
                set_item(self.total, 0, get_item(self.total, 0) * item)
        elif kind == "axis":
            axis, rank = get_item(value, PAYLOAD), self.ask("dim", first)
            with when((axis >= -rank) & (axis < rank)):
                set_item(self.total, 0, self.ask("size", first, axis))
        size = get_item(self.total, 0)
        return where(size < 1, scalar(1), size)

    def fingerprint(self, types: Sequence[str], values: Sequence[Any], seed: Any) -> Any:
        """A hash of the tensors' dtypes, shapes and strides, and of the numbers."""

        def absorb(*words: Any) -> None:
            mark = get_item(self.total, 0)
            for word in words:
                mark = (mark ^ mark >> 29 ^ word) * MIXER + 1
            set_item(self.total, 0, mark)

        set_item(self.total, 0, seed)
        for kind, value in zip(types, values, strict=True):
            if kind == "Tensor":
                absorb(self.ask("dtype", value), rank := self.ask("dim", value))
                with when(rank > 0), each(rank) as axis:
                    absorb(self.ask("size", value, axis), self.ask("stride", value, axis))
            elif kind == "List[int]":
                with self.items(value) as item:
                    absorb(item)
            elif kind != "str":
                absorb(get_item(value, PAYLOAD), get_item(value, TAG) & 0xFFFFFFFF)
        return get_item(self.total, 0)
