"""The computations, as plain loops: PolyBench's thirty and fifteen more."""

from types import ModuleType

from benchmarks.kernels import irregular, learning, products, recurrences, solvers, stencils, vectors
from benchmarks.kernels.definition import SIZES, Kernel


def _kernels_in(*families: ModuleType) -> dict[str, Kernel]:
    found = (value for family in families for value in vars(family).values())
    return {each.name: each for each in found if isinstance(each, Kernel)}


# Those whose peers are slowest to compile come last, where they inherit the time that the others left.
KERNELS = _kernels_in(products, vectors, learning, irregular, solvers, recurrences, stencils)
_OTHERS = _kernels_in(learning, irregular)
GROUPS = {"polybench": [name for name in KERNELS if name not in _OTHERS], "others": list(_OTHERS)}

__all__ = ["GROUPS", "KERNELS", "SIZES", "Kernel"]
