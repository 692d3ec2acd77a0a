"""Nests over complex numbers, which only Python has. Their parts stay whole numbers."""

from tests.fuzz.tree import Assign, Element, For, op


def complex_nest(builder):
    """A map, a sum along rows or a total, of a formula that mixes complex and real numbers."""
    dtype = builder.pick(["complex128", "complex64"])
    rows, columns = builder.size(), builder.size()

    def value(depth):
        if depth == 0 or builder.chance(20):
            indices = builder.pick([("i", "j"), ("j", "i"), ("i",), ("j",)])
            array = builder.new_array(len(indices), builder.weighted({dtype: 3, "float32": 1, "int16": 1}))
            return builder.weighted({Element(array, indices): 6, "2j": 1})
        name = builder.weighted({"*": 3, "+": 2, "-": 1, "neg": 1, "np.conj": 1, "np.real": 1, "np.imag": 1})
        return op(name, *(value(depth - 1) for _ in range(2 if name in "*+-" else 1)))

    indices = builder.pick([("i", "j"), ("i",), ("j",), (0,)])
    builder.written.append(builder.new_array(len(indices), dtype))
    step = Assign(Element(builder.written[-1], indices), value(2), builder.pick(["+", "", "-"]))
    return [For("i", 0, rows, (For("j", 0, columns, (step,)),))]
