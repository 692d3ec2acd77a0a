"""Subscripts and attributes of complex and structured values."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from polyacc.frontend.python import branches, objects, subscripts
from polyacc.frontend.python.arrays import table
from polyacc.frontend.python.compound import complexes, pairs, records, scalars
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.kinds import COMPLEX_CLASSES
from polyacc.frontend.python.values import (
    NONE,
    ArrayValue,
    Bound,
    Complex,
    Mixed,
    Refusal,
    Scalar,
    Site,
    Static,
    Structured,
    Value,
    describe,
    integer,
    map_leaves,
)
from polyacc.frontend.python.variables import discard, view_or_copy
from polyacc.ir import build

Compound = Complex | Structured
_PARTS = ("real", "imag")


def read(cx: Context, site: Site, owner: Value, key: Value) -> Value:
    """`owner[key]`, for an owner of any sort."""

    def read_from(option: Value) -> Value:
        return (
            records.read(cx, site, option, key)
            if isinstance(option, Structured)
            else complexes.read(cx, site, option, key)
        )

    if isinstance(owner, Compound):
        return branches.for_each_option(cx, site, owner, read_from)
    return subscripts.read(cx, site, owner, key)


def write(cx: Context, site: Site, owner: Value, key: Value, value: Value) -> None:
    def write_to(option: Value) -> Value:
        if isinstance(option, Structured):
            records.write(cx, site, option, key, value)
        else:
            complexes.write(cx, site, option, key, value)
        return NONE

    if isinstance(owner, Compound):
        branches.for_each_option(cx, site, view_or_copy(cx, site, owner), write_to)
    else:
        subscripts.write(cx, site, owner, key, value)


def dtype_of(value: Compound) -> np.dtype[Any]:
    return value.dtype if isinstance(value, Structured) else np.dtype(COMPLEX_CLASSES[pairs.kind_of(value)])


def attribute(cx: Context, site: Site, owner: Value, name: str) -> Value | None:
    """None for what has nothing to do with complex numbers or records."""
    is_array = isinstance(owner, ArrayValue) or pairs.is_complex_array(owner)
    match owner, name:
        case Structured(), _:
            return _of_records(cx, site, owner, name)
        case _ if not (is_array or isinstance(owner, Complex | Scalar | Mixed)):
            return None
        case _, "real" | "imag":
            discard(cx, site, owner)
            return complexes.part_of(cx, site, owner, _PARTS.index(name))
        case Complex(), "conjugate" | "conj":
            return Bound(Static(np.conjugate if is_array else scalars.conjugate), owner)
        case _, "conjugate" | "conj":
            return Bound(Static(np.asarray if is_array else operator.pos), owner)
        case Complex(), "dtype" | "itemsize":
            return _fact_of_type(cx, site, owner, name)
        case Complex(real), "shape" | "size" | "ndim" if is_array:
            return objects.attribute(cx, site, real, name)
        case Complex(), "T" if is_array:
            return map_leaves(
                pairs.in_memory(cx, site, owner), lambda part: objects.attribute(cx, site, part, name)
            )
        case Complex(), _ if is_array and table.find(method := getattr(np.ndarray, name, None)):
            return Bound(Static(method), owner)
    return None


def _fact_of_type(cx: Context, site: Site, owner: Compound, name: str) -> Value:
    discard(cx, site, owner)
    return Static(dtype_of(owner)) if name == "dtype" else integer(dtype_of(owner).itemsize)


def _is_field(owner: Structured, name: str) -> bool:
    """As in NumPy's record arrays, a field cannot hide an attribute."""
    return name in (owner.dtype.names or ()) and not hasattr(np.ndarray if owner.rank else np.void, name)


def _of_records(cx: Context, site: Site, owner: Structured, name: str) -> Value | None:
    shape = records.shape_of(owner)
    match name:
        case _ if _is_field(owner, name):
            return records.read(cx, site, owner, Static(name))
        case "dtype" | "itemsize":
            return _fact_of_type(cx, site, owner, name)
        case "shape" | "size" | "ndim":
            discard(cx, site, owner)
            facts = {"size": integer(build.mul(*shape)), "ndim": integer(len(shape))}
            return facts.get(name) or tuple(map(integer, shape))
        case "copy":
            return Bound(Static(np.copy), owner)
    return None


def assign_attribute(cx: Context, site: Site, owner: Value, name: str, value: Value) -> None:
    if isinstance(owner, Structured) and _is_field(owner, name):
        records.write(cx, site, owner, Static(name), value)
    elif name in _PARTS and pairs.is_complex_array(owner):
        records.store(
            cx, site, complexes.part_of(cx, site, pairs.in_memory(cx, site, owner), _PARTS.index(name)), value
        )
    else:
        hint = "return the value, or store it in an array"
        raise Refusal(f"assigning to `.{name}` of {describe(owner)} is not supported", hint)
