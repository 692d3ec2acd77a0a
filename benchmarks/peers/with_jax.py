"""The best rewrites in JAX, whose loops run without Python. A docstring names each method."""

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from benchmarks.kernels.definition import Array
from benchmarks.peers.with_numpy import implicit_inverse

jax.config.update("jax_enable_x64", True)

_BUCKETS = 8

fetch = np.asarray
wait = jax.block_until_ready


def load(array: Array, target: str) -> Array:
    return wait(jax.device_put(array, jax.devices(target)[0]))


def _jit(*constants: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return functools.partial(jax.jit, static_argnames=constants)


@_jit("steps")
def jacobi_1d(steps: int, A: Array, B: Array) -> Array:
    """jax fori_loop, unrolled 50 times"""

    def sweep(old: Array, new: Array) -> Array:
        return new.at[1:-1].set((old[:-2] + old[1:-1] + old[2:]) * (1 / 3))

    def step(_: int, arrays: Any) -> Any:
        B = sweep(*arrays)
        return sweep(B, arrays[0]), B

    return lax.fori_loop(0, steps, step, (A, B), unroll=50)


@_jit("steps", "r")
def adi(steps: int, r: float, U: Array, V: Array, *_: Array) -> Array:
    """jax dense inverse, products (another method)"""
    inverse = implicit_inverse(r, len(U) - 2)

    def half_step(old: Array, new: Array) -> Array:
        known = r * (old[:-2, 1:-1] + old[2:, 1:-1]) + (1 - 2 * r) * old[1:-1, 1:-1]
        known = known.at[:, 0].add(r * new[1:-1, 0]).at[:, -1].add(r * new[1:-1, -1])
        return new.at[1:-1, 1:-1].set(known @ inverse)

    return lax.fori_loop(0, steps, lambda _, U: half_step(half_step(U.T, V.T).T, U), U)


@_jit("steps")
def seidel_2d(steps: int, A: Array) -> Array:
    """jax masked wavefront along 4t + 2i + j"""
    inner = len(A) - 2
    i, j = jnp.ogrid[:inner, :inner]

    def wave(number: Array, A: Array) -> Array:
        quadrupled_step = number - 2 * i - j
        is_due = (quadrupled_step % 4 == 0) & (quadrupled_step >= 0) & (quadrupled_step < 4 * steps)
        total = sum(A[di : di + inner, dj : dj + inner] for di in range(3) for dj in range(3))
        return A.at[1:-1, 1:-1].set(jnp.where(is_due, total / 9, A[1:-1, 1:-1]))

    return lax.fori_loop(0, 4 * steps + 3 * inner, wave, A)


@_jit()
def floyd_warshall(D: Array) -> Array:
    """jax fori_loop, unrolled 8 times"""
    return lax.fori_loop(0, len(D), lambda k, D: jnp.minimum(D, D[:, k][:, None] + D[k]), D, unroll=8)


@_jit()
def nussinov(bases: Array, pairs: Array) -> Array:
    """jax masked diagonals, in 8 shapes"""
    n = len(bases)
    padded = jnp.pad(bases, (0, n))

    def diagonal(rows: int, width: int, d: Array, tables: Any) -> Any:
        """The stretches i..i+d are in row d by where they start, and in row n - d by where they end."""
        by_start, by_end = tables
        split = (by_start[:rows, :width] + lax.dynamic_slice(by_end, (n - d + 1, d), (rows, width))).max(0)
        is_pair = bases[:width] + lax.dynamic_slice(padded, (d,), (width,)) == 3
        best = jnp.maximum(split, by_start[d - 2][1 : width + 1] + is_pair)
        best = jnp.where(jnp.arange(width) < n - d, best, 0)[None]
        return (
            lax.dynamic_update_slice(by_start, best, (d, 0)),
            lax.dynamic_update_slice(by_end, best, (n - d, d)),
        )

    tables = pairs, jnp.zeros((2 * n, 2 * n), pairs.dtype)
    edges = sorted({2 + max(n - 2, 0) * bucket // _BUCKETS for bucket in range(_BUCKETS + 1)})
    for low, high in itertools.pairwise(edges):
        tables = lax.fori_loop(low, high, functools.partial(diagonal, high, n - low), tables)
    i, j = jnp.ogrid[:n, :n]
    return tables[0][jnp.maximum(j - i, 0), i]
