"""The IR as text that reads like Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from polyacc.ir import expressions as e
from polyacc.ir import statements as s
from polyacc.ir.function import Function
from polyacc.ir.operations import COMPARISONS, Op
from polyacc.ir.program import Kernel, Program
from polyacc.ir.types import Type

_OR, _AND, _COMPARISON, _ATOM = 1, 2, 3, 10
_INFIX = {
    **dict.fromkeys(COMPARISONS, _COMPARISON),
    Op.OR: 4,
    Op.XOR: 5,
    Op.AND: 6,
    **dict.fromkeys((Op.SHL, Op.SHR), 7),
    **dict.fromkeys((Op.ADD, Op.SUB), 8),
    **dict.fromkeys((Op.MUL, Op.DIV, Op.FLOOR_DIV, Op.FLOOR_MOD), 9),
}
_REGISTERS = {"thread": "threadIdx", "threads": "blockDim", "block": "blockIdx", "blocks": "gridDim"}


def format_expr(expr: e.Expr, name: Callable[[str], str] = str) -> str:
    """`name` gives the spelling of each variable and array."""

    def listed(items: Iterable[e.Expr]) -> str:
        return ", ".join(text(item) for item in items)

    def text(node: e.Expr, least: int = 0) -> str:
        spelling, binding = spell(node)
        return spelling if binding >= least else f"({spelling})"

    def spell(node: e.Expr) -> tuple[str, int]:
        match node:
            case e.Const(value):
                return repr(value), _ATOM
            case e.Var():
                return name(node.name), _ATOM
            case e.Load(array, indices):
                return f"{name(array.name)}[{listed(indices)}]", _ATOM
            case e.Apply(op, (left, right)) if op in _INFIX:
                binding = _INFIX[op]
                on_left = text(left, binding + (op in COMPARISONS))
                return f"{on_left} {op.value} {text(right, binding + 1)}", binding
            case e.Apply(op, operands):
                return f"{op.name.lower()}({listed(operands)})", _ATOM
            case e.Call(function, operands):
                return f"{function}({listed(operands)})", _ATOM
            case e.Cast(value, type):
                return f"{type}({text(value)})", _ATOM
            case e.Select(left, right, e.Const(False, Type.BOOL)):
                return f"{text(left, _AND)} and {text(right, _AND)}", _AND
            case e.Select(left, e.Const(True, Type.BOOL), right):
                return f"{text(left, _OR)} or {text(right, _OR)}", _OR
            case e.Select(condition, then, otherwise):
                return f"{text(then, _OR)} if {text(condition, _OR)} else {text(otherwise)}", 0
            case e.Subscript(index, _, from_end):
                return f"{'wrapped' if from_end else 'bounded'}({text(index)})", _ATOM
            case e.Checked(value, condition):
                return f"checked({listed((value, condition))})", _ATOM
            case e.Geometry(register, axis):
                return f"{_REGISTERS[register]}.{'xyz'[axis]}", _ATOM
            case e.IsAligned(array, indices, size):
                return f"aligned({text(e.Load(array, indices))}, {size})", _ATOM

    return text(expr)


def _listed(items: Iterable[e.Expr]) -> str:
    return ", ".join(map(format_expr, items))


def _declared(item: e.Var | e.Array) -> str:
    return f"{item.name}: {item.type}" + (f"[{_listed(item.shape)}]" if isinstance(item, e.Array) else "")


def _suite(header: str, body: s.Body) -> Iterator[str]:
    yield f"{header}:"
    yield from (f"    {line}" for line in [line for stmt in body for line in _lines(stmt)] or ["pass"])


def _lines(stmt: s.Stmt) -> Iterator[str]:
    match stmt:
        case s.Assign(target, value):
            yield f"{format_expr(target)} = {format_expr(value)}"
        case s.Update(target, op, value, flipped, atomic):
            marks = "atomic " * atomic + "flipped " * flipped
            yield f"{marks}{format_expr(target)} {op.value}= {format_expr(value)}"
        case s.If(condition, then, otherwise):
            yield from _suite(f"if {format_expr(condition)}", then)
            if otherwise:
                yield from _suite("else", otherwise)
        case s.For(counter, start, stop, step, body):
            bounds = (start, stop) if step == e.Const(1, step.type) else (start, stop, step)
            mark = (
                "independent " * stmt.independent
                + "lockstep " * stmt.in_lockstep
                + "replayed " * bool(stmt.replay)
            )
            yield from _suite(f"{mark}for {counter.name} in range({_listed(bounds)})", body)
        case s.While(condition, body):
            yield from _suite(f"while {format_expr(condition)}", body)
        case s.Block(label, body):
            yield from _suite(f"block {label}", body)
        case s.Exit(label):
            yield f"exit {label}"
        case s.Check(condition, fault):
            yield f"check {format_expr(condition)} else {fault.kind}"
        case s.Allocate(array):
            yield f"allocate {_declared(array)}"
        case s.LoadPack(targets, first):
            yield f"{_listed(targets)} = pack({format_expr(first)})"
        case s.StorePack(first, values):
            yield f"pack({format_expr(first)}) = {_listed(values)}"
        case s.Barrier(lanes):
            yield f"barrier({'' if lanes is None else format_expr(lanes)})"
        case s.GridBarrier(arrivals):
            yield f"grid_barrier({format_expr(arrivals)})"
        case s.Shuffle(target, value, distance, lanes):
            yield f"{target.name} = shuffle_xor({_listed((value, distance, lanes))})"
        case s.CopyAsync(target, source, count, condition):
            unless = (
                "" if isinstance(condition, e.Const) and condition.value else f" if {format_expr(condition)}"
            )
            yield f"copy_async({_listed((target, source))}{unless}, {count})"
        case s.CommitCopies():
            yield "commit_copies()"
        case s.AwaitCopies(spared):
            yield f"await_copies({spared})"
        case s.LoadMatrices(targets, row, transposed):
            yield f"{_listed(targets)} = {'transposed_' * transposed}matrices({format_expr(row)})"
        case s.MatrixMultiply(shape, sums, a, b):
            yield f"{_listed(sums)} += {shape}_{shape.element}([{_listed(a)}], [{_listed(b)}])"
        case s.Launch(kernel, grid, block):
            yield f"launch {kernel} grid=({_listed(grid)}) block=({_listed(block)})"


def format_body(body: s.Body) -> str:
    return "\n".join(line for stmt in body for line in _lines(stmt))


def _definition(header: str, parameters: Iterable[e.Var | e.Array], suffix: str, body: s.Body) -> str:
    return "\n".join(_suite(f"{header}({', '.join(map(_declared, parameters))}){suffix}", body))


def _returning(results: tuple[e.Var, ...]) -> str:
    return f" -> {_listed(results)}" if results else ""


def format_function(function: Function) -> str:
    return _definition(
        f"def {function.name}", function.parameters, _returning(function.results), function.body
    )


def format_kernel(kernel: Kernel) -> str:
    shared = f" shared({', '.join(map(_declared, kernel.shared))})" if kernel.shared else ""
    return _definition(f"kernel {kernel.name}", kernel.parameters, shared, kernel.body)


def format_program(program: Program) -> str:
    host = _definition(f"host {program.name}", program.parameters, _returning(program.results), program.host)
    return "\n\n".join([*map(format_kernel, program.kernels), host])
