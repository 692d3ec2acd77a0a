"""The mass spectrum of oppositely charged muon pairs, from events of varying length."""

import math

import numpy as np

EXPECT = "parallel"
MUON = np.dtype([("pt", "f4"), ("eta", "f4"), ("phi", "f4"), ("charge", "i4")])


def is_good(muon):
    return muon["pt"] > 5 and abs(muon["eta"]) < 2.4


def kernel(muons, offsets, low, high, bins):
    spectrum = np.zeros(bins, dtype=np.int64)
    selected = 0
    for first, end in zip(offsets[:-1], offsets[1:]):
        assert first <= end, "the offsets must not decrease"
        found = False
        for i in range(first, end):
            for j in range(i + 1, end):
                a, b = muons[i], muons[j]
                if a["charge"] == b["charge"] or not (is_good(a) and is_good(b)):
                    continue
                opening = math.cosh(a["eta"] - b["eta"]) - math.cos(a["phi"] - b["phi"])
                mass = math.sqrt(2 * a["pt"] * b["pt"] * opening)
                if low <= mass < high:
                    spectrum[int((mass - low) / (high - low) * bins)] += 1
                    found = True
        selected += found
    return spectrum, selected


def calls(rng):
    offsets = np.concatenate([[0], np.cumsum(rng.poisson(2.5, 300))])
    muons = np.zeros(offsets[-1], MUON)
    muons["pt"] = rng.exponential(25, muons.size)
    muons["eta"] = rng.normal(0, 1.5, muons.size)
    muons["phi"] = rng.uniform(-np.pi, np.pi, muons.size)
    muons["charge"] = rng.choice([-1, 1], muons.size)
    yield muons, offsets, 10.0, 130.0, 24
