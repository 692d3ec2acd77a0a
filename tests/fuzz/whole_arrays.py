"""Programs of NumPy's operations on whole arrays. They exist only in Python.

Each expression comes with a bound on its values, which clipping keeps low enough for all sums to be exact.
"""

from dataclasses import dataclass

from tests.fuzz.arguments import Data

#: With such values there is nothing to watch for.
WATCHED = "def kernel(*arguments): pass"

_LARGEST_SIZE = 40
_STORED, _LARGEST = 9, 2**20
#: For an axis that is to be shorter by 0, 1 or 2.
_SLICES = (
    [":", ":", ":", "::-1", "0:{size}"],
    ["1:", ":-1", "1:{size}", ":0:-1"],
    ["1:-1", "2:", ":-2", "1:{size} - 1", "-2:0:-1"],
)


@dataclass(frozen=True)
class _Axis:
    size: str
    shortened: int = 0


class _Writer:
    def __init__(self, builder):
        self.builder = builder
        self.dtype = builder.pick(["float64", "float32", "int64", "int32"])
        #: The shape of each argument, and of each array that has a name at this point.
        self.arguments, self.named = {}, {}
        #: For each array of subscripts, its length and the size that they stay below.
        self.subscripts = {}
        self.counters, self.locals = {}, 0
        self.has_mask = False

    def shape(self, whole=False):
        sizes = self.builder.weighted({"n": 3, "m": 1, "nm": 4, "mn": 1, "nn": 1})
        return tuple(_Axis(size, 0 if whole else self.builder.weighted({0: 3, 1: 1, 2: 2})) for size in sizes)

    def array(self, shape):
        """A name whose array is at least this large."""
        fitting = [
            name
            for name, own in self.named.items()
            if [axis.size for axis in own] == [axis.size for axis in shape]
            and all(mine.shortened <= axis.shortened for mine, axis in zip(own, shape, strict=True))
        ]
        if fitting and (len(self.arguments) > 4 or self.builder.chance(76)):
            return self.builder.pick(fitting[::-1])
        name = f"a{len(self.arguments)}"
        self.arguments[name] = self.named[name] = tuple(_Axis(axis.size) for axis in shape)
        return name

    def view(self, shape):
        builder = self.builder
        if len(shape) == 2 and builder.chance(12):
            return f"{self.view(shape[::-1])}.T"
        if len(shape) == 1 and self.counters and builder.chance(50):
            counter = builder.pick(list(self.counters))
            rows = self.view((_Axis(self.counters[counter]), *shape))
            return f"{rows}[{counter}]"
        name = self.array(shape)
        parts = [
            builder.pick(_SLICES[axis.shortened - own.shortened][: None if own.shortened == 0 else 2]).format(
                size=axis.size
            )
            for own, axis in zip(self.named[name], shape, strict=True)
        ]
        return f"{name}[{', '.join(parts)}]"

    def indices(self, length, below):
        name = f"k{length}{below}"
        self.subscripts[name] = length, below
        return name

    def expression(self, shape, depth):
        """Its text and bound."""
        text, bound = self._expression(shape, depth) if depth else (self.view(shape), _STORED)
        return (
            (text, bound) if bound * _LARGEST_SIZE**2 * _STORED < _LARGEST * 16 else self.stored(text, bound)
        )

    @staticmethod
    def stored(text, bound):
        return (f"np.clip({text}, -{_STORED}, {_STORED})" if bound > _STORED else text), min(bound, _STORED)

    def _expression(self, shape, depth):
        builder = self.builder

        def inner(of=shape):
            return self.expression(of, builder.between(0, depth - 1))

        other = _Axis(builder.pick("nm"))
        kinds = {"operator": 8, "number": 2, "where": 2, "function": 2, "roll": 1, "running": 1, "product": 2}
        kinds |= (
            {"stretch": 3} if len(shape) == 2 else {"reduction": 4, "gather": 1 * (not shape[0].shortened)}
        )
        match builder.weighted(kinds):
            case "operator":
                (a, x), (b, y), op = inner(), inner(), builder.pick("+-+-*")
                return f"({a} {op} {b})", x * y if op == "*" else x + y
            case "number":
                (a, x), (b, y) = inner(), self.number(depth - 1)
                return f"({a} - {b})", x + y
            case "where":
                (a, x), (b, y) = inner(), inner()
                return f"np.where({inner()[0]} > 0, {a}, {b})", max(x, y)
            case "function":
                (a, x), (b, y) = inner(), inner()
                return builder.pick([f"np.maximum({a}, {b})", f"np.minimum({a}, 1)", f"abs({a})"]), max(x, y)
            case "roll":
                a, x = inner()
                return (
                    f"np.roll({a}, {builder.pick([1, -1, 3])}, axis={builder.between(0, len(shape) - 1)})",
                    x,
                )
            case "running":
                a, x = inner()
                return f"{a}.cumsum(axis={builder.between(0, len(shape) - 1)})", x * _LARGEST_SIZE
            case "product":
                (a, x), (b, y) = inner((shape[0], other)), self.stored(*inner((other, *shape[1:])))
                return f"({a} @ {b})", x * y * _LARGEST_SIZE
            case "stretch":
                (a, x), (b, y) = inner(shape[:1]), inner(builder.pick([shape, shape[1:]]))
                return f"({a}[:, None] + {b})", x + y
            case "gather":
                a, x = inner((other,))
                return f"{a}[{self.indices(shape[0].size, other.size)}]", x
        axis = builder.between(0, 1)
        a, x = inner((other, *shape) if axis == 0 else (*shape, other))
        method = builder.pick(["sum", "sum", "max", "min", "argmax", "argmin"])
        return f"{a}.{method}(axis={axis}).astype(np.{self.dtype})", max(x, 1) * _LARGEST_SIZE

    def number(self, depth):
        builder, shape = self.builder, self.shape()
        if builder.chance(40):
            return builder.pick(["1", "2"]), 2
        a = self.expression(shape, depth)[0]
        chosen = f"{a}[{self.view(shape)} > 0]" if builder.chance(30) else a
        method = builder.pick(["sum", "sum", "max", "argmin"])
        return f"np.{self.dtype}(np.clip({chosen}.{method}(), -{_STORED}, {_STORED}))", _STORED

    def value(self, shape):
        text = self.stored(*self.expression(shape, self.builder.between(0, 3)))[0]
        return f"{text}.astype(np.{self.dtype})" if "cumsum" in text else text

    def statement(self, depth):
        builder, shape = self.builder, self.shape()
        kinds = {"store": 6, "update": 3, "name": 5, "rebind": 3, "mask": 2, "scatter": 1, "swap": 1}
        match builder.weighted(kinds | ({"steps": 4, "rows": 3, "branch": 1} if depth else {})):
            case "store":
                return [f"{self.view(shape)}[...] = {self.value(shape)}"]
            case "update":
                target = self.view(shape)
                return [f"{target}[...] -= {self.value(shape)}", f"np.clip({target}, -9, 9, out={target})"]
            case "name":
                value, name = self.value(shape), f"t{self.locals}"
                self.named[name], self.locals = shape, self.locals + 1
                return [f"{name} = {value}"]
            case "rebind":
                name = self.array(shape)
                return [
                    f"{name} = np.clip({builder.pick([name, '1'])} + {self.value(self.named[name])}, -9, 9)"
                ]
            case "mask":
                self.has_mask = True
                mask, name = f"{self.value(shape)} > 1", f"t{self.locals}"
                self.locals += 1
                value = builder.pick(["0", f"-{self.view(shape)}[{name}]"])
                return [f"{name} = {mask}", f"{self.view(shape)}[{name}] = {value}"]
            case "scatter":
                target, at = self.view((_Axis("m"),)), self.indices("n", "m")
                add = f"np.add.at({target}, {at}, {self.value((_Axis('n'),))})"
                return [
                    builder.pick([add, f"{target}[{at}] += 1"]),
                    f"np.clip({target}, -9, 9, out={target})",
                ]
            case "swap":
                first = self.array(shape)
                second = builder.pick([name for name, own in self.named.items() if own == self.named[first]])
                return [f"{first}, {second} = {second}, {first}"]
            case "steps":
                return ["for _ in range(steps):", *self.block(depth - 1)]
            case "branch":
                return [f"if {self.number(0)[0]} > 1:", *self.block(depth - 1)]
        counter, size = f"i{depth}", builder.pick("nm")
        self.counters[counter] = size
        body = self.block(0)
        del self.counters[counter]
        return [f"for {counter} in range({size}):", *body]

    def block(self, depth):
        before = set(self.named)
        lines = [line for _ in range(self.builder.between(1, 3)) for line in self.statement(depth)]
        self.named = {name: own for name, own in self.named.items() if name in before | self.arguments.keys()}
        return [f"    {line}" for line in lines]

    def call(self, layouts):
        builder = self.builder
        sizes = {size: builder.pick([17, _LARGEST_SIZE, 33, 5, 3, 2, 1]) for size in "nm"}
        arrays = {}
        for seed, (name, shape) in enumerate(self.arguments.items()):
            # A slice of one element may be empty, and only NumPy takes an empty mask for any length.
            may_broadcast = not self.has_mask
            extents = tuple(1 if may_broadcast and builder.chance(2) else sizes[axis.size] for axis in shape)
            hosts = [
                other
                for other, data in arrays.items()
                if (data.shape, data.layout, data.overlaps) == (extents, layouts[name], None)
                and data.layout == "c"
            ]
            overlaps = (builder.pick(hosts), builder.pick([0, 1])) if hosts and builder.chance(10) else None
            has_nan = self.dtype.startswith("float") and builder.chance(4)
            arrays[name] = Data(self.dtype, extents, seed, layouts[name], has_nan=has_nan, overlaps=overlaps)
        for name, (length, below) in self.subscripts.items():
            arrays[name] = Data("int32", (sizes[length],), below=sizes[below])
        return {**sizes, "steps": builder.pick([3, 1, 2, 0, 6]), **arrays}


def program(builder):
    """Its source and its calls."""
    writer = _Writer(builder)
    lines = [line for _ in range(builder.between(1, 3)) for line in writer.statement(2)]
    lines.append(f"return {', '.join(list(writer.named)[-3:])}")
    layouts = {name: builder.weighted({"c": 8, "fortran": 1, "strided": 1}) for name in writer.arguments}
    calls = tuple(writer.call(layouts) for _ in range(builder.between(1, 2)))
    return f"def kernel({', '.join(calls[0])}):\n" + "".join(f"    {line}\n" for line in lines), calls
