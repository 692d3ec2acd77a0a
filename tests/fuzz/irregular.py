"""Loops that the data steers: argmin, searches, last writers, compaction, sparse rows and local tables.

Some of each kind only look like it.
"""

from tests.fuzz.tree import Assign, Element, For, If, Jump, Local, op, plus


def irregular(builder):
    return builder.pick([_best, _bounds, _search, _last_writer, _compaction, _sparse_rows, _table])(builder)


def _read(builder, *indices):
    return Element(builder.input(len(indices)), indices)


def _fresh(builder, *indices):
    builder.written.append(builder.new_array(len(indices), "float64"))
    return Element(builder.written[-1], indices)


def _subscripts(builder, below, *indices):
    return Element(builder.new_array(len(indices), builder.index_type, below=below), indices)


def _position(builder, below=None):
    builder.locals.append(Local(f"s{len(builder.locals)}", builder.index_type, 0, below))
    builder.returned.append(builder.locals[-1])
    return builder.locals[-1].name


def _test(builder, *indices):
    return op(builder.pick([">", "<", "==", "!="]), _read(builder, *indices), builder.between(0, 3))


def _bystanders(builder, *at):
    """Other work in the same loop, which may disturb it."""
    choices = [[], [Assign(_fresh(builder, *at), _read(builder, *at))], [Assign(_position(builder), 1, "+")]]
    if builder.chance(20):
        victim = builder.pick([array for array in builder.reusable() if not array.below] or [None])
        if victim and victim.rank == len(at):
            builder.written.append(victim)
            return [Assign(Element(victim, (plus(at[0], builder.between(0, 1)), *at[1:])), 1)]
    return builder.pick(choices)


def _nest(builder, counters, size, body):
    for counter in reversed(counters):
        stop = "i" if counter == "j" and "i" in counters and builder.chance(30) else size
        body = [For(counter, builder.between(0, 1), stop, tuple(body), falling=builder.chance(20))]
    return body


def _best(builder):
    size, counters, rows = builder.size(), builder.pick(["i", "i", "ij"]), ("r",) * builder.chance(30)
    key = _read(builder, *rows, *counters)
    at = [_position(builder, size) for _ in counters]
    taken, start = [Assign(each, counter) for each, counter in zip(at, counters, strict=True)], []
    best = Element(key.array, (*rows, *at))
    if builder.chance(60):
        builder.locals.append(Local(best := f"s{len(builder.locals)}", key.array.dtype, 0))
        builder.returned.append(builder.locals[-1])
        start = [Assign(best, Element(key.array, (*rows, *(0 for _ in counters))))]
        taken.append(Assign(best, key if builder.chance(90) else _read(builder, *counters)))
    test = op(builder.pick(["<", ">", "<=", ">="]), *builder.shuffled([key, best]))
    if builder.chance(30):
        test = op("and", *builder.shuffled([test, _test(builder, *counters)]))
    body = builder.shuffled(
        [If(test, tuple(builder.shuffled(taken))), *_bystanders(builder, *rows, *counters)]
    )
    nest = [*(Assign(each, 0) for each in at), *start, *_nest(builder, counters, size, body)]
    return [For("r", 0, builder.size(), (*nest, Assign(_fresh(builder, "r"), at[0])))] if rows else nest


def _bounds(builder):
    key, starts, test = _read(builder, "i"), [], ()
    for relation in builder.shuffled(["<", ">"]):
        builder.locals.append(Local(best := f"s{len(builder.locals)}", key.array.dtype, 0))
        builder.returned.append(builder.locals[-1])
        starts.append(Assign(best, Element(key.array, (0,)) if builder.chance(85) else 1))
        taken = (Assign(best, key), *[Assign(_position(builder), "i")] * builder.chance(30))
        test = (If(op(relation, key, best), taken, test),)
    return [*starts, *_nest(builder, "i", builder.size(), [*test, *_bystanders(builder, "i")])]


def _search(builder):
    size = builder.size()
    index = _subscripts(builder, builder.size(), "i") if builder.chance(30) else "i"
    tests = [op("==", _read(builder, index), 3), *(_test(builder, "i") for _ in range(builder.between(0, 2)))]
    hit = (Assign(_position(builder), "i"), *_bystanders(builder, "i"), Jump("break"))
    for test in tests:
        hit = (If(test, hit),)
    body = builder.shuffled([*hit, *_bystanders(builder, "i"), *_bystanders(builder, "i")])
    return [For("i", 0, size, tuple(body), builder.pick([1, 1, 2]), builder.chance(30))]


def _last_writer(builder):
    size, counters = builder.size(), builder.pick(["i", "i", "ij"])
    out = _fresh(builder, _subscripts(builder, builder.size(), "i"), *counters[1 : builder.between(1, 2)])
    stores = [Assign(out if builder.chance(70) else _position(builder), "i")]
    if builder.chance(50):
        index = _subscripts(builder, builder.size(), *counters)
        stores.append(Assign(Element(out.array, (index, *out.indices[1:])), _read(builder, *counters)))
    body = [If(_test(builder, *counters), (each,)) if builder.chance(50) else each for each in stores]
    return _nest(builder, counters, size, builder.shuffled([*body, *_bystanders(builder, *counters)]))


def _compaction(builder):
    size = builder.size()

    def arm():
        out = _fresh(builder, count := _position(builder, size))
        steps = [Assign(out, _read(builder, "i")), Assign(count, 1, "+")]
        return tuple(builder.shuffled([*steps, *[Assign(out, "i")] * builder.chance(30)]))

    body = [If(_test(builder, "i"), arm(), arm() if builder.chance(40) else ()), *_bystanders(builder, "i")]
    return _nest(builder, "i", size, body)


def _sparse_rows(builder):
    starts, total = _subscripts(builder, builder.size(), "i"), builder.new_local()
    column = _subscripts(builder, builder.size(), "k")
    values = builder.new_array(1, total.dtype)
    target = builder.pick([total.name, _fresh(builder, "i"), _fresh(builder, column)])
    term = Element(values, (builder.pick(["k", column]),))
    step = builder.pick(
        [
            Assign(target, op("*", Element(values, ("k",)), term), "+"),
            Assign(target, op("max", target, term)),
            Assign(target, op("-", term, target)),
        ]
    )
    step = If(_test(builder, "k"), (step,)) if builder.chance(30) else step
    row = For("k", builder.pick([starts, 0]), Element(starts.array, (plus("i", 1),)), (step,))
    row = If(_test(builder, "i"), (row,)) if builder.chance(20) else row
    body = (Assign(total.name, total.start), row, Assign(_fresh(builder, "i"), total.name))
    return [For("i", 0, builder.size(), (*_bystanders(builder, "i"), *body))]


def _table(builder):
    """A scratch array that each iteration clears, or nearly, and then uses at subscripts from the data."""
    bins = builder.size()
    table = _fresh(builder, "j")
    entry = Element(table.array, (_subscripts(builder, bins, "i", "k"),))
    body = (
        For("j", builder.pick([0, 0, 0, 1]), bins, (Assign(table, 0),)),
        For("k", 0, builder.size(), (Assign(entry, "k", builder.pick(["+", ""])),)),
        Assign(_fresh(builder, "i"), Element(table.array, (_subscripts(builder, bins, "i"),))),
    )
    return [For("i", 0, builder.size(), body)]
