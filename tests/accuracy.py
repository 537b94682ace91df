"""Measures the largest error of each arithmetic operator in ulps, beside PyTorch's.

    python tests/accuracy.py [--device cuda] [--jobs 12] [--json]

Exact results are computed in float64, and those for float64 in NumPy's longdouble.
"""

import argparse
import functools
import json
import multiprocessing

import ml_dtypes
import numpy as np
import reference
import torch
from kinds import named

DTYPES = ("float16", "bfloat16", "float32", "float64")
SAMPLES = 1 << 18

# The promised errors, by dtype. Those of sums and products are for the calls in this file.
BOUNDS = {
    "logit": (0.51, 0.51, 8, 4),
    "logit_grad": (0.51, 0.51, 4, 3),
    "shrink": (0.51, 0.51, 0.5, 0.5),
    "range": (0.51, 0.51, 0.51, 1),
    "cumsum": (0.51, 0.51, 8, 64),
    "cumprod": (0.51, 0.51, 64, 64),
    "scatter_nd": (0.51, 0.51, 4, 32),
    "scatter_nd_add": (0.51, 0.51, 4, 32),
    "inplace_add": (0.51, 0.51, 4, 32),
    "inplace_sub": (0.51, 0.51, 4, 32),
    "unsorted_segment_sum": (0.51, 0.51, 4, 32),
    "unsorted_segment_prod": (0.51, 0.51, 0.51, 64),
}
FORMULAS = ("logit", "logit_grad", "shrink")


def bound(function, dtype):
    return BOUNDS[function][DTYPES.index(np.dtype(dtype).name)]


@reference.quiet
def ulps(actual, exact):
    """Errors in units of the last place that `actual`'s dtype has at `exact`.

    Infinity counts as the number after the highest. A NaN in the wrong place is infinitely wrong.
    """
    info, actual = ml_dtypes.finfo(actual.dtype), reference.precise(actual)
    beyond = np.ldexp(actual.dtype.type(1), info.maxexp)
    actual, exact = np.clip(actual, -beyond, beyond), np.clip(exact, -beyond, beyond)
    size = np.clip(abs(exact), float(info.smallest_normal), float(info.max))
    errors = np.ldexp(abs(actual - exact), info.nmant + 1 - np.frexp(size)[1])
    return np.where(
        np.isnan(errors), np.where(np.isnan(actual) & np.isnan(exact), 0, np.inf), errors
    )


def patterns(rng, dtype):
    """Every value of a 16-bit dtype, or a sample of a wider one's bit patterns."""
    if dtype.itemsize == 2:
        return np.arange(1 << 16, dtype=np.uint16).view(dtype)
    return np.frombuffer(rng.bytes(SAMPLES * dtype.itemsize), dtype)


def probabilities(rng, dtype):
    """A sample also covers [0, 1] evenly, and closes in on a half and on 1."""
    if dtype.itemsize == 2:
        return patterns(rng, dtype)
    even, small = rng.random(2 * SAMPLES), 2.0 ** rng.uniform(-54, -1, SAMPLES // 4)
    others = np.concatenate([even, 0.5 - small, 0.5 + small, 1 - small]).astype(dtype)
    return np.concatenate([patterns(rng, dtype), others])


def pairs(first, second):
    return [np.ascontiguousarray(part).ravel() for part in np.meshgrid(first, second)]


def operands(rng, shape, dtype, multiplies):
    """Of one sign, since cancellation would leave any number of ulps in any library."""
    items = 2 ** rng.uniform(-0.1, 0.1, shape) if multiplies else rng.random(shape) / 16
    return items.astype(dtype)


@reference.quiet
def calls(function, dtype):
    """The arguments of each call that is measured."""
    rng, dtype, multiplies = np.random.default_rng(0), np.dtype(dtype), "prod" in function
    every = patterns(rng, dtype)
    if function == "logit":
        return [(probabilities(rng, dtype), eps) for eps in (None, 0.125)]
    if function == "logit_grad":
        x = probabilities(rng, dtype)
        if dtype.itemsize > 2:
            return [(x, rng.choice(every, x.size)), (x, rng.uniform(1, 2, x.size).astype(dtype))]
        # The exponent of dy matters only where the result overflows or is subnormal.
        inside, mantissas = x[(x >= 0) & (x <= 1)], every[(every >= 1) & (every < 2)]
        parts = np.split(mantissas, 16)
        return [
            pairs(every, rng.choice(inside, 16)),
            pairs(rng.choice(inside, 16), every),
            *(pairs(inside, part) for part in parts),
        ]
    if function == "shrink":
        return [(x, n, n) for x in (every, probabilities(rng, dtype)) for n in (0.5, 0.3)]
    if function == "range":
        return [(0.0, 30.0, 0.01), (0.1, 60_000.0, 0.3), (-1e-7, -1e-3, -3e-8)]

    # Every value is combined with a few others, and then come long runs.
    twos = np.stack(pairs(every, rng.choice(every, 4)), 1)
    if function.startswith("cum"):
        shapes = [(256, 1000), (1000, 256)] if multiplies else [(2, SAMPLES), (SAMPLES // 64, 64)]
        long = [
            (operands(rng, shape, dtype, multiplies), axis)
            for shape, axis in zip(shapes, (1, 0), strict=True)
        ]
        return [(twos, 1), *long]
    if function in ("scatter_nd_add", "inplace_add", "inplace_sub"):
        found = [scattering(function, twos[:, 0], twos[:, 1], np.arange(len(twos)))]
    else:
        found = [scattering(function, twos[:, 0], twos.ravel(), np.arange(twos.size) // 2)]
    for shape, places in (
        ((SAMPLES,), 256 if multiplies else 4),
        ((SAMPLES,), SAMPLES // 2),
        ((SAMPLES,), 4 * SAMPLES),
        ((8192, 32), 64),
    ):
        ids = (places * rng.random(shape[0]) ** (1 if multiplies else 4)).astype(np.int64)
        base, rows = (operands(rng, (n, *shape[1:]), dtype, multiplies) for n in (places, len(ids)))
        found.append(scattering(function, base, rows, ids))
    return found


def scattering(function, base, rows, ids):
    """A function that starts from nothing takes only the shape of `base`."""
    if function.startswith("unsorted"):
        return rows, ids, len(base)
    if function == "scatter_nd":
        return ids[:, None], rows, base.shape
    base = -base if function == "inplace_sub" else base
    return base, ids[:, None] if function == "scatter_nd_add" else ids, rows


@reference.quiet
def exact(function, arguments):
    if function in FORMULAS:
        return getattr(reference, f"exact_{function}")(*arguments)
    if function == "range":
        start, _, delta = map(np.longdouble, arguments)
        return start + np.arange(len(reference.range(*arguments))) * delta
    wider = (reference.precise(v) if isinstance(v, np.ndarray) else v for v in arguments)
    return getattr(reference, function)(*wider)


def segments(x, ids, count, reduction):
    index = ids.reshape(-1, *[1] * (x.ndim - 1)).expand_as(x)
    start = x.new_full((count, *x.shape[1:]), reduction == "prod")
    return start.scatter_reduce(0, index, x, reduction)


PYTORCH = {
    "logit": torch.logit,
    "logit_grad": lambda x, dy: torch.ops.aten.logit_backward(dy, x),
    "shrink": lambda x, lambd, _: torch.nn.functional.softshrink(x, lambd),
    "range": torch.arange,
    "cumsum": torch.cumsum,
    "cumprod": torch.cumprod,
    "scatter_nd": lambda at, v, shape: v.new_zeros(shape).index_put_(tuple(at.T), v, True),
    "scatter_nd_add": lambda x, at, v: x.index_put(tuple(at.T), v, True),
    "inplace_add": lambda x, ids, v: x.index_add_(0, ids, v),
    "inplace_sub": lambda x, ids, v: x.index_add_(0, ids, v, alpha=-1),
    "unsorted_segment_sum": lambda *call: segments(*call, "sum"),
    "unsorted_segment_prod": lambda *call: segments(*call, "prod"),
}


def largest_errors(kind, function, dtype, with_pytorch=False):
    """Ours, and then PyTorch's if it is asked for."""
    runs = [lambda *given, **named: kind.run(function, *given, **named)]
    runs += [PYTORCH[function]] * with_pytorch
    options = {"dtype": getattr(torch, dtype), "device": kind.device} if function == "range" else {}
    worst = np.zeros(len(runs))
    for arguments in calls(function, dtype):
        wanted = exact(function, arguments)
        for i, run in enumerate(runs):
            given = [kind.put(v) if isinstance(v, np.ndarray) else v for v in arguments]
            worst[i] = max(worst[i], ulps(kind.get(run(*given, **options)), wanted).max())
    return worst.tolist()


def shown(error):
    """Rounded up, so that it is still a bound."""
    if error < 10:
        return f"{np.ceil(error * 100 - 1e-6) / 100:.2f}"
    return f"{np.ceil(error):,.0f}" if error < 1e6 else f"{error:.0e}"


def row_of(device, function):
    kind = named("torch" if device == "cpu" else device)
    return {dtype: largest_errors(kind, function, dtype, with_pytorch=True) for dtype in DTYPES}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile and measure")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    options = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        rows = zip(
            BOUNDS, pool.imap(functools.partial(row_of, options.device), BOUNDS), strict=True
        )
        if options.json:
            print(json.dumps(dict(rows)))
            return
        print(f"Largest error in ulps on {options.device}: opsmith / PyTorch {torch.__version__}\n")
        print(f"| Function | {' | '.join(DTYPES)} |\n|---|{'--:|' * len(DTYPES)}")
        for function, row in rows:
            cells = (" / ".join(map(shown, pair)) for pair in row.values())
            print(f"| `{function}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
