"""General scans and scatters. On a GPU a scatter is a scan that starts again at each sorted key."""

from collections.abc import Generator
from typing import Any

from opsmith.core.dtypes import FLOATS, INT64, signed
from opsmith.core.lang import Block, where
from opsmith.core.spec import dense_strides
from opsmith.core.view import Constant, View
from opsmith.families.general.launches import loosened, portable
from opsmith.families.general.maps import check_points, located
from opsmith.families.general.ranks import merge_sort
from opsmith.families.map import copy, fill
from opsmith.families.scan import Scan
from opsmith.families.scan import cpu as cpu_scans
from opsmith.families.scatter import Scatter
from opsmith.families.shared.combiners import MAXIMUM, PRODUCT, WIDE_PRODUCT, Combiner
from opsmith.families.shared.cpu import ITEM_LANES
from opsmith.families.shared.launch import Fixed, Launch, Launches, launch
from opsmith.families.shared.sizes import cdiv
from opsmith.families.shared.sort import sort
from opsmith.families.shared.target import Target

# Items that a lane combines in turn; as many mantissas cannot overflow. Where neighbouring lanes do
# not read neighbouring items, each should use up what it fetches before the cache drops it.
CHUNK, SHORT_CHUNK = 32, 8
LANES = 128


def latest(a: Block, b: Block) -> Block:
    return b


def unsigned_maximum(a: Block, b: Block) -> Block:
    """Of unsigned integers that are read as signed ones, which alone Ascend compares."""
    return where((a >= b) != ((a ^ b) < 0), a, b)


def unsigned_minimum(a: Block, b: Block) -> Block:
    return a ^ b ^ unsigned_maximum(a, b)


def arithmetic(combiner: Combiner, like: View, target: Target) -> dict[str, Any]:
    """Float products carry an exponent of their own, and Ascend has no float64."""
    combiner = PRODUCT if combiner is WIDE_PRODUCT else combiner
    accumulator = combiner.accumulator(like.dtype, target, serial=target.arch.startswith("sm_"))
    neutral, formula = combiner.identity(accumulator), combiner.formula
    if accumulator.kind == "u":
        neutral = Constant(neutral.pattern, signed(accumulator.itemsize))
        formula = unsigned_maximum if combiner is MAXIMUM else unsigned_minimum
    is_scaled = combiner is PRODUCT and like.dtype in FLOATS
    return {"neutral": neutral, "COMBINE": formula, "SCALED": is_scaled}


def fold(
    out: View, x: View, shared: dict[str, Any], keys: View | None = None, **own: Any
) -> Launches:
    """Total each chunk of the lines of (outer, n, inner), scan the totals, then the chunks."""
    outer, n, inner = x.shape
    length = CHUNK if inner >= 8 else SHORT_CHUNK
    chunks, neutral = cdiv(n, length), shared["neutral"]
    shape = (outer, chunks, inner) if chunks > 1 else (1, 1, 1)
    # Exponents, if there are any, lie a plane after their totals.
    totals, carries = (
        View.new((1 + shared["SCALED"], *shape), neutral.dtype).splice(0, 1, []) for _ in range(2)
    )
    own = {"order": None, "MERGE": None, "start": neutral, "places": 0, "plane": 0} | own

    def step(totals: View, finishes: bool) -> Launch:
        return portable(
            "general.fold",
            outer * chunks * inner,
            LANES,
            out=out,
            **dict(zip(("out_outer", "out_step"), out.strides[:2], strict=True)),
            x=x,
            **dict(zip(("x_outer", "x_step", "x_inner"), x.strides, strict=True)),
            keys=keys,
            key_step=keys.strides[0] if keys else 0,
            totals=totals,
            totals_plane=totals.size,
            n=n,
            inner=inner,
            finishes=int(finishes),
            length=length,
            **shared,
            **own,
        )

    if chunks > 1:
        yield step(totals, finishes=False)
        whole = (view.narrow(1, 0, chunks - 1) for view in (carries, totals))
        last_keys = keys and keys.narrow(0, length - 1, chunks - 1, length)
        yield from fold(next(whole), next(whole), shared, last_keys, plane=totals.size)
    yield step(carries, finishes=True)


def scan(problem: Scan, target: Target) -> Launches:
    if not problem.out.size:
        return
    out, x = yield from problem.lines(target)
    combiner, n = problem.combiner, x.shape[1]
    if problem.exclusive:
        empty = Constant.of(combiner.empty(out.dtype), out.dtype)
        yield from fill(out.narrow(1, 0, 1), empty).tile(target)
        out, x, n = out.narrow(1, 1, n - 1), x.narrow(1, 0, n - 1), n - 1
    if n and target.is_gpu:
        shared = arithmetic(combiner, x, target)
        start = neutral = shared["neutral"]
        if problem.exclusive:
            start = Constant.of(combiner.empty(neutral.dtype), neutral.dtype)
        yield from fold(out, x, shared, start=start)
    elif n:
        shared = {"out": out, "x": x, "n": n, **problem.arithmetic(target)}
        is_row = x.shape[2] == 1
        tile = cpu_scans.rows if is_row else cpu_scans.columns
        lanes = cpu_scans.most_lanes(problem) if is_row else ITEM_LANES
        for step in tile(problem, out, x, shared, target, chains=False):
            yield loosened(step, EXCLUSIVE=False, STREAMS=False, LANES=lanes)


def as_rows(view: View, depth: int, target: Target) -> Generator[Launch, None, View]:
    """`view` as rows of neighbouring items: itself, or a copy if its strides forbid that."""
    rows = view.group(depth)
    if rows is None or (rows.shape[1] > 1 and rows.strides[1] != 1):
        dense = View.new(view.shape, view.dtype)
        yield from copy(view, dense).tile(target)
        return (yield from as_rows(dense, depth, target))
    return rows


def scatter(problem: Scatter, target: Target) -> Launches:
    at, combiner, inner = problem.at, problem.combiner, problem.inner
    if not problem.out.size or not at.count:
        yield from check_points(at, target)
        yield from problem.prefill(target)
        return
    keys = (yield from located(at, dense_strides(at.bounds), target)).reshape([1, at.count])
    yield from problem.prefill(target)
    typed = combiner.operand if combiner else View.bits
    out = yield from as_rows(typed(problem.out), len(at.bounds), target)
    updates = yield from as_rows(typed(problem.updates), len(at.shape), target)
    shared: dict[str, Any] = {"neutral": Constant(0, out.dtype), "COMBINE": latest}
    if target.is_gpu:
        shared = arithmetic(combiner, out, target) if combiner else shared | {"SCALED": False}
        if combiner and combiner.rounds and problem.base is None:
            dtype = shared["neutral"].dtype
            shared["neutral"] = Constant.of(combiner.empty(dtype), dtype)
        keys, order = yield from merge_sort(keys, at.count)
        own: dict[str, Any] = {"order": order, "MERGE": problem.merge, "places": at.places}
        lines = out.splice(0, 0, [1]), updates.splice(0, 0, [1])
        yield from fold(*lines, shared, keys.reshape([at.count]), **own)
    else:
        if combiner:
            shared = {"neutral": problem.neutral(target), "COMBINE": combiner.formula}
        keys, order = yield from sort(keys, at.key_bits, target, INT64)
        tasks, chunk = target.share(at.count, 2 * inner * out.dtype.itemsize + 64)
        yield launch(
            "scatter.reduce",
            tasks,
            out=(out, out.strides[0], Fixed(1)),
            updates=(updates, updates.strides[0], Fixed(1)),
            keys=keys,
            order=order,
            count=at.count,
            places=at.places,
            inner=inner,
            chunk=chunk,
            strips=1,
            width=inner,
            cut=None,
            ONE_NAN=False,
            ahead=ITEM_LANES,
            MERGE=problem.merge,
            LANES=ITEM_LANES,
            **shared,
        )
    if out.buffer is not problem.out.buffer:
        yield from copy(out.reshape(problem.out.shape), problem.out).tile(target)
