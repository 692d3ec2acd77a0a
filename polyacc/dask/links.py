"""Guesses which extents and scalars of a function are lengths of one axis.

A wrong guess can only lead to a refusal, since `reach` proves whatever it is given.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set

from polyacc.ir import Assign, Body, Checked, Expr, For, Load, Subscript, Var, walk


def linked(body: Body, seeds: Set[Var], candidates: Set[Var], together: Iterable[Set[Var]]) -> frozenset[Var]:
    """The candidates that bound a loop, or are the extent of an axis that it runs along, with a seed.

    Each set in `together` is known to be one length.
    """
    groups = [*together, *_groups(body, candidates)]
    found = set(seeds)
    while more := [group for group in groups if group & found and group - found]:
        found.update(*more)
    return frozenset(found & candidates)


def _groups(body: Body, candidates: Set[Var]) -> Iterator[Set[Var]]:
    #: For each variable, the candidates that its latest value derives from.
    origins = {each: {each} for each in candidates}

    def of(*roots: Expr) -> set[Var]:
        return {origin for root in roots for each in _terms(root) for origin in origins.get(each, ())}

    for stmt in walk.statements(body):
        for expr in walk.subexpressions(*walk.inputs(stmt), *walk.targets(stmt)):
            if isinstance(expr, Load):
                axes = zip(expr.indices, expr.array.shape, strict=True)
                yield from (of(index, extent) for index, extent in axes)
        if isinstance(stmt, For):
            origins[stmt.counter] = of(stmt.start, stmt.stop)
            yield origins[stmt.counter]
        elif isinstance(stmt, Assign) and isinstance(stmt.target, Var):
            origins[stmt.target] = of(stmt.value)


def _terms(expr: Expr) -> Iterator[Var]:
    """An element's value does not derive from its subscripts, nor a checked value from its check."""
    if isinstance(expr, Var):
        yield expr
    elif not isinstance(expr, Load):
        for operand in walk.operands(expr)[: 1 if isinstance(expr, Checked | Subscript) else None]:
            yield from _terms(operand)
