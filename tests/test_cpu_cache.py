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
