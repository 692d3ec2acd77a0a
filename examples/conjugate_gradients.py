"""A sparse solver: a loop over CSR rows among NumPy expressions, inside a loop that runs to convergence."""

import numpy as np

import polyacc


def product(starts, columns, values, x):
    y = np.zeros_like(x)
    for row in range(len(x)):
        for at in range(starts[row], starts[row + 1]):
            y[row] += values[at] * x[columns[at]]
    return y


@polyacc.jit
def solve(starts, columns, values, b, tolerance=1e-12):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    residual = r @ r
    while residual > tolerance**2:
        q = product(starts, columns, values, p)
        alpha = residual / (p @ q)
        x += alpha * p
        r -= alpha * q
        previous, residual = residual, r @ r
        p = r + residual / previous * p
    return x


def ring(n):
    """Each unknown is coupled to its two neighbours."""
    columns = (np.arange(n)[:, None] + [-1, 0, 1]) % n
    return 3 * np.arange(n + 1), columns.ravel(), np.tile([-1.0, 3.0, -1.0], n), np.cos(np.arange(n) ** 2)


print(solve.explain(*ring(1_000_000)), end="\n\n")
print(solve.verify(*ring(200)))
