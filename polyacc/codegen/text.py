"""LLVM IR as text: a builder for functions, and the step that makes their text a whole module.

Text here and in the `.ll` files has three shorthands, which `complete` resolves:

- `%record->field` is the address of a field of one of the records in `abi`;
- `$Status.RAISED` and the like are the constants in `abi`;
- a function of `helpers.ll` or of `abi.SIGNATURES` needs no declaration.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import resources

from polyacc.codegen import abi

_SYMBOL = re.compile(r"@([\w.]+)")
_DEFINED = re.compile(r"^(?:define [^@\n]*)?@([\w.]+)", re.MULTILINE)
_LINE_WITH_FIELD = re.compile(r"^.*->.*$", re.MULTILINE)
_FIELD = re.compile(r"(%[\w.]+)->(\w+)")
_CONSTANT = re.compile(r"\$([A-Z]\w+(?:\.[A-Z_]+)?)")
_COMMENT = re.compile(r"[ \t]*;.*")


class Builder:
    """The body of one function. Values and labels are their spellings, without a type."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._names: set[str] = set()
        self._stack_slots: list[str] = []
        self._lines: list[str] = []
        self._initialisers: list[str] = []
        self._initialise_at = 0
        self.block = "entry."

    def name(self, hint: str) -> str:
        """A new name that resembles `hint`, which may be any text."""
        stem = re.sub(r"\W|^(?=\d)", "_", hint.partition("#")[0][:40], flags=re.ASCII) or "_"
        if stem in self._names:
            return f"%{stem}.{next(self._numbers)}"
        self._names.add(stem)
        return f"%{stem}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def value(self, instruction: str) -> str:
        name = f"%t.{next(self._numbers)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def call(self, function: str, *arguments: object, signature: abi.Signature | None = None) -> str:
        """Calls a function of `abi.SIGNATURES` by name, or a pointer that has the given signature."""
        callee = function if signature else f"@{function}"
        result, parameters, attributes = signature or abi.SIGNATURES[function]
        typed = ", ".join(f"{type} {value}" for type, value in zip(parameters, arguments, strict=True))
        instruction = f"call {result} {callee}({typed}) {attributes}".rstrip()
        if result != "void":
            return self.value(instruction)
        self.do(instruction)
        return ""

    def stack_slot(self, hint: str, type: str, initial: str | None = "zeroinitializer") -> str:
        slot = self.name(hint)
        self._stack_slots.append(f"  {slot} = alloca {type}")
        if initial is not None:
            self._initialisers.append(f"  store {type} {initial}, ptr {slot}")
        return slot

    def stack_bytes(self, hint: str, size: int, zeroed: bool = True) -> str:
        """Zeroed, because LLVM may drop a bounds check on a value that it knows was never written."""
        slot = self.name(hint)
        self._stack_slots.append(f"  {slot} = alloca [{size} x i8], align 16")
        if zeroed:
            self._initialisers.append(f"  call void @llvm.memset(ptr {slot}, i8 0, i64 {size}, i1 false)")
        return slot

    def initialise_here(self) -> None:
        """Stack slots get their first values here, and not on entry."""
        self._initialise_at = len(self._lines)

    def label(self, hint: str) -> str:
        return f"{hint}.{next(self._numbers)}"

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        """Whatever follows, up to the next `enter`, is unreachable."""
        self.do(f"br label %{label}")
        self.start(self.label("unreachable"))

    def enter(self, label: str) -> None:
        self.do(f"br label %{label}")
        self.start(label)

    def branch(self, condition: str, then: str, otherwise: str) -> None:
        """Goes on at `then`."""
        self.do(f"br i1 {condition}, label %{then}, label %{otherwise}")
        self.start(then)

    @contextmanager
    def when(self, condition: str, rarely: bool = False) -> Iterator[None]:
        if rarely:
            condition = self.value(f"call i1 @llvm.expect(i1 {condition}, i1 false)")
        end = self.label("end")
        self.branch(condition, self.label("then"), end)
        yield
        self.enter(end)

    @contextmanager
    def count(self, start: object, stop: object, loop_metadata: str = "") -> Iterator[str]:
        """A loop over the i64 values from `start` up to `stop`, of which there is at least one."""
        before, head, latch, end = self.block, self.label("loop"), self.label("latch"), self.label("done")
        following = self.name("next")
        self.enter(head)
        counter = self.value(f"phi i64 [{start}, %{before}], [{following}, %{latch}]")
        yield counter
        self.enter(latch)
        self.do(f"{following} = add nuw i64 {counter}, 1")
        more = self.value(f"icmp ne i64 {following}, {stop}")
        self.do(f"br i1 {more}, label %{head}, label %{end}{loop_metadata}")
        self.start(end)

    def define(self, header: str) -> str:
        head, tail = self._lines[: self._initialise_at], self._lines[self._initialise_at :]
        body = [*self._stack_slots, *head, *self._initialisers, *tail]
        return "\n".join([f"define {header} {{", "entry.:", *body, "}", ""])


def bytes_constant(data: bytes) -> str:
    escaped = "\\" + data.hex("\\") if data else ""
    return f'[{len(data)} x i8] c"{escaped}"'


def read_source(package: str, name: str) -> str:
    return _COMMENT.sub("", resources.files(package).joinpath(name).read_text(encoding="ascii"))


@functools.cache
def _helpers() -> dict[str, str]:
    source = read_source("polyacc.codegen", "helpers.ll")
    found = re.finditer(r"^define [^@]*@([\w.$]+).*?^}$", source, re.MULTILINE | re.DOTALL)
    return {match[1]: match[0].replace("define ", "define internal ", 1) for match in found}


def _supply(symbol: str) -> str | None:
    """The definition or declaration of a function that a module only mentions."""
    stem, _, type = symbol.rpartition(".")
    if helper := _helpers().get(symbol) or _helpers().get(f"{stem}.$T"):
        return helper.replace("$T", type)
    if signature := abi.SIGNATURES.get(symbol):
        return (
            f"declare {signature.result} @{symbol}({', '.join(signature.parameters)}) {signature.attributes}"
        )
    return None


def complete(parts: Iterable[str], *records: tuple[str, ...], constants: Mapping[str, int] = {}) -> str:
    """Joins functions and globals into a module. `records` and `constants` add to those of `abi`."""
    texts = list(parts)
    known = {name for text in texts for name in _DEFINED.findall(text)}
    for text in texts:  # which grows as it is read
        for symbol in sorted(set(_SYMBOL.findall(text)) - known):
            known.add(symbol)
            if supplied := _supply(symbol):
                texts.append(supplied)

    def constant(match: re.Match[str]) -> str:
        path = match[1]
        return str(constants[path] if path in constants else functools.reduce(getattr, path.split("."), abi))

    return _CONSTANT.sub(
        constant, _address_fields("\n".join(texts), (abi.CALL, abi.THREAD, abi.COPY, *records))
    )


def _address_fields(text: str, records: Iterable[tuple[str, ...]]) -> str:
    offsets = {name: place * abi.WORD_BYTES for record in records for place, name in enumerate(record)}
    numbers = itertools.count()

    def expand(line: re.Match[str]) -> str:
        addresses = []

        def address(field: re.Match[str]) -> str:
            name = f"%{field[2]}.field{next(numbers)}"
            addresses.append(f"  {name} = getelementptr i8, ptr {field[1]}, i64 {offsets[field[2]]}\n")
            return name

        rest = _FIELD.sub(address, line[0])
        return "".join(addresses) + rest

    return _LINE_WITH_FIELD.sub(expand, text)
