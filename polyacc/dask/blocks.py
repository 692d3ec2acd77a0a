"""`map_blocks`: the graph that calls a function on each block and its halo."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np

from polyacc.api import jit
from polyacc.dask.plans import Axes, Form, Plan, Result, plan
from polyacc.dispatch import JitFunction


def map_blocks(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What `function(*args, **kwargs)` would make of the whole arrays, as Dask arrays.

    It gives the arrays that the function returns, or else the new contents of the arguments that it writes:
    one array, or a tuple of several. The arguments themselves never change. It raises NotSplittable, with the
    reason, unless it can prove that a halo around each chunk is enough.
    """
    compiled = function if isinstance(function, JitFunction) else jit(function)
    compiled.source.in_order((*compiled._bound, *args), kwargs)  # for its errors
    form = Form(tuple(compiled.source.argument_names()[len(compiled._bound) :][: len(args)]))
    arguments = {**dict(zip(form.positional, args, strict=True)), **kwargs}
    chosen = plan(compiled, form, arguments)
    blocks = _blocks(compiled, form, arguments, chosen)
    results = [_gathered(blocks, at, result, chosen) for at, result in enumerate(chosen.results)]
    return tuple(results) if chosen.is_tuple else results[0]


@dataclass(frozen=True)
class _Task:
    """One copy of it serves all the blocks that a worker takes."""

    function: JitFunction
    form: Form
    plan: Plan
    #: The arguments that are the same for every block, and the names of the others.
    common: Mapping[str, Any]
    varying: tuple[str, ...]

    def run(self, *blocks: Any) -> tuple[Any, ...]:
        """Takes a block of each varying argument, and then the number of each dimension's window."""
        chosen, count = self.plan, len(self.varying)
        windows = [each[int(number[0])] for each, number in zip(chosen.windows, blocks[count:], strict=True)]
        arguments = dict(self.common)
        for name, block in zip(self.varying, blocks, strict=False):
            if type(block) is np.ma.MaskedArray:
                raise TypeError(
                    f"`{name}` is a masked array, whose mask {self.function.__name__} would ignore"
                )
            arguments[name] = np.array(block, order="C", copy=name in chosen.written or None)
        for name, (number, excess) in chosen.lengths.items():
            arguments[name] = type(arguments[name])(windows[number].stop - windows[number].start + excess)
        if not chosen.holds_for(self.form.bind(self.function, arguments)):
            raise RuntimeError(
                f"{self.function.__name__} is not the function that map_blocks analysed: a global, attribute "
                "or helper has changed since or differs on this worker, or a block is unlike its array"
            )
        args, kwargs = self.form.split(arguments)
        value = self.function(*args, **kwargs)
        returned = iter(value if isinstance(value, tuple) else [value])
        kept = []
        for result in chosen.results:
            whole = arguments[result.argument] if result.argument else next(returned)
            parts = {axis: windows[number].kept for axis, (number, _) in result.axes.items()}
            kept.append(whole[(*(parts.get(axis, slice(None)) for axis in range(whole.ndim)), ...)])
        return tuple(kept)


def _blocks(function: JitFunction, form: Form, arguments: Mapping[str, Any], chosen: Plan) -> da.Array:
    """It has an axis for each dimension, and each of its blocks is a tuple of the results' blocks."""
    varying = tuple(
        name
        for name, value in arguments.items()
        if isinstance(value, da.Array) or name in chosen.written or chosen.arrays.get(name)
    )
    common = {name: value for name, value in arguments.items() if name not in varying}
    task = dask.delayed(_Task(function, form, chosen, common, varying), traverse=False)
    operands: list[Any] = [task, None]
    for name in varying:
        array, axes = da.asarray(arguments[name]), chosen.arrays.get(name, {})
        operands += _overlapped(array, axes, chosen), _labels(name, array.ndim, axes)
    for number, windows in enumerate(chosen.windows):
        operands += da.arange(len(windows), chunks=1), (f"{number}",)
    labels = tuple(map(str, range(len(chosen.windows))))
    return da.blockwise(
        _Task.run,
        labels,
        *operands,
        adjust_chunks=dict.fromkeys(labels, 1),
        align_arrays=False,
        concatenate=True,
        meta=np.empty((0,) * len(labels), object),
        token=function.__name__,
    )


def _labels(name: str, rank: int, axes: Axes) -> tuple[str, ...]:
    return tuple(str(axes[axis][0]) if axis in axes else f"{name}.{axis}" for axis in range(rank))


def _overlapped(array: da.Array, axes: Axes, chosen: Plan) -> da.Array:
    """Each of its chunks is a window."""
    array = array.rechunk({axis: -1 for axis in range(array.ndim) if axis not in axes})
    for axis, (number, excess) in axes.items():
        before = (slice(None),) * axis
        pieces = (array[(*before, slice(each.start, each.stop + excess))] for each in chosen.windows[number])
        array = da.concatenate([piece.rechunk({axis: -1}) for piece in pieces], axis)
    return array


def _gathered(blocks: da.Array, at: int, result: Result, chosen: Plan) -> da.Array:
    labels = _labels("result", len(result.shape), result.axes)
    chunks = {}
    for axis, (number, _) in result.axes.items():
        starts = [window.start + window.kept.start for window in chosen.windows[number]]
        chunks[labels[axis]] = tuple(np.diff([*starts, result.shape[axis]]).tolist())
    return da.blockwise(
        operator.getitem,
        labels,
        *(blocks, tuple(map(str, range(blocks.ndim))), at, None),
        new_axes={
            label: extent for label, extent in zip(labels, result.shape, strict=True) if label not in chunks
        },
        adjust_chunks=chunks,
        align_arrays=False,
        meta=np.empty((0,) * len(labels), result.dtype),
    )
