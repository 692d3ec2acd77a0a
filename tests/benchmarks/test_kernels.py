"""Every benchmark's loops, as polyacc and each peer compute them, against plain Python."""

import dis
import functools

import numpy as np
import pytest

import polyacc
from benchmarks.checking import Reference, WrongResult, outputs_of, require_equal
from benchmarks.kernels import GROUPS, KERNELS
from benchmarks.peers import PEERS, Absent, find_peer
from polyacc.measuring.measurement import footprint

every_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
MEMORY_BOUND = {"atax", "bicg", "mvt", "gemver", "gesummv", "transpose", "softmax", "layer_norm", "dot"}


def tiny(kernel):
    return tuple(min(extent, 11 + 2 * at) for at, extent in enumerate(kernel.extents("mini")))


@functools.cache
def plain(name):
    kernel = KERNELS[name]
    return Reference("plain Python", outputs_of(kernel, kernel.loops, tiny(kernel)))


def test_the_groups_divide_the_kernels():
    assert {name: len(group) for name, group in GROUPS.items()} == {"polybench": 30, "others": 15}
    assert {*GROUPS["polybench"], *GROUPS["others"]} == set(KERNELS)


@every_kernel
@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
def test_polyacc_computes_it(kernel, target):
    # On a GPU the heavy statements of each are parallel. On the CPU, ordered code may be the better choice.
    function = polyacc.jit(kernel.loops, target=target, strict=target != "cpu")
    require_equal(kernel, outputs_of(kernel, function, tiny(kernel)), plain(kernel.name))
    if target != "cpu":
        statements = function.explain(*kernel.arguments(tiny(kernel))).to_dict()["statements"]
        deepest = max(each["depth"] for each in statements)
        assert all(each["parallel_dims"] for each in statements if each["depth"] == deepest)


@every_kernel
@pytest.mark.parametrize(
    "name",
    # The threads of `prange` forbid a fork. Numba runs the loops themselves, and is slow to compile them.
    [
        pytest.param(name, marks=pytest.mark.sampled(9 if name == "numba" else 1))
        for name in PEERS
        if name != "prange"
    ],
)
def test_each_peer_computes_it_and_writes_only_what_the_loops_write(kernel, name):
    try:
        peer = find_peer(name, kernel, "cpu")
    except Absent as reason:
        pytest.skip(str(reason))
    arguments = dict(zip(kernel.parameters, kernel.arguments(tiny(kernel)), strict=True))
    arrays = {name: peer.load(value) for name, value in arguments.items() if isinstance(value, np.ndarray)}
    require_equal(kernel, peer.outputs(peer.run(*(arguments | arrays).values())), plain(kernel.name))
    for read in arrays.keys() - footprint(polyacc.jit(kernel.loops).source, arguments).written:
        assert (peer.fetch(arrays[read]) == arguments[read]).all(), read


def test_prange_is_placed_in_every_kernel_that_has_a_parallel_loop():
    with_prange = pytest.importorskip("benchmarks.peers.with_prange")
    for kernel in KERNELS.values():
        functions = (kernel.loops.__name__, *kernel.loops.__code__.co_names)
        is_placed = not with_prange.PARALLEL_LOOPS.keys().isdisjoint(functions)
        assert is_placed != (kernel.name in {*with_prange.SERIAL, "matmul_f16"}), kernel.name
    placed = with_prange.with_prange(KERNELS["ludcmp"].loops).py_func
    assert [each.argval for each in dis.get_instructions(placed)].count("prange") == 2


def test_the_memory_bound_kernels_have_a_size_that_no_cache_holds():
    assert len(KERNELS) == 45
    assert {name for name, kernel in KERNELS.items() if kernel.is_memory_bound} == MEMORY_BOUND
    assert all(KERNELS[name].least_bytes("huge") >= 512 << 20 for name in MEMORY_BOUND)


@pytest.mark.parametrize("wrong", [1.001, np.nan, np.inf])
def test_one_wrong_element_is_found(wrong):
    got = np.ones((4, 5))
    got[2, 3] = wrong
    with pytest.raises(WrongResult, match=rf"C\[2, 3\] is {wrong}, but 1.0 from numpy"):
        require_equal(KERNELS["gemm"], [got], Reference("numpy", [np.ones((4, 5))]))


def test_a_wrong_shape_is_not_broadcast():
    with pytest.raises(WrongResult, match="shape"):
        require_equal(KERNELS["gemm"], [np.ones(5)], Reference("numpy", [np.ones((4, 5))]))
