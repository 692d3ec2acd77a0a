"""Passes down a matrix's columns that need one another's sums, and loops that repeat such passes."""

from tests.fuzz.tree import Assign, Element, For, op, plus


def column_passes(builder):
    rows, columns = builder.size(), builder.size()
    matrix = builder.new_array(2, builder.dtype)
    element = Element(matrix, ("i", "j"))
    factors = [Element(builder.new_array(1, builder.dtype), (counter,)) for counter in "ij"]

    def written(*indices):
        builder.written.append(builder.new_array(len(indices), builder.dtype))
        return Element(builder.written[-1], indices)

    def down(statement):
        stop = builder.weighted({rows: 6, op("min", plus("j", 1), rows): 1})
        return For("i", builder.weighted({0: 6, 1: 1}), stop, (statement,))

    body = []
    for _ in range(builder.between(1, 2)):
        total = written("j") if builder.chance(50) else builder.new_local().name
        term = op(builder.pick("*+-"), element, builder.pick(factors))
        update = Assign(total, op("max", total, term)) if builder.chance(20) else Assign(total, term, "+")
        body += [Assign(total, 0), down(update)]
        factors.append(total)
    target = element if builder.chance(60) else written("i", "j")
    builder.written += [matrix] * (target is element)
    body.append(down(Assign(target, op("-", op("min", element, builder.pick(factors)), factors[-1]))))
    nest = For("j", builder.weighted({0: 3, 1: 1, 5: 1}), columns, tuple(body))
    return [For("t", 0, plus(builder.scalar("steps"), 3), (nest,)) if builder.chance(30) else nest]


def repeated_sums(builder):
    """Column sums feed the next trip's. The launches repeat, unless the trip's number takes part."""
    size, matrix = builder.size(), builder.new_array(2, builder.dtype)
    old, new = (builder.new_array(1, builder.dtype) for _ in range(2))
    builder.written += [old, new]
    term = op("*", Element(matrix, ("i", "j")), Element(old, ("i",)))
    sums = For("i", 0, size, (For("j", 0, size, (Assign(Element(new, ("j",)), term, "+"),)),))
    bounded = op("max", op("min", Element(new, ("j",)), builder.weighted({3: 4, "t": 1})), -2)
    back = For("j", 0, size, (Assign(Element(old, ("j",)), bounded),))
    return [For("t", builder.pick([0, 1]), plus(builder.scalar("steps"), builder.pick([3, 6])), (sums, back))]
