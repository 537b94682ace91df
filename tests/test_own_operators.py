"""`opsmith.elementwise`: formulas mean what they mean in Python."""

import inspect
import math
import statistics
import textwrap

import numpy as np
import pytest
from kinds import assert_matches
from processes import ROOT, output_of, run_python
from reference import BFLOAT16

import opsmith
from opsmith.runtime import eager
from opsmith.toolchain.plans import declaration_of

GRID = np.r_[np.linspace(-6, 6, 97), 1e-12, -1e-5, 0.4999, 30, -30]
SCALE = 3


@pytest.fixture
def run(device_kind, monkeypatch):
    """Calls an operator on the backend under test."""

    def call(operator, *args, **kwargs):
        name = f"own_{id(operator)}"
        monkeypatch.setattr(opsmith, name, operator, raising=False)
        return device_kind.call(name, *args, **kwargs)

    return call


@opsmith.elementwise
def hard_clip(x, *, limit=1.0):
    """Within the limit."""
    return min(max(x, -limit), limit)


def helper(x, power=2):
    return x**power if x > 0 else -SCALE * x


def branching(x):
    if -1 < x <= 1 and not x == 0:  # noqa: SIM201
        return 0.1
    total = 0
    for n in range(3):
        total += helper(x - n)
    return total if x < 2 or x > 4 else (x > 3) * 7.5


def rounding(x):
    return math.floor(x) + 8 * math.ceil(x) + 64 * round(x) + 512 * int(x) + x % -2.5 + x // 0.375


FORMULAS = [
    branching,
    rounding,
    lambda x: math.exp(x) + np.exp2(x),
    lambda x: math.expm1(x),
    lambda x: math.tanh(x),
    lambda x: math.erf(x),
    lambda x: math.log1p(abs(x)),
    lambda x: math.log(x * x + 2, 3) + math.log2(x * x + 2) + np.sqrt(abs(x)) + math.hypot(x, 2),
    lambda x: math.sin(x) + 2 * math.cos(x) + math.tan(x / 32) + 4,
    lambda x: math.sinh(x) * math.cosh(x / 4),
    lambda x: (abs(x) + 1) ** -1.7 + 1.1**x + np.where(x > 0, np.clip(x, 1, 2), np.maximum(x, 0)),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 4e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("formula", FORMULAS, ids=range(len(FORMULAS)))
def test_a_formula_gives_what_python_gives(run, formula, dtype, tolerance):
    x = GRID.astype(dtype)
    expected = [formula(item) for item in x.tolist()]
    np.testing.assert_allclose(run(opsmith.elementwise(formula), x), expected, rtol=tolerance)


@pytest.mark.parametrize("name", ["exp", "tanh", "log1p", "sqrt", "negative"])
def test_special_values_follow_numpy(run, name):
    x = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, -1, 200, -200, 3e38])
    function = (lambda x: -x) if name == "negative" else getattr(np, name)
    actual = run(opsmith.elementwise(lambda x: function(x)), x)
    with np.errstate(all="ignore"):
        expected = function(x)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert (np.signbit(actual) == np.signbit(expected))[3:5].all()


def test_a_constant_may_be_too_large_for_the_dtype(run):
    capped = opsmith.elementwise(lambda x: min(x, 1e300) if x > -1e39 else 0.0)
    x = np.float32([-3e38, 2, 3e38])
    assert_matches(run(capped, x), x)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float32, np.float64])
def test_tensors_broadcast_in_every_float_dtype(run, dtype):
    blend = opsmith.elementwise(lambda a, b, *, weight: a + weight * (b - a))
    a, b = np.arange(3).astype(dtype)[:, None], np.arange(8).astype(dtype)[::2]
    assert_matches(run(blend, a, b, weight=0.25), (a + 0.25 * (b - a)).astype(dtype))


def test_attributes_may_be_flags_none_or_infinite(run):
    @opsmith.elementwise
    def bounded(x, *, low=None, high=math.inf, flips=False):
        x = min(x, high) if low is None else max(min(x, high), low)
        return -x if flips is True else x

    x = np.float32([-2, 2])
    assert run(bounded, x).tolist() == [-2, 2]
    assert run(bounded, x, low=-1, high=1.5, flips=True).tolist() == [1, -1.5]


def test_an_operator_is_like_a_built_in_one():
    x = np.float32([-3, 0.5, np.nan])
    assert (str(inspect.signature(hard_clip)), hard_clip.__doc__) == (
        "(x, *, limit=1.0)",
        "Within the limit.",
    )
    plans = [opsmith.plan(hard_clip, x, limit=limit) for limit in (1, 2)]
    assert plans[0].tiling_key == plans[1].tiling_key
    assert_matches(plans[1](x), np.float32([-2, 0.5, np.nan]))
    assert opsmith.elementwise(lambda x: 2 * hard_clip(x))(x[:2]).tolist() == [-2, 1]
    with pytest.raises(TypeError, match="hard_clip: x has dtype int64"):
        hard_clip(np.arange(3))


def test_parameters_may_have_any_name():
    operator = opsmith.elementwise(
        lambda error, launch, *, out, copy=1: error + launch * out * copy
    )
    for _ in range(2):
        assert operator(np.ones(1), np.ones(1), out=2) == 3
    assert opsmith.plan(operator, np.ones(1), np.ones(1), out=2)(np.ones(1), np.ones(1)) == 3
    operator = opsmith.elementwise(lambda run, plans, *, type, self=1: run + plans * type * self)
    for _ in range(2):
        assert operator(np.ones(1), np.ones(1), type=2) == 3


def test_gradient_formulas_become_operators_with_gradients_of_their_own():
    product = opsmith.elementwise(
        lambda a, b, *, scale=2.0: scale * a * a * b,
        gradient=lambda a, b, dy, *, scale: (2 * scale * a * b * dy, scale * a * a * dy),
    )
    a, b, dy, one = (np.array([value]) for value in (3.0, 5.0, 7.0, 1.0))
    gradients = declaration_of(product).gradients
    assert [eager.function(own)(a, b, dy) for own in gradients.values()] == [420, 126]
    assert eager.function(gradients["b"].gradients["a"])(a, b, dy, one, scale=1) == 42


def unknown_function(x):
    y = x + 1
    return math.gamma(y)


def endless_loop(x):
    while x > 1:
        x = x / 2
    return x


def through_a_helper(x):
    return 2 * unknown_function(x)


def through_a_library(x):
    return statistics.fmean([x, 1])


def through_an_operator(x):
    return opsmith.cumsum(x)


def catches(x):
    try:
        return math.gamma(x)
    except Exception:
        return 0.0


def no_result(x):
    if x > 0:
        return x
    return None


@pytest.mark.parametrize(
    ("formula", "line"),
    [
        (unknown_function, "return math.gamma(y)"),
        (through_a_helper, "return math.gamma(y)"),
        (through_a_library, "return statistics.fmean([x, 1])"),
        (through_an_operator, "return opsmith.cumsum(x)"),
        (endless_loop, "while x > 1:"),
        (catches, "def catches(x):"),
        (no_result, "def no_result(x):"),
    ],
)
def test_an_error_points_at_the_line(formula, line):
    lines = [text.strip() for text in inspect.getsource(inspect.getmodule(formula)).splitlines()]
    with pytest.raises(TypeError) as caught:
        opsmith.elementwise(formula)(np.ones(2))
    assert f'"{__file__}", line {lines.index(line) + 1}: cannot compile `{line}`' in str(
        caught.value
    )


@pytest.mark.parametrize("formula", [lambda *xs: 0, lambda *, a: a, lambda x, *, mode="up": x, abs])
def test_a_signature_that_cannot_work_is_refused(formula):
    with pytest.raises(TypeError, match=r"opsmith\.elementwise: "):
        opsmith.elementwise(formula)


def test_an_edited_helper_or_global_never_meets_the_old_binary():
    program = textwrap.dedent("""
        import numpy as np, opsmith
        FACTOR = {factor}
        def helper(x): return x {sign} FACTOR
        @opsmith.elementwise
        def own(x): return helper(x)
        print(own(np.full(1, 3.0)))
    """)
    edits = [(2, "*"), (4, "*"), (4, "+")]
    assert [output_of(program.format(factor=factor, sign=sign)) for factor, sign in edits] == [
        "[6.]",
        "[12.]",
        "[7.]",
    ]


def test_the_example_runs_and_is_the_one_in_the_manual():
    example = ROOT / "examples/own_operator.py"
    printed = run_python(example).stdout.strip("[]\n").split()
    assert list(map(float, printed)) == pytest.approx([-2, 0, 2 * math.tanh(0.5)])
    code = example.read_text().split("\n", 2)[2]
    assert code in (ROOT / "docs/own-operators.md").read_text()
    assert code.count("\n") < 25
