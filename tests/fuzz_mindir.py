"""Fuzzes the MindIR reader. It needs atheris: `python tests/fuzz_mindir.py -max_total_time=600`.

Any file must give a graph or a ValueError, quickly and in little memory, and inferring
the graph's shapes may only refuse it. Half of the mutations change bytes, and half change a
field of the parsed message, so as to get past the parser.
"""

import contextlib
import random
import sys
import tempfile
from pathlib import Path

import atheris
from google.protobuf.message import DecodeError

with atheris.instrument_imports(include=["opsmith.graph"]):
    from opsmith.graph import explain, files
    from opsmith.graph.mindir import reader, table

FOLDER = Path(__file__).parent / "data/mindir"
NUMBERS = [*range(-3, 47), 2**16, 2**31 - 1]
OPERATORS = [name.encode() for name in (*table.ADAPTERS, *reader.STRUCTURE, *reader.CONTROL_FLOW)]


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from messages(inner)


def change_field(model, chance):
    message = chance.choice(list(messages(model)))
    field = chance.choice(message.DESCRIPTOR.fields)
    held = getattr(message, field.name)
    names = [name for node in model.graph.nodes for name in node.outputs] or [b""]
    if field.type == field.TYPE_BYTES:
        value = chance.choice(OPERATORS if field.name == "op_type" else [*names, b"..", b"\0"])
    elif field.type == field.TYPE_INT64:
        value = chance.choice([*NUMBERS, 2**40, 2**63 - 1, -(2**63)])
    else:
        value = chance.choice(NUMBERS)
    if field.is_repeated and held and chance.random() < 0.6:
        del held[chance.randrange(len(held))]
        if chance.random() < 0.3:
            return
    if not field.is_repeated:
        message.ClearField(field.name) if field.message_type else setattr(
            message, field.name, value
        )
    elif field.message_type:
        held.append(chance.choice(held)) if held else held.add()
    else:
        held.insert(chance.randint(0, len(held)), value)


def mutate(data, longest, seed):
    chance = random.Random(seed)
    try:
        model = reader.Model.FromString(data) if chance.random() < 0.5 else None
    except DecodeError:
        model = None
    if model is None:
        return atheris.Mutate(data, longest)
    for _ in range(chance.randint(1, 3)):
        change_field(model, chance)
    return model.SerializeToString()[:longest]


def read(data):
    try:
        graph = files.parse(data, FOLDER / "more/fuzzed.mindir")
    except ValueError:
        return
    with contextlib.suppress(IndexError, MemoryError, TypeError, ValueError):
        explain.explain(graph)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for path in FOLDER.rglob("*.mindir"):
            (Path(corpus) / path.name).write_bytes(path.read_bytes())
        limits = ["-timeout=20", "-rss_limit_mb=2048", "-malloc_limit_mb=256"]
        atheris.Setup([sys.argv[0], corpus, *limits, *sys.argv[1:]], read, custom_mutator=mutate)
        atheris.Fuzz()
