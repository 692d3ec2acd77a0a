"""A stand-in for `cuda.bindings.driver` that records each request and refuses what the driver would.

Its device memory is host memory, and its kernels do nothing. An asynchronous copy happens as late as it
may, or with `eager` as early.
"""

import ctypes
import functools
import itertools
import re
import threading
from collections import deque
from dataclasses import dataclass, replace

import numpy as np
import pytest

from polyacc.runtime.views import address_of, aligned_bytes

driver = pytest.importorskip("cuda.bindings.driver")
Status = driver.CUresult

_LAUNCH_KERNEL = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.c_void_p,
    *[ctypes.c_uint] * 7,
    ctypes.c_void_p,
    ctypes.c_void_p,
    ctypes.POINTER(ctypes.c_size_t),
)
#: That of device 0. The others' follow.
_CONTEXT = 0xC0
DEVICES = 2
MULTIPROCESSORS, BLOCKS_A_MULTIPROCESSOR = 3, 2


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple
    block: tuple
    stream: int
    parameters: bytes
    shared_bytes: int = 0
    device: int = 0


class Refusal(Exception):
    pass


def request(method):
    """Gives a method the bindings' form of result: the status, then the outputs."""
    needs_context = not re.match("cu(Init|Device|Driver|Ctx[GS]et|GetProc|Pointer)", method.__name__)

    @functools.wraps(method)
    def call(self, *args):
        self.requests.append(method.__name__)
        if method.__name__ in self.failures and self.requests.count(method.__name__) > self.successes_first:
            return self.failures.pop(method.__name__), None
        if needs_context and self.device is None:
            return Status.CUDA_ERROR_INVALID_CONTEXT, None
        try:
            output = method(self, *args)
        except Refusal as refusal:
            return refusal.args[0], None
        return (Status.CUDA_SUCCESS,) if output is None else (Status.CUDA_SUCCESS, output)

    return call


class StandInDriver:
    CUresult = Status
    CUjit_option = driver.CUjit_option
    CUfunction_attribute = driver.CUfunction_attribute
    CUdevice_attribute = driver.CUdevice_attribute
    CUpointer_attribute = driver.CUpointer_attribute
    CUDA_KERNEL_NODE_PARAMS = driver.CUDA_KERNEL_NODE_PARAMS

    def __init__(self, capability=(9, 0), capacity=1 << 24):
        self.capability = capability
        self.capacity = capacity
        self.thread = threading.local()
        self.requests = []
        #: The status that the next such request gives, by its name.
        self.failures = {}
        #: How many requests of that name succeed before it.
        self.successes_first = 0
        self.eager = False
        self.blocks = {}
        #: The ordinal of each block and kernel, by its address or handle.
        self.owners = {}
        #: For each stream: the streams that it waits for, and how many launches there were by then.
        self.waits = {}
        #: While it is clear, the GPU's work does not end, as far as events tell.
        self.finishes = threading.Event()
        self.finishes.set()
        self.pinned = {}
        #: For each event, how many copies had been queued when it was recorded.
        self.events = {}
        #: The destination, source and size of each asynchronous copy, and those that have yet to happen.
        self.queued = []
        self.pending = deque()
        self.most_pending = 0
        self.modules = {}
        self.launches = []
        #: The launches of each graph, executable or not, that has not been destroyed.
        self.graphs = {}
        self.bytes_in = self.bytes_out = 0
        self._handles = itertools.count(1)
        self._kernels = {}
        self._recorded = {}
        self._shared_limits = {}
        self._launch_kernel = _LAUNCH_KERNEL(lambda *args: int(self.cuLaunchKernel(*args)[0]))

    @property
    def device(self):
        """The one whose context is current in this thread."""
        context = getattr(self.thread, "context", 0)
        return context - _CONTEXT if context else None

    @request
    def cuInit(self, flags):
        pass

    @request
    def cuDeviceGet(self, ordinal):
        if not 0 <= ordinal < DEVICES:
            raise Refusal(Status.CUDA_ERROR_INVALID_DEVICE)
        return driver.CUdevice(ordinal)

    @request
    def cuDeviceGetName(self, length, device):
        return b"Stand-in\0".ljust(length, b"?")

    @request
    def cuDeviceTotalMem(self, device):
        return self.capacity

    @request
    def cuDriverGetVersion(self):
        return 12080

    @request
    def cuDeviceGetAttribute(self, attribute, device):
        major, minor = self.capability
        return {"MAJOR": major, "MINOR": minor, "COUNT": MULTIPROCESSORS}[attribute.name.rpartition("_")[2]]

    @request
    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared):
        return BLOCKS_A_MULTIPROCESSOR

    @request
    def cuLaunchCooperativeKernel(self, function, *rest):
        *sizes, shared, stream, pointers = rest
        if sizes[0] * sizes[1] * sizes[2] > MULTIPROCESSORS * BLOCKS_A_MULTIPROCESSOR:
            raise Refusal(Status.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        first = ctypes.string_at(ctypes.c_void_p.from_address(pointers).value, 8)
        self.launches.append(
            Launch(self._kernels[function], tuple(sizes[:3]), tuple(sizes[3:]), stream, first, shared)
        )

    @request
    def cuDevicePrimaryCtxRetain(self, device):
        return driver.CUcontext(_CONTEXT + int(device))

    @request
    def cuCtxGetCurrent(self):
        return driver.CUcontext(getattr(self.thread, "context", 0))

    @request
    def cuCtxSynchronize(self):
        self._advance()

    @request
    def cuPointerGetAttribute(self, attribute, address):
        assert attribute.name == "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL"
        return self.owners[max(start for start in self.blocks if start <= self._inside(address, 0))]

    @request
    def cuStreamWaitEvent(self, stream, event, flags):
        self.waits.setdefault(stream, []).append(self._recorded[int(event)])

    @request
    def cuCtxSetCurrent(self, context):
        self.thread.context = int(context)

    @request
    def cuGetProcAddress(self, symbol, version, flags):
        assert symbol == b"cuLaunchKernel"
        return ctypes.cast(self._launch_kernel, ctypes.c_void_p).value

    @request
    def cuStreamSynchronize(self, stream):
        self._advance()

    @request
    def cuMemAlloc(self, size):
        if size == 0:
            raise Refusal(Status.CUDA_ERROR_INVALID_VALUE)
        if size + sum(block.size for block in self.blocks.values()) > self.capacity:
            raise Refusal(Status.CUDA_ERROR_OUT_OF_MEMORY)
        block = aligned_bytes(size)
        block.fill(0xFF)
        self.blocks[address_of(block)] = block
        self.owners[address_of(block)] = self.device
        return driver.CUdeviceptr(address_of(block))

    @request
    def cuMemFree(self, address):
        del self.blocks[address]

    @request
    def cuMemcpyHtoD(self, destination, source, size):
        ctypes.memmove(self._inside(destination, size), _host_address(source), size)
        self.bytes_in += size

    @request
    def cuMemcpyDtoH(self, destination, source, size):
        ctypes.memmove(_host_address(destination), self._inside(source, size), size)
        self.bytes_out += size

    @request
    def cuMemcpyDtoD(self, destination, source, size):
        ctypes.memmove(self._inside(destination, size), self._inside(source, size), size)

    @request
    def cuMemHostAlloc(self, size, flags):
        block = aligned_bytes(size)
        block.fill(0xFF)
        self.pinned[address_of(block)] = block
        return address_of(block)

    @request
    def cuMemFreeHost(self, address):
        del self.pinned[address]

    @request
    def cuMemcpyHtoDAsync(self, destination, source, size, stream):
        self._queue(self._inside(destination, size), self._inside(source, size, self.pinned), size)
        self.bytes_in += size

    @request
    def cuMemcpyDtoHAsync(self, destination, source, size, stream):
        self._queue(self._inside(destination, size, self.pinned), self._inside(source, size), size)
        self.bytes_out += size

    @request
    def cuEventCreate(self, flags):
        assert flags & driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        handle = next(self._handles)
        self.events[handle] = 0
        return driver.CUevent(handle)

    @request
    def cuEventDestroy(self, event):
        del self.events[int(event)]

    @request
    def cuEventRecord(self, event, stream):
        self.events[int(event)] = len(self.queued)
        self._recorded[int(event)] = stream, len(self.launches)

    @request
    def cuEventSynchronize(self, event):
        self.finishes.wait()
        self._advance(leave=len(self.queued) - self.events[int(event)])

    @request
    def cuModuleLoadDataEx(self, image, count, options, values):
        given = dict(zip(options[:count], values[:count], strict=True))
        if not (b".version" in image and image.endswith(b"\0")):
            complaint = b"ptxas fatal: no .version"
            given[driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER][: len(complaint)] = complaint
            raise Refusal(Status.CUDA_ERROR_INVALID_PTX)
        handle = next(self._handles)
        self.modules[handle] = image[:-1].decode()
        return driver.CUmodule(handle)

    @request
    def cuModuleUnload(self, module):
        del self.modules[int(module)]

    @request
    def cuModuleGetFunction(self, module, name):
        if f".entry {name.decode()}(" not in self.modules[int(module)]:
            raise Refusal(Status.CUDA_ERROR_NOT_FOUND)
        handle = next(self._handles)
        self._kernels[handle] = name.decode()
        self.owners[handle] = self.device
        return driver.CUfunction(handle)

    @request
    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute.name == "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
        self._shared_limits[function] = value

    @request
    def cuLaunchKernel(self, function, *rest):
        *sizes, shared, stream, by_pointer, extra = rest
        keys = [driver.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, driver.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, 0]
        if by_pointer or extra[0:5:2] != keys or 0 in sizes or shared > self._shared_limit(function):
            raise Refusal(Status.CUDA_ERROR_INVALID_VALUE)
        parameters = ctypes.string_at(extra[1], ctypes.c_size_t.from_address(extra[3]).value)
        if self.owners[function] != self.device:
            raise Refusal(Status.CUDA_ERROR_INVALID_HANDLE)
        name, grid, block = self._kernels[function], tuple(sizes[:3]), tuple(sizes[3:])
        self.launches.append(Launch(name, grid, block, stream, parameters, shared, self.device))

    @request
    def cuGraphCreate(self, flags):
        handle = next(self._handles)
        self.graphs[handle] = {}
        return driver.CUgraph(handle)

    @request
    def cuGraphAddKernelNode(self, graph, dependencies, count, node):
        nodes, function = self.graphs[int(graph)], int(node.func)
        assert [int(each) for each in dependencies[:count]] == list(nodes)[-1:], "the graph is not a chain"
        grid, block = ([getattr(node, f"{kind}Dim{axis}") for axis in "XYZ"] for kind in ("grid", "block"))
        if node.extra or 0 in grid + block or node.sharedMemBytes > self._shared_limit(function):
            raise Refusal(Status.CUDA_ERROR_INVALID_VALUE)
        name, handle = self._kernels[function], next(self._handles)
        parameters = self._packed(name, node.kernelParams)
        nodes[handle] = Launch(name, tuple(grid), tuple(block), 0, parameters, node.sharedMemBytes)
        return driver.CUgraphNode(handle)

    @request
    def cuGraphInstantiate(self, graph, flags):
        handle = next(self._handles)
        self.graphs[handle] = dict(self.graphs[int(graph)])
        return driver.CUgraphExec(handle)

    @request
    def cuGraphLaunch(self, executable, stream):
        self.launches += (replace(each, stream=stream) for each in self.graphs[int(executable)].values())

    @request
    def cuGraphDestroy(self, graph):
        del self.graphs[int(graph)]

    @request
    def cuGraphExecDestroy(self, executable):
        del self.graphs[int(executable)]

    def _shared_limit(self, function):
        return self._shared_limits.get(function, 48 * 1024)

    def _packed(self, kernel, pointers):
        """Gathers parameters by the sizes that the PTX declares, as the driver does."""
        declared = re.search(rf"\.entry {kernel}\((.*?)\)", "".join(self.modules.values()), re.DOTALL)[1]
        packed = b""
        for at, bits in enumerate(re.findall(r"\.param \.[uf](\d+)", declared)):
            size, address = int(bits) // 8, ctypes.c_void_p.from_address(pointers + 8 * at).value
            packed += bytes(-len(packed) % size) + ctypes.string_at(address, size)
        return packed

    def _queue(self, *copy):
        self.queued.append(copy)
        self.pending.append(copy)
        self.most_pending = max(self.most_pending, len(self.pending))
        if self.eager:
            self._advance()

    def _advance(self, leave=0):
        while len(self.pending) > leave:
            ctypes.memmove(*self.pending.popleft())

    def _inside(self, address, size, blocks=None):
        blocks = list((self.blocks if blocks is None else blocks).items())
        if not any(start <= address <= start + block.size - size for start, block in blocks):
            raise Refusal(Status.CUDA_ERROR_INVALID_VALUE)
        return address


def _host_address(pointer):
    return pointer if isinstance(pointer, int) else address_of(np.frombuffer(pointer, np.uint8))
