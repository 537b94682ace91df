"""The operator reference, in Markdown.

Signatures, formulas, dtypes and chips come from the declarations. docs/reference.toml adds each
gradient and some calls, which are run here, so that the results and messages cannot go stale.
"""

import inspect
import tomllib
from pathlib import Path

import numpy as np

import opsmith
from opsmith.cli.common import built_in
from opsmith.cli.ops import summary
from opsmith.core import chips
from opsmith.toolchain.contents import dtypes_on

FAMILIES = tomllib.loads((Path(__file__).parents[1] / "docs/reference.toml").read_text())


def names_of(dtypes):
    names = [dtype.name for dtype in dtypes]
    return "integers" if all("int" in name for name in names) and names else summary(names)


def grouped(pairs):
    """The subjects of (subject, fact) pairs, by fact."""
    subjects = {}
    for subject, fact in pairs:
        subjects.setdefault(fact, []).append(f"`{subject}`")
    return "; ".join(f"{', '.join(names)}: {fact}" for fact, names in subjects.items())


def on_chips(declaration):
    if declaration.name not in chips.DEFINED:
        return "Every chip allows all these dtypes"
    return grouped((chip.unit, names_of(dtypes_on(declaration, chip))) for chip in chips.CHIPS)


def session(lines):
    """The lines as Python's prompt would show them, and the namespace that they leave."""
    scope, shown = {"np": np, "opsmith": opsmith}, []
    for line in lines:
        shown.append(f">>> {line}")
        try:
            code = compile(line, "reference.toml", "eval")
        except SyntaxError:
            exec(line, scope)
        else:
            shown.append(repr(eval(code, scope)))
    return "\n".join(shown), scope


def refusal(call, scope):
    try:
        eval(call, scope)
    except (IndexError, TypeError, ValueError) as error:
        return f">>> {call}\n{type(error).__name__}: {error}"
    raise AssertionError(f"{call} is listed as an error, but it succeeds")


def entry(name, notes):
    declaration, function = built_in()[name], getattr(opsmith, name)
    example, scope = session(notes["example"])
    operands = declaration.operands.items()
    errors = "\n".join(refusal(call, scope) for call in notes["errors"])
    return f"""\
### {name}

```python
opsmith.{name}{inspect.signature(function)}
```

{inspect.getdoc(function)}

- **Dtypes.** {grouped((own, names_of(operand.dtypes)) for own, operand in operands)}.
- **Chips.** {on_chips(declaration)}.
- **Gradient.** {notes["gradient"]}

```pycon title="Example"
{example}
```

```pycon title="Errors"
{errors}
```
"""


def reference():
    return "\n".join(
        f"## {family.capitalize()}\n\n" + "\n".join(entry(*item) for item in functions.items())
        for family, functions in FAMILIES.items()
    )
