"""The CUDA driver: device 0, its primary context and its legacy default stream."""

from __future__ import annotations

import ctypes
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from polyacc.runtime import graphs, pinned
from polyacc.runtime.memory import Allocation, Pool
from polyacc.runtime.outcome import RecordedLaunch
from polyacc.runtime.views import View, address_of

#: CU_STREAM_LEGACY, which the driver's synchronous copies are ordered with.
STREAM = 1
#: The driver version whose signature of `cuLaunchKernel` the host program calls.
_LAUNCH_ABI = 12000
_LOG_BYTES = 16384
_NAME_BYTES = 256
#: The share of the GPU's memory that the pool may keep while it asks for more.
_IDLE_SHARE = 4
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

    def __init__(self, driver: Any) -> None:
        """`driver` is `cuda.bindings.driver`."""
        self._driver = driver
        self._process = os.getpid()
        self._call("cuInit", 0)
        device = self._call("cuDeviceGet", 0)
        self.name: str = self._call("cuDeviceGetName", _NAME_BYTES, device).partition(b"\0")[0].decode()
        self.total_bytes: int = self._call("cuDeviceTotalMem", device)
        version = self._call("cuDriverGetVersion")
        #: The newest CUDA that the driver supports, such as "13.0".
        self.driver_version = f"{version // 1000}.{version % 1000 // 10}"
        self.arch = self._newest_architecture(device)
        self._context = self._call("cuDevicePrimaryCtxRetain", device)
        self.launch_kernel = int(self._call("cuGetProcAddress", b"cuLaunchKernel", _LAUNCH_ABI, 0))
        if not self.launch_kernel:
            raise CudaError("the driver does not have cuLaunchKernel")
        self._pool = Pool(
            obtain=lambda size: int(self._call("cuMemAlloc", size)),
            give_up=self._free,
            idle_limit=self.total_bytes // _IDLE_SHARE,
        )
        self._pinning = threading.Lock()
        #: A finalizer may run in any thread, in a forked child or at exit, so it leaves the driver alone.
        self._dead_modules: deque[Any] = deque()

    def activate(self) -> None:
        """A new thread has no context, and another library may have switched this one's."""
        if os.getpid() != self._process:
            raise CudaError(_AFTER_FORK)
        self._call("cuCtxSetCurrent", self._context)

    def load(self, ptx: str, kernels: Sequence[str]) -> Module:
        self.activate()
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

    def allow_shared_memory(self, function: int, size: int) -> None:
        """Lets a kernel be launched with more than the 48 KB that any may have."""
        attribute = self._driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._call("cuFuncSetAttribute", function, attribute, size)

    def launch_together(
        self, function: int, blocks: int, block: Sequence[int], shared_bytes: int, parameters: Sequence[int]
    ) -> None:
        """A cooperative launch of as many of the blocks as the GPU can run at once."""
        count = self._driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        multiprocessors = self._call("cuDeviceGetAttribute", count, self._call("cuDeviceGet", 0))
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
        self.activate()
        try:
            return self._pool.allocate(size)
        except MemoryError:
            raise MemoryError(f"{self.name} has no room for {size:,} more bytes") from None

    def upload(self, buffer: Allocation, host: View, staged: bool = True) -> None:
        """Unless `staged`, even a large copy is left to the driver. The same goes for `download`."""
        if staged and (ring := self._ring_for(buffer.size)):
            ring.upload(buffer.address, address_of(host), buffer.size)
        else:
            self._copy("cuMemcpyHtoD", buffer.address, address_of(host), buffer.size)

    def download(self, host: View, buffer: Allocation, staged: bool = True) -> None:
        if staged and (ring := self._ring_for(buffer.size)):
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
        self._call("cuStreamSynchronize", STREAM)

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
            self.activate()
            self._call(function, destination, source, size)

    def _ring_for(self, size: int) -> pinned.Ring | None:
        if size < _FEWEST_CHUNKS * pinned.CHUNK_BYTES:
            return None
        self.activate()
        with self._pinning:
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


class Session:
    """The GPU as one run of a host program sees it: the `Device` of `polyacc.runtime.outcome`."""

    stream = STREAM

    def __init__(self, gpu: Gpu, module: Module) -> None:
        gpu.activate()
        self._gpu = gpu
        self._temporaries: dict[int, Allocation] = {}
        self.launch_kernel, self.launch_together = gpu.launch_kernel, gpu.launch_together
        self.functions = module.functions
        self.read, self.write, self.replay = gpu.read, gpu.write, gpu.replay

    def allocate(self, size: int) -> int:
        allocation = self._gpu.allocate(size)
        self._temporaries[allocation.address] = allocation
        return allocation.address

    def release(self, address: int) -> None:
        # Whatever reuses the block comes later on the same stream.
        del self._temporaries[address]

    def launch_error(self, status: int, kernel: str) -> Exception:
        return self._gpu.error(status, f"the launch of {kernel}")


_opening = threading.Lock()
#: The GPU, or why there is none, once that is known.
_found: Gpu | str | None = None

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release
    )


def find_device() -> Gpu | None:
    found = _found or _probe()
    return found if isinstance(found, Gpu) else None


def open_device() -> Gpu:
    found = _found or _probe()
    if isinstance(found, str):
        raise CudaUnavailable(f'no usable GPU: {found}. The targets "cpu" and "sim" need none')
    return found


def _probe() -> Gpu | str:
    global _found
    with _opening:
        if _found is None:
            _found = _connect()
        return _found


def _connect() -> Gpu | str:
    try:
        from cuda.bindings import driver
    except ImportError:
        return "the package cuda-bindings is not installed"
    try:
        return Gpu(driver)
    except (CudaError, MemoryError) as error:
        forked = "CUDA_ERROR_NOT_INITIALIZED" in str(error)
        return f"{error}; {_AFTER_FORK}" if forked else str(error)
    except RuntimeError:  # The bindings raise, and give no status, where they cannot load the driver.
        return "NVIDIA's driver is not installed"
