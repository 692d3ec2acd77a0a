import functools
import json
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

import polyacc
from polyacc import codegen
from polyacc.cache.encoding import canonical, decode, encode
from polyacc.ir import INDEX, Apply, Assign, Checked, Const, Fault, Op, Position, Type, Var, build
from polyacc.options import Options

N = Var("n", INDEX)


def test_values_come_back_with_their_types_and_bits():
    scalars = [None, True, 1, 1.0, -0.0, math.inf, -(2**20_000), "\udc80\0é", b"\xff\0", Type.F16, Op.ADD]
    value = {"list": scalars, N: (frozenset({1}), {"a"}, (), {})}
    found = decode(encode(value))
    assert found == value and list(map(type, found["list"])) == list(map(type, scalars))
    assert math.copysign(1, found["list"][4]) == math.copysign(1, decode(encode(-math.nan))) == -1


def test_deep_and_shared_trees_stay_small():
    deep = functools.reduce(lambda total, _: Apply(Op.ADD, (total, total), INDEX), range(5000), N)
    found = decode(encode(deep))
    assert found.operands[0] is found.operands[1] and canonical(found) == canonical(deep)


def test_keys_see_what_equality_ignores_but_not_identity():
    here, there = Position("a.py", 1), Position("a.py", 2)
    array = build.dense_array("a", Type.F32, [4], bytes(16))
    pairs = [
        (Assign(N, N, position=here), Assign(N, N, position=there)),
        tuple(Checked(N, build.TRUE, Fault("ValueError", text, here)) for text in "ab"),
        (array, replace(array, shape=(N,))),
        (array, replace(array, contents=b"\1" * 16)),
        (1, True),
    ]
    assert all(a == b and canonical(a) != canonical(b) for a, b in pairs)
    one = Const(1, INDEX)
    assert canonical((one, one)) == canonical((one, Const(1, INDEX)))


def test_only_plain_data_goes_in_or_comes_out():
    @dataclass(frozen=True)
    class Foreign:
        pass

    for value in (Foreign(), len, np.ones(2), polyacc.jit(lambda: 0)):
        with pytest.raises(TypeError, match="is not plain data"):
            encode((value,))
    names = ("pathlib:Path", "polyacc.cache.store:Path", "polyacc.api:jit", "polyacc.nothing:X", "tuple:")
    for text in ("", "[]", "7", '[["tuple", 3]]', *(json.dumps([[name]]) for name in names)):
        with pytest.raises(ValueError):
            decode(text.encode())


def test_a_variant_that_was_read_back_gives_the_same_code():
    def scaled_rows(a, totals):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                totals[i] += math.sqrt(a[i, j])

    compiled = polyacc.jit(scaled_rows).compile(np.ones((9, 9)), np.ones(9), arch="sm_80")
    variant = decode(encode(compiled.variant))
    assert canonical(variant) == canonical(compiled.variant)
    assert codegen.generate(variant.program, Options("cuda", "sm_80")).ptx == compiled.ptx
