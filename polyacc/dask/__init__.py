"""Compiled functions on Dask's chunked arrays. docs/dask.md describes it."""

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError("polyacc.dask needs Dask: pip install 'dask[array,distributed]'") from error

from polyacc.dask.blocks import map_blocks
from polyacc.dask.errors import NotSplittable

__all__ = ["NotSplittable", "map_blocks"]
