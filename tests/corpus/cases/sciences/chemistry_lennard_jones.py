"""Molecular dynamics: velocity Verlet steps of a Lennard-Jones fluid in a periodic box."""

import numpy as np

EXPECT = "parallel"


def forces(pos, box, cutoff=2.5):
    n = len(pos)
    f = np.zeros_like(pos)
    energy = 0.0
    for i in range(n):
        for j in range(n):
            if i == j:
                continue
            d = pos[i] - pos[j]
            d -= box * np.round(d / box)
            r2 = np.dot(d, d)
            if r2 < cutoff**2:
                inv6 = 1.0 / r2**3
                f[i] += 24 * inv6 * (2 * inv6 - 1) / r2 * d
                energy += 2 * inv6 * (inv6 - 1)
    return f, energy


def kernel(pos, vel, box, dt, steps):
    f, energy = forces(pos, box)
    for _ in range(steps):
        vel += 0.5 * dt * f
        pos += dt * vel
        pos %= box
        f, energy = forces(pos, box)
        vel += 0.5 * dt * f
    return energy + 0.5 * np.sum(vel**2)


def calls(rng):
    lattice = 1.2 * np.array(list(np.ndindex(4, 4, 4)), dtype=float) + 0.6
    yield lattice + rng.normal(0, 0.03, lattice.shape), rng.normal(0, 0.5, lattice.shape), 4.8, 0.002, 2
