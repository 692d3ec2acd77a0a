"""The state of one translation of one function."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from polyacc.errors import CompileError, Diagnostic
from polyacc.frontend.c import limits
from polyacc.frontend.c.arithmetic import is_pure
from polyacc.frontend.c.counted import Loops
from polyacc.frontend.c.emitter import Emitter
from polyacc.frontend.c.memory import Location, NeedsFlat
from polyacc.frontend.c.pointers import Pointers, Targets
from polyacc.frontend.c.syntax import Definitions, Node, Unsupported
from polyacc.ir import Array, Expr, Names, Var, walk


@dataclass
class Lessons:
    """What one translation of a function learns for the next."""

    #: The keys of the stores that need one axis.
    flat: set[str] = field(default_factory=set)
    targets: Targets = field(default_factory=lambda: defaultdict(list))


@dataclass
class Frame:
    """One inlined call, or the function itself."""

    function: Node
    #: Tells this call from all others.
    key: str
    #: Does too, and is fit to print.
    name: str
    result: Location | None = None
    break_label: str = ""
    continue_label: str = ""

    def label(self, name: str) -> str:
        return f"{name}#{self.name}"


class Context:
    def __init__(
        self,
        definitions: Definitions,
        translate: Callable[[Context, Node], None],
        lessons: Lessons,
        may_overlap: bool = False,
    ) -> None:
        self.definitions = definitions
        #: Translates a statement. Expressions contain statements, through calls.
        self.translate = translate
        self.lessons = lessons
        self.code = Emitter(Names())
        self.pointers = Pointers(self.code, lessons.targets, self.is_invariant)
        self.loops = Loops(self.code, self.assume_apart)
        self.frames: list[Frame] = []
        #: By key. One whose declaration was refused is absent.
        self.variables: dict[str, Location] = {}
        #: The keys of the variables that may change after their declaration.
        self.modified: set[str] = set()
        self.parameters: list[Var | Array] = []
        #: The pairs of array parameters that the code is wrong for if they overlap.
        self.assumed_apart: set[tuple[str, str]] = set()
        self.diagnostics: list[Diagnostic] = []
        self.must_flatten = False
        self.expression_depth = 0
        self._may_overlap = may_overlap
        self._work = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def key(self, node: Node) -> str:
        """For what this node makes in this call."""
        return f"{self.frame.key if self.frames else ''}/{id(node)}"

    def is_invariant(self, value: Expr) -> bool:
        """Whether the call's scalars decide it."""
        return is_pure(value) and walk.variables(value) <= set(self.parameters)

    def assume_apart(self, these: Sequence[Array], those: Sequence[Array]) -> bool:
        pairs = {
            (a.name, b.name) for a in these if a in self.parameters for b in those if b in self.parameters
        }
        if set(these) & set(those) or (pairs and self._may_overlap):
            return False
        self.assumed_apart |= pairs
        return True

    def count_work(self) -> None:
        self._work += 1
        if self._work > limits.SYNTAX_NODES:
            message = (
                f"with its helpers inlined, the function has more than {limits.SYNTAX_NODES:,} syntax nodes"
            )
            raise CompileError(Diagnostic(self.frames[0].function.position, message))

    @contextlib.contextmanager
    def reporting(self, node: Node) -> Iterator[None]:
        """Notes a refusal and goes on, so that one error lists them all."""
        outer = self.code.position
        self.code.position = node.position if node.position.line else outer
        try:
            yield
        except Unsupported as refusal:
            if refusal.message:
                position = refusal.position or self.code.position
                self.diagnostics.append(Diagnostic(position, refusal.message, refusal.hint))
        except NeedsFlat as need:
            self.must_flatten |= need.key not in self.lessons.flat
            self.lessons.flat.add(need.key)
            self.diagnostics.append(
                Diagnostic(self.code.position, "this pointer arithmetic is not supported")
            )
        finally:
            self.code.position = outer
