"""Runs graphs on each kind of array."""

import numpy as np
from kinds import TOLERANCES
from processes import ROOT
from reference import is_float

import opsmith

MINDIR = ROOT / "tests/data/mindir"


def run(kind, graph, *inputs):
    """The outputs as NumPy arrays. A second run, on bound plans, must give the same bits."""
    copies = [(array, kind.put(array)) for array in map(np.asarray, inputs)]
    with opsmith.checked():
        first, second = (graph(*(copy for _, copy in copies)) for _ in range(2))
    kind.assert_unchanged(copies)
    assert type(first) is type(second) is tuple
    results = [kind.read(result) for result in first]
    for result, again in zip(results, second, strict=True):
        assert result.tobytes() == kind.read(again).tobytes()
    for result, spec in zip(results, graph.infer(*(array for array, _ in copies)), strict=True):
        assert spec is None or (spec.shape, spec.dtype) == (result.shape, result.dtype)
    return results


def assert_close(actual, expected):
    for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if is_float(theirs.dtype):
            tolerance = TOLERANCES[theirs.dtype.name]
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), *[tolerance] * 2)
        else:
            np.testing.assert_array_equal(ours, theirs)


def recorded(model):
    """The inputs and the outputs that are stored beside a MindIR file."""
    with np.load(model.with_name(model.stem.removesuffix("_graph") + ".npz")) as saved:
        return [[saved[key] for key in saved if key.startswith(part)] for part in ("in", "out")]
