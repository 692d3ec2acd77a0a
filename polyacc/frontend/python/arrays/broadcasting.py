"""Shapes after broadcasting. An axis may turn out to have length 1 only when the function is called."""

from __future__ import annotations

from collections.abc import Sequence

from polyacc.frontend.python.arrays.sizes import ONE, ZERO, Shape, equal, usually
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.values import Site
from polyacc.ir import Const, Expr, Op, Var, build


def kept(cx: Context, site: Site, size: Expr) -> Expr:
    """A constant or a variable that has this value for as long as an array of that size is in use."""
    held = cx.evaluate_now(site, size, "size")
    if isinstance(held, Var):
        cx.fixed.add(held)
    return held


def common_shape(cx: Context, site: Site, shapes: Sequence[Shape]) -> Shape:
    """What the shapes broadcast to. `steps` checks that each of them does."""
    result: list[Expr] = [ONE] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            so_far = result[axis]
            if so_far == ONE or (isinstance(extent, Const) and extent != ONE):
                result[axis] = extent
            elif extent not in (ONE, so_far):
                result[axis] = kept(cx, site, usually(_keeps_length(so_far, extent), so_far, extent))
    return tuple(result)


def _keeps_length(extent: Expr, other: Expr) -> Expr:
    return build.any_of([build.apply(Op.NE, extent, 1), equal(extent, other)])


def steps(
    cx: Context, site: Site, shape: Shape, wanted: Shape, problem: str, error: type[Exception]
) -> Shape:
    """For each axis of `shape`: 1 where it runs along its axis of `wanted`, and 0 where it is repeated."""
    surplus = max(len(shape) - len(wanted), 0)
    result = []
    for extent, length in zip(shape, ((ONE,) * surplus + wanted)[-len(shape) :], strict=False):
        if extent in (ONE, length):
            result.append(ZERO if extent == ONE else ONE)
            continue
        cx.check(site, build.any_of([equal(extent, length), equal(extent, 1)]), error, problem)
        result.append(kept(cx, site, usually(_keeps_length(extent, length), ONE, ZERO)))
    return tuple(result)
