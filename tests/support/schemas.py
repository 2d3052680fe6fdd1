"""Seeded text that is, or nearly is, a schema."""

import random
import re

TYPES = [
    *("Tensor", "Tensor", "Tensor", "int", "int", "SymInt", "float", "complex", "bool", "SymBool", "str", "Scalar"),
    *("ScalarType", "Layout", "MemoryFormat", "Device", "DeviceIndex", "Generator", "Storage", "Stream", "QScheme"),
    *("Quantizer", "Any", "None", "Capsule"),
]
ALIASES = ["!", "(a)", "(a!)", "(b -> *)", "(a|b)", "(*)", "(a! -> a|b)"]
DEFAULTS = [
    *(
        "None",
        "None",
        "True",
        "False",
        "0",
        "1",
        "-1",
        "1.",
        "1e-05",
        "-.5",
        "2j",
        "1E3",
        "0x1F",
        "9223372036854775808",
    ),
    *("[]", "[1, 2]", "[0.5]", "[True]", "'a'", '"b\\n"', '"cpu"', "Mean", "long", "bfloat16", "strided", "inf"),
]
NOISE = [*"()[],?!*=.:|-\n #&<'", "->", "...", "::", "in", "default", "x", "2", *TYPES[::3], *DEFAULTS[::4]]


def random_type(rng, depth=0):
    if depth < 2 and rng.random() < 0.12:
        elements = ", ".join(random_type(rng, depth + 1) for _ in range(rng.choice([1, 2, 2])))
        text = f"{rng.choice(['', '', 'Dict', 'Future'])}({elements})"
    else:
        text = rng.choice(TYPES) + (rng.choice(ALIASES) if rng.random() < 0.15 else "")
    return text + "".join(rng.choices(["?", "[]", "[2]", "[](c!)"], [5, 4, 2, 1], k=rng.choice([0, 0, 1, 1, 2])))


def random_schema(rng):
    arguments = [f"{random_type(rng)} x{index}" for index in range(rng.randrange(4))]
    if arguments and rng.random() < 0.7:
        arguments[rng.choice([-1, -1, 0])] += f"={rng.choice(DEFAULTS)}"
    if rng.random() < 0.3:
        arguments.insert(rng.randint(0, len(arguments)), rng.choice(["*", "*", "..."]))
    results = [random_type(rng) + rng.choice(["", " y"]) for _ in range(rng.randrange(3))]
    returns = results[0] if results and rng.random() < 0.5 else f"({', '.join(results)})"
    return f"{rng.choice(['f', 'ns::f', 'ns::f.out'])}({', '.join(arguments)}) -> {returns}"


def damaged(rng, text):
    pieces = re.findall(r"\w+|->|.", text)
    index = rng.randrange(len(pieces))
    pieces[index : index + rng.randrange(2)] = rng.sample(NOISE, rng.randrange(2))
    return "".join(pieces)


def schema_texts(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        text = random_schema(rng)
        yield damaged(rng, text) if rng.random() < 0.5 else text
