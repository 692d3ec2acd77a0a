"""Calls and operators that take or give complex or structured values."""

from __future__ import annotations

import cmath
import functools
import inspect
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyacc.frontend.python.arrays import elementwise, options, shapes, table
from polyacc.frontend.python.compound import access, complexes, pairs, records, scalars
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.kinds import kind_of_parts, quietly
from polyacc.frontend.python.values import (
    NONE,
    Complex,
    Items,
    Refusal,
    Site,
    Static,
    Structured,
    Value,
    View,
    boolean,
    integer,
    known,
)
from polyacc.frontend.python.variables import discard, leaves, settle
from polyacc.ir import Op, build

#: An element of an array is NumPy's, although Python's complex would take a float64 as its own.
_UFUNCS: dict[Any, Any] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.pow: np.power,
}
_ONLY_HERE = (np.real, np.imag, np.conjugate, np.iscomplexobj, scalars.conjugate)
_OF_SEQUENCES = (len, min, max, sum, math.prod, tuple, list)


def is_known(function: object) -> bool:
    """Whether it is one that only this module translates."""
    return scalars.takes_reals(function) or any(function is one for one in _ONLY_HERE)


def has_compound(values: Sequence[Value]) -> bool:
    return any(
        isinstance(one, access.Compound) or (isinstance(one, tuple) and has_compound(one)) for one in values
    )


def operate(cx: Context, site: Site, function: Callable[..., Any], *operands: Value) -> Value:
    """One of Python's operators."""
    if any(isinstance(operand, Structured) for operand in operands):
        raise Refusal("operators are not supported for a structured array or a record", "use its fields")
    if function is operator.matmul:
        return _product(_Call(cx, site, np.matmul, "@", operands, {}))
    has_array = elementwise.has_array(list(leaves(operands)))
    return complexes.apply(cx, site, _UFUNCS.get(function, function) if has_array else function, *operands)


def call(
    cx: Context,
    site: Site,
    function: Any,
    spelling: str,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value | None:
    """None for a call that has nothing to do with such values."""
    given = _Call(cx, site, function, spelling, arguments, keywords)
    is_hashable = isinstance(function, Hashable)
    if not is_hashable or (function in _OF_SEQUENCES and isinstance(given.first, tuple)):
        return None
    if not (is_known(function) or has_compound([*arguments, *keywords.values()]) or given.dtype is not None):
        return None
    if (out := keywords.get("out", NONE)) != NONE:
        rest = {name: value for name, value in keywords.items() if name != "out"}
        result = call(cx, site, function, spelling, arguments, rest)
        if result is None:
            result = _Call(cx, site, function, spelling, arguments, rest).on_reals(function, *arguments)
        records.store(cx, site, out, result)
        return out
    is_on_records = isinstance(given.first, Structured) or (given.dtype is not None and given.dtype.names)
    rule = (_ON_RECORDS if is_on_records else _ON_COMPLEX).get(function)
    if rule is None and scalars.find(function) and not (keywords or is_on_records):
        return complexes.apply(cx, site, function, *arguments)
    if rule is None or given.named.get("out", NONE) != NONE:
        raise given.refusal()
    return rule(given)


@dataclass(frozen=True)
class _Call:
    cx: Context
    site: Site
    function: Any
    spelling: str
    arguments: Sequence[Value]
    keywords: Mapping[str, Value]

    @property
    def first(self) -> Value:
        return self.arguments[0] if self.arguments else NONE

    @property
    def only(self) -> Value:
        if len(self.arguments) != 1 or self.keywords:
            raise self.refusal()
        return self.first

    def _bind(self) -> inspect.BoundArguments | None:
        """To the function's handler for real arrays."""
        handler = table.find(self.function)
        bind = handler and functools.partial(inspect.signature(handler).bind, **self.keywords)
        return quietly(bind, self.cx, self.site, *self.arguments) if bind else None

    @functools.cached_property
    def named(self) -> dict[str, Value]:
        """The arguments by NumPy's names. Empty unless a handler takes them."""
        bound = self._bind()
        return dict(list(bound.arguments.items())[2:]) if bound else {}

    @functools.cached_property
    def dtype(self) -> np.dtype[Any] | None:
        """The one that is asked for, if it is complex or structured."""
        dtype: np.dtype[Any] | None = quietly(np.dtype, _literal(self.named.get("dtype", NONE)))
        return dtype if dtype is not None and (dtype.names or kind_of_parts(dtype.type)) else None

    def part(self, value: Value, number: int) -> Value:
        return complexes.part_of(self.cx, self.site, value, number)

    def refusal(self) -> Refusal:
        is_complex = not any(isinstance(one, Structured) for one in self.arguments)
        what, hint = ("complex numbers", ".real, .imag or abs()") if is_complex else ("records", "a field")
        return Refusal(
            f"`{self.spelling}` with these arguments is not supported for {what}", f"give it {hint}"
        )

    def on_reals(self, function: Any, *arguments: Value) -> Value:
        """A call with the same keywords."""
        if (handler := table.find(function)) is None:
            raise self.refusal()
        return table.call(self.cx, self.site, handler, self.spelling, arguments, self.keywords)

    def changed(self, changes: Mapping[str, Value]) -> Value:
        """The same call, with real values for some of its arguments."""
        bound, handler = self._bind(), table.find(self.function)
        if bound is None or handler is None:
            raise self.refusal()
        bound.arguments.update(changes)
        return handler(*bound.args, **bound.kwargs)


def _literal(value: Value) -> Any:
    if isinstance(value, tuple):
        return (list if isinstance(value, Items) else tuple)(map(_literal, value))
    return value.value if isinstance(value, Static) else known(value)


def _attribute(name: str, call: _Call) -> Value:
    if (found := access.attribute(call.cx, call.site, call.only, name)) is None:
        raise call.refusal()
    return found


def _length(call: _Call) -> Value:
    shape = _attribute("shape", call)
    if not (isinstance(shape, tuple) and shape):
        raise call.refusal()
    return shape[0]


def _conjugate(call: _Call) -> Value:
    if not has_compound([call.only]):
        return call.on_reals(np.positive, call.only)
    return complexes.apply(call.cx, call.site, np.conjugate, call.only)


def _is_complex(call: _Call) -> Value:
    discard(call.cx, call.site, call.only)
    return boolean(has_compound([call.only]))


def _polar(call: _Call) -> Value:
    apply = functools.partial(scalars.apply, call.cx, call.site)
    z = apply(complex, settle(call.cx, call.site, call.only))
    return apply(abs, z), apply(cmath.phase, z)


def _store(call: _Call) -> Value:
    if len(call.named) != 2:
        raise call.refusal()
    records.store(call.cx, call.site, *call.named.values())
    return NONE


def _add_at(call: _Call) -> Value:
    if not (len(call.arguments) == 3 and pairs.is_complex_array(call.first)):
        raise call.refusal()
    key = settle(call.cx, call.site, call.arguments[1])
    change = complexes.snapshot(call.cx, call.site, call.arguments[2])
    for number in range(2):
        call.on_reals(call.function, call.part(call.first, number), key, call.part(change, number))
    return NONE


def _of_real_type(call: _Call) -> dict[str, Value]:
    """The arguments that make a result of the parts' type: a dtype, or the model of `zeros_like`."""
    is_like = call.function.__name__.endswith("_like") and "a" in call.named
    changes = {"a": call.part(call.named["a"], 0)} if is_like else {}
    if call.dtype is not None:
        changes["dtype"] = Static(np.empty(0, call.dtype).real.dtype)
    return changes


def _asks_for_reals(call: _Call) -> bool:
    return call.dtype is None and call.named.get("dtype", NONE) != NONE


def _real_valued(call: _Call) -> Value:
    real = call.changed(_of_real_type(call))
    if _asks_for_reals(call):
        return real
    is_empty = call.function in (np.empty, np.empty_like)
    return Complex(real, call.changed(_of_real_type(call)) if is_empty else call.part(real, 1))


def _linear(names: Sequence[str], call: _Call) -> Value:
    """For a function that acts on each part of these arguments, or else of its first, by itself."""
    if _asks_for_reals(call):
        raise Refusal("this would drop the imaginary parts", "take .real or abs() first")
    data = {name: call.named[name] for name in names or list(call.named)[:1] if name in call.named}
    if call.function.__name__ not in ("sum", "mean"):  # which read each element once
        data = {name: pairs.in_memory(call.cx, call.site, value) for name, value in data.items()}
    return complexes.by_parts(
        lambda number: call.changed(
            _of_real_type(call) | {name: call.part(one, number) for name, one in data.items()}
        )
    )


def _without_gaps(call: _Call) -> Value:
    array = pairs.in_memory(call.cx, call.site, call.only)
    is_interleaved = len({leaf.array if isinstance(leaf, View) else None for leaf in leaves(array)}) == 1
    unit = build.const(2 if is_interleaved and pairs.is_complex_array(array) else 1)
    is_flat = call.function is not np.ascontiguousarray
    return complexes.by_parts(
        lambda number: shapes.without_gaps(is_flat, unit, call.cx, call.site, call.part(array, number))
    )


def _converted(call: _Call) -> Value:
    """A real array is always copied, where its real part alone would not be."""
    if has_compound(call.arguments[:1]) or "dtype" not in call.named:
        return _linear((), call)
    return _linear(
        (), _Call(call.cx, call.site, np.array, call.spelling, [call.first, call.named["dtype"]], {})
    )


def _product(call: _Call) -> Value:
    first, *rest = call.arguments or (NONE,)
    if call.function is np.vdot and has_compound([first]):
        first = complexes.apply(call.cx, call.site, np.conjugate, first)
    return complexes.product(
        call.cx, call.site, functools.partial(call.on_reals, call.function), [first, *rest]
    )


def _after(function: Callable[..., Any], extra: Sequence[Value], call: _Call) -> Value:
    """For a function that needs only this real function of each element."""
    reals = complexes.apply(call.cx, call.site, function, call.first, *extra)
    return call.on_reals(call.function, reals, *call.arguments[1:])


def _spread(call: _Call) -> Value:
    array = pairs.in_memory(call.cx, call.site, call.first)
    parts = (call.on_reals(np.var, call.part(array, number), *call.arguments[1:]) for number in range(2))
    variance = elementwise.operate(call.cx, call.site, Op.ADD, *parts)
    return (
        elementwise.apply(call.cx, call.site, np.sqrt, variance)
        if call.function.__name__ == "std"
        else variance
    )


def _new_records(call: _Call) -> Value:
    cx, site, model = call.cx, call.site, call.first
    if call.function in (np.empty, np.zeros) and call.dtype is not None:
        made = records.allocate(cx, site, call.dtype, options.shape_of(cx, site, call.named["shape"]))
    elif call.function not in (np.empty, np.zeros) and isinstance(model, Structured) and call.only:
        made = records.allocate(cx, site, model.dtype, records.shape_of(model))
    else:
        raise call.refusal()
    if call.function not in (np.empty, np.empty_like):
        records.store(cx, site, made, model if call.function in (np.copy, np.array) else integer(0))
    return made


_Rules = dict[Any, Callable[[_Call], Value]]


def _rules(rule: Callable[[_Call], Value], names: str) -> _Rules:
    """For NumPy's functions and methods of these names."""
    owners = (np, np.ndarray)
    return {getattr(owner, name): rule for name in names.split() for owner in owners if hasattr(owner, name)}


_OF_SHAPES: _Rules = {
    len: _length,
    **{getattr(np, name): functools.partial(_attribute, name) for name in ("shape", "size", "ndim")},
}
_ON_RECORDS: _Rules = _OF_SHAPES | _rules(_new_records, "empty zeros empty_like zeros_like copy array")
_ON_COMPLEX: _Rules = {
    **_OF_SHAPES,
    **_rules(_real_valued, "zeros ones empty zeros_like ones_like empty_like eye identity arange linspace"),
    **_rules(
        functools.partial(_linear, ()),
        "sum mean cumsum trace diff gradient array copy transpose swapaxes flip flipud "
        "fliplr expand_dims reshape flatten roll repeat tile diag diagonal take tril triu "
        "concatenate stack hstack vstack column_stack",
    ),
    **_rules(_without_gaps, "ravel ascontiguousarray"),
    sum: functools.partial(_linear, ()),
    np.where: functools.partial(_linear, ("x", "y")),
    np.pad: functools.partial(_linear, ("array", "constant_values")),
    **_rules(functools.partial(_linear, ("fill_value",)), "full full_like"),
    **_rules(_converted, "asarray astype"),
    **_rules(_product, "matmul dot inner vdot outer einsum cross"),
    np.multiply.outer: _product,
    **_rules(
        functools.partial(_after, np.not_equal, [integer(0)]), "any all count_nonzero nonzero flatnonzero"
    ),
    np.linalg.norm: functools.partial(_after, np.absolute, []),
    **_rules(_spread, "var std"),
    **_rules(_store, "fill copyto"),
    np.add.at: _add_at,
    np.subtract.at: _add_at,
    np.real: functools.partial(_attribute, "real"),
    np.imag: functools.partial(_attribute, "imag"),
    np.conjugate: _conjugate,
    np.iscomplexobj: _is_complex,
    cmath.polar: _polar,
}
