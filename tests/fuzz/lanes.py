"""Nests whose loops the CPU's schedule interchanges, runs side by side, or splits at a grid's edges."""

from tests.fuzz.tree import Assign, Element, For, If, op, plus


def _written(builder, rank):
    builder.written.append(builder.new_array(rank, builder.dtype))
    return builder.written[-1]


def ragged_rows(builder):
    """Rows or columns of different lengths, each with a running value."""
    rows, columns = builder.size(), builder.size()
    indices = builder.pick([("i", "j"), ("j", "i")])
    matrix, results = _written(builder, 2), _written(builder, 1)
    element, running = Element(matrix, indices), builder.new_local().name
    factor = Element(builder.new_array(1, builder.dtype), (builder.pick("ij"),))
    term = op(builder.pick("*+"), element, factor)

    def walk():
        steps = [
            (Assign(running, term, "+"),),
            (Assign(running, op("max", *builder.shuffled([running, term]))),),
            (Assign(running, op("-", term, running)), Assign(element, running)),
            (If(op(">", term, 1), (Assign(Element(results, ("i",)), term, "-"),)),),
        ]
        start = builder.pick([0, 0, "i", op("max", plus("i", -2), 0), op("//", "i", 2)])
        stop = builder.pick([columns, columns, op("min", plus("i", 2), columns)])
        loop = For("j", start, stop, builder.pick(steps), falling=builder.chance(20))
        tests = [op(">", "i", 1), op("!=", "i", 3), op(">", running, 0)]
        return If(builder.pick(tests), (loop,)) if builder.chance(25) else loop

    walks = [walk() for _ in range(builder.between(1, 2))]
    finish = Assign(Element(results, ("i",)), running, "+")
    return [For("i", 0, rows, (Assign(running, 1), *walks, finish))]


def edges(builder):
    """A stencil whose neighbours are clamped, wrapped or tested at the grid's edges."""
    sizes = {"i": builder.size(), "j": builder.size()}
    source, target = builder.new_array(2, builder.dtype), Element(_written(builder, 2), ("i", "j"))

    def neighbour(counter):
        moved, size = plus(counter, builder.between(-2, 2)), sizes[counter]
        clamped = op("min", op("max", moved, 0), plus(size, -1))
        return builder.pick([counter, clamped, op("%", plus(counter, builder.between(1, 2)), size)])

    def test():
        counter = builder.pick("ijj")
        edge = builder.pick([0, 1, plus(sizes[counter], -1), "i", op("-", sizes["j"], op("*", "j", 2))])
        return op(builder.pick(["==", "!=", "<", "<=", ">", ">="]), *builder.shuffled([counter, edge]))

    value = op("-", *(Element(source, (neighbour("i"), neighbour("j"))) for _ in range(2)))
    condition = op(builder.pick(["and", "or"]), test(), test())
    bodies = [
        Assign(target, value),
        Assign(target, op("?", condition, value, 1)),
        If(condition, (Assign(target, 0),), (Assign(target, value, "+"),)),
    ]
    return [For("i", 0, sizes["i"], (For("j", 0, sizes["j"], (builder.pick(bodies),)),))]


def intervals(builder):
    """Each entry of a triangle takes the best split of its interval."""
    size, table = builder.size(), _written(builder, 2)
    own, best = Element(table, ("i", "j")), builder.pick(["min", "max"])
    split = op("-", Element(table, ("i", "k")), Element(table, (plus("k", 1), "j")))
    body = [For("k", plus("i", builder.between(0, 1)), "j", (Assign(own, op(best, own, split)),))]
    before = Element(table, builder.pick([("i", plus("j", -1)), (plus("i", 1), "j")]))
    for _ in range(builder.between(0, 2)):
        extra = builder.pick([Assign(own, op(best, own, before)), Assign(own, 1, "+")])
        body.insert(builder.pick([0, len(body)]), extra)
    return [For("i", 0, size, (For("j", plus("i", 1), size, tuple(body)),), falling=True)]
