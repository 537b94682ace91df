"""The CPU kernels are right, and stay within their operands, with any instruction set."""

import platform
from pathlib import Path

import llvmlite.binding
import pytest
import variants_cpu
from processes import output_of, run_python

AVX2 = ["avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "popcnt"]
TARGETS = {
    "host": {},
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+" + ",+".join(AVX2)},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}


@pytest.fixture(params=TARGETS)
def target(request):
    """The settings that make Numba, and so opsmith, compile for another CPU."""
    if request.param == "avx2" and not llvmlite.binding.get_host_cpu_features().get("avx2"):
        pytest.skip("this CPU has no AVX2")
    return TARGETS[request.param]


@pytest.mark.parametrize("family", sorted({name.split()[0] for name in variants_cpu.CALLS}))
def test_variants_match_the_reference_between_forbidden_pages(target, family):
    names = [name for name in variants_cpu.CALLS if name.split()[0] == family]
    process = run_python(variants_cpu.__file__, *names, **target)
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.splitlines() == names


def test_float16_is_widened_and_rounded_exactly(target):
    program = """
        import numpy as np, opsmith
        np.seterr(all="ignore")
        halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
        for x in np.float16([0.5, 0.3, 0.001, -300]):
            wide = np.float32(x)
            expected = (halves.astype(np.float32) / (wide * (1 - wide))).astype(np.float16)
            if x < 0:
                expected = (halves.astype(np.float32) * wide).astype(np.float16)
                actual = opsmith.cumprod(np.stack([halves, np.full_like(halves, x)]))[1]
            else:
                actual = opsmith.logit_grad(np.full_like(halves, x), halves)
            np.testing.assert_array_equal(actual, expected)
    """
    output_of(program, **target)


def test_rows_of_every_length_stay_between_forbidden_pages(target):
    program = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import numpy as np, opsmith
        from variants_cpu import fenced, pixels
        for dtype in (np.uint8, np.float32):
            for length in range(8, 131):
                for step in (1, -1, -2):
                    x = pixels(3, 2 * length + 1).astype(dtype)[:, ::step][:, :length]
                    for at_end in (False, True):
                        np.testing.assert_array_equal(opsmith.tile(fenced(x, at_end), [1, 1]), x)
    """
    output_of(program, **target)


def test_int64_is_rounded_to_the_nearest_float64(target):
    program = """
        import numpy as np, opsmith
        random = np.random.default_rng(0)
        values = random.integers(-(2**63), 2**63, 9999) >> random.integers(0, 64, 9999)
        values[:5] = 0, -(2**63), 2**63 - 1, 2**53 + 1, -(2**53) - 3
        actual = opsmith.masked_fill(np.ones(9999), np.ones(9999, bool), values)
        assert actual.tobytes() == values.astype(np.float64).tobytes()
    """
    output_of(program, **target)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the features are x86's")
@pytest.mark.parametrize(("name", "features"), [("avx2", "False True"), ("generic", "False False")])
def test_the_settings_choose_the_instructions(name, features):
    program = """
        from opsmith.backends.cpu.processor import has_feature
        print(has_feature("avx512f"), has_feature("f16c"))
    """
    assert output_of(program, **TARGETS[name]) == features
