"""Math functions that LLVM can vectorise, from glibc's libmvec.

The library's results may differ from libm's in the last bits. So that equal operands give equal results,
in a vector loop, in its remainder and anywhere else in the program, a single value takes a vector too.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass

from polyacc import ir
from polyacc.codegen import abi
from polyacc.codegen.text import Builder
from polyacc.ir import walk
from polyacc.ir.operations import MATH_FUNCTIONS
from polyacc.options import Options
from polyacc.processors import vector_symbol

_PURE = "nounwind willreturn speculatable memory(none)"


@dataclass(frozen=True, order=True)
class VectorFunction:
    function: str
    is_double: bool

    @staticmethod
    def of(call: ir.Call) -> VectorFunction | None:
        """LLVM turns a square, a reciprocal or a root into plain arithmetic, if it sees libm's `pow`."""
        match call:
            case ir.Call("pow", (_, ir.Const(2 | -1 | 0.5))):
                return None
        return VectorFunction(call.function, call.type is ir.Type.F64)

    @property
    def _type(self) -> str:
        return "double" if self.is_double else "float"

    @property
    def _lanes(self) -> int:
        return 4 if self.is_double else 8

    @property
    def name(self) -> str:
        """Of the function on single values."""
        return f"{abi.math_symbol(self.function, self._type, on_gpu=False)}.lane"

    def _versions(self) -> dict[int, str]:
        """By their lanes. Floats share a loop with doubles in half a vector."""
        library = vector_symbol(self.function, self.is_double)
        return {self._lanes: library} | ({} if self.is_double else {4: f"{self.name}s"})

    def definitions(self) -> Iterator[str]:
        arity, type, versions = MATH_FUNCTIONS[self.function], self._type, self._versions()
        whole = f"<{self._lanes} x {type}>"
        yield f"declare {whole} @{versions[self._lanes]}({', '.join([whole] * arity)}) {_PURE}"
        mappings = ",".join(
            f"_ZGV_LLVM_N{lanes}{'v' * arity}_{self.name}({name})" for lanes, name in versions.items()
        )
        yield self._by_whole_vector(self.name, type, 1, f'"vector-function-abi-variant"="{mappings}"')
        if not self.is_double:
            yield self._by_whole_vector(versions[4], f"<4 x {type}>", 4, "")

    def _by_whole_vector(self, name: str, given: str, lanes: int, attributes: str) -> str:
        """Repeats the operands, so that no other value sends the library down a slow path."""
        builder, whole, part = Builder(), f"<{self._lanes} x {self._type}>", f"<{lanes} x {self._type}>"

        def shuffled(vector: str, type: str, picks: list[int]) -> str:
            mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
            return builder.value(f"shufflevector {type} {vector}, {type} poison, {mask}")

        parameters = [f"{given} %x{at}" for at in range(MATH_FUNCTIONS[self.function])]
        repeats = [lane % lanes for lane in range(self._lanes)]
        operands = [
            shuffled(builder.value(f"bitcast {each} to {part}"), part, repeats) for each in parameters
        ]
        typed = ", ".join(f"{whole} {operand}" for operand in operands)
        result = builder.value(f"call {whole} @{self._versions()[self._lanes]}({typed})")
        result = builder.value(f"bitcast {part} {shuffled(result, whole, repeats[:lanes])} to {given}")
        builder.do(f"ret {given} {result}")
        return builder.define(
            f"internal {given} @{name}({', '.join(parameters)}) noinline {_PURE} {attributes}"
        )

    @property
    def names(self) -> list[str]:
        return [self.name, *self._versions().values()]


def wanted_by(program: ir.Program, options: Options) -> frozenset[VectorFunction]:
    """Those that an independent loop calls. Exact code keeps to libm, as CPython does."""
    if options.target != "cpu" or options.exact:
        return frozenset()
    code = (
        stmt for body in (program.host, *(k.body for k in program.kernels)) for stmt in walk.statements(body)
    )
    loops = [stmt for stmt in code if isinstance(stmt, ir.For) and stmt.independent]
    calls = (expr for expr in walk.expressions(loops) if isinstance(expr, ir.Call))
    found = filter(None, map(VectorFunction.of, calls))
    return frozenset(each for each in found if each.function in options.processor.vector_math)


def definitions(functions: Set[VectorFunction]) -> Iterator[str]:
    """LLVM must keep the vector versions until it wants them, and leave all signatures as they are."""
    for function in sorted(functions):
        yield from function.definitions()
    if kept := [f"ptr @{name}" for function in sorted(functions) for name in function.names]:
        listed = f"[{len(kept)} x ptr] [{', '.join(kept)}]"
        yield f'@llvm.compiler.used = appending global {listed}, section "llvm.metadata"'
