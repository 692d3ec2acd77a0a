"""Random loop headers over every integer type, with values that wrap, against gcc."""

import ctypes
import os
import random

import numpy as np

from tests.frontend_c.support import build_with_gcc, load

COUNT = int(os.environ.get("POLYACC_FUZZ_HEADERS", "15"))
TYPES = [
    "signed char",
    "unsigned char",
    "short",
    "unsigned short",
    "int",
    "unsigned",
    "long",
    "unsigned long",
]
VALUES = [0, 0, 1, 1, 2, 3, 5, 8, 13, -1, -2, -7, 125, 127, 250, 255, 32765, 65533]
# gcc's copy gives up on a loop that is too long. Those are the ones in which a signed counter overflows.
PRELUDE = """#ifndef FUEL
#define FUEL
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
"""
FUEL = "-DFUEL=if (++*fuel > 600) return;"


def header(rng, counter, names):
    def value():
        a, b = rng.choices(names, k=2)
        return rng.choice(
            [a, a, a, "0", "3", f"{a} - 1", f"{a} + 2u", f"{a} - {b}", f"MIN({a}, {b})", f"{a} / 2"]
        )

    up = rng.random() < 0.6
    sign, twice = ("+", "++") if up else ("-", "--")
    side = rng.choice(
        [counter] * 5 + [f"{counter} + 1", f"{counter} - 2", f"2 * {counter}", f"{counter} + 1ul"]
    )
    step = rng.choice(
        [f"{counter}{twice}"] * 4 + [f"{counter} {sign}= {by}" for by in ("3", "2u", "-1", names[0])]
    )
    if rng.random() < 0.15:
        side, step = rng.choice([f"{counter}{twice}", f"{twice}{counter}"]), ""
    operators = ["<", "<", "<=", "!="] if up else [">", ">", ">=", "!="]
    test = f"{side} {rng.choice(operators)} {value()}"
    if rng.random() < 0.2:
        test += f" && {counter} {rng.choice([*operators, '<', '>'])} {value()}"
    return f"{counter} = {value()}", test, step


def loop(rng, counter, names, body):
    start, test, step = header(rng, counter, names)
    leave = rng.choice(["", "", f"if ({counter} % 16 == 9) break;"])
    if rng.random() < 0.15:
        return f"{start}; do {{ FUEL {body} {leave} {step}; }} while ({test});"
    return f"for ({start}; {test}; {step}) {{ FUEL {body} {leave} }}"


def function(rng, name):
    types = rng.choices(TYPES, k=6) if rng.random() < 0.5 else [rng.choice(TYPES)] * 6
    scalars = "".join(f"{type} {n} = {n}0; " for type, n in zip(types, "pqr", strict=False))
    body = "hash = hash * 31 + i + 7ul * j + k; k += 100;"
    if rng.random() < 0.5:
        body = loop(rng, "j", ["p", "q", "i", "i"], body)
    return f"""void {name}(int p0, int q0, int r0, unsigned long *out, int *fuel) {{
  {scalars}{types[3]} i = 0; {types[4]} j = 0; {types[5]} k = 0; unsigned long hash = 0;
  {loop(rng, "i", ["p", "q", "r"], body)}
  out[0] = hash, out[1] = i, out[2] = j, out[3] = k;
}}
"""


def test_random_headers(tmp_path):
    rng = random.Random(COUNT)
    functions = {f"f{number}": function(rng, f"f{number}") for number in range(COUNT)}
    ours = load(tmp_path, PRELUDE + "".join(functions.values()))
    theirs = build_with_gcc(tmp_path, tmp_path / "loops.c", flags=[FUEL])
    compared = 0
    for name, text in functions.items():
        for _ in range(60):
            scalars, fuel = rng.choices(VALUES, k=3), np.zeros(1, np.int32)
            got, want = np.zeros((2, 4), np.uint64)
            theirs[name](*scalars, *(ctypes.c_void_p(x.ctypes.data) for x in (want, fuel)))
            if fuel[0] <= 600:
                getattr(ours, name)(*scalars, got, fuel)
                assert got.tolist() == want.tolist(), f"{scalars}\n{text}"
                compared += 1
    assert compared > 20 * COUNT
