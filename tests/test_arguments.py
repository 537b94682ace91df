"""The many forms in which people pass arguments."""

import array

import numpy as np
import pytest
import reference
import torch
from kinds import assert_matches
from numpy import inf, nan

import opsmith

X = np.arange(12, dtype=np.float32).reshape(3, 4)
MASK = np.array([True, False, False, True])

# A call in a loose form, and the same call in the plainest one.
FORMS = {
    "list of indices": ("gather", (X, [2, -1]), (X, np.array([2, -1]))),
    "tuple of indices": ("gather_nd", (X, ((0, 1), (2, 3))), (X, np.array([[0, 1], [2, 3]]))),
    "range of indices": ("gather", (X, range(2)), (X, np.array([0, 1]))),
    "no indices": ("gather", (X, []), (X, np.zeros(0, int))),
    "one index": ("gather", (X, 1), (X, np.array(1))),
    "NumPy scalar index": ("gather", (X, np.uint8(1)), (X, np.array(1))),
    "list as mask": ("masked_fill", (X, MASK.tolist(), 7), (X, MASK, 7)),
    "bool as mask": ("masked_fill", (X, True, 7), (X, np.array(True), 7)),
    "list as value": ("masked_fill", (X, MASK, [0, 1, 2, 3]), (X, MASK, X[0])),
    "list adopts a dtype": ("select", (MASK, [0, 1, 2, 3], X), (MASK, X[0], X)),
    "number adopts a dtype": ("select", (MASK, X, 2), (MASK, X, np.float32(2))),
    "list as data": ("gather", ([10, 20], np.array([1])), (np.array([10, 20]), [1])),
    "large integers in a list": (
        "scatter_nd_add",
        (np.zeros(2, np.uint64), [[0], [1]], [2**64 - 1, 1]),
        (np.zeros(2, np.uint64), [[0], [1]], np.array([2**64 - 1, 1], np.uint64)),
    ),
    "NumPy scalar attributes": ("cumsum", (X, np.int8(1), np.True_), (X, 1, True)),
    "0-d integer attribute": ("top_k", (X, np.array(2, np.int32)), (X, 2)),
    "0-d float attribute": ("shrink", (X, np.array(4.5, "bfloat16"), 1), (X, 4.5, 1.0)),
    "1-d attribute": ("tile", (X, np.array([2, 1])), (X, [2, 1])),
    "tuple attributes": ("slice", (X, (1, np.int64(1)), (2, -1)), (X, [1, 1], [2, -1])),
    "one axis for a list": ("reverse", (X, 1), (X, [1])),
    "0-d bounds": ("range", (np.array(1, np.int16), 9, 3), (np.int16(1), 9, 3)),
    "0-d on value": ("one_hot", ([1], 2, np.array(5, np.int8), 0), ([1], 2, np.int8(5), 0)),
    "bounds beyond 64 bits": (
        "strided_slice",
        (X, [-(2**70), 2**70], [2**70, -(2**70)], [1, -(2**70)]),
        (X, [0, 3], [3, 2], [1, -1]),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_loose_form_means_the_same_as_the_plain_one(kind, form):
    function, loose, plain = FORMS[form]
    assert_matches(kind.call(function, *loose), getattr(reference, function)(*plain))


def test_every_argument_can_be_a_keyword(kind):
    result = kind.call("gather_d", index=np.array([[3], [0]]), dim=-1, x=X)
    assert_matches(result, np.array([[3], [4]], np.float32))


@pytest.mark.parametrize("dtype", ["float16", np.float16, np.dtype("float16"), torch.float16])
def test_a_dtype_can_be_named_in_any_way(dtype):
    assert_matches(opsmith.range(0, 3, dtype=dtype), np.arange(3, dtype=np.float16))
    assert_matches(opsmith.one_hot([0, 1], 2, dtype=dtype), np.eye(2, dtype=np.float16))


def test_python_values_alone_give_numpy_unless_a_device_is_named():
    assert type(opsmith.cumsum([1, 2])) is type(opsmith.range(0, 2)) is np.ndarray
    assert torch.equal(opsmith.range(0, 2, device=torch.device("cpu")), torch.arange(2))


def test_the_result_has_the_kind_of_the_data():
    assert type(opsmith.gather(torch.from_numpy(X), np.array([0]))) is torch.Tensor
    assert type(opsmith.gather(X, torch.tensor([0]))) is np.ndarray


def memory_mapped(folder):
    mapped = np.memmap(folder / "x", X.dtype, "w+", shape=X.shape)
    mapped[...] = X
    return mapped


def packed_field(folder):
    records = np.zeros(X.shape, [("tag", "u1"), ("item", X.dtype)])
    records["item"] = X
    return records["item"]


def misaligned(folder):
    return np.frombuffer(bytearray(b"\0" + X.tobytes()), X.dtype, offset=1).reshape(X.shape)


STORAGES = {
    "big-endian": lambda folder: X.astype(">f4"),
    "Fortran order": lambda folder: np.asfortranarray(X),
    "memory-mapped": memory_mapped,
    "field of packed records": packed_field,
    "misaligned": misaligned,
}


@pytest.mark.parametrize("storage", STORAGES)
def test_any_numpy_storage_can_be_read_and_changed(tmp_path, storage):
    x = STORAGES[storage](tmp_path)
    assert_matches(opsmith.cumsum(x, 1), reference.cumsum(X, 1))
    assert opsmith.inplace_add(x, np.array([2], ">i4"), X[:1]) is x
    assert x.tolist() == reference.inplace_add(X, [2], X[:1]).tolist()


def test_a_read_only_array_can_be_read():
    frozen = np.frombuffer(X.tobytes(), X.dtype)
    assert_matches(opsmith.cumsum(frozen), reference.cumsum(frozen))


def test_a_lazily_negated_tensor_is_read_with_its_sign():
    pairs = torch.complex(torch.zeros(3), torch.ones(3))
    assert opsmith.cumsum(pairs.imag).tolist() == [1, 2, 3]
    assert opsmith.cumsum(pairs.conj().imag).tolist() == [-1, -2, -3]


def test_a_lazily_negated_tensor_is_changed_with_its_sign():
    x = torch.complex(torch.zeros(3), torch.ones(3)).conj().imag
    assert opsmith.inplace_add(x, [0], [10]).tolist() == [9, -1, -1]


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("reverse", ([],)),
        ("tile", ([1, 1],)),
        ("slice", ([0, 0], [-1, -1])),
        ("strided_slice", ([], [], [])),
        ("masked_fill", (False, 0)),
    ],
)
def test_a_result_equal_to_its_input_is_still_a_fresh_array(mutable_kind, function, arguments):
    x = mutable_kind.put(X)
    first, second = (mutable_kind.run(function, x, *arguments) for _ in range(2))
    first[...] = -1
    assert_matches(mutable_kind.get(x), X)
    assert_matches(mutable_kind.get(second), X)


SQUARE = np.array([[2, 0, 1], [1, 1, 0], [0, 2, 2]])
OVERLAPS = {
    "v is x": lambda x: ([1, 2, 0], x),
    "v is part of x": lambda x: ([1, 2], x[:2]),
    "v is x transposed": lambda x: ([0, 1, 2], x.T),
    "indices are a row of x": lambda x: (x[0], SQUARE.tolist()),
    "both are in x": lambda x: (x[:, 0], x),
}


@pytest.mark.parametrize("overlap", OVERLAPS)
@pytest.mark.parametrize("function", ["inplace_add", "inplace_sub", "inplace_update"])
def test_operands_that_overlap_x_are_read_as_they_were(mutable_kind, function, overlap):
    x = mutable_kind.put(SQUARE)
    assert mutable_kind.run(function, x, *OVERLAPS[overlap](x)) is x
    expected = getattr(reference, function)(SQUARE, *OVERLAPS[overlap](SQUARE))
    assert_matches(mutable_kind.get(x), expected)


# The value's dtype, x's dtype, values that fit with what they become, and values that do not.
FILLS = [
    ("float32", "int8", {127.9: 127, -128.9: -128, -0.9: 0}, [128, -129, nan, inf]),
    ("float16", "uint8", {255.5: 255, -0.5: 0}, [256, -1, -inf]),
    ("bfloat16", "int16", {-32768: -32768, 2.5: 2}, [32768, nan]),
    ("float32", "int32", {-(2**31): -(2**31), 2**31 - 128: 2**31 - 128}, [2**31]),
    ("float64", "int64", {-(2.0**63): -(2**63), 2.0**63 - 1024: 2**63 - 1024}, [2.0**63]),
    ("float64", "uint64", {2.0**64 - 2048: 2**64 - 2048}, [2.0**64, -1]),
    ("int64", "uint8", {255: 255}, [256, -1, 2**32]),
    ("int64", "uint64", {2**63 - 1: 2**63 - 1}, [-1]),
    ("uint64", "int64", {2**63 - 1: 2**63 - 1}, [2**63, 2**64 - 1]),
    ("uint8", "int8", {127: 127}, [128]),
    ("int8", "uint32", {127: 127}, [-128]),
    ("int32", "float16", {65504: 65504, 2049: 2048}, [70000, -70000]),
    ("uint64", "float32", {2**64 - 1: 2.0**64}, []),
    ("float32", "float16", {-65504: -65504, inf: inf, nan: nan, -0.0: -0.0}, [1e9, -1e9]),
    ("float64", "float32", {0.1: 0.1, -inf: -inf, 1e-300: 0}, [1e39]),
    ("float64", "bfloat16", {1.01: 1.0078125, nan: nan}, [1e39]),
    ("bfloat16", "float16", {1.5: 1.5}, [65536]),
    ("float16", "float64", {0.5: 0.5, -inf: -inf}, []),
    ("float32", "bool", {0.25: True, nan: True, -0.0: False}, []),
    ("int64", "bool", {256: True, 2**32: True, 0: False}, []),
    ("bool", "bfloat16", {True: 1, False: 0}, []),
]
VALUE_FORMS = {
    "tensor": lambda value, dtype: np.array(value, dtype),
    "NumPy scalar": lambda value, dtype: np.array(value, dtype)[()],
    "Python number": lambda value, dtype: reference.wide(np.array(value, dtype)).item(),
}


@pytest.mark.parametrize("form", VALUE_FORMS)
@pytest.mark.parametrize("fill", FILLS, ids=lambda fill: f"{fill[0]} to {fill[1]}")
def test_a_fill_value_is_converted_up_to_the_limits(device_kind, fill, form):
    source, dtype, fitting, overflowing = fill
    x, mask = np.ones(2, dtype), np.array([True, False])
    for value, converted in fitting.items():
        result = device_kind.call("masked_fill", x, mask, VALUE_FORMS[form](value, source))
        assert_matches(result, np.array([converted, 1], dtype))
    for value in overflowing:
        with pytest.raises(ValueError, match=f"masked_fill: value .* {dtype}, whose limits are"):
            device_kind.call("masked_fill", x, mask, VALUE_FORMS[form](value, source))


class Three:
    def __index__(self):
        return 3


def test_mixed_python_and_numpy_values_mean_what_they_say():
    assert opsmith.select([True, False], [1, 2], np.float32(9)).dtype == np.float32
    assert opsmith.gather(X[0], [np.uint64(1), -1]).tolist() == [1, 3]
    assert opsmith.masked_fill(X[0], MASK, [torch.tensor(-np.inf)])[0] == -np.inf
    assert opsmith.top_k(X[0], Three())[1].tolist() == [3, 2, 1]
    assert opsmith.range(0, np.int64(1), 0.5, dtype="float32").tolist() == [0, 0.5]


def test_jax_without_64_bits_gets_an_error_rather_than_a_cut_integer():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(False):
        assert opsmith.top_k(jax.numpy.array([1.0, 3.0]), 1)[1].tolist() == [1]
        with pytest.raises(ValueError, match=r"select.*1099511627776.*int32"):
            opsmith.select(jax.numpy.array([True]), 2**40, 0)


class Column:
    """Like a column of a data frame, or a data set on disk: it converts itself, by copying."""

    def __array__(self, dtype=None, copy=None):
        return X[0].copy()


@pytest.mark.parametrize("x", [array.array("f", X[0]), memoryview(X[0]), Column()], ids=type)
def test_a_buffer_or_a_convertible_object_keeps_its_dtype(x):
    assert_matches(opsmith.cumsum(x), reference.cumsum(X[0]))
    assert_matches(opsmith.plan(opsmith.cumsum, x)(x), reference.cumsum(X[0]))


def test_a_buffer_is_changed_in_place_but_never_a_copy():
    x = array.array("i", [1, 2])
    assert opsmith.inplace_add(x, [1], [10]).tolist() == x.tolist() == [1, 12]
    for copied in (Column(), memoryview(X[0].astype(">f4"))):
        with pytest.raises(ValueError, match="x is read-only"):
            opsmith.inplace_add(copied, [0], [1])


def test_a_big_endian_broadcast_is_neither_expanded_nor_changed():
    x = np.lib.stride_tricks.as_strided(np.full(1, 7, ">f4"), [2**40], [0])
    assert opsmith.gather(x, [-1]).tolist() == [7]
    with pytest.raises(ValueError, match="may share memory"):
        opsmith.inplace_add(x[:3], [0], [1])


def negated(tensor):
    return torch._neg_view(-tensor)


def parameter(tensor):
    return torch.nn.Parameter(tensor, requires_grad=tensor.is_floating_point())


# Every tensor of these calls takes each form in turn: data, indices, fill values and attributes.
EVERY_ROLE = {
    "gather": (X, np.array([2, -1]), np.array(1)),
    "masked_fill": (X, MASK, np.array(5, np.float32)),
    "scatter_nd_add": (X, np.array([[1], [1]]), X[:2]),
    "shrink": (X, np.array(4.5, np.float32), np.array(1, np.float32)),
    "tile": (X, np.array([2, 1])),
    "top_k": (X, np.array(2)),
}


def with_each_changed(function, put, change):
    for position, value in enumerate(arguments := EVERY_ROLE[function]):
        if value.dtype != bool:
            yield [change(put(a)) if i == position else put(a) for i, a in enumerate(arguments)]


@pytest.mark.parametrize("form", [negated, parameter])
@pytest.mark.parametrize("function", EVERY_ROLE)
def test_a_tensor_may_take_another_form_in_any_role(torch_kind, function, form):
    expected = torch_kind.run(function, *map(torch_kind.put, EVERY_ROLE[function]))
    for arguments in with_each_changed(function, torch_kind.put, form):
        with torch.no_grad():
            torch.testing.assert_close(
                torch_kind.run(function, *arguments), expected, rtol=0, atol=0
            )


@pytest.mark.parametrize(
    ("put", "change", "word"),
    [
        (np.asarray, np.ma.masked_array, "masked"),
        (np.asarray, lambda x: [[np.ma.masked_array(x)]], "masked|nested"),
        (np.asarray, lambda x: [np.ma.masked], "masked"),
        (torch.from_numpy, torch.Tensor.to_sparse, "sparse"),
    ],
    ids=["masked", "masked in a list", "a masked item", "sparse"],
)
@pytest.mark.parametrize("function", EVERY_ROLE)
def test_what_would_be_misread_is_refused_in_any_role(function, put, change, word):
    getattr(opsmith, function)(*map(put, EVERY_ROLE[function]))  # a cached plan is no excuse
    for arguments in with_each_changed(function, put, change):
        with pytest.raises(TypeError, match=rf"opsmith.{function}: \w+ (is|holds) (a )?({word})"):
            getattr(opsmith, function)(*arguments)


def test_a_tensor_whose_storage_was_cut_is_refused():
    x = torch.ones(1013)
    x.untyped_storage().resize_(x.nbytes - 1)
    with pytest.raises(ValueError, match="cumsum: x does not fit its storage"):
        opsmith.cumsum(x)
