"""Makes constants of the sizes that give an inner loop only a few iterations, such as three coordinates.

Such a loop is then unrolled, and the long loop around it is the one to vectorise.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from polyacc.ir import INDEX, Array, Body, Const, Expr, For, Function, Load, Op, Var, build, walk
from polyacc.normalize.witness import Witness

#: The most iterations of a loop that counts as short.
SHORT_LOOP = 8
#: With fewer runs of the loop than this, a variant for each of its lengths is not worth compiling.
_MANY_RUNS = 1024


def with_short_loops_fixed(function: Function, witness: Witness, is_tiny: bool) -> Function:
    longest, many_runs = (2, 8) if is_tiny else (SHORT_LOOP, _MANY_RUNS)
    fixed: dict[Var, Expr] = {}
    for loop, runs in _inner_loops(function.body, (), witness):
        sizes = sorted(walk.variables(loop.start, loop.stop) - fixed.keys(), key=lambda size: size.name)
        are_small = (build.apply(Op.LE, build.cast(size, INDEX), longest) for size in sizes)
        is_short = build.all_of([*are_small, build.apply(Op.GE, runs, many_runs)])
        most_runs = build.substitute(runs, {size: build.const(longest, size.type) for size in sizes})
        if not sizes or (isinstance(most_runs, Const) and most_runs.value < many_runs):
            continue
        reason = f"no short loop at line {loop.position.line} runs very often"
        if not witness.assume(build.negate(is_short), reason):
            fixed |= {size: _constant(size, witness) for size in sizes}
    if not fixed:
        return function
    arrays = {array: _with_short_strides(array, witness) for array in _parameters_in(function)}
    body = walk.rewrite_statements(
        function.body,
        lambda stmt: [
            walk.map_expressions(walk.replace_arrays(stmt, arrays), lambda e: build.substitute(e, fixed))
        ],
    )
    return replace(function, body=body)


def _inner_loops(body: Body, around: tuple[Expr, ...], witness: Witness) -> Iterator[tuple[For, Expr]]:
    """Those whose bounds the call settles, each with how often it runs as far as the call settles that."""
    for stmt in body:
        inside = around
        if isinstance(stmt, For) and witness.is_static(trips := build.sub(stmt.stop, stmt.start)):
            if around and all(size.type.is_integer for size in walk.variables(trips)):
                yield stmt, build.mul(*around)
            inside = (*around, trips)
        for inner in walk.bodies(stmt):
            yield from _inner_loops(inner, inside, witness)


def _constant(size: Var, witness: Witness) -> Expr:
    value = build.const(witness.peek(size), size.type)
    witness.assume(build.apply(Op.EQ, size, value), "a short loop has this length")
    return value


def _parameters_in(function: Function) -> list[Array]:
    """As its body has them, with the strides that are constants already."""
    places = (place for stmt in walk.statements(function.body) for place in walk.targets(stmt))
    loads = (each for each in (*walk.expressions(function.body), *places) if isinstance(each, Load))
    return list(dict.fromkeys(load.array for load in loads if load.array in function.arrays))


def _with_short_strides(array: Array, witness: Witness) -> Array:
    strides = (
        _constant(stride, witness)
        if isinstance(stride, Var) and 0 < witness.peek(stride) <= SHORT_LOOP
        else stride
        for stride in array.strides
    )
    return replace(array, strides=tuple(strides))
