"""What a call does with the real arrays that come back, where the function returns another sort or shape."""

from __future__ import annotations

from typing import Any

import numpy as np


def as_complex(pairs: Any) -> Any:
    """The same memory, of a NumPy or a device array whose last axis has the two parts."""
    dtype = np.dtype(f"{pairs.dtype.byteorder}c{2 * pairs.dtype.itemsize}")
    return pairs.view(dtype).reshape(pairs.shape[:-1])


def reshaped(array: Any, *shape: int) -> Any:
    try:
        return array.reshape(shape)
    except ValueError:  # A device array does not copy itself.
        return np.asarray(array).reshape(shape)


def packed(array: Any, *shape: int) -> Any:
    """As `ravel` does, it copies an array with gaps or in another order. That happens on the host."""
    is_packed = getattr(array, "geometry", array).flags.c_contiguous
    return (array if is_packed else np.array(array, order="C")).reshape(shape)


def as_records(dtype: np.dtype[Any], rank: int, *fields: Any) -> Any:
    """A copy on the host."""
    records = np.zeros(np.shape(fields[0])[:rank], dtype)
    for name, field in zip(dtype.names or (), fields, strict=True):
        records[name] = field
    return records if rank else records[()]
