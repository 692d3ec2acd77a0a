"""Functions made from text, and their comparison with CPython."""

import cmath
import itertools
import linecache
import math
import textwrap

import ml_dtypes
import numpy as np

import polyacc
from polyacc.frontend.python import PythonSource
from polyacc.ir.verify import verify_function

_numbers = itertools.count()


def define(source, **names):
    """The function `kernel` of a module with this text."""
    source = textwrap.dedent(source).lstrip("\n")
    file = f"<module {next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    namespace = {
        "math": math,
        "cmath": cmath,
        "itertools": itertools,
        "np": np,
        "bfloat16": ml_dtypes.bfloat16,
        **names,
    }
    exec(compile(source, file, "exec"), namespace)
    return namespace["kernel"]


def translate(function, *args, exact=False):
    translated = PythonSource(function, exact).bind(args, {}).function
    verify_function(translated)
    return translated


def ordered(function, exact=False):
    return polyacc.jit(function, target="cpu", exact=exact, _ordered=True)


def agrees(function, *calls, exact=True):
    compiled = ordered(function, exact)
    for args in calls:
        compiled.verify(*args)
    return compiled
