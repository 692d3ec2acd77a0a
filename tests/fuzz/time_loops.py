"""Time loops of sweeps over a grid, with boundary statements, as time tiling expects."""

import itertools

from tests.fuzz.tree import Assign, Element, For, If, Swap, op, plus

#: The grid has this many cells beyond the furthest that a sweep writes, on each side.
_RIM = 2


def time_loop(builder):
    rank = builder.weighted({1: 3, 2: 4, 3: 2})
    counters = "ijk"[:rank]
    ends = [plus(builder.size(), _RIM + builder.pick([0, 7])) for _ in counters]
    style = builder.pick(["buffers", "in turn", "copy back", "swap", "rotation", "planes"])
    first = builder.new_array(rank + (style == "planes"), builder.dtype)
    count = {"planes": 0, "rotation": 2, "in turn": builder.between(1, 2)}.get(style, 1)
    arrays = [first, *(builder.new_array(rank, builder.dtype, first.family) for _ in range(count))]
    builder.written += arrays
    fields = [(array, ()) for array in arrays]
    if style == "planes":
        planes = builder.pick([2, 3])
        fields = [(first, (op("%", plus("t", later), planes),)) for later in range(planes)]

    def element(field, cell):
        return Element(field[0], (*field[1], *cell))

    def near(at, end, reach):
        moved = plus(at, builder.between(-reach, reach) if builder.chance(60) else 0)
        return op("min", op("max", moved, _RIM), end) if builder.chance(6) else moved

    def nest(statement, loops):
        for counter, end in reversed(builder.shuffled(loops) if builder.chance(20) else loops):
            stop = plus(end, builder.weighted({0: 5, -1: 1}))
            statement = For(counter, builder.weighted({_RIM: 5, _RIM + 1: 1}), stop, (statement,))
        return statement

    def sweep(new, *olds):
        reach = builder.weighted({1: 4, _RIM: 1})
        taps = [
            element(
                builder.pick(olds), [near(at, end, reach) for at, end in zip(counters, ends, strict=True)]
            )
            for _ in range(builder.between(2, 4))
        ]
        value = taps[0]
        for tap in taps[1:]:
            value = op(builder.pick(["+", "-", "-", "max"]), value, tap)
        if builder.chance(20):
            value = op("+", value, Element(builder.new_array(rank, builder.dtype), tuple(counters)))
        statement = Assign(element(new, counters), value, builder.weighted({"": 3, "+": 1, "-": 1}))
        if builder.chance(26):
            tests = [op("<", taps[0], 1), op("<", counters[0], plus(counters[-1], 3)), op("<", "t", 3)]
            tests += [op("==", op("%", op("+", counters[0], builder.pick([counters[-1], "t"])), 2), 0)]
            otherwise = (Assign(statement.target, taps[-1]),) if builder.chance(40) else ()
            statement = If(builder.pick(tests), (statement,), otherwise)
        nests = [nest(statement, list(zip(counters, ends, strict=True)))]
        return nests + [boundary(new) for _ in range(builder.weighted({0: 3, 1: 2, 2: 1}))]

    def boundary(field):
        cell, inner, loops = list(counters), list(counters), dict(zip(counters, ends, strict=True))
        for axis in builder.shuffled(range(rank))[: builder.weighted({1: 3, rank: 1})]:
            sides = [(_RIM - 1, _RIM), (ends[axis], plus(ends[axis], -1)), (plus("t", 1), plus("t", 1))]
            cell[axis], inner[axis] = builder.pick([*sides, *sides[:2]])
            del loops[counters[axis]]
        value = builder.pick([element(field, inner), 1, Element(builder.new_array(1, builder.dtype), ("t",))])
        return nest(Assign(element(field, cell), value), list(loops.items()))

    old, new, *_ = fields
    match style:
        case "buffers" | "in turn":
            body = [s for field in fields for s in sweep(field, *(f for f in fields if f is not field))]
        case "copy back":
            back = Assign(element(old, counters), element(new, counters))
            body = [*sweep(new, old), nest(back, list(zip(counters, ends, strict=True)))]
        case _:
            body = sweep(fields[-1], *fields[:-1])
            body += [Swap(*pair) for pair in itertools.pairwise(arrays)]
    steps = plus(op("*", builder.scalar("steps"), builder.pick([3, 1, 2])), builder.pick([0, 1]))
    return [For("t", builder.weighted({0: 4, 1: 1}), steps, tuple(body))]
