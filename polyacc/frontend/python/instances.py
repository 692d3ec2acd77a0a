"""The attributes of objects and named tuples: their data, methods and properties."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import Any

from polyacc.frontend.python import elements, inlining, objects
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.values import Bound, Closure, Items, Record, Refusal, Site, Static, Value
from polyacc.frontend.python.variables import discard, leaves


def attribute(cx: Context, site: Site, owner: Value, name: str) -> Value | None:
    """None where the owner is of another sort, or a global whose attribute is plain data."""
    match owner:
        case Items(maker=cls) if name in getattr(cls, "_fields", ()):
            discard(cx, site, owner)
            return owner[int(cls._fields.index(name))]
        case Items(maker=cls):
            return _from_class(cx, site, owner, cls, name)
        case Record(_, cls):
            found = _from_class(cx, site, owner, cls, name)
            return _data(cx, owner, name) if found is None else found
        case Static(thing) if not isinstance(thing, type) and name not in getattr(thing, "__dict__", ()):
            return _from_class(cx, site, owner, type(thing), name)
    return None


def is_plain_attribute(cx: Context, owner: Value, name: str) -> bool:
    """Whether assigning it the value that it has does nothing."""
    if not isinstance(owner, Record | Static):
        return not isinstance(owner, Items) and name != "T"
    cls = owner.cls if isinstance(owner, Record) else type(owner.value)
    setter, member = (cx.surroundings.member(cls, one) for one in ("__setattr__", name))
    return not (isinstance(setter, FunctionType) or isinstance(member, property))


def inherited(cx: Context, name: str) -> Value:
    """`super().name`, for a method."""
    declared, base = cx.frame.definition.node.args, cx.surroundings.name(cx.frame.function, "__class__")
    owner = next((cx.bindings.get(one.arg) for one in (*declared.posonlyargs, *declared.args)), None)
    cls = (
        owner.cls if isinstance(owner, Record) else type(owner.value) if isinstance(owner, Static) else object
    )
    later = cls.__mro__[cls.__mro__.index(base) + 1 :] if base in cls.__mro__ else ()
    member = next((cx.surroundings.member(one, name) for one in later if name in vars(one)), None)
    if owner is None or not inlining.user_function(cx, member):
        raise Refusal("`super()` is supported only to call a method that is written in Python")
    return Bound(Static(member), owner)


def as_function(cx: Context, site: Site, callee: Value) -> Value:
    """For an object with a plain `__call__`, that method."""
    thing = callee.value if isinstance(callee, Static) else None
    if isinstance(thing, type) or elements.is_compiled(thing) or not isinstance(callee, Record | Static):
        return callee
    method = cx.surroundings.member(callee.cls if isinstance(callee, Record) else type(thing), "__call__")
    is_written_out = (
        isinstance(method, FunctionType) or hasattr(method, "py_func")
    ) and inlining.user_function(cx, method)
    return Bound(Static(method), callee) if is_written_out else callee


def _data(cx: Context, owner: Record, name: str) -> Value:
    value = owner.attribute(name)
    if value is None:
        raise Refusal(f"`{owner.name}` has no attribute `{name}`")
    cx.admit_arguments()
    return value


def _from_class(cx: Context, site: Site, owner: Value, cls: type, name: str) -> Value | None:
    member = cx.surroundings.member(cls, name)
    if isinstance(member, property) and (read := inlining.user_function(cx, member.fget)):
        # One that cannot be compiled is evaluated by Python, before the call.
        return cx.attempt(lambda: inlining.inline(cx, site, read, [owner], {}))
    is_method = isinstance(member, FunctionType) or hasattr(member, "py_func")
    if not is_method or (isinstance(owner, Record) and owner.has_own(name)):
        return None
    return Bound(Static(member), owner)


def construct(cx: Context, cls: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    """A named tuple."""
    given = dict(zip(cls._fields, arguments, strict=False))
    if len(arguments) > len(cls._fields) or not keywords.keys() <= set(cls._fields) - given.keys():
        raise Refusal(f"`{cls.__name__}` has the fields {', '.join(cls._fields)}")
    given |= keywords
    if any(isinstance(leaf, Closure) for leaf in leaves(tuple(given.values()))):
        raise Refusal("a named tuple cannot hold a nested function", "use a plain tuple")
    for name in cls._fields:
        if name not in given:
            if name not in cls._field_defaults:
                raise Refusal(f"`{cls.__name__}` needs a value for `{name}`")
            given[name] = objects.adopt(cx, cls._field_defaults[name], name)
    return Items(cls, [given[name] for name in cls._fields])
