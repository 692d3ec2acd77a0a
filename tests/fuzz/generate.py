"""Random programs. Subscripts are never negative by accident, and the arrays are sized to fit them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from hypothesis import strategies as st

from tests.fuzz import (
    column_passes,
    eliminations,
    irregular,
    lanes,
    products,
    recurrences,
    running_values,
    sweeps,
    time_loops,
)
from tests.fuzz.complex_nests import complex_nest
from tests.fuzz.tree import (
    Array,
    Assign,
    Element,
    For,
    FromEnd,
    If,
    Jump,
    Local,
    Program,
    Swap,
    While,
    op,
    plus,
)

SIZES = ("n", "m", "p")
FLOATS = ("float64", "float32")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8", "uint16", "uint32")
_COUNTERS = "ijklqr"
_DEEPEST = 4
_HIGHEST_RANK = 3


@dataclass(frozen=True)
class Counter:
    name: str
    #: It stays below this size or constant.
    limit: str | int
    least: int = 0


class Builder:
    """Draws one program. The first option of every choice is the plainest, which is where shrinking ends."""

    def __init__(self, draw):
        self.draw = draw
        self.dtype = self.weighted({"float64": 3, "float32": 4, "int64": 2, "int32": 2, "narrow": 1})
        if self.dtype == "narrow":
            self.dtype = self.pick(INTEGERS[2:])
        self.index_type = self.pick(["int64", "int32"])
        self.mixes_types = self.chance(25)
        #: Reads and writes go to the same few arrays, so that there are dependences to get wrong.
        self.is_tangled = self.chance(26)
        self.arrays, self.written, self.locals, self.scalars, self.returned = [], [], [], {}, []
        #: The locals that hold something worth reading at this point.
        self.readable = []
        self.jumps = ["continue", "break", "continue", "break", "return"]

    # Choices

    def pick(self, options):
        return options[self.between(0, len(options) - 1)]

    def between(self, low, high):
        return self.draw(st.sampled_from(range(low, high + 1)))

    def weighted(self, weights):
        return self.pick([option for option, weight in weights.items() for _ in range(weight)])

    def chance(self, percent):
        return self.between(0, 49) >= 50 - percent // 2

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.between(0, len(items) - 1)) for _ in range(len(items))]

    # Names

    def scalar(self, name, dtype=None):
        self.scalars.setdefault(name, dtype or self.index_type)
        return name

    def size(self):
        return self.scalar(self.pick(SIZES))

    def element_type(self, floats=True):
        if (self.mixes_types and self.chance(50)) or (self.dtype in FLOATS and not floats):
            return self.pick([*(FLOATS if floats else ()), *INTEGERS])
        return self.dtype

    def new_array(self, rank, dtype=None, family=None, below=None):
        name = f"{'x' if below else 'a'}{len(self.arrays)}"
        self.arrays.append(Array(name, dtype or self.element_type(), rank, family or name, below))
        return self.arrays[-1]

    def reusable(self):
        """Half precision is only ever widened: its own arithmetic rounds too soon to be compared."""
        return [array for array in self.arrays if array.dtype in (*FLOATS, *INTEGERS)]

    def input(self, rank, floats=True):
        """An array to read: mostly one that nothing writes."""
        unwritten = [array for array in self.reusable() if array not in self.written]
        pool = self.written if self.chance(80 if self.is_tangled else 16) else unwritten
        pool = [a for a in pool if a.rank == rank and not a.below and (floats or a.dtype not in FLOATS)]
        if pool and (self.is_tangled or len(self.arrays) > 5 or not self.chance(40)):
            return self.pick(pool)
        return self.new_array(rank, self.element_type(floats))

    def output(self, rank):
        pool = [array for array in self.reusable() if array.rank == rank and not array.below]
        reuses = pool and self.chance(80 if self.is_tangled else 20)
        self.written.append(self.pick(pool) if reuses else self.new_array(rank))
        return self.written[-1]

    def new_local(self):
        dtype = self.element_type()
        start = self.weighted({0: 4, 1: 1, 3: 1})
        self.locals.append(
            Local(
                f"s{len(self.locals)}", dtype, float(start) if dtype in FLOATS and self.chance(70) else start
            )
        )
        return self.locals[-1]

    # Expressions

    def subscript(self, counter, scope):
        name, other = counter.name, self.pick(scope)
        forms = {"plain": 40, "shifted": 8, "reversed": 2, "strided": 2, "flat": 2, "indirect": 2}
        match self.weighted(
            forms | dict.fromkeys(("sum", "cyclic", "halved", "from end", "distance", "constant"), 1)
        ):
            case "plain":
                return name
            case "shifted":
                return plus(name, self.pick([1, 2, -1] if counter.least else [1, 2]))
            case "reversed":
                return op("-", plus(counter.limit, -1), name)
            case "strided":
                return plus(op("*", 2, name), self.between(0, 1))
            case "flat":
                return op("+", op("*", other.name, self.size() if self.chance(16) else counter.limit), name)
            case "indirect":
                return self.indirect(counter)
            case "sum":
                return op("+", name, other.name)
            case "cyclic":
                return op("%", plus(name, 1), counter.limit)
            case "halved":
                return op("//", name, 2)
            case "from end":
                return FromEnd(name)
            case "distance":
                return op("+", name, self.scalar("d"))
        return self.between(0, 2)

    def indirect(self, counter):
        return Element(self.new_array(1, self.index_type, below=self.size()), (counter.name,))

    def subscripts(self, counters, scope):
        """One for each counter, or a single one that runs through them all as through a flat buffer."""
        counters = self.shuffled(counters) if self.chance(30) else list(counters)
        if len(counters) > _HIGHEST_RANK or (len(counters) > 1 and self.chance(12)):
            flat = counters[0].name
            for counter in counters[1:]:
                flat = op("+", op("*", flat, counter.limit), counter.name)
            return (flat,)
        return tuple(self.subscript(counter, scope) for counter in counters) or (self.between(0, 1),)

    def some_of(self, scope, percent_left_out):
        return [counter for counter in scope if not self.chance(percent_left_out)]

    def load(self, scope, floats=True):
        indices = self.subscripts(self.some_of(scope, 20), scope)
        return Element(self.input(len(indices), floats), indices)

    def value(self, scope, floats, depth=2):
        """With `floats` off it is an integer, so that no store is out of range."""
        if depth == 0 or not self.chance(64):
            return self.leaf(scope, floats)
        name = self.weighted(
            {"+": 6, "-": 3, "*": 4, "min": 1, "max": 1, "abs": 1, "neg": 1, "?": 1, "integer": 1}
        )
        if name == "integer":
            return op(
                self.pick(["//", "%", "&", "^", ">>"]),
                self.value(scope, False, depth - 1),
                self.between(1, 5),
            )
        operands = [self.value(scope, floats, depth - 1) for _ in range(1 if name in ("abs", "neg") else 2)]
        return op(name, *([self.condition(scope, 0)] if name == "?" else []), *operands)

    def leaf(self, scope, floats):
        known = [local.name for local in self.readable if floats or local.dtype not in FLOATS]
        match self.weighted(
            {"load": 10, "constant": 2, "counter": 1 if scope else 0, "local": 4 if known else 0, "factor": 1}
        ):
            case "load":
                return self.load(scope, floats)
            case "counter":
                return self.pick(scope).name
            case "local":
                return self.pick(known)
            case "factor" if floats and self.dtype in FLOATS:
                return self.scalar("alpha", self.dtype)
        return self.between(1, 3)

    def condition(self, scope, depth=1):
        if depth and self.chance(20):
            return op(self.pick(["and", "or"]), self.condition(scope, 0), self.condition(scope, 0))
        comparison = self.pick(["<", ">", "<=", ">=", "==", "!="])
        if scope and not self.chance(50):
            counter = self.pick(scope).name
            if self.chance(24):
                return op("==", op("%", counter, self.between(2, 3)), self.between(0, 1))
            return op(comparison, counter, self.pick([2, *(other.name for other in scope), self.size()]))
        return op(comparison, self.leaf(scope, True), self.between(0, 2))

    # Statements

    def store(self, scope):
        counters = self.some_of(scope, 12)
        indices = self.subscripts(counters, scope)
        target = Element(self.output(len(indices)), indices)
        if len(counters) < len(scope) and not self.chance(16):
            return self.update(target, target.array.dtype, scope)
        return Assign(
            target, self.value(scope, target.array.dtype in FLOATS), self.weighted({"": 6, "+": 3, "-": 1})
        )

    def update(self, target, dtype, scope):
        """A step of a reduction, in one of its spellings, or something that only looks like one."""
        value = self.value(scope, dtype in FLOATS, 1)
        match self.weighted(
            {"+=": 8, "sum": 2, "-=": 1, "extreme": 3, "if": 2, "*=": 1, "bits": 1, "recurrence": 1}
        ):
            case "sum":
                return Assign(target, op("+", *self.shuffled([target, value])))
            case "-=":
                return Assign(target, value, "-")
            case "*=":  # A regrouped float product may overflow before it meets a zero.
                return Assign(target, op("min", op("max", value, -1), 1) if dtype in FLOATS else value, "*")
            case "extreme":
                return Assign(target, op(self.pick(["max", "min"]), *self.shuffled([target, value])))
            case "if":
                return If(op(self.pick([">", "<", ">=", "<="]), value, target), (Assign(target, value),))
            case "bits" if dtype not in FLOATS:
                return Assign(target, value, self.pick(["|", "^", "&"]))
            case "recurrence":
                return Assign(target, op("-", value, target))
        return Assign(target, value, "+")

    def header(self, scope, plain=False):
        """A counter, and a function that puts a loop over it around a body."""
        name, outer = _COUNTERS[len(scope)], self.pick(scope) if scope else None
        forms = (
            {"whole": 1}
            if plain
            else {"whole": 14, "interior": 3, "constant": 1, "loaded": 1 if outer else 0}
        )
        form = self.weighted(
            forms | dict.fromkeys(("below", "up to", "above", "band") if outer and not plain else (), 1)
        )
        limit = (
            self.between(1, 4)
            if form == "constant"
            else outer.limit
            if form in ("below", "up to")
            else self.size()
        )
        start, stop = 0, limit
        match form:
            case "interior":
                start, stop = 1, plus(limit, -self.between(0, 1))
            case "below" | "up to":
                stop = plus(outer.name, form == "up to")
            case "above":
                start = plus(outer.name, self.between(0, 1))
            case "band":
                start, stop = op("max", plus(outer.name, -2), 0), op("min", plus(outer.name, 3), limit)
            case "loaded":
                stop = self.indirect(outer)
                limit = stop.array.below
        step = 1 if plain else self.weighted({1: 20, 2: 1, 3: 1, "step": 1})
        step = self.scalar(step) if step == "step" else step
        falling = self.chance(8)
        return Counter(name, limit, int(form == "interior")), lambda body: For(
            name, start, stop, tuple(body), step, falling
        )

    def loop(self, scope, depth):
        counter, around = self.header(scope)
        body = self.block((*scope, counter), depth - 1)
        if self.chance(10 if scope else 6):
            jump = If(self.condition((*scope, counter)), (Jump(self.pick(self.jumps)),))
            body.insert(self.between(0, len(body)), jump)
        return around(body)

    def block(self, scope, depth):
        outside = list(self.readable)
        body = self.statements(scope, depth)
        while len(body) < 4 and self.chance(26):
            extra = self.statements(scope, self.between(0, depth))
            body = body + extra if self.chance(50) else extra + body
        self.readable = outside
        return body

    def statements(self, scope, depth):
        if depth and len(scope) < _DEEPEST:
            match self.weighted(
                {
                    "loop": 14,
                    "accumulate": 5 if scope else 0,
                    "temporary": 2,
                    "if": 1,
                    "while": 1 if scope else 0,
                }
            ):
                case "loop":
                    return [self.loop(scope, depth)]
                case "accumulate":
                    return self.accumulate(scope, depth)
                case "temporary":
                    return [self.temporary(scope), self.loop(scope, depth)]
                case "if":
                    return [If(self.condition(scope), (self.loop(scope, depth),))]
            counter = Counter(f"w{len(scope)}", self.size())
            inside = (*scope, counter)
            return [
                While(
                    counter.name, counter.limit, self.condition(inside), tuple(self.block(inside, depth - 1))
                )
            ]
        match self.weighted({"store": 12, "if": 3, "temporary": 3, "total": 3, "last": 1}):
            case "store":
                return [self.store(scope)]
            case "if":
                otherwise = (self.store(scope),) if self.chance(40) else ()
                return [If(self.condition(scope), tuple(self.block(scope, 0)), otherwise)]
            case "temporary":
                return [self.temporary(scope), self.store(scope)]
            case "total":
                local = self.result()
                return [self.update(local.name, local.dtype, scope)]
        local = self.result()
        return [Assign(local.name, self.value(scope, local.dtype in FLOATS))]

    def result(self):
        if not self.returned or self.chance(70):
            self.returned.append(self.new_local())
        return self.pick(self.returned[::-1])

    def temporary(self, scope):
        local = self.new_local()
        assign = Assign(local.name, self.value(scope, local.dtype in FLOATS))
        self.readable.append(local)
        return If(self.condition(scope), (assign,)) if self.chance(10) else assign

    def accumulate(self, scope, depth):
        local, loops, inside = self.new_local(), [], scope
        for _ in range(self.between(1, min(depth, _DEEPEST - len(scope)))):
            counter, around = self.header(inside)
            inside, loops = (*inside, counter), [around, *loops]
        step = self.update(local.name, local.dtype, inside)
        step = If(self.condition(inside), (step,)) if self.chance(16) else step
        for around in loops:
            step = around([step])
        self.readable.append(local)
        target = self.place(scope, local.dtype)
        value = (
            op("+", local.name, self.value(scope, local.dtype in FLOATS, 1))
            if self.chance(30)
            else local.name
        )
        return [Assign(local.name, local.start), step, Assign(target, value)]

    def place(self, counters, dtype):
        indices = self.subscripts(counters, counters)
        self.written.append(self.new_array(len(indices), dtype))
        return Element(self.written[-1], indices)

    # Whole nests

    def nest(self):
        return [self.loop((), self.weighted({1: 3, 2: 6, 3: 4, 4: 1}))]

    def stencil(self):
        """Steps in time: in place, there and back, or between two buffers that are swapped."""
        time, scope, loops = Counter("t", self.scalar("steps")), (), []
        for name in _COUNTERS[: self.between(1, 2)]:
            scope = (*scope, Counter(name, self.size(), 1))
        old = self.new_array(len(scope))
        style = self.pick(["back", "swap", "in place"])
        new = old if style == "in place" else self.new_array(len(scope), old.dtype, old.family)
        self.written += [old, new]

        def sweep(source, target):
            points = [
                Element(source, tuple(plus(counter.name, self.pick([0, -1, 1])) for counter in scope))
                for _ in range(self.between(2, 3))
            ]
            value = points[0]
            for point in points[1:]:
                value = op(self.pick(["-", "+", "max"]), value, point)
            stmt = Assign(Element(target, tuple(counter.name for counter in scope)), value)
            for counter in reversed(scope):
                stmt = For(counter.name, 1, plus(counter.limit, -1), (stmt,))
            return stmt

        loops.append(sweep(old, new))
        if style != "in place":
            loops.append(Swap(old, new) if style == "swap" else sweep(new, old))
        if self.chance(20):
            loops.insert(self.between(0, len(loops)), self.store((time,)))
        return [For(time.name, 0, time.limit, tuple(loops))]

    def scatter(self):
        counter, around = self.header(())
        self.written.append(self.new_array(1))
        target = Element(self.written[-1], (self.indirect(counter),))
        return [around([self.update(target, target.array.dtype, (counter,))])]

    def program(self, language):
        is_python = language == "python"
        self.jumps += ["raise", "assert"] * is_python
        body = []
        while not body or (len(body) < 3 and self.chance(26)):
            nests = {
                self.nest: 16,
                partial(products.contraction, self): 5,
                self.stencil: 3,
                partial(eliminations.factorisation, self): 1,
                partial(eliminations.solve, self): 1,
                partial(eliminations.closure, self): 1,
                self.scatter: 1,
                partial(irregular.irregular, self): 6,
                partial(recurrences.table, self): 3,
                partial(recurrences.walks, self): 2,
                partial(running_values.scan, self): 3,
                partial(running_values.small_steps, self): 1,
                partial(time_loops.time_loop, self): 3,
                partial(sweeps.sweep, self): 4,
                partial(lanes.ragged_rows, self): 2,
                partial(lanes.edges, self): 2,
                partial(lanes.intervals, self): 1,
                partial(sweeps.through_scratch, self): 1,
                partial(column_passes.column_passes, self): 2,
                partial(column_passes.repeated_sums, self): 1,
            }
            body += self.weighted(nests)()
            self.readable = list(self.returned)
        if is_python and self.chance(7):
            body += complex_nest(self)  # last, since the other nests compare the elements that they find
        returned = tuple(local.name for local in self.returned)
        idioms = self.between(1, 999) if is_python and self.chance(50) else 0
        families = [array.family for array in self.arrays]
        records = frozenset(
            a.name for a in self.arrays if idioms and families.count(a.family) == 1 and self.chance(16)
        )
        return Program(
            tuple(self.arrays),
            tuple(self.scalars.items()),
            tuple(self.locals),
            tuple(body),
            returned,
            idioms,
            records,
        )
