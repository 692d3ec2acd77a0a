import numpy as np
import pytest

from polyacc import CompileError
from tests.frontend_python.helpers import agrees, define, ordered, translate

FIELDS = [("tag", "u1"), ("mass", "f4"), ("at", "f8", 3), ("inner", [("n", ">i2"), ("z", "c16")])]


def particles(count, align=False):
    array = np.zeros(count, np.dtype(FIELDS, align=align))
    values = np.arange(array.size).reshape(array.shape)
    array["tag"], array["mass"], array["inner"]["z"] = values % 3, values + 1, values * 1j
    array["at"] = values[..., None] + [0.0, 0.25, 0.5]
    return array


def test_fields_and_records_are_views():
    kernel = define(
        """
        def kernel(p):
            total = 0.0
            for i in range(len(p)):
                one = p[i]
                one["at"][1] += p["mass"][i] * p[i]["at"][0]
                p[i]["inner"]["n"] = one[0] + 1
                p["inner"]["z"][i] *= 2j
            for one in p[::-2]:
                tag, mass, at, _ = one
                total += mass * at.sum() + tag
            kept = p[0].copy()
            p[0] = p[-1]
            p[-1] = kept
            p[1], p[2] = p[2], p[1]
            p[3] = (9, 0.5, (1, 2, 3), (4, 1j))
            p["mass"][1:] += p["at"][:-1, 2]
            return total, p[p["tag"] > 0]["mass"], p.shape
        """
    )
    agrees(kernel, (particles(5),), (particles(9, align=True)[::2],), (particles(3),))


def test_record_arrays_have_fields_as_attributes():
    kernel = define(
        """
        def kernel(p):
            for i, j in np.ndindex(p.shape):
                p[i, j].mass += p.tag[i, j]
            p[..., 0].tag = 7
            p.mass *= 2
        """
    )
    ours, theirs = (particles((2, 3)).view(np.recarray) for _ in range(2))
    ordered(kernel)(ours)
    kernel(theirs)
    assert ours.tobytes() == theirs.tobytes()


def test_records_as_arguments_and_results():
    kernel = define(
        """
        def kernel(p, one, n):
            made = np.zeros(n, dtype=p.dtype)
            for i in range(n):
                made[i]["mass"] = one["mass"] * i
            made[0] = p[1]
            return made, p, p[1:n], p[2]
        """
    )
    p = particles(5)
    made, same, part, record = agrees(kernel, (p, p[3].copy(), 4))(p, p[3], 4)
    assert same is p
    part["tag"], record["mass"] = 8, -1
    assert (p["tag"].tolist(), p["mass"][2], made["mass"].tolist()) == ([0, 8, 8, 8, 1], -1, [2, 4, 8, 12])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return p['speed']", "no field 'speed'"),
        ("return p[0, 0]", "too many subscripts"),
        ("return p[0]['name']", "field of type <U4"),
        ("p[0] = (1,)", "of 2 fields"),
        ("return p + 1", "structured array"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(CompileError, match=message):
        translate(define(f"def kernel(p):\n    {body}"), np.zeros(2, [("x", "f8"), ("name", "U4")]))
