"""Both protocols, read and offered, on the host and on the stand-in's GPUs."""

import gc
import pickle
import sys
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import polyacc
from polyacc.runtime import cuda
from polyacc.runtime.streams import STREAM
from polyacc.runtime.views import address_of, bfloat16
from tests.api.kernels import scale
from tests.runtime.lenders import Interfaced, Packed, on_gpu, unpack

WAITS = {"cuStreamSynchronize", "cuCtxSynchronize", "cuMemcpyDtoH"}
#: Enough for the last to take a shortcut.
CALLS = 3
quiet = pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")


def copy(source, target):
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


def incremented(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[i] + 1
    return [out, x]


def ordered(function):
    return polyacc.jit(function, _ordered=True)


def passes(launch, *views):
    return all(np.uint64(address_of(view)).tobytes() in launch.parameters for view in views)


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.01)
    return holds()


@pytest.mark.parametrize("dtype", [np.int16, np.bool_, np.complex64, bfloat16()], ids=str)
def test_dlpack_carries_every_type_and_layout_and_each_deleter_runs_once(dtype):
    function, whole = ordered(copy), (np.arange(60).reshape(6, 10) % 7).astype(dtype)
    for major, view in [(1, whole[1:4]), (0, whole[::-2, 1::3]), (1, whole.T), (0, whole[:0])]:
        source, target = Packed(view, major=major), Packed(np.zeros_like(view), major=major)
        for _ in range(CALLS):
            target.view[...] = 0
            function(source, target=target)
            assert (target.view == view).all()
        gc.collect()  # Compiling leaves cycles.
        assert source.deletions == len(source.streams) >= CALLS
        assert set(source.streams) == {None}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"flags": 1}, ValueError, "writes to `out`, which is read-only"),
        ({"flags": 2}, ValueError, "writes to `out`, which is read-only"),
        ({"major": 2}, TypeError, r"argument `out` \(Packed\) cannot be used: .* version 2"),
        ({"lanes": 4}, TypeError, "4 x 64 bits"),
        ({"device": (10, 0)}, TypeError, "neither CPU nor CUDA"),
    ],
)
def test_a_refused_capsule_is_still_deleted(options, error, message):
    out = Packed(np.zeros(4), **options)
    with pytest.raises(error, match=message):
        ordered(scale)(2.0, np.ones(4), out)
    gc.collect()
    assert not out.view.any() and out.deletions == len(out.streams)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"mask": object()}, "has a mask"),
        ({"stream": 0}, "stream is 0"),
        ({"data": (0, False)}, "has no memory"),
        ({"shape": (-1,)}, r"shape \(-1,\)"),
        ({"strides": (8, 8)}, r"strides \(8, 8\)"),
        ({"typestr": "|O"}, "Python objects"),
    ],
)
def test_a_bad_interface_is_refused(stand_in, entries, message):
    with pytest.raises(TypeError, match=f"argument `x` .*{message}"):
        polyacc.jit(scale)(2.0, Interfaced(on_gpu(np.ones(4)), **entries), np.ones(4))


def test_kernels_get_the_very_memory_in_the_order_of_its_streams(stand_in):
    function, x, out = polyacc.jit(scale), on_gpu(np.ones(64))[3:], on_gpu(np.ones(200))[::-4]
    for launched in range(CALLS):
        stand_in.waits.clear()
        function(2.0, Interfaced(x, stream=77), Interfaced(out, stream=2))
        assert passes(stand_in.launches[launched], x, out)
        assert sorted(stand_in.waits.pop(STREAM)) == [(2, launched), (77, launched)]
        assert stand_in.waits == {2: [(STREAM, launched + 1)], 77: [(STREAM, launched + 1)]}
    stand_in.waits.clear()
    function(2.0, Interfaced(x, stream=1), Interfaced(out, stream=None))
    assert not (stand_in.waits or stand_in.bytes_in or WAITS & set(stand_in.requests))


def test_a_call_waits_where_it_must(stand_in):
    def total(x):
        found = 0.0
        for i in range(len(x)):
            found += x[i]
        return found

    function, x, out = polyacc.jit(scale), on_gpu(np.ones(64)), on_gpu(np.ones(64))
    summed, packed = polyacc.jit(total), Packed(out, device=(2, 0))
    for call, wanted in [
        (lambda: function(2.0, polyacc.to_device(x), polyacc.to_device(out)), set()),
        (lambda: function(2.0, np.ones(64), Interfaced(out)), set()),
        (lambda: function(2.0, Interfaced(x), np.ones(64)), {"cuStreamSynchronize", "cuMemcpyDtoH"}),
        (lambda: function(2.0, Interfaced(x), packed), {"cuStreamSynchronize"}),
        (lambda: function(2.0, Interfaced(x, version=2), Interfaced(out)), WAITS - {"cuMemcpyDtoH"}),
        (lambda: function.profile(2.0, Interfaced(x), Interfaced(out)), {"cuStreamSynchronize"}),
        (lambda: summed(Interfaced(x)), {"cuMemcpyDtoH"}),
    ]:
        for _ in range(CALLS):
            stand_in.requests.clear()
            call()
            assert WAITS & set(stand_in.requests) == wanted
    assert set(packed.streams) == {STREAM} and packed.deletions == len(packed.streams)


def test_arguments_live_until_the_gpu_is_done_unless_they_would_fill_it(stand_in):
    function, out = polyacc.jit(scale), polyacc.to_device(np.ones(64))

    def call_on_a_temporary(size):
        x = Interfaced(on_gpu(np.ones(size)))
        function(2.0, x, out)
        return weakref.ref(x)

    stand_in.finishes.clear()
    try:
        references = [call_on_a_temporary(64) for _ in range(CALLS)]
        time.sleep(0.05)
        assert all(reference() for reference in references)
        for _ in range(20):
            call_on_a_temporary(stand_in.capacity // 80)
        references.append(call_on_a_temporary(64))
    finally:
        stand_in.finishes.set()
    assert eventually(lambda: not any(reference() for reference in references))


def test_a_call_runs_on_the_gpu_that_holds_its_arrays(stand_in):
    function, first = polyacc.jit(scale), polyacc.to_device(np.ones(64))
    second = [Interfaced(on_gpu(np.ones(64), 1)), pickle.loads(pickle.dumps(polyacc.to_device(first, 1)))]
    for _ in range(CALLS):
        function(2.0, *second)
        assert stand_in.device == 0
        stand_in.cuCtxSetCurrent(cuda.open_device(1)._context)
        function(2.0, first, first)
        assert stand_in.device == 1
        cuda.open_device().activate()
    assert [launch.device for launch in stand_in.launches] == [1, 0] * CALLS
    with pytest.raises(ValueError, match="one GPU, but `x` is on GPU 1 and `out` is on GPU 0"):
        function(2.0, second[0], first)
    with pytest.raises(cuda.CudaUnavailable, match="no usable GPU 5"):
        polyacc.to_device([1.0], 5)


@quiet
@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_other_targets_copy_out_and_back_and_see_overlap(stand_in, target):
    function = polyacc.jit(scale, target=target, _checked=True)
    for x, out in [(np.s_[:40], np.s_[:120:-2]), (np.s_[:40], np.s_[1:41])]:
        got, want = on_gpu(np.arange(200.0)), np.arange(200.0)
        arguments = 2.0, Interfaced(got[x], stream=77), Packed(got[out], device=(2, 0))
        assert function.verify(*arguments) and function.explain(*arguments)
        for _ in range(CALLS):
            function(*arguments)
            scale(2.0, want[x], want[out])
        assert (got == want).all()
    assert set(stand_in.waits[STREAM]) == {(77, 0)}


@quiet
def test_a_view_of_a_device_array_is_known_to_be_one(stand_in, monkeypatch):
    array = polyacc.to_device(np.ones(8))
    interface = array.__cuda_array_interface__
    tail = SimpleNamespace(
        __cuda_array_interface__={**interface, "shape": (7,), "data": (array.address + 8, 0)}
    )
    polyacc.jit(scale)(2.0, array, tail)
    assert array.numpy().tolist() == [2.0**k for k in range(8)]
    with pytest.raises(ValueError, match="share memory on the GPU"):
        polyacc.jit(lambda out: scale(2.0, array, out))(tail)
    monkeypatch.setenv("POLYACC_DISABLE", "1")
    polyacc.jit(scale)(1.0, array, tail)
    assert (polyacc.to_device(tail).numpy() == 1).all()


def test_a_device_array_offers_both_protocols(stand_in):
    array = polyacc.to_device(np.ones((2, 3), bfloat16()), 1)
    interface = array.__cuda_array_interface__
    assert [interface[key] for key in ("shape", "strides", "data", "stream", "version")] == [
        *((2, 3), None, (array.address, False), STREAM, 3)
    ]
    assert unpack(array.__dlpack__())[0] is None and not stand_in.waits
    capsule = array.__dlpack__(stream=77, max_version=(1, 2))
    (major, *_), tensor = unpack(capsule)
    assert (major, tensor[:7], stand_in.waits) == (1, (array.address, 2, 1, 2, 4, 16, 1), {77: [(STREAM, 0)]})
    with pytest.raises(BufferError, match="only as a copy"):
        array.__dlpack__(dl_device=(1, 0), copy=False)
    assert unpack(array.__dlpack__(dl_device=(1, 0)))[1][1:3] == (1, 0)

    storage, address = weakref.ref(array.storage), array.address
    del array
    assert storage()
    del capsule
    assert storage() is None and "cuCtxSynchronize" not in stand_in.requests
    assert cuda.open_device(1).allocate(12).address == address and "cuCtxSynchronize" in stand_in.requests


def test_without_a_gpu_numpy_can_borrow_a_device_array(monkeypatch):
    monkeypatch.setenv("POLYACC_TARGET", "cpu")
    array = polyacc.to_device(np.ones(4))
    view = np.from_dlpack(array)
    ordered(scale)(3.0, array, array)
    assert (view == 3).all() and not hasattr(array, "__cuda_array_interface__")


def test_results_are_of_the_arguments_kind(stand_in, monkeypatch):
    def lender(name, **attributes):
        cls = type("Array", (Interfaced,), {"__module__": f"{name}.core", **attributes})
        return cls(on_gpu(np.ones(64), 1))

    def library(name, **attributes):
        module = SimpleNamespace(from_dlpack=lambda array: (name, array.__dlpack_device__()), **attributes)
        monkeypatch.setitem(sys.modules, name, module)

    def no(self):
        return False

    stream = SimpleNamespace(cuda_stream=77)
    library("cupy")
    library("torch", version=SimpleNamespace(hip=None), cuda=SimpleNamespace(current_stream={1: stream}.get))
    array = lender("cupy", device=SimpleNamespace(id=1))
    plain = {"requires_grad": False, "is_conj": no, "is_neg": no, "is_cpu": False, "is_cuda": True}
    tensor = lender("torch", **plain, get_device=lambda _: 1)
    function = polyacc.jit(incremented)
    for _ in range(CALLS):
        assert function(array) == [("cupy", (2, 1)), array]
        assert function(tensor) == [("torch", (2, 1)), tensor]
        for other in (Interfaced(array.view), polyacc.to_device(np.ones(64), 1)):
            made, same = function(other)
            assert same is other and made.storage.gpu.ordinal == 1
    assert len(stand_in.waits[77]) == CALLS


def test_tuning_runs_on_copies_on_the_same_gpu(stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("POLYACC_TUNING_DIR", str(tmp_path))
    x, out = on_gpu(np.ones(64), 1), on_gpu(np.ones(64), 1)
    assert polyacc.jit(scale).tune(2.0, Interfaced(x), Interfaced(out), budget_s=0).path.exists()
    assert {(launch.device, passes(launch, out)) for launch in stand_in.launches} == {(1, False)}


def test_c_functions_take_them_too(tmp_path, stand_in):
    path = tmp_path / "fill.c"
    path.write_text("void fill(int n, float a[][2]) { for (int i = 0; i < n; i++) a[i][1] = i; }")
    fill, flat = polyacc.load(path).fill, on_gpu(np.zeros(128, np.float32))
    fill(64, Interfaced(flat))
    assert passes(stand_in.launches[0], flat)
    with pytest.raises(ValueError, match="must be C-contiguous"):
        fill(8, Interfaced(flat[::2]))
