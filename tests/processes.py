"""Runs Python in a fresh process, for what depends on imports, on the disk cache or on a crash."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Only a hang should reach this, even with a cold cache on a busy machine.
TIMEOUT_SECONDS = 900
# Whether tests of size and endurance have their full scale, which takes minutes and gigabytes.
IS_LONG = os.environ.get("OPSMITH_TEST_LONG") == "1"


def run_python(*arguments, preexec_fn=None, **environment):
    """The finished process. The package need not be installed."""
    path = filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")])
    settings = {name: str(value) for name, value in environment.items()}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(path), **settings},
        capture_output=True,
        text=True,
        preexec_fn=preexec_fn,
        timeout=TIMEOUT_SECONDS,
    )


def output_of(source, **environment):
    """What a program prints. It must succeed."""
    process = run_python("-c", textwrap.dedent(source), **environment)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()
