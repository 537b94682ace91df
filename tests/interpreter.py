"""Runs GPU plans on NumPy arrays in Triton's interpreter, which needs TRITON_INTERPRET=1.

The plans and kernels are the real ones. This module stands in for the driver and for the PTX
instructions of `opsmith.backends.gpu.ptx`, and mends the interpreter where it is wrong or slow.
"""

import struct

import ml_dtypes
import numpy as np
import triton.language as tl
from planning import plan_call
from triton.language import core  # noqa: F401
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from opsmith.backends.gpu import compiler, launcher, ptx
from opsmith.backends.kernel import word_of
from opsmith.core import dtypes
from opsmith.core.errors import named
from opsmith.core.view import Constant
from opsmith.families.launch import Fixed, Pointer, Target, fault_error, map_leaves

# So few multiprocessors that small inputs reach the variants made for large ones.
SMALL_GPU = Target("sm_90", cores=2)
GUARD_BYTES = 256
RUBBISH = 0x7B  # makes huge floats, keys and offsets, so that any use of it shows


def block(data, dtype):
    data = np.asarray(data).astype(interpreter._get_np_dtype(dtype))
    kind = tl.block_type(dtype, list(data.shape)) if data.ndim else dtype
    return tl.tensor(TensorHandle(np.atleast_1d(data), dtype), kind)


def data_of(value):
    if not isinstance(value, tl.tensor):
        return np.asarray(getattr(value, "value", value))
    return value.handle.data if value.shape else value.handle.data.reshape(())


class Warps:
    """The instructions of `ptx`, for all the threads of a program at once."""

    def __init__(self):
        self.memory = np.zeros(0, np.uint8)

    def start_program(self):
        self.memory = np.zeros(0, np.uint8)

    def allocate(self, size):
        start = self.memory.size
        self.memory = np.concatenate([self.memory, np.full(int(data_of(size)), RUBBISH, np.uint8)])
        assert self.memory.size <= 48 << 10
        return block(start, tl.int32)

    def words(self, dtype):
        return self.memory.view(interpreter._get_np_dtype(dtype))

    def load(self, address, dtype):
        words = self.words(getattr(dtype, "value", dtype))
        return block(words[data_of(address) // words.itemsize], getattr(dtype, "value", dtype))

    def store(self, address, x, mask):
        words = self.words(x.dtype)
        address, values, mask = np.broadcast_arrays(*map(data_of, (address, x, mask)))
        words[address[mask] // words.itemsize] = values[mask]

    def increment(self, address, mask):
        np.add.at(self.words(tl.int32), data_of(address)[data_of(mask)] // 4, 1)

    def peers(self, digit, bits):
        digits = data_of(digit).reshape(-1, 32) % (1 << int(data_of(bits)))
        same = digits[:, :, None] == digits[:, None, :]
        return block((same << np.arange(32)).sum(2).ravel(), tl.int32)

    def shuffle(self, x, lane):
        warps = (data_of(value).reshape(-1, 32) for value in (x, lane & 31))
        return block(np.take_along_axis(*warps, 1).ravel(), tl.int32)

    def count_bits(self, x):
        return block(np.bitwise_count(data_of(x).view(np.uint32)), tl.int32)

    def highest_bit(self, x):
        words = data_of(x).view(f"u{data_of(x).itemsize}")
        return block(np.vectorize(lambda word: int(word).bit_length() - 1)(words), tl.int32)

    def prefetch(self, pointers, mask):
        pass

    def log2(self, x):
        return block(np.log2(data_of(x)), tl.float32)

    def sync_warp(self):
        pass


def convert_float(data, source, target, rounding):
    """The interpreter's own conversion truncates to bfloat16."""
    names = {tl.bfloat16: ml_dtypes.bfloat16, tl.float16: np.float16, tl.float32: np.float32}
    return data.view(names[source]).astype(names[target])


def combined(operation, left, right, kinds):
    results = operation.combine_fn.fn(*map(block, left, kinds), *map(block, right, kinds))
    return [data_of(result) for result in (results if isinstance(results, tuple) else [results])]


def running(operation, inputs):
    """A scan by doubling. The interpreter's own calls the combiner once per item."""
    kinds = [tensor.dtype for tensor in inputs]
    lines = [np.moveaxis(data_of(tensor), operation.axis, 0).copy() for tensor in inputs]
    for level in range((len(lines[0]) - 1).bit_length()):
        step = 1 << level
        results = combined(operation, [np.roll(line, step, 0) for line in lines], lines, kinds)
        for line, result in zip(lines, results, strict=True):
            line[step:] = result[step:]
    return [np.moveaxis(line, 0, operation.axis) for line in lines], kinds


def scan(operation, inputs):
    return list(map(block, *running(operation, inputs)))


def reduce(operation, inputs):
    lines, kinds = running(operation, inputs)
    last = [-1] if operation.keep_dims else -1
    return list(map(block, (line.take(last, operation.axis) for line in lines), kinds))


def load_with_rubbish(self, pointers, mask, other, *settings):
    """A masked load without `other` is undefined. Zeros would hide a sum that uses it."""
    if other is None:
        dtype = pointers.get_element_ty()
        rubbish = np.empty(pointers.data.shape, interpreter._get_np_dtype(dtype))
        rubbish.view(np.uint8)[...] = RUBBISH
        other = TensorHandle(rubbish, dtype)
    return masked_load(self, pointers, mask, other, *settings)


masked_load = interpreter.InterpreterBuilder.create_masked_load
interpreter.InterpreterBuilder.create_masked_load = load_with_rubbish
warps = Warps()
for name in vars(Warps):
    if hasattr(ptx, name) and not name.startswith("_"):
        setattr(ptx, name, getattr(warps, name))
interpreter._convert_float = convert_float
interpreter.ScanOps.generic_scan = scan
interpreter.ReduceOps.generic_reduce = reduce
# The language is patched once per launch; doing it on every inner call too is very slow.
interpreter.InterpretedFunction.__call__ = lambda self, *a, **k: self.rewrite()(*a, **k)


def run_launch(launch, addresses):
    def argument(value):
        if isinstance(value, Fixed):
            return map_leaves(compiler.constant, value.value)
        if isinstance(value, Pointer):
            kind = tl.str_to_ty("*" + compiler.type_name(value.dtype), None)
            address = np.array([addresses[value.slot] + value.offset], np.uint64)
            assert not value.aligned or address[0] % 16 == 0
            return tl.tensor(TensorHandle(address, kind), kind)
        dtype = value.dtype if isinstance(value, Constant) else launch.integer
        word = np.array(word_of(value) % 2**64, np.uint64).astype(dtypes.unsigned(dtype.itemsize))
        return block(word.view(dtype), tl.str_to_ty(compiler.type_name(dtype), None))

    function = launcher.Kernel.of(launch, is_gpu=True).function("gpu").rewrite()
    arguments = {name: map_leaves(argument, value) for name, value in launch.arguments.items()}
    patches = interpreter._patch_lang(run_launch)  # patches the modules that this file imports
    patches.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))
    interpreter.interpreter_builder.set_grid_dim(launch.grid, 1, 1)
    try:
        for number in range(launch.grid):
            interpreter.interpreter_builder.set_grid_idx(number, 0, 0)
            warps.start_program()
            with np.errstate(all="ignore"):
                function(**arguments)
    finally:
        patches.restore()


def guarded(size):
    """Aligned memory full of rubbish, and a check that nothing wrote around it."""
    memory = np.full(size + 3 * GUARD_BYTES, RUBBISH, np.uint8)
    start = GUARD_BYTES + -memory.ctypes.data % GUARD_BYTES
    around = memory[:start], memory[start + size :]
    return memory[start : start + size], lambda: all((part == RUBBISH).all() for part in around)


def call(name, *args, **kwargs):
    """What `opsmith.<name>` gives on a GPU inside `checked()`."""
    plan, arguments = plan_call(SMALL_GPU, name, *args, **kwargs)
    inputs = [arguments[key] for key in plan.inputs]
    if plan.mutated:
        inputs[1:] = [a.copy() if np.may_share_memory(a, inputs[0]) else a for a in inputs[1:]]
        plan, _ = plan_call(SMALL_GPU, name, *inputs)
    sizes = [*(spec.nbytes for spec in plan.outputs), plan.workspace_size]
    fresh, checks = zip(*map(guarded, sizes), strict=True)
    fault = np.zeros(4, np.int64)
    addresses = [array.ctypes.data for array in (*inputs, *fresh, fault)]
    for number, launch in enumerate(plan.launches):
        run_launch(launcher.with_reporting(launch, name), addresses)
        if fault[0]:
            record = struct.pack("4q", *fault[:3], number)
            raise named(name, fault_error(plan.launches, record))
    assert all(is_intact() for is_intact in checks), "a kernel wrote outside its buffer"
    if plan.mutated:
        return inputs[0]
    results = tuple(
        np.ndarray(
            spec.shape, spec.dtype, memory, 0, [s * spec.dtype.itemsize for s in spec.strides]
        )
        for spec, memory in zip(plan.outputs, fresh, strict=False)
    )
    return results if len(results) > 1 else results[0]
