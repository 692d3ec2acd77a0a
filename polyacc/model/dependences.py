"""Which statement instances must keep their order, and why."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum

import islpy as isl

from polyacc.ir import Array, Block, For, Op, While, walk
from polyacc.model.accesses import Mode, Reference, Storage
from polyacc.model.appending import only_appends
from polyacc.model.context import CONTEXT, IN, OUT, renew_budget
from polyacc.model.statements import Statement, common_depth
from polyacc.normalize.ragged import has_rows_apart


class Kind(Enum):
    #: The sink reads what the source wrote.
    FLOW = "flow"
    #: The sink overwrites what the source read or wrote.
    FALSE = "false"
    #: Both update one element with the same associative operation. Any order will do, one at a time.
    REDUCTION = "reduction"


@dataclass(frozen=True, eq=False)
class Dependence:
    source: Reference
    sink: Reference
    #: From each instance of the source to every later instance of the sink that touches the same element.
    relation: isl.Map

    @property
    def kind(self) -> Kind:
        if self.source.commutes_with(self.sink):
            return Kind.REDUCTION
        return Kind.FALSE if self.source.mode is Mode.READ or self.sink.mode is Mode.WRITE else Kind.FLOW

    @property
    def is_sum(self) -> bool:
        """Whether both ends add to one element. A schedule may then swap them."""
        update = self.source.update
        return self.kind is Kind.REDUCTION and update is not None and update.op is Op.ADD

    @property
    def ends(self) -> tuple[Statement, Statement]:
        return self.source.statement, self.sink.statement


def dependences(references: Iterable[Reference]) -> Iterator[Dependence]:
    by_storage: dict[Storage, list[Reference]] = defaultdict(list)
    for reference in references:
        by_storage[reference.storage].append(reference)
    for group in by_storage.values():
        for source, sink in itertools.product(group, repeat=2):
            a, b = source.statement, sink.statement
            if source.mode is sink.mode is Mode.READ or (a.number >= b.number and not common_depth([a, b])):
                continue
            renew_budget()
            relation = source.relation.apply_range(sink.relation.reverse()).intersect(runs_before(a, b))
            if source is sink and _appends(source):
                relation = relation.subtract(same_iteration(a, b, len(a.loops) - 1))
            for depth in _loops_over_rows(source, sink):
                relation = relation.subtract(first_difference_at(a, b, depth))
            if not relation.is_empty():
                yield Dependence(source, sink, relation.coalesce())


def _loops_over_rows(source: Reference, sink: Reference) -> list[int]:
    array, loops = source.storage, source.statement.loops[: common_depth([source.statement, sink.statement])]
    if not isinstance(array, Array) or all(access.is_affine for access in source.accesses):
        return []
    return [depth for depth, loop in enumerate(loops) if has_rows_apart(loop, array)]


def _appends(reference: Reference) -> bool:
    statement, array = reference.statement, reference.storage
    if not isinstance(array, Array) or all(access.is_affine for access in reference.accesses):
        return False
    is_plain = not any(isinstance(s, For | While | Block) for s in walk.statements(statement.loops[-1].body))
    return is_plain and only_appends(statement.loops[-1], array)


def runs_before(a: Statement, b: Statement) -> isl.Map:
    """The pairs of instances in which that of `a` comes first in the source."""
    shared = common_depth([a, b])
    cases = [first_difference_at(a, b, depth) for depth in range(shared)]
    last = same_iteration(a, b, shared) if a.number < b.number else _pairs(a, b, ["false"])
    return functools.reduce(isl.Map.union, cases, last)


def same_iteration(a: Statement, b: Statement, depth: int) -> isl.Map:
    """The pairs of instances in one iteration of the outer `depth` loops."""
    return _pairs(a, b, [f"a{k} = b{k}" for k in range(depth)])


def first_difference_at(a: Statement, b: Statement, depth: int) -> isl.Map:
    """The pairs of instances that the shared loop at this depth puts in order."""
    return _pairs(a, b, [*(f"a{k} = b{k}" for k in range(depth)), f"a{depth} < b{depth}"])


def _pairs(a: Statement, b: Statement, constraints: list[str]) -> isl.Map:
    pairs = _anonymous_pairs(len(a.loops), len(b.loops), " and ".join(constraints) or "true")
    return pairs.set_tuple_name(IN, a.name).set_tuple_name(OUT, b.name)


@functools.lru_cache(maxsize=1024)
def _anonymous_pairs(first: int, second: int, constraints: str) -> isl.Map:
    left, right = (", ".join(f"{stem}{k}" for k in range(n)) for stem, n in (("a", first), ("b", second)))
    return isl.Map(f"{{ [{left}] -> [{right}] : {constraints} }}", CONTEXT)
