"""Structured arrays and their records. Each field is an array of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyacc.frontend.python import elements, views
from polyacc.frontend.python.arrays import indexing, storage
from polyacc.frontend.python.arrays.sizes import Shape
from polyacc.frontend.python.compound import complexes
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.values import (
    ELLIPSIS,
    Complex,
    Refusal,
    Site,
    Static,
    Structured,
    Value,
    View,
    describe,
    is_list,
    known,
    map_leaves,
)
from polyacc.frontend.python.variables import leaves, settle
from polyacc.ir import Type, build


def shape_of(records: Structured) -> Shape:
    return next((leaf.shape[: records.rank] for leaf in leaves(records) if isinstance(leaf, View)), ())


def allocate(cx: Context, site: Site, dtype: np.dtype[Any], shape: Shape) -> Structured:
    def make(route: elements.Route, type: Type, inner: tuple[int, ...]) -> View:
        name = ".".join([cx.name_of_result, *filter(None, route)])
        return storage.allocate(cx, site, name, type, (*shape, *map(build.const, inner)))

    records = elements.array_of(dtype, len(shape), make)
    if not isinstance(records, Structured) or any(isinstance(leaf, Static) for leaf in leaves(records)):
        raise Refusal(f"{dtype} as a dtype is not supported")
    return records


def _number_of_field(records: Structured, key: Value) -> int | None:
    names = records.dtype.names or ()
    if isinstance(key, Static) and isinstance(key.value, str):
        if key.value not in names:
            raise Refusal(f"there is no field {key.value!r}", f"the fields are {', '.join(names)}")
        return names.index(key.value)
    if records.rank:
        return None
    if not isinstance(number := known(key), int) or not -len(names) <= number < len(names):
        raise Refusal("a record's subscript must be the name of a field, or its number as a constant")
    return number


def _place(cx: Context, site: Site, records: Structured, key: Value) -> Value:
    """What the key selects, as views even of single numbers."""
    if (number := _number_of_field(records, key)) is not None:
        field = records.fields[number]
        if isinstance(field, Static):
            raise Refusal(f"a field of type {field.value} is not supported")
        return field
    keys = _for_fields(records, settle(cx, site, key, "index"))

    def select(leaf: Value) -> Value:
        if not isinstance(leaf, View):
            return leaf
        if indexing.is_basic(keys):
            return indexing.basic_view(cx, site, leaf, keys)
        return storage.materialise(cx, site, indexing.read(cx, site, leaf, keys))

    selected = map_leaves(records, select)
    old, new = (
        next((len(leaf.axes) for leaf in leaves(one) if isinstance(leaf, View)), 0)
        for one in (records, selected)
    )
    return _with_more_axes(selected, new - old)


def _for_fields(records: Structured, key: Value) -> tuple[Value, ...]:
    """A key that leaves a field's own axes alone."""
    keys = indexing.by_axis(key)
    spare = records.rank - sum(map(indexing.rank_of, keys))
    if spare < 0:
        raise Refusal(f"too many subscripts for a structured array of {records.rank} dimension(s)")
    return tuple(one for item in keys for one in ([views.WHOLE_AXIS] * spare if item == ELLIPSIS else [item]))


def _with_more_axes(value: Value, count: int) -> Value:
    if not isinstance(value, Structured):
        return value
    return Structured(
        value.dtype, value.rank + count, tuple(_with_more_axes(one, count) for one in value.fields)
    )


def read(cx: Context, site: Site, records: Structured, key: Value) -> Value:
    place = _place(cx, site, records, key)
    if isinstance(place, Structured):
        return place
    return map_leaves(
        place, lambda leaf: views.element(site, leaf) if isinstance(leaf, View) and not leaf.axes else leaf
    )


def write(cx: Context, site: Site, records: Structured, key: Value, value: Value) -> None:
    if _number_of_field(records, key) is None and not indexing.is_basic(key):
        raise Refusal("assigning records through a mask or an array is not supported", "assign each field")
    store(cx, site, _place(cx, site, records, key), value)


def store(cx: Context, site: Site, target: Value, value: Value) -> None:
    match target:
        case View():
            indexing.write(cx, site, target, (), value)
        case Complex(View()):
            complexes.write(cx, site, target, (), value)
        case Structured(fields=fields):
            for field, part in zip(fields, _by_field(cx, site, target, value), strict=True):
                store(cx, site, field, part)
        case _:
            raise Refusal("this field cannot be assigned", "pass the array that holds the record")


def _by_field(cx: Context, site: Site, target: Structured, value: Value) -> Sequence[Value]:
    """NumPy assigns fields by their order, and a plain number to each."""
    parts = value.fields if isinstance(value, Structured) else settle(cx, site, value)
    if not isinstance(parts, tuple):
        if any(isinstance(leaf, View) for leaf in leaves(parts)):
            raise Refusal("assigning a plain array to records is not supported", "assign each field")
        return [parts] * len(target.fields)
    if len(parts) != len(target.fields) or is_list(parts):
        raise Refusal(
            f"a record of {len(target.fields)} fields cannot be assigned {describe(value)} of {len(parts)}"
        )
    return parts
