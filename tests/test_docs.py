"""Every example in the README, the manual and --help runs.

A page's Python blocks run in order, as one program, in a fresh folder that has `examples` and
`tests`. Two kinds of comment steer this, and readers see neither:

    <!-- setup
    x = np.ones(3)
    -->
    <!-- not run: the reason -->    right before a block that is only an excerpt
"""

import re
import shlex
import shutil
import textwrap

import pytest
from kinds import HAS_GPU
from processes import ROOT, run_python
from typer.main import get_command

from opsmith.cli import app

PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
COMMANDS = get_command(app).commands
BLOCK = re.compile(
    r"^(?P<excerpt><!-- not run: [^\n]+ -->\n+)?(?P<indent> *)(?:```|<!-- (?=setup\n))"
    r"(?P<language>\w+)\n(?P<code>.*?)^(?P=indent)(?:```|-->)$",
    re.DOTALL | re.MULTILINE,
)


def blocks(text, *languages):
    """Each block's code, with the number of lines before it."""
    return [
        (text.count("\n", 0, found.start("code")), textwrap.dedent(found["code"]))
        for found in BLOCK.finditer(text)
        if found["language"] in languages and not found["excerpt"]
    ]


def program_of(text):
    """The Python of a page, on the lines that it has there."""
    program = ""
    for start, code in blocks(text, "python", "setup"):
        program += "\n" * (start - program.count("\n")) + code
    return program


def commands_in(script):
    """The arguments of each line that runs `opsmith`."""
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())
    return [words[words.index("opsmith") + 1 :] for words in lines if "opsmith" in words]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("examples", "tests", "docs"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def succeeds(*arguments):
    process = run_python(*arguments, TRITON_INTERPRET=0)
    assert process.returncode == 0, f"{arguments}\n{process.stdout}{process.stderr}"


def try_command(name, *arguments):
    """Of a benchmark, and of what `make ascend` runs, only the options are read."""
    is_benchmark = name == "bench" and not {"--from", "--help"} & set(arguments)
    if is_benchmark or "--ascend-python" in arguments:
        COMMANDS[name].make_context(name, list(arguments))
    else:
        if "--plot" in arguments:
            pytest.importorskip("matplotlib")
        is_long = name == "build" and "--upgrade" not in arguments
        succeeds("-m", "opsmith", name, *arguments, *["--no-tuned"] * is_long)


def test_blocks_are_found_on_their_own_lines():
    page = (
        "<!-- setup\na = 1\n-->\n```text\nno\n```\n- item\n\n  ```python\n  b = 2\n  ```\n"
        "<!-- not run: an excerpt -->\n```python\nc\n```\n"
    )
    assert program_of(page) == "\na = 1\n" + "\n" * 7 + "b = 2\n"
    assert commands_in("A=1 opsmith ops \\\n 'a b'  # c\nmake test") == [["ops", "a b"]]


@pytest.mark.parametrize("page", sorted(name for name in PAGES if program_of(PAGES[name])))
def test_the_python_of_a_page_runs(page, folder):
    script = folder / f"{page}.py"
    script.write_text(program_of(PAGES[page]))
    succeeds(script)


@pytest.mark.parametrize("page", sorted(name for name in PAGES if blocks(PAGES[name], "sh")))
def test_the_commands_of_a_page_run(page, folder):
    for _, script in blocks(PAGES[page], "sh"):
        for path in re.findall(r"\b(?:examples|tests|tools)/[\w/.]+", script):
            assert (ROOT / path).exists()
        for arguments in commands_in(script):
            try_command(*arguments)


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_the_examples_of_a_command_run(name, folder):
    own = COMMANDS[name] if name else get_command(app)
    shutil.copy("tests/data/mindir/moe_routing.mindir", "model.mindir")
    shutil.copy("tests/data/mindir/moe_routing.npz", "inputs.npz")
    formula = "import opsmith\n@opsmith.elementwise\ndef hard_clip(x): return min(max(x, -1), 1)"
    (folder / "my_ops.py").write_text(formula)
    examples = commands_in(own.help.partition("\b")[2])
    assert examples
    for arguments in examples:
        if HAS_GPU or name != "run" or "cuda" not in arguments:
            try_command(*arguments)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_the_modules_that_a_page_names_exist(page):
    folders = "src", "tests", "tools", "examples"
    paths = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", PAGES[page])
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []
