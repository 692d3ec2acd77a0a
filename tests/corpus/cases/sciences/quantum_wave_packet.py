"""A wave packet on a ring, stepped by Runge-Kutta, with its norm and mean position at each step."""

import numpy as np

EXPECT = "parallel"


def derivative(psi, potential, dx):
    laplacian = (np.roll(psi, 1) - 2 * psi + np.roll(psi, -1)) / dx**2
    return -1j * (-0.5 * laplacian + potential * psi)


def kernel(x, potential, momentum, dt, steps):
    dx = x[1] - x[0]
    psi = np.exp(-(x**2) / 2 + 1j * momentum * x)
    psi /= np.sqrt(np.sum(np.abs(psi) ** 2) * dx)
    centre = np.empty(steps)
    for step in range(steps):
        k1 = derivative(psi, potential, dx)
        k2 = derivative(psi + 0.5 * dt * k1, potential, dx)
        psi = psi + dt * k2
        centre[step] = (psi.conj() * x * psi).real.sum() * dx
    return psi, centre


def calls(rng):
    x = np.linspace(-8, 8, 200)
    yield x, 0.5 * x**2, 1.5, 1e-4, 6
