"""The compiler's stages, in order."""

from __future__ import annotations

from collections.abc import Mapping

from polyacc.compiled import Transfer, Variant
from polyacc.ir import Function, Program, build, walk
from polyacc.ir.evaluate import Values
from polyacc.ir.verify import verify_function
from polyacc.options import Options


def compile_variant(function: Function, values: Values, same: Mapping[str, str], options: Options) -> Variant:
    """Compiles for the call that has these `values` of `function.inputs`, and all that pass its guards.

    `same` maps an array parameter to an earlier one that is the very same view. Unless the options ask
    for ordered code, no other array that is written shares memory with itself or another.
    """
    verify_function(function)
    program = Program(
        function.name,
        (*function.arrays, *function.inputs),
        function.body,
        (),
        function.results,
        may_overlap=True,
    )
    written = walk.written_by(function.body)
    transfers = tuple(Transfer(array.name, build.TRUE, array in written) for array in function.arrays)
    return Variant(program, (), transfers, True, "the function is compiled in order")
