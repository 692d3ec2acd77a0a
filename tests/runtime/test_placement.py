"""Placement and staging on any view, against the byte addresses worked out one by one."""

import ctypes
import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from polyacc.ir import INDEX, NOWHERE, Array, Assign, Function, Load, Type, Var, build
from polyacc.runtime.memory import SimulatedMemory
from polyacc.runtime.placement import place, usage_of
from polyacc.runtime.staging import Move, Stage, TransferPlan
from polyacc.runtime.views import address_of, aligned_bytes, geometry_key, overlaps_itself

seeded = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def parameter(name, rank):
    shape, strides = (
        [Var(f"{name}.{kind}{axis}", INDEX) for axis in range(rank)] for kind in ("extent", "stride")
    )
    return Array(name, Type.I32, tuple(shape), tuple(strides))


def copying(source, target, *scalars):
    """The usage of a function that reads `source` and writes `target`."""
    read, written = (Load(array, (build.const(0),) * len(array.shape)) for array in (source, target))
    return usage_of(Function("f", NOWHERE, (*scalars, source, target), (Assign(written, read),)))


def placed(a, b, reachable=()):
    return place(copying(parameter("a", a.ndim), parameter("b", b.ndim)), {}, {"a": a, "b": b}, reachable)


def strides_of(name, view, placement):
    return tuple(placement.values[f"{name}.stride{axis}"] for axis in range(view.ndim))


def starts(view):
    return [address_of(view) + int(np.dot(index, view.strides)) for index in np.ndindex(view.shape)]


def bytes_of(view):
    return [start + offset for start in starts(view) for offset in range(view.itemsize)]


@st.composite
def view_pairs(draw):
    """Two views of one block, with any offsets, strides and byte order."""
    block = aligned_bytes(1024)
    block[:] = np.random.default_rng(0).integers(0, 256, block.size)
    grain, dtype = draw(st.sampled_from([1, 4, 4, 5, 8])), draw(st.sampled_from(["<i4", "<i4", ">i4"]))
    views = []
    for _ in range(2):
        shape = draw(st.lists(st.integers(0, 4), max_size=3))
        strides = [grain * draw(st.integers(-6, 6)) for _ in shape]
        views.append(np.ndarray(shape, dtype, block, 480 + grain * draw(st.integers(0, 8)), strides))
    return block, *views


def test_the_address_is_numpys():
    for view in (np.zeros(3), np.zeros((4, 5))[::-1, 2:], np.zeros(()), np.zeros(8, np.uint8)[3:]):
        assert address_of(view) == view.ctypes.data


@seeded
@given(view_pairs())
def test_overlap_is_found_exactly(views):
    _, a, b = views
    assert overlaps_itself(b) == (len(set(bytes_of(b))) < len(bytes_of(b)))
    try:
        placement = placed(a, b)
    except ValueError:
        assert overlaps_itself(b) or set(bytes_of(a)) & set(bytes_of(b))
        return
    shared = set(bytes_of(a)) & set(bytes_of(b)) and not (a.shape == b.shape and starts(a) == starts(b))
    assert bool(placement.overlap) == bool(shared or overlaps_itself(b))


@seeded
@given(view_pairs(), st.booleans())
def test_staged_arrays_behave_as_the_arguments_would(views, on_host):
    block, a, b = views
    try:
        placement = placed(a, b, ("a", "b") if on_host else ())
    except ValueError:
        assume(False)
    twin = block.copy()
    twin_a, twin_b = (
        np.ndarray(v.shape, v.dtype, twin, address_of(v) - address_of(block), v.strides) for v in (a, b)
    )
    moves = (Move(p, True, tuple(slot for slot in p.slots if slot.name == "b")) for p in placement.packings)
    stage = Stage({"a": a, "b": b}, None if on_host else SimulatedMemory())
    stage.load(TransferPlan(placement.in_place, (), tuple(moves), {}), {}, None)

    def element(name, view, index):
        address = stage.addresses[name] + 4 * int(np.dot(index, strides_of(name, view, placement)))
        assert address % 4 == 0
        return ctypes.c_int32.from_address(address)

    for count, index in enumerate(np.ndindex(b.shape)):
        element("b", b, index).value = twin_b[index] = count
    assert [element("a", a, index).value for index in np.ndindex(a.shape)] == list(twin_a.flat)
    stage.commit()
    assert (block == twin).all()


def test_calls_with_one_key_have_one_placement():
    block, seen = np.zeros(64, np.int32), {}
    slices = [slice(start, start + 4 * step, step) for start in range(0, 16, 2) for step in (1, 2)]
    for a, b in itertools.product([block[part] for part in slices], repeat=2):
        assert seen.setdefault(tuple(geometry_key([a, b])), placed(a, b)) == placed(a, b)
    assert len(seen) < len(slices) ** 2 / 2


def test_interleaved_views_and_fields_do_not_overlap():
    line, records = np.zeros(1000, np.int32), np.zeros(1000, "i4, i4")
    assert placed(line[::2], line[1::2]).overlap is None
    assert placed(records["f0"], records["f1"]).overlap is None


def test_the_same_view_shares_one_buffer():
    a = np.zeros((4, 5), np.int32)
    placement = placed(a, a[:])
    assert (placement.same, placement.overlap, len(placement.packings)) == ({"b": "a"}, None, 1)


@pytest.mark.parametrize(
    ("make", "strides", "elements", "verbatim"),
    [
        (lambda a: a, (6, 1), 24, True),
        (np.asfortranarray, (1, 4), 24, True),
        (lambda a: a.T[::2], (1, 3), 12, False),
        (lambda a: a[::-1], (6, 1), 24, False),
        (lambda a: a[:, :1], (1, 1), 4, False),
        (lambda a: a.astype(">i4"), (6, 1), 24, False),
        (lambda a: np.broadcast_to(a[0], (10**9, 6)), (0, 1), 6, True),
        (lambda a: sliding_window_view(a.ravel(), 10), (1, 1), 24, False),
    ],
)
def test_packing_keeps_the_order_of_axes_and_repeats_nothing(make, strides, elements, verbatim):
    a = make(np.zeros((4, 6), np.int32))
    placement = placed(a, np.zeros(1, np.int32))
    assert strides_of("a", a, placement) == strides
    assert (placement.packings[0].size, placement.packings[0].verbatim) == (4 * elements, verbatim)


def test_a_declared_layout_is_imposed():
    n = Var("n", INDEX)
    usage = copying(Array("a", Type.I32, (n, n), (n, build.const(1))), parameter("b", 0), n)
    matrix, out = np.zeros((3, 3), np.int32), np.zeros((), np.int32)
    assert place(usage, {"n": 3}, {"a": matrix, "b": out}, "ab").in_place == ("a", "b")
    (packing,) = place(usage, {"n": 3}, {"a": matrix.T, "b": out}, "ab").packings
    assert (packing.slots[0].strides, packing.verbatim) == ((3, 1), False)


def test_elements_that_overlap_in_part_and_need_packing_are_refused():
    block = aligned_bytes(64)
    with pytest.raises(ValueError, match="`a` and `b` overlap in part"):
        placed(block[:32].view(np.int32), block[1:33].view(np.int32), "ab")
