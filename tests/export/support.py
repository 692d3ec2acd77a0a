"""Builds exported C, and runs it on a stand-in driver that hands each launch to the simulator."""

import ctypes
import functools
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from polyacc import codegen, ir
from polyacc.cli import main
from polyacc.cli.reference import find_compiler
from polyacc.ir import Op, build
from polyacc.runtime.executable import Executable
from tests.codegen.programs import dtype, numbers

needs_a_compiler = pytest.mark.skipif(not find_compiler(), reason="there is no C compiler")
STRICT = ("-O1", "-Wall", "-Wextra", "-Werror")

_ON_LAUNCH = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.c_char_p,
    ctypes.c_char_p,
    ctypes.POINTER(ctypes.c_uint),
    ctypes.POINTER(ctypes.c_void_p),
)
_LAUNCH_FAILED = 719
_SIZES = [ir.Var(f"size {at}#", ir.INDEX) for at in range(6)]
_WHICH = ir.Var("kernel#", ir.INDEX)
#: In place of aborting, which would end the tests.
_REPORT = '-DPOLYACC_ON_ERROR(message)=fprintf(stderr, "error: %s\\n", message)'


def cc(*arguments):
    done = subprocess.run(
        [*find_compiler(), *map(str, arguments)], capture_output=True, text=True, check=False
    )
    assert not done.returncode, done.stderr


def library(path, *arguments):
    cc("-shared", "-fPIC", *arguments, "-o", path, "-lm", "-ldl", "-lpthread")
    return ctypes.CDLL(str(path))


def call(function, *arguments, result=None):
    """Arrays go by address, and NumPy scalars as their own types."""

    def converted(value):
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        return np.ctypeslib.as_ctypes_type(value.dtype)(value) if isinstance(value, np.generic) else value

    function.restype = result
    return function(*map(converted, arguments))


class Workbench:
    def __init__(self, folder):
        self.folder, self.launches, self.errors = folder, [], []
        self._programs = {}
        self._driver_path = folder / "driver.so"
        self._driver = library(self._driver_path, Path(__file__).with_name("stand_in.c"))
        self._handler = _ON_LAUNCH(self._on_launch)
        ctypes.c_void_p.in_dll(self._driver, "on_launch").value = ctypes.cast(
            self._handler, ctypes.c_void_p
        ).value

    def export(self, path, *options):
        """The folder with the files."""
        generate, out = (
            codegen.generate,
            self.folder / f"{Path(path).stem}.{len(list(self.folder.iterdir()))}",
        )

        def recording(program, chosen):
            code = generate(program, chosen)
            self._programs[code.ptx] = program, chosen, code
            return code

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(codegen, "generate", recording)
            assert main(["export", str(path), "-o", str(out), "--traceback", *map(str, options)]) == 0
        return out

    def build(self, out, *more):
        driver = f'-DPOLYACC_DRIVER="{self._driver_path}"'
        return library(out / "exported.so", *STRICT, driver, _REPORT, *out.glob("*.c"), *more)

    def run(self, function, *arguments, result=None, failing="", successes=0):
        """Also checks that the call leaves nothing behind."""
        self.launches.clear()
        (ctypes.c_char * 64).in_dll(self._driver, "failing").value = failing.encode()
        self._number("successes").value = successes
        self._number("bytes_in", ctypes.c_long).value = self._number("bytes_out", ctypes.c_long).value = 0
        returned = call(function, *arguments, result=result)
        if self.errors:
            raise self.errors.pop()
        assert self._number("live_blocks").value == self._number("contexts").value == 0
        return returned

    @property
    def bytes_moved(self):
        return tuple(self._number(name, ctypes.c_long).value for name in ("bytes_in", "bytes_out"))

    def _number(self, name, type=ctypes.c_int):
        return type.in_dll(self._driver, name)

    def _on_launch(self, ptx, name, sizes, parameters):
        try:
            self._simulate(ptx.decode(), name.decode(), sizes[:8], parameters)
        except Exception as error:
            self.errors.append(error)
            return _LAUNCH_FAILED
        return 0

    def _simulate(self, ptx, name, sizes, parameters):
        program, options, code = self._programs[ptx]
        number, kernel = next((at, each) for at, each in enumerate(code.kernels) if each.name == name)
        assert sizes[6:] == [kernel.dynamic_shared_bytes, kernel.is_cooperative]
        self.launches.append(program.kernels[number].strategy)
        executable = _launcher(program, options)
        values = {item.name: 0 for item in executable.code.parameters} | {_WHICH.name: number}
        values |= {size.name: value for size, value in zip(_SIZES, sizes, strict=False)}
        for at, item in enumerate(kernel.parameters):
            type = ir.Type.U64 if isinstance(item, ir.Array) else item.type
            (values[item.name],) = numbers(
                np.frombuffer(ctypes.string_at(parameters[at], type.size), dtype(type)), type
            )
        fault = ctypes.c_int64()
        if len(kernel.layout.offsets) > len(kernel.parameters):
            fault = ctypes.c_int64.from_address(
                ctypes.c_void_p.from_address(parameters[len(kernel.parameters)]).value
            )
        if not fault.value and (raised := executable.run(values).raised):
            fault.value = code.faults.index(raised.fault) + 1


@functools.cache
def _launcher(program, options):
    """A program that launches whichever kernel it is told to."""
    launches = (
        ir.If(build.apply(Op.EQ, _WHICH, at), (ir.Launch(kernel.name, tuple(_SIZES[:3]), tuple(_SIZES[3:])),))
        for at, kernel in enumerate(program.kernels)
    )
    parameters = dict.fromkeys(
        [_WHICH, *_SIZES, *(item for each in program.kernels for item in each.parameters)]
    )
    launcher = ir.Program(program.name, tuple(parameters), tuple(launches), program.kernels)
    return Executable(codegen.generate(launcher, replace(options, target="sim")))
