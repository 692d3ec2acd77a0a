"""The same loops under `numba.njit(parallel=True)`, with `prange` in place of the `range` chosen here."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

import numba

from benchmarks.kernels import Kernel
from benchmarks.peers import Absent, with_numba
from benchmarks.peers.with_numba import fetch, load, wait
from polyacc.runtime.pool import thread_count

__all__ = ["compiled", "fetch", "load", "wait"]

#: By function: how the header of each parallel loop starts. Within one, other loops stay as they are.
PARALLEL_LOOPS = {
    **dict.fromkeys(("gemm", "multiply", "two_products", "syrk", "syr2k", "symm", "gram"), ("i",)),
    **dict.fromkeys(("gesummv", "lu", "cholesky", "floyd_warshall", "smooth_rows", "half_step"), ("i",)),
    **dict.fromkeys(("average_1d", "average_2d", "diffuse", "fdtd_2d"), ("i",)),
    **dict.fromkeys(("transpose", "softmax", "layer_norm", "distances", "nbody", "dot"), ("i",)),
    **dict.fromkeys(("atax", "bicg", "mvt", "gemver"), ("i", "j")),
    **dict.fromkeys(("centre", "correlation"), ("j", "k")),
    **dict.fromkeys(("trmm", "doitgen", "gramschmidt"), ("j",)),
    "ludcmp": ("j in range(k, n)", "i in range(k + 1, n)"),
    "conv2d": ("f",),
    **dict.fromkeys(("csr_product", "mandelbrot"), ("i",)),
    "sliced_diffusion": (),  # Numba shares out its array expressions
}
SERIAL = ("trisolv", "durbin", "nussinov", "seidel-2d", "histogram", "kmeans")


def compiled(kernel: Kernel) -> Callable[..., Any]:
    if kernel.name in SERIAL:
        raise Absent("no long loop of it is parallel as it stands")
    run = with_numba.compiled(kernel, with_prange)

    def on_as_many_threads(*arguments: Any) -> Any:
        # This starts Numba's threads, so it must wait until the caller has forked.
        numba.set_num_threads(min(thread_count(), numba.config.NUMBA_NUM_THREADS))
        return run(*arguments)

    return on_as_many_threads


def with_prange(function: Any) -> Any:
    if function.__name__ not in PARALLEL_LOOPS:
        return with_numba.jit(function)
    tree = ast.parse(inspect.getsource(function))
    (definition,) = tree.body
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list = []
    _place(definition, PARALLEL_LOOPS[function.__name__])
    scope = function.__globals__ | {"prange": numba.prange}
    exec(compile(tree, function.__code__.co_filename, "exec"), scope)
    return with_numba.jit(scope[function.__name__], parallel=True)


def _place(node: ast.AST, headers: tuple[str, ...]) -> None:
    match node:
        case ast.For(iter=ast.Call(func=ast.Name() as function)) if ast.unparse(node).startswith(
            tuple(f"for {header}" for header in headers)
        ):
            function.id = "prange"
        case _:
            for child in ast.iter_child_nodes(node):
                _place(child, headers)
