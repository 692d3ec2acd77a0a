"""Turns the local arrays that a function returns into parameters, which the call allocates."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from polyacc.ir import (
    WRONG_SIZE,
    Allocate,
    Array,
    Assign,
    Body,
    Checked,
    Expr,
    Fault,
    For,
    Function,
    If,
    Load,
    Names,
    Stmt,
    Subscript,
    Var,
    While,
    build,
    walk,
)
from polyacc.ir.evaluate import can_evaluate

_LONGEST_FORMULA = 200


def allocated_in_loops(body: Body) -> set[Array]:
    loops = (stmt for stmt in walk.statements(body) if isinstance(stmt, For | While))
    return {stmt.array for loop in loops for stmt in walk.statements(loop.body) if isinstance(stmt, Allocate)}


def with_output_parameters(
    function: Function, returned: Collection[Array], halves: Mapping[Array, tuple[Array, int]], names: Names
) -> Function:
    """None of `returned` is allocated more than once in a call. `halves` are as in `Results`."""
    if not returned:
        return function
    function = replace(function, body=_interleaved(function.body, halves))
    outputs = _Outputs(
        names, returned, walk.variables(*(e for array in function.arrays for e in array.shape))
    )
    body = outputs.body(function.body, {variable: variable for variable in function.inputs}, False)
    arrays, sizes = tuple(outputs.arrays.values()), tuple(outputs.sizes)
    return replace(
        function,
        parameters=(*function.parameters, *sizes, *arrays),
        body=walk.rewrite_statements(body, lambda stmt: [walk.replace_arrays(stmt, outputs.arrays)]),
        outputs=arrays,
        sizes=sizes,
    )


def _interleaved(body: Body, halves: Mapping[Array, tuple[Array, int]]) -> Body:
    def allocation(stmt: Stmt) -> list[Stmt]:
        if not (isinstance(stmt, Allocate) and stmt.array in halves):
            return [stmt]
        both = build.dense_array(stmt.array.name, stmt.array.type, (*stmt.array.shape, 2))
        return [] if halves[stmt.array][1] else [replace(stmt, array=both)]

    def element(expr: Expr) -> Expr:
        if not (isinstance(expr, Load) and expr.array in halves):
            return expr
        both, half = halves[expr.array]
        return Load(both, (*expr.indices, build.const(half)), expr.position)

    return walk.rewrite_expressions(walk.rewrite_statements(body, allocation), element) if halves else body


class _Outputs:
    """An extent is a formula of the call's inputs where it can be. Otherwise it is a parameter of its own."""

    def __init__(self, names: Names, returned: Collection[Array], extents: Collection[Var]) -> None:
        self._names, self._returned, self._extents = names, returned, extents
        #: The parameter that stands for each local array.
        self.arrays: dict[Array, Array] = {}
        self.sizes: list[Var] = []

    def body(self, body: Body, known: Mapping[Var, Expr], is_conditional: bool) -> Body:
        """`known` has the variables whose values are formulas of the inputs."""
        formulas = dict(known)
        sized: dict[Expr, Expr] = {}
        code: list[Stmt] = []
        for stmt in body:
            if sized:
                (stmt,) = walk.rewrite_expressions((stmt,), lambda expr: sized.get(expr, expr))
            if isinstance(stmt, Allocate) and stmt.array in self._returned:
                # A matrix that the call does not need might not fit in memory.
                may_be_idle = is_conditional and len(stmt.array.shape) > 1
                code += self._allocate(stmt, {} if may_be_idle else formulas, sized)
                continue
            value = _formula(stmt.value, formulas) if isinstance(stmt, Assign) else None
            before, written = formulas, walk.written_by([stmt])
            formulas = {variable: one for variable, one in before.items() if variable not in written}
            if isinstance(stmt, Assign) and isinstance(stmt.target, Var) and value is not None:
                formulas[stmt.target] = value
            code.append(
                self._inside(stmt, formulas if isinstance(stmt, For | While) else before, is_conditional)
            )
        return tuple(code)

    def _inside(self, stmt: Stmt, known: Mapping[Var, Expr], is_conditional: bool) -> Stmt:
        return walk.map_bodies(
            stmt, lambda body: self.body(body, known, is_conditional or isinstance(stmt, If))
        )

    def _allocate(self, stmt: Allocate, formulas: Mapping[Var, Expr], sized: dict[Expr, Expr]) -> list[Stmt]:
        """The checks that take its place. `sized` learns the parameter that each extent is equal to."""
        array, shape = stmt.array, []
        checks: list[Stmt] = []
        for extent in array.shape:
            formula = _formula(extent, formulas)
            if formula is not None:
                shape.append(formula if formula in self._extents else build.maximum(formula, 0))
                continue
            if extent not in sized:
                size = sized[extent] = self._names.variable(f"size of {array.name}")
                self.sizes.append(size)
                fault = Fault(WRONG_SIZE, size.name, stmt.position)
                excess = Subscript(build.sub(build.maximum(extent, 0), size), build.const(1), False, fault)
                checks.append(Assign(self._names.variable("unused"), excess, position=stmt.position))
            shape.append(sized[extent])
        self.arrays[array] = build.dense_array(array.name, array.type, shape)
        return checks


def _formula(expr: Expr, formulas: Mapping[Var, Expr]) -> Expr | None:
    """`expr` in terms of the inputs. Its errors are left to the code itself."""
    expr = walk.rewrite(expr, lambda part: part.value if isinstance(part, Checked) else part)
    if not (can_evaluate(expr) and walk.variables(expr) <= formulas.keys()):
        return None
    formula = build.substitute(expr, formulas)
    return formula if sum(1 for _ in walk.subexpressions(formula)) <= _LONGEST_FORMULA else None
