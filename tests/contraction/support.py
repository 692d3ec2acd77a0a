import functools

import numpy as np

import polyacc


@functools.cache
def simulated(function, arch="sm_90", tile=None):
    """With tiny tiles, unless a real one is named."""
    pin = {"contraction.tile": tile} if tile else None
    return polyacc.jit(function, target="sim", _checked=True, pin=pin, _tiny_tiles=not tile, _arch=arch)


def small_integers(*shapes, dtype=np.float64):
    """Sums of their products are exact in any order, so results can be compared for equality."""
    rng = np.random.default_rng(len(shapes))
    return [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]


def matrices(rows, columns, terms, dtype=np.float64, result=None):
    return *small_integers((rows, terms), (terms, columns), dtype=dtype), *small_integers(
        (rows, columns), dtype=result or dtype
    )


def kernels_of(function, *args):
    return function.explain(*args).to_dict()["kernels"]


def notes_of(function, *args):
    """What `explain` says of the one contraction."""
    (kernel,) = (each for each in kernels_of(function, *args) if each["strategy"] == "contraction")
    return "; ".join(kernel["notes"])


def assert_multiplies(function, A, B, C, accumulates=True):
    expected = A.astype(np.float64) @ B.astype(np.float64) + C * accumulates
    function(A, B, C)
    np.testing.assert_array_equal(C, expected)
