"""What the compiled function gives back to its caller."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any

from polyacc.errors import Diagnostic
from polyacc.frontend.python import views
from polyacc.frontend.python.arrays import storage
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast, has_kind
from polyacc.frontend.python.elements import Getter
from polyacc.frontend.python.mixed import stays_held
from polyacc.frontend.python.outputs import allocated_in_loops
from polyacc.frontend.python.values import (
    INVALID,
    NONE,
    Items,
    Mixed,
    Scalar,
    Site,
    Static,
    Value,
    View,
    describe,
    map_leaves,
)
from polyacc.frontend.python.variables import leaves, narrowed, selectors_in, switch
from polyacc.ir import (
    Allocate,
    Array,
    Assign,
    Body,
    Const,
    Expr,
    For,
    If,
    Load,
    Position,
    Returned,
    ReturnForm,
    Stmt,
    Type,
    Var,
    build,
    walk,
)
from polyacc.ir.function import Made, Named, ReturnedView


class Results:
    """Collects the forms of the returned values, and the variables that carry them."""

    def __init__(self, cx: Context) -> None:
        self._cx = cx
        self._form = cx.names.variable("form", Type.I32)
        self._slots: dict[tuple[int, Type], Var] = {}
        self._local = {stmt.array for stmt in walk.statements(cx.code) if isinstance(stmt, Allocate)}
        self._renewed = allocated_in_loops(tuple(cx.code))
        self.forms: list[ReturnForm] = []
        #: The local arrays that the forms name.
        self.arrays: set[Array] = set()
        #: What else they name.
        self.objects: dict[str, Any] = {}
        self.arguments: dict[str, Getter] = {}
        # Of the `return` at hand: its code, and the forms and copies that it has made.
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
        self._code, self._views, self._copies = [], {}, {}
        form = self._assign(position, value)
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

    def _assign(self, position: Position, value: Value) -> ReturnForm:
        for whole, name, get in self._cx.arguments.wholes:
            if not isinstance(value, View) and value == whole:
                self.arguments[name] = get
                return Named(name)
        match value:
            case Items():
                return self._made(getattr(value.maker, "_make", list), self._assign(position, tuple(value)))
            case Static(str() | Enum() as thing):
                return Named(self._name(thing))
            case tuple():
                return tuple(self._assign(position, item) for item in value)
            case Scalar(expr, kind) | Mixed(kind, expr):
                return Returned(self._carry(position, cast(expr, kind.type)), as_python=kind.weak)
            case View():
                if value not in self._views:
                    self._views[value] = self._view(position, value)
                return self._views[value]
        if value not in (NONE, INVALID):
            self._cx.diagnostics.append(Diagnostic(position, f"returning {describe(value)} is not supported"))
        return None

    def _name(self, thing: Any) -> str:
        known = (
            name for name, other in self.objects.items() if type(other) is type(thing) and other == thing
        )
        name = next(known, f"object {len(self.objects)}")
        self.objects[name] = thing
        return name

    def _made(self, maker: Callable[..., Any], *parts: ReturnForm) -> Made:
        return Made(self._name(maker), parts)

    def _carry(self, position: Position, expr: Expr) -> Var:
        key = len(self._code), expr.type
        if key not in self._slots:
            self._slots[key] = self._cx.names.variable("result", expr.type)
        self._code.append(Assign(self._slots[key], expr, position=position))
        return self._slots[key]

    def _view(self, position: Position, view: View) -> ReturnForm:
        if view.through:
            with self._cx.branch() as code:
                view = storage.copied(self._cx, Site(position, self._cx.exact), view, view.array.name)
            self._code += code
            self._local.add(view.array)
        array = view.array
        if array in self._renewed or array.contents is not None:
            array = self._copy(position, array)
        if array in self._local:
            self.arrays.add(array)
        if view == views.whole(view.array):
            return Named(array.name)

        def carried(expr: Expr) -> Expr:
            return expr if isinstance(expr, Const) else self._carry(position, expr)

        bases = range(len(array.shape))
        return ReturnedView(
            array.name,
            tuple(map(carried, view.origin)),
            tuple(carried(axis.extent) for axis in view.axes),
            tuple(
                tuple(carried(axis.step) if axis.base == at else views.ZERO for at in bases)
                for axis in view.axes
            ),
        )

    def _copy(self, position: Position, array: Array) -> Array:
        """An array of the same contents that is allocated once in a call, as an output must be."""
        if array not in self._copies:
            names = self._cx.names
            copy = self._copies[array] = build.dense_array(names.fresh(array.name), array.type, array.shape)
            counters = tuple(names.variable("index") for _ in array.shape)
            nest: Stmt = Assign(
                Load(copy, counters, position), Load(array, counters, position), position=position
            )
            for counter, extent in zip(reversed(counters), reversed(array.shape), strict=True):
                nest = For(counter, views.ZERO, extent, views.ONE, (nest,), position=position)
            self._code += Allocate(copy, position=position), nest
            self._local.add(copy)
        return self._copies[array]
