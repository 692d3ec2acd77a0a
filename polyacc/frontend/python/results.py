"""What the compiled function gives back to its caller."""

from __future__ import annotations

from polyacc.errors import Diagnostic
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast, has_kind
from polyacc.frontend.python.mixed import stays_held
from polyacc.frontend.python.values import (
    INVALID,
    NONE,
    Choice,
    Mixed,
    Scalar,
    Value,
    View,
    describe,
)
from polyacc.frontend.python.variables import leaves
from polyacc.ir import Assign, Body, If, Position, Returned, ReturnForm, Type, Var, build


class Results:
    """Collects the forms of the returned values, and the variables that carry them."""

    def __init__(self, cx: Context) -> None:
        self._cx = cx
        self._form = cx.names.variable("form", Type.I32)
        self._slots: dict[tuple[int, Type], Var] = {}
        self.forms: list[ReturnForm] = []

    @property
    def variables(self) -> tuple[Var, ...]:
        return (*([self._form] if len(self.forms) > 1 else []), *self._slots.values())

    def store(self, position: Position, value: Value) -> Body:
        for leaf in leaves(value):
            if isinstance(leaf, Mixed) and not self._is_promoted(leaf):
                return self._by_kind(position, value, leaf)
        code: list[Assign] = []
        form = self._assign(position, value, code)
        if form not in self.forms:
            self.forms.append(form)
        return (*code, Assign(self._form, build.const(self.forms.index(form), Type.I32), position=position))

    def _is_promoted(self, value: Mixed) -> bool:
        """Whether it can be returned in its promoted kind with its value unchanged."""
        return all(stays_held(value, case, value.kind.type, self._cx.exact) for case in value.cases)

    def _by_kind(self, position: Position, value: Value, mixed: Mixed) -> Body:
        def replaced(part: Value, scalar: Scalar) -> Value:
            if isinstance(part, tuple):
                return tuple(replaced(item, scalar) for item in part)
            return scalar if part is mixed else part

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

    def _assign(self, position: Position, value: Value, code: list[Assign]) -> ReturnForm:
        match value:
            case tuple():
                return tuple(self._assign(position, item, code) for item in value)
            case Scalar(expr, kind) | Mixed(kind, expr):
                key = len(code), kind.type
                if key not in self._slots:
                    self._slots[key] = self._cx.names.variable("result", kind.type)
                code.append(Assign(self._slots[key], cast(expr, kind.type), position=position))
                return Returned(self._slots[key], as_python=kind.weak)
        if value not in (NONE, INVALID):
            is_array = isinstance(value, View | Choice)
            hint = "arrays are changed in place, so the caller has them already" if is_array else ""
            what = "an array" if is_array else describe(value)
            self._cx.diagnostics.append(Diagnostic(position, f"returning {what} is not supported", hint))
        return None
