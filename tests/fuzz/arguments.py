"""Random calls of a program, as plain data from which equal arguments can be made again and again."""

import math
from dataclasses import dataclass, fields

import numpy as np

from tests.fuzz.generate import FLOATS, SIZES
from tests.fuzz.render import extent_names
from tests.fuzz.tree import For, While, shapes

#: By the depth of the deepest nest: sizes at which CPython is still quick.
_LARGEST_SIZE = {0: 1, 1: 1200, 2: 70, 3: 21, 4: 9}
#: And sizes that fill whole tiles and many blocks, for which the reference has to be C.
_LARGEST_C_SIZE = {0: 1, 1: 70_000, 2: 600, 3: 150, 4: 34}
_LAYOUTS = {"c": 16, "fortran": 3, "strided": 2, "reversed": 2, "swapped": 1, "misaligned": 1, "broadcast": 1}
_MOST_ELEMENTS = 1_000_000
_MARGIN = 3


@dataclass(frozen=True, repr=False)
class Data:
    """An array of small whole numbers, inside a larger buffer."""

    dtype: str
    shape: tuple
    seed: int = 0
    layout: str = "c"
    #: For subscripts: the elements lie in [0, below).
    below: int | None = None
    has_nan: bool = False
    #: The name of an earlier array whose buffer it shares, and how many elements further on it starts.
    overlaps: tuple | None = None
    #: "packed" or "aligned" makes it the field `v` of a structured array.
    record: str = ""

    def __repr__(self):
        changed = [field.name for field in fields(self)[2:] if getattr(self, field.name) != field.default]
        options = "".join(f", {name}={getattr(self, name)!r}" for name in changed)
        return f"Data({self.dtype!r}, {self.shape}{options})"

    def buffer(self):
        rng = np.random.default_rng(self.seed)
        size = math.prod(self.shape) * (2 if self.layout == "strided" else 1) + _MARGIN
        low, high = (0, self.below) if self.below else (0 if self.dtype.startswith("u") else -3, 4)
        values = rng.integers(low, high, size).astype(self.dtype)
        if values.dtype.kind == "c":
            values.imag = rng.integers(low, high, size)
        if self.has_nan:
            values[rng.integers(size, size=2)] = np.nan
        if self.record:
            records = np.zeros(
                size, np.dtype([("tag", "u1"), ("v", self.dtype)], align=self.record == "aligned")
            )
            records["v"] = values
            return records
        if self.layout == "misaligned":
            return np.frombuffer(bytearray(b"\0" + values.tobytes()), self.dtype, offset=1)
        return values.astype(values.dtype.newbyteorder()) if self.layout == "swapped" else values

    def view(self, buffer):
        start = self.overlaps[1] if self.overlaps else 0
        flat = buffer[start :: 2 if self.layout == "strided" else 1][: math.prod(self.shape)]
        array = flat.reshape(self.shape, order="F" if self.layout == "fortran" else "C")
        if self.layout == "broadcast":
            return np.broadcast_to(array[:1], self.shape)
        return array[::-1] if self.layout == "reversed" else array


def materialise(call):
    """The arguments, and by name the whole buffers behind the arrays."""
    arguments, buffers = [], {}
    for name, given in call.items():
        if isinstance(given, Data):
            if not given.overlaps:
                buffers[name] = given.buffer()
            given = given.view(buffers[given.overlaps[0] if given.overlaps else name])
        arguments.append(given)
    return arguments, buffers


def _depth(node):
    if isinstance(node, tuple):
        return max(map(_depth, node), default=0)
    inner = [getattr(node, part, ()) for part in ("body", "then", "otherwise")]
    return isinstance(node, For | While) + max(_depth(part) if part else 0 for part in inner)


def draw_calls(builder, program, language):
    """One or two calls with the same types, so that the second meets the guards of the first one's code."""
    python = language == "python"
    layouts = {array.name: builder.weighted(_LAYOUTS) if python else "c" for array in program.arrays}
    typed = not python or builder.chance(16)
    calls = []
    for _ in range(2 if builder.chance(50) else 1):
        largest = (_LARGEST_C_SIZE if not python and builder.chance(24) else _LARGEST_SIZE)[
            _depth(program.body)
        ]
        scalars = {name: _scalar(builder, name, largest) for name, _ in program.scalars}
        extents = shapes(program, scalars)
        while max(map(math.prod, extents.values()), default=0) > _MOST_ELEMENTS:
            scalars |= {name: scalars[name] // 2 for name in SIZES if name in scalars}
            extents = shapes(program, scalars)
        arrays = _arrays(builder, program, scalars, extents, layouts, python)
        if typed:
            scalars = {name: np.dtype(dtype).type(scalars[name]) for name, dtype in program.scalars}
        if not python:
            for array in program.arrays:
                scalars |= zip(extent_names(array), map(np.int64, arrays[array.name].shape), strict=True)
        calls.append(scalars | arrays)
    return tuple(calls)


def _scalar(builder, name, largest):
    if name in SIZES:
        size = builder.between(0, 2) if builder.chance(6) else max(1, largest * builder.between(1, 47) // 47)
        return size - size % 8 if size > 8 and builder.chance(24) else size  # rows that allow wide accesses
    return builder.pick(
        {"alpha": [2.0, -1.0, 0.0], "step": [1, 2, 5], "d": [0, 1, 7], "steps": [1, 2, 3, 4, 0]}[name]
    )


def _arrays(builder, program, scalars, extents, layouts, python):
    if python and extents and builder.chance(4):  # likely an IndexError
        family = builder.pick(list(extents))
        extents[family] = (*extents[family][:-1], extents[family][-1] - 1)
    arrays = {}
    for seed, array in enumerate(program.arrays):
        shape, layout = extents[array.family], layouts[array.name]
        layout = "c" if layout == "broadcast" and array in builder.written else layout
        hosts = [
            name
            for name, data in arrays.items()
            if data.dtype == array.dtype and not (data.below or data.overlaps or array.below)
            if not (data.record or array.name in program.records)
            if data.layout == layout == "c" and math.prod(data.shape) >= math.prod(shape)
        ]
        overlaps = (
            (builder.pick(hosts), builder.pick([0, 0, 1, _MARGIN])) if hosts and builder.chance(6) else None
        )
        below = array.below and max(scalars[array.below], 1)
        arrays[array.name] = Data(
            array.dtype,
            shape,
            seed,
            layout,
            below,
            array.dtype in FLOATS and builder.chance(4),
            overlaps,
            builder.pick(["aligned", "packed"]) if array.name in program.records else "",
        )
    return arrays
