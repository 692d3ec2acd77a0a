"""The driver layer against the stand-in, and its memory also against a real GPU where there is one."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import polyacc
from polyacc.runtime import cuda, pinned
from polyacc.runtime.streams import STREAM
from tests.contraction.kernels import product
from tests.runtime.stand_in import StandInDriver, Status, driver

PTX = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry nothing()\n{\nret;\n}\n"


@pytest.fixture(params=["stand-in", *(["real"] if cuda.find_device() else [])])
def gpu(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
    return cuda.open_device()


def scale(factor, x, out):
    for i in range(len(out)):
        out[i] = factor * x[i]


def test_the_stand_in_has_the_signatures_of_the_bindings():
    requests = [name for name in vars(StandInDriver) if name.startswith("cu")]
    for name in requests:
        declared = getattr(driver, name).__doc__.splitlines()[0].partition("(")[2]
        count = 0 if declared.startswith(")") else declared.count(", ") + 1
        code = getattr(StandInDriver, name).__wrapped__.__code__
        assert name.startswith("cuLaunch") or code.co_argcount - 1 == count, name


def test_describes_the_device(stand_in):
    gpu = cuda.open_device()
    assert (gpu.name, gpu.arch, gpu.driver_version, gpu.total_bytes) == ("Stand-in", "sm_90", "12.8", 1 << 24)


def test_a_chip_newer_than_the_compiler_gets_the_newest_ptx():
    from polyacc.codegen import ARCHITECTURES

    assert cuda.Gpu(StandInDriver(capability=(99, 0))).arch == ARCHITECTURES[-1]


def test_an_old_chip_is_refused():
    with pytest.raises(cuda.CudaError, match="Stand-in is sm_61, and polyacc needs sm_75 or newer"):
        cuda.Gpu(StandInDriver(capability=(6, 1)))


def test_every_status_of_the_start_is_checked():
    good = StandInDriver()
    cuda.Gpu(good)
    for name in good.requests:
        failing = StandInDriver()
        failing.failures[name] = Status.CUDA_ERROR_UNKNOWN
        with pytest.raises(cuda.CudaError, match=f"{name} failed with CUDA_ERROR_UNKNOWN"):
            cuda.Gpu(failing)


def test_without_a_gpu_cuda_is_an_error_and_auto_is_the_cpu(monkeypatch):
    monkeypatch.setattr(cuda, "_found", None)
    monkeypatch.setattr(driver, "cuInit", lambda flags: (Status.CUDA_ERROR_NO_DEVICE,))
    args = 2.0, np.ones(64), np.zeros(64)
    with pytest.raises(cuda.CudaUnavailable, match=r"no usable GPU.*CUDA_ERROR_NO_DEVICE"):
        polyacc.jit(scale, target="cuda")(*args)
    assert not args[2].any()
    assert polyacc.jit(scale).profile(*args).target == "cpu"


def test_without_the_bindings_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr(cuda, "_found", None)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(cuda.CudaUnavailable, match="cuda-bindings is not installed"):
        cuda.open_device()


def test_bytes_come_back_in_any_thread(gpu):
    def round_trip(seed):
        sent, received = np.random.default_rng(seed).random(1000), np.zeros(1000)
        first, second = gpu.allocate(sent.nbytes), gpu.allocate(sent.nbytes)
        gpu.upload(first, sent)
        gpu.copy(second, first)
        gpu.write(second.address + 8, b"12345678")
        gpu.download(received, second)
        assert gpu.read(first.address, 16) == sent[:2].tobytes()
        return received.tobytes() == sent[:1].tobytes() + b"12345678" + sent[2:].tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(round_trip, range(8)))


def test_a_large_array_comes_back(gpu):
    sent = np.arange(3 * pinned.CHUNK_BYTES // 8 + 1)
    assert (polyacc.to_device(sent).numpy() == sent).all()


def test_an_empty_array_can_be_on_the_gpu(gpu):
    assert polyacc.to_device(np.zeros((3, 0))).numpy().shape == (3, 0)


def test_too_large_a_request_is_a_memory_error_and_no_more(gpu):
    with pytest.raises(MemoryError, match="has no room for"):
        gpu.allocate(2 * gpu.total_bytes)
    assert gpu.allocate(100).address % 256 == 0


def test_bad_ptx_is_reported_with_the_log(gpu):
    with pytest.raises(cuda.CudaError, match=r"(?s)cuModuleLoadDataEx failed.*the driver supports CUDA"):
        gpu.load("not PTX", [])
    assert len(gpu.load(PTX, ["nothing"]).functions) == 1


def test_the_log_is_quoted(stand_in):
    with pytest.raises(cuda.CudaError, match=r"ptxas fatal: no \.version$"):
        cuda.open_device().load("not PTX", [])


def test_a_dead_module_is_unloaded(stand_in):
    gpu = cuda.open_device()
    kept = gpu.load(PTX, ["nothing"])
    for _ in range(5):
        gpu.load(PTX, ["nothing"])
    assert len(stand_in.modules) == 2
    assert kept.functions


def test_a_call_copies_what_it_needs_once_and_launches_on_it(stand_in):
    x, out = np.arange(1000.0), np.zeros(1000)
    profile = polyacc.jit(scale, target="cuda").profile(2.5, x, out)
    assert (profile.target, profile.launches) == ("cuda", 1)
    assert (stand_in.bytes_in, stand_in.bytes_out) == (x.nbytes, out.nbytes)
    (launch,) = stand_in.launches
    assert launch.stream == STREAM
    assert np.float64(2.5).tobytes() in launch.parameters
    assert all(np.uint64(address).tobytes() in launch.parameters for address in stand_in.blocks)
    work = [name for name in stand_in.requests if not name.endswith("Current")]
    assert work[-3:] == ["cuLaunchKernel", "cuStreamSynchronize", "cuMemcpyDtoH"]


def test_a_kernel_with_much_shared_memory_is_allowed_it_and_asks_for_it(stand_in):
    function, arrays = polyacc.jit(product, target="cuda"), [np.ones((8, 8)) for _ in range(3)]
    function(*arrays)
    (launch,), (kernel,) = stand_in.launches, function.explain(*arrays).to_dict()["kernels"]
    assert launch.shared_bytes == kernel["shared_bytes"] > 48 * 1024


def test_later_calls_reuse_the_module_and_the_memory(stand_in):
    function = polyacc.jit(scale, target="cuda")
    function(2.0, np.ones(1000), np.ones(1000))
    stand_in.requests.clear()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function, 3.0, np.ones(1000), np.ones(1000)).result()
    assert len(stand_in.launches) == 2
    assert not {"cuMemAlloc", "cuMemFree", "cuModuleLoadDataEx"} & set(stand_in.requests)


def test_code_is_made_for_the_chip_that_is_there(monkeypatch):
    recorded = StandInDriver(capability=(8, 0))
    monkeypatch.setattr(cuda, "_found", cuda.Gpu(recorded))
    polyacc.jit(scale, target="cuda")(2.0, np.ones(64), np.ones(64))
    assert [".target sm_80" in ptx for ptx in recorded.modules.values()] == [True]


@pytest.mark.parametrize(
    "name",
    [
        "cuModuleLoadDataEx",
        "cuModuleGetFunction",
        "cuMemAlloc",
        "cuMemcpyHtoD",
        "cuLaunchKernel",
        "cuStreamSynchronize",
        "cuMemcpyDtoH",
    ],
)
def test_a_failed_request_leaves_the_arrays_intact_and_the_function_usable(stand_in, name):
    function, out = polyacc.jit(scale, target="cuda"), np.full(100, 7.0)
    stand_in.failures[name] = Status.CUDA_ERROR_UNKNOWN
    with pytest.raises(cuda.CudaError, match="CUDA_ERROR_UNKNOWN"):
        function(2.0, np.ones(100), out)
    assert (out == 7).all()
    assert function.profile(2.0, np.ones(100), out).launches == 1


def test_running_out_of_memory_leaves_the_arrays_intact_and_holds_nothing(stand_in):
    function, count = polyacc.jit(scale, target="cuda"), stand_in.capacity // 12
    out = np.full(count, 7.0)
    with pytest.raises(MemoryError) as kept_traceback:
        function(2.0, np.ones(count), out)
    assert (out == 7).all()
    assert kept_traceback.match("Stand-in has no room")
    assert function.profile(2.0, np.ones(count // 2), out[: count // 2]).launches == 1


def test_device_arrays_are_not_copied(stand_in):
    x, out = polyacc.to_device(np.ones(100)), polyacc.to_device(np.ones(100))
    before = stand_in.bytes_in
    assert polyacc.jit(scale).profile(2.0, x, out).transfer_bytes == 0
    assert (stand_in.bytes_in, stand_in.bytes_out) == (before, 0)
    assert all(np.uint64(address).tobytes() in stand_in.launches[0].parameters for address in stand_in.blocks)


def test_a_device_array_visits_the_host_for_ordered_code_and_returns(gpu):
    def running_total(a):
        for i in range(1, len(a)):
            a[i] += a[i - 1] * a[i - 1] % 3

    a, want = polyacc.to_device(np.arange(50)), np.arange(50)
    running_total(want)
    with pytest.warns(polyacc.PerformanceWarning, match="runs in order"):
        assert polyacc.jit(running_total).profile(a).transfer_bytes == 2 * a.nbytes
    assert a.storage.gpu is gpu
    assert (a.numpy() == want).all()


def test_the_cpu_target_says_that_it_fetches_a_device_array(gpu):
    x, out = polyacc.to_device(np.ones(100)), np.zeros(100)
    with pytest.warns(polyacc.PerformanceWarning, match="the device array `x` moves to the host"):
        assert polyacc.jit(scale, target="cpu").profile(2.0, x, out).transfer_bytes == x.nbytes
    assert (out == 2).all()


def test_a_forked_child_is_told_what_to_do(stand_in, monkeypatch):
    function, x = polyacc.jit(scale), polyacc.to_device(np.ones(64))
    function(2.0, x, np.ones(64))
    stand_in.requests.clear()
    child = os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)
    for use in (lambda: function(2.0, x, np.ones(64)), lambda: function(2.0, x, x), x.numpy):
        with pytest.raises(cuda.CudaError, match=r"forked.*spawn"):
            use()
    assert stand_in.requests == []


def test_a_cooperative_grid_is_cut_to_what_the_gpu_runs_at_once(stand_in):
    def reverse(a, b, steps):
        for _ in range(steps):
            for i in range(len(a)):
                b[i] = a[len(a) - 1 - i]
            for i in range(len(a)):
                a[i] = b[i] + 1

    polyacc.jit(reverse, target="cuda")(np.ones(50_000), np.ones(50_000), 20)
    (launch,) = stand_in.launches
    assert (launch.grid, launch.block, launch.stream) == ((6, 1, 1), (32, 32, 1), STREAM)
    assert int.from_bytes(launch.parameters, "little") in stand_in.blocks
    assert stand_in.requests.count("cuLaunchCooperativeKernel") == 1
