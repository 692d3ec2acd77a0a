"""Objects whose values are known before the call, as NumPy arrays and as tables in the IR."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyacc.frontend.c import memory, objects
from polyacc.frontend.c.context import Context
from polyacc.frontend.c.datatypes import CType, StructType, extents, innermost
from polyacc.frontend.c.initializers import Entries, part_type
from polyacc.frontend.c.memory import Location
from polyacc.frontend.c.syntax import Unsupported
from polyacc.ir import Array, Const, Expr, Type, build

_WORD = 64


def is_wide(type: CType) -> bool:
    return isinstance(type, Type) and type.bits > _WORD


def numpy_type(type: CType) -> np.dtype[Any]:
    """An array type gives a subarray, and a 128-bit integer two words. What is no number is padding."""
    element = innermost(type)
    if isinstance(element, StructType):
        fields = [field for field in element.fields if isinstance(innermost(field.type), Type | StructType)]
        layout: Any = {
            "names": [field.name for field in fields],
            "formats": [numpy_type(field.type) for field in fields],
            "offsets": [field.offset for field in fields],
            "itemsize": element.size,
        }
        base = np.dtype(layout)
    elif element is Type.BF16:
        import ml_dtypes  # slow, and seldom needed

        base = np.dtype(ml_dtypes.bfloat16)
    elif isinstance(element, Type):
        base = np.dtype(np.uint64 if is_wide(element) else element.value)
    else:
        raise Unsupported("only numbers, and arrays and structs of them, can be kept between calls")
    shape = (*_constant_shape(type), *[2] * is_wide(element))
    return np.dtype((base, shape)) if shape else base


def _constant_shape(type: CType) -> tuple[int, ...]:
    sizes = extents(type)
    if not all(isinstance(size, Const) for size in sizes):
        raise Unsupported("the size of this array is not constant")
    return tuple(int(size.value) for size in sizes if isinstance(size, Const))


def is_constant(found: Entries) -> bool:
    return all(isinstance(value, Const) for value in found.values())


def contents(type: CType, found: Entries) -> NDArray[Any]:
    """The object that the entries describe, with zeros elsewhere."""
    whole = np.zeros(_constant_shape(type), numpy_type(innermost(type)))
    for path, value in found.items():
        if not isinstance(part_type(type, path), Type):
            continue
        if not isinstance(value, Const):
            raise Unsupported("this initializer is not a constant that polyacc can work out")
        view = whole
        for depth, step in enumerate(path):
            outer = part_type(type, path[:depth])
            view = view[outer.fields[step].name] if isinstance(outer, StructType) else view[step, ...]
        _store(view, value.value, part_type(type, path))
    return whole


def _store(view: NDArray[Any], number: float, type: CType) -> None:
    assert isinstance(type, Type)
    if is_wide(type):
        view[...] = [Type.U64.wrap(int(number) >> shift) for shift in (0, _WORD)]
    else:
        with np.errstate(over="ignore"):
            view[...] = type.wrap(int(number)) if type.is_integer else number


def number_in(view: NDArray[Any], type: Type) -> int | float:
    if is_wide(type):
        return type.wrap(int(view[0]) + (int(view[1]) << _WORD))
    return float(view) if type.is_float else int(view)


def field_of(array: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        array = array[name]
    return array


def table(cx: Context, key: str, name: str, type: CType, found: Entries) -> Location:
    whole = contents(type, found)

    def leaf(path: tuple[str, ...], scalar: Type, shape: tuple[Expr, ...]) -> Expr | Array:
        part = field_of(whole, path)
        if not shape:
            return build.const(number_in(part, scalar), scalar)
        return build.dense_array(cx.code.names.fresh(".".join((name, *path))), scalar, shape, part.tobytes())

    return memory.locate(objects.make_store(cx, key, type, leaf), type)
