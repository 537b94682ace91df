"""Results and errors recorded from TensorFlow, PyTorch, ONNX Runtime and MindSpore."""

import builtins
import json
from pathlib import Path

import numpy as np
import pytest
import reference
from kinds import assert_matches

LINES = Path(__file__).with_name("data").joinpath("frameworks.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]
RESULTS = [case for case in CASES if "expect" in case]


def decode(value):
    if not isinstance(value, dict):
        return value
    items = [float(item) if isinstance(item, str) else item for item in value["data"]]
    return np.array(items, value["dtype"]).reshape(value["shape"])


def arguments(case):
    kwargs = {name: decode(value) for name, value in case["kwargs"].items()}
    return [decode(value) for value in case["args"]], kwargs


def expected(case):
    expect = case["expect"]
    return tuple(map(decode, expect)) if isinstance(expect, list) else decode(expect)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_opsmith_agrees(kind, case):
    function = case["op"]
    args, kwargs = arguments(case)
    refused = function.startswith("inplace_") and not kind.is_mutable
    if "raises" in case:
        error = getattr(builtins, case["raises"])
        with pytest.raises((error, ValueError) if refused else error, match=function):
            kind.call(function, *args, **kwargs)
    elif refused:
        with pytest.raises(ValueError, match=f"{function}: x is read-only"):
            kind.call(function, *args, **kwargs)
    else:
        assert_matches(kind.call(function, *args, **kwargs), expected(case), function)


@pytest.mark.parametrize("case", RESULTS, ids=lambda case: case["id"])
def test_the_reference_agrees(case):
    args, kwargs = arguments(case)
    assert_matches(getattr(reference, case["op"])(*args, **kwargs), expected(case), case["op"])
