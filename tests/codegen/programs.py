"""Shorthand for writing programs in IR by hand, and for running them on NumPy arrays."""

import ml_dtypes
import numpy as np

from polyacc import ir
from polyacc.codegen import Instrumentation, generate
from polyacc.codegen.ptxas import assemble
from polyacc.ir import Op, Type, build
from polyacc.ir.verify import verify_program
from polyacc.options import Options
from polyacc.runtime.executable import Executable
from polyacc.runtime.outcome import Buffer

THREAD, THREADS, BLOCK, BLOCKS = (ir.Geometry(name, 0) for name in ("thread", "threads", "block", "blocks"))
GLOBAL_THREAD = build.add(build.mul(BLOCK, THREADS), THREAD)
ALL_LANES = ir.Const(0xFFFFFFFF, Type.U32)
N, INDEX_I, INDEX_J = (ir.Var(name, ir.INDEX) for name in "nij")


def line(number):
    return ir.Position("kernel.py", number)


def fault(kind="ValueError", message="no good"):
    return ir.Fault(kind, message, line(1))


def vector(name, type=Type.I64, length=N):
    return build.dense_array(name, type, [length])


def at(array, *indices):
    return ir.Load(array, tuple(map(build.as_expr, indices)))


def put(target, value, number=0):
    return ir.Assign(
        target, build.as_expr(value, target.type), position=line(number) if number else ir.NOWHERE
    )


def loop(counter, stop, *body, start=0, step=1, keep_rolled=False, independent=False):
    return ir.For(counter, *map(build.as_expr, (start, stop, step)), body, keep_rolled, independent)


def less(a, b):
    return build.apply(Op.LT, a, b)


def launch(name="k", grid=1, block=1):
    def triple(size):
        return tuple(map(build.as_expr, size if isinstance(size, tuple) else (size, 1, 1)))

    return ir.Launch(name, triple(grid), triple(block))


def kernel(parameters, *body, name="k", shared=(), max_threads=1024):
    return ir.Kernel(name, "map", tuple(parameters), body, max_threads, tuple(shared))


def ordered(parameters, *body, results=()):
    return ir.Program("p", tuple(parameters), body, (), tuple(results), may_overlap=True)


def launched(parameters, *body, grid=1, block=1, shared=()):
    """A program that launches one kernel once."""
    kernels = (kernel(parameters, *body, shared=shared),)
    return ir.Program("p", tuple(parameters), (launch("k", grid, block),), kernels)


def dtype(type):
    """128-bit integers are 16 bytes of no type."""
    return np.dtype(ml_dtypes.bfloat16 if type is Type.BF16 else "V16" if type.bits == 128 else type.value)


def aligned(values, type=None, offset=0):
    """A copy that starts `offset` bytes past a multiple of 256."""
    if type is not None and type.bits == 128:
        values = np.frombuffer(
            b"".join((int(value) % 2**128).to_bytes(16, "little") for value in values), "V16"
        )
    values = np.asarray(values, type and dtype(type))
    memory = np.zeros(values.nbytes + 256 + offset, np.uint8)
    start = -memory.ctypes.data % 256 + offset
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def numbers(array, type):
    """The elements as Python numbers."""
    if type.bits == 128:
        return [int.from_bytes(item, "little", signed=type.is_signed) for item in array.tolist()]
    return (array.astype(np.float64) if type.is_float else array).tolist()


def compiled(program, target="cpu", instrumentation=Instrumentation.NONE, **options):
    verify_program(program)
    return Executable(generate(program, Options(target, **options), instrumentation))


def call(executable, values, uninitialised=(), device=None):
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    buffers = {
        name: Buffer(np.lib.array_utils.byte_bounds(array)[0], array.nbytes, name not in uninitialised)
        for name, array in arrays.items()
    }
    return executable.run(
        values | {name: array.ctypes.data for name, array in arrays.items()}, device, buffers
    )


def run(program, target="cpu", **values):
    """The target `checked` is the simulator's checked mode."""
    if target == "checked":
        return call(compiled(program, "sim", Instrumentation.CHECKED), values)
    return call(compiled(program, target), values)


def assembled(program, arch="sm_90", **options):
    """The PTX, which ptxas has accepted."""
    verify_program(program)
    ptx = generate(program, Options("cuda", arch, **options)).ptx
    assert set(assemble(ptx, arch)) == {kernel.name for kernel in program.kernels}
    return ptx
