"""Seeded damage to JSON and to bytes. NORIA_FUZZ multiplies the number of cases, as it does in C++."""

import copy
import json
import os
import random

from noria import NoriaError

ODD = [None, True, 0, -1, 1, 2**31, 2**32, 2**64, 10**400, 0.5, float("nan"), float("inf")]
ODD += [
    "",
    " ",
    ".",
    "..",
    "/",
    "a/b",
    "\0",
    "\ud800",
    "水",
    "(",
    "a" * 300,
    [],
    [None],
    [[]],
    ["a"],
    [0],
    {},
]
ODD += [{"a": 1}, {"": None}, {"content": 1}]


def damaged_value(chance, value):
    """Replaces, removes or renames one part, at any depth."""
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.1:
        return chance.choice(ODD)
    value = copy.copy(value)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    kind = chance.random()
    if kind < 0.1:
        del value[key]
    elif kind < 0.2 and isinstance(value, dict):
        value[str(chance.choice(ODD))] = value.pop(key)
    else:
        value[key] = damaged_value(chance, value[key])
    return value


def damaged_bytes(chance, data):
    start = chance.randrange(len(data))
    end = chance.choice([start, start + 1, start + 1, start + 1, start + 9, len(data)])
    return data[:start] + chance.choice([b"", b"\0", b"\xff", b"9", chance.randbytes(1)]) + data[end:]


def damaged_json(chance, data):
    if chance.random() < 0.1:
        return damaged_bytes(chance, data)
    return json.dumps(damaged_value(chance, json.loads(data))).encode()


def fuzz(cases, attempt):
    """`attempt` gets a generator of random numbers. It may raise nothing but a NoriaError."""
    first = int(os.environ.get("NORIA_FUZZ_FROM", "0"))
    refused = 0
    for seed in range(first, first + cases * int(os.environ.get("NORIA_FUZZ", "1"))):
        try:
            attempt(random.Random(seed))
        except NoriaError:
            refused += 1
        except BaseException as error:  # A panic in Rust is no Exception.
            error.add_note(f"The seed was {seed}")
            raise
    assert refused


def fuzz_files(cases, paths, use):
    """Damages one of the files in each case."""
    originals = {path: path.read_bytes() for path in paths}

    def attempt(chance):
        chosen = chance.choice(sorted(originals))
        damage = damaged_json if chosen.suffix == ".json" else damaged_bytes
        for path, data in originals.items():
            path.write_bytes(damage(chance, data) if path == chosen else data)
        use()

    use()
    fuzz(cases, attempt)
