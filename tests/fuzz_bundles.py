"""Fuzzes the bundle reader. It needs atheris: `python tests/fuzz_bundles.py -max_total_time=600`.

With any manifest, a program must get the right binary or none, and `build` a recipe or a
ValueError, quickly and in little memory. Half of the mutations change bytes. The others change a
field and seal the manifest again, so as to get past its checksum. No binary or source is run.
"""

import contextlib
import copy
import json
import os
import random
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["opsmith.backends.bundles", "opsmith.toolchain"]):
    from opsmith.backends import bundles
    from opsmith.backends.cpu.launcher import RUN
    from opsmith.cli import calls
    from opsmith.families.shared.target import Target
    from opsmith.toolchain.build import tools_for
    from opsmith.toolchain.folders import Folder

STORED = Path(__file__).parent / "data/bundles"
FACTS = bundles.needs("cpu") | tools_for(Target("cpu", 1))
BINARY, NAME = b"the binary", bundles.file_name(RUN, "cpu")
ODD = [None, True, 0, 1, 2, 3, -1, 2**70, 1.0, float("nan"), [], [[]], {}, {"": {}}, "", "\0", "*"]
ODD += ["..", "x" * 5000, "\ud800", "cpu", "sm_90", "+", "\0.py:f", "a.py:f", "logit", "f32[2]"]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def change_field(manifest, chance):
    # By top-level field first, or the many checksums would get most changes.
    top = chance.choice(list(manifest))
    holder, key = chance.choice([(manifest, top), *list(places([manifest[top]]))[1:]])
    old, new = holder[key], copy.deepcopy(chance.choice(ODD))
    if isinstance(old, str) and chance.random() < 0.5:
        new = atheris.Mutate(old.encode(errors="replace"), 2000).decode(errors="replace")
    if (action := chance.random()) < 0.15:
        del holder[key]
    elif action < 0.3 and isinstance(holder, dict):
        holder[str(new)] = holder.pop(key)
    else:
        holder[key] = new


def mutate(data, longest, seed):
    chance = random.Random(seed)
    with contextlib.suppress(RecursionError, ValueError):
        manifest = json.loads(data)
        if isinstance(manifest, dict) and len(manifest) > 3 and chance.random() < 0.5:
            for _ in range(chance.randint(1, 3)):
                change_field(manifest, chance)
            return json.dumps(bundles.sealed(manifest)).encode()[:longest]
    return atheris.Mutate(data, longest)


def read(data):
    (folder / bundles.MANIFEST).write_bytes(data)
    (folder / bundles.BINARIES / "Logit_list.json").write_bytes(data)  # format 1 reads these too
    bundles.index.cache_clear()
    assert bundles.read(RUN, "cpu") in (None, BINARY)
    try:
        found = Folder(folder)
    except ValueError:
        return
    found.is_current(FACTS)
    json.dumps(found.recipe.saved(folder))
    for wanted in found.recipe.operators.values():
        for call in wanted.calls:
            with contextlib.suppress(MemoryError, TypeError, ValueError):
                calls.plan_of(calls.operator_named("logit"), call, "cpu")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as root:
        folder = shutil.copytree(STORED / "format_1/cpu", Path(root, "cpu"))
        (folder / bundles.BINARIES / NAME).write_bytes(BINARY)
        os.environ["OPSMITH_BUNDLES"] = root
        usable = FACTS | {"binaries": {NAME: bundles.checksum(BINARY)}}
        for number, path in enumerate(STORED.glob(f"*/*/{bundles.MANIFEST}")):
            stored = json.loads(path.read_bytes())
            seed = bundles.sealed(stored | usable) if "recipe" in stored else stored
            Path(corpus, str(number)).write_text(json.dumps(seed))
        limits = ["-timeout=20", "-rss_limit_mb=2048", "-malloc_limit_mb=256", "-max_len=16384"]
        atheris.Setup([sys.argv[0], corpus, *limits, *sys.argv[1:]], read, custom_mutator=mutate)
        atheris.Fuzz()
