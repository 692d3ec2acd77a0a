"""Shapes after broadcasting. An axis may turn out to have length 1 only when the function is called."""

from __future__ import annotations

from collections.abc import Sequence

from polyacc.frontend.python.arrays.sizes import ONE, ZERO, Shape, equal, usually
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.values import Site
from polyacc.ir import Const, Expr, Var, build

MISMATCH = "operands could not be broadcast together"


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
                result[axis] = kept(
                    cx,
                    site,
                    usually(equal(so_far, extent), so_far, usually(equal(so_far, 1), extent, so_far)),
                )
    return tuple(result)


def steps(
    cx: Context, site: Site, shape: Shape, wanted: Shape, problem: str, error: type[Exception]
) -> Shape:
    """For each axis of `shape`: 1 where it runs along its axis of `wanted`, and 0 where it is repeated."""
    surplus = max(len(shape) - len(wanted), 0)
    result: list[Expr] = []
    for extent, length in zip(shape, ((ONE,) * surplus + wanted)[-len(shape) :], strict=False):
        if extent in (ONE, length):
            result.append(ZERO if extent == ONE else ONE)
            continue
        cx.check(site, usually(equal(length, extent), build.TRUE, equal(extent, 1)), error, problem)
        result.append(kept(cx, site, usually(equal(length, extent), ONE, ZERO)))
    return tuple(result)
