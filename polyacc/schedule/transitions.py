"""What one iteration does to the value that a loop carries, in a form that composes."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from polyacc.ir import (
    Apply,
    Assign,
    Body,
    Cast,
    Checked,
    Expr,
    If,
    Load,
    Op,
    Place,
    Select,
    Type,
    Update,
    Var,
    build,
    walk,
)
from polyacc.normalize.updates import as_update, identity

#: Nodes in the largest value that is followed. Each use of a temporary copies its value.
_LARGEST = 300
#: Names a value that cannot be told, which matters only if the carried value depends on it.
_UNKNOWN = "unknown#"


@dataclass(frozen=True)
class Transition:
    """`new = op(scale * old, offset)`, in `type`. A part that is None is left out. Only a sum has a scale."""

    op: Op
    type: Type
    scale: Expr | None
    offset: Expr | None
    #: As `Update.flipped`.
    flipped: bool = False


class _Unsuitable(Exception):
    pass


def find_transition(body: Body, read: Place, written: Place) -> Transition | None:
    """Of an iteration that takes the value from `read` and leaves it in `written`.

    The two are the only places of their storage in `body`, and their indices do not change in it.
    """
    old = Var("carried#", read.type)
    try:
        values = _Values(body, read, old)
        values.run(body)
        new = values.of(written)
    except _Unsuitable:
        return None
    if _UNKNOWN in {each.name for each in walk.variables(new)} or old not in walk.variables(new):
        return None
    return _as_linear(new, old) or _as_accumulation(new, old)


class _Values:
    """Runs code without loops on expressions, in terms of what holds when the iteration starts."""

    def __init__(self, body: Body, read: Place, old: Var) -> None:
        self._changed = walk.written_by(body)
        self._carried = walk.storage(read)
        self._known: dict[Expr, Expr] = {read: old}

    def of(self, expr: Expr) -> Expr:
        value = walk.rewrite(expr, self._held)
        if any(itertools.islice(walk.subexpressions(value), _LARGEST, None)):
            raise _Unsuitable
        return value

    def _held(self, expr: Expr) -> Expr:
        if not isinstance(expr, Var | Load):
            return expr
        if expr in self._known:
            return self._known[expr]
        is_stale = expr in self._changed or self._twins(expr)
        return Var(_UNKNOWN, expr.type) if is_stale else expr

    def _twins(self, place: Place) -> list[Load]:
        """The elements written so far that may be this one."""
        if not isinstance(place, Load) or place.array == self._carried:
            return []
        return [each for each in self._known if isinstance(each, Load) and each.array == place.array]

    def _assign(self, target: Place, value: Expr) -> None:
        unknown = Var(_UNKNOWN, target.type)
        if isinstance(target, Load):
            target = Load(target.array, tuple(map(self.of, target.indices)))
        self._known |= dict.fromkeys(self._twins(target), unknown)
        self._known[target] = value

    def run(self, body: Body) -> None:
        for stmt in body:
            match stmt:
                case Assign(target, value):
                    self._assign(target, self.of(value))
                case Update(target, op, value, flipped):
                    operands = (build.cast(target, value.type), value)[:: -1 if flipped else 1]
                    self._assign(target, self.of(build.cast(Apply(op, operands, value.type), target.type)))
                case If(condition, then, otherwise):
                    self._branch(self.of(condition), then, otherwise)
                case _:
                    raise _Unsuitable

    def _branch(self, condition: Expr, *arms: Body) -> None:
        before, after = self._known, []
        for arm in arms:
            self._known = dict(before)
            self.run(arm)
            after.append(self._known)
        places, held = list(after[0] | after[1]), []
        for known in after:
            self._known = known
            held.append(list(map(self._held, places)))
        self._known = {
            place: then if then is otherwise else Select(condition, then, otherwise)
            for place, then, otherwise in zip(places, *held, strict=True)
        }


def _as_accumulation(new: Expr, old: Var) -> Transition | None:
    """A minimum, a maximum or a bitwise operation, perhaps under conditions."""
    update = as_update(old, new)
    if update and update.op not in (Op.ADD, Op.MUL) and update.value.type is old.type:
        return Transition(update.op, old.type, None, update.value, update.flipped)
    if not isinstance(new, Select) or old in walk.variables(new.condition):
        return None
    arms = (new.then, new.otherwise)
    found = {arm: _as_accumulation(arm, old) for arm in arms if arm != old}
    steps = list(filter(None, found.values()))
    if len(steps) < len(found) or len({(each.op, each.flipped) for each in steps}) != 1:
        return None
    nothing = identity(steps[0].op, old.type)
    offsets = (((each := found.get(arm)) and each.offset) or nothing for arm in arms)
    return Transition(steps[0].op, old.type, None, Select(new.condition, *offsets), steps[0].flipped)


def _as_linear(new: Expr, old: Var) -> Transition | None:
    # A 16-bit float's roundings are too coarse to be regrouped.
    if old.type.is_integer or old.type in (Type.F32, Type.F64):
        for type in (old.type, Type.F64) if old.type is Type.F32 else (old.type,):
            linear = _Linear(old, type)
            try:
                scale, offset = linear.parts(new)
            except _Unsuitable:
                continue
            return Transition(Op.ADD, type, None if scale == linear.one and offset else scale, offset)
    return None


_Part = Expr | None


def _negated(parts: tuple[_Part, _Part]) -> tuple[_Part, _Part]:
    scale, offset = (part and build.apply(Op.NEG, part) for part in parts)
    return scale, offset


class _Linear:
    """Takes an expression apart as `scale * old + offset`. None stands for 0."""

    def __init__(self, old: Var, type: Type) -> None:
        self._old, self._type = old, type
        self.one = build.const(1, type)

    def _is_free(self, expr: Expr) -> bool:
        return self._old not in walk.variables(expr)

    def _keeps_the_value(self, type: Type) -> bool:
        """Wrapping integers agree in their low bits. A float only loses some roundings."""
        if self._type.is_float:
            return type in (self._old.type, self._type)
        return type.is_integer and type.bits >= self._type.bits

    def parts(self, expr: Expr) -> tuple[_Part, _Part]:
        if self._is_free(expr):
            return None, build.cast(expr, self._type)
        match expr:
            case Var():
                return self.one, None
            case Cast(value, type) if self._keeps_the_value(type):
                return self.parts(value)
            case Checked(value):  # the iteration itself still checks
                return self.parts(value)
            case Apply(Op.NEG, (value,)):
                return _negated(self.parts(value))
            case Apply(Op.ADD | Op.SUB as op, (a, b)):
                right = self.parts(b)
                if op is Op.SUB:
                    right = _negated(right)
                pairs = zip(self.parts(a), right, strict=True)
                scale, offset = (build.add(x, y) if x and y else x or y for x, y in pairs)
            case Apply(Op.MUL, (factor, value)) if self._is_free(factor):
                return self._scaled(value, Op.MUL, factor)
            case Apply(Op.MUL | Op.DIV as op, (value, factor)) if self._is_free(factor):
                return self._scaled(value, op, factor)
            case Apply(Op.SHL, (value, count)) if self._is_free(count):
                return self._scaled(value, Op.MUL, build.apply(Op.SHL, 1, count))
            case Select(condition, then, otherwise) if self._is_free(condition):
                (then_scale, then_offset), (else_scale, else_offset) = self.parts(then), self.parts(otherwise)
                scale = self._either(condition, then_scale, else_scale, build.const(0, self._type))
                offset = self._either(condition, then_offset, else_offset, identity(Op.ADD, self._type))
            case _:
                raise _Unsuitable
        return scale, offset

    def _scaled(self, value: Expr, op: Op, factor: Expr) -> tuple[_Part, _Part]:
        scale, offset = (p and build.apply(op, p, build.cast(factor, self._type)) for p in self.parts(value))
        return scale, offset

    @staticmethod
    def _either(condition: Expr, then: _Part, otherwise: _Part, zero: Expr) -> _Part:
        return then if then == otherwise else Select(condition, then or zero, otherwise or zero)
