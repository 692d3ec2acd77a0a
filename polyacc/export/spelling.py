"""Names, text, types and constants as C. Nothing that a user wrote becomes code on the way."""

from __future__ import annotations

import math
import re
from pathlib import PurePath

from polyacc.ir import Const, Fault, Type, source_name
from polyacc.ir.operations import MATH_FUNCTIONS

_KEYWORDS = """alignas alignof asm auto bool break case char const constexpr continue default do double
    else enum extern false float for goto if inline int long nullptr register restrict return short signed
    sizeof static static_assert struct switch thread_local true typedef typeof typeof_unqual union unsigned
    void volatile while"""
_MACROS = "errno linux math_errhandling sched_priority stderr stdin stdout unix"
_MATH = (*MATH_FUNCTIONS, "fabs", "fmax", "fmin", "isinf", "isnan", "signbit")
_TAKEN = frozenset([*_KEYWORDS.split(), *_MACROS.split(), *_MATH, *(f"{name}f" for name in _MATH), "main"])
#: C++ may include the header.
_CPP_KEYWORDS = """and and_eq bitand bitor catch class co_await co_return co_yield compl concept const_cast
    consteval constinit decltype delete dynamic_cast explicit export friend mutable namespace new noexcept not
    not_eq operator or or_eq private protected public reinterpret_cast requires static_cast template this
    throw try typeid typename using virtual xor xor_eq"""
#: What generated functions call their own variables.
_OWN = ("buffers", "call", "given", "run")
_AVOIDED = _TAKEN.union(_CPP_KEYWORDS.split(), _OWN)
#: The system's headers may have a macro or a type of such a name.
_SYSTEM_STYLE = re.compile(r"[A-Z]+_\w+|[A-Z0-9]{3,}|\w+_t")
_WIDTH = 110
#: A word ends at a space that is outside strings and comments.
_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|/\*.*?\*/|\S)+""")

_TYPES = {
    Type.BOOL: "bool",
    Type.I128: "__int128",
    Type.U128: "unsigned __int128",
    Type.F16: "_Float16",
    Type.BF16: "__bf16",
    Type.F32: "float",
    Type.F64: "double",
}


class Identifiers:
    """A distinct C name for each of the IR's, as like the source's as it can be."""

    def __init__(self, known: Identifiers | None = None) -> None:
        self._names: dict[str, str] = dict(known._names) if known else {}
        self._used = set(self._names.values())

    def __getitem__(self, name: str) -> str:
        if name not in self._names:
            source = source_name(name)
            stem = "_".join(re.findall(r"[A-Za-z0-9]+", source))
            if not re.match(r"(?!polyacc|POLYACC)[A-Za-z]", stem):
                stem = f"v{stem}"
            if stem in _AVOIDED or ("." not in source and _SYSTEM_STYLE.fullmatch(stem)):
                stem += "_"
            numbered = (f"{stem.rstrip('_')}_{number}" for number in range(2, len(self._used) + 3))
            self._names[name] = next(each for each in (stem, *numbered) if each not in self._used)
            self._used.add(self._names[name])
        return self._names[name]


def can_be_public(name: str) -> bool:
    """Whether exported code can declare a function or a variable of exactly this name."""
    return name.replace("$", "_").isidentifier() and name not in _TAKEN and not name.startswith("polyacc_")


def c_type(type: Type) -> str:
    return _TYPES.get(type) or f"{type}_t"


def string(text: str) -> str:
    """A question mark is escaped too, since two may start a trigraph."""
    special = {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\", "?": "\\?"}
    characters = map(chr, text.encode(errors="replace"))
    return (
        '"' + "".join(special.get(c, c if " " <= c <= "~" else f"\\{ord(c):03o}") for c in characters) + '"'
    )


def comment(text: str) -> str:
    printable = "".join(c if c.isprintable() else " " for c in text)
    return "/* " + re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", printable) + " */"


def wrapped(line: str) -> str:
    """Breaks a long line of C after its commas and logical operators."""
    indent = line[: len(line) - len(line.lstrip())]
    pieces = [""]
    for word in _WORD.findall(line) if len(line) > _WIDTH else ():
        pieces[-1] += f" {word}"
        if word.endswith((",", ";")) or word in ("&&", "||", "?", ":"):
            pieces.append("")
    lines = [indent + pieces[0][1:]]
    for piece in filter(None, pieces[1:]):
        if len(lines[-1] + piece) > _WIDTH:
            lines.append(f"{indent}   ")
        lines[-1] += piece
    return "\n".join(lines) if pieces[0] else line


def fault_message(fault: Fault) -> str:
    """As a string literal."""
    return string(
        f"{PurePath(fault.position.file).name}:{fault.position.line}: {fault.kind}: {fault.message}"
    )


def constant(expr: Const) -> str:
    """A small signed integer has C's type `int`, whatever its own."""
    value, type = expr.value, expr.type
    if type is Type.BOOL:
        return str(bool(value)).lower()
    if type.is_float:
        text = repr(float(value)) + "f" * (type is not Type.F64)
        if not math.isfinite(value):
            text = "-" * (math.copysign(1, value) < 0) + ("NAN" if math.isnan(value) else "INFINITY")
        return (
            text
            if type is Type.F32 or (type is Type.F64 and math.isfinite(value))
            else f"({c_type(type)}){text}"
        )
    if type.is_signed and abs(value) <= Type.I64.max:
        return "INT32_MIN" if value == Type.I32.min else str(value)
    if type.bits <= 64:
        return (
            "INT64_MIN" if type.is_signed else f"{value}{'u' * (type.bits >= 32)}{'ll' * (type.bits == 64)}"
        )
    high, low = divmod(int(value) % (1 << 128), 1 << 64)
    return f"({c_type(type)})((unsigned __int128){high:#x}ull << 64 | {low:#x}ull)"
