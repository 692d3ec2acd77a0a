"""The Lomb-Scargle periodogram of an unevenly sampled light curve, and its strongest period."""

import math

import numpy as np

EXPECT = "parallel"


def kernel(t, flux, frequencies):
    y = flux - flux.mean()
    power = np.empty(len(frequencies))
    for k, frequency in enumerate(frequencies):
        w = 2 * math.pi * frequency
        tau = math.atan2(np.sin(2 * w * t).sum(), np.cos(2 * w * t).sum()) / (2 * w)
        c = np.cos(w * (t - tau))
        s = np.sin(w * (t - tau))
        power[k] = ((y @ c) ** 2 / (c @ c) + (y @ s) ** 2 / (s @ s)) / (2 * y.var())
    return power, 1 / frequencies[power.argmax()]


def calls(rng):
    t = np.sort(rng.uniform(0, 30, 150))
    yield t, 10 + np.sin(2 * np.pi * t / 2.7) + rng.normal(0, 0.2, t.size), np.linspace(0.05, 2, 200)
