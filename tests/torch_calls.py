"""Small calls of every function on tensors, for the tests of gradients, tracing and sharding."""

import torch

import opsmith


def floats(*shape):
    """Distinct values in (0, 1), far enough apart for finite differences."""
    count = torch.Size(shape).numel()
    order = torch.randperm(count, generator=torch.Generator().manual_seed(count))
    return ((order + 0.6) / (count + 0.5)).double().view(shape)


def ints(*items):
    return torch.tensor(items)


def with_zeros(x, *places):
    x.view(-1)[list(places)] = 0
    return x


@opsmith.elementwise(gradient=lambda a, y, dy, *, gain: (2 * gain * a * y * dy, gain * a * a * dy))
def blend(a, y, *, gain=2.0):
    """An operator of a user's own."""
    return gain * a * a * y


def clashing_gradient(result, arguments, whole, whole_shape, dy):
    return arguments * dy, result * dy, whole_shape * dy, whole * dy


@opsmith.elementwise(gradient=clashing_gradient)
def clashing(result, arguments, whole, whole_shape, *, shape=2.0, size=1.0, result_indices=0.0):
    """Its parameters are named like the facts that the rules of built-in operators are given."""
    return result * arguments + whole * whole_shape + shape * size + result_indices


MASK = floats(4, 1) > 0.5
IDS = ints(2, 0, -1, 2, 2, 0)
POINTS = ints([0, 1], [-1, 2], [0, 1], [2, -4])
ROWS = ints(1, -3, 3, 1)

CALLS = {
    "masked_fill": (floats(4, 3), MASK, -2.0),
    "masked_fill broadcast": (floats(3), MASK, floats(2, 1, 1)),
    "masked_fill transposed": (floats(3, 4).T, MASK, floats()),
    "select": (MASK, floats(4, 3), floats(3)),
    "select number": (MASK, 1.5, floats(4, 3)),
    "logit": (floats(4, 3),),
    "logit eps": (floats(4, 3), 0.25),
    "logit_grad": (floats(4, 3), floats(3, 4).T, 0.25),
    "shrink": (floats(4, 3) - 0.5, 0.2, 0.1),
    "blend": (floats(4, 1), floats(3)),
    "one_hot": (IDS, 3),
    "one_hot values": (POINTS, 3, floats(), floats() - 1, 1),
    "tile": (floats(2, 3), [2, 1, 2]),
    "tile short": (floats(2, 3), [2]),
    "reverse": (floats(4, 3, 2), [0, -1]),
    "slice": (floats(5, 4).T, [1, 0], [2, -1]),
    "strided_slice": (floats(4, 5), [3, 0], [0, 9], [-2, 2]),
    "strided_slice masks": (
        floats(5, 3, 4).mT.movedim(0, 2),
        [0, 0, -2, 3],
        [0] * 4,
        [1, 1, 1, -2],
        0,
        8,
        1,
        2,
        4,
    ),
    "strided_slice_v2": (floats(4, 3, 5), [4, 1], [0, 3], [-1, 0], [-2, 1]),
    "strided_slice_grad": (floats(2, 5), [4, 5], [3], [0], [-2]),
    "gather": (floats(4, 3), POINTS),
    "gather axis": (floats(2, 4, 3), POINTS, 1),
    "gather batch": (floats(4, 2, 5), POINTS, -1, 1),
    "gather one": (floats(4, 3), torch.tensor(-1), 1),
    "gather_nd": (floats(3, 4, 2), POINTS),
    "gather_d": (floats(4, 4), 1, POINTS),
    "gather_d short": (floats(4, 3, 3), 0, torch.stack([POINTS, POINTS // 2], 1).to(torch.int8)),
    "scatter_nd": (POINTS, floats(4, 2), [3, 4, 2]),
    "scatter_nd_add": (floats(3, 4, 2), POINTS, floats(4, 2)),
    "inplace_add": (floats(4, 3), ROWS, floats(3, 4).T),
    "inplace_sub": (floats(4, 3), ROWS, floats(4, 3)),
    "inplace_update": (floats(4, 3), ROWS, floats(4, 3) + 1),
    "unsorted_segment_sum": (floats(6, 2), IDS, 4),
    "unsorted_segment_sum matrix": (floats(4, 2, 2), POINTS, 3),
    "unsorted_segment_prod": (floats(6, 2), IDS, 4),
    "unsorted_segment_prod zeros": (with_zeros(floats(6, 3), 0, 1, 2, 10, 11, 14), IDS, 4),
    "unsorted_segment_max": (floats(6, 2), IDS, 4),
    "unsorted_segment_min": (floats(6, 2), IDS, 3),
    "cumsum": (floats(5, 3),),
    "cumsum exclusive": (floats(5, 3).T, 1, True, True),
    "cumprod": (floats(5, 3),),
    "cumprod zeros": (with_zeros(floats(3, 5), 1, 5, 8, 14), 1),
    "cumprod exclusive": (with_zeros(floats(3, 5), 2, 6, 8), -1, True),
    "cumprod reverse": (with_zeros(floats(5, 3), 4), 0, True, True),
    "top_k": (floats(4, 7), 3),
    "top_k vector": (floats(5), 2),
    "top_k smallest": (floats(7, 4), 2, True, 0, False),
    "in_top_k": (floats(6, 4), IDS, 2),
}
DIFFERENTIABLE = [name for name in CALLS if name not in ("one_hot", "in_top_k")]


def prepared(name, device="cpu", requires_grad=False):
    """A function of a call's tensors that changes none of them, and copies of those tensors."""
    function = blend if name == "blend" else getattr(opsmith, name.split()[0])
    arguments = CALLS[name]
    places = [i for i, argument in enumerate(arguments) if isinstance(argument, torch.Tensor)]
    is_in_place = name.startswith("inplace")

    def call(*tensors):
        values = list(arguments)
        for place, tensor in zip(places, tensors, strict=True):
            values[place] = tensor
        if is_in_place:
            values[0] = values[0].clone()
        return function(*values)

    tensors = [arguments[place].to(device, copy=True) for place in places]
    return call, [x.requires_grad_(requires_grad and x.is_floating_point()) for x in tensors]


def first(results):
    return results[0] if isinstance(results, tuple) else results


def with_gradients(call, tensors):
    """The results, and the gradients of an uneven sum of the first."""
    results = call(*tensors)
    y, leaves = first(results), [x for x in tensors if x.requires_grad]
    if not y.requires_grad:
        return results, ()
    return results, torch.autograd.grad(y, leaves, floats(*y.shape).to(y))
