"""Checks an argument against its C parameter, and gives the numbers or views that the IR takes."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from polyacc.frontend.c.datatypes import ArrayType, CType, StructType, innermost, scalars_in
from polyacc.frontend.c.interface import Parameter
from polyacc.frontend.c.statics import contents, field_of, is_wide, number_in, numpy_type
from polyacc.ir import Array, Expr, Type, Var, build
from polyacc.ir.evaluate import Values, evaluate

_WIDE_ITEM = np.dtype("V16")


def _describe(argument: Any) -> str:
    return f"an array of {argument.dtype}" if getattr(argument, "ndim", 0) else type(argument).__name__


def _number(name: str, type: Type, argument: Any) -> int | float:
    if isinstance(argument, np.ndarray) and is_wide(type) and argument.shape == (2,):
        return number_in(argument, type)
    if isinstance(argument, np.ndarray | np.generic) and argument.ndim == 0:
        argument = argument.item()
    if not isinstance(argument, numbers.Real if type.is_float else numbers.Integral):
        wanted = "a number" if type.is_float else "an integer"
        raise TypeError(f"argument `{name}` must be {wanted} ({type}), not {_describe(argument)}")
    if not type.is_float:
        if not type.min <= (value := int(cast(int, argument))) <= type.max:
            raise OverflowError(f"argument `{name}` is outside the range of {type}, {type.min} to {type.max}")
        return value
    try:
        with np.errstate(over="ignore"):
            rounded = float(numpy_type(type).type(float(argument)))
        if math.isinf(rounded) == math.isinf(argument):
            return rounded
    except OverflowError:
        pass
    raise OverflowError(f"argument `{name}` is outside the range of {type}")


def _field(name: str, type: CType, argument: Any, path: tuple[str, ...]) -> Any:
    """Of a struct that is given as a record, a mapping or a tuple."""
    for step in path:
        assert isinstance(type, StructType)
        names = [field.name for field in type.fields]
        if isinstance(argument, tuple | list) and len(argument) == len(names):
            argument = argument[names.index(step)]
        elif step in (
            argument
            if isinstance(argument, Mapping)
            else getattr(getattr(argument, "dtype", None), "names", None) or ()
        ):
            argument = argument[step]
        else:
            raise TypeError(f"argument `{name}` must be a record, a dict or a tuple of {', '.join(names)}")
        type = type.fields[names.index(step)].type
    return argument


def scalars_of(parameter: Parameter, argument: Any) -> dict[str, int | float]:
    return {
        part.name: _number(part.name, part.type, _field(parameter.name, parameter.type, argument, path))
        for path, part in parameter.parts.items()
    }


def boxed(parameter: Parameter, argument: Any) -> Any:
    """A number as an array without axes, such as a file-scope scalar that the function changes needs."""
    type = parameter.parts[()].type
    return contents(type, {(): build.const(_number(parameter.name, type, argument), type)})


def declared_extents(type: CType) -> list[Expr | None]:
    """None for one that the declaration leaves open."""
    return [type.extent, *declared_extents(type.element)] if isinstance(type, ArrayType) else []


def declared_shape(type: CType, scalars: Values) -> list[int | None]:
    return [max(evaluate(extent, scalars), 0) if extent else None for extent in declared_extents(type)]


def field_strides(parameter: Parameter, shape: Sequence[int]) -> dict[str, int]:
    """What the fields' views would supply, for an array of structs with this shape and C's layout."""
    record = np.zeros(1, numpy_type(innermost(parameter.type)))
    outer = [record.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    found = {}
    for path, array in parameter.parts.items():
        assert isinstance(array, Array)
        view = _field_view(record.reshape([1] * len(shape)), path, array)
        for stride, size in zip(array.strides, (*outer, *view.strides[len(shape) :]), strict=True):
            assert isinstance(stride, Var)
            found[stride.name] = size // array.type.size
    return found


def _numbers(name: str, type: Type, array: Any) -> Any:
    """The array with one item for each number."""
    if is_wide(type):
        if array.dtype == _WIDE_ITEM:
            return array
        if array.dtype in (np.uint64, np.int64) and array.shape[-1:] == (2,):
            return array.view(_WIDE_ITEM).reshape(array.shape[:-1])
        message = (
            f"argument `{name}` holds {type}, so it must be uint64 with a last axis of 2 (low word first)"
        )
        raise TypeError(f"{message}, not {array.dtype} of shape {array.shape}")
    if array.dtype != numpy_type(type) and array.dtype.newbyteorder("=") != numpy_type(type):
        raise TypeError(f"argument `{name}` must be an array of {type}, not of {array.dtype}")
    return array


def _records(name: str, type: StructType, array: Any) -> Any:
    """A plain array will do for structs whose fields all have its type, such as points."""
    dtype = numpy_type(type)
    if array.dtype.names is None:
        is_uniform = all(
            isinstance(part, Type) and numpy_type(part) == array.dtype for _, part in scalars_in(type)
        )
        if not is_uniform or array.size * array.dtype.itemsize % type.size:
            raise TypeError(f"argument `{name}` must be a structured array of {dtype}, not of {array.dtype}")
        is_last_axis = array.shape[-1:] == (type.size // array.dtype.itemsize,)
        return array.reshape(-1).view(dtype).reshape(array.shape[:-1] if is_last_axis else -1)
    return array


def _rows(name: str, array: Any, declared: list[int | None], is_flat: bool) -> Any:
    """The array in its declared shape, with as many rows as it fills."""
    inner = [extent for extent in declared[1:] if extent is not None]
    if len(inner) < len(declared) - 1:
        if array.ndim != len(declared):
            raise ValueError(f"argument `{name}` must have {len(declared)} dimensions, not {array.ndim}")
        return array
    if array.ndim == len(declared) and all(inner) and list(array.shape[1:]) != inner:
        rows = "".join(f"[{extent}]" for extent in inner)
        raise ValueError(
            f"argument `{name}` is declared with rows of {rows}, but has the shape {array.shape}"
        )
    flat, row = array.reshape(-1), math.prod(inner)
    if is_flat:
        return flat
    count = flat.size // row if row else 0
    if count * row != flat.size:
        if not isinstance(flat, np.ndarray):
            raise ValueError(f"argument `{name}` has {flat.size} elements, which is not whole rows of {row}")
        flat = flat[: count * row]
    return flat.reshape((count, *inner))


def views_of(parameter: Parameter, argument: Any, scalars: Values) -> dict[str, Any]:
    name, element = parameter.name, innermost(parameter.type)
    if isinstance(argument, np.ndarray):
        argument = np.asarray(argument)  # a subclass may reshape in ways of its own
    elif not getattr(argument, "__polyacc_device_array__", False):
        raise TypeError(
            f"argument `{name}` must be a NumPy array or a device array, not {_describe(argument)}"
        )
    if not getattr(argument, "geometry", argument).flags.c_contiguous:
        raise ValueError(f"argument `{name}` must be C-contiguous; np.ascontiguousarray makes a copy that is")
    declared = declared_shape(parameter.type, scalars)
    if isinstance(element, Type):
        return {name: _rows(name, _numbers(name, element, argument), declared, parameter.rank == 1)}
    assert isinstance(element, StructType)
    records = _rows(name, _records(name, element, argument), declared, parameter.rank == 1)
    return {
        part.name: _field_view(records, path, part)
        for path, part in parameter.parts.items()
        if isinstance(part, Array)
    }


def _field_view(records: Any, path: tuple[str, ...], array: Array) -> Any:
    try:
        view = field_of(records, path)
    except (ValueError, IndexError):
        raise TypeError(
            f"argument `{array.name}` is missing: the array has the type {records.dtype}"
        ) from None
    view = _numbers(array.name, array.type, view)
    inner = tuple(evaluate(extent, {}) for extent in array.shape[records.ndim :])
    if math.prod(view.shape[records.ndim :]) != math.prod(inner):
        raise TypeError(
            f"argument `{array.name}` must be a field of shape {inner}, not {view.shape[records.ndim :]}"
        )
    return view.reshape(records.shape + inner)
