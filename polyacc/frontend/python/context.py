"""The state of one translation."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType
from typing import Any, NoReturn

from polyacc.errors import CompileError, Diagnostic
from polyacc.frontend.python.arguments import Arguments
from polyacc.frontend.python.liveness import Liveness
from polyacc.frontend.python.surroundings import Surroundings
from polyacc.frontend.python.syntax import Definition
from polyacc.frontend.python.values import Refusal, Site, Value
from polyacc.ir import (
    NOWHERE,
    Array,
    Assign,
    Block,
    Body,
    Check,
    Const,
    Exit,
    Expr,
    Names,
    Position,
    Stmt,
    Type,
    Var,
    build,
)

#: Of blocks, expressions and inlined calls together.
MAX_NESTING = 100
#: Of syntax nodes visited, with every inlined call and every pass over a loop.
MAX_STEPS = 500_000

Bindings = dict[str, Value]


class PathEnds(Exception):
    """Nothing after the statement that was just emitted can run."""


@dataclass(frozen=True, slots=True)
class Edge:
    """A path on its way to meet others. The assignments that it needs for that are filled in later."""

    label: str
    bindings: Bindings
    position: Position = NOWHERE


@dataclass
class Target:
    """Where `break`, `continue` or `return` goes, with the paths that arrive there."""

    label: str
    edges: list[Edge] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Loop:
    breaks: Target
    continues: Target
    #: The names whose values go from one iteration to the next, or out of the loop.
    carried: frozenset[str]


@dataclass
class Frame:
    """The compiled function, or one inlined call."""

    function: FunctionType
    definition: Definition
    liveness: Liveness
    returns: Target
    #: For a function of polyacc's own: the user's call, at which its errors point.
    stands_at: Position | None = None
    loops: list[Loop] = field(default_factory=list)
    variables: dict[tuple[str, str, Type], Var] = field(default_factory=dict)
    #: For a nested function: the names that it takes from the one around it.
    captured: Bindings = field(default_factory=dict)
    #: Its bindings while a function that it has called is translated.
    suspended: Bindings = field(default_factory=dict)

    def is_local(self, name: str) -> bool:
        return name in self.definition.local_names or name in self.captured


class Context:
    def __init__(
        self,
        arguments: Arguments,
        exact: bool,
        translate_block: Callable[[Context, Sequence[ast.stmt]], None],
        inline: Callable[..., Value],
    ) -> None:
        self.arguments = arguments
        self.exact = exact
        #: Expressions need this to inline a call, and statements are built on expressions.
        self.translate_block = translate_block
        #: Likewise for the operations on arrays that call a function of polyacc's library.
        self.inline = inline
        self.names = Names()
        self.surroundings = Surroundings()
        self.diagnostics: list[Diagnostic] = []
        self.definitions: dict[CodeType, Definition] = {}
        self.liveness: dict[ast.AST, Liveness] = {}
        self.frames: list[Frame] = []
        self.bindings: Bindings = {}
        self.code: list[Stmt] = []
        #: The assignments that stand in for each edge's empty block.
        self.moves: dict[str, Body] = {}
        #: Arrays from outside the function, by id, and the parameters that they become.
        self.captured: dict[int, tuple[Value, Any]] = {}
        self.captured_parts: dict[Array, Any] = {}
        #: The arrays that the function makes, each with the calls that were under way then.
        self.local_arrays: dict[Array, tuple[Frame, ...]] = {}
        #: Arrays that a loop runs over, and so holds on to whatever becomes of their names.
        self.iterated: set[Array] = set()
        #: What reports call an array that the statement at hand makes.
        self.name_of_result = "value"
        #: Variables that keep their value for as long as a name can be bound to them.
        self.fixed: set[Var] = set()
        self.ended_counters: set[Var] = set()
        self.naturals: set[Var] = set()
        #: Variables that tell a number's kind or whether it is bound, and those that tell a choice.
        self.tags: set[Var] = set()
        self.selectors: set[Var] = set()
        #: The operators that are steps of a sum or product.
        self.accumulations: set[ast.AST] = set()
        self._depth = 0
        self._steps = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def site(self, node: ast.AST) -> Site:
        return Site(self.frame.stands_at or self.frame.definition.position(node), self.exact, self.naturals)

    def report(self, node: ast.AST, refusal: Refusal) -> None:
        self.diagnostics.append(Diagnostic(self.site(node).position, refusal.message, refusal.hint))

    def fail(self) -> NoReturn:
        unique = dict.fromkeys(self.diagnostics)
        raise CompileError(
            *sorted(unique, key=lambda d: (d.position.file, d.position.line, d.position.column))
        )

    @contextmanager
    def visiting(self, node: ast.AST) -> Iterator[None]:
        self._steps += 1
        if self._depth >= MAX_NESTING or self._steps > MAX_STEPS:
            problem = (
                "too large" if self._steps > MAX_STEPS else f"nested more than {MAX_NESTING} levels deep"
            )
            self.report(node, Refusal(f"the function is {problem}", "split it into smaller steps"))
            self.fail()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @contextmanager
    def collecting(self) -> Iterator[list[Stmt]]:
        """Collects the code of a path that may end."""
        outside, self.code = self.code, []
        try:
            yield self.code
        except PathEnds as ended:
            # Here it forms a cycle with its frames, which would keep the caller's arrays alive.
            ended.__traceback__ = None
        finally:
            self.code = outside

    @contextmanager
    def branch(self, bindings: Bindings | None = None) -> Iterator[list[Stmt]]:
        """The same, and the bindings outside the path stay as they are."""
        outside, self.bindings = self.bindings, dict(self.bindings if bindings is None else bindings)
        try:
            with self.collecting() as code:
                yield code
        finally:
            self.bindings = outside

    def attempt(self, translate: Callable[[], Value]) -> Value | None:
        """None, with nothing emitted or reported, where any part is refused."""
        emitted, reported = len(self.code), len(self.diagnostics)
        with suppress(Refusal):
            value = translate()
            if len(self.diagnostics) == reported:
                return value
        del self.code[emitted:], self.diagnostics[reported:]
        return None

    def edge(self, bindings: Bindings | None = None) -> Edge:
        label = self.names.fresh("edge")
        self.code.append(Block(label, ()))
        self.moves[label] = ()
        return Edge(label, dict(self.bindings if bindings is None else bindings))

    def jump(self, site: Site, target: Target, bindings: Bindings | None = None) -> NoReturn:
        target.edges.append(replace(self.edge(bindings), position=site.position))
        self.code.append(Exit(target.label, position=site.position))
        raise PathEnds

    def target(self, name: str) -> Target:
        return Target(self.names.fresh(name))

    def variable(self, name: str, type: Type, role: str = "") -> Var:
        """The variable that holds a name's values of one type, or what `role` says about them."""
        key = name, role, type
        if key not in self.frame.variables:
            self.frame.variables[key] = self.names.variable(f"{name}.{role}" if role else name, type)
        return self.frame.variables[key]

    def admit_arguments(self) -> None:
        """Takes note of the parameters that the arguments have come to need."""
        for slot in self.arguments.slots:
            if isinstance(slot.parameter, Array):
                self.fix_shape(slot.parameter)
            else:
                self.fixed.add(slot.parameter)

    def fix_shape(self, array: Array) -> None:
        extents = {extent for extent in array.shape if isinstance(extent, Var)}
        self.fixed |= extents
        self.naturals |= extents

    def is_fixed(self, expr: Expr) -> bool:
        return isinstance(expr, Const) or (isinstance(expr, Var) and expr in self.fixed)

    def evaluate_now(self, site: Site, expr: Expr, name: str = "value") -> Expr:
        """An expression that keeps the value that `expr` has here."""
        if self.is_fixed(expr):
            return expr
        variable = self.names.variable(name, expr.type)
        self.code.append(Assign(variable, expr, position=site.position))
        return variable

    def check(self, site: Site, condition: Expr, error: type[BaseException], message: str) -> None:
        if condition != build.TRUE:
            self.code.append(Check(condition, site.fault(error, message), position=site.position))
        if condition == build.FALSE:
            raise PathEnds
