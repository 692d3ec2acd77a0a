"""Declarations agree with the real definitions, and IR that would end the process is refused."""

import ctypes
import ctypes.util
import re

import pytest

from polyacc import ir
from polyacc.codegen import ARCHITECTURES, abi, generate, llvm, nvptx, toolkit
from polyacc.codegen.nvptx import compile_to_ptx
from polyacc.codegen.text import complete, read_source
from polyacc.ir import Op, Type, build
from polyacc.ir.verify import InvalidIR
from polyacc.options import Options
from polyacc.runtime import native
from tests.codegen.programs import ALL_LANES, at, kernel, launch, launched, put, vector


def definitions(module):
    defined = (function for function in module.functions if not function.is_declaration)
    return {function.name: str(function.global_value_type) for function in defined}


def spelled(signature):
    return f"{signature.result} ({', '.join(signature.parameters)})"


def test_libdevice_defines_what_is_declared():
    with llvm.lock:
        defined = definitions(llvm.binding().parse_bitcode(toolkit.find_libdevice().read_bytes()))
    assert {name: defined[name] for name in abi.LIBDEVICE} == {
        n: spelled(s) for n, s in abi.LIBDEVICE.items()
    }


def test_the_runtime_defines_what_is_declared():
    defined = {}
    for source in (native.core_source(), native.scheduler_source()):
        with llvm.parsed(source, llvm.this_cpu()) as unit:
            defined |= definitions(unit.module)
    for name, signature in abi.RUNTIME.items():
        assert defined[name] == spelled(signature), name
    for table in native.TABLES.values():
        for name, symbol in table.items():
            assert defined[symbol] == spelled(abi.TABLE[name]), symbol


def test_the_runtimes_calls_match_their_callees():
    """LLVM does not check this."""
    helpers = read_source("polyacc.codegen", "helpers.ll")
    mentioned = "".join(f"; @{name}\n" for name in re.findall(r"define \S+ @([\w.]+)\(", helpers))
    for source in (native.core_source(), native.scheduler_source(), complete([mentioned])):
        with llvm.parsed(source, llvm.this_cpu()) as unit:
            types = {function.name: str(function.global_value_type) for function in unit.module.functions}
            calls = re.findall(r"call (\S+) @(?!llvm\.)([\w.]+)\((.*)\)", str(unit.module))
        assert calls
        for result, name, arguments in calls:
            passed = ", ".join(argument.split()[0] for argument in arguments.split(", ") if argument)
            assert types[name] == f"{result} ({passed})", name


def test_the_process_has_the_libraries_that_are_declared():
    process = ctypes.CDLL(None)
    assert all(hasattr(process, name) for name in abi.LIBM | abi.C_LIBRARY)
    assert all(hasattr(ctypes.pythonapi, name) for name in abi.PYTHON_API)


def test_no_two_fields_share_a_name():
    names = (*abi.CALL, *abi.THREAD, *native.POOL, *native.WORKER)
    assert len(set(names)) == len(names)


def test_a_missing_symbol_raises():
    with pytest.raises(RuntimeError, match="symbols"):
        native.load("declare void @absent()\ndefine void @f() {\ncall void @absent()\nret void\n}", ["f"], {})


@pytest.mark.parametrize(
    ("operand", "result", "instruction"),
    [
        ("i128", "double", "sitofp i128 %x to double"),
        ("float", "i128", "fptoui float %x to i128"),
        ("double", "i128", "call i128 @llvm.fptosi.sat(double %x)"),
        ("fp128", "fp128", "fadd fp128 %x, %x"),
        ("double", "double", "frem double %x, 3.0"),
        ("double", "double", "call double @llvm.sin(double %x)"),
        ("double", "double", "call double @llvm.exp2(double %x)"),
        ("i128", "i128", "atomicrmw add ptr %out, i128 %x monotonic"),
        ("double", "double", "call double @sin(double %x)"),
    ],
)
def test_fatal_ir_is_screened_out(operand, result, instruction):
    body = f"%y = {instruction}\nstore {result} %y, ptr %out\nret void"
    with pytest.raises(InvalidIR):
        compile_to_ptx(
            complete([f"define ptx_kernel void @k(ptr %out, {operand} %x) {{\n{body}\n}}"]), "sm_80"
        )


@pytest.mark.parametrize("name", ["fp128", "i128", "frem", "next_after", "double_to_i128", "sin", "shared"])
def test_harmless_names_pass(name):
    data, x = vector(name, Type.F64), ir.Var("x", Type.I128)
    body = (
        put(x, build.cast(ir.Call("sin", (at(data, 0),), Type.F64), Type.I128)),
        put(at(data, 1), build.cast(x, Type.F64)),
    )
    update = ir.Update(at(data, 2), Op.MAX, at(data, 3), atomic=True)
    program = ir.Program("p", (data,), (launch(name),), (kernel([data], *body, update, name=name),))
    assert f".entry {name}(" in generate(program, Options("cuda")).ptx


@pytest.mark.parametrize("name", ["é", "a.b", "_", "", "1a", "k\n", "__nv_sin"])
def test_a_name_that_ptx_cannot_have_is_refused(name):
    with pytest.raises(InvalidIR, match="cannot name a kernel"):
        generate(ir.Program("p", (), (), (kernel([], name=name),)), Options("cuda"))


def test_an_unknown_architecture_is_refused():
    with pytest.raises(ValueError, match="unknown GPU architecture 'sm_999'"):
        generate(launched([]), Options("cuda", "sm_999"))


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_compiles_narrow_types(arch):
    data, x = vector("a", Type.BF16), ir.Var("x", Type.BF16)
    through_half = build.cast(build.cast(build.mul(x, x), Type.F16), Type.BF16)
    body = (
        ir.Shuffle(x, at(data, 0), build.const(1), ALL_LANES),
        ir.Update(at(data, 1), Op.ADD, through_half, atomic=True),
    )
    assert f".target {arch}" in generate(launched([data], *body, ir.Barrier()), Options("cuda", arch)).ptx


def test_libdevice_is_needed_only_by_library_functions(monkeypatch):
    def program(function):
        data = vector("a", Type.F64)
        return launched([data], put(at(data, 0), ir.Call(function, (at(data, 1),), Type.F64)))

    with monkeypatch.context() as patch:
        patch.setattr(nvptx, "find_libdevice", lambda: None)
        assert "sqrt.rn.f64" in generate(program("sqrt"), Options("cuda")).ptx
        with pytest.raises(FileNotFoundError, match="libdevice"):
            generate(program("exp"), Options("cuda"))


def test_a_toolkit_serves_where_there_is_no_wheel(tmp_path, monkeypatch):
    library = tmp_path / "nvvm/libdevice/libdevice.10.bc"
    library.parent.mkdir(parents=True)
    library.touch()
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_HOME", str(tmp_path))
        assert toolkit.find_libdevice() != library
        patch.setattr("sys.path", [])
        assert toolkit.find_libdevice() == library
