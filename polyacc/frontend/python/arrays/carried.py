"""Arrays that one iteration of a loop makes and the next uses, as in `u = u + dt * f(u)`.

At the end of the iteration each is copied to a *home* outside the loop, to which its names are then bound. A
home is used again once no name reaches it, so memory does not grow and aliases keep their meaning.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from polyacc.errors import CompileError, Diagnostic
from polyacc.frontend.python import tidy, views
from polyacc.frontend.python.arrays import sizes, storage
from polyacc.frontend.python.arrays.lifetimes import formula_before
from polyacc.frontend.python.arrays.sizes import Shape
from polyacc.frontend.python.context import Context, Edge
from polyacc.frontend.python.liveness import read_in
from polyacc.frontend.python.values import Choice, Closure, Invalid, Lazy, Site, Value, View, map_leaves
from polyacc.frontend.python.variables import leaves, narrowed, selectors_in, switch
from polyacc.ir import Allocate, Array, Body, Stmt, build, walk


def _views_in(value: Value) -> Iterator[View]:
    for leaf in leaves(value):
        match leaf:
            case View():
                yield leaf
            case Choice(options=held) | Closure(defaults=held):
                yield from _views_in(held)


def _is_own(cx: Context, view: View) -> bool:
    """Whether it is all of an array that the function has made, and that no caller or loop holds."""
    is_made_here = any(frame is cx.frame for frame in cx.local_arrays.get(view.array, ()))
    return is_made_here and view == views.whole(view.array) and view.array not in cx.iterated


def _require_shape(
    cx: Context, site: Site, name: str, old: Shape, new: Shape, earlier: Sequence[Stmt]
) -> None:
    """`earlier` is the code that finds the new shape."""
    message = f"`{name}` changes its shape from one iteration to the next, which is not supported"
    if any(map(sizes.usually_differ, old, (formula_before(extent, earlier) or extent for extent in new))):
        hint = "allocate enough beforehand, and keep the length in a variable"
        raise CompileError(Diagnostic(site.position, message, hint))
    cx.check(site, build.all_of(map(sizes.equal, old, new)), NotImplementedError, message)


def update_in_place(cx: Context, site: Site, name: str, value: Value) -> bool:
    """Does `x = x + y` in a loop as `x += y`, if nothing could tell. Says whether it has."""
    old = cx.bindings.get(name)
    is_carried = bool(cx.frame.loops) and name in cx.frame.loops[-1].carried
    if not (is_carried and isinstance(old, View) and isinstance(value, Lazy) and _is_own(cx, old)):
        return False
    others = tuple(bound for other, bound in cx.bindings.items() if other != name)
    if any(view.array == old.array for view in _views_in(others)):
        return False
    if value.type is not old.type or not _may_be_equal(old.shape, value.shape):
        return False
    if not storage.reads_in_step(cx, value, old):
        return False
    _require_shape(cx, site, name, old.shape, value.shape, cx.code)
    storage.store(cx, site, old, replace(value, shape=old.shape))
    return True


class Homes:
    """Those of one loop. They are allocated in the code that is being emitted, ahead of the loop."""

    def __init__(self, cx: Context, site: Site, loop: ast.For | ast.While, carried: frozenset[str]) -> None:
        self._cx, self._site = cx, site
        self._carried, self._live = sorted(carried), cx.frame.liveness.at_head[loop]
        self._outside, self._entry = cx.code, dict(cx.bindings)
        self._older = set(cx.local_arrays)
        self._body: Body = ()
        if isinstance(loop, ast.For) and not ast.unparse(loop.iter).startswith("range("):
            names = read_in(loop.iter)
            if any(isinstance(self._entry.get(name), Closure) for name in names):
                names |= cx.frame.liveness.in_closures
            looped_over = self._values(self._entry, names)
            cx.iterated.update(view.array for view in _views_in(looped_over))
        # An array that the function made before the loop is its name's first home.
        self._homes: defaultdict[str, list[View]] = defaultdict(list)
        for name in carried & self._entry.keys():
            self._homes[name] += (view for view in _views_in(self._entry[name]) if _is_own(cx, view))

    def edges(self, edges: Sequence[Edge], body: Body) -> list[Edge]:
        """Edges that stand for these ends of an iteration, and carry no array that `body` has made."""
        result: list[Edge] = []
        for edge in edges:
            if not any(self._is_new(view) for view in _views_in(self._values(edge.bindings, self._carried))):
                result.append(edge)
                continue
            self._body = tidy.fill_edges(body, self._cx.moves)
            with self._cx.branch(edge.bindings) as code:
                self._in_versions(lambda: result.append(self._cx.edge()))
            self._cx.moves[edge.label] = tuple(code)
        return result

    @staticmethod
    def _values(bindings: dict[str, Value], names: Sequence[str] | frozenset[str]) -> tuple[Value, ...]:
        return tuple(bindings[name] for name in names if name in bindings)

    def _is_new(self, view: View) -> bool:
        return view.array in self._cx.local_arrays and view.array not in self._older

    def _in_versions(self, finish: Callable[[], None]) -> None:
        cx = self._cx
        for selector, count in selectors_in(self._values(cx.bindings, self._carried)).items():
            arms = []
            for option in range(count):
                bindings = {name: narrowed(value, selector, option) for name, value in cx.bindings.items()}
                with cx.branch(bindings) as code:
                    arms.append(code)
                    self._in_versions(finish)
            cx.code.extend(switch(self._site, selector, arms))
            return
        self._move()
        finish()

    def _move(self) -> None:
        bindings = self._cx.bindings
        live = list(_views_in(self._values(bindings, self._live)))
        taken = {view.array for view in live} | self._cx.iterated
        moved: dict[View, Value] = {}
        for name in self._carried:
            for view in _views_in(self._values(bindings, [name])):
                if not self._is_new(view) or view in moved:
                    continue
                if any(other.array == view.array and other != view for other in live):
                    moved[view] = Invalid("it is one of several views of an array that a loop has made")
                elif home := self._home(name, view, taken):
                    taken.add(home.array)
                    self._copy(name, view, home)
                    moved[view] = home
                else:
                    moved[view] = Invalid("it is an array that a loop has made, of a size that varies")
        for name in bindings.keys() & self._carried:
            bindings[name] = map_leaves(
                bindings[name], lambda leaf: moved.get(leaf, leaf) if isinstance(leaf, View) else leaf
            )

    def _home(self, name: str, view: View, taken: set[Array]) -> View | None:
        for home in self._homes[name]:
            if home.array not in taken and home.type is view.type and _may_be_equal(home.shape, view.shape):
                return home
        shape = self._steady_shape(name, view)
        if shape is None:
            return None
        with self._cx.branch() as code:
            home = storage.allocate(self._cx, self._site, name, view.type, shape)
        self._outside.extend(code)
        self._older.add(home.array)
        self._homes[name].append(home)
        return home

    def _steady_shape(self, name: str, view: View) -> Shape | None:
        """The view's shape in terms of what is known before the loop, or else the shape that the name had."""
        earlier = _leading_to(self._body, view.array) or ()
        varying = walk.written_by(self._body) | self._cx.ended_counters
        found = [formula_before(extent, earlier) for extent in view.shape]
        shape = tuple(one for one in found if one is not None and varying.isdisjoint(walk.variables(one)))
        if len(shape) == len(found):
            return shape
        before = self._entry.get(name)
        return before.shape if isinstance(before, View) and len(before.shape) == len(found) else None

    def _copy(self, name: str, view: View, home: View) -> None:
        cx, earlier = self._cx, _leading_to(self._body, view.array)
        site = replace(self._site, position=earlier[-1].position) if earlier else self._site
        _require_shape(cx, site, name, home.shape, view.shape, earlier or ())
        storage.write(cx, site, home, storage.as_array(cx, site, view))


def _may_be_equal(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and build.FALSE not in map(sizes.equal, first, second)


def _leading_to(body: Body, array: Array) -> Body | None:
    """The statements that run up to the array's allocation, less those that it stands in."""
    for number, stmt in enumerate(body):
        if stmt == Allocate(array):
            return body[: number + 1]
        for inner in walk.bodies(stmt):
            if path := _leading_to(inner, array):
                return (*body[:number], *path)
    return None
