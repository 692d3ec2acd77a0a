"""Nests that pass over one matrix several times, as the strategies for memory-bound loops expect."""

from tests.fuzz.tree import Assign, Element, For, op, plus


def sweep(builder):
    """Row statistics, column sums and updates of one matrix, in one loop over its rows or in several."""
    rows, columns = builder.size(), builder.size()
    matrix = builder.new_array(2, builder.dtype)
    element = Element(matrix, ("i", "j"))
    row_values = []

    def vector(counter, written=False):
        array = builder.new_array(1, builder.dtype)
        builder.written += [array] * written
        return Element(array, (counter,))

    def term():
        factor = builder.pick([vector("j"), vector("i"), 2, *row_values, *row_values])
        return op(builder.pick("*+-"), element, factor)

    def reduce(target):
        if builder.chance(20):
            return Assign(target, op(builder.pick(["max", "min"]), *builder.shuffled([target, term()])))
        return Assign(target, term(), builder.pick("+-"))

    def along_row(statement):
        stop = builder.weighted({columns: 6, op("min", plus("i", 1), columns): 1})
        return For("j", builder.weighted({0: 6, 1: 1}), stop, (statement,))

    def row_pass():
        match builder.weighted({"row": 4, "columns": 4, "update": 2, "copy": 1, "transpose": 1}):
            case "row":
                total = vector("i", written=True) if builder.chance(50) else builder.new_local().name
                body = [Assign(total, 0), along_row(reduce(total))]
                row_values.append(total)
                return body
            case "columns":
                return [along_row(reduce(vector("j", written=True)))]
            case "update":
                builder.written.append(matrix)
                return [along_row(Assign(element, term()))]
            case kind:
                builder.written.append(builder.new_array(2, builder.dtype))
                indices = ("i", "j") if kind == "copy" else ("j", "i")
                return [along_row(Assign(Element(builder.written[-1], indices), term()))]

    nests = []
    for _ in range(builder.between(1, 2)):
        row_values[:] = [value for value in row_values if isinstance(value, Element)]
        body = [statement for _ in range(builder.between(1, 3)) for statement in row_pass()]
        nests.append(For("i", 0, rows, tuple(body)))
    return nests


def through_scratch(builder):
    """Each row goes through one scratch vector, which the iteration may or may not fill."""
    rows, columns = builder.size(), builder.size()
    matrix, scratch = builder.new_array(2, builder.dtype), builder.new_array(1, builder.dtype)
    builder.written += [matrix, scratch]
    element = Element(matrix, ("i", "j"))
    start, stop = builder.weighted({0: 5, 1: 1}), builder.weighted({columns: 5, op("min", "i", columns): 1})
    fill = For(
        "j",
        start,
        stop,
        (Assign(Element(scratch, ("j",)), op("+", element, "i"), builder.weighted({"": 6, "+": 1})),),
    )
    source = builder.pick([op("-", plus(columns, -1), "j"), op("//", "j", 2), 0])
    return [
        For("i", 0, rows, (fill, For("j", 0, columns, (Assign(element, Element(scratch, (source,)), "-"),))))
    ]
