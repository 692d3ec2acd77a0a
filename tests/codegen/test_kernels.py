"""Kernels on the CPU and the simulator, and their PTX."""

import functools
import re

import numpy as np
import pytest

from polyacc import ir
from polyacc.codegen import generate
from polyacc.codegen.ptxas import AssemblyError, assemble
from polyacc.ir import Op, Type, build
from polyacc.ir.verify import InvalidIR
from polyacc.options import Options
from polyacc.runtime.outcome import KernelError
from tests.codegen.programs import (
    ALL_LANES,
    BLOCK,
    GLOBAL_THREAD,
    INDEX_I,
    THREAD,
    N,
    aligned,
    assembled,
    at,
    fault,
    kernel,
    launch,
    launched,
    less,
    loop,
    numbers,
    put,
    run,
    vector,
)

A, B, X = vector("a"), vector("b"), ir.Var("x", Type.I64)
every_type = pytest.mark.parametrize("type", Type, ids=str)


def gpu_code(program):
    return generate(program, Options("cuda"))


@pytest.mark.parametrize(
    ("target", "block"), [("cpu", (1, 1, 1)), ("sim", (5, 3, 4)), ("checked", (5, 3, 4))]
)
def test_every_thread_of_the_grid_runs_once(target, block):
    grid, number = (37, 3, 2), build.const(0)
    for place, size in (("block", "blocks"), ("thread", "threads")):
        for axis in range(3):
            number = build.add(build.mul(number, ir.Geometry(size, axis)), ir.Geometry(place, axis))
    program = launched([A], ir.Update(at(A, number), Op.ADD, number), grid=grid, block=block)
    a = np.zeros(np.prod(grid + block), np.int64)
    assert run(program, target, a=a).max_threads == len(a)
    assert a.tolist() == list(range(len(a)))
    assert "%tid.z" in assembled(program)


@pytest.mark.parametrize(
    ("grid", "block"),
    [
        (0, 1),
        (-1, 1),
        (2**31, 1),
        (2**32 + 1, 1),
        ((1, 65536, 1), 1),
        (1, 0),
        (1, 257),
        (1, (1, 1, 65)),
        (1, (32, 9, 1)),
    ],
)
def test_a_launch_past_the_limits_is_refused(grid, block):
    program = ir.Program("p", (), (launch("k", grid, block),), (kernel([], max_threads=256),))
    with pytest.raises(KernelError, match=r"kernel k: a launch with grid .* is outside the limits"):
        run(program, "sim")


def test_scalar_parameters_keep_their_types():
    scalars = [ir.Var(f"s{place}", type) for place, type in enumerate([*Type, *reversed(Type)])]
    out = vector("out", Type.F64)
    program = launched(
        [*scalars, out], *(put(at(out, i), build.cast(s, Type.F64)) for i, s in enumerate(scalars))
    )
    values = {s.name: -2.5 if s.type.is_float else s.type.min or s.type.max for s in scalars}
    for target in ("cpu", "sim"):
        got = np.zeros(len(scalars))
        run(program, target, out=got, **values)
        assert got.tolist() == list(map(float, values.values()))
    declared = re.findall(r"\.param (?:\.align (\d+) \.b8|\.[usbf](\d+))", assembled(program))
    assert [int(size or int(bits) // 8) for size, bits in declared] == [s.type.size for s in scalars] + [8]


def test_noalias_is_left_off_arrays_that_threads_exchange():
    def unaliased(*body, may_overlap=False):
        program = ir.Program("p", (A, B), (launch(),), (kernel([A, B], *body),), may_overlap=may_overlap)
        header = re.search(r"define ptx_kernel .*", gpu_code(program).device_llvm)[0]
        return re.findall(r"noalias[^%]*%(\w+)", header)

    copy = put(at(B, THREAD), at(A, THREAD))
    assert unaliased(copy) == ["a", "b"]
    assert unaliased(copy, may_overlap=True) == []
    assert unaliased(copy, ir.Barrier()) == unaliased(copy, ir.Barrier(ALL_LANES)) == ["a"]
    assert unaliased(ir.Update(at(B, 0), Op.ADD, at(A, 0), atomic=True)) == ["a"]


def test_a_value_is_read_again_after_a_barrier():
    publish = ir.If(less(THREAD, 1), (put(at(A, 0), 7),))
    after = put(at(B, THREAD), build.add(X, at(A, 0)))
    a, b = np.array([100]), np.zeros(64, np.int64)
    run(
        launched([A, B], put(X, at(A, 0)), ir.Barrier(), publish, ir.Barrier(), after, block=64),
        "sim",
        a=a,
        b=b,
    )
    assert set(b) == {107}


@every_type
def test_shuffles_packs_and_private_and_shared_arrays(type):
    width = 16 // type.size
    data, tile, own = (
        vector(name, type, length) for name, length in (("a", N), ("tile", 32 * width), ("own", width))
    )
    parts = tuple(ir.Var(f"part{place}", type) for place in range(width))
    first = build.mul(THREAD, width)
    program = launched(
        [data],
        ir.LoadPack(parts, at(data, first)),
        *(ir.Shuffle(part, part, build.const(5), ALL_LANES) for part in parts),
        ir.Allocate(own),
        ir.StorePack(at(own, 0), parts),
        loop(INDEX_I, width, put(at(tile, build.add(first, INDEX_I)), at(own, INDEX_I)), keep_rolled=True),
        ir.Barrier(ALL_LANES),
        ir.LoadPack(parts, at(tile, build.mul(build.apply(Op.XOR, THREAD, 16), width))),
        ir.StorePack(at(data, first), parts),
        block=32,
        shared=[vector("odd", Type.I8, 3), tile],
    )
    a = aligned(
        [
            i % 251 if type.is_float else type.wrap(i * 0x9E3779B97F4A7C15F39CC0605CEDC835)
            for i in range(32 * width)
        ],
        type,
    )
    wanted = a.reshape(32, width)[np.arange(32) ^ 21].tobytes()
    run(program, "checked", a=a)
    assert a.tobytes() == wanted
    ptx = assembled(program, "sm_80")
    assert type.bits == 128 or len(re.findall(r"ld\.global", ptx)) == len(re.findall(r"st\.global", ptx)) == 1


def test_is_aligned():
    a = aligned(np.zeros(6, np.int64), offset=8)
    program = launched([A], put(at(A, THREAD), build.cast(ir.IsAligned(A, (THREAD,), 16), Type.I64)), block=6)
    run(program, "sim", a=a)
    assert a.tolist() == [0, 1] * 3
    assembled(program)


def test_an_array_that_is_only_read_goes_through_the_read_only_cache():
    copy = ir.If(ir.IsAligned(A, (THREAD,), 16), (put(at(B, THREAD), at(A, THREAD)),))
    assert "ld.global.nc" in assembled(launched([A, B], copy))


def test_128_bit_elements_are_accessed_in_halves():
    wide = vector("a", Type.I128)
    ptx = assembled(launched([wide], put(at(wide, 0), at(wide, 1))))
    assert re.findall(r"(?:ld|st)\.global(?:\.nc)?(\S+)", ptx) == [".b64"] * 4


def atomic_operations(type):
    """Each with an operand, so chosen that the order of the updates does not matter, and its result."""
    if type is Type.BOOL:
        return [(Op.OR, 1, 0, 1), (Op.AND, 0, 1, 0), (Op.XOR, 1, 0, 1)]
    common = [(Op.ADD, 1, 0, 101), (Op.SUB, 1, 120, 19), (Op.MIN, 3, 9, 3), (Op.MAX, 3, 1, 3)]
    if type.is_float:
        return [*common, (Op.MUL, -1, 5, -5), (Op.MAXIMUM, 3, 1, 3), (Op.FMIN, -3, 1, -3)]
    extremes = [(Op.MIN, type.min, type.max, type.min), (Op.MAX, type.max, type.min, type.max)]
    bitwise = [(Op.OR, 6, 1, 7), (Op.AND, 6, 3, 2), (Op.XOR, 6, 3, 5)]
    return [
        *common,
        *extremes,
        *bitwise,
        (Op.MUL, 3, 1, type.wrap(3**101)),
        (Op.ADD, type.max, 0, type.wrap(101 * type.max)),
    ]


@every_type
def test_atomic_updates(type):
    data, cases = vector("a", type), atomic_operations(type)
    updates = [
        ir.Update(at(data, i), op, build.const(value, type), atomic=True)
        for i, (op, value, _, _) in enumerate(cases)
    ]
    program = launched([data], *updates, grid=101)
    a = aligned([initial for _, _, initial, _ in cases], type, offset=8)
    run(program, "sim", a=a)
    assert numbers(a, type) == [result for *_, result in cases]
    assembled(program, "sm_80")
    assembled(launched([], *updates, shared=[vector("a", type, len(cases))]))


@pytest.mark.parametrize(
    ("stored", "working"),
    [(Type.I8, Type.I64), (Type.I64,) * 2, (Type.F32, Type.F64), (Type.I128,) * 2],
    ids=str,
)
def test_no_update_is_lost_under_contention(stored, working):
    data = vector("a", stored)
    update = ir.Update(
        at(data, build.apply(Op.AND, INDEX_I, 1)), Op.ADD, build.const(1, working), atomic=True
    )
    a = aligned([0, 0], stored)
    run(launched([data], loop(INDEX_I, 2 * 999, update), grid=501), "cpu", a=a)
    assert numbers(a, stored) == [501 * 999 if stored.is_float else stored.wrap(501 * 999)] * 2


def test_a_float32_atomic_add_keeps_subnormals():
    data = vector("a", Type.F32)
    program = launched([data], ir.Update(at(data, 0), Op.ADD, at(data, 1), atomic=True), block=4)
    a = np.array([0, 2.0**-149], np.float32)
    run(program, "sim", a=a)
    assert a[0] == 2.0**-147
    ptx = assembled(program)
    assert (
        re.search(r"(atom|red)\S*\.add\.f32", ptx)
        and ".cas." in ptx
        and f"0f{np.float32(2.0**-101).view('u4'):08X}" in ptx
    )
    assert ".cas." not in assembled(program, ftz=True)


@pytest.mark.parametrize("target", ["cpu", "sim", "checked"])
def test_a_fault_in_a_kernel_stops_later_kernels_and_the_host(target):
    problem = fault("IndexError")
    gather = kernel([A, N], put(X, ir.Subscript(at(A, BLOCK), N, True, problem)), name="gather")
    host = (launch("gather", 3), launch(), put(X, at(A, 0)), put(at(B, 1), 1))
    program = ir.Program("p", (A, B, N), host, (gather, kernel([B], put(at(B, 0), 1))))
    b = np.zeros(2, np.int64)
    raised = run(program, target, a=np.array([0, -9, 2]), b=b, n=3).raised
    assert (raised.fault, raised.subscript, b.tolist()) == (problem, (-9, 3), [0, 0])
    assert run(program, target, a=np.array([0, -3, 2]), b=b, n=3).raised is None
    assert b.tolist() == [1, 1]
    assert [len(kernel.layout.offsets) for kernel in gpu_code(program).kernels] == [3, 2]
    assembled(program)


def test_the_first_fault_wins_and_ended_threads_release_barriers():
    first, second = fault(message="first"), fault(message="second")
    body = (ir.Check(less(4, THREAD), first), ir.Barrier(), ir.Shuffle(X, THREAD, build.const(1), ALL_LANES))
    a = np.zeros(64, np.int64)
    program = launched(
        [A], ir.Barrier(), *body, put(at(A, THREAD), 1), ir.Check(build.FALSE, second), block=64
    )
    assert run(program, "sim", a=a).raised.fault == first
    assert a.tolist() == [0] * 5 + [1] * 59


def test_a_register_tile_stays_in_registers_and_its_loop_stays_rolled():
    data = vector("a", Type.F32)
    sums = [ir.Var(f"sum{place}", Type.F32) for place in range(64)]

    def element(place):
        return at(data, build.add(build.mul(INDEX_I, 16), GLOBAL_THREAD, place))

    products = [ir.Update(sums[i], Op.ADD, build.mul(element(i // 8), element(8 + i % 8))) for i in range(64)]
    store = put(at(data, GLOBAL_THREAD), functools.reduce(build.add, sums))
    body = [*(put(total, 0) for total in sums), loop(INDEX_I, 4, *products, keep_rolled=True), store]
    tile = vector("tile", Type.F32, 100)
    exchange = (put(at(tile, THREAD), sums[0]), ir.Barrier(), put(at(data, 0), at(tile, 0)))
    program = ir.Program(
        "p", (data,), (launch(),), (kernel([data], *body, *exchange, shared=[tile], max_threads=256),)
    )
    ptx = assembled(program)
    assert ptx.count("fma.rn.f32") == 64 and '"nounroll"' in ptx and ".maxntid 256" in ptx
    used = assemble(ptx, "sm_90")["k"]
    assert (used.stack_bytes, used.spill_bytes, used.shared_bytes) == (0, 0, 400) and used.registers > 64


def test_ptxas_reports_stack_and_refusals():
    own = vector("own", length=500)
    program = launched([A], ir.Allocate(own), put(at(own, at(A, 0)), 1), put(at(A, 0), at(own, at(A, 1))))
    assert assemble(assembled(program), "sm_90")["k"].stack_bytes >= 4000
    with pytest.raises(AssemblyError, match="error"):
        assemble(assembled(program).replace("ret;", "nonsense;"), "sm_90")


def test_too_much_private_memory_is_refused():
    with pytest.raises(InvalidIR, match="private memory"):
        generate(launched([], ir.Allocate(vector("own", length=10**7))), Options("cpu"))
