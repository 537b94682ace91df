"""The listed cases, at their GPU and CPU sizes."""

import math
from functools import partial
from typing import Any

from opsmith.bench.problem import Operand, Problem
from opsmith.core.spec import Shape

K = 1024
M = K * K

f32 = Operand
f16 = partial(Operand, dtype="float16")
bf16 = partial(Operand, dtype="bfloat16")


def ids(shape: Shape, bound: int | Shape, fill: str = "uniform") -> Operand:
    return Operand(shape, "int64", fill, bound)


def mask(shape: Shape, fill: str = "normal") -> Operand:
    return Operand(shape, "bool", fill)


def listed_cases(device: str) -> list[Problem]:
    cases = []

    def add(name: str, target: float, function: str, *arguments: Any) -> None:
        cases.append(Problem(name, function, arguments, target=target if gpu else None))

    def size(on_gpu: int, on_cpu: int) -> int:
        return on_gpu if gpu else on_cpu

    gpu = device == "cuda"
    vector = (size(64, 16) * M,)
    side = size(8192, 4096)
    square = (side, side)
    vocabulary = (64, 128256)

    window = (size(2048, 1024),) * 2
    causal = bf16((size(4, 1), 16, *window)), mask(window, "causal"), -math.inf
    half_odds = bf16(vector, fill="probabilities")
    add("map/masked_fill causal bf16", 365, "masked_fill", *causal)
    add("map/masked_fill f32", 206, "masked_fill", f32(vector), mask(vector), -1.0)
    add("map/select f32", 292, "select", mask(vector), f32(vector), f32(vector))
    add("map/logit f32", 184, "logit", f32(vector, fill="probabilities"), 1e-6)
    add("map/logit bf16", 97, "logit", half_odds, 1e-6)
    add("map/logit_grad bf16", 138, "logit_grad", half_odds, bf16(vector), 1e-6)
    add("map/shrink f16", 94, "shrink", f16(vector), 0.5, 0.25)
    add("map/one_hot", 86, "one_hot", ids((size(65536, 16384),), 1000), 1000)

    odd_columns = (0, 1), square, (1, 2)
    halved = f32((side, side // 2))
    images = Operand((size(256, 32), 512, 512, 3), "uint8")
    add("copy/tile", 100, "tile", f32((side // 2, side // 8)), (4, 4))
    add("copy/slice", 96, "slice", f16(square), (1, 3), (side - 2, side - 8))
    add("copy/strided_slice", 137, "strided_slice", f32(square), *odd_columns)
    add("copy/strided_slice_grad", 140, "strided_slice_grad", halved, square, *odd_columns)
    add("copy/reverse f32", 183, "reverse", f32(square), (1,))
    add("copy/reverse NHWC u8", 148, "reverse", images, (2,))

    factors = f32((size(256, 64) * K, 192), fill="factors", bound=192)
    add("scan/1-D", 210, "cumsum", f32(vector), 0)
    add("scan/vocabulary rows", 29, "cumsum", f32(vocabulary), 1)
    add("scan/long rows bf16", 95, "cumsum", bf16(square), 1)
    add("scan/short rows", 185, "cumsum", f32((size(4, 1) * M, 16)), 1)
    add("scan/axis 0 square", 215, "cumsum", f32(square), 0)
    add("scan/axis 0 tall i32", 65, "cumsum", Operand((size(M, 512 * K), 16), "int32"), 0)
    add("scan/cumprod exclusive", 138, "cumprod", factors, 1, True)
    add("scan/reverse", 190, "cumsum", f32(square), 1, False, True)

    count = size(M, 128 * K)
    points = size(4 * M, 512 * K)
    wide = (side // 2, side)
    grid = (512, 512, 64)
    pairs = ids((count, 2), grid[:2], "coordinates")
    add("gather/rows of 128", 372, "gather", f32((count, 128)), ids((count,), count), 0)
    add("gather/rows of 3", 330, "gather", f32((points, 3)), ids((4 * points,), points), 0)
    add("gather/columns", 155, "gather", f32(square), ids((side // 2,), side), 1)
    add("gather/gather_d", 200, "gather_d", f32(wide), 1, ids(wide, side))
    add("gather/gather_nd", 160, "gather_nd", f32(grid), pairs)

    def segments(x: Operand, bins: int, fill: str = "uniform") -> tuple[Operand, Operand, int]:
        return x, ids(x.shape[:1], bins, fill), bins

    rows = f32((size(4 * M, 256 * K), 64))
    bins = rows.shape[0] // 20
    tokens = size(2 * M, 128 * K)
    for name, target, combiner, arguments in (
        ("sum", 520, "sum", segments(rows, bins)),
        ("sum zipf bf16", 400, "sum", segments(bf16((tokens, 128)), tokens // 10, "skewed")),
        ("sum 256 bins", 450, "sum", segments(f32((size(32, 8) * M,)), 256)),
        ("max", 520, "max", segments(rows, bins)),
        ("min sorted", 480, "min", segments(rows, bins, "sorted")),
        ("prod", 520, "prod", segments(f32(rows.shape, fill="factors", bound=20), bins)),
    ):
        add(f"scatter/segment_{name}", target, f"unsorted_segment_{combiner}", *arguments)
    table, quarter = f32((count, 64)), f32((count // 4, 64))
    singles = ids((count, 1), (count,), "coordinates")
    distinct = ids((count // 4,), count, "distinct")
    add("scatter/scatter_nd", 200, "scatter_nd", pairs, table, grid)
    add("scatter/scatter_nd_add", 400, "scatter_nd_add", table, singles, table)
    add("scatter/inplace_add", 85, "inplace_add", table, ids((count // 4,), count), quarter)
    add("scatter/inplace_update", 52, "inplace_update", table, distinct, quarter)

    batch = size(8192, 512)
    labels = ids((batch,), 32000, "labels")
    add("top_k/sampling", 25, "top_k", f32(vocabulary), 50)
    add("top_k/sampling batch 1", 20, "top_k", f32((1, vocabulary[1])), 50)
    add("top_k/routing bf16", 27, "top_k", bf16((size(65536, 16384), 256)), 8)
    add("top_k/sparse attention", 98, "top_k", f32((size(256, 32), 131072)), 2048)
    add("top_k/retrieval", 130, "top_k", f32((1, size(64 * M, 10**7))), 1000)
    add("top_k/ascending", 25, "top_k", f32(vocabulary, fill="ascending"), 50)
    add("top_k/clustered", 80, "top_k", f32(vocabulary, fill="clustered"), 1024)
    add("top_k/in_top_k", 345, "in_top_k", f32((batch, 32000)), labels, 5)

    small = (32, 128)
    add("small/masked_fill", 9, "masked_fill", f32(small), mask(small), -1.0)
    add("small/logit", 7.6, "logit", f32(small, fill="probabilities"), 1e-6)
    add("small/cumsum", 6.6, "cumsum", f32(small), 1)
    add("small/gather", 9, "gather", f32((1000, 64)), ids((32,), 1000), 0)
    add("small/segment_sum", 9, "unsorted_segment_sum", *segments(f32((256, 16)), 32))
    add("small/top_k", 9, "top_k", f32(small), 8)

    def train(name: str, function: str, *arguments: Any, idiom: str | None = None) -> None:
        cases.append(Problem(f"train/{name}", function, arguments, backward=True, idiom=idiom))

    words = f32((50257, size(768, 128))), ids((size(65536, 32768),), 50257, "skewed"), 0
    train("embedding", "gather", *words, idiom="embedding")
    train("index_select", "gather", *words)
    train("segment_sum", "unsorted_segment_sum", *segments(rows, bins))
    train("segment_max", "unsorted_segment_max", *segments(rows, bins))
    train("top_k", "top_k", f32(vocabulary), 50)
    train("cumprod", "cumprod", factors, 1)
    return cases


def fewest_bytes(case: Problem, result_bytes: int) -> int:
    """What a listed case must move: each operand and its first result, once.

    The listed slices and gathers of columns touch every cache line of their source, so all of it
    counts. That does not hold for an arbitrary call, which is why sweeps report no floor.
    """
    if case.function == "gather" and case.arguments[2] == 0:
        table, indices = case.operands
        return min(table.nbytes, result_bytes) + indices.nbytes + result_bytes
    if case.in_place:
        _, indices, rows = case.operands
        return indices.nbytes + rows.nbytes * (2 if case.function == "inplace_update" else 3)
    return sum(operand.nbytes for operand in case.operands) + result_bytes
