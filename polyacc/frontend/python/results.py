"""What the compiled function gives back to its caller."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from typing import Any

from polyacc.errors import Diagnostic
from polyacc.frontend.python import views
from polyacc.frontend.python.arrays import storage
from polyacc.frontend.python.compound import pairs
from polyacc.frontend.python.compound.rebuilding import as_complex, as_records, packed, reshaped
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast, has_kind
from polyacc.frontend.python.elements import Getter
from polyacc.frontend.python.kinds import COMPLEX_CLASSES
from polyacc.frontend.python.mixed import stays_held
from polyacc.frontend.python.outputs import allocated_in_loops
from polyacc.frontend.python.values import (
    INVALID,
    NONE,
    Complex,
    Items,
    Mixed,
    Record,
    Refusal,
    Reshaping,
    Scalar,
    Site,
    Static,
    Structured,
    Value,
    View,
    describe,
    map_leaves,
)
from polyacc.frontend.python.variables import leaves, narrowed, selectors_in, switch
from polyacc.ir import (
    NOWHERE,
    Array,
    Assign,
    Body,
    Const,
    Expr,
    If,
    Made,
    Named,
    Position,
    Returned,
    ReturnedView,
    ReturnForm,
    Stmt,
    Type,
    Var,
    build,
)


class Results:
    """Collects the forms of the returned values, and the variables that carry them."""

    def __init__(self, cx: Context) -> None:
        self._cx = cx
        self._form = cx.names.variable("form", Type.I32)
        self._slots: dict[tuple[int, Type], Var] = {}
        self._renewed = allocated_in_loops(tuple(cx.code))
        self.forms: list[ReturnForm] = []
        #: The local arrays that the forms name.
        self.arrays: set[Array] = set()
        #: What else they name.
        self.objects: dict[str, Any] = {}
        #: For local arrays of real or imaginary parts: their one output, and their index on its last axis.
        self.halves: dict[Array, tuple[Array, int]] = {}
        #: The arguments that the forms name as wholes.
        self.arguments: dict[str, Getter] = {}
        # Of the `return` at hand: its place and code, and the forms and copies that it has made.
        self._position = NOWHERE
        self._code: list[Stmt] = []
        self._views: dict[View, ReturnForm] = {}
        self._copies: dict[Array, Array] = {}

    @property
    def variables(self) -> tuple[Var, ...]:
        return (*([self._form] if len(self.forms) > 1 else []), *self._slots.values())

    def store(self, position: Position, value: Value) -> Body:
        for selector, count in selectors_in([value]).items():
            arms = [self.store(position, narrowed(value, selector, option)) for option in range(count)]
            return tuple(switch(Site(position, self._cx.exact), selector, arms))
        for leaf in leaves(value):
            if isinstance(leaf, Mixed) and not self._is_promoted(leaf):
                return self._by_kind(position, value, leaf)
        self._position, self._code, self._views, self._copies = position, [], {}, {}
        form = self._assign(value)
        if form not in self.forms:
            self.forms.append(form)
        return (
            *self._code,
            Assign(self._form, build.const(self.forms.index(form), Type.I32), position=position),
        )

    def _is_promoted(self, value: Mixed) -> bool:
        """Whether it can be returned in its promoted kind with its value unchanged."""
        return all(stays_held(value, case, value.kind.type, self._cx.exact) for case in value.cases)

    def _by_kind(self, position: Position, value: Value, mixed: Mixed) -> Body:
        def replaced(whole: Value, scalar: Scalar) -> Value:
            return map_leaves(whole, lambda leaf: scalar if leaf is mixed else leaf)

        *earlier, last = (case.value for case in mixed.cases)
        code = self.store(position, replaced(value, last))
        for scalar in reversed(earlier):
            code = (
                If(
                    has_kind(mixed, scalar.kind),
                    self.store(position, replaced(value, scalar)),
                    code,
                    position=position,
                ),
            )
        return (
            Assign(self._cx.names.variable("unused", mixed.carrier.type), mixed.carrier, position=position),
            *code,
        )

    def _assign(self, value: Value) -> ReturnForm:
        if isinstance(value, Record | Complex | Structured) and value in self._cx.arguments.wholes:
            return Named(self._argument(value))
        match value:
            case Items():
                return self._made(getattr(value.maker, "_make", list), self._assign(tuple(value)))
            case Static(str() | Enum() as thing):
                return Named(self._name(thing))
            case tuple():
                return tuple(self._assign(item) for item in value)
            case Scalar(expr, kind) | Mixed(kind, expr):
                return Returned(self._carry(cast(expr, kind.type)), as_python=kind.weak)
            case View(through=Reshaping(source, shape, is_packed=is_packed)) if views.is_reshaped_whole(
                value
            ):
                extents = (Returned(self._carry(extent), True) for extent in shape)
                return self._made(packed if is_packed else reshaped, self._assign(source), *extents)
            case View():
                return self._view(value)
            case Complex(View() as real, View() as imag):
                return self._made(as_complex, self._view(self._interleaved(real, imag)))
            case Complex():
                return self._complex_number(value)
            case Structured():
                return self._records(value)
        if value not in (NONE, INVALID):
            self._cx.diagnostics.append(
                Diagnostic(self._position, f"returning {describe(value)} is not supported")
            )
        return None

    def _argument(self, whole: Value) -> str:
        name, self.arguments[name] = self._cx.arguments.wholes[whole]
        return name

    def _complex_number(self, value: Complex) -> Made:
        kind = pairs.kind_of(value)
        parts = (Returned(self._carry(part), True) for part in pairs.pair_of(value, kind.type))
        return self._made(COMPLEX_CLASSES[kind], self._made(complex, *parts))

    def _interleaved(self, real: View, imag: View) -> View:
        """The view whose last axis has the two parts."""
        if real.through or imag.through:
            real, imag = (self._plain_copy(view) for view in (real, imag))
        if real.array == imag.array:
            return replace(real, axes=(*real.axes, views.whole(real.array).axes[-1]))
        first, second = (self._once(view.array) for view in (real, imag))
        if (self.halves.get(first), self.halves.get(second)) != ((first, 0), (first, 1)):
            first, second = (one if self._is_unclaimed(one) else self._copy(one) for one in (first, second))
            both = build.dense_array(first.name, first.type, (*first.shape, 2))
            self.halves |= {first: (both, 0), second: (both, 1)}
            self.arrays.add(first)
        both = self.halves[first][0]
        return View(both, (*real.origin, views.ZERO), (*real.axes, views.whole(both).axes[-1]))

    def _records(self, value: Structured) -> ReturnForm:
        view = next((leaf for leaf in leaves(value) if isinstance(leaf, View)), None)
        if view is None or view.array in self._cx.local_arrays:
            fields = (self._assign(field) for field in value.fields)
            return self._made(
                as_records, Named(self._name(value.dtype)), Named(self._name(value.rank)), *fields
            )
        for whole in self._cx.arguments.wholes:
            arrays = (leaf.array for leaf in leaves(whole) if isinstance(leaf, View))
            if isinstance(whole, Structured) and whole.dtype == value.dtype and view.array in arrays:
                outer = View(view.array, view.origin[: whole.rank], view.axes[: value.rank])
                form = self._window(self._argument(whole), outer)
                return form if value.rank else self._made(operator.getitem, form, ())
        raise Refusal(
            "returning a nested record or a global structured array is not supported", "return its fields"
        )

    def _name(self, thing: Any) -> str:
        known = (
            name for name, other in self.objects.items() if type(other) is type(thing) and other == thing
        )
        name = next(known, f"object {len(self.objects)}")
        self.objects[name] = thing
        return name

    def _made(self, maker: Callable[..., Any], *parts: ReturnForm) -> Made:
        return Made(self._name(maker), parts)

    def _carry(self, expr: Expr) -> Var:
        key = len(self._code), expr.type
        if key not in self._slots:
            self._slots[key] = self._cx.names.variable("result", expr.type)
        self._code.append(Assign(self._slots[key], expr, position=self._position))
        return self._slots[key]

    def _view(self, view: View) -> ReturnForm:
        if view not in self._views:
            self._views[view] = self._new_view(self._plain_copy(view) if view.through else view)
        return self._views[view]

    def _new_view(self, view: View) -> ReturnForm:
        array = self._once(view.array)
        if array in self.halves and len(view.origin) < len(self.halves[array][0].shape):
            array, half = self.halves[array]
            return self._window(array.name, View(array, (*view.origin, build.const(half)), view.axes))
        if array in self._cx.local_arrays:
            self.arrays.add(array)
        return Named(array.name) if view == views.whole(view.array) else self._window(array.name, view)

    def _window(self, name: str, view: View) -> ReturnedView:
        def carried(expr: Expr) -> Expr:
            return expr if isinstance(expr, Const) else self._carry(expr)

        bases = range(len(view.origin))
        return ReturnedView(
            name,
            tuple(map(carried, view.origin)),
            tuple(carried(axis.extent) for axis in view.axes),
            tuple(
                tuple(carried(axis.step) if axis.base == at else views.ZERO for at in bases)
                for axis in view.axes
            ),
        )

    def _is_unclaimed(self, array: Array) -> bool:
        return array in self._cx.local_arrays and array not in self.arrays and array not in self.halves

    def _once(self, array: Array) -> Array:
        """An array of these contents that is allocated at most once in a call, as an output must be."""
        return self._copy(array) if array in self._renewed or array.contents is not None else array

    def _copy(self, array: Array) -> Array:
        if array not in self._copies:
            self._copies[array] = self._plain_copy(views.whole(array)).array
        return self._copies[array]

    def _plain_copy(self, view: View) -> View:
        with self._cx.branch() as code:
            view = storage.copied(self._cx, Site(self._position, self._cx.exact), view, view.array.name)
        self._code += code
        return view
