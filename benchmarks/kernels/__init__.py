"""The computations, as plain loops: PolyBench's thirty and fifteen more."""

from benchmarks.kernels import irregular, learning, products, recurrences, solvers, stencils, vectors
from benchmarks.kernels.definition import SIZES, Kernel

# Those whose peers are slowest to compile come last, where they inherit the time that the others left.
KERNELS = {
    found.name: found
    for family in (products, vectors, learning, irregular, solvers, recurrences, stencils)
    for found in vars(family).values()
    if isinstance(found, Kernel)
}

__all__ = ["KERNELS", "SIZES", "Kernel"]
