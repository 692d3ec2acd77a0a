"""What each command does. It gives its exit status, or raises for bad input."""

from __future__ import annotations

import argparse
import functools
import json
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from polyacc import codegen, pipeline
from polyacc.cli import output, reference
from polyacc.cli.bench import Limits, bench
from polyacc.cli.cache import cache
from polyacc.cli.doctor import doctor
from polyacc.cli.export import export_function
from polyacc.cli.programs import Sample, arguments_for, load_source, sample_call
from polyacc.cli.usage import pins_of
from polyacc.compiled import Variant
from polyacc.dispatch import JitFunction
from polyacc.dispatch.verification import Agreement, Contender, Trial, compare_runs
from polyacc.errors import PerformanceWarning
from polyacc.frontend.c import CSource
from polyacc.ir.printer import format_function, format_program
from polyacc.options import Options, Target
from polyacc.settings import Settings, with_environment
from polyacc.tuning.record import recorded_pins


def _options(options: argparse.Namespace, target: Target) -> Options:
    if options.arch not in codegen.ARCHITECTURES:
        raise ValueError(f"--arch must be one of {', '.join(codegen.ARCHITECTURES)}, not {options.arch!r}")
    return Options(target, options.arch, options.exact, options.ftz, pins=pins_of(options))


def _tuned(sample: Sample, options: Options) -> Options:
    if options.pins is not None:
        return options
    return replace(options, pins=recorded_pins(sample.function, sample.values, options))


def _variant(sample: Sample, options: Options, is_strict: bool) -> Variant:
    variant = pipeline.compile_variant(sample.function, sample.values, {}, _tuned(sample, options))
    if variant.serial_reason and is_strict:
        raise PerformanceWarning(_no_kernels(sample, variant))
    return variant


def _no_kernels(sample: Sample, variant: Variant) -> str:
    return f"{sample.function.name} has no kernels: {variant.serial_reason}"


def _stage(options: argparse.Namespace) -> str:
    chosen, source = _options(options, "cuda"), load_source(options)
    if options.emit == "ir" and isinstance(source, CSource):
        return format_function(source.function)
    sample = sample_call(source, options.values)
    if options.emit == "ir":
        return format_function(sample.function)
    if options.emit in ("model", "schedule"):
        return pipeline.dump(sample.function, sample.values, _tuned(sample, chosen), options.emit)
    variant = _variant(sample, chosen, options.strict)
    if variant.serial_reason:
        warnings.warn(_no_kernels(sample, variant), PerformanceWarning, stacklevel=1)
    if options.emit == "kernels":
        return format_program(variant.program)
    code = codegen.generate(variant.program, chosen)
    return code.ptx if options.emit == "ptx" else code.device_llvm


def _compile(options: argparse.Namespace) -> int:
    if options.output == "-":
        options.output = None
    if options.output:
        output.require_writable(options.output, options.file)
    text = _stage(options).rstrip("\n") + "\n"
    if options.output:
        with output.replacing(options.output) as file:
            file.write(text.encode())
    else:
        sys.stdout.write(text)
    return 0


def _export(options: argparse.Namespace) -> int:
    export_function(options, _options(options, "cuda"))
    return 0


def _explain(options: argparse.Namespace) -> int:
    from polyacc.explanation import explain

    chosen = _options(options, options.target)
    sample = sample_call(load_source(options), options.values)
    draw = functools.partial(pipeline.pictures, sample.function, sample.values, {}, _tuned(sample, chosen))
    report = explain(_variant(sample, chosen, options.strict), sample.values, draw=draw)
    scalars = {
        item.name: sample.values[item.name]
        for item in sample.function.parameters
        if item.name in sample.values
    }
    if options.json:
        print(json.dumps({**report.to_dict(), "call": scalars}, indent=2))
    elif options.html:
        print(report.to_html(), end="")
    else:
        print(report)
        if scalars:
            print("\nThis is for the call with", *(f"{name}={value}" for name, value in scalars.items()))
    return 0


def _compiler_flags(options: argparse.Namespace) -> list[str]:
    defines = [f"-D{name}={value}" for name, value in options.defines]
    return defines + [f"-I{name}" for name in options.include_dirs]


def _check(function: JitFunction, arguments: Mapping[str, Any], options: argparse.Namespace) -> Agreement:
    source = function.source
    if isinstance(source, CSource):
        source.bind((), arguments)
        flags = _compiler_flags(options)
        with tempfile.TemporaryDirectory() as folder:
            try:
                built = Contender(*reference.build_reference(source, arguments, flags, Path(folder)))
                return compare_runs(
                    Contender(source.name, function), built, Trial((), arguments, (), {}), exact=False
                )
            except reference.NoReference as reason:
                print(f"polyacc: comparing with ordered code, since {reason}", file=sys.stderr)
    return function.verify(**arguments)


def _saved_result(name: str, result: Any) -> dict[str, Any]:
    if isinstance(result, tuple):
        return {
            key: value
            for at, part in enumerate(result)
            for key, value in _saved_result(f"{name}.{at}", part).items()
        }
    if isinstance(result, int) and np.asarray(result).dtype.hasobject:
        return {name: np.frombuffer((result % (1 << 128)).to_bytes(16, "little"), np.uint64)}
    return {} if result is None else {name: result}


def _settings(options: argparse.Namespace) -> Settings:
    return with_environment(
        Settings(options.target, options.exact, options.strict, options.ftz, pins_of(options))
    )


def _tune(options: argparse.Namespace) -> int:
    source = load_source(options)
    arguments = arguments_for(source, options.values, options.seed)
    print(JitFunction(source, _settings(options)).tune(budget_s=options.budget, **arguments))
    return 0


def _run(options: argparse.Namespace) -> int:
    if options.output:
        output.require_writable(options.output, options.file)
    source = load_source(options)
    arguments = arguments_for(source, options.values, options.seed)
    function = JitFunction(source, _settings(options))
    inputs = (
        {
            name: value.copy("K") if isinstance(value, np.ndarray) else value
            for name, value in arguments.items()
        }
        if options.check
        else {}
    )
    profile = function.profile(
        **arguments
    )  # first, so that the C compiler's code never gets arrays that are too small
    print(profile)
    if profile.result is not None:
        print(f"returned {profile.result}")
    if options.check:
        print(_check(function, inputs, options))
    if options.output:
        arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
        output.save_arrays(options.output, arrays | _saved_result("return", profile.result))
    return 0


def _bench(options: argparse.Namespace) -> int:
    if options.json:
        output.require_writable(options.json, options.file)
    source = load_source(options)
    arguments = arguments_for(source, options.values, options.seed)
    report = bench(
        source,
        arguments,
        _settings(options),
        Limits(options.seconds, options.cap),
        _compiler_flags(options),
        check=lambda function: _check(function, arguments, options),
    )
    print(report)
    if options.json:
        with output.replacing(options.json) as file:
            file.write(report.as_json().encode())
    return 0


COMMANDS: dict[str, Callable[[argparse.Namespace], int]] = {
    "compile": _compile,
    "explain": _explain,
    "export": _export,
    "run": _run,
    "bench": _bench,
    "tune": _tune,
    "cache": cache,
    "doctor": doctor,
}
