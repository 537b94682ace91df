"""Exports the graphs of this folder, with their inputs and outputs. It needs MindSpore 2.10."""

from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops
from mindspore.train import serialization

FOLDER = Path(__file__).parent
random = np.random.default_rng(0)


def floats(*shape, dtype="float32"):
    return random.standard_normal(shape).astype(dtype)


def ints(bound, *shape):
    return random.integers(0, bound, shape, "int32")


def flat(result):
    if isinstance(result, tuple | list):
        return [item for part in result for item in flat(part)]
    return [result.asnumpy() if isinstance(result, Tensor) else np.asarray(result)]


class Wrapper(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *inputs):
        return self.function(*inputs)


def export(name, net, *inputs, shapes=None, runs=True):
    net = net if isinstance(net, nn.Cell) else Wrapper(net)
    tensors = examples = [Tensor(array) for array in inputs]
    if shapes:
        examples = [Tensor(shape=s, dtype=t.dtype) for s, t in zip(shapes, tensors, strict=True)]
    ms.export(net, *examples, file_name=str(FOLDER / name), file_format="MINDIR")
    if runs:
        arrays = {f"in{i}": array for i, array in enumerate(inputs)}
        arrays |= {f"out{i}": array for i, array in enumerate(flat(net(*tensors)))}
        np.savez_compressed(FOLDER / f"{name}.npz", **arrays)


def arithmetic(x, i, half):
    mixed = x + i, x * half, half * 2.0, i * 0.5, x * (i > 1), 1 / x, x**2, ops.clamp(x, -0.5, 0.5)
    whole = i / 2, i // 2, i % 3, ops.RealDiv()(i, 2), ops.Mod()(i, 3), ops.maximum(i, 0)
    return mixed, whole, (x > 0) & (i != 1), ~(x <= 0), ops.div(x, 2, rounding_mode="trunc")


def reductions(x, i):
    totals = x.sum(), x.mean((0, 1), True), ops.prod(x, 0), i.sum(), ops.ReduceSum()(i, 0)
    extremes = ops.argmin(x, 1), ops.max(x, 1), x.max(), (x > 0).any(1), (x > 0).all()
    return totals, extremes, ops.softmax(x, 0), ops.log_softmax(x), x @ x.T


def shapes(x):
    joined = ops.concat((x, x), 1), ops.stack([x, x], -1), ops.broadcast_to(x, (2, -1, 4))
    parts = ops.split(x, 2, 1), ops.unstack(x), x[:1].squeeze(0), x[None, ..., ::-1]
    return joined, parts, x.reshape(4, -1), x, (Tensor([1.0, 2.0]), 3)


def keywords(x, i):
    scans = ops.CumSum(exclusive=True, reverse=True)(x, -1), ops.Gather(batch_dims=1)(x, i, 1)
    chosen = ops.OneHot(axis=0)(i, 5, Tensor(2, ms.int32), Tensor(-1, ms.int32))
    changed = ops.InplaceAdd(1)(x, x[:1]), ops.InplaceUpdateV2()(x, 0, x[1:])
    return scans, chosen, changed, ops.topk(x, 2, 1, largest=False), x.masked_fill(x > 0, 0.5)


def halves(x, mask):
    return ops.masked_fill(x, mask, -1e9), x.astype(ms.bfloat16).astype(ms.float64)


def scatters(x, i, u):
    sums = ops.tensor_scatter_sub(x, i, u), ops.tensor_scatter_mul(x, i, u)
    return sums, ops.tensor_scatter_max(x, i, u), ops.TensorScatterUpdate()(x, i, u)


def dynamic_shapes(x):
    rows, columns = x.shape
    made = ops.arange(rows), ops.zeros((rows, 2), ms.float32), ops.ones_like(x), x / rows
    return made, x.reshape(rows * columns), ops.topk(x, columns // 2), x[: rows - 1], x[:, -1]


def any_rank(x):
    return ops.cumsum(x, -1)


def late_attributes(x, k, i, begin):
    chosen = ops.TopK()(x, k), ops.UnsortedSegmentSum()(x, i, k)
    return chosen, ops.Slice()(x, begin, (2, 2))


def loss(x, i):
    picked = ops.cumsum(ops.gather(x, i, 0), 1).sum() + ops.topk(x, 1)[0].sum()
    return picked + ops.slice(x, (0, 1), (2, 2)).sum() + x.gather_elements(1, i[:, None] % 3).sum()


def gradient(x, i):
    return ms.grad(loss)(x, i)


class Experts(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embedding, self.gate = nn.Embedding(30, 8), nn.Dense(8, 4)
        self.weights = Parameter(Tensor(floats(4, 8, 8)), name="weights")

    def construct(self, tokens):
        x = self.embedding(tokens)
        shares, experts = ops.topk(ops.softmax(self.gate(x), -1), 2)
        y = ops.matmul(x[:, None, None, :], ops.gather(self.weights, experts, 0)).squeeze(2)
        return (y * shares[..., None]).sum(1), ops.one_hot(experts, 4).sum(0)


class Stateful(Experts):
    def construct(self, x):
        ops.assign(self.weights, self.weights * 2)
        return ops.sort(x)[0] if x.sum() > 0 else ops.lgamma(x)


def tuple_input(pair, scale):
    return ops.cumsum(pair[0], 0) + pair[1] * scale


if __name__ == "__main__":
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_seed(0)
    export("arithmetic", arithmetic, floats(3, 4), ints(19, 4) - 9, floats(4, dtype="float16"))
    export("reductions", reductions, floats(3, 4), ints(9, 3, 4))
    export("shapes", shapes, floats(3, 4))
    export("keywords", keywords, floats(2, 3, 4), ints(3, 2, 2))
    export("halves", halves, floats(4, 3, dtype="float16"), np.array([True, False, True]))
    export("scatters", scatters, floats(4, 3), np.array([[2], [0]], "int32"), floats(2, 3))
    export("dynamic_shapes", dynamic_shapes, floats(3, 6), shapes=[[None, None]])
    export("any_rank", any_rank, floats(3, 6), shapes=[None])
    export(
        "late_attributes", late_attributes, floats(3, 4), np.array(3), ints(3, 3), np.array([1, 2])
    )
    export("float_range", ops.range, *(np.array(n, "float32") for n in (0.5, 3, 0.25)))
    export("gradient", gradient, floats(4, 3), ints(4, 4))
    export("experts", Experts(), ints(30, 6), shapes=[[None]])
    export("stateful_branch", Stateful(), floats(4), runs=False)
    pair = ms.mutable((Tensor(floats(3)), Tensor(floats(3)))), ms.mutable(2.0)
    ms.export(
        Wrapper(tuple_input), *pair, file_name=str(FOLDER / "tuple_input"), file_format="MINDIR"
    )
    serialization.TOTAL_SAVE = 0  # as if the parameters were past 1 GB
    export("external", Experts(), ints(30, 6))
