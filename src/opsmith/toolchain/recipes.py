"""What a bundle was built from. Its manifest records it, so that a later opsmith can repeat it."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from opsmith.backends import bundles

BUILT_IN_AT_FORMAT_1 = 29


@dataclass(frozen=True)
class Wanted:
    """One operator of a bundle."""

    # What loads it: a built-in's name, MODULE:NAME or FILE.py:NAME. The first that exists counts.
    sources: list[str]
    tuned: bool
    calls: list[list[str]] = field(default_factory=list)  # arguments, as `explain` takes them


@dataclass(frozen=True)
class Recipe:
    operators: Mapping[str, Wanted] = field(default_factory=dict)
    aclnn: bool = False  # whether it has the operators that only aclnn entries use

    def __or__(self, later: "Recipe") -> "Recipe":
        """All that either asks for, from the later one's sources."""
        operators = dict(self.operators)
        for name, new in later.operators.items():
            old = operators.get(name, new)
            calls = old.calls + [call for call in new.calls if call not in old.calls]
            operators[name] = Wanted(new.sources, old.tuned or new.tuned, calls)
        return Recipe(operators, self.aclnn or later.aclnn)

    def saved(self, folder: Path) -> dict[str, Any]:
        """A file is named twice: the bundle may move along with it, or alone."""
        plain = asdict(self)
        for wanted in plain["operators"].values():
            file, name = file_of(wanted["sources"][0])
            if file and len(wanted["sources"]) == 1:
                paths = os.path.relpath(file, folder), os.path.abspath(file)
                wanted["sources"] = [f"{path}:{name}" for path in paths]
        return plain


def file_of(source: str) -> tuple[str | None, str]:
    place, _, name = source.rpartition(":")
    return place if place.endswith(".py") else None, name


def located(sources: list[str], folder: Path) -> list[str]:
    """The first source that exists, with an absolute path. If none does, all are kept."""
    for source in sources:
        file, name = file_of(source)
        if file is None or os.path.isfile(path := os.path.abspath(folder / file)):
            return [f"{path}:{name}" if file else source]
    return sources


def recorded(manifest: Mapping[str, Any], folder: Path) -> Recipe:
    """The recipe of a manifest of any format."""
    if manifest["format"] == 1:
        return inferred(manifest, folder)
    operators = {
        name: Wanted(located(own["sources"] or [name], folder), own["tuned"], own["calls"])
        for name, own in manifest["recipe"]["operators"].items()
    }
    return Recipe(operators, manifest["recipe"]["aclnn"])


def inferred(manifest: Mapping[str, Any], folder: Path) -> Recipe:
    """Format 1 has only the operators' names. In doubt, more is built rather than less."""
    names, parts = manifest["operators"], listed_parts(manifest, folder)
    aclnn = len(names) >= BUILT_IN_AT_FORMAT_1
    # A later build with --no-tuned rewrote the lists, but kept the binaries.
    listed = {file for own in parts.values() for files in own.values() for file in files}
    has_others = any(f not in listed and "runner." not in f for f in manifest["binaries"])
    operators = {
        name: Wanted([name], bool(own["tuned"] or not own["general"] or (has_others and not aclnn)))
        for name, own in parts.items()
    }
    return Recipe(operators, aclnn)


def listed_parts(manifest: Mapping[str, Any], folder: Path) -> dict[str, dict[str, set[str]]]:
    """By operator, its general and its tuned binaries, as far as the lists can be read."""
    found = {name: {"general": set[str](), "tuned": set[str]()} for name in manifest["operators"]}
    for name, own in found.items():
        prefix = f"{manifest['operators'][name]['name']}_"
        for path in folder.glob(f"{bundles.BINARIES}/*.json"):
            try:
                if path.name.startswith(prefix):
                    lists = json.loads(path.read_bytes())
                    own["general"].update(lists["general"])
                    own["tuned"].update(lists["tuned"])
            except (KeyError, OSError, RecursionError, TypeError, ValueError):
                own["tuned"].add(path.name)  # it may have listed some
    return found
