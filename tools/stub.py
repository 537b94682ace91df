"""Writes src/opsmith/__init__.pyi. Run it after changing a function's signature or docstring.

The public functions are made at run time, so an editor finds them only in this stub.
"""

import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import opsmith
from opsmith.cli.common import built_in

PATH = Path(__file__).parents[1] / "src/opsmith/__init__.pyi"
HEAD = """\
# Written by tools/stub.py from the declarations in ops/.
from collections.abc import Iterable
from typing import Any, SupportsFloat, SupportsIndex

from opsmith import aclnn as aclnn
from opsmith import graph as graph
"""
# A declaration returns problems, so it does not say what the function returns.
RESULTS = {"top_k": "tuple[Any, Any]"}
# A declaration sees converted attributes. Callers may also give NumPy's scalars, arrays or tensors.
WIDER = {"int": "SupportsIndex", "float": "SupportsFloat", "collections.abc.Sequence": "Iterable"}


def definition(name, declaration):
    parameters = []
    for own in declaration.signature.parameters.values():
        hint = inspect.formatannotation(typing.get_args(own.annotation)[0])
        hint = re.sub(r"[\w.]+", lambda word: WIDER.get(word[0], word[0]), hint)
        if own.kind is own.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        default = "" if own.default is own.empty else f" = {own.default!r}"
        parameters.append(f"{own.name}: {hint}{default}")
    docstring = inspect.getdoc(getattr(opsmith, name)).replace("\n", "\n    ")
    ending = "\n    " * ("\n" in docstring)
    heading = f"def {name}({', '.join(parameters)}) -> {RESULTS.get(name, 'Any')}:"
    return f'{heading}\n    """{docstring}{ending}"""\n'


def stub():
    functions = built_in()
    others = sorted({*opsmith.__all__, *opsmith.LATE} - set(functions))
    imports = [f"from {getattr(opsmith, n).__module__} import {n} as {n}" for n in others]
    names = [f"\n__all__ = {sorted(opsmith.__all__)}", "__version__: str\n"]
    definitions = [definition(name, declaration) for name, declaration in sorted(functions.items())]
    text = "\n".join([HEAD.strip(), *imports, *names, *definitions])
    for step in (["check", "--quiet", "--fix", "--select", "I,RUF022"], ["format"]):
        command = [sys.executable, "-m", "ruff", *step, "--stdin-filename", PATH]
        text = subprocess.check_output(command, input=text, text=True)
    return text


if __name__ == "__main__":
    PATH.write_text(stub())
