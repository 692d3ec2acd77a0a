"""The arrays that hold scalars and local arrays which outlive a thread's registers."""

from __future__ import annotations

from dataclasses import dataclass

from polyacc.ir import Array, Expr, Geometry, Load, Place, Var, build, walk
from polyacc.model.accesses import Storage
from polyacc.model.context import extremes, project, renew_budget, union
from polyacc.schedule.outline import ScheduledRegion
from polyacc.schedule.storage import Level

#: In a kernel with teams, x numbers the lanes of a team and y the teams of a block.
LANE, LANES, TEAM = Geometry("thread", 0), Geometry("threads", 0), Geometry("thread", 1)


@dataclass(frozen=True)
class _Moved:
    array: Array
    #: The indices that select the copy.
    copy: tuple[Expr, ...]


class Homes:
    def __init__(self, scheduled: ScheduledRegion, block_threads: int) -> None:
        self._moved: dict[Storage, _Moved] = {}
        self._scalars: dict[Storage, Place] = {}
        self.in_memory: list[Array] = []
        self.shared: list[Array] = []
        self.private: list[Array] = []
        for storage, home in scheduled.homes.items():
            name = f"{storage.name}#home"
            if home.level is Level.GLOBAL:
                ranges = [_range_of(scheduled, counter) for counter in home.copies]
                shape = [
                    *(extent for _, extent in ranges),
                    *(storage.shape if isinstance(storage, Array) else ()),
                ]
                self.in_memory.append(build.dense_array(name, storage.type, shape))
                self._moved[storage] = _Moved(self.in_memory[-1], tuple(index for index, _ in ranges))
            elif home.level is Level.TEAM:
                self.shared.append(build.dense_array(name, storage.type, [block_threads]))
                self._scalars[storage] = Load(self.shared[-1], (TEAM,))
            elif home.is_scalar:
                self._scalars[storage] = Var(name, storage.type)
            elif isinstance(storage, Array):
                self.private.append(storage)
        # A local array that nothing writes is in no dependence, and any thread's own will do.
        owned = (item for item in scheduled.region.owners if isinstance(item, Array))
        self.private += [array for array in owned if array not in scheduled.homes]

    def place(self, expr: Expr) -> Expr:
        """A rewrite rule that sends each variable and element to its home."""
        if isinstance(expr, Var | Load) and walk.storage(expr) in self._scalars:
            return self._scalars[walk.storage(expr)]
        if isinstance(expr, Var | Load) and (moved := self._moved.get(walk.storage(expr))):
            if isinstance(expr, Var):
                return Load(moved.array, moved.copy)
            return Load(moved.array, (*moved.copy, *expr.indices), expr.position)
        return expr


def _range_of(scheduled: ScheduledRegion, counter: Var) -> tuple[Expr, Expr]:
    """The counter's distance from its least value in the region, and the number of its values."""
    renew_budget()
    symbols = scheduled.region.scope.symbols
    inside = (statement for statement in scheduled.region.statements if counter in statement.counters)
    values = union(project(statement.domain, [statement.counters.index(counter)]) for statement in inside)
    values = values.remove_divs()
    low, high = extremes(values)
    extent = build.add(symbols.value(high.sub(low)), 1)
    return build.sub(counter, symbols.value(low)), build.select(symbols.condition(values.params()), extent, 0)
