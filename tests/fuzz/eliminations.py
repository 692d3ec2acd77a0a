"""Factorisations, triangular solves and closures, and near misses of each."""

from tests.fuzz.tree import Assign, Element, For, If, op, plus


def _accumulate(builder, target, first, second):
    """Mostly sums without products, whose values stay small enough to compare."""
    match builder.weighted({"difference": 3, "product": 2, "minimum": 2}):
        case "difference":
            return Assign(target, op("-", first, second), builder.pick("-+"))
        case "product":
            return Assign(target, op("*", first, second), "-")
    return Assign(target, op("min", target, op("+", first, second)))


def _finished(builder, target, counter, start, stop, operands, pivot):
    """A sum into `target`, directly or through a scalar, and then its use of the pivot."""
    total = builder.new_local().name if builder.chance(40) else target
    loop = For(counter, start, stop, (_accumulate(builder, total, *operands),), falling=builder.chance(10))
    last = Assign(target, total if pivot is None else op("-", total, pivot))
    return (loop, last) if total is target else (Assign(total, target), loop, last)


def factorisation(builder):
    size, matrix = builder.size(), builder.output(2)
    is_transposed = builder.chance(30)

    def at(row, column):
        return Element(matrix, (column, row) if is_transposed else (row, column))

    def after(counter):
        return builder.weighted({plus(counter, 1): 10, counter: 1, plus(counter, 2): 1, 0: 1})

    is_symmetric = builder.chance(30)
    operands = at("i", "k"), at("j", "k") if is_symmetric else at("k", "j")
    scale = Assign(at("i", "k"), at("k", "k"), "-")
    stop = plus("i", 1) if is_symmetric else builder.weighted({size: 4, builder.size(): 1})
    along_row = For("j", after("k"), stop, (_accumulate(builder, at("i", "j"), *operands),))
    match builder.pick(["kij", "ikj", "ijk"]):
        case "kij":
            return [
                For("k", builder.pick([0, 0, 1]), size, (For("i", after("k"), size, (scale, along_row)),))
            ]
        case "ikj":
            return [For("i", 0, size, (For("k", 0, "i", (scale, along_row)),))]
    lower = For("j", 0, "i", _finished(builder, at("i", "j"), "k", 0, "j", operands, at("j", "j")))
    upper = For("j", "i", stop, _finished(builder, at("i", "j"), "k", 0, "i", operands, None))
    return [For("i", 0, size, (lower, upper))]


def solve(builder):
    size, matrix = builder.size(), builder.input(2)
    sides = ("c",) * builder.chance(40)
    unknowns = builder.output(1 + len(sides))
    is_backward = builder.chance(40)
    start, stop = (plus("i", 1), size) if is_backward else (0, "i")
    if builder.chance(20):
        start, stop = (
            (start, op("min", plus("i", 11), size)) if is_backward else (op("max", plus("i", -10), 0), stop)
        )
    operands = Element(matrix, tuple(builder.shuffled("ik"))), Element(unknowns, ("k", *sides))
    body = _finished(
        builder, Element(unknowns, ("i", *sides)), "k", start, stop, operands, Element(matrix, ("i", "i"))
    )
    loops = [lambda inner: For("i", 0, size, inner, falling=is_backward)]
    loops += [lambda inner: For("c", 0, builder.size(), inner)] * len(sides)
    for loop in builder.shuffled(loops):
        body = (loop(body),)
    return list(body)


def closure(builder):
    """Each step updates a matrix from one of its own rows and columns."""
    size, matrix = builder.size(), builder.output(2)

    def over(counter, *body):
        start = builder.weighted({0: 10, 1: 1, "k": 1, plus("k", 1): 1})
        return For(counter, start, builder.weighted({size: 10, builder.size(): 1, "k": 1}), body)

    target, row = Element(matrix, ("i", "j")), Element(matrix, ("k", "j"))
    column = Element(matrix, tuple(builder.weighted({"ik": 8, "ki": 1, "kk": 1})))
    outer, inner = builder.shuffled("ij")
    hoisted = []
    if outer == "i" and builder.chance(30):
        hoisted = [Assign(builder.new_local().name, column)]
        column = hoisted[0].target
    through = op("+", column, row)
    update = _accumulate(builder, target, column, row)
    if builder.chance(30):
        routes = builder.new_array(2)
        builder.written.append(routes)
        route = Assign(Element(routes, ("i", "j")), builder.pick(["k", Element(routes, ("k", "j"))]))
        update = If(op("<", through, target), (Assign(target, through), route))
    return [For("k", builder.pick([0, 0, 1]), size, (over(outer, *hoisted, over(inner, update)),))]
