"""A parsed file, and its functions as sources for the compiler."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyacc.cache.encoding import decode, encode
from polyacc.errors import CompileError
from polyacc.frontend.c import binding, expressions, limits, statements, statics
from polyacc.frontend.c.context import Context, Lessons
from polyacc.frontend.c.function import Translation, translate
from polyacc.frontend.c.interface import Parameter, initial_entries
from polyacc.frontend.c.parsing import read_definitions
from polyacc.frontend.c.syntax import LOOPS, Definitions, Node, descendants, reachable
from polyacc.frontend.protocol import BoundCall
from polyacc.ir import Function, walk


def parse(
    path: str | os.PathLike[str],
    defines: Mapping[str, object] | None = None,
    include_dirs: Sequence[str | os.PathLike[str]] = (),
) -> TranslationUnit:
    """A define of None has no value. Raises OSError or CompileError."""
    if isinstance(include_dirs, str | os.PathLike):
        raise TypeError("include_dirs must be a list of folders")
    flags = [*(_define(name, value) for name, value in (defines or {}).items())]
    flags += [flag for folder in include_dirs for flag in ("-I", os.fspath(folder))]
    with limits.deep_recursion():
        return TranslationUnit(os.fspath(path), *read_definitions(os.fspath(path), flags))


def _define(name: str, value: object) -> str:
    if not re.fullmatch(r"[^\W\d]\w*(\([\w\s,.]*\))?", name):
        raise ValueError(f"{name!r} is not the name of a macro")
    text = "" if value is None else str(int(value) if isinstance(value, bool | np.bool_) else value)
    if re.search(r"[\n\r\0]", text):
        raise ValueError(f"the value of the macro {name} must be one line of text")
    return f"-D{name}={text}"


class TranslationUnit:
    def __init__(self, path: str, definitions: Definitions, marked: Sequence[str]) -> None:
        self.path = path
        self.definitions = definitions
        self.functions = tuple(definitions.functions)
        self._marked = marked
        self._sources: dict[str, CSource] = {}
        self._storage: dict[str, NDArray[Any]] = {}
        self._variables = {
            node.value: node
            for node in definitions.statics.values()
            if "file" in node.flags and _is_kept(node)
        }
        #: The mutable file-scope arrays, structs and scalars.
        self.variables = tuple(self._variables)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy needs neither the file nor its headers. Its variables start from these values."""
        return _unit_from, (encode((self.path, self.definitions, self._marked)),), {"_storage": self._storage}

    @property
    def default(self) -> str | None:
        """The function that `#pragma scop` marks, or else the obvious one."""
        functions = self.definitions.functions
        names = [name for name in self._marked or functions if name != "main"] or list(
            self._marked or functions
        )
        calls = {name: reachable(functions[name], self.definitions) for name in names}
        for test in (
            lambda name: any(node.kind in LOOPS for node in descendants(*calls[name])),
            lambda name: functions[name].position.file == self.path,
            lambda name: not any(self.definitions.errors.get(callee.value) for callee in calls[name]),
            lambda name: name == "kernel",
            lambda name: not any(functions[name] in calls[other][1:] for other in calls),
        ):
            names = [name for name in names if test(name)] or names
        return names[0] if len(names) == 1 else None

    def source(self, name: str) -> CSource:
        if name not in self.definitions.functions:
            raise KeyError(name)
        return self._sources.setdefault(name, CSource(self, name))

    def variable(self, name: str) -> NDArray[Any]:
        """The array that holds a file-scope variable between calls."""
        return self.storage(self._variables[name])

    def storage(self, variable: Node) -> NDArray[Any]:
        if variable.key not in self._storage:
            cx = Context(self.definitions, statements.translate, Lessons())
            with limits.deep_recursion(), cx.reporting(variable):
                type = expressions.resolve(cx, variable.declared)
                self._storage.setdefault(
                    variable.key, statics.contents(type, initial_entries(cx, variable, type))
                )
            if cx.diagnostics:
                raise CompileError(*cx.diagnostics)
        return self._storage[variable.key]


def _unit_from(encoded: bytes) -> TranslationUnit:
    """`pickle` itself would recurse as deep as the syntax trees are."""
    return TranslationUnit(*decode(encoded))


def _is_kept(variable: Node) -> bool:
    type = variable.declared
    while type and type.kind == "array" and type.children:
        type = type.declared
    return bool(type and type.kind in ("scalar", "struct")) and (
        "const" not in variable.flags or "extern" in variable.flags
    )


class CSource:
    """One function of a file. It is translated when first needed."""

    reference = None

    def __init__(self, unit: TranslationUnit, name: str) -> None:
        self.unit = unit
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return TranslationUnit.source, (self.unit, self.name)

    @functools.cached_property
    def _usual(self) -> Translation:
        return translate(self.unit.definitions, self.name)

    @functools.cached_property
    def _for_overlaps(self) -> Translation:
        return translate(self.unit.definitions, self.name, may_overlap=True)

    @functools.cached_property
    def _extents(self) -> frozenset[str]:
        declared = (extent for each in self.parameters for extent in binding.declared_extents(each.type))
        return frozenset(variable.name for variable in walk.variables(*filter(None, declared)))

    @property
    def function(self) -> Function:
        return self._usual.function

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self._usual.parameters

    @property
    def is_fragment(self) -> bool:
        """Whether it is made of loops that are no function in the file."""
        return "fragment" in self.unit.definitions.functions[self.name].flags

    def argument_names(self) -> Sequence[str]:
        return [parameter.name for parameter in self.parameters]

    def in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if not kwargs and len(args) == len(self._usual.parameters):
            return args
        given = self._match(args, kwargs)
        return [given[name] for name in self.argument_names()]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
        translation, given = self._usual, self._match(args, kwargs)
        if any(self._overlap(given, *pair) for pair in translation.assumed_apart):
            translation = self._for_overlaps
        scalars: dict[str, int | float] = {}
        arrays: dict[str, Any] = {}
        for parameter in translation.parameters:
            if not parameter.is_array:
                scalars |= binding.scalars_of(parameter, given[parameter.name])
        for parameter in translation.parameters:
            if parameter.is_array:
                arrays |= binding.views_of(parameter, given[parameter.name], scalars)
        return BoundCall(translation.function, scalars, arrays, extents=self._extents)

    def _match(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = self.argument_names()
        if len(args) > len(names):
            raise TypeError(f"{self.name}({', '.join(names)}) takes {len(names)} arguments, not {len(args)}")
        given = dict(zip(names, args, strict=False))
        for name, value in kwargs.items():
            if name in given or name not in names:
                problem = "got two values for" if name in given else "has no"
                raise TypeError(f"{self.name}({', '.join(names)}) {problem} argument `{name}`")
            given[name] = value
        for parameter in self.parameters:
            if parameter.name not in given:
                if parameter.default is None:
                    raise TypeError(
                        f"{self.name}({', '.join(names)}) is missing the argument `{parameter.name}`"
                    )
                given[parameter.name] = self.unit.storage(parameter.default)
            elif parameter.is_boxed and isinstance(given[parameter.name], int | float | np.number):
                given[parameter.name] = binding.boxed(parameter, given[parameter.name])
        return given

    @staticmethod
    def _overlap(given: Mapping[str, Any], *arrays: str) -> bool:
        first, second = (name.partition(".")[0] for name in arrays)
        a, b = (getattr(given[name], "geometry", given[name]) for name in (first, second))
        are_arrays = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
        return first != second and are_arrays and bool(np.may_share_memory(a, b))
