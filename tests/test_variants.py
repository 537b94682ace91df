"""Every kernel variant gives the reference's result, and every GPU variant compiles."""

import re

import planning
import pytest
import reference
import variants
from kinds import assert_matches
from processes import ROOT, run_python

from opsmith.families.launch import Target

CORES = {"interpreter": 2, "numpy": 40, "cuda": 132}


@pytest.mark.parametrize("name", variants.CALLS)
def test_variant_matches_the_reference(device_kind, name):
    function, *arguments = variants.CALLS[name](CORES[device_kind.name])
    actual = device_kind.call(function, *arguments)
    assert_matches(actual, getattr(reference, function)(*arguments), function)


@pytest.mark.parametrize("family", sorted({name.split()[0] for name in variants.CALLS}))
def test_variants_compile_for_sm_90(family):
    names = [name for name in variants.CALLS if name.split()[0] == family]
    process = run_python(planning.__file__, *names, TRITON_INTERPRET=0)
    assert process.returncode == 0, process.stderr
    assert process.stdout.splitlines() == names


@pytest.mark.parametrize(
    ("backend", "target", "cores"),
    [
        ("cpu", Target("cpu", 2), CORES["numpy"]),
        ("gpu", Target("sm_90", 2), CORES["interpreter"]),
        ("gpu", planning.H100, CORES["cuda"]),
    ],
)
def test_the_calls_reach_every_kernel(backend, target, cores):
    source = "".join(file.read_text() for file in (ROOT / "src/opsmith/families").rglob("*.py"))
    named = set(re.findall(r'"(\w+)\.(\w+)"', source))
    folder = ROOT / "src/opsmith/backends" / backend / "kernels"
    kernels = {
        f"{module}.{function}"
        for module, function in named
        if (folder / f"{module}.py").exists()
        and f"def {function}(" in (folder / f"{module}.py").read_text()
    }
    plans = [planning.plan_call(target, *call(cores))[0] for call in variants.CALLS.values()]
    assert {launch.kernel for plan in plans for launch in plan.launches} == kernels
