"""The Mandelbrot set: complex numbers, a helper with an early return, and a returned array."""

import numpy as np

import polyacc


def escape_time(c, limit):
    z = 0j
    for step in range(limit):
        z = z * z + c
        if z.real**2 + z.imag**2 > 4:
            return step
    return limit


# The set's edge magnifies every rounding, so keep them all as CPython has them.
@polyacc.jit(exact=True)
def mandelbrot(xs, ys, limit):
    times = np.empty((len(ys), len(xs)), np.int32)
    for i, y in enumerate(ys):
        for j, x in enumerate(xs):
            times[i, j] = escape_time(complex(x, y), limit)
    return times


xs, ys = np.linspace(-2.1, 0.7, 78), np.linspace(-1.2, 1.2, 29)
for row in mandelbrot(xs, ys, 45):
    print("".join(" .:-=+*#%@"[time // 5] for time in row))
print(mandelbrot.verify(xs, ys, 45))
