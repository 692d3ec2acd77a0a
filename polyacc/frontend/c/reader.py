"""Runs libclang on one file, and writes its diagnostics and syntax tree as JSON: see `syntax.Node`.

This is a script for a process of its own, so that no input can crash or hang the user's interpreter.
It imports nothing of polyacc, which keeps its start short.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import re
import sys
from collections.abc import Iterator
from typing import Any

from clang import cindex
from clang.cindex import Cursor, TypeKind
from clang.cindex import CursorKind as Kind

Json = dict[str, Any]

_KEEP_GOING = 0x200
_TYPE_KINDS = 200
_MEMORY_BYTES = 4 << 30
_EVALUATED_INTEGER, _EVALUATED_FLOAT = 1, 2
_FLOATS = {21: "float32", 22: "float64", 32: "float16"}
_UNSIGNED_KINDS, _SIGNED_KINDS = range(4, 13), range(13, 21)
# In the order of CXUnaryOperatorKind and CXBinaryOperatorKind, from 1.
_UNARY = re.findall(r"\S+", "x++ x-- ++ -- & * + - ~ ! __real__ __imag__ __extension__")
_BINARY = re.findall(
    r"\S+", ".* ->* * / % + - << >> <=> < > <= >= == != & ^ | && || = *= /= %= += -= <<= >>= &= ^= |= ,"
)
_PLAIN = {
    Kind.COMPOUND_STMT: "block",
    Kind.DECL_STMT: "declarations",
    Kind.NULL_STMT: "declarations",
    Kind.IF_STMT: "if",
    Kind.WHILE_STMT: "while",
    Kind.DO_STMT: "do",
    Kind.SWITCH_STMT: "switch",
    Kind.DEFAULT_STMT: "default",
    Kind.BREAK_STMT: "break",
    Kind.CONTINUE_STMT: "continue",
    Kind.RETURN_STMT: "return",
    Kind.CONDITIONAL_OPERATOR: "conditional",
    Kind.ARRAY_SUBSCRIPT_EXPR: "subscript",
    Kind.STRING_LITERAL: "string",
    Kind.CALL_EXPR: "call",
    Kind.INIT_LIST_EXPR: "list",
    Kind.StmtExpr: "statement_expression",
}
_OTHER_NUMBERS = (TypeKind.LONGDOUBLE, TypeKind.FLOAT128, TypeKind.COMPLEX, TypeKind.VECTOR)
_BASIC_SIZES = {"char": 1, "short": 2, "int": 4, "unsigned": 4, "long": 8, "float": 4, "double": 8}
_LITERALS = (Kind.INTEGER_LITERAL, Kind.FLOATING_LITERAL, Kind.CHARACTER_LITERAL)
_DESCRIPTIONS = {Kind.ASM_STMT: "inline assembly"}

_UINT = ctypes.POINTER(ctypes.c_uint)
#: What the Python binding lacks: result type, then argument types.
_MISSING: dict[str, tuple[Any, ...]] = {
    "clang_getCursorUnaryOperatorKind": (ctypes.c_int, Cursor),
    "clang_getCursorBinaryOperatorKind": (ctypes.c_int, Cursor),
    "clang_Cursor_getVarDeclInitializer": (Cursor, Cursor),
    "clang_Cursor_hasVarDeclGlobalStorage": (ctypes.c_int, Cursor),
    "clang_getCursorPrettyPrinted": (cindex._CXString, Cursor, ctypes.c_void_p),
    "clang_getFileLocation": (None, cindex.SourceLocation, ctypes.c_void_p, _UINT, _UINT, _UINT),
    "clang_Cursor_Evaluate": (ctypes.c_void_p, Cursor),
    "clang_EvalResult_getKind": (ctypes.c_int, ctypes.c_void_p),
    "clang_EvalResult_getAsLongLong": (ctypes.c_longlong, ctypes.c_void_p),
    "clang_EvalResult_getAsDouble": (ctypes.c_double, ctypes.c_void_p),
    "clang_EvalResult_dispose": (None, ctypes.c_void_p),
}
_clang = cindex.conf.lib


class _TooLarge(Exception):
    """Carries a diagnostic."""


def _kind(cursor: Cursor) -> Any:
    try:
        return cursor.kind
    except ValueError:
        return Kind.UNEXPOSED_STMT


def _key(declaration: Cursor) -> str:
    return str(declaration.canonical.data[0])


def _expressions(cursor: Cursor) -> list[Cursor]:
    return [child for child in cursor.get_children() if _kind(child).is_expression()]


def _scalar_name(type: cindex.Type) -> str | None:
    type = type.get_canonical()
    kind = type._kind_id
    if kind == TypeKind.ENUM.value:
        return _scalar_name(type.get_declaration().enum_type)
    if kind in _UNSIGNED_KINDS or kind in _SIGNED_KINDS:
        return f"{'uint' if kind in _UNSIGNED_KINDS else 'int'}{8 * type.get_size()}"
    if kind == TypeKind.UNEXPOSED.value and type.spelling.endswith("__bf16"):
        return "bfloat16"
    return "bool" if kind == TypeKind.BOOL.value else _FLOATS.get(kind)


def _is_const(type: cindex.Type) -> bool:
    return bool(type.get_canonical().is_const_qualified())


def _evaluate(cursor: Cursor) -> int | float | None:
    result = _clang.clang_Cursor_Evaluate(cursor)
    if not result:
        return None
    read = {
        _EVALUATED_INTEGER: _clang.clang_EvalResult_getAsLongLong,
        _EVALUATED_FLOAT: _clang.clang_EvalResult_getAsDouble,
    }.get(_clang.clang_EvalResult_getKind(result))
    value: int | float | None = read(result) if read else None
    _clang.clang_EvalResult_dispose(result)
    return value


def _for_clauses(function: Cursor) -> list[list[bool]]:
    """Which clauses each `for` has. libclang drops the empty ones, but prints them, with macros expanded."""
    text = cindex._CXString.from_result(_clang.clang_getCursorPrettyPrinted(function, None))
    tokens = re.findall(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w$]+|\S""", text)

    def clauses(at: int) -> list[bool]:
        present, depth = [False], 0
        while depth or tokens[at] != ")":
            depth += (tokens[at] in "({") - (tokens[at] in ")}")
            if tokens[at] == ";" and not depth:
                present.append(False)
            else:
                present[-1] = True
            at += 1
        return present

    return [clauses(at + 2) for at, token in enumerate(tokens) if token == "for"]


class _Reader:
    def __init__(self, max_depth: int, max_nodes: int) -> None:
        self._max_depth, self._max_nodes = max_depth, max_nodes
        self._depth = self._nodes = 0
        self._files: dict[int | None, str] = {None: ""}
        self._loops: list[tuple[Json, list[Json]]] = []
        self._open_structs: set[str] = set()
        self._in_static_initializer = False

    def place(self, location: cindex.SourceLocation) -> list[Any]:
        """File, line and column in bytes."""
        file, line, column = ctypes.c_void_p(), ctypes.c_uint(), ctypes.c_uint()
        _clang.clang_getFileLocation(location, ctypes.byref(file), line, column, None)
        if file.value not in self._files:
            self._files[file.value] = cindex.File(ctypes.cast(file, cindex.c_object_p)).name
        return [self._files[file.value], line.value, column.value]

    def top_level(self, cursor: Cursor) -> Json:
        kind = _kind(cursor)
        if kind is Kind.FUNCTION_DECL and cursor.is_definition():
            node = self._function(cursor)
        else:
            node = self.node(cursor) if kind is Kind.VAR_DECL else {"kind": "declarations"}
        extent = [self.place(cursor.extent.start), self.place(cursor.extent.end)]
        return {"node": {**node, "at": self.place(cursor.location)}, "extent": extent}

    def _function(self, cursor: Cursor) -> Json:
        self._loops = []
        children = [self._variable(parameter) for parameter in cursor.get_arguments()]
        bodies = [self.node(child) for child in cursor.get_children() if _kind(child) is Kind.COMPOUND_STMT]
        if any(len(parts) < 4 for _, parts in self._loops):
            for (loop, parts), present in zip(self._loops, _for_clauses(cursor), strict=False):
                given = iter(parts[:-1])
                empty = {"kind": "declarations"}
                loop["children"] = [
                    *(next(given, empty) if is_there else empty for is_there in present),
                    parts[-1],
                ]
        return {
            "kind": "function",
            "value": cursor.spelling,
            "children": [*children, *(bodies or [{"kind": "block"}])],
            "declared": self._type(cursor.result_type, []),
            "spelling": cursor.result_type.get_canonical().spelling,
        }

    def _variable(self, cursor: Cursor) -> Json:
        sizes = _expressions(cursor)
        is_static = _clang.clang_Cursor_hasVarDeclGlobalStorage(cursor) == 1
        has_initializer = (
            _clang.clang_Cursor_getVarDeclInitializer(cursor)._kind_id != Kind.INVALID_FILE.value
        )
        self._in_static_initializer = is_static
        initializer = [self.node(sizes.pop())] if has_initializer and sizes else []
        self._in_static_initializer = False
        flags = {
            "static": is_static,
            "file": _kind(cursor.semantic_parent or cursor) is Kind.TRANSLATION_UNIT,
            "const": _is_const(cursor.type),
            "extern": cursor.storage_class is cindex.StorageClass.EXTERN and not initializer,
            "internal": cursor.linkage is cindex.LinkageKind.INTERNAL,
        }
        return {
            "kind": "variable",
            "at": self.place(cursor.location),
            "value": cursor.spelling,
            "key": _key(cursor),
            "children": initializer,
            "declared": self._type(cursor.type, [self.node(size) for size in sizes]),
            "flags": [flag for flag, holds in flags.items() if holds],
            "spelling": cursor.type.get_canonical().spelling,
        }

    def _typedef_sizes(self, typedef: Cursor) -> Iterator[tuple[Json, Cursor]]:
        """A typedef's extents are evaluated where it stands, so each gets a hidden variable."""
        for number, size in enumerate(_expressions(typedef)):
            if scalar := _scalar_name(size.type):
                yield {"key": f"{_key(typedef)}.{number}", "value": typedef.spelling, "type": scalar}, size

    def _type(self, type: cindex.Type, sizes: list[Json]) -> Json:
        """`sizes` holds the extents that the declarator spells, innermost first."""
        if scalar := _scalar_name(type):
            return {"kind": "scalar", "type": scalar}
        kind = type._kind_id
        if kind == TypeKind.ELABORATED.value:
            return self._type(type.get_named_type(), sizes)
        if kind == TypeKind.TYPEDEF.value:
            typedef = type.get_declaration()
            hidden = [{"kind": "name", **name} for name, _ in self._typedef_sizes(typedef)]
            return self._type(typedef.underlying_typedef_type, hidden)
        if kind == TypeKind.VOID.value:
            return {"kind": "void"}
        if kind == TypeKind.POINTER.value:
            return {"kind": "pointer", "declared": self._type(type.get_pointee(), sizes)}
        if kind == TypeKind.INCOMPLETEARRAY.value:
            return {"kind": "array", "declared": self._type(type.element_type, sizes)}
        if kind == TypeKind.CONSTANTARRAY.value:
            size = {"kind": "constant", "type": "int64", "value": type.element_count}
            return {
                "kind": "array",
                "children": [size],
                "declared": self._type(type.element_type, sizes[:-1]),
            }
        if kind == TypeKind.VARIABLEARRAY.value and sizes:
            return {
                "kind": "array",
                "children": sizes[-1:],
                "declared": self._type(type.element_type, sizes[:-1]),
            }
        if kind == TypeKind.RECORD.value:
            return self._struct(type)
        if kind != type.get_canonical()._kind_id:
            return self._type(type.get_canonical(), [])
        return {"kind": "unsupported", "value": f"the type `{type.spelling}`"}

    def _struct(self, type: cindex.Type) -> Json:
        declaration, fields = type.get_declaration(), list(type.get_fields())
        key = _key(declaration)
        if _kind(declaration) is Kind.UNION_DECL:
            return {"kind": "unsupported", "value": "a union"}
        if key in self._open_structs or not fields:
            return {"kind": "unsupported", "value": f"`{type.spelling}`, which is incomplete or linked,"}
        if any(field.is_bitfield() or not field.spelling.isidentifier() for field in fields):
            return {"kind": "unsupported", "value": "a struct with bit-fields or unnamed members"}
        self._open_structs.add(key)
        children = [
            {
                "kind": "field",
                "key": field.spelling,
                "value": field.get_field_offsetof() // 8,
                "declared": self._type(field.type, []),
            }
            for field in fields
        ]
        self._open_structs.remove(key)
        self._nodes += len(children)
        return {"kind": "struct", "value": type.get_size(), "children": children}

    def node(self, cursor: Cursor) -> Json:
        kind, at = _kind(cursor), self.place(cursor.location)
        self._depth, self._nodes = self._depth + 1, self._nodes + 1
        if self._depth > self._max_depth:
            raise _TooLarge({"at": at, "message": f"the code nests more than {self._max_depth} levels deep"})
        if self._nodes > self._max_nodes:
            raise _TooLarge({"at": at, "message": f"the code has more than {self._max_nodes:,} syntax nodes"})
        node = self._expression(cursor, kind) if kind.is_expression() else self._statement(cursor, kind)
        self._depth -= 1
        node.setdefault("at", at)
        return node

    def _children(self, cursor: Cursor) -> list[Json]:
        return [self.node(child) for child in cursor.get_children()]

    def _other(self, cursor: Cursor, kind: Any) -> Json:
        if kind in _PLAIN:
            return {"kind": _PLAIN[kind], "children": self._children(cursor)}
        return {"kind": "unsupported", "value": _DESCRIPTIONS.get(kind, "this construct")}

    def _statement(self, cursor: Cursor, kind: Any) -> Json:
        match kind:
            case Kind.VAR_DECL:
                return self._variable(cursor)
            case Kind.TYPEDEF_DECL:
                hidden = [
                    {**name, "kind": "variable", "children": [self.node(size)]}
                    | {"declared": {"kind": "scalar", "type": name["type"]}}
                    for name, size in self._typedef_sizes(cursor)
                ]
                return {"kind": "declarations", "children": hidden}
            case _ if kind.is_declaration():
                return {"kind": "declarations"}
            case Kind.FOR_STMT:
                parts: list[Json] = []
                self._loops.append((loop := {"kind": "for", "children": parts}, parts))
                parts += self._children(cursor)
                return loop
            case Kind.CASE_STMT:
                *labels, body = cursor.get_children()
                bounds = [{"kind": "constant", "value": _evaluate(label)} for label in labels]
                return {"kind": "case", "children": [*bounds, self.node(body)]}
            case Kind.LABEL_STMT:
                return {"kind": "label", "value": cursor.spelling, "children": self._children(cursor)}
            case Kind.GOTO_STMT:
                return {"kind": "goto", "value": next(cursor.get_children()).spelling}
            case Kind.UNEXPOSED_STMT if len(inner := list(cursor.get_children())) == 1:
                return self.node(inner[0])  # it has an attribute, or a pragma such as `unroll`
        return self._other(cursor, kind)

    def _expression(self, cursor: Cursor, kind: Any) -> Json:
        scalar = _scalar_name(cursor.type)
        folds = kind in _LITERALS or kind is Kind.CXX_UNARY_EXPR
        # libclang gives only 64 bits of a value.
        folds |= self._in_static_initializer and "128" not in str(scalar)
        if scalar and folds and (value := _evaluate(cursor)) is not None:
            return {"kind": "constant", "type": scalar, "value": value}
        if not scalar and cursor.type.get_canonical().kind in _OTHER_NUMBERS:
            return {"kind": "unsupported", "value": f"the type `{cursor.type.spelling}`"}
        return {"type": scalar, **self._operation(cursor, kind, scalar)}

    def _operation(self, cursor: Cursor, kind: Any, scalar: str | None) -> Json:
        match kind:
            case Kind.PAREN_EXPR:
                return self.node(next(cursor.get_children()))
            case Kind.UNEXPOSED_EXPR:
                return self._unexposed(cursor, scalar)
            case Kind.DECL_REF_EXPR:
                declaration = cursor.referenced
                if _kind(declaration) is Kind.ENUM_CONSTANT_DECL:
                    return {"kind": "constant", "value": declaration.enum_value}
                if _kind(declaration) is Kind.FUNCTION_DECL:
                    return {"kind": "function_name", "value": cursor.spelling}
                return {"kind": "name", "value": cursor.spelling, "key": _key(declaration)}
            case Kind.MEMBER_REF_EXPR:
                return {"kind": "member", "value": cursor.spelling, "children": self._children(cursor)}
            case Kind.UNARY_OPERATOR:
                operator = _UNARY[_clang.clang_getCursorUnaryOperatorKind(cursor) - 1]
                return {"kind": "unary", "value": operator, "children": self._children(cursor)}
            case Kind.BINARY_OPERATOR | Kind.COMPOUND_ASSIGNMENT_OPERATOR:
                operator = _BINARY[_clang.clang_getCursorBinaryOperatorKind(cursor) - 1]
                assigns = operator == "=" or kind is Kind.COMPOUND_ASSIGNMENT_OPERATOR
                name = "assign" if assigns else "binary"
                return {"kind": name, "value": operator, "children": self._children(cursor)}
            case Kind.CSTYLE_CAST_EXPR | Kind.COMPOUND_LITERAL_EXPR:
                *sizes, operand = map(self.node, _expressions(cursor))
                name = "cast" if kind is Kind.CSTYLE_CAST_EXPR else "literal"
                return {"kind": name, "children": [operand], "declared": self._type(cursor.type, sizes)}
            case Kind.CXX_UNARY_EXPR:
                return self._size(cursor)
            case Kind.GENERIC_SELECTION_EXPR:
                wanted = cursor.type.get_canonical()
                arms = [arm for arm in _expressions(cursor)[1:] if arm.type.get_canonical() == wanted]
                if len(arms) == 1:
                    return self.node(arms[0])
        return self._other(cursor, kind)

    def _size(self, cursor: Cursor) -> Json:
        """`sizeof` of a variable-length array: an expression, or a type, of which libclang has only parts."""
        operands = list({part.data[1]: part for part in _expressions(cursor)}.values())  # some come twice
        if operands and not _scalar_name(operands[-1].type):
            return {"kind": "sizeof", "children": [self.node(operands[-1])]}
        spelling = re.fullmatch(
            r"sizeof\((\w+)((\[[^][]+\])+)\)", "".join(t.spelling for t in cursor.get_tokens())
        )
        named = [child.type.get_size() for child in cursor.get_children() if _kind(child) is Kind.TYPE_REF]
        size = spelling and max([_BASIC_SIZES.get(spelling[1], 0), *named])
        if not (spelling and size and spelling[2].count("[") == len(operands)):
            return {"kind": "unsupported", "value": "`sizeof` of this variable-length array type"}
        product: Json = {"kind": "constant", "type": "uint64", "value": size}
        for extent in operands:
            product = {
                "kind": "binary",
                "value": "*",
                "type": "uint64",
                "children": [product, self.node(extent)],
            }
        return product

    def _unexposed(self, cursor: Cursor, scalar: str | None) -> Json:
        """Implicit conversions and designated initializers have no kind of their own."""
        children = list(cursor.get_children())
        is_erroneous = cursor.type.kind is TypeKind.DEPENDENT
        if len(children) == 1 and children[0].extent == cursor.extent and not is_erroneous:
            inner = self.node(children[0])
            return inner if inner.get("type") == scalar else {"kind": "convert", "children": [inner]}
        is_designated = len(children) > 1 and cursor.type.kind is TypeKind.VOID
        if is_designated and all(token.spelling != "..." for token in cursor.get_tokens()):
            steps = [
                step.spelling if _kind(step) is Kind.MEMBER_REF else _evaluate(step) for step in children[:-1]
            ]
            path = [{"kind": "constant", "value": step} for step in steps]
            return {"kind": "designated", "children": [*path, self.node(children[-1])]}
        return {"kind": "unsupported", "value": "this construct"}


def _read(request: Json) -> Json:
    for name, (result, *arguments) in _MISSING.items():
        function = getattr(_clang, name)
        function.restype, function.argtypes = result, arguments
    for number in range(_TYPE_KINDS):
        with contextlib.suppress(ValueError):  # the binding knows most, but raises at the sight of `_Float16`
            TypeKind(number)
    sys.setrecursionlimit(20 * request["max_depth"])
    reader = _Reader(request["max_depth"], request["max_nodes"])
    unit = cindex.Index.create().parse(
        request["path"], request["flags"], list(request["texts"].items()), _KEEP_GOING
    )
    errors = [
        {"at": reader.place(found.location), "message": found.spelling, "category": found.category_name}
        for found in unit.diagnostics
        if found.severity >= cindex.Diagnostic.Error
    ]
    own = [cursor for cursor in unit.cursor.get_children() if not cursor.location.is_in_system_header]
    try:
        return {"errors": errors, "items": [reader.top_level(cursor) for cursor in own]}
    except _TooLarge as error:
        return {"refusal": error.args[0]}


if __name__ == "__main__":
    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system has these limits
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    sys.stdout.write(json.dumps(_read(json.load(sys.stdin))))
