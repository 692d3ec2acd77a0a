"""Arrays of every layout, and arrays that share memory."""

import mmap
import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import polyacc
from polyacc import PerformanceWarning
from tests.api.kernels import add_rows, scale, shift

#: Each makes an 11 by 7 view of 2000 bytes.
WRITABLE = {
    "dense": lambda raw: np.ndarray((11, 7), np.int32, raw),
    "fortran": lambda raw: np.ndarray((11, 7), np.int32, raw, order="F"),
    "strided": lambda raw: np.ndarray((22, 21), np.int32, raw)[::2, ::3],
    "reversed": lambda raw: np.ndarray((11, 14), np.int32, raw)[::-1, ::-2],
    "misaligned": lambda raw: np.ndarray((11, 7), np.int32, raw, offset=1),
    "swapped": lambda raw: np.ndarray((11, 7), ">i4", raw),
    "field": lambda raw: np.ndarray((11, 7), "u1, i4", raw)["f1"],
}
READABLE = {
    **WRITABLE,
    "broadcast": lambda raw: np.broadcast_to(np.ndarray(7, np.int32, raw), (11, 7)),
    "windows": lambda raw: sliding_window_view(np.ndarray(17, np.int32, raw), 7),
    "read-only": lambda raw: np.ndarray((11, 7), np.int32, raw.tobytes()),
}


def random_bytes():
    return np.random.default_rng(0).integers(0, 50, 2000, np.uint8)


def assert_same_bytes(function, views_of):
    """Also those between the elements."""
    got, want = random_bytes(), random_bytes()
    function(*views_of(got))
    function.py_func(*views_of(want))
    assert np.array_equal(got, want)


def test_every_layout_runs_in_parallel_and_leaves_its_gaps(target):
    function = polyacc.jit(add_rows, target=target, strict=True)
    for make in READABLE.values():
        assert_same_bytes(function, lambda raw, make=make: (make(random_bytes()), WRITABLE["dense"](raw)))
    for make in WRITABLE.values():
        assert_same_bytes(function, lambda raw, make=make: (WRITABLE["dense"](random_bytes()), make(raw)))


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
def test_empty_and_single_arrays(check):
    function = add_rows
    for shape in [(5, 5), (0, 5), (5, 0), (1, 1), (1, 5), (5, 1)]:
        function = check(function, np.ones(shape), np.ones(shape[::-1]).T)


def test_a_read_only_output_is_refused_by_name(target):
    function, out = polyacc.jit(scale, target=target), np.zeros(64)
    function(0.0, np.ones(64), out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="`out`, which is read-only"):
        function(2.0, np.ones(64), out)
    assert not out.any()


def test_the_same_view_and_interleaved_views_stay_parallel(target):
    function = polyacc.jit(scale, target=target, strict=True)
    assert_same_bytes(function, lambda raw: (3, raw, raw[:]))
    assert_same_bytes(function, lambda raw: (3, raw[::2], raw[1::2]))
    assert_same_bytes(function, lambda raw: (3, raw[:1000], raw[1000:]))


def test_a_result_may_land_in_memory_that_is_read_through_a_read_only_view(target):
    def views(raw):
        source = raw[:]
        source.flags.writeable = False
        return 3, source, raw

    assert_same_bytes(polyacc.jit(scale, target=target), views)


@pytest.mark.parametrize(
    "line",
    [
        lambda raw: raw.view(np.int64),
        lambda raw: raw[1:-7].view(np.int64),
        lambda raw: raw.view(">i8"),
        lambda raw: raw[:1800].view("u1, i8")["f1"],
    ],
    ids=["plain", "misaligned", "swapped", "field"],
)
def test_overlap_runs_in_order(target, line):
    function = polyacc.jit(shift, target=target)
    with warnings.catch_warnings(record=True) as caught, np.errstate(over="ignore"):
        warnings.simplefilter("always")
        assert_same_bytes(function, lambda raw: (line(raw)[:-3], line(raw)[3:]))
        assert_same_bytes(function, lambda raw: (line(raw)[3:], line(raw)[:-3]))
        assert_same_bytes(function, lambda raw: (line(raw)[::-1], line(raw)))
    assert [str(warning.message) for warning in caught] == [
        "shift() runs in order on one CPU core: `source` and `target` share memory, and `target` is written"
    ]


def test_views_of_different_widths_may_overlap(target):
    with pytest.warns(PerformanceWarning, match="share memory"):
        assert_same_bytes(polyacc.jit(shift, target=target), lambda raw: (raw[:500], raw.view(np.int32)))


def test_overlap_is_noticed_between_calls_of_the_same_shapes(target):
    function = polyacc.jit(shift, target=target, strict=True)
    line = np.ones(400, np.int64)
    function(line[:100], line[200:300])
    with pytest.raises(PerformanceWarning, match="share memory"):
        function(line[:100], line[98:198])


def test_an_output_that_overlaps_itself_runs_in_order(target):
    def views(raw):
        return np.ones((11, 7), np.int32), as_strided(raw.view(np.int32), (11, 7), (4, 4))

    with pytest.warns(PerformanceWarning, match="`out` is written, and some of its elements share memory"):
        assert_same_bytes(polyacc.jit(add_rows, target=target), views)


def test_only_what_is_needed_is_copied():
    def blend(unused, x, total, out):
        for i in range(len(out)):
            total[i] += x[i]
            out[i] = x[i]

    function, make = polyacc.jit(blend, target="sim"), lambda size=100: np.ones(size)
    assert function.profile(make(), make(), make(), make()).transfer_bytes == 800 * (1 + 2 + 1)
    assert function.profile(make(), make(9000)[::90], make(), make()).transfer_bytes == 800 * (1 + 2 + 1)


def test_an_output_that_is_written_in_part_keeps_the_rest(target):
    def prefix(n, out):
        for i in range(n):
            out[i] = 1

    function = polyacc.jit(prefix, target=target)
    for count in (2000, 1999, 2000, 64):
        assert_same_bytes(function, lambda raw, count=count: (count, raw))


def test_offsets_beyond_32_bits():
    def mark(start, a):
        for i in range(start, len(a)):
            a[i] = i % 251

    try:
        # Pages that are never touched cost nothing.
        huge = np.frombuffer(mmap.mmap(-1, 2**32 + 1000), np.uint8)
    except OSError:
        pytest.skip("no address space")
    function = polyacc.jit(mark, target="cpu", strict=True)
    function(900, huge[:1000])
    function(2**32 - 100, huge)
    assert (huge[2**32 - 100 :] == np.arange(2**32 - 100, 2**32 + 1000) % 251).all()
    function(0, huge[:: 2**26])
    assert (huge[:: 2**26] == np.arange(65)).all()
    assert not huge[1:900].any()
