"""`compile`, `explain`, `profile` and `verify`."""

import json
from contextlib import nullcontext

import numpy as np
import pytest

import polyacc
from polyacc import PerformanceWarning
from polyacc.dispatch.copies import copy_arguments
from polyacc.dispatch.verification import Contender, Mismatch, Trial, compare_runs
from tests.api.kernels import gather, recurrence, scale, shift


def test_compile_needs_no_gpu_and_runs_nothing():
    out = np.zeros(64, np.float32)
    code = polyacc.jit(scale, target="cpu").compile(np.int16(2), np.ones(64, np.float32), out, arch="sm_80")
    assert ".target sm_80" in code.ptx
    assert ".param .u16" in code.ptx
    assert "ptx_kernel" in code.llvm_ir
    assert not out.any()


def test_compile_refuses_an_unknown_chip():
    with pytest.raises(ValueError, match=r"arch must be one of sm_75.*not 'sm_9'"):
        polyacc.jit(scale).compile(2.0, np.ones(4), np.ones(4), arch="sm_9")


def test_compile_says_why_there_are_no_kernels():
    with pytest.warns(PerformanceWarning, match="has no GPU kernels"):
        assert polyacc.jit(recurrence).compile(np.arange(9)).ptx == ""


def test_explain_describes_the_code_that_then_runs(compiles):
    function, out = polyacc.jit(scale, target="sim"), np.zeros(64)
    report = function.explain(2.0, np.ones(64), out).to_dict()
    assert not out.any()
    assert function.profile(2.0, np.ones(64), out).launches == len(report["kernels"]) == 1
    assert len(compiles) == 1


def test_explain_for_cuda_needs_no_gpu():
    assert polyacc.jit(scale, target="cuda").explain(2.0, np.ones(64), np.ones(64)).to_dict()["kernels"]


def test_explain_gives_the_reason_for_a_fallback_even_when_strict():
    line = np.ones(100)
    explanation = polyacc.jit(shift, target="sim", strict=True).explain(line[1:], line[:-1])
    assert "`source` and `target` share memory" in str(explanation)
    assert explanation.to_dict()["kernels"] == []


def test_profile_makes_the_call_and_reports_it(target):
    out = np.zeros(4096)
    profile = polyacc.jit(scale, target=target).profile(2.0, np.ones(4096), out)
    report = json.loads(json.dumps(profile.to_dict()))
    assert (out == 2).all()
    assert (report["target"], report["launches"]) == (target, 1)
    assert report["transfer_bytes"] == (0 if target == "cpu" else 2 * out.nbytes)
    assert report["compile_s"] > 0 < report["run_s"]
    assert report.get("global_sectors") == (2 * out.nbytes // 32 if target == "sim" else None)
    assert ("max_threads" in report) == (target == "sim")
    assert str(profile).startswith(f"scale on {target}\n")


def test_verify_leaves_the_arguments_alone(target):
    out, on_device = np.zeros(64), polyacc.to_device(np.ones(64))
    function = polyacc.jit(scale, target=target, exact=True)
    assert str(function.verify(0.1, on_device, out=out)) == "scale agrees with plain Python exactly"
    function.verify(0.1, on_device, on_device)
    assert not out.any()
    assert (on_device.numpy() == 1).all()


def test_verify_copies_arrays_within_tuples():
    def add(pair):
        for i in range(len(pair[0])):
            pair[1][i] += pair[0][i]

    total = polyacc.to_device(np.zeros(64))
    polyacc.jit(add, target="cpu").verify((np.ones(64), total))
    assert not total.numpy().any()


@pytest.mark.parametrize("place", [np.array, polyacc.to_device], ids=["host", "device"])
def test_verify_leaves_an_attribute_alone(place):
    class Rod:
        @polyacc.jit(target="cpu")
        def cool(self):
            for i in range(len(self.heat)):
                self.heat[i] /= 2

    rod = Rod()
    rod.heat = place(np.ones(64))
    refusal = pytest.raises(TypeError, match=r"cannot copy the device array `self\.heat`")
    with nullcontext() if place is np.array else refusal:
        rod.cool.verify()
    assert (np.asarray(rod.heat) == 1).all()


def test_verify_accepts_the_same_exception():
    agreement = polyacc.jit(gather, target="cpu").verify(np.ones(4), np.array([1, 9]), np.ones(2))
    assert str(agreement).endswith("both raise IndexError")


def test_copies_keep_layout_and_overlap():
    line = np.arange(20.0)
    a, number, b = copy_arguments([line[2:12], 5, line[::-2]])
    a[1] = -1
    assert (number, b.strides, b[8], line[3]) == (5, (-16,), -1, 3)


TRIAL = Trial([np.ones((2, 3))], {}, ["a"], {})


def store(value, at=(1, 2)):
    return lambda a: a.__setitem__(at, value)


@pytest.mark.parametrize(
    ("ours", "theirs", "exact", "message"),
    [
        (store(1.001), store(1.0), False, r"a\[1, 2\] is 1.001, not 1.0 \(1 of 6 elements differ\)"),
        (store(1 + 1e-15), store(1.0), True, r"a\[1, 2\] is 1.000000000000001, not 1.0"),
        (store(-0.0), store(0.0), True, r"a\[1, 2\] is -0.0, not 0.0"),
        (store(np.nan), store(np.inf), False, r"a\[1, 2\] is nan, not inf"),
        (lambda a: (1, 2**60), lambda a: (1, 2**60 + 1), False, r"the result\[1\] is \d+6, not \d+7"),
        (lambda a: 1.5, lambda a: 1, False, "the result is 1.5, not 1"),
        (lambda a: None, lambda a: 0, False, "the result is None, not 0"),
        (store(1.0), store(1.0, (5, 5)), False, "f returns, but g raises IndexError"),
        (lambda a: 1 // 0, store(1.0), False, "f raises ZeroDivisionError .*, but g returns"),
    ],
)
def test_the_first_difference_is_named(ours, theirs, exact, message):
    with pytest.raises(Mismatch, match=message):
        compare_runs(Contender("f", ours), Contender("g", theirs), TRIAL, exact)


def test_rounding_is_no_difference_unless_exact():
    contenders = Contender("f", store(1 + 1e-15)), Contender("g", store(1.0))
    assert compare_runs(*contenders, TRIAL, exact=False).tolerance == 1e-8
