"""C's expressions. Side effects are emitted as statements, and what is left is an IR expression."""

from __future__ import annotations

from collections.abc import Sequence

from polyacc.frontend.c import arithmetic, datatypes, initializers, library, memory, objects
from polyacc.frontend.c.arithmetic import convert, evaluation_type, is_half, widen
from polyacc.frontend.c.context import Context, Frame
from polyacc.frontend.c.datatypes import VOID, ArrayType, CType, OpaqueType, PointerType, StructType
from polyacc.frontend.c.memory import Allocation, Location, Pointer, Value
from polyacc.frontend.c.objects import as_number
from polyacc.frontend.c.syntax import Node, Unsupported, descendants
from polyacc.ir import Assign, Const, Expr, Op, Stmt, Type, build

#: A deeper expression is cut up with temporaries, which spares later stages a deep recursion.
_TALLEST_TREE = 32
#: So is a larger one. A check repeats its operand, so nested divisions double in size at each level.
_LARGEST_TREE = 1000
_STEPS = {"++": "+", "x++": "+", "--": "-", "x--": "-"}


def resolve(cx: Context, node: Node | None) -> CType:
    def extent(size: Node) -> Expr:
        value = widen(number(cx, size))
        return value if cx.is_invariant(value) else cx.code.snapshot(value, "extent")

    return datatypes.resolve(node, extent)


def number(cx: Context, node: Node) -> Expr:
    return as_number(evaluate(cx, node))


def condition(cx: Context, node: Node) -> Expr:
    if node.kind == "string":  # as in `assert(n > 0 && "why")`
        return build.TRUE
    return as_number(evaluate(cx, node), Type.BOOL)


def evaluate(cx: Context, node: Node, is_used: bool = True) -> Value:
    """A truth value is a bool, and a half-precision one may be wider: whoever takes it converts it."""
    cx.count_work()
    cx.expression_depth += 1
    try:
        value = _evaluate(cx, node, is_used)
        if not isinstance(value, Expr):
            return value
        is_kept = cx.expression_depth % _TALLEST_TREE and arithmetic.is_small(value, _LARGEST_TREE)
        return value if is_kept else cx.code.snapshot(value)
    except Unsupported as refusal:
        raise Unsupported(refusal.message, refusal.hint, refusal.position or node.position) from None
    finally:
        cx.expression_depth -= 1


def _evaluate(cx: Context, node: Node, is_used: bool) -> Value:
    match node.kind, node.value, node.children:
        case "constant", value, _:
            assert node.type is not None
            return build.const(value, node.type)
        case ("name" | "subscript" | "member" | "literal", _, _) | ("unary", "*", _):
            return _load(cx, node)
        case "convert", _, (operand,):
            return _convert(evaluate(cx, operand), node.type)
        case "cast", _, (operand,):
            return _cast(cx, operand, resolve(cx, node.declared))
        case "unary", operator, (operand,) if operator in _STEPS:
            return _step(cx, operand, operator, is_used)
        case "unary", operator, (operand,):
            return _unary(cx, operator, operand, is_used)
        case "binary", ",", (first, second):
            evaluate(cx, first, is_used=False)
            return evaluate(cx, second, is_used)
        case "binary", "&&" | "||", (left, right):
            return _logical(cx, node.value == "&&", left, right)
        case "binary", operator, (left, right):
            return _binary(cx, operator, evaluate(cx, left), evaluate(cx, right), node)
        case "assign", operator, (target, source):
            location = locate(cx, target)
            return _assign(cx, location, operator[:-1], evaluate(cx, source), target, is_used)
        case "conditional", _, (test, then, otherwise):
            return _conditional(cx, node, condition(cx, test), then, otherwise, is_used)
        case "call", _, (callee, *arguments):
            return _call(cx, node, callee, arguments)
        case "sizeof", _, (operand,):
            return convert(datatypes.size_of(_type_of(cx, operand)), Type.U64)
        case "statement_expression", _, (block,):
            return _statement_expression(cx, block.children)
        case "string", _, _:
            raise Unsupported("a string is not supported")
        case "function_name", _, _:
            raise Unsupported("a pointer to a function is not supported", "call the function by its name")
    raise Unsupported(f"{node.value if node.kind == 'unsupported' else 'this construct'} is not supported")


def locate(cx: Context, node: Node) -> Location:
    match node.kind, node.value, node.children:
        case "name", _, _:
            if node.key not in cx.variables:
                is_reported = bool(cx.diagnostics)  # its declaration was refused
                raise Unsupported("" if is_reported else f"`{node.value}` cannot be used here")
            if _has_expired(cx, cx.variables[node.key]):
                raise Unsupported(
                    f"`{node.value}` is declared under another case label", "declare it before the switch"
                )
            return cx.variables[node.key]
        case "unary", "*", (operand,):
            return _pointer(cx, operand).to
        case "subscript", _, (base, index):
            base, index = (index, base) if base.type else (base, index)
            return memory.advance(_pointer(cx, base), widen(number(cx, index))).to
        case "member", name, (base,):
            whole = evaluate(cx, base)
            assert isinstance(whole, Pointer | Location)
            return memory.member(whole.to if isinstance(whole, Pointer) else whole, name)
        case "literal", _, (initializer,):
            type = resolve(cx, node.declared)
            found = initializers.entries(type, initializer, lambda item: evaluate(cx, item))
            location = objects.local(cx, cx.key(node), "literal", type)
            initializers.initialize(cx, location, found)
            return location
    evaluate(cx, node)
    raise Unsupported("this construct is not supported", position=node.position)


def _has_expired(cx: Context, location: Location) -> bool:
    return any(
        array in cx.code.expired for ref in memory.references(location) for array in ref.store.arrays()
    )


def _type_of(cx: Context, node: Node) -> CType:
    """Without a look at any pointer, which in `T *p = malloc(sizeof *p)` has no value yet."""
    if node.kind == "subscript" or (node.kind, node.value) == ("unary", "*"):
        match node.children[0].kind == "name" and locate(cx, node.children[0]).type:
            case PointerType(target):
                return target
    return locate(cx, node).type


def _load(cx: Context, node: Node, is_indexed: bool = False) -> Value:
    location = locate(cx, node)
    value = objects.read(cx, location, node.position)
    # People take `A[0]` for the start of all of A, and `A[i]` for one row.
    is_first_row = all(ref.indices[-1:] == (build.const(0),) for ref in memory.references(location))
    if (
        isinstance(location.type, ArrayType)
        and isinstance(value, Pointer)
        and is_first_row
        and not is_indexed
    ):
        return memory.roaming(value)
    return value


def _pointer(cx: Context, node: Node) -> Pointer:
    value = _load(cx, node, is_indexed=True) if node.kind == "subscript" else evaluate(cx, node)
    return value if isinstance(value, Pointer) else objects.as_pointer(cx, value, VOID)


def _convert(value: Value, type: Type | None) -> Value:
    """An implicit conversion. One to a pointer or to half precision is left to what takes the value."""
    return value if type is None or is_half(type) else as_number(value, type)


def _cast(cx: Context, operand: Node, type: CType) -> Value:
    value = evaluate(cx, operand, is_used=type is not VOID)
    match type:
        case Type():
            return as_number(value, type)
        case PointerType(OpaqueType()) if isinstance(value, Pointer | Allocation):
            return value
        case PointerType(target):
            return objects.as_pointer(cx, value, target)
        case OpaqueType(description) if type is not VOID:
            raise Unsupported(f"{description} is not supported")
    return value if isinstance(type, StructType) else None


def _unary(cx: Context, operator: str, operand: Node, is_used: bool) -> Value:
    match operator:
        case "&":
            return memory.roaming(Pointer(locate(cx, operand)))
        case "!":
            return build.negate(condition(cx, operand))
        case "__extension__":
            return evaluate(cx, operand, is_used)
        case "+" | "-" | "~":
            value = number(cx, operand)
            value = convert(value, evaluation_type(value.type))
            if operator == "~":
                return build.apply(Op.NOT, value)
            return arithmetic.negative(value) if operator == "-" else value
    raise Unsupported(f"the operator `{operator}` is not supported")


def _binary(cx: Context, operator: str, left: Value, right: Value, node: Node) -> Value:
    if not (isinstance(left, Pointer) or isinstance(right, Pointer)):
        return arithmetic.binary(operator, as_number(left), as_number(right), node.position)
    if operator not in "+-":
        a, b = (
            side if isinstance(side, Pointer) else objects.as_pointer(cx, side, VOID)
            for side in (left, right)
        )
        return memory.compare(Op(operator), a, b, cx.assume_apart)
    if isinstance(left, Pointer) and isinstance(right, Pointer):
        return memory.difference(left, right)
    pointer, count = (left, right) if isinstance(left, Pointer) else (right, left)
    assert isinstance(pointer, Pointer)
    distance = widen(as_number(count))
    return memory.advance(pointer, distance if operator == "+" else arithmetic.negative(distance))


def _assign(
    cx: Context, location: Location, operator: str, value: Value, target: Node, is_used: bool
) -> Value:
    """`=`, or with an operator `+=` and its kin."""
    position = target.position
    if isinstance(location.type, Type):
        operand = as_number(value, None if operator else location.type)

        def changed(old: Expr) -> Expr:
            return arithmetic.binary(operator, old, operand, position) if operator else operand

        if not is_used:
            objects.update(cx, location, changed, position)
            return None
        new = changed(as_number(objects.read(cx, location, position)))
        result = cx.code.snapshot(convert(new, location.type))
        objects.write(cx, location, result, position)
        return result
    if operator:
        value = _binary(cx, operator, objects.read(cx, location, position), value, target)
    objects.write(cx, location, value, position, is_moving=bool(operator))
    return objects.read(cx, location, position) if is_used else None


def _step(cx: Context, operand: Node, operator: str, is_used: bool) -> Value:
    location, one = locate(cx, operand), build.const(1, Type.I32)
    if not (is_used and operator.startswith("x")):
        return _assign(cx, location, _STEPS[operator], one, operand, is_used)
    old = _kept(cx, objects.read(cx, location, operand.position))
    _assign(cx, location, _STEPS[operator], one, operand, is_used=False)
    return old


def _kept(cx: Context, value: Value) -> Value:
    """The value as it is now, whatever happens next."""
    if isinstance(value, Pointer):
        return Pointer(objects.pinned(cx, value.to, everything=True))
    return cx.code.snapshot(value) if isinstance(value, Expr) and not cx.is_invariant(value) else value


def _logical(cx: Context, is_and: bool, left: Node, right: Node) -> Expr:
    first = condition(cx, left)
    if isinstance(first, Const):
        return condition(cx, right) if first.value == is_and else first
    with cx.code.nested() as effects:
        second = condition(cx, right)
        if effects:
            result = cx.code.names.variable("holds", Type.BOOL)
            cx.code.assign(result, second)
    if not effects:
        return (build.all_of if is_and else build.any_of)((first, second))
    cx.code.assign(result, first)
    cx.code.branch(result if is_and else build.negate(result), effects)
    return result


def _conditional(cx: Context, node: Node, test: Expr, then: Node, otherwise: Node, is_used: bool) -> Value:
    type = node.type and (evaluation_type(node.type) if is_half(node.type) else node.type)
    if isinstance(test, Const):
        return _convert(evaluate(cx, then if test.value else otherwise, is_used), type)
    effects: list[list[Stmt]] = []
    values: list[Value] = []
    for arm in (then, otherwise):
        with cx.code.nested() as body:
            values.append(evaluate(cx, arm, is_used))
        effects.append(body)
    if any(effects):
        if type and is_used:
            result = cx.code.names.variable("choice", type)
            arms = zip(effects, values, strict=True)
            cx.code.branch(
                test,
                *(
                    [*body, Assign(result, as_number(value, type), position=node.position)]
                    for body, value in arms
                ),
            )
            return result
        test = cx.code.snapshot(test, "holds")
        cx.code.branch(test, *effects)
    if not is_used or None in values:
        return None
    if type:
        return arithmetic.choose(test, *(as_number(value, type) for value in values))
    sides = [value if isinstance(value, Location) else _place_of(cx, value) for value in values]
    if any(_has_expired(cx, side) for side in sides):
        raise Unsupported("`?:` cannot choose an array that one of its arms makes", "use `if`")
    chosen = objects.either(test, *sides)
    return chosen if isinstance(values[0], Location) else Pointer(chosen)


def _place_of(cx: Context, value: Value) -> Location:
    return (value if isinstance(value, Pointer) else objects.as_pointer(cx, value, VOID)).to


def _statement_expression(cx: Context, statements: Sequence[Node]) -> Value:
    has_value = bool(statements) and (statements[-1].type is not None or statements[-1].kind == "name")
    for statement in statements[: len(statements) - has_value]:
        cx.translate(cx, statement)
    return evaluate(cx, statements[-1]) if has_value else None


def _has_effects(node: Node) -> bool:
    return any(
        part.kind in ("assign", "call", "statement_expression")
        or (part.kind == "unary" and part.value in _STEPS)
        for part in descendants(node)
    )


def _arguments(cx: Context, nodes: Sequence[Node]) -> list[Value]:
    """gcc evaluates them from the right."""
    values: list[Value] = []
    for at in reversed(range(len(nodes))):
        value = evaluate(cx, nodes[at])
        values.insert(
            0, _kept(cx, value) if _has_effects(nodes[at]) and any(map(_has_effects, nodes[:at])) else value
        )
    return values


def _call(cx: Context, node: Node, callee: Node, arguments: Sequence[Node]) -> Value:
    if callee.kind != "function_name":
        raise Unsupported("a call through a pointer is not supported", "call the function by its name")
    name = callee.value
    if name in cx.definitions.functions:
        return _inline(cx, node, cx.definitions.functions[name], _arguments(cx, arguments))
    if name in library.IGNORED:
        for argument in filter(_has_effects, arguments):
            evaluate(cx, argument, is_used=False)
        return None
    return library.CONSTANTS.get(name) or library.find(name, len(arguments))(
        cx, node, _arguments(cx, arguments)
    )


def define(cx: Context, variable: Node, type: CType, found: initializers.Entries | None) -> None:
    """Makes an automatic variable."""
    key, value = cx.key(variable), (found or {}).get(())
    if isinstance(type, Type) and value is not None and variable.key not in cx.modified:
        value = as_number(value, type)
        if isinstance(value, Const) or (
            type.is_integer and cx.is_invariant(value) and arithmetic.is_small(value)
        ):
            cx.variables[variable.key] = objects.fixed(cx, key, value)
            return
    location = cx.variables[variable.key] = objects.local(cx, key, variable.value, type, value is None)
    if found is not None:
        initializers.initialize(cx, location, found)


def parameter_type(cx: Context, parameter: Node) -> CType:
    assert parameter.declared is not None
    if parameter.declared.kind == "array":
        return PointerType(resolve(cx, parameter.declared.declared))
    return resolve(cx, parameter.declared)


def _inline(cx: Context, call: Node, function: Node, arguments: Sequence[Value]) -> Value:
    *parameters, body = function.children
    if any(frame.function is function for frame in cx.frames):
        raise Unsupported(f"`{function.value}` is recursive, which is not supported", "write it as a loop")
    if len(parameters) != len(arguments):
        raise Unsupported(f"`{function.value}` takes {len(parameters)} arguments here, not {len(arguments)}")
    cx.frames.append(Frame(function, cx.key(call), cx.code.names.fresh(function.value)))
    try:
        with cx.code.deeper():
            for parameter, value in zip(parameters, arguments, strict=True):
                define(cx, parameter, parameter_type(cx, parameter), {(): value})
            result = run_body(cx, body)
    finally:
        cx.frames.pop()
    return result and objects.read(cx, result, call.position)


def run_body(cx: Context, body: Node) -> Location | None:
    """Translates the body of the current frame's function, and gives the place of what it returns."""
    frame = cx.frame
    type = resolve(cx, frame.function.declared)
    if type is not VOID:
        frame.result = objects.local(cx, cx.key(body), frame.function.value, type)
    start, depth, cx.expression_depth = len(cx.code.body), cx.expression_depth, 0
    cx.translate(cx, body)
    cx.expression_depth = depth
    cx.code.land(frame.label("return"), start)
    return frame.result
