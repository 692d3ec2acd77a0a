"""What generated code and the runtime agree on: records, status codes and function signatures."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from polyacc.ir import Array, Type
from polyacc.ir.operations import MATH_FUNCTIONS

WORD_BYTES = 8


class Signature(NamedTuple):
    """In LLVM's types."""

    result: str
    parameters: tuple[str, ...]
    attributes: str = ""


def _signature(result: str, *parameters: str, attributes: str = "") -> Signature:
    return Signature(result, parameters, attributes)


#: The functions through which a host program reaches its target. Each takes the call and gives a status.
TABLE = {
    "launch": _signature("i32", "ptr"),
    "allocate": _signature("i32", "ptr", "ptr", "i64"),  # where to put the address, bytes
    "release": _signature("i32", "ptr", "ptr"),
    "read": _signature("i32", "ptr", "ptr", "ptr", "i64"),  # host, target, bytes
    "write": _signature("i32", "ptr", "ptr", "ptr", "i64"),  # host, target, bytes
    # Said to touch no array, so that a loop that polls keeps elements in registers.
    "poll": _signature("i32", "ptr", attributes="cold memory(argmem: readwrite, inaccessiblemem: readwrite)"),
}

#: What the runtime defines for generated code.
RUNTIME = {
    "call_python": _signature("i32", "ptr", "i64", "i64", "i64", "i64"),
    "open_threads": _signature("ptr", "ptr"),
    "thread_frame": _signature("ptr", "ptr", "i64"),
    "run_block": _signature("i1", "ptr", "ptr", "i64"),
    "close_threads": _signature("void", "ptr", "ptr"),
    "open_grid": _signature("ptr", "ptr"),
    "run_grid": _signature("void", "ptr", "ptr"),
    "close_grid": _signature("void", "ptr", "ptr"),
    "observe": _signature("i1", "ptr", "i64", "i64", "i64"),
    "observe_access": _signature("i1", "ptr", "i64", "i64", "i1"),
    "begin_copy": _signature("void", "ptr", "ptr", "ptr", "ptr", "i64", "i64", "i64"),
    "await_copies": _signature("void", "ptr", "ptr", "i64"),
}

C_LIBRARY = {
    "aligned_alloc": _signature("ptr", "i64", "i64"),
    "calloc": _signature("ptr", "i64", "i64"),
    "malloc": _signature("ptr", "i64"),
    "free": _signature("void", "ptr"),
    "sched_yield": _signature("i32"),
    "usleep": _signature("i32", "i32"),
    "timespec_get": _signature("i32", "ptr", "i32"),
}

PYTHON_API = {
    "PyErr_CheckSignals": _signature("i32"),
    "PyErr_Clear": _signature("void"),
    "PyErr_Fetch": _signature("void", "ptr", "ptr", "ptr"),
    "PyErr_Restore": _signature("void", "ptr", "ptr", "ptr"),
    "PyEval_RestoreThread": _signature("void", "ptr"),
    "PyEval_SaveThread": _signature("ptr"),
    "PyObject_CallFunction": _signature("ptr", "ptr", "ptr", "..."),
    "PyThread_acquire_lock": _signature("i32", "ptr", "i32"),
    "PyThread_allocate_lock": _signature("ptr"),
    "PyThread_release_lock": _signature("void", "ptr"),
    "PyThread_start_new_thread": _signature("i64", "ptr", "ptr"),
    "Py_DecRef": _signature("void", "ptr"),
}

#: The math functions that LLVM does correctly on every target, and that need no library.
INTRINSIC_MATH = frozenset({"sqrt", "floor", "ceil", "trunc", "rint", "round", "copysign", "fma"})


def math_symbol(function: str, type: str, on_gpu: bool) -> str:
    return f"{'__nv_' if on_gpu else ''}{function}{'f' if type == 'float' else ''}"


def _math_library(on_gpu: bool) -> dict[str, Signature]:
    return {
        math_symbol(function, type, on_gpu): Signature(
            type, (type,) * arity, "nounwind willreturn memory(none)"
        )
        for function, arity in MATH_FUNCTIONS.items()
        if function not in INTRINSIC_MATH
        for type in ("float", "double")
    }


LIBM = _math_library(on_gpu=False)
LIBDEVICE = _math_library(on_gpu=True)

#: Every function that a module may call without defining it. All declarations are made from this.
SIGNATURES = RUNTIME | C_LIBRARY | PYTHON_API | LIBM | LIBDEVICE

# A record is a tuple of names, each of one word. LLVM text reaches a field as `%record->name`.

#: The first fault of a run. `fault` is 0 until there is one.
FAULT = ("fault", "is_subscript", "index", "extent")
GRID = ("grid_x", "grid_y", "grid_z")
BLOCK = ("block_x", "block_y", "block_z")
LAUNCH = ("kernel", *GRID, *BLOCK, "parameters", "parameter_bytes", "dynamic_shared_bytes")

#: One run of a host program.
CALL = (
    *FAULT,
    *TABLE,
    # The entry of each kernel; `cuLaunchKernel` or the thread pool; the CUDA stream.
    *("kernels", "launcher", "stream"),
    # The launch in progress. `stopped` is the status with which a simulated kernel gave up.
    *(*LAUNCH, "stopped"),
    *("launches", "max_threads"),
    # The way back into the interpreter, and the exception that came from it.
    *("handler", "thread_state", "last_poll", "exception_type", "exception", "traceback"),
    # For instrumented kernels: the events, how many there are, and each site's range of offsets.
    *("trace", "traced", "bounds"),
)

#: Room for the registers that a lane gives to a matrix instruction.
FRAGMENT_WORDS = 6

#: A simulated thread that is a coroutine. `offered` and `received` are a shuffle's values, of two words.
THREAD = (
    *("call", "number", "frame", "coroutine", "state", "observed"),
    *("lanes", "partner", "offered", "offered_high", "received", "received_high"),
    *("copies_begun", "copies_landed", "copy_groups"),
    # Two areas, and the offset of the one in use.
    *("fragment_area", *(f"fragment_{word}" for word in range(2 * FRAGMENT_WORDS))),
)

#: A simulated thread's asynchronous copy that has not landed. The site is negative where nothing watches.
COPY = ("destination", "copied_bytes", "group", "landing_site", "landing_offset", "data", "data_high")
COPY_WORDS = len(COPY)
#: With more than this in flight, a thread's oldest copy lands early.
PENDING_COPIES = 128


class Status(IntEnum):
    """Why a host program stopped. A positive status is the CUresult of a launch."""

    FINISHED = 0
    FAULTED = -1
    #: Python code raised, and the call holds the exception.
    RAISED = -2
    NO_MEMORY = -3
    BAD_LAUNCH = -4


class Request(IntEnum):
    """What `call_python` asks of the call's handler. Three words go with each."""

    ALLOCATE = 0
    RELEASE = 1
    READ = 2
    WRITE = 3
    #: A host site ran: its number, an address, and bytes.
    HOST_SITE = 4
    BEGIN_LAUNCH = 5
    DRAIN_TRACE = 6
    #: The launch in progress is cooperative.
    LAUNCH_TOGETHER = 7
    #: An array of LAUNCH records, its length, and the address of how often to run them: 0 if that fails.
    REPLAY = 8


class ThreadState(IntEnum):
    DONE = 0
    READY = 1
    AT_BLOCK_BARRIER = 2
    AT_WARP_BARRIER = 3
    #: The low two bits are those of DONE, which it is as far as its block's turn goes.
    AT_GRID_BARRIER = 4


class Event(IntEnum):
    """The first word of an entry of the trace. A site, a thread and a value follow."""

    #: The value is an offset in bytes, or a mask of lanes with a shuffle's partner in the upper half.
    SITE = 0
    OUT_OF_BOUNDS = 1
    FAULT = 2
    #: The value is the block's number in the grid.
    BLOCK_BEGINS = 3
    #: The thread's warp runs until all its lanes have ended or wait for the block.
    WARP_BEGINS = 4
    #: The value is a mask of lanes of the thread's warp.
    LANES_RELEASED = 5
    BLOCK_RELEASED = 6
    #: The value is the number of the grid's threads.
    GRID_RELEASED = 7


TRACE_EVENTS = 1 << 14
#: `cuMemAlloc`'s, so that the simulator counts the sectors that a GPU would touch.
ALLOCATION_ALIGNMENT = 256
#: The address of the fault record, as a kernel's last parameter.
FAULT_RECORD = Array("fault record#", Type.I64, (), ())


def entry_name(number: int) -> str:
    """Of a kernel on the CPU."""
    return f"kernel.{number}"
