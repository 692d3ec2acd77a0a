"""The functions that the records beside this file were made for. Their text is part of a record's name."""

from collections import namedtuple

import numpy as np

WEIGHTS = np.ones(3)
Mesh = namedtuple("Mesh", "volumes unread count")


def tap(x, i, k):
    return WEIGHTS[k] * x[i + k]


def smooth(gain, x, out):
    peak = 0.0
    for i in range(len(x) - 2):
        total = 0
        for k in range(len(WEIGHTS)):
            total += tap(x, i, k)
        out[i] = gain * total
        if total > peak:
            peak = total
    return peak


class Model:
    def __init__(self):
        self.state, self.rate = np.ones(1000), 0.5

    def decay(self, mesh, out):
        for i in range(mesh.count):
            self.state[i] *= self.rate
            out[i] = self.state[i] / mesh.volumes[i]


def calls():
    """Each function that has records, with its arguments."""
    ones = np.ones(1000)
    yield smooth, (2.0, ones, ones.copy())
    yield Model.decay, (Model(), Mesh(ones, np.ones(5), 1000), ones.copy())
