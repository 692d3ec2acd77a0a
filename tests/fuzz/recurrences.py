"""Tables whose cells need earlier cells, and rows that are walked from end to end."""

from tests.fuzz.tree import Assign, Element, For, If, op, plus


def _matrix(builder, width, written=True):
    """A function that subscripts a new matrix: as it is, transposed, or flattened by hand."""
    array = builder.new_array(builder.weighted({2: 5, 1: 1}), builder.dtype)
    builder.written += [array] * written
    if array.rank == 1:
        return lambda i, j: Element(array, (op("+", op("*", i, width), j),))
    order = builder.weighted({1: 4, -1: 1})
    return lambda i, j: Element(array, (i, j)[::order])


def _mixed(builder, values):
    """With operations that keep the numbers small."""
    result, *rest = builder.shuffled(values)
    for value in rest:
        result = op(builder.pick(["-", "max", "min"]), result, value)
    return result


def _sometimes(builder, statement, datum):
    if not builder.chance(20):
        return statement
    return If(builder.pick([op(">", datum, 0), op("<", "i", "j"), op("!=", "j", 3)]), (statement,))


def table(builder):
    """Alignments and in-place sweeps, which run as wavefronts. A cell may reduce over its row and column."""
    rows, columns = builder.size(), builder.size()
    has_two = builder.chance(30)
    cell, other = (_matrix(builder, plus(columns, 2), written) for written in (True, has_two))
    kind = builder.weighted({"plain": 4, "in time": 2, "sums": 2})
    offsets = [(-1, -1), (0, 0), (-1, 1), *([(1, 0), (0, 1), (1, -1)] if kind == "in time" else [])]
    near = [(-1, 0), (0, -1), *(builder.pick(offsets[:2] if kind == "sums" else offsets) for _ in range(2))]
    values = [cell(plus("i", di), plus("j", dj)) for di, dj in dict.fromkeys(near)]
    letter = Element(builder.new_array(1, builder.dtype), (builder.pick("ij"),))
    values.append(builder.pick([letter, other("i", "j"), other("i", plus("j", -1)), cell("i", 0)]))
    body = [_sometimes(builder, Assign(cell("i", "j"), _mixed(builder, values)), letter)]
    if has_two:
        body.insert(builder.between(0, 1), Assign(other("i", "j"), _mixed(builder, [values[0], letter])))
    if builder.chance(24):
        total, value = builder.result().name, builder.new_local().name
        body[:1] = [
            Assign(value, values[0]),
            Assign(total, op("max", total, value)),
            Assign(cell("i", "j"), value),
            *body[:1],
        ]
    for _ in range(builder.between(1, 2) if kind == "sums" else 0):
        left, above = cell("i", "k"), cell("k", "j")
        stop, term = builder.pick([("j", left), ("i", above), (op("min", "i", "j"), op("-", left, above))])
        update = Assign(cell("i", "j"), op(builder.pick(["max", "min"]), cell("i", "j"), term))
        body.insert(builder.between(0, len(body)), For("k", 0, stop, (update,)))
    band = op("max", plus("i", -3), 1), op("min", plus("i", 4), columns)
    start, stop = builder.weighted({(1, columns): 4, ("i", columns): 1, band: 1})
    nest = For("i", 1, rows, (For("j", start, stop, tuple(body)),))
    return [For("t", 0, builder.scalar("steps"), (nest,)) if kind == "in time" else nest]


def walks(builder):
    """Filters and tridiagonal solves: each row is walked there and back, with values carried along."""
    rows, columns = builder.size(), builder.size()
    cells = [_matrix(builder, plus(columns, 8), written) for written in (False, True, True)]
    carried, here = builder.new_local().name, plus("j", 4)

    def walk():
        falling, target = builder.chance(40), builder.pick(cells[1:])
        distance = builder.weighted({1: 4, 2: 1, 4: 1})
        earlier = target("i", plus("j", 4 + (distance if falling else -distance)))
        read = builder.pick([cells[0](plus("i", 1), here), *(cell("i", here) for cell in cells)])
        extra = builder.pick([1, earlier, target("i", 4)])
        value = _mixed(builder, [read, builder.pick([earlier, carried]), extra])
        body = [_sometimes(builder, Assign(target("i", here), value), read)]
        body += [Assign(carried, _mixed(builder, [carried, target("i", here)]))] * builder.chance(60)
        stop = builder.weighted({columns: 4, op("min", plus("i", 1), columns): 1})
        edge = [Assign(target("i", 3), carried)] * builder.chance(30)
        return [*edge, For("j", 0, stop, tuple(body), falling=falling)]

    body = [Assign(carried, cells[0]("i", 0)), *(s for _ in range(builder.between(1, 3)) for s in walk())]
    return [For("i", 0, rows, tuple(body))]
