"""The CUDA driver: each GPU, with its primary context and its legacy default stream."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from polyacc.runtime import graphs, pinned
from polyacc.runtime.memory import Allocation, Pool
from polyacc.runtime.outcome import RecordedLaunch
from polyacc.runtime.streams import STREAM, Streams
from polyacc.runtime.views import View, address_of

#: The driver version whose signature of `cuLaunchKernel` the host program calls.
_LAUNCH_ABI = 12000
_LOG_BYTES = 16384
_NAME_BYTES = 256
#: The share of the GPU's memory that the pool may keep while it asks for more.
_IDLE_SHARE = 4
#: The share that other libraries' arrays may take only because queued work still needs them.
_HELD_SHARE = 8
#: A shorter copy has nothing to overlap.
_FEWEST_CHUNKS = 2

_AFTER_FORK = (
    "CUDA cannot be used in a process that was forked after its parent had used it: start workers with "
    'multiprocessing.get_context("spawn"), or use target="cpu" in them'
)


class CudaError(RuntimeError):
    """The driver refused a request."""


class CudaUnavailable(CudaError):
    """There is no GPU that polyacc can use."""


class Gpu:
    """Any thread may call any method. Running out of memory is a MemoryError."""

    def __init__(self, driver: Any, ordinal: int = 0) -> None:
        """`driver` is `cuda.bindings.driver`."""
        self._driver = driver
        self.ordinal = ordinal
        self._process = os.getpid()
        self._call("cuInit", 0)
        device = self._device = self._call("cuDeviceGet", ordinal)
        self.name: str = self._call("cuDeviceGetName", _NAME_BYTES, device).partition(b"\0")[0].decode()
        self.total_bytes: int = self._call("cuDeviceTotalMem", device)
        version = self._call("cuDriverGetVersion")
        #: The newest CUDA that the driver supports, such as "13.0".
        self.driver_version = f"{version // 1000}.{version % 1000 // 10}"
        self.arch = self._newest_architecture(device)
        self._context = self._call("cuDevicePrimaryCtxRetain", device)
        self._context_handle = int(self._context)
        self.launch_kernel = int(self._call("cuGetProcAddress", b"cuLaunchKernel", _LAUNCH_ABI, 0))
        if not self.launch_kernel:
            raise CudaError("the driver does not have cuLaunchKernel")
        self._pool = Pool(
            obtain=lambda size: int(self._call("cuMemAlloc", size)),
            give_up=self._free,
            idle_limit=self.total_bytes // _IDLE_SHARE,
        )
        self.streams = Streams(self._call, self.activate, self.total_bytes // _HELD_SHARE)
        #: Different objects while other streams may still use a block that went back to the pool.
        self._latest_shared_free = self._settled_free = object()
        self._pinning = threading.Lock()
        #: A finalizer may run in any thread, in a forked child or at exit, so it leaves the driver alone.
        self._dead_modules: deque[Any] = deque()

    def activate(self) -> Any:
        """Makes its context this thread's. Gives the one that `restore` must put back, if there is one.

        Other libraries take their current device from the thread's context, and device 0 from none.
        """
        if os.getpid() != self._process:
            raise CudaError(_AFTER_FORK)
        status, previous = self._driver.cuCtxGetCurrent()
        if status:
            raise self.error(status, "cuCtxGetCurrent")
        if (handle := int(previous)) == self._context_handle:
            return None
        self._call("cuCtxSetCurrent", self._context)
        return previous if handle or self.ordinal else None

    def restore(self, context: Any) -> None:
        if context is not None:
            self._call("cuCtxSetCurrent", context)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        previous = self.activate()
        try:
            yield
        finally:
            self.restore(previous)

    def sibling(self, ordinal: int) -> Gpu:
        return Gpu(self._driver, ordinal)

    def ordinal_holding(self, address: int) -> int:
        attribute = self._driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(self._call("cuPointerGetAttribute", attribute, address))

    def load(self, ptx: str, kernels: Sequence[str]) -> Module:
        with self.current():
            return self._load_module(ptx, kernels)

    def allow_shared_memory(self, function: int, size: int) -> None:
        """Lets a kernel be launched with more than the 48 KB that any may have."""
        attribute = self._driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        with self.current():
            self._call("cuFuncSetAttribute", function, attribute, size)

    def launch_together(
        self, function: int, blocks: int, block: Sequence[int], shared_bytes: int, parameters: Sequence[int]
    ) -> None:
        """A cooperative launch of as many of the blocks as the GPU can run at once."""
        count = self._driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        multiprocessors = self._call("cuDeviceGetAttribute", count, self._device)
        each = self._call(
            "cuOccupancyMaxActiveBlocksPerMultiprocessor", function, math.prod(block), shared_bytes
        )
        grid = (min(blocks, each * multiprocessors), 1, 1)
        pointers = (ctypes.c_void_p * len(parameters))(*parameters)
        self._call(
            "cuLaunchCooperativeKernel",
            function,
            *grid,
            *block,
            shared_bytes,
            STREAM,
            ctypes.addressof(pointers),
        )

    def replay(self, launches: Sequence[RecordedLaunch], times: int) -> bool:
        try:
            executable = graphs.instantiate(self._driver, self._call, launches)
        except (CudaError, MemoryError):  # An error of earlier kernels stays, and the next launch reports it.
            return False
        graphs.replay(self._call, executable, times, STREAM)
        return True

    def allocate(self, size: int) -> Allocation:
        with self.current():
            try:
                allocation = self._pool.allocate(size)
            except MemoryError:
                raise MemoryError(f"{self.name} has no room for {size:,} more bytes") from None
        if (latest := self._latest_shared_free) is not self._settled_free:
            self.synchronize_all()
            self._settled_free = latest
        return allocation

    def note_shared_memory_freed(self) -> None:
        """A finalizer may call it."""
        self._latest_shared_free = object()

    def upload(self, buffer: Allocation, host: View, staged: bool = True) -> None:
        """Unless `staged`, even a large copy is left to the driver. The same goes for `download`."""
        if staged and (ring := self._ring_for(buffer.size)):
            with self.current():
                ring.upload(buffer.address, address_of(host), buffer.size)
        else:
            self._copy("cuMemcpyHtoD", buffer.address, address_of(host), buffer.size)

    def download(self, host: View, buffer: Allocation, staged: bool = True) -> None:
        if staged and (ring := self._ring_for(buffer.size)):
            with self.current():
                ring.download(address_of(host), buffer.address, buffer.size)
        else:
            self._copy("cuMemcpyDtoH", address_of(host), buffer.address, buffer.size)

    def copy(self, destination: Allocation, source: Allocation) -> None:
        self._copy("cuMemcpyDtoD", destination.address, source.address, source.size)

    def read(self, address: int, size: int) -> bytes:
        data = bytearray(size)
        self._copy("cuMemcpyDtoH", data, address, size)
        return bytes(data)

    def write(self, address: int, data: bytes) -> None:
        self._copy("cuMemcpyHtoD", address, data, len(data))

    def synchronize(self) -> None:
        with self.current():
            self._call("cuStreamSynchronize", STREAM)

    def synchronize_all(self) -> None:
        """Waits for other libraries' streams too."""
        with self.current():
            self._call("cuCtxSynchronize")

    def error(self, status: int, request: str) -> Exception:
        try:
            name = self._driver.CUresult(status).name
        except ValueError:  # from a driver newer than its bindings
            name = f"CUDA error {int(status)}"
        kind = MemoryError if name == "CUDA_ERROR_OUT_OF_MEMORY" else CudaError
        return kind(f"{request} failed with {name}")

    def _call(self, function: str, *args: object) -> Any:
        """The function's first output, if it has any."""
        status, *outputs = getattr(self._driver, function)(*args)
        if status:
            raise self.error(status, function)
        return outputs[0] if outputs else None

    def _copy(self, function: str, destination: object, source: object, size: int) -> None:
        if size:
            with self.current():
                self._call(function, destination, source, size)

    def _ring_for(self, size: int) -> pinned.Ring | None:
        if size < _FEWEST_CHUNKS * pinned.CHUNK_BYTES:
            return None
        with self.current(), self._pinning:
            return self._ring

    @cached_property
    def _ring(self) -> pinned.Ring | None:
        """None where the system will not pin memory. It is not asked again."""
        from polyacc.runtime.pool import thread_count  # That module loads LLVM.

        try:
            return pinned.Ring(self._call, STREAM, thread_count())
        except (CudaError, MemoryError):
            return None

    def _free(self, address: int) -> None:
        # Queued kernels may still use a block that went back to the pool.
        self.synchronize()
        self._call("cuMemFree", address)

    def _load_module(self, ptx: str, kernels: Sequence[str]) -> Module:
        while self._dead_modules:
            self.synchronize()
            self._call("cuModuleUnload", self._dead_modules.pop())
        try:
            handle = self._load(ptx)
        except MemoryError:
            self._pool.trim()
            handle = self._load(ptx)
        module = Module()
        weakref.finalize(module, self._dead_modules.append, handle)
        module.functions = [int(self._call("cuModuleGetFunction", handle, name.encode())) for name in kernels]
        return module

    def _load(self, ptx: str) -> Any:
        log, option = bytearray(_LOG_BYTES), self._driver.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            return self._call("cuModuleLoadDataEx", ptx.encode() + b"\0", 2, options, [log, len(log)])
        except CudaError as error:
            message = log.partition(b"\0")[0].decode(errors="replace")
            raise CudaError(f"{error} (the driver supports CUDA {self.driver_version})\n{message}") from None

    def _newest_architecture(self, device: Any) -> str:
        """The driver compiles PTX for an older chip as well."""
        from polyacc.codegen import ARCHITECTURES

        attribute = self._driver.CUdevice_attribute
        major = self._call(
            "cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
        )
        minor = self._call(
            "cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
        )
        by_number = {int(arch[3:]): arch for arch in ARCHITECTURES if arch[3:].isdigit()}
        usable = [number for number in by_number if number <= 10 * major + minor]
        if not usable:
            raise CudaError(
                f"{self.name} is sm_{major}{minor}, and polyacc needs {by_number[min(by_number)]} or newer"
            )
        return by_number[max(usable)]


class Module:
    """Loaded PTX. It is unloaded some time after this object dies."""

    #: The CUfunction of each kernel.
    functions: Sequence[int] = ()


_opening = threading.Lock()
#: GPU 0, or why there is none, once that is known.
_found: Gpu | str | None = None
#: The same for the other ordinals.
_others: dict[int, Gpu | str] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release
    )


def find_device(ordinal: int = 0) -> Gpu | None:
    found = _probe(ordinal)
    return found if isinstance(found, Gpu) else None


def open_device(ordinal: int = 0) -> Gpu:
    found = _probe(ordinal)
    if isinstance(found, str):
        which = f" {ordinal}" if ordinal else ""
        raise CudaUnavailable(f'no usable GPU{which}: {found}. The targets "cpu" and "sim" need none')
    return found


def device_holding(address: int) -> int:
    """The ordinal of the GPU that has this memory."""
    return open_device().ordinal_holding(address) if address else 0


def _probe(ordinal: int) -> Gpu | str:
    global _found
    if known := _others.get(ordinal) if ordinal else _found:
        return known
    with _opening:
        if ordinal:
            return _others.get(ordinal) or _others.setdefault(ordinal, _connect(ordinal))
        _found = _found or _connect(0)
        return _found


def _connect(ordinal: int) -> Gpu | str:
    try:
        if isinstance(_found, Gpu):
            return _found.sibling(ordinal)
        if sys.platform == "linux" and "cuda.bindings" not in sys.modules:
            ctypes.CDLL("libcuda.so.1")  # fails in a hundredth of the time that the import takes
        from cuda.bindings import driver

        return Gpu(driver, ordinal)
    except ImportError:
        return "the package cuda-bindings is not installed"
    except (CudaError, MemoryError) as error:
        forked = "CUDA_ERROR_NOT_INITIALIZED" in str(error)
        return f"{error}; {_AFTER_FORK}" if forked else str(error)
    except (OSError, RuntimeError):  # The bindings raise, and give no status, where there is no driver.
        return "NVIDIA's driver is not installed"
