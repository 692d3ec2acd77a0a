"""A host program's statements, or those of ordered code, as C."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from polyacc import ir
from polyacc.export import operations
from polyacc.export.expressions import Expressions
from polyacc.export.spelling import c_type, comment, fault_message
from polyacc.ir import Op, build, walk

_NEXT = """static inline int64_t polyacc_next(int64_t counter, int64_t step, int64_t stop) {
  return __builtin_add_overflow(counter, step, &counter) ? stop : counter;
}"""


@dataclass(frozen=True)
class Launchable:
    #: C for the address of its `polyacc_kernel`.
    handle: str
    parameters: tuple[ir.Var | ir.Array, ...]
    takes_fault_record: bool
    description: str


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" if line else "" for line in lines)


def size_in_bytes(spell: Expressions, item_bytes: int, shape: Iterable[ir.Expr]) -> str:
    text = str(item_bytes)
    for extent in shape:
        text = f"polyacc_times({text}, {spell(extent)})"
    return text


class Statements:
    """With `kernels`, arrays are in the GPU's memory. Local arrays take the slots from `first_slot` on."""

    def __init__(self, spell: Expressions, kernels: Mapping[str, Launchable], first_slot: int) -> None:
        self._spell, self._names, self._kernels = spell, spell.names, kernels
        self._slot = first_slot
        self._labels: dict[str, str] = {}
        self._label_count = 0

    def declarations(self, body: ir.Body, known: Iterable[ir.Var | ir.Array]) -> Iterator[str]:
        """Of the variables and local arrays that are not `known`. A loop declares its own counter."""
        statements = list(walk.statements(body))
        places = (place for stmt in statements for place in walk.targets(stmt))
        variables = (each for each in (*places, *walk.expressions(body)) if isinstance(each, ir.Var))
        arrays = (stmt.array for stmt in statements if isinstance(stmt, ir.Allocate))
        left_out = {*known, *(stmt.counter for stmt in statements if isinstance(stmt, ir.For))}
        items: list[ir.Var | ir.Array] = [*variables, *arrays]
        for item in dict.fromkeys(items):
            if item not in left_out:
                declarator = "*{} = NULL" if isinstance(item, ir.Array) else "{} = 0"
                yield f"{c_type(item.type)} {declarator.format(self._names[item.name])};"

    def body(self, body: ir.Body) -> Iterator[str]:
        slot = self._slot
        for stmt in body:
            if stmt.position != ir.NOWHERE:
                self._spell.position = stmt.position
            yield from self._statement(stmt)
        self._slot = slot

    def _braced(self, header: str, body: ir.Body) -> Iterator[str]:
        yield f"{header} {{"
        yield from indented(self.body(body))
        yield "}"

    def _statement(self, stmt: ir.Stmt) -> Iterator[str]:
        spell = self._spell
        match stmt:
            case ir.Assign(target, value):
                yield self._assignment(target, value)
            case ir.Update(target, op, value, flipped):
                operands = (build.cast(target, value.type), value)
                result = ir.Apply(op, operands[::-1] if flipped else operands, value.type)
                yield self._assignment(target, build.cast(result, target.type))
            case ir.If(condition, then, otherwise):
                lines = list(self._braced(f"if ({spell(condition)})", then))
                yield from [*lines[:-1], *self._braced("} else", otherwise)] if otherwise else lines
            case ir.For():
                yield from self._braced(self._header(stmt), stmt.body)
            case ir.While(condition, body):
                yield from self._braced(f"while ({spell(condition)})", body)
            case ir.Block():
                yield from self._block(stmt)
            case ir.Exit(label):
                yield f"goto {self._labels[label]};"
            case ir.Check(condition, fault):
                yield f"polyacc_check(run, {spell(condition)}, {fault_message(fault)});"
            case ir.Allocate(array):
                size = size_in_bytes(spell, array.type.size, array.shape)
                yield f"{self._names[array.name]} = polyacc_reserve(run, {self._slot}, {size});"
                self._slot += 1
            case ir.Launch():
                yield from self._launch(stmt)
            case _:
                raise spell.refusal(f"the statement `{type(stmt).__name__}`")

    def _assignment(self, target: ir.Place, value: ir.Expr) -> str:
        spell = self._spell
        if isinstance(target, ir.Load) and self._kernels:
            write = spell.define(operations.transfer_for("write", target.type))
            return f"{write}(run, &{spell.element(target)}, {spell(value)});"
        return f"{spell(target)} = {spell(value)};"

    def _header(self, loop: ir.For) -> str:
        spell, counter = self._spell, self._names[loop.counter.name]
        changed = walk.written_by(loop.body)
        declared = [f"{counter} = {spell(loop.start)}"]

        def once(role: str, value: ir.Expr) -> str:
            if isinstance(value, ir.Const | ir.Var | ir.Cast) and all(
                isinstance(part, ir.Const | ir.Var | ir.Cast) and part not in changed
                for part in walk.subexpressions(value)
            ):
                return spell.operand(value)
            name = self._names[f"{counter}.{role}#"]
            declared.append(f"{name} = {spell(value)}")
            return name

        stop, step = once("stop", loop.stop), once("step", loop.step)
        test = f"{step} > 0 ? {counter} < {stop} : {counter} > {stop}"
        if isinstance(loop.step, ir.Const):
            test = f"{counter} {'<' if loop.step.value > 0 else '>'} {stop}"
        if step in ("1", "-1"):
            advance = counter + ("++" if step == "1" else "--")
        else:
            advance = f"{counter} = {spell.define(('polyacc_next', _NEXT))}({counter}, {step}, {stop})"
        furthest = ir.Apply(Op.MAX, (loop.start, loop.stop), ir.INDEX)
        spell.bits[loop.counter] = spell.magnitude(furthest)
        return f"for (int64_t {', '.join(declared)}; {test}; {advance})"

    def _block(self, block: ir.Block) -> Iterator[str]:
        self._label_count += 1
        label, outer = f"after_{self._label_count}", self._labels
        self._labels = outer | {block.label: label}
        lines = list(self.body(block.body))
        self._labels = outer
        yield from lines
        if any(line.lstrip() == f"goto {label};" for line in lines):
            yield f"{label}:;"

    def _launch(self, launch: ir.Launch) -> Iterator[str]:
        kernel = self._kernels[launch.kernel]
        grid, block = (", ".join(map(self._spell, size)) for size in (launch.grid, launch.block))
        addresses = [f"&{self._names[item.name]}" for item in kernel.parameters]
        addresses += ["&run->fault_record"] * kernel.takes_fault_record
        yield comment(kernel.description)
        sizes = f"(polyacc_size){{{grid}}}, (polyacc_size){{{block}}}"
        parameters = f"(void *[]){{{', '.join(addresses)}}}" if addresses else "NULL"
        yield f"polyacc_launch(run, {kernel.handle}, {sizes}, {parameters});"
