"""Loops that pass a value from each iteration to the next, and loops of many small steps."""

from tests.fuzz.tree import Assign, Element, For, If, op, plus


def scan(builder):
    """A running value in a scalar or in an array, alone or in rows. Some of its steps do not compose."""
    length, rows = builder.size(), ("r",) * builder.chance(30)
    at = tuple(builder.shuffled([*rows, "i"]))
    falling = builder.chance(20)

    def element(array, shift=0):
        return Element(array, tuple(plus(name, shift) if name == "i" else name for name in at))

    def operand():
        return (
            element(builder.new_array(len(at), builder.dtype))
            if builder.chance(80)
            else builder.between(1, 3)
        )

    def step(old):
        match builder.weighted({"sum": 5, "signed": 2, "reset": 2, "extreme": 3, "scaled": 2, "other": 1}):
            case "sum":
                return op(builder.pick("+-"), *builder.shuffled([old, operand()]))
            case "signed":
                return op("+", op("*", op("?", op(">", operand(), 1), -1, 1), old), operand())
            case "reset":
                return op("?", op(">", operand(), 2), operand(), op("+", old, operand()))
            case "extreme":
                return op(builder.pick(["max", "min"]), *builder.shuffled([old, operand()]))
            case "scaled":
                return op("-", op("+", old, operand()), op("*", 2, old))
        return op("-", op("abs", old), operand())

    out = builder.output(len(at))
    before = []
    if builder.chance(50):
        previous = element(out, builder.weighted({1 if falling else -1: 8, -1 if falling else 1: 1}))
        body = [Assign(element(out), step(previous))]
    else:
        local = builder.new_local() if rows and builder.chance(80) else builder.result()
        before = [Assign(local.name, local.start)] * (local not in builder.returned)
        change = Assign(local.name, step(local.name))
        change = If(op(">", operand(), 0), (change,)) if builder.chance(30) else change
        body = builder.shuffled([change, Assign(element(out), local.name)])
    start = op("+", "r", 1) if rows and builder.chance(20) else 1
    nest = (*before, For("i", start, length, tuple(body), falling=falling))
    return [For("r", 0, builder.size(), nest)] if rows else list(nest)


def small_steps(builder):
    """Each step reduces a vector to a scalar, and then changes the vector by it."""
    size, vector, total = builder.size(), builder.output(1), builder.new_local()
    stop = builder.pick([size, op("min", "t", size)])
    term = Element(vector, ("j",))
    body = [
        Assign(total.name, total.start),
        For("j", 0, stop, (Assign(total.name, op(builder.pick(["max", "min", "+"]), total.name, term)),)),
        For("i", 0, size, (Assign(Element(vector, ("i",)), op("min", op("-", total.name, "i"), 9)),)),
    ]
    if builder.chance(40):
        body.insert(builder.between(1, 3), Assign(Element(vector, (0,)), "t", "+"))
    return [For("t", 0, builder.scalar("steps"), tuple(body))]
