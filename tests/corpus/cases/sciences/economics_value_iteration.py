"""A household's savings problem, solved by value iteration until it converges."""

from collections import namedtuple

import numpy as np

EXPECT = "parallel"
Model = namedtuple("Model", "assets incomes transition beta rate")


def utility(consumption, aversion=2.0):
    return consumption ** (1 - aversion) / (1 - aversion)


def kernel(model, tolerance, most_sweeps):
    value = np.zeros((len(model.assets), len(model.incomes)))
    policy = np.zeros(value.shape, dtype=np.int64)
    error, sweeps = np.inf, 0
    while error > tolerance and sweeps < most_sweeps:
        expected = value @ model.transition.T
        updated = np.empty_like(value)
        for i, wealth in enumerate(model.assets):
            for j, income in enumerate(model.incomes):
                best = -np.inf
                for choice, saved in enumerate(model.assets):
                    consumption = (1 + model.rate) * wealth + income - saved
                    if consumption <= 0:
                        break
                    candidate = utility(consumption) + model.beta * expected[choice, j]
                    if candidate > best:
                        best, policy[i, j] = candidate, choice
                updated[i, j] = best
        error = np.abs(updated - value).max()
        value = updated
        sweeps += 1
    return value, policy, sweeps


def calls(rng):
    transition = rng.dirichlet(np.ones(3), 3)
    yield Model(np.linspace(0, 8, 40), np.array([0.5, 1.0, 1.7]), transition, 0.6, 0.03), 1e-3, 50
