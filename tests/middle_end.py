"""What the tests of normalising, modelling, scheduling, lowering and explaining share."""

import numpy as np
import pytest

import polyacc
from polyacc import pipeline
from polyacc.model.affine import Forms
from polyacc.model.context import budget
from polyacc.model.scope import Scope
from polyacc.normalize.witness import Witness
from polyacc.options import Options

#: For tests that run loops which are meant to stay serial.
may_stay_serial = pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")


def floats(*shape, dtype=np.float64):
    return np.random.default_rng(shape).random(shape).astype(dtype)


def integers(below, count, dtype=np.int64):
    return np.random.default_rng([below, count]).integers(0, below, count).astype(dtype)


def load_c(folder, text, target):
    path = folder / "loops.c"
    path.write_text(text, encoding="utf-8")
    return polyacc.load(path, target=target).kernel


def check_calls(check, function, *calls, **options):
    """One compiled function takes all the calls in turn, so each meets the guards of those before it."""
    for args in calls:
        function = check(function, *args, **options)
    return function


def facts(function, *args, **options):
    """`explain`'s, on the simulator unless the function is compiled already."""
    if not hasattr(function, "explain"):
        function = polyacc.jit(function, **{"target": "sim", **options})
    return function.explain(*args).to_dict()


def fates(function, *args, **options):
    return [loop["fate"] for loop in facts(function, *args, **options)["loops"]]


def strategies(function, *args, **options):
    return [kernel["strategy"] for kernel in facts(function, *args, **options)["kernels"]]


def scheduled_region(function, *args):
    """The model and the schedule tree of a function that is one region."""
    call = polyacc.jit(function, target="sim").prepare(args, {})
    scope = Scope(Forms(Witness(call.function, call.values)))
    with budget():
        loops = pipeline._without_checks(call.function, {}, scope)
        (scheduled,) = pipeline._schedule(loops, scope, Options("sim"))[1].regions.values()
    return scheduled
