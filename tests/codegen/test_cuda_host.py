"""The host program of `cuda`, against a recording stand-in for the device."""

import ctypes
import struct

import pytest

from polyacc import ir
from polyacc.ir import Type, build
from tests.codegen.programs import INDEX_I, N, at, compiled, fault, kernel, launch, less, loop, put, vector

LAUNCH = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.c_void_p,
    *[ctypes.c_uint] * 7,
    ctypes.c_void_p,
    ctypes.c_void_p,
    ctypes.POINTER(ctypes.c_size_t),
)
A, T, U = vector("a"), vector("t"), vector("u")
SHORT, X = ir.Var("short", Type.I16), ir.Var("x", Type.I64)


class StandIn:
    functions, stream = (101, 102), 7

    def __init__(self, status=0, allocations=100, on_launch=lambda parameters: None):
        self.launches, self.memory, self.released, self.reads = [], {}, [], 0
        self._status, self._allocations, self._on_launch = status, allocations, on_launch
        self._callback = LAUNCH(self._launch)
        self.launch_kernel = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _launch(self, function, *arguments):
        *sizes, stream, pointers, extra = arguments
        parameters = b""
        if extra:
            parameters = ctypes.string_at(extra[1], ctypes.c_size_t.from_address(extra[3]).value)
        keys = [extra[0], extra[2], extra[4]] if extra else None
        self.launches.append((function, sizes, stream, pointers, keys, parameters))
        self._on_launch(parameters)
        return self._status

    def allocate(self, size):
        if len(self.memory) == self._allocations:
            raise MemoryError("out of device memory")
        buffer = ctypes.create_string_buffer(b"\xff" * size)
        self.memory[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

    def release(self, address):
        self.released.append(address)

    def read(self, address, size):
        self.reads += 1
        return ctypes.string_at(address, size)

    def write(self, address, data):
        ctypes.memmove(address, data, len(data))

    def launch_error(self, status, kernel):
        return RuntimeError(f"{kernel} gave {status}")

    @property
    def released_everything(self):
        return sorted(self.released) == sorted(self.memory)


def run_on(device, *host, kernels=(), n=4):
    program = ir.Program("p", (A, SHORT, N), host, kernels or (kernel([T]),), (X,))
    return compiled(program, "cuda").run({"a": 0xABC0, "short": -2, "n": n}, device)


def test_a_launch_gives_the_driver_its_geometry_and_packed_parameters():
    device, kernels = (
        StandIn(),
        (kernel([], name="bare"), kernel([SHORT, A, INDEX_I, ir.Var("tail", Type.U8)])),
    )
    tail = put(ir.Var("tail", Type.U8), 9)
    outcome = run_on(
        device, tail, loop(INDEX_I, 1, launch("k", (N, 2, 3), (8, 4, 2))), launch("bare"), kernels=kernels
    )
    (*first, parameters), second = device.launches
    assert first == [102, [4, 2, 3, 8, 4, 2, 0], 7, None, [1, 2, 0]]
    assert struct.unpack("<h6xQqB", parameters) == (-2, 0xABC0, 0, 9)
    assert second == (101, [1, 1, 1, 1, 1, 1, 0], 7, None, None, b"")
    assert (outcome.launches, outcome.max_threads, device.memory, device.reads) == (2, 24 * 64, {}, 0)


def test_a_loop_of_launches_allocates_once_and_bodies_share_memory():
    device = StandIn()
    outcome = run_on(
        device, loop(INDEX_I, 10_000, ir.Allocate(T), launch()), loop(INDEX_I, 1, ir.Allocate(U))
    )
    assert (outcome.launches, len(device.memory), device.reads) == (10_000, 1, 0)
    assert device.released_everything


def test_elements_are_copied_each_way():
    device = StandIn()
    assert run_on(device, ir.Allocate(T), put(at(T, 2), -5), put(X, at(T, 2))).results == {"x": -5}
    assert device.reads == 1


def test_a_failed_launch_stops_the_program_and_releases_its_memory():
    device = StandIn(status=701)
    with pytest.raises(RuntimeError, match="k gave 701"):
        run_on(device, ir.Allocate(T), loop(INDEX_I, 5, launch()))
    assert len(device.launches) == 1 and device.released_everything


def test_a_failed_allocation_stops_the_program_and_releases_its_memory():
    device = StandIn(allocations=1)
    with pytest.raises(MemoryError, match="out of device memory"):
        run_on(device, ir.Allocate(T), ir.Allocate(U), launch())
    assert not device.launches and device.released_everything


def test_the_first_of_two_errors_is_raised():
    device = StandIn(allocations=1)
    device.release = lambda address: 1 / 0
    with pytest.raises(MemoryError):
        run_on(device, ir.Allocate(T), ir.Allocate(U))


def test_a_fault_on_the_host_releases_its_memory():
    device = StandIn()
    assert run_on(device, ir.Allocate(T), ir.Check(less(N, 0), fault())).raised
    assert device.released_everything


def test_the_fault_record_starts_clear_and_is_read_at_the_end():
    records, problem = [], fault("IndexError")

    def set_record(parameters):
        (address,) = struct.unpack("<8xQ", parameters)
        records.append(ctypes.string_at(address, 32))
        device.write(address, struct.pack("<4q", 1, 1, 12, 4))

    device = StandIn(on_launch=set_record)
    faulty = kernel([N], put(X, ir.Subscript(build.const(12), N, False, problem)))
    raised = run_on(device, launch(), kernels=(faulty,)).raised
    assert (raised.fault, raised.subscript, records) == (problem, (12, 4), [bytes(32)])
    assert device.released_everything
