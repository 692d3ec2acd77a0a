"""Functions of NumPy that are simplest in terms of the others. They are inlined like the user's own."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    signal, weights = np.asarray(a), np.asarray(v)
    (n,), (m,) = signal.shape, weights.shape
    if n == 0 or m == 0 or mode not in ("full", "same", "valid"):
        raise ValueError("convolve() needs two arrays with elements, and the mode 'full', 'same' or 'valid'")
    dropped = 0 if mode == "full" else (min(n, m) - 1) * (1 if mode == "same" else 2)
    result = np.zeros(n + m - 1 - dropped, np.result_type(signal, weights))
    for i in range(len(result)):
        at = i + dropped // 2
        for j in range(max(0, at - n + 1), min(m, at + 1)):
            result[i] += signal[at - j] * weights[j]
    return result


def _trapezoid(y: Any, x: Any = None, dx: float = 1.0) -> Any:
    heights = np.asarray(y)
    return ((dx if x is None else np.diff(x)) * (heights[..., 1:] + heights[..., :-1]) / 2.0).sum(-1)


def _polyval(p: Any, x: Any) -> Any:
    coefficients, points = np.asarray(p), np.asarray(x)
    value = np.zeros_like(points, np.result_type(coefficients, points)) + 0
    for coefficient in coefficients:
        value = value * points + coefficient
    return value


def _nan_to_num(x: Any, *, nan: float = 0.0) -> Any:
    values = np.asarray(x)
    if values.dtype.kind != "f":
        return values.copy() if values.ndim else values
    largest = np.finfo(values.dtype).max
    return np.where(np.isnan(values), values.dtype.type(nan), np.clip(values, -largest, largest))


def _array_equal(a1: Any, a2: Any) -> bool:
    return np.shape(a1) == np.shape(a2) and bool(np.all(np.equal(a1, a2)))


def _sinc(x: Any) -> Any:
    angle = np.multiply(np.pi, x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)


def _histogram(a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> Any:
    values = np.asarray(a).flatten()
    edges = _even_edges(values, bins, range) if np.ndim(bins) == 0 else np.asarray(bins)
    if np.any(edges[:-1] > edges[1:]) or (weights is not None and np.shape(weights) != np.shape(a)):
        raise ValueError("histogram() needs edges that rise, and a weight for each value")
    terms = np.ones(len(values), np.int64) if weights is None else np.asarray(weights).flatten()
    counts = np.zeros(len(edges) - 1, terms.dtype)
    for value, term in zip(values, terms):  # noqa: B905 (the shapes are equal)
        if len(counts) > 0 and edges[0] <= value <= edges[-1]:
            counts[np.searchsorted(edges[1:-1], value, "right")] += term
    return counts, edges


def _even_edges(values: Any, bins: int, limits: Any) -> Any:
    type = values.dtype if values.dtype.kind == "f" else np.float64
    if limits is not None:
        low, high = limits[0] + 0.0, limits[1] + 0.0
    else:
        low = np.array(values.min() if len(values) else 0, type)
        high = np.array(values.max() if len(values) else 1, type)
    if bins < 1 or not -np.inf < low <= high < np.inf:
        raise ValueError("histogram() needs a bin, and a finite range that rises")
    if low == high:
        low, high = low - 0.5, high + 0.5
    return np.linspace(low, high, bins + 1, dtype=np.result_type(low, high, type))


def _sort(a: Any) -> Any:
    """Along the last axis."""
    result = np.array(a)
    if result.ndim == 1:
        _heapsort(result)
    else:
        for at in np.ndindex(result.shape[:-1]):
            _heapsort(result[at])
    return result


def _heapsort(row: Any) -> None:
    start, end = len(row) // 2, len(row)
    while end > 1:
        if start > 0:
            start -= 1
        else:
            end -= 1
            row[0], row[end] = row[end], row[0]
        parent = start
        while 2 * parent + 1 < end:
            child = 2 * parent + 1
            if child + 1 < end and _precedes(row[child], row[child + 1]):
                child += 1
            if not _precedes(row[parent], row[child]):
                break
            row[parent], row[child] = row[child], row[parent]
            parent = child


def _precedes(x: Any, y: Any) -> Any:
    """NaN comes last."""
    return x < y or (np.isnan(y) and not np.isnan(x))


def _median(a: Any) -> Any:
    """Of all elements."""
    ordered = _sort(np.asarray(a).flatten())
    count = len(ordered)
    if count > 0 and np.isnan(ordered[-1]):
        return ordered[-1:].mean()
    return ordered[max(count - 1, 0) // 2 : count // 2 + 1].mean()


STAND_INS: tuple[tuple[object, Callable[..., Any]], ...] = (
    (np.convolve, _convolve),
    (np.trapezoid, _trapezoid),
    (np.polyval, _polyval),
    (np.nan_to_num, _nan_to_num),
    (np.array_equal, _array_equal),
    (np.sinc, _sinc),
    (np.histogram, _histogram),
    (np.sort, _sort),
    (np.median, _median),
)
