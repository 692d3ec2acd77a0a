"""The IR's invariants. A failure here is a fault in the compiler, never in the user's code."""

from __future__ import annotations

from collections.abc import Iterable

from polyacc.ir import expressions as e
from polyacc.ir import operations as ops
from polyacc.ir import statements as s
from polyacc.ir import walk
from polyacc.ir.function import Function
from polyacc.ir.layout import PACK_BYTES, constant_bytes, shared_layout
from polyacc.ir.matrices import LOADED_MATRICES
from polyacc.ir.printer import format_body, format_expr
from polyacc.ir.program import MAX_SHARED_BYTES, Program
from polyacc.ir.types import INDEX, Type

_KERNEL_ONLY = (
    s.LoadPack,
    s.StorePack,
    s.Barrier,
    s.GridBarrier,
    s.Shuffle,
    s.CopyAsync,
    s.CommitCopies,
    s.AwaitCopies,
    s.LoadMatrices,
    s.MatrixMultiply,
    e.Geometry,
    e.IsAligned,
)


class InvalidIR(AssertionError):
    pass


def verify_function(function: Function) -> None:
    _verify_code(function.signature, function.body, (*_KERNEL_ONLY, s.Launch))


def verify_program(program: Program) -> None:
    kernels = {kernel.name: kernel for kernel in program.kernels}
    _verify_code(program.parameters, program.host, _KERNEL_ONLY)
    for stmt in walk.statements(program.host):
        _require(not isinstance(stmt, s.Launch) or stmt.kernel in kernels, "an unknown kernel", stmt)
    for kernel in program.kernels:
        _verify_code((*kernel.parameters, *kernel.shared), kernel.body, (s.Launch,))
        # A block of one thread may be the CPU's, which has no such limit.
        if kernel.max_threads > 1 and shared_layout(kernel.shared).size > MAX_SHARED_BYTES:
            raise InvalidIR(f"{kernel.name} has too much shared memory")
        for stmt in walk.statements(kernel.body):
            sized = not isinstance(stmt, s.Allocate) or constant_bytes(stmt.array) is not None
            _require(sized, "a private array whose shape is not constant", stmt)
            _require(_spaces_are_right(stmt, kernel.shared), "an array in the wrong kind of memory", stmt)


def _spaces_are_right(stmt: s.Stmt, shared: tuple[e.Array, ...]) -> bool:
    match stmt:
        case s.CopyAsync(target, source):
            return target.array in shared and source.array not in shared
        case s.LoadMatrices(_, row):
            return row.array in shared
    return True


def _require(holds: bool, fault: str, stmt: s.Stmt) -> None:
    if not holds:
        raise InvalidIR(f"{fault}: {format_body((stmt,)).splitlines()[0]} ({stmt.position})")


def _verify_code(parameters: Iterable[e.Var | e.Array], code: s.Body, banned: tuple[type, ...]) -> None:
    given = frozenset(parameters)
    assigned = {item for item in walk.written_by(code) if isinstance(item, e.Var)}
    by_name: dict[str, e.Var | e.Array] = {}

    def visit(body: s.Body, scope: frozenset[e.Var | e.Array], labels: frozenset[str]) -> None:
        for stmt in body:
            _require(not isinstance(stmt, banned), "a statement that does not belong here", stmt)
            _require(_statement_is_typed(stmt), "wrong types", stmt)
            for expr in walk.subexpressions(*walk.inputs(stmt), *walk.targets(stmt)):
                _require(not isinstance(expr, banned), "an expression that does not belong here", stmt)
                if not _expression_is_typed(expr):
                    _require(False, f"wrong types in {format_expr(expr)}", stmt)
                if isinstance(expr, e.Var | e.Load):
                    item = walk.storage(expr)
                    is_table = isinstance(item, e.Array) and item.contents is not None
                    _require(item in scope or item in assigned or is_table, f"{item.name} is unknown", stmt)
                    _require(by_name.setdefault(item.name, item) == item, f"two {item.name}", stmt)
            for place in walk.targets(stmt):
                _require(place not in scope, "a parameter or counter is assigned", stmt)
            match stmt:
                case s.Allocate(array):
                    scope |= {array}
                case s.Exit(label):
                    _require(label in labels, "an exit outside its block", stmt)
                case s.For(counter):
                    _require(counter not in scope and counter not in assigned, "a counter in use", stmt)
                    visit(stmt.body, scope | {counter}, labels)
                case s.Block(label):
                    visit(stmt.body, scope, labels | {label})
                case _:
                    for inner in walk.bodies(stmt):
                        visit(inner, scope, labels)

    visit(code, given, frozenset())


def _all_are(type: Type, exprs: Iterable[e.Expr]) -> bool:
    return all(expr.type is type for expr in exprs)


def _accepts(op: ops.Op, type: Type) -> bool:
    if type is Type.BOOL:
        return op in ops.BITWISE or op in ops.COMPARISONS
    return op not in (ops.INTEGER_ONLY if type.is_float else ops.FLOAT_ONLY)


def _expression_is_typed(expr: e.Expr) -> bool:
    match expr:
        case e.Const(value, type):
            return isinstance(value, float) if type.is_float else type.min <= value <= type.max
        case e.Load(array, indices) | e.IsAligned(array, indices):
            return len(indices) == len(array.shape) and _all_are(INDEX, indices)
        case e.Apply(op, operands, type):
            given = operands[0].type
            return (
                len(operands) == (1 if op in ops.UNARY else 2)
                and _all_are(given, operands)
                and _accepts(op, given)
                and type is ops.result_type(op, given)
            )
        case e.Call(function, operands, type):
            return (
                ops.MATH_FUNCTIONS.get(function) == len(operands)
                and type.is_float
                and _all_are(type, operands)
            )
        case e.Select(condition, then, otherwise):
            return condition.type is Type.BOOL and then.type is otherwise.type
        case e.Subscript(index, extent):
            return _all_are(INDEX, (index, extent))
        case e.Checked(_, condition):
            return condition.type is Type.BOOL
    return True


def _statement_is_typed(stmt: s.Stmt) -> bool:
    match stmt:
        case s.Assign(target, value):
            return target.type is value.type
        case s.Update(target, op, value):
            return _accepts(op, value.type) and (isinstance(target, e.Load) or not stmt.atomic)
        case s.If(condition) | s.While(condition) | s.Check(condition):
            return condition.type is Type.BOOL
        case s.For(counter):
            return _all_are(INDEX, (counter, *walk.inputs(stmt)))
        case s.LoadPack(parts, first) | s.StorePack(first, parts):
            return _all_are(first.type, parts) and PACK_BYTES % (len(parts) * first.type.size) == 0
        case s.Barrier(lanes):
            return lanes is None or lanes.type is Type.U32
        case s.GridBarrier(arrivals):
            return arrivals.type is Type.U32 and not arrivals.indices
        case s.Shuffle(target, value, distance, lanes):
            return target.type is value.type and distance.type is INDEX and lanes.type is Type.U32
        case s.CopyAsync(target, source, count, condition):
            is_sized = count * source.type.size in (4, 8, PACK_BYTES)
            return is_sized and target.type is source.type and condition.type is Type.BOOL
        case s.LoadMatrices(targets):
            return len(targets) == LOADED_MATRICES and _all_are(Type.U32, targets)
        case s.MatrixMultiply(shape, sums, a, b):
            places = (shape.sum_places, shape.a_places, shape.b_places)
            return (
                list(map(len, (sums, a, b))) == list(map(len, places))
                and _all_are(shape.accumulator, sums)
                and _all_are(shape.register, (*a, *b))
            )
        case s.Allocate() | s.Launch():
            return _all_are(INDEX, walk.inputs(stmt))
    return True
