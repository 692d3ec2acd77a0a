"""The model's dependences, against those found by running the loops."""

import itertools

import islpy as isl
import numpy as np
import pytest

from polyacc.model.context import DIM, PARAM, budget
from tests.frontend_python.helpers import define
from tests.middle_end import scheduled_region

INSTANCES = list(itertools.product(range(5), range(4)))


def modelled(statement):
    source = f"def kernel(a):\n    for i in range(5):\n        for j in range(4):\n            {statement}\n"
    found = set()
    for dependence in scheduled_region(define(source), np.zeros(200)).region.dependences:

        def note(point, kind=dependence.kind.value):
            values = [point.get_coordinate_val(DIM, at).to_python() for at in range(4)]
            found.add((kind, tuple(values[:2]), tuple(values[2:])))

        with budget():
            pairs = dependence.relation.wrap().flatten()
            isl.Set.foreach_point(pairs.project_out(PARAM, 0, pairs.dim(PARAM)), note)
    return found


def meetings(kind, first, second):
    return {
        (kind, early, late)
        for early, late in itertools.combinations(INSTANCES, 2)
        if eval(first, dict(zip("ij", early, strict=True)))
        == eval(second, dict(zip("ij", late, strict=True)))
    }


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("i + j", "i + j + 1"),
        ("2 * i + 1", "2 * j"),
        ("(i + j) % 3", "j // 2"),
        ("min(i, j)", "abs(i - j)"),
        ("20 * i + j + 20", "20 * i + 3 - j"),
        ("i if j > 1 else j", "(i + 4 * j) & 7"),
    ],
)
def test_dependences_are_exact(written, read):
    expected = meetings("flow", written, read) | meetings("false", read, written)
    assert modelled(f"a[{written}] = a[{read}] / 3") == expected | meetings("false", written, written)


def test_like_updates_are_reduction_dependences():
    assert modelled("a[i + j] += 1.0") == meetings("reduction", "i + j", "i + j")


def test_a_subscript_that_is_not_affine_is_covered():
    assert modelled("a[i * j] = a[199]") >= meetings("false", "i * j", "i * j")
