"""Returned arrays, complex numbers and records through the whole compiler."""

import numpy as np
import pytest

import polyacc


def spectrum(z, labels):
    totals = np.zeros(labels.max() + 1, z.dtype)
    for label, value in zip(labels, z, strict=True):
        totals[label] += value * 2j
    return totals, z, max(abs(value) for value in z)


def drift(p, dt):
    for one in p:
        one["at"] += dt * one["speed"]
    return p[1:]


@pytest.mark.parametrize("target", ["sim", "cpu"])
def test_a_complex_result_of_a_size_that_the_data_gives(target):
    compiled = polyacc.jit(spectrum, target=target, strict=True, _checked=target == "sim")
    z = np.arange(50) * (1 - 1j)
    for bins in (7, 7, 30):
        compiled.verify(z, np.arange(50) % bins)
    totals, _, _ = compiled(polyacc.to_device(z), polyacc.to_device(np.zeros(50, int)))
    assert totals.numpy().tolist() == [z.sum() * 2j]


@pytest.mark.parametrize("align", [False, True])
def test_only_the_fields_in_use_travel(align):
    p = np.ones(
        40, np.dtype([("tag", "u1"), ("at", "f8", 3), ("speed", "f4", 3), ("spare", "f8")], align=align)
    )
    compiled = polyacc.jit(drift, target="sim", strict=True, _checked=True)
    compiled.verify(p, 0.5)
    assert compiled.profile(p, 0.5).transfer_bytes == 2 * p["at"].nbytes + p["speed"].nbytes
    assert compiled(polyacc.to_device(p), 1.0).numpy()["at"].tolist() == [[2.5] * 3] * 39


def identity(z, p):
    z[0] = p[0]["x"]
    return z, p, p[1:], z[1:]


def test_warm_calls_return_their_own_arguments():
    compiled = polyacc.jit(identity, target="cpu")
    for value in range(6):
        z, p = np.zeros(3, complex), np.full(3, value, [("x", "f8"), ("y", "f8")])
        same_z, same_p, rest_of_p, rest_of_z = compiled(z, p)
        assert (same_z is z, same_p is p, z[0]) == (True, True, value)
        assert np.shares_memory(rest_of_p, p)
        assert np.shares_memory(rest_of_z, z)
