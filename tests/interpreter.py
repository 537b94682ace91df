"""Runs GPU plans on NumPy arrays in Triton's interpreter, which needs TRITON_INTERPRET=1.

The plans and kernels are the real ones. This module stands in for the driver, and mends the
interpreter where it is wrong or slow.
"""

import struct
from dataclasses import replace

import ml_dtypes
import numpy as np
import triton.language as tl
from planning import plan_call
from triton.language import core  # noqa: F401
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle
from warps import RUBBISH, Warps, block, data_of

from opsmith.backends.gpu import compiler, launcher, ptx
from opsmith.backends.gpu.kernels import rows
from opsmith.backends.kernel import word_of
from opsmith.core import dtypes
from opsmith.core.errors import named
from opsmith.core.nested import map_leaves
from opsmith.core.view import Constant
from opsmith.families.shared.launch import Fixed, Pointer, fault_error
from opsmith.families.shared.target import Target

# So few multiprocessors that small inputs reach the variants made for large ones.
SMALL_GPU = Target("sm_90", cores=2)
GUARD_BYTES = 256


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


def splat(self, kind, scalar):
    """A comparison keeps its operands' type, so it would become a mask that Triton 3.9 refuses."""
    is_truth = scalar.data.dtype == bool
    return plain_splat(self, kind, TensorHandle(scalar.data, tl.int1) if is_truth else scalar)


def checked_contiguity(block, lengths):
    """The compiler may derive a thread's other addresses from its first, so a claim must hold."""
    step = block.dtype.element_ty.primitive_bitwidth // 8 if block.dtype.is_ptr() else 1
    for axis, length in enumerate(np.atleast_1d(lengths)):
        runs = np.moveaxis(data_of(block), axis, -1).reshape(-1, int(length))
        assert (np.diff(runs) == step).all(), "a kernel falsely claims contiguity"
    return block


def checked_multiple(block, factor):
    assert not (data_of(block) % factor).any(), "a kernel falsely claims divisibility"
    return block


plain_splat = interpreter.InterpreterBuilder.create_splat
interpreter.InterpreterBuilder.create_splat = splat
masked_load = interpreter.InterpreterBuilder.create_masked_load
interpreter.InterpreterBuilder.create_masked_load = load_with_rubbish
builder = interpreter.interpreter_builder
builder.options = replace(builder.options, sanitize_overflow=compiler.OPTIONS["sanitize_overflow"])
warps = Warps()
for name in vars(Warps):
    if hasattr(ptx, name) and not name.startswith("_"):
        setattr(ptx, name, getattr(warps, name))
rows.RUNS_DOWN = False  # its hint is false, and only serves a compiler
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
    patches.set_attr(tl, "max_contiguous", checked_contiguity)
    patches.set_attr(tl, "multiple_of", checked_multiple)
    builder.set_grid_dim(launch.grid, 1, 1)
    try:
        for number in range(launch.grid):
            builder.set_grid_idx(number, 0, 0)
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
