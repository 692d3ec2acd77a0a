"""Leaky integrate-and-fire neurons with sparse synapses, as a method of the network."""

from dataclasses import dataclass

import numpy as np

EXPECT = "parallel"


@dataclass
class Network:
    first_synapse: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    tau: float = 20.0
    threshold: float = 1.0
    refractory_steps: int = 3

    def leak(self, v, drive, dt):
        return v + dt * (drive - v) / self.tau


def kernel(net, v, drive, steps, dt=1.0):
    n = v.size
    waiting = np.zeros(n, dtype=np.int32)
    raster = np.zeros((steps, n), dtype=np.bool_)
    for step in range(steps):
        active = waiting == 0
        v[:] = np.where(active, net.leak(v, drive, dt), 0.0)
        waiting[~active] -= 1
        fired = v >= net.threshold
        raster[step] = fired
        v[fired] = 0.0
        waiting[fired] = net.refractory_steps
        for source in range(n):
            if fired[source]:
                for s in range(net.first_synapse[source], net.first_synapse[source + 1]):
                    v[net.targets[s]] += net.weights[s]
    return raster, raster.sum(axis=0) / (steps * dt)


def calls(rng):
    n = 120
    first = np.concatenate([[0], np.cumsum(rng.integers(0, 12, n))])
    net = Network(first, rng.integers(0, n, first[-1]), rng.normal(0.02, 0.05, first[-1]))
    yield net, rng.random(n), rng.uniform(1, 4, n), 12
