"""The report's statements: one for each line of the source and depth of loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from polyacc.ir import Allocate, Assign, Body, Const, For, Function, Load, Position, Stmt, Update, While, walk
from polyacc.report import StatementReport

_Key = tuple[str, int, int]


def _key(position: Position, depth: int) -> _Key:
    return position.file, position.line, depth


def nested(body: Body, depth: int = 0) -> Iterator[tuple[Stmt, int]]:
    """Every statement, with the number of loops around it."""
    for stmt in body:
        yield stmt, depth
        for inner in walk.bodies(stmt):
            yield from nested(inner, depth + isinstance(stmt, For | While))


def _own_lines(source: Function) -> dict[_Key, Position]:
    """Where the source assigns something, leaving out what merely runs a header, a loop's or its own."""
    loops = (
        _key(stmt.position, depth) for stmt, depth in nested(source.body) if isinstance(stmt, For | While)
    )
    headers = {*loops, _key(source.position, 0)}
    header_lines = {key[:2] for key in headers}
    found: dict[_Key, Position] = {}
    for stmt, depth in nested(source.body):
        if isinstance(stmt, Assign | Update) and stmt.position.line:
            key = _key(stmt.position, depth)
            touches_array = any(isinstance(e, Load) for e in (stmt.target, *walk.expressions([stmt])))
            is_work = key not in headers and (touches_array or stmt.target.type.is_float)
            if isinstance(stmt.value, Const) and "=" not in stmt.position.text:
                continue  # a bare declaration
            if key[:2] not in header_lines or is_work or isinstance(stmt.target, Load):
                found.setdefault(key, stmt.position)
    return found


def temporaries(source: Function) -> Iterator[tuple[Stmt, int, list[tuple[Stmt, int]]]]:
    """Each store to an array that may be fused away, its depth, and the statements that read the array."""
    code = list(nested(source.body))
    readers: dict[object, list[tuple[Stmt, int]]] = {
        stmt.array: [] for stmt, _ in code if isinstance(stmt, Allocate) and stmt.is_written_whole
    }
    for stmt, depth in code if readers else ():
        for array in walk.storages(*walk.inputs(stmt)) & readers.keys():
            readers[array].append((stmt, depth))
    for stmt, depth in code:
        if isinstance(stmt, Assign) and walk.storage(stmt.target) in readers:
            yield stmt, depth, readers[walk.storage(stmt.target)]


def source_statements(source: Function, scheduled: Iterable[StatementReport]) -> tuple[StatementReport, ...]:
    """A temporary that was folded into others shares the fate of the statements around it."""
    dims: dict[_Key, int] = {}
    for report in scheduled:
        key = _key(report.position, report.depth)
        dims[key] = min(dims.get(key, report.parallel_dims), report.parallel_dims)
    folded: dict[_Key, int] = {}

    def visit(body: Body, depth: int, around: int) -> None:
        keys = (_key(stmt.position, at) for stmt, at in nested(body, depth))
        spread = min(min((dims[key] for key in keys if key in dims), default=around), depth)
        for stmt in body:
            folded.setdefault(_key(stmt.position, depth), spread)
            for inner in walk.bodies(stmt):
                visit(inner, depth + isinstance(stmt, For | While), spread)

    visit(source.body, 0, 0)
    for stmt, depth, readers in reversed(list(temporaries(source))):
        keys = (_key(reader.position, at) for reader, at in readers)
        spread = min((dims.get(key, folded[key]) for key in keys), default=depth)
        folded[_key(stmt.position, depth)] = min(spread, depth)
    return tuple(
        StatementReport(position, key[2], dims.get(key, folded[key]))
        for key, position in sorted(_own_lines(source).items())
    )
