"""A refusal has the right type, and names the function, the argument, its value and the remedy."""

import numpy as np
import pytest
import torch
from kinds import assert_matches
from numpy import inf, nan

import opsmith

X = np.arange(6, dtype=np.float32).reshape(2, 3)
INTS, MASK = X.astype(np.int32), X > 2
ROW, PAIR = X[:1], np.array([0, 1])

# The function, its arguments, and the pieces of its message in order, with * between them.
VALUE_ERRORS = [
    ("masked_fill", (X, MASK.T, 0), "x (2, 3)*mask (3, 2)*equal or 1"),
    ("masked_fill", (INTS.astype("uint8"), MASK, -1), "value*-1*uint8*0*255"),
    ("masked_fill", (INTS, MASK, nan), "value*nan*int32*2147483647"),
    ("select", (MASK, X, X.T), "x1 (2, 3)*x2 (3, 2)*equal or 1"),
    ("select", (MASK, INTS, 2**31), "x2*2147483648*2147483647"),
    ("logit", (X, nan), "eps*nan*a number"),
    ("logit_grad", (X, ROW), "dy*(1, 3)*(2, 3)"),
    ("shrink", (X, -0.5), "lambd*-0.5*at least 0"),
    ("cumsum", (X, 2), "axis*2*[-2, 2)"),
    ("cumprod", (X, -3), "axis*-3*[-2, 2)"),
    ("cumsum", (np.array(1.0),), "axis*rank 0*at least one axis"),
    ("gather", (X, PAIR, 0, 1), "batch_dims*1*at most axis (0)"),
    ("gather", (X, np.zeros((3, 1), int), 1, 1), "indices*(3, 1)*(2,)"),
    ("gather", (X, [[0], [0, 1]]), "indices*ragged*equal lengths"),
    ("gather_nd", (X, np.zeros((1, 3), int)), "indices*(1, 3)*1 to 2"),
    ("gather_d", (X, 0, PAIR), "index*(2,)*rank 2"),
    ("gather_d", (X, 0, np.zeros((1, 4), int)), "index*(1, 4)*no longer*(2, 3)"),
    ("scatter_nd", (PAIR[:, None], X, [2, -3]), "shape*[2, -3]*at least 0"),
    ("scatter_nd_add", (X, PAIR[:, None], ROW), "updates*(1, 3)*(2, 3)"),
    ("inplace_add", (X, PAIR[None], X), "indices*(1, 2)*rank 1"),
    ("inplace_sub", (X, PAIR, ROW), "v*(1, 3)*(2, 3)"),
    ("inplace_update", (np.broadcast_to(ROW, (2, 3)), PAIR, X), "x*(0, 1)*copied"),
    ("inplace_update", (INTS.astype("int8"), [0], [[1, 2, 300]]), "v*300*int8*127"),
    ("unsorted_segment_sum", (X, PAIR, -1), "num_segments*-1*at least 0"),
    ("unsorted_segment_max", (X.T, PAIR, 2), "segment_ids*(2,)*prefix*(3, 2)"),
    ("top_k", (X, 4), "k*4*[0, 3]"),
    ("top_k", (X, -1), "k*-1*[0, 3]"),
    ("top_k", (X, 1, True, 2), "dim*2*[-2, 2)"),
    ("in_top_k", (X[0], PAIR, 1), "predictions*(3,)*rank 2"),
    ("in_top_k", (X, PAIR, -1), "k*-1*at least 0"),
    ("one_hot", (PAIR, -1), "depth*-1*at least 0"),
    ("one_hot", (PAIR, 2, 1, 0, 2), "axis*2*[-2, 2)"),
    ("range", (0, 5, 0), "delta*0*positive or negative"),
    ("range", (0, inf), "limit*inf*finite"),
    ("range", (PAIR, 5), "start*(2,)*one number"),
    ("tile", (X, [1, -2]), "multiples*[1, -2]*at least 0"),
    ("reverse", (X, [1, -1]), "axis*[1, -1]*twice"),
    ("slice", (X, [0], [1]), "offsets*[0]*one entry per axis"),
    ("slice", (X, [0, 2], [1, 2]), "offsets[1]*2*size[1]*2*<= 3"),
    ("slice", (X, [-1, 0], [1, 1]), "offsets[0]*-1*0 <= offset"),
    ("strided_slice", (X, [0], [1], [0]), "strides[0]*0*positive or negative"),
    ("strided_slice", (X, [0], [1, 1], [1]), "equally many*begin has 1*end has 2"),
    ("strided_slice", (X, [0] * 3, [1] * 3, [1] * 3), "begin*3*allows 2"),
    ("strided_slice", (X, [0, 0], [1, 1], [1, 1], 0, 0, 3), "ellipsis_mask*3*one entry"),
    ("strided_slice", (X, [0], [1], [-1], 0, 0, 0, 0, 1), "strides[0]*-1*> 0"),
    ("strided_slice_v2", (X, [0], [1], [2]), "axes*2*[-2, 2)"),
    ("strided_slice_grad", (X, [2, 3], [0], [1], [1]), "dy*(2, 3)*(1, 3)"),
]
TYPE_ERRORS = [
    ("masked_fill", (X, INTS, 0), "mask*int32*bool"),
    ("masked_fill", (X, MASK, "1"), "value*str*real numbers"),
    ("select", (MASK, X, INTS), "x2*int32*float32*x1"),
    ("logit", (INTS,), "x*int32*float16*float64"),
    ("logit", (X, "0.1"), "eps*'0.1'*real number"),
    ("logit_grad", (X, X.astype("float64")), "dy*float64*float32"),
    ("shrink", (INTS,), "x*int32*float32"),
    ("cumsum", (MASK,), "x*bool*int8"),
    ("cumsum", (X.astype("complex64"),), "x*complex64*float32"),
    ("cumsum", (None,), "x*NoneType*array"),
    ("cumsum", (X, 1.0), "axis*1.0*integer"),
    ("cumsum", (X, None), "axis*None*integer"),
    ("cumprod", (X, 0, "yes"), "exclusive*'yes'*True or False"),
    ("gather", (X, ROW), "indices*float32*int64"),
    ("gather", (X, [0.0]), "indices*float64*int64"),
    ("gather", (X, [True, False]), "indices*bool*int64"),
    ("scatter_nd_add", (X, PAIR[:, None], INTS), "updates*int32*float32"),
    ("inplace_add", (MASK, PAIR, MASK), "x*bool*int8"),
    ("unsorted_segment_min", (MASK, PAIR, 2), "x*bool*int8"),
    ("top_k", (MASK, 1), "x*bool*int8"),
    ("in_top_k", (X, X[:, 0], 1), "targets*float32*int64"),
    ("one_hot", (PAIR, 2, np.float32(1), np.int32(0)), "off_value*int32*float32"),
    ("range", (False, True, True), "dtype*bool*int8"),
    ("range", (0, "5"), "limit*'5'*real number"),
    ("tile", (X, [1, 2.5]), "multiples[1]*2.5*integer"),
    ("tile", (X, {1, 2}), "multiples*set*list"),
]
INDEX_ERRORS = [
    ("gather", (X, np.array([0, 7]), 1), "indices*7*[-3, 3)"),
    ("gather", (X, np.array([-128], "int8")), "indices*-128*[-2, 2)"),
    ("gather", (X, np.array([2**32])), "indices*4294967296*[-2, 2)"),
    ("gather", (X, np.array([-(2**63)])), "indices*-9223372036854775808*[-2, 2)"),
    ("gather", (X, np.array([2**64 - 1], "uint64")), "indices*18446744073709551615*[-2, 2)"),
    ("gather", (X[:0], PAIR[:1]), "indices*0*length 0"),
    ("gather", (X[:, :0], np.array([7])), "indices*7*[-2, 2)"),  # though there is nothing to read
    ("gather_nd", (X, np.array([[1, -4]])), "indices*-4*[-3, 3)"),
    ("gather_d", (X, 1, np.array([[0], [5]])), "index*5*[-3, 3)"),
    ("scatter_nd", (np.array([[0], [9]]), X, [4, 3]), "indices*9*[-4, 4)"),
    ("scatter_nd_add", (X, np.array([[0, 4]]), X[0, :1]), "indices*4*[-3, 3)"),
    ("inplace_add", (X, np.array([0, 7]), X + 1), "indices*7*[-2, 2)"),
    ("inplace_sub", (X, np.array([0, -7]), X + 1), "indices*-7*[-2, 2)"),
    ("inplace_update", (X, np.array([0, 7]), X + 1), "indices*7*[-2, 2)"),
    ("unsorted_segment_sum", (X, np.array([-9, 5]), 4), "segment_ids*5*less than 4"),
    ("unsorted_segment_prod", (X, PAIR * 0, 0), "segment_ids*0*less than 0"),
    ("strided_slice", (X, [5], [6], [1], 0, 0, 0, 0, 1), "begin[0]*5*[-2, 2)"),
]
REFUSALS = [
    pytest.param(error, *row, id=f"{row[0]}: {row[2].replace('*', ' ')}")
    for error, rows in [
        (ValueError, VALUE_ERRORS),
        (TypeError, TYPE_ERRORS),
        (IndexError, INDEX_ERRORS),
    ]
    for row in rows
]


def assert_says(error, function, pieces):
    name, _, rest = str(error).partition(": ")
    assert name == f"opsmith.{function}"
    for piece in pieces.split("*"):
        assert piece in rest, f"{piece!r} is missing from: {error}"
        rest = rest.partition(piece)[2]


@pytest.mark.parametrize(("error", "function", "arguments", "pieces"), REFUSALS)
def test_a_refusal_explains_itself(device_kind, error, function, arguments, pieces):
    # `call` also checks that a failed call changed none of its inputs.
    for _ in ("planned", "cached"):
        with pytest.raises(error) as caught:
            device_kind.call(function, *arguments)
        assert_says(caught.value, function, pieces)


@pytest.mark.parametrize(
    ("error", "x", "pieces"),
    [
        (TypeError, np.ma.array([1.0]), "x*masked*filled()"),
        (TypeError, np.array(["a"]), "x*str*float32"),
        (TypeError, torch.ones(2).to_sparse(), "x*sparse_coo*dense"),
        (TypeError, torch.ones(2, dtype=torch.complex64), "x*complex64*float32"),
    ],
    ids=["masked", "text", "sparse", "complex"],
)
def test_an_unsupported_array_is_refused(error, x, pieces):
    with pytest.raises(error) as caught:
        opsmith.cumsum(x)
    assert_says(caught.value, "cumsum", pieces)


@pytest.mark.parametrize(
    ("error", "function", "arguments", "keywords", "pieces"),
    [
        (TypeError, "inplace_add", ([1, 2], [0], [1]), {}, "x*list*array"),
        (ValueError, "range", (0, 3), {"device": "tpu"}, "device*'tpu'*'cuda'"),
        (ValueError, "range", (0, 300), {"dtype": "int8"}, "299*int8*127"),
        (TypeError, "one_hot", ([0], 2), {"dtype": "real"}, "dtype*real*float32"),
        (MemoryError, "tile", (X, [2**40, 2**40]), {}, "shape*too large"),
        (ValueError, "set_num_threads", (0,), {}, "n*0*[1, "),
        (TypeError, "set_num_threads", (2.0,), {}, "n*2.0*integer"),
    ],
)
def test_other_refusals(error, function, arguments, keywords, pieces):
    with pytest.raises(error) as caught:
        getattr(opsmith, function)(*arguments, **keywords)
    assert_says(caught.value, function, pieces)


@pytest.mark.parametrize("function", ["inplace_add", "inplace_sub", "inplace_update"])
@pytest.mark.parametrize("width", [1, 64])
def test_one_bad_index_at_the_end_of_many_leaves_x_unchanged(real_kind, function, width):
    indices = np.append(np.arange(600_000 // width) % 1000, 1000)
    x, v = np.zeros((1000, width), np.float32), np.ones((len(indices), width), np.float32)
    target = real_kind.put(x)
    with pytest.raises(IndexError, match="1000"):
        real_kind.run(function, target, real_kind.put(indices), real_kind.put(v))
    assert_matches(real_kind.get(target), x)


def test_a_read_only_array_is_not_changed_even_when_its_plan_is_cached():
    x, v = X.copy(), X.copy()
    opsmith.inplace_update(x, PAIR, v)
    x.flags.writeable = False
    with pytest.raises(ValueError, match=r"inplace_update: x is read-only.*writable"):
        opsmith.inplace_update(x, PAIR, v + 1)
    assert_matches(x, X)


def freed_view():
    view = torch.ones(100)[4:]
    view.untyped_storage().resize_(0)
    return view


def read_only_big_endian():
    x = X.astype(">f4")
    x.flags.writeable = False
    return x


ODD_CALLS = [
    (TypeError, "range: delta is 0.5", lambda: opsmith.range(0, np.int64(3), 0.5)),
    (TypeError, "range: limit", lambda: opsmith.range(np.int32(0), np.float32(1))),
    (IndexError, "gather: indices holds 18446744073709551616", lambda: opsmith.gather(X, [2**64])),
    (TypeError, "shrink: lambd", lambda: (opsmith.shrink(X, 1), opsmith.shrink(X, [1]))),
    (ValueError, "logit: x has no storage", lambda: opsmith.logit(freed_view())),
    (TypeError, "logit: x is a list", lambda: opsmith.logit([torch.ones(2, requires_grad=True)])),
    (ValueError, "x is read-only", lambda: opsmith.inplace_add(read_only_big_endian(), [0], ROW)),
    (ValueError, r"strides\[0\] is 0", lambda: opsmith.strided_slice_v2(X, [0], [8], [1], [0])),
    (MemoryError, "too large", lambda: opsmith.strided_slice_grad(X[0], [2**70], [0], [3], [1])),
]


@pytest.mark.parametrize(("error", "message", "call"), ODD_CALLS)
def test_an_odd_call_is_refused_by_name(error, message, call):
    with pytest.raises(error, match=message):
        call()
