from types import SimpleNamespace

import numpy as np
import pytest

from tests.frontend_python.helpers import define
from tests.fuzz.__main__ import main
from tests.fuzz.arguments import Data, materialise
from tests.fuzz.campaign import LANGUAGES, TARGETS, Campaign
from tests.fuzz.references import Undefined, needs_exact
from tests.fuzz.trial import Difference, Trial

COPY = "def kernel(n, a, b):\n    for i in range(n):\n        a[i] = b[i]\n"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("language", LANGUAGES)
def test_random_programs_agree_and_reach_kernels(language, target):
    programs = 10 if target == "sim" else 6
    campaign = Campaign((language,), (target,), shrink_seconds=20)
    failure = campaign.run(programs, seed=f"{language} {target}")
    assert failure is None, failure.script()
    assert len(campaign.passed) == programs
    assert campaign.counts["parallel"] >= programs // 3, campaign.summary()


@pytest.fixture
def broken_subtraction(monkeypatch):
    """Stands in for the compiler: CPython, with the first `-=` turned into `+=`."""

    def miscompile(trial, folder, pin=None):
        kernel = define(trial.source.replace("-=", "+=", 1))
        kernel.explain = lambda *args: SimpleNamespace(to_dict=lambda: {"kernels": [], "choices": []})
        return kernel

    monkeypatch.setattr(Trial, "_compile", miscompile)


def test_a_planted_fault_is_found_shrunk_and_saved(broken_subtraction, tmp_path, capsys):
    assert main(["--language", "python", "--shrink-seconds", "2", "--out", str(tmp_path)]) == 1
    (script,) = tmp_path.iterdir()
    assert "-=" in script.read_text()
    assert script.read_text() in capsys.readouterr().out
    with pytest.raises(Difference):
        exec(script.read_text(), {})


def test_a_write_into_a_gap_is_a_difference(monkeypatch):
    def stray(n, a, b):
        a[:n] = b[:n]
        a.base.flat[1] += 1

    monkeypatch.setattr(Trial, "_compile", lambda trial, folder: stray)
    call = {"n": 4, "a": Data("int32", (4,), layout="strided"), "b": Data("int32", (4,), seed=1)}
    with pytest.raises(Difference, match=r"a\[1\]"):
        Trial("python", COPY, (call,)).run()


def test_overlapping_arrays_share_a_buffer():
    (first, second), buffers = materialise(
        {"a": Data("int64", (5,)), "b": Data("int64", (5,), overlaps=("a", 1))}
    )
    assert list(buffers) == ["a"]
    assert np.shares_memory(first[1:], second[:-1])


def test_programs_whose_result_is_open_are_told_apart():
    source = "def kernel(x):\n    return seen(x * x)\n"
    assert not needs_exact("python", source, [{"x": 3.0}])
    assert needs_exact("python", source, [{"x": 3.0}, {"x": 1e9}])
    with pytest.raises(Undefined):
        needs_exact("python", source, [{"x": 2**40}])
