from pathlib import Path

import numpy as np
import pytest

import polyacc
from polyacc.dispatch.verification import first_difference, tolerance_for
from tests.corpus.reading import read_case

CASES = sorted(path for path in Path(__file__).parent.glob("cases/*/*") if path.suffix in (".py", ".c"))
RAISED_ALIKE = (IndexError, ZeroDivisionError, ValueError, OverflowError, AssertionError)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("references")


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
@pytest.mark.parametrize("path", CASES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_case(path, target, scratch):
    case = read_case(path, scratch)
    try:
        function = case.compile(target=target, exact=case.exact)
        for args, twins in zip(case.arguments(), case.arguments(), strict=True):
            assert_same_effects(case, function, args, twins)
    except polyacc.CompileError as error:
        if case.expect != "correct-or-refused":
            raise
        assert f"{path.name}:{error.diagnostics[0].position.line}" in str(error)
    if case.expect == "parallel" and target != "cpu":
        assert_parallel(function, case.arguments()[0], target)


def assert_same_effects(case, function, args, twins):
    untouched = [whole(twin).tobytes() if isinstance(twin, np.ndarray) else None for twin in twins]
    try:
        with np.errstate(all="ignore"):
            want = case.reference(*twins)
    except RAISED_ALIKE as error:
        with pytest.raises(type(error)):
            function(*args)
        return
    tolerance = 0.0 if case.exact else tolerance_for([*twins, want])
    assert first_difference("the result", function(*args), want, tolerance) is None
    for at, before in enumerate(untouched):
        if before is not None:
            got, want = whole(args[at]), whole(twins[at])
            allowed = tolerance * (want.tobytes() != before)
            assert first_difference(f"argument {at}", got, want, allowed) is None


def assert_parallel(function, args, target):
    statements = function.explain(*args).to_dict()["statements"]
    deepest = max(statement["depth"] for statement in statements)
    assert [s["line"] for s in statements if s["depth"] == deepest and not s["parallel_dims"]] == []
    profile = function.profile(*args)
    assert profile.target == target
    assert profile.launches > 0
    assert target != "sim" or profile.max_threads >= 32


def whole(view):
    """The array that owns a view's memory, in which a write to a gap shows."""
    chain = [view]
    while getattr(chain[-1], "base", None) is not None:
        chain.append(chain[-1].base)
    return [link for link in chain if isinstance(link, np.ndarray)][-1]
