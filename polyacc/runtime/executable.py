"""Generated code, loaded and ready to run."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

from polyacc.codegen import Code, Instrumentation, abi
from polyacc.codegen.abi import Request, Status
from polyacc.ir.program import MAX_BLOCK, MAX_GRID
from polyacc.runtime import native, pool
from polyacc.runtime.cuda import Gpu, Module
from polyacc.runtime.outcome import Buffer, Device, KernelError, Outcome, Raised, RecordedLaunch
from polyacc.runtime.packing import Packing
from polyacc.runtime.session import Session

_Call, _Launch = native.structure(abi.CALL), native.structure(abi.LAUNCH)
# A Python function type: `enter` gives up the GIL itself, and ctypes raises the exception that it leaves.
# Its five pointers are not declared, since ctypes would take as long to check them as the call takes.
_Enter = ctypes.PYFUNCTYPE(ctypes.c_int)
_Handler = Callable[[int, int, int, int], None]


@functools.lru_cache(maxsize=256)
def _addresses(*addresses: int) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(addresses))(*addresses)


def _effort_for(code: Code) -> native.Effort:
    # Checked code runs on small arrays, where compiling takes longer than running.
    if code.instrumentation is Instrumentation.CHECKED:
        return "hasty"
    return "tuned" if code.target == "cpu" else "plain"


class Executable:
    """Any number of threads may run it at once."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self._modules: dict[Gpu, Module] = {}
        self._loading = threading.Lock()
        core = native.core()
        self._enter = _Enter(core["enter"])
        self.arguments, self._results = Packing(code.parameters), Packing(code.results)
        self._result_buffer = ctypes.c_char * self._results.size
        table = native.TABLES["cuda" if code.target == "cuda" else "cpu"]
        self._blank_call = _Call(**{name: core[symbol] for name, symbol in table.items()})

        effort = _effort_for(code)
        imports = native.simulator_symbols() if code.target == "sim" else {"call_python": core["call_python"]}
        self._host = native.load(code.host_llvm, ["program"], imports, effort)
        self._program = ctypes.c_void_p(self._host["program"])
        self._runs_kernels = bool(code.kernels) and code.target != "cuda"
        if self._runs_kernels:
            names = [abi.entry_name(number) for number in range(len(code.kernels))]
            self._device = native.load(code.device_llvm, names, imports, effort)
            self._kernels = _addresses(*(self._device[name] for name in names))
            self._blank_call.kernels = ctypes.addressof(self._kernels)

    def session_on(self, gpu: Gpu) -> Session:
        """For one run of code for `cuda`. The kernels are loaded into each GPU when it first needs them."""
        if gpu not in self._modules:
            with self._loading:
                self._modules[gpu] = self._modules.get(gpu) or _load_kernels(self.code, gpu)
        return Session(gpu, self._modules[gpu])

    def run(
        self,
        values: Mapping[str, Any],
        device: Device | None = None,
        buffers: Mapping[str, Buffer] | None = None,
    ) -> Outcome:
        """`values` has a number for each scalar, and for each array the address of its first element.

        Code for `cuda` needs a `device`, and checked code the `buffers` of its array parameters.
        """
        if self.code.target == "cuda" and device is None:
            raise TypeError("code for `cuda` needs a device")
        call, watcher = _Call.from_buffer_copy(self._blank_call), None
        if self.code.instrumentation is not Instrumentation.NONE:
            # Imported late: it compiles its own loops into an Executable.
            from polyacc.runtime.simulator.watcher import Watcher

            watcher = Watcher(self.code, call, values, buffers or {})
        ending = self.run_packed(
            self.arguments.pack(values), device, call, watcher.serve if watcher else None
        )
        results, raised = ({}, ending) if isinstance(ending, Raised) else (ending, None)
        counters = watcher.counters() if watcher else None
        return Outcome(results, raised, call.launches, call.max_threads, counters)

    def run_packed(
        self,
        arguments: bytes,
        device: Device | None = None,
        call: Any = None,
        handler: _Handler | None = None,
    ) -> dict[str, int | float] | Raised:
        """Gives the results, by variable name. Instrumented code needs a `call` and a `handler`."""
        if call is None:
            call = _Call.from_buffer_copy(self._blank_call)
        if device:
            functions = _addresses(*device.functions)
            call.kernels = ctypes.addressof(functions)
            call.launcher, call.stream = device.launch_kernel, device.stream
            handler = functools.partial(_serve_device, device, self.code, call)
        elif self._runs_kernels and not handler:
            call.launcher = pool.address()
        results = self._result_buffer() if self._results.size else None
        way_back = ctypes.py_object(handler) if handler else None
        if status := self._enter(self._program, ctypes.byref(call), arguments, results, way_back):
            return self._raised(status, call, device)
        return {} if results is None else self._results.unpack(results)

    def _raised(self, status: int, call: Any, device: Device | None) -> Raised:
        """The fault with which the program stopped. Any other reason is an exception."""
        if status == Status.FAULTED:
            return Raised(
                self.code.faults[call.fault - 1], (call.index, call.extent) if call.is_subscript else None
            )
        kernel = self.code.kernels[call.kernel]
        if status == Status.BAD_LAUNCH:
            grid, block = (tuple(getattr(call, name) for name in names) for names in (abi.GRID, abi.BLOCK))
            raise KernelError(
                f"kernel {kernel.name}: a launch with grid {grid} and block {block} is outside the limits: "
                f"from 1 to grid {MAX_GRID} and block {MAX_BLOCK}, with {kernel.max_threads} threads a block"
            )
        if device is not None:
            raise device.launch_error(status, kernel.name)
        raise MemoryError(f"not enough memory to run kernel {kernel.name}")


def _load_kernels(code: Code, gpu: Gpu) -> Module:
    module = gpu.load(code.ptx, [kernel.name for kernel in code.kernels])
    for kernel, function in zip(code.kernels, module.functions, strict=True):
        if kernel.dynamic_shared_bytes:
            gpu.allow_shared_memory(function, kernel.dynamic_shared_bytes)
    return module


def _recorded(device: Device, code: Code, launch: Any) -> RecordedLaunch:
    """`launch` has the fields of `abi.LAUNCH`."""
    grid, block = ([getattr(launch, name) for name in names] for names in (abi.GRID, abi.BLOCK))
    parameters = [launch.parameters + offset for offset in code.kernels[launch.kernel].layout.offsets]
    function = device.functions[launch.kernel]
    return RecordedLaunch(function, grid, block, launch.dynamic_shared_bytes, parameters)


def _serve_device(
    device: Device, code: Code, call: Any, request: int, host: int, target: int, size: int
) -> None:
    match request:
        case Request.LAUNCH_TOGETHER:
            function, grid, block, shared_bytes, parameters = _recorded(device, code, call)
            device.launch_together(function, grid[0], block, shared_bytes, parameters)
        case Request.REPLAY:
            launches = [_recorded(device, code, each) for each in (_Launch * target).from_address(host)]
            times = ctypes.c_int64.from_address(size)
            if not device.replay(launches, times.value):
                times.value = 0
        case Request.ALLOCATE:
            ctypes.c_void_p.from_address(host).value = device.allocate(size)
        case Request.RELEASE:
            device.release(target)
        case Request.READ:
            ctypes.memmove(host, device.read(target, size), size)
        case Request.WRITE:
            device.write(target, ctypes.string_at(host, size))
