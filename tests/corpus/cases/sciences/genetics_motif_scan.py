"""Scores reads against a position weight matrix on both strands, and counts their k-mers."""

import numpy as np

EXPECT = "parallel"
UNKNOWN = 4


def score(window, weights):
    total = 0.0
    for position, base in enumerate(window):
        if base == UNKNOWN:
            return -np.inf
        total += weights[position, base]
    return total


def kernel(reads, lengths, weights, k=3):
    width = weights.shape[0]
    reverse = weights[::-1, ::-1]
    best = np.full(len(reads), -np.inf)
    where = np.full(len(reads), -1, dtype=np.int32)
    spectrum = np.zeros(4**k, dtype=np.int64)
    for r, (read, length) in enumerate(zip(reads, lengths)):
        for start in range(length - width + 1):
            window = read[start : start + width]
            value = max(score(window, weights), score(window, reverse))
            if value > best[r]:
                best[r] = value
                where[r] = start
        for start in range(length - k + 1):
            code = 0
            for base in read[start : start + k]:
                if base == UNKNOWN:
                    break
                code = code * 4 + int(base)
            else:
                spectrum[code] += 1
    return best, where, spectrum


def calls(rng):
    reads = rng.choice(5, (90, 40), p=[0.24, 0.24, 0.24, 0.24, 0.04]).astype(np.uint8)
    yield reads, rng.integers(2, 41, len(reads)), rng.normal(size=(6, 4))
