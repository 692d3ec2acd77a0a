"""A C function as the system's C compiler builds it, run in a process of its own."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from polyacc.frontend.c import CSource, binding, statics
from polyacc.frontend.c.datatypes import innermost
from polyacc.frontend.c.files import read_source
from polyacc.frontend.c.interface import Parameter
from polyacc.ir import Returned, Type

_FLAGS = (
    "-O1",
    "-w",
    "-ffp-contract=off",
    "-fexcess-precision=standard",
    "-fno-strict-aliasing",
    "-fsigned-char",
)
#: What the function does not reach may call into files that are not here.
_DROP_UNUSED = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
_DRIVER = Path(__file__).with_name("driver.c")
_SPELLINGS = {
    Type.BOOL: "_Bool",
    Type.F16: "_Float16",
    Type.BF16: "__bf16",
    Type.F32: "float",
    Type.F64: "double",
}
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long", 128: "__int128"}


class NoReference(Exception):
    """Says why the C compiler cannot give one."""


def find_compiler() -> list[str] | None:
    commands = [shlex.split(os.environ["CC"])] if os.environ.get("CC") else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in commands if command and shutil.which(command[0])), None)


class Toolchain(NamedTuple):
    command: Sequence[str]
    #: To compile with, and to link with.
    flags: Sequence[str] = ()
    libraries: Sequence[str] = ()


def find_polly(threads: int) -> Toolchain:
    """Raises NoReference unless some clang on the path has Polly, its polyhedral optimiser."""
    options = ("-polly", "-polly-parallel", f"-polly-num-threads={threads}")
    flags = [word for option in options for word in ("-mllvm", option)]
    for name in filter(shutil.which, ("clang-19", "clang")):
        trial = [name, *flags, "-x", "c", "-c", os.devnull, "-o", os.devnull]
        if subprocess.run(trial, capture_output=True, check=False).returncode == 0:
            return Toolchain([name], flags, ["-lgomp"])
    raise NoReference("there is no clang-19 or clang with Polly on the path")


def _spelling(type: Type) -> str:
    return _SPELLINGS.get(type) or f"{'signed' if type.is_signed else 'unsigned'} {_INTEGERS[type.bits]}"


def _entry(source: CSource, result: Type | None) -> str:
    """C for the function that the driver calls with a buffer for each argument, and one for the result."""
    arguments, before, after = [], [], []
    for at, parameter in enumerate(source.parameters):
        buffer, name = f"polyacc_data[{at}]", parameter.name
        if not parameter.is_file_scope:
            arguments.append(
                f"*({_spelling(parameter.type)} *){buffer}" if isinstance(parameter.type, Type) else buffer
            )
        elif parameter.default is None:
            before.append(f"{name} = {buffer};")
        else:
            size = f"sizeof {name} < polyacc_sizes[{at}] ? sizeof {name} : polyacc_sizes[{at}]"
            before.append(f"__builtin_memcpy(&{name}, {buffer}, {size});")
            after.append(f"__builtin_memcpy({buffer}, &{name}, {size});")
    target = f"*({_spelling(result)} *)polyacc_data[{len(source.parameters)}] = " if result else ""
    lines = [*before, f"{target}{source.name}({', '.join(arguments)});", *after]
    return "void polyacc_entry(void **polyacc_data, long *polyacc_sizes) {\n" + "\n".join(lines) + "\n}\n"


def _is_plain(parameter: Parameter, argument: Any) -> bool:
    """Whether a buffer of the argument's bytes is what C takes."""
    if parameter.default and "file" not in parameter.default.flags:
        return False
    if not parameter.is_array:
        return isinstance(parameter.type, Type)
    has_rows = None in binding.declared_extents(parameter.type)[1:]
    is_native = not argument.dtype.names or argument.dtype == statics.numpy_type(innermost(parameter.type))
    return bool(is_native and argument.dtype.isnative and not has_rows)


def build_reference(
    source: CSource,
    arguments: Mapping[str, Any],
    flags: Sequence[str],
    folder: Path,
    on_time: Callable[[float], None] = lambda seconds: None,
    toolchain: Toolchain | None = None,
) -> tuple[str, Callable[..., Any]]:
    """The compiler's name, and a function that takes the arguments by name and tells `on_time` its time."""
    compiler, own_flags, libraries = toolchain or Toolchain(find_compiler() or ())
    (form,) = source.function.returns
    if not compiler:
        raise NoReference("there is no C compiler")
    if source.is_fragment:
        raise NoReference("the loops are not a C function")
    if isinstance(form, tuple) or not all(_is_plain(p, arguments[p.name]) for p in source.parameters):
        raise NoReference(
            "the function's arguments, static variables or result cannot be passed as plain buffers"
        )
    result = form.variable.type if isinstance(form, Returned) else None

    path, program = Path(source.unit.path), folder / "reference"
    text = f"#define main polyacc_main\n{read_source(source.unit.path)}\n\n{_entry(source, result)}"
    (folder / "unit.c").write_text(text, encoding="utf-8")
    steps = (
        [
            *_FLAGS,
            *_DROP_UNUSED[:2],
            "-fgnu89-inline",
            "-iquote",
            str(path.parent),
            *flags,
            *own_flags,
            "-c",
            str(folder / "unit.c"),
            "-o",
            str(folder / "unit.o"),
        ],
        [_DROP_UNUSED[2], str(_DRIVER), str(folder / "unit.o"), *libraries, "-lm", "-o", str(program)],
    )
    for step in steps:
        done = subprocess.run(
            [*compiler, *step], capture_output=True, text=True, errors="replace", check=False
        )
        if done.returncode:
            first = next((line for line in done.stderr.splitlines() if "error" in line), "")
            raise NoReference(f"{compiler[0]} cannot build the file ({first.rpartition('error: ')[2]})")

    def call(**given: Any) -> Any:
        buffers = [
            given[p.name] if p.is_array else binding.boxed(p, given[p.name]) for p in source.parameters
        ]
        returned, seconds = np.zeros((), statics.numpy_type(result or Type.U8)), np.zeros(())
        buffers += [returned, seconds]
        files = [folder / f"{at}.bin" for at in range(len(buffers))]
        for file, buffer in zip(files, buffers, strict=True):
            file.write_bytes(buffer.tobytes())
        if status := subprocess.run([program, *files], check=False).returncode:
            raise RuntimeError(f"the program ended with status {status}")
        for file, buffer in zip(files, buffers, strict=True):
            buffer[...] = np.fromfile(file, buffer.dtype).reshape(buffer.shape)
        on_time(float(seconds))
        return statics.number_in(returned, result) if result else None

    return compiler[0], call
