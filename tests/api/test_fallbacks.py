"""When ordered code takes a call, and how the user is told."""

import warnings

import numpy as np
import pytest

import polyacc
from polyacc import PerformanceWarning, codegen, pipeline
from tests.api.kernels import largest, recurrence, scale


def test_a_serial_function_warns_once_at_its_definition(target):
    function, got, want = polyacc.jit(recurrence, target=target), np.arange(90), np.arange(90)
    with pytest.warns(
        PerformanceWarning, match=r"recurrence\(\) runs in order on one CPU core: .*`a"
    ) as caught:
        for _ in range(3):
            assert function.profile(got).target == "cpu"
            recurrence(want)
    assert [(w.filename, w.lineno) for w in caught] == [
        (recurrence.__code__.co_filename, recurrence.__code__.co_firstlineno)
    ]
    assert (got == want).all()


def test_strict_refuses_every_time_and_writes_nothing(target):
    function, a = polyacc.jit(recurrence, target=target, strict=True), np.arange(90)
    for _ in range(2):
        with pytest.raises(PerformanceWarning, match=r"kernels\.py:\d+: recurrence\(\) runs in order"):
            function(a)
    assert (a == np.arange(90)).all()


def test_a_filter_that_makes_the_warning_an_error_holds_for_later_calls():
    function = polyacc.jit(recurrence, target="cpu")
    for _ in range(2):
        with warnings.catch_warnings(), pytest.raises(PerformanceWarning):
            warnings.simplefilter("error")
            function(np.arange(90))


def test_a_function_without_loops_loses_nothing(target):
    def swap(a):
        a[0], a[1] = a[1], a[0]

    a = np.array([1, 2])
    polyacc.jit(swap, target=target, strict=True)(a)
    assert list(a) == [2, 1]


def test_ordered_code_on_request_is_no_fallback():
    profile = polyacc.jit(scale, target="sim", strict=True, _ordered=True).profile(
        2.0, np.ones(64), np.ones(64)
    )
    assert (profile.target, profile.launches, profile.fallback) == ("cpu", 0, None)


@pytest.mark.parametrize("place", [np.array, polyacc.to_device], ids=["host", "device"])
def test_a_call_that_is_redone_in_order_starts_from_the_same_arrays(target, place):
    function, x, out = (
        polyacc.jit(largest, target=target),
        np.arange(300.0)[::-1].copy(),
        place(np.zeros(300)),
    )
    x[200] = np.nan
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert function(x, out) == largest(x, np.zeros(300)) == 98
    assert any("NaN" in str(warning.message) for warning in caught)
    assert (np.asarray(out) == 1).all()
    assert function.profile(np.arange(300.0), np.zeros(300)).fallback is None


@pytest.fixture(params=["pipeline", "codegen"])
def broken(request, monkeypatch):
    """Makes one stage fail on parallel code while the list that it gives is not empty."""
    module, name, at = (
        (pipeline, "compile_variant", 3) if request.param == "pipeline" else (codegen, "generate", 1)
    )
    stage, errors = getattr(module, name), [ZeroDivisionError("planted")]

    def failing(*args):
        if errors and not args[at].ordered:
            raise errors[0]
        return stage(*args)

    monkeypatch.setattr(module, name, failing)
    return errors


def test_ordered_code_covers_for_a_failure_of_the_compiler(broken, monkeypatch):
    monkeypatch.delenv("POLYACC_DEBUG")
    out = np.zeros(64)
    with pytest.warns(PerformanceWarning, match=r"failed to compile it \(ZeroDivisionError: planted\)"):
        polyacc.jit(scale, target="sim")(2.0, np.ones(64), out)
    assert (out == 2).all()


@pytest.mark.parametrize("error", [KeyboardInterrupt(), MemoryError()], ids=repr)
def test_a_compile_that_is_cut_short_leaves_the_function_usable(broken, monkeypatch, error):
    monkeypatch.delenv("POLYACC_DEBUG")
    function, out = polyacc.jit(scale, target="sim"), np.zeros(64)
    broken[0] = error
    with pytest.raises(type(error)):
        function(2.0, np.ones(64), out)
    assert not out.any()
    broken.clear()
    assert function.profile(2.0, np.ones(64), out).target == "sim"


def test_debugging_raises_the_failure(broken):
    with pytest.raises(ZeroDivisionError, match="planted"):
        polyacc.jit(scale, target="sim")(2.0, np.ones(64), np.ones(64))
