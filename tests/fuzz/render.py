"""A program as Python and as C.

The watched text passes every value through `seen`, and in C every subscript through `within`. Running it
shows whether the program's result is defined, and whether it depends on the order of float operations.
"""

from tests.fuzz.tree import Assign, Element, For, FromEnd, If, Jump, Operation, Swap, While, plus

C_TYPES = {
    "float64": "double",
    "float32": "float",
    "float16": "_Float16",
    "int64": "long",
    "int32": "int",
    "int16": "short",
    "int8": "signed char",
    "uint32": "unsigned",
    "uint16": "unsigned short",
    "uint8": "unsigned char",
}

_C_WATCHERS = """\
double largest; int undefined;
static long within(long at, long extent) { if (at >= 0 && at < extent) return at; undefined = 1; return 0; }
#define seen(e) ({ __auto_type v = (e); double d = v < 0 ? -(double)v : v; \\
    if ((__typeof__(v))0.5 != 0 && d > largest) largest = d; v; })
"""


def _indented(lines):
    return [f"    {line}" for line in lines]


def _bare(text):
    """Without the parentheses around the whole."""
    depth = 0
    for character in text[:-1]:
        depth += {"(": 1, ")": -1}.get(character, 0)
        if depth == 0:
            return text
    return text[1:-1] if text.startswith("(") else text


class _Renderer:
    def __init__(self, program, watched):
        self.program, self.watched = program, watched

    def expr(self, node):
        match node:
            case Element():
                return self.element(node)
            case Operation(name, operands):
                text = self.operation(name, *map(self.expr, operands))
                return f"seen{text}" if self.watched and name in "+-*" else text
        return str(node)

    def bare(self, node):
        return _bare(self.expr(node))

    def block(self, body):
        return _indented(line for stmt in body for line in self.statement(stmt))

    def assignment(self, stmt):
        if self.watched and stmt.op:
            return f"{self.expr(stmt.target)} = {self.expr(Operation(stmt.op, (stmt.target, stmt.value)))}"
        return f"{self.expr(stmt.target)} {stmt.op}= {self.bare(stmt.value)}"


class Python(_Renderer):
    def element(self, node):
        indices = (
            f"-1 - {self.expr(at.distance)}" if isinstance(at, FromEnd) else self.bare(at)
            for at in node.indices
        )
        return f"{node.array.name}[{', '.join(indices)}]"

    def operation(self, name, *operands):
        match name:
            case "min" | "max" | "abs":
                return f"{name}({', '.join(map(_bare, operands))})"
            case _ if name.startswith("np."):
                return f"{name}({operands[0]})"
            case _ if name in C_TYPES:
                return f"np.{name}({operands[0]})"
            case "neg":
                return f"(-{operands[0]})"
            case "?":
                return "({1} if {0} else {2})".format(*operands)
        return f"({f' {name} '.join(operands)})"

    def statement(self, stmt):
        match stmt:
            case Assign():
                return [self.assignment(stmt)]
            case If(condition, then, otherwise):
                return [
                    f"if {self.bare(condition)}:",
                    *self.block(then),
                    *(["else:"] if otherwise else []),
                    *self.block(otherwise),
                ]
            case For(counter, start, stop, body, step, falling):
                bounds = (plus(stop, -1), plus(start, -1), f"-{step}") if falling else (start, stop, step)
                shown = bounds if bounds[2] != 1 else bounds[1:2] if start == 0 else bounds[:2]
                return [f"for {counter} in range({', '.join(map(self.bare, shown))}):", *self.block(body)]
            case While(counter, stop, condition, body):
                header = f"while {counter} < {stop} and {self.expr(condition)}:"
                return [f"{counter} = 0", header, *self.block((*body, Assign(counter, 1, "+")))]
            case Jump("return"):
                return [f"return {', '.join(self.results())}"]
            case Jump(keyword):
                return [{"raise": "raise ValueError('no')", "assert": "assert False"}.get(keyword, keyword)]
            case Swap(first, second):
                return [f"{first.name}, {second.name} = {second.name}, {first.name}"]

    def text(self):
        program = self.program
        parameters = [*dict(program.scalars), *(array.name for array in program.arrays)]
        starts = tuple(Assign(local.name, local.start) for local in program.locals)
        body = (*starts, *program.body, *[Jump("return")] * bool(self.results()))
        return [f"def kernel({', '.join(parameters)}):", *self.block(body)]

    def results(self):
        return self.program.returned


def extent_names(array):
    return [f"{array.family}_{axis}" for axis in range(array.rank)]


class C(_Renderer):
    def element(self, node):
        text = node.array.name
        for at, extent in zip(node.indices, extent_names(node.array), strict=True):
            index = f"{extent} - 1 - {self.expr(at.distance)}" if isinstance(at, FromEnd) else self.bare(at)
            text += f"[within({index}, {extent})]" if self.watched else f"[{index}]"
        return text

    def operation(self, name, *operands):
        forms = {
            "min": "({1} < {0} ? {1} : {0})",
            "max": "({1} > {0} ? {1} : {0})",
            "abs": "({0} < 0 ? -{0} : {0})",
            "neg": "(-{0})",
            **{dtype: f"(({spelling}){{0}})" for dtype, spelling in C_TYPES.items()},
            "?": "({0} ? {1} : {2})",
        }
        spelling = {"//": "/", "and": "&&", "or": "||"}.get(name, name)
        return forms[name].format(*operands) if name in forms else f"({f' {spelling} '.join(operands)})"

    def statement(self, stmt):
        index = "long" if "int64" in dict(self.program.scalars).values() else "int"
        match stmt:
            case Assign():
                return [f"{self.assignment(stmt)};"]
            case If(condition, then, otherwise):
                rest = ["} else {", *self.block(otherwise)] if otherwise else []
                return [f"if ({self.bare(condition)}) {{", *self.block(then), *rest, "}"]
            case For(i, start, stop, body, step, falling):
                rising = f"{self.bare(start)}; {i} < {self.expr(stop)}; {i} += {step}"
                header = (
                    f"{self.bare(plus(stop, -1))}; {i} >= {self.expr(start)}; {i} -= {step}"
                    if falling
                    else rising
                )
                return [f"for ({index} {i} = {header}) {{", *self.block(body), "}"]
            case While(i, stop, condition, body):
                loop = [
                    f"while ({i} < {stop} && {self.expr(condition)}) {{",
                    *self.block((*body, Assign(i, 1, "+"))),
                    "}",
                ]
                return ["{", *_indented([f"{index} {i} = 0;", *loop]), "}"]
            case Jump("return"):
                return [f"return {' + '.join(f'(double){name}' for name in self.program.returned) or 0};"]
            case Jump(keyword):
                return [f"{keyword};"]
            case Swap(first, second):
                row = "".join(f"[{name}]" for name in extent_names(first)[1:])
                pointer = f"{C_TYPES[first.dtype]} (*held){row}"
                return [
                    f"{{ {pointer} = {first.name}; {first.name} = {second.name}; {second.name} = held; }}"
                ]

    def text(self):
        program = self.program
        extents = dict.fromkeys(name for array in program.arrays for name in extent_names(array))
        parameters = [
            *(f"{C_TYPES[dtype]} {name}" for name, dtype in program.scalars),
            *(f"long {name}" for name in extents),
            *(f"{C_TYPES[a.dtype]} {a.name}[{']['.join(extent_names(a))}]" for a in program.arrays),
        ]
        starts = [f"{C_TYPES[local.dtype]} {local.name} = {local.start};" for local in program.locals]
        body = [*_indented(starts), *self.block((*program.body, Jump("return")))]
        return [
            *([_C_WATCHERS] if self.watched else []),
            f"double kernel({', '.join(parameters) or 'void'})",
            "{",
            *body,
            "}",
        ]
