"""An edited formula never meets a binary that was compiled from the old one."""

import shutil

from processes import ROOT, output_of

PROGRAM = """
    import pathlib, sys
    sys.path.insert(0, {source!r})
    import numpy as np, opsmith
    file = pathlib.Path({source!r}, "opsmith/families/shared/combiners.py")
    if {edits}:
        file.write_text(file.read_text().replace("return a + b", "return a | b"))
    print(opsmith.cumsum(np.ones(3, int)))
"""


def test_an_edit_takes_effect_even_if_an_older_process_compiles_after_it(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("__pycache__"))

    def run(edits):
        program = PROGRAM.format(source=str(tmp_path / "src"), edits=edits)
        return output_of(program, OPSMITH_CACHE_DIR=tmp_path / "cache", PYTHONDONTWRITEBYTECODE=1)

    assert [run(False), run(True), run(False)] == ["[1 2 3]", "[1 2 3]", "[1 1 1]"]


def test_compiling_works_before_and_after_the_programs_own_use_of_numba(tmp_path):
    program = """
        import numba, numpy as np, opsmith
        x = np.arange(4)
        before = opsmith.cumsum(x)
        own = numba.njit(lambda x: min(x.sum(), x.size + 9))(x)
        print(before, own, opsmith.top_k(x, 2)[0])
    """
    assert output_of(program, OPSMITH_CACHE_DIR=tmp_path) == "[0 1 3 6] 6 [3 2]"
