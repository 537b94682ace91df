"""What a fresh process imports, and how it uses the compile cache on disk."""

import pytest
from processes import output_of

CUMSUM = """
    import sys
    import numpy as np
    import opsmith
    print(opsmith.cumsum(np.arange(4)).tolist(), "compiled" if "numba" in sys.modules else "loaded")
"""


def test_importing_opsmith_imports_no_framework_or_compiler():
    program = "import sys, opsmith; print({'torch', 'triton', 'numba'} & set(sys.modules))"
    assert output_of(program) == "set()"


def test_the_cpu_needs_no_pytorch_and_the_gpu_says_how_to_get_it():
    program = """
        import sys
        sys.modules["torch"] = sys.modules["triton"] = None
        import numpy as np
        import opsmith
        print(opsmith.gather(np.arange(4.0), [-1]), opsmith.range(0, 3))
        try:
            opsmith.range(0, 3, device="cuda")
        except ModuleNotFoundError as error:
            print(error)
    """
    results, advice = output_of(program).splitlines()
    assert results == "[3.] [0 1 2]"
    assert "pip install" in advice


def test_a_warm_cache_needs_no_compiler_and_a_damaged_one_is_rebuilt(tmp_path):
    assert output_of(CUMSUM, OPSMITH_CACHE_DIR=tmp_path) == "[0, 1, 3, 6] compiled"
    assert output_of(CUMSUM, OPSMITH_CACHE_DIR=tmp_path) == "[0, 1, 3, 6] loaded"
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[: entry.stat().st_size // 2])
    assert output_of(CUMSUM, OPSMITH_CACHE_DIR=tmp_path) == "[0, 1, 3, 6] compiled"
    assert output_of(CUMSUM, OPSMITH_CACHE_DIR=tmp_path) == "[0, 1, 3, 6] loaded"


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    assert output_of(CUMSUM, OPSMITH_CACHE_DIR=tmp_path / "file/cache") == "[0, 1, 3, 6] compiled"


def test_a_hundred_lengths_compile_a_handful_of_kernels(tmp_path):
    program = """
        import numpy as np, opsmith
        print(all(opsmith.cumsum(np.ones(n))[-1] == n for n in range(1000, 1101)))
    """
    assert output_of(program, OPSMITH_CACHE_DIR=tmp_path) == "True"
    assert 1 <= len(list(tmp_path.iterdir())) <= 4


@pytest.mark.parametrize(
    "calls",
    [
        "[opsmith.logit(x, eps) for eps in (None, 0.0, 1e-6, 0.25)]",
        "[opsmith.masked_fill(x, x > 0, value) for value in (0, 1.5, -np.inf)]",
    ],
    ids=["eps", "fill value"],
)
def test_a_new_scalar_compiles_nothing(tmp_path, calls):
    program = f"import numpy as np, opsmith; x = np.ones(100); {calls}"
    output_of(program, OPSMITH_CACHE_DIR=tmp_path)
    assert len(list(tmp_path.iterdir())) == 2  # the kernel, and the runner that all kernels share


def test_binaries_load_into_a_fragmented_address_space():
    program = """
        import mmap, numpy as np, opsmith
        opsmith.cumsum(np.ones(9))
        pages = [mmap.mmap(-1, 4096, prot=0) for _ in range(20000)]
        wide_gap = mmap.mmap(-1, 8 << 30, prot=0)
        del pages[::2]  # holes of one page, far from any room for a larger section
        for dtype in ("f4", "f2", "i4", "i8"):
            x = np.ones((64, 64), dtype)
            print(int(opsmith.cumsum(x, 1)[0, -1] + opsmith.top_k(x, 3)[1][0, -1]))
    """
    assert output_of(program).split() == ["66"] * 4
