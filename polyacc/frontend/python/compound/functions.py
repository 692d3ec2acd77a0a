"""Calls and operators that take or give complex or structured values."""

from __future__ import annotations

import cmath
import inspect
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyacc.frontend.python.arrays import elementwise, options, table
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
    boolean,
    integer,
    known,
)
from polyacc.frontend.python.variables import discard, leaves, settle
from polyacc.ir import Op


def _named(names: str) -> set[Any]:
    """NumPy's functions and methods of these names."""
    return {
        getattr(owner, name) for name in names.split() for owner in (np, np.ndarray) if hasattr(owner, name)
    }


#: These act on each part of their first argument by itself.
_LINEAR = {sum} | _named(
    "sum mean cumsum trace diff array asarray astype copy transpose swapaxes flip flipud fliplr expand_dims "
    "reshape ravel flatten roll diag diagonal take tril triu concatenate stack hstack vstack column_stack"
)
#: And these on those of other arguments, by name.
_LINEAR_IN = {np.where: ("x", "y"), np.full: ("fill_value",), np.full_like: ("fill_value",)}
_PRODUCTS = {np.multiply.outer} | _named("matmul dot inner vdot outer einsum cross")
_REAL_FILLED = _named("zeros ones empty zeros_like ones_like empty_like eye identity arange linspace")
_OF_SHAPE = {len} | _named("shape size ndim")
_OF_TRUTH = _named("any all count_nonzero nonzero flatnonzero")
_SPREADS = _named("var std")
_UFUNCS: dict[Any, Any] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.pow: np.power,
}


def is_known(function: object) -> bool:
    """Whether it is one that only this module translates."""
    return scalars.takes_reals(function) or function in (
        np.real,
        np.imag,
        np.conjugate,
        np.iscomplexobj,
        scalars.conjugate,
    )


def has_compound(values: Sequence[Value]) -> bool:
    return any(
        isinstance(one, access.Compound) or (isinstance(one, tuple) and has_compound(one)) for one in values
    )


def operate(cx: Context, site: Site, function: Callable[..., Any], *operands: Value) -> Value:
    """One of Python's operators."""
    if any(isinstance(operand, Structured) for operand in operands):
        raise Refusal("operators are not supported for a structured array or a record", "use its fields")
    if function is operator.matmul:
        return _Call(cx, site, np.matmul, "@", operands, {}).translate()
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
    if not isinstance(function, Hashable) or (
        function in (len, min, max, tuple, list) and isinstance(arguments[:1] and arguments[0], tuple)
    ):
        return None
    found = _Call(cx, site, function, spelling, tuple(arguments), keywords)
    is_ours = is_known(function) or has_compound([*arguments, *keywords.values()]) or found.dtype is not None
    return found.translate() if is_ours else None


def _literal(value: Value) -> Any:
    if isinstance(value, tuple):
        return (list if isinstance(value, Items) else tuple)(map(_literal, value))
    return value.value if isinstance(value, Static) else known(value)


@dataclass(frozen=True)
class _Call:
    cx: Context
    site: Site
    function: Any
    spelling: str
    arguments: Sequence[Value]
    keywords: Mapping[str, Value]

    @property
    def bound(self) -> inspect.BoundArguments | None:
        """For a function of arrays. The first two arguments are the context and the site."""
        handler = table.find(self.function)
        return handler and quietly(
            lambda: inspect.signature(handler).bind(self.cx, self.site, *self.arguments, **self.keywords)
        )

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The one that is asked for, if it is complex or structured."""
        given = self.bound and self.bound.arguments.get("dtype")
        dtype: np.dtype[Any] | None = quietly(np.dtype, _literal(given)) if given else None
        return dtype if dtype is not None and (dtype.names or kind_of_parts(dtype.type)) else None

    def refusal(self) -> Refusal:
        is_complex = not any(isinstance(one, Structured) for one in self.arguments)
        what, hint = ("complex numbers", ".real, .imag or abs()") if is_complex else ("records", "a field")
        return Refusal(
            f"`{self.spelling}` with these arguments is not supported for {what}", f"give it {hint}"
        )

    def real(self, function: Any, *arguments: Value) -> Value:
        handler = table.find(function)
        assert handler is not None
        return table.call(self.cx, self.site, handler, self.spelling, arguments, self.keywords)

    def real_with(self, changes: Mapping[str, Value]) -> Value:
        bound, handler = self.bound, table.find(self.function)
        assert bound is not None and handler is not None
        bound.arguments.update(changes)
        return handler(*bound.args, **bound.kwargs)

    def translate(self) -> Value:
        cx, site, function = self.cx, self.site, self.function
        first, *rest = self.arguments or (NONE,)
        if (out := self.keywords.get("out")) is not None:
            result = replace(
                self, keywords={k: v for k, v in self.keywords.items() if k != "out"}
            ).translate()
            records.store(cx, site, out, result)
            return out
        if isinstance(first, Structured) or (self.dtype is not None and self.dtype.names):
            return self._of_records(first)
        if function in (np.real, np.imag) and not rest:
            return access.attribute(cx, site, first, function.__name__) or self._refuse()
        if function is np.conjugate and not isinstance(first, Complex) and not rest:
            return self.real(np.positive, first)
        if function is np.iscomplexobj and not rest:
            discard(cx, site, first)
            return boolean(
                any(isinstance(one, Complex) for one in (first if isinstance(first, tuple) else [first]))
            )
        if function is cmath.polar and not rest:
            z = scalars.apply(cx, site, complex, settle(cx, site, first))
            return scalars.apply(cx, site, abs, z), scalars.apply(cx, site, cmath.phase, z)
        if scalars.find(function) and not self.keywords:
            return complexes.apply(cx, site, function, *self.arguments)
        if function in _OF_SHAPE and pairs.is_complex_array(first) and not rest:
            return self._of_shape(first)
        if self.bound is None:
            raise self.refusal()
        return self._of_arrays(first, rest)

    def _refuse(self) -> Value:
        raise self.refusal()

    def _of_shape(self, array: Value) -> Value:
        fact = access.attribute(
            self.cx, self.site, array, "shape" if self.function is len else self.function.__name__
        )
        if fact is None or (self.function is len and not fact):
            raise self.refusal()
        return fact[0] if self.function is len and isinstance(fact, tuple) else fact

    def _of_arrays(self, first: Value, rest: Sequence[Value]) -> Value:
        cx, site, function = self.cx, self.site, self.function
        if function in (np.ndarray.fill, np.copyto) and len(rest) == 1:
            records.store(cx, site, first, rest[0])
            return NONE
        if function in (np.add.at, np.subtract.at) and isinstance(first, Complex) and len(rest) == 2:
            key, change = settle(cx, site, rest[0]), complexes.snapshot(cx, site, rest[1])
            for number, part in enumerate((first.real, first.imag)):
                self.real(function, part, key, complexes.part_of(cx, site, change, number))
            return NONE
        if function in _REAL_FILLED:
            return self._filled(first)
        if function in _LINEAR or function in _LINEAR_IN:
            return self._linear()
        if function in _PRODUCTS:
            first = (
                complexes.apply(cx, site, np.conjugate, first)
                if function is np.vdot and isinstance(first, Complex)
                else first
            )
            return complexes.product(cx, site, lambda *parts: self.real(function, *parts), [first, *rest])
        if function in _OF_TRUTH:
            return self.real(function, complexes.apply(cx, site, np.not_equal, first, integer(0)), *rest)
        if function is np.linalg.norm:
            return self.real(function, complexes.apply(cx, site, np.absolute, first), *rest)
        if function in _SPREADS:
            array = pairs.in_memory(cx, site, first)
            parts = (
                self.real(np.var, complexes.part_of(cx, site, array, number), *rest) for number in range(2)
            )
            variance = elementwise.operate(cx, site, Op.ADD, *parts)
            return elementwise.apply(cx, site, np.sqrt, variance) if function.__name__ == "std" else variance
        raise self.refusal()

    def _real_dtype(self) -> dict[str, Value]:
        """The argument that asks for the type of the parts, if one asks for a type."""
        assert self.bound is not None
        if self.dtype is not None:
            return {"dtype": Static(np.empty(0, self.dtype).real.dtype)}
        if self.bound.arguments.get("dtype", NONE) != NONE:
            raise Refusal("this would drop the imaginary parts", "take .real or abs() first")
        return {}

    def _model(self) -> dict[str, Value]:
        """For `zeros_like` and its kin, which need only one part of their argument."""
        assert self.bound is not None
        model = self.bound.arguments.get("a") if self.function.__name__.endswith("_like") else None
        return {"a": complexes.part_of(self.cx, self.site, model, 0)} if model else {}

    def _filled(self, first: Value) -> Value:
        assert self.bound is not None
        if self.dtype is None and self.bound.arguments.get("dtype", NONE) != NONE:
            return self.real_with(self._model())
        changes = self._model() | self._real_dtype()
        real = self.real_with(changes)
        is_empty = self.function in (np.empty, np.empty_like)
        return Complex(
            real, self.real_with(changes) if is_empty else complexes.part_of(self.cx, self.site, real, 1)
        )

    def _linear(self) -> Value:
        assert self.bound is not None
        given = self.bound.arguments
        names = [name for name in _LINEAR_IN.get(self.function, list(given)[2:3]) if name in given]
        if self.function in (np.asarray, np.ndarray.astype) and not isinstance(given[names[0]], Complex):
            return replace(
                self,
                function=np.array,
                arguments=(given[names[0]], given["dtype"]) if "dtype" in given else self.arguments,
                keywords={},
            )._linear()
        if self.function is sum and len(self.arguments) + len(self.keywords) > 1:
            raise self.refusal()
        if self.function.__name__ in ("sum", "mean") and not isinstance(given[names[0]], tuple):
            data = {name: given[name] for name in names}
        else:
            data = {name: pairs.in_memory(self.cx, self.site, given[name]) for name in names}
        fixed = self._model() | self._real_dtype()
        return complexes.by_parts(
            lambda number: self.real_with(
                fixed | {name: complexes.part_of(self.cx, self.site, data[name], number) for name in names}
            )
        )

    def _of_records(self, first: Value) -> Value:
        cx, site, name = self.cx, self.site, getattr(self.function, "__name__", "")
        is_alone = isinstance(first, Structured) and len(self.arguments) == 1 and not self.keywords
        if is_alone and self.function in _OF_SHAPE:
            return self._of_shape(first)
        if isinstance(first, Structured) and is_alone and self.function in (np.copy, np.array):
            return records.copied(cx, site, first)
        if self.function in (np.empty, np.zeros) and self.dtype is not None:
            made = records.allocate(
                cx, site, self.dtype, options.shape_of(cx, site, self.keywords.get("shape", first))
            )
        elif isinstance(first, Structured) and is_alone and self.function in (np.empty_like, np.zeros_like):
            made = records.allocate(cx, site, first.dtype, records.shape_of(first))
        else:
            raise self.refusal()
        if name.startswith("zeros"):
            records.store(cx, site, made, integer(0))
        return made
