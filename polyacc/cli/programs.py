"""The function that a command line names, and the arguments for it."""

from __future__ import annotations

import argparse
import inspect
import math
import runpy
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from polyacc import pipeline
from polyacc.cli import sampling
from polyacc.cli.probe import Probe
from polyacc.cli.values import Blank, read_values
from polyacc.dispatch import JitFunction
from polyacc.errors import CompileError, Diagnostic
from polyacc.frontend.c import CSource, binding, parse
from polyacc.frontend.c.datatypes import innermost
from polyacc.frontend.c.interface import Parameter
from polyacc.frontend.c.statics import is_wide, numpy_type
from polyacc.frontend.protocol import Source
from polyacc.frontend.python import PythonSource
from polyacc.ir import Array, Cast, Function, Position, Type, Var
from polyacc.ir.evaluate import Values, evaluate
from polyacc.settings import Settings

_SAMPLE_FLOAT = 1.5


@dataclass(frozen=True)
class Sample:
    """All that the compiler needs of a call."""

    function: Function
    values: Values


def _choose(path: str, names: Sequence[str], wanted: str | None, default: str | None) -> str:
    if (wanted or default) in names:
        return wanted or default or ""
    problem = (
        f"has no function `{wanted}`" if wanted else "has several functions" if names else "has no function"
    )
    raise ValueError(
        f"{path} {problem}" + (f": choose one of {', '.join(names)} with --function" if names else "")
    )


def _python_source(options: argparse.Namespace) -> Source:
    name, path = "polyacc_input", options.file
    sys.path.insert(0, str(Path(path).resolve().parent))
    try:
        module = runpy.run_path(path, run_name=name)
    except SyntaxError as error:
        position = Position(path, error.lineno or 1, error.offset or 1, (error.text or "").rstrip())
        raise CompileError(Diagnostic(position, error.msg)) from None
    finally:
        sys.path.pop(0)
    jitted = {key: value.py_func for key, value in module.items() if isinstance(value, JitFunction)}
    functions = {
        key: value
        for key, value in (module | jitted).items()
        if inspect.isfunction(value) and value.__module__ == name
    }
    candidates = list(jitted or functions)
    default = candidates[0] if len(candidates) == 1 else "kernel"
    return PythonSource(functions[_choose(path, list(functions), options.function, default)], options.exact)


def load_source(options: argparse.Namespace) -> Source:
    if options.file.endswith(".py"):
        return _python_source(options)
    unit = parse(options.file, dict(options.defines), options.include_dirs)
    return unit.source(_choose(options.file, unit.functions, options.function, unit.default))


def _given(source: Source, words: Sequence[str]) -> dict[str, Any]:
    if not isinstance(source, CSource):
        assert source.reference is not None
        parameters = inspect.signature(source.reference).parameters
        given = read_values(words, list(parameters))
        named = (p for p in parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        hint = ", each a number, a .npy file, or a type and shape such as 'float32[8,8]'"
        _require_given(source, [p.name for p in named if p.default is p.empty], given, hint)
        return {name: value[()] if isinstance(value, np.ndarray) else value for name, value in given.items()}
    names = [
        part.name
        for parameter in source.parameters
        for part in parameter.parts.values()
        if isinstance(part, Var)
    ]
    given = read_values(words, dict.fromkeys([*(parameter.name for parameter in source.parameters), *names]))
    for parameter in source.parameters:
        value = given.get(parameter.name)
        if innermost(parameter.type) is Type.BF16 and isinstance(value, np.ndarray) and value.dtype == "V2":
            given[parameter.name] = value.view(numpy_type(Type.BF16))  # as NumPy saves it
        if fields := {name: given.pop(name) for name in list(given) if name.startswith(f"{parameter.name}.")}:
            given[parameter.name] = {name.partition(".")[2]: value for name, value in fields.items()}
    return _inferred_extents(source, given) | given


def _inferred_extents(source: CSource, given: Mapping[str, Any]) -> dict[str, int]:
    """`n`, from an array that is given for `a[n]`."""
    found: dict[str, int] = {}
    for parameter in source.parameters:
        extents, shape = (
            binding.declared_extents(parameter.type),
            getattr(given.get(parameter.name), "shape", ()),
        )
        if len(shape) == len(extents) + is_wide(innermost(parameter.type)):
            for extent, size in zip(extents, shape, strict=False):
                if isinstance(variable := extent.value if isinstance(extent, Cast) else extent, Var):
                    found.setdefault(variable.name, size)
    return found


def _scalars(source: CSource, given: Mapping[str, Any]) -> dict[str, int | float]:
    """Those that are given, and those that the file gives a value other than zero."""
    found: dict[str, int | float] = {}
    for parameter in source.parameters:
        if not parameter.is_array and parameter.name in given:
            found |= binding.scalars_of(parameter, given[parameter.name])
        elif not parameter.is_array and parameter.default and parameter.default.children:
            found |= binding.scalars_of(parameter, source.unit.storage(parameter.default))
    return found


def _arrays(source: CSource) -> list[tuple[Parameter, list[Array]]]:
    return [
        (parameter, [part for part in parameter.parts.values() if isinstance(part, Array)])
        for parameter in source.parameters
        if parameter.is_array
    ]


def _fixed_extents(source: CSource, given: Mapping[str, Any], scalars: Values) -> dict[str, int]:
    """The first extents that follow from a declaration or from an argument."""
    found: dict[str, int] = {}
    for parameter, _ in _arrays(source):
        shape = binding.declared_shape(parameter.type, scalars)
        argument = given.get(parameter.name)
        if isinstance(argument, np.ndarray | Blank):
            size = (
                math.prod(argument.shape)
                * argument.dtype.itemsize
                // numpy_type(innermost(parameter.type)).itemsize
            )
            rows = (
                shape[1:]
                if len(argument.shape) < len(shape) or None not in shape[1:]
                else argument.shape[1:2]
            )
            shape = (
                [size // max(math.prod(extent or 1 for extent in rows), 1), *rows]
                if parameter.rank > 1
                else [size]
            )
            found |= {
                f"{parameter.name}.shape[{axis}]": extent
                for axis, extent in enumerate(shape)
                if extent is not None
            }
        elif None not in shape:
            found[f"{parameter.name}.shape[0]"] = math.prod(
                extent or 0 for extent in shape[: len(shape) - parameter.rank + 1]
            )
    return found


def _extents(source: CSource, given: Mapping[str, Any], scalars: Values, fallback: int) -> dict[str, int]:
    """Every extent that an argument supplies. An array that is not given is made large enough."""
    fixed = _fixed_extents(source, given, scalars)
    integers = {name: value for name, value in scalars.items() if isinstance(value, int)}
    reached = Probe(source.function).run(integers, {}).reached
    required = pipeline.required_sizes(source.function, scalars)
    fallback = max([fallback, *reached.values(), *filter(None, required.values())])
    found = {}
    for parameter, arrays in _arrays(source):
        for axis, extent in enumerate(arrays[0].shape if arrays else ()):
            if isinstance(extent, Var) and extent.name not in scalars:
                needs = [required.get(array.name) if axis == 0 else None for array in arrays]
                known = max([reached.get(extent.name, 0), *filter(None, needs)])
                if extent.name in fixed:
                    # `double a[3]` as a parameter promises nothing, and C programs use it for longer arrays.
                    is_free = parameter.name not in given and parameter.default is None and None not in needs
                    found[extent.name] = max(fixed[extent.name], known * is_free)
                else:
                    found[extent.name] = fallback if None in needs else known
    return found


def sample_call(source: Source, words: Sequence[str], large: int = sampling.LARGE) -> Sample:
    """A C function's arrays are never made, so they may be as large as the user likes."""
    if not isinstance(source, CSource):
        call = JitFunction(source, Settings("cpu")).prepare((), arguments_for(source, words, seed=0))
        return Sample(call.function, call.values)
    function, given = source.function, _given(source, words)
    known = _scalars(source, given)
    integers = {name: value for name, value in known.items() if isinstance(value, int)}
    integers = sampling.choose_integers(
        function, integers, lambda chosen: _fixed_extents(source, given, chosen), large
    )
    scalars = (
        {item.name: _SAMPLE_FLOAT for item in function.parameters if isinstance(item, Var)} | known | integers
    )
    values = scalars | _extents(source, given, scalars, large)
    for parameter, arrays in _arrays(source):
        if isinstance(given.get(parameter.name), np.ndarray | int | float) and not parameter.is_boxed:
            binding.views_of(parameter, given[parameter.name], scalars)
        if arrays and () not in parameter.parts:
            shape = [max(evaluate(extent, values), 0) for extent in arrays[0].shape[: parameter.rank]]
            values |= binding.field_strides(parameter, shape)
    return Sample(function, values)


def _require_given(source: Source, names: Sequence[str], given: Mapping[str, Any], hint: str = "") -> None:
    if missing := [name for name in names if name not in given]:
        example = " ".join(f"{name}=..." for name in missing)
        raise ValueError(f"{source.name} needs a value for {', '.join(missing)}: add {example}{hint}")


def arguments_for(source: Source, words: Sequence[str], seed: int) -> dict[str, Any]:
    """The arguments of a real call, by name and in order."""
    given = _given(source, words)
    below = sys.maxsize
    if isinstance(source, CSource):
        for parameter in source.parameters:
            if (
                parameter.default
                and parameter.name not in given
                and (parameter.default.children or parameter.is_boxed)
            ):
                given[parameter.name] = source.unit.storage(parameter.default).copy()
        _require_given(source, [p.name for p in source.parameters if not p.is_array], given)
        scalars = _scalars(source, given)
        integers = [value for value in scalars.values() if isinstance(value, int)]
        extents = _extents(source, given, scalars, min(max([256, *integers]), 1 << 20))
        below = min(
            [below, *(size for size in extents.values() if size > 1)]
        )  # an integer may be a subscript
        for parameter, _ in _arrays(source):
            if parameter.name not in given:
                given[parameter.name] = _blank(parameter, scalars, extents)
            elif parameter.is_boxed and not isinstance(given[parameter.name], np.ndarray):
                given[parameter.name] = binding.boxed(parameter, given[parameter.name])
        given = {parameter.name: given[parameter.name] for parameter in source.parameters}
    return {
        name: value.filled(name, seed, below) if isinstance(value, Blank) else value
        for name, value in given.items()
    }


def _blank(parameter: Parameter, scalars: Values, extents: Mapping[str, int]) -> Blank:
    declared = binding.declared_shape(parameter.type, scalars)
    first, *inner = (
        extents.get(f"{parameter.name}.shape[{axis}]", 0) if extent is None or not axis else extent
        for axis, extent in enumerate(declared)
    )
    if parameter.rank < len(declared):
        first = -(-first // max(math.prod(inner), 1))
    dtype = numpy_type(innermost(parameter.type))
    return Blank(dtype.base, (first, *inner, *dtype.shape))
