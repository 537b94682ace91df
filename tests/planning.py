"""Plans calls for any target, with no device. As a program, it compiles variants for an H100."""

import inspect
import sys
from unittest import mock

import numpy as np
import variants

import opsmith
from opsmith.backends.gpu import launcher
from opsmith.backends.kernel import Kernel
from opsmith.core import dtypes
from opsmith.core.errors import naming
from opsmith.core.nested import leaves
from opsmith.families.shared.launch import Pointer
from opsmith.families.shared.target import Target
from opsmith.runtime.arguments import adopt
from opsmith.runtime.arrays import NUMPY
from opsmith.runtime.plan import make_plan
from opsmith.toolchain.plans import declaration_of

H100 = Target("sm_90", cores=132)


def plan_call(target, name, *args, **kwargs):
    """The plan of a call on NumPy arrays, and the call's arguments."""
    function = getattr(opsmith, name)
    declaration = declaration_of(function)
    given = inspect.signature(function).bind(*args, **kwargs)
    given.apply_defaults()
    with naming(name):
        arguments = adopt(declaration, given.arguments).arguments
        described = {
            key: NUMPY.spec(value) if isinstance(value, np.ndarray) else value
            for key, value in arguments.items()
        }
        return make_plan(declaration, described, "cpu", target), arguments


def compile_for_h100(plan):
    for launch in plan.launches:
        spelled = launcher.with_reporting(launch, plan.function)
        kernel = Kernel.of(spelled, is_gpu=True)
        header, cubin = launcher.binary(kernel, H100.arch)
        assert cubin.startswith(b"\x7fELF")
        # The cubin's parameters must be the ones that the launcher packs, then Triton's pointers.
        parameters = dict(kernel.parameters)
        own = leaves(tuple(parameters[name] for name in header["order"]))
        widths = [8 if p.kind is Pointer else p.dtype.itemsize for p in own if hasattr(p, "kind")]
        assert header["widths"][: len(widths)] == widths
        assert set(header["widths"][len(widths) :]) <= {8}


if __name__ == "__main__":
    for name in sys.argv[1:]:
        compile_for_h100(plan_call(H100, *variants.CALLS[name](H100.cores))[0])
        for limit in variants.NARROW_LIMITS if name in variants.WIDE else ():
            with mock.patch.object(dtypes, "NARROW_LIMIT", limit):
                compile_for_h100(plan_call(H100, *variants.CALLS[name](H100.cores))[0])
        print(name)
