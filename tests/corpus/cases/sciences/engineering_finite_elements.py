"""Heat in a triangulated plate: assembles linear elements, and solves by conjugate gradients."""

import numpy as np

EXPECT = "parallel"


def kernel(nodes, triangles, fixed, source):
    n = nodes.shape[0]
    stiffness = np.zeros((n, n))
    load = np.zeros(n)
    for triangle in triangles:
        x, y = nodes[triangle, 0], nodes[triangle, 1]
        b = np.array([y[1] - y[2], y[2] - y[0], y[0] - y[1]])
        c = np.array([x[2] - x[1], x[0] - x[2], x[1] - x[0]])
        area = 0.5 * abs(b[0] * c[1] - b[1] * c[0])
        local = (np.outer(b, b) + np.outer(c, c)) / (4 * area)
        for p in range(3):
            load[triangle[p]] += source * area / 3
            for q in range(3):
                stiffness[triangle[p], triangle[q]] += local[p, q]
    stiffness[fixed, :] = 0.0
    stiffness[:, fixed] = 0.0
    load[fixed] = 0.0

    u = np.zeros(n)
    r = load.copy()
    p = r.copy()
    residual = r @ r
    for _ in range(n):
        product = stiffness @ p
        alpha = residual / (p @ product)
        u += alpha * p
        r -= alpha * product
        previous, residual = residual, r @ r
        if np.sqrt(residual) < 1e-13:
            break
        p = r + residual / previous * p
    return u


def calls(rng):
    side = 8
    grid = np.array(list(np.ndindex(side, side)), dtype=float)
    fixed = ((grid == 0) | (grid == side - 1)).any(axis=1)
    corners = [i * side + j for i, j in np.ndindex(side - 1, side - 1)]
    triangles = [[k, k + far, k + side + 1] for k in corners for far in (1, side)]
    yield grid + rng.uniform(-0.15, 0.15, grid.shape), np.array(triangles), fixed, 2.0
