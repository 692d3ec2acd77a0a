"""Calls a C function on NumPy arrays. No C compiler is needed."""

from pathlib import Path

import numpy as np

import polyacc

outer = polyacc.load(Path(__file__).with_name("outer.c")).outer

x, y = np.arange(300, dtype=np.float32), np.arange(200, dtype=np.float32)
a = np.zeros((300, 200), np.float32)
outer(300, 200, 2.0, x, y, a)
assert (a == 2 * np.outer(x, y)).all()

print(outer.explain(300, 200, 2.0, x, y, a), end="\n\n")
print(outer.verify(300, 200, 2.0, x, y, a))
