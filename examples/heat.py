"""Heat spreading through a plate, as plain loops. It runs on a GPU if that pays, else on the CPU."""

import numpy as np

import polyacc


@polyacc.jit
def diffuse(u, v, steps):
    n, m = u.shape
    for _ in range(steps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                v[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                u[i, j] = 0.25 * (v[i - 1, j] + v[i + 1, j] + v[i, j - 1] + v[i, j + 1])


def plate(size):
    u = np.zeros((size, size))
    u[0] = 100.0
    return u, u.copy()


print(diffuse.explain(*plate(1000), 200), end="\n\n")
print(diffuse.verify(*plate(30), 10), end="\n\n")
print(diffuse.profile(*plate(1000), 200))
