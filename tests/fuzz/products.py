"""Nests that sum a term of two matrices, in all the forms that the contraction strategy tells apart."""

from tests.fuzz.tree import Assign, Element, If, op, plus

#: The narrow types that a sum of some type may widen.
_NARROW = {"float32": ("float16",), "int32": ("int8",), "int64": ("int8",), "float64": ("float32",)}


def contraction(builder):
    scope, loops, is_plain = (), {}, builder.chance(40)
    for _ in range(4 if builder.chance(30) else 3):
        counter, loops[counter] = builder.header(scope, plain=is_plain or not builder.chance(50))
        scope = (*scope, counter)
    *extra, row, column, inner = scope if builder.chance(50) else builder.shuffled(scope)
    summed = [inner, *extra] if builder.chance(30) else [inner]
    batch = [counter for counter in extra if counter not in summed]
    dtype, floats = builder.dtype, builder.dtype.startswith("float")
    narrow = builder.pick(_NARROW[dtype]) if dtype in _NARROW and builder.chance(30) else None
    sides = [[*builder.some_of(batch, 40), own, *summed] for own in (row, column)]

    def operand(counters):
        counters = builder.shuffled(counters)
        indices = builder.subscripts(counters, counters) if builder.chance(40) else _names(counters)
        if narrow:
            return op(dtype, Element(builder.new_array(len(indices), narrow), indices))
        element = Element(builder.input(len(indices), floats), indices)
        return op("-", element, builder.load(counters[:1], floats)) if builder.chance(10) else element

    def product():
        return op("*", *map(operand, sides))

    match builder.weighted({"product": 8, "scaled": 3, "two": 2, "+": 1, "distance": 1}):
        case "product":
            term = product()
        case "scaled":
            term = op("*", builder.leaf(builder.some_of([row, column], 70), floats), product())
        case "two":
            term = op(builder.pick("+-"), product(), product())
        case "+":
            term = op("+", *map(operand, sides))
        case _:
            term = op("abs", op("-", *map(operand, sides)))

    target = builder.place([*batch, row, column], dtype)
    local = builder.new_local() if scope[-1] is inner and builder.chance(40) else None
    total = local.name if local and (floats or not local.dtype.startswith("float")) else target
    update = Assign(total, term, builder.weighted({"+": 4, "-": 1}))
    body = [Assign(total, op("min", total, term)) if builder.chance(10) else update]
    if builder.chance(20):
        body = [If(_mask(builder, inner, [row, column]), tuple(body))]
    for counter in reversed(scope):
        body = [loops[counter](body)]
        if counter is inner and total is not target:
            body = [Assign(total, local.start), *body, Assign(target, total, builder.pick(["", "+"]))]
        elif counter is inner is scope[-1] and builder.chance(50):
            body = [Assign(target, *builder.pick([(0, ""), (2, "*")])), *body]
    return body


def _names(counters):
    return tuple(counter.name for counter in counters)


def _mask(builder, inner, sides):
    """A triangle, or the test that pads a convolution."""
    own = builder.pick(sides).name
    if builder.chance(50):
        return op(builder.pick(["<=", ">"]), inner.name, plus(own, builder.pick([0, 3, -2])))
    reach = op("+", op("*", builder.between(1, 2), own), inner.name)
    return op("and", op(">=", reach, builder.between(1, 3)), op("<", reach, builder.size()))
