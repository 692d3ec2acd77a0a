"""Specialises a function for how its arrays lie in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from polyacc.ir import Array, Const, Function, Op, Var, build, walk
from polyacc.normalize.witness import Witness


def specialize_layouts(function: Function, same: Mapping[str, str], witness: Witness) -> Function:
    """Makes one array of those that are the same view, and a constant of each array's unit stride."""
    by_name = {array.name: _with_unit_stride(array, witness) for array in function.arrays}
    arrays = {array: by_name[same.get(array.name, array.name)] for array in function.arrays}
    body = walk.rewrite_statements(function.body, lambda stmt: [walk.replace_arrays(stmt, arrays)])
    return replace(function, body=body)


def _with_unit_stride(array: Array, witness: Witness) -> Array:
    """Where the last axis is fixed, as that of a complex number's parts is, it counts as one element."""
    one = build.const(1)
    unit = array.shape[-1] if array.strides[-1:] == (one,) and isinstance(array.shape[-1], Const) else one
    for axis, stride in reversed(list(enumerate(array.strides))):
        if isinstance(stride, Var) and witness.assume(
            build.apply(Op.EQ, stride, unit), "these axes are contiguous"
        ):
            return replace(array, strides=(*array.strides[:axis], unit, *array.strides[axis + 1 :]))
    return array
