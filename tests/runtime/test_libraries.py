"""The real torch, JAX, CuPy and Numba, where they are installed. Those on a GPU also need one."""

import gc
import subprocess
import sys

import numpy as np
import pytest

import polyacc
from polyacc.runtime.cuda import find_device
from tests.api.kernels import scale
from tests.runtime.test_foreign_arrays import CALLS, copy, incremented

needs_gpu = pytest.mark.skipif(not find_device(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def doubled(x):
    return x * 2


def torch_for(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs torch with CUDA")
    return torch


def test_no_library_is_imported():
    script = (
        "import sys, polyacc; from tests.api.kernels import scale; x = polyacc.to_device([1.0]);"
        "polyacc.jit(scale, _ordered=True)(2, x, x);"
        "assert not {'torch', 'jax', 'cupy', 'numba'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@pytest.mark.parametrize("device", DEVICES)
def test_torch_tensors_are_written_in_place_and_returned(device):
    torch, function = torch_for(device), polyacc.jit(copy)
    for dtype in (torch.float32, torch.bfloat16, torch.bool, torch.complex64):
        source = (torch.arange(60, device=device).reshape(6, 10) % 7).to(dtype)[1:, 1::2].T
        for _ in range(CALLS):
            target = torch.zeros(5, 5, dtype=dtype, device=device)
            function(source, target)
            assert torch.equal(target, source)
    assert function.verify(source, target)

    x, twice = torch.arange(64, device=device).to(torch.bfloat16), polyacc.jit(doubled)
    results = [twice(x) for _ in range(CALLS)]
    gc.collect()
    assert all(torch.equal(each, 2 * x) and each.device == x.device for each in results)
    assert polyacc.jit(incremented)(x)[1] is x
    assert torch.equal(polyacc.jit(lambda x: x[1::2])(x), x[1::2])
    assert torch.from_dlpack(polyacc.to_device(x)).tolist() == x.tolist()


@pytest.mark.parametrize("device", DEVICES)
def test_a_tensor_that_is_more_than_its_memory_is_refused(device):
    torch, function = torch_for(device), polyacc.jit(doubled)
    x, z = torch.ones(8, device=device), torch.ones(8, dtype=torch.complex64, device=device)
    for _ in range(CALLS):
        function(z.imag)
    for tensor, message in [
        (x.clone().requires_grad_(), "detach"),
        (z.conj(), "resolve_conj"),
        (z.conj().imag, "resolve_neg"),
        (x.to_sparse(), "cannot be used"),
        (x.to("meta"), "cannot be used"),
    ]:
        with pytest.raises(TypeError, match=f"argument `x`.*{message}"):
            function(tensor)


@pytest.mark.parametrize("device", DEVICES)
def test_autograd_learns_which_tensors_were_written(device):
    torch, function = torch_for(device), polyacc.jit(scale)
    weights = torch.ones(8, device=device, requires_grad=True)
    for _ in range(CALLS):
        x, out = torch.ones(8, device=device), torch.ones(8, device=device)
        from_x, from_out = (weights * x).sum(), (weights * out).sum()
        function(2.0, x, out)
        from_x.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            from_out.backward()
    with torch.inference_mode():
        unversioned = torch.zeros(8, device=device)
    function(2.0, x, unversioned)
    assert (unversioned == 2).all()


@needs_gpu
def test_a_call_is_ordered_with_torchs_stream():
    torch, function = torch_for("cuda"), polyacc.jit(scale)
    with torch.cuda.stream(torch.cuda.Stream()):
        x, out = torch.zeros(1 << 20, device="cuda"), torch.zeros(1 << 20, device="cuda")
        for step in range(1, 2 * CALLS):
            torch.cuda._sleep(20_000_000)
            x += 1
            function(2.0, x, out)
            assert (out == 2 * step).all()


@pytest.mark.parametrize("device", DEVICES)
def test_jax_arrays_are_read_and_returned_but_never_written(device):
    jax = pytest.importorskip("jax")
    if device == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    x = jax.device_put(np.arange(64, dtype=np.float32), jax.devices(device)[0])
    function = polyacc.jit(doubled)
    for _ in range(CALLS):
        result = function(x)
        assert isinstance(result, jax.Array) and result.device == x.device and (result == 2 * x).all()
    assert (polyacc.jit(lambda x: x[::-2])(x) == x[::-2]).all()
    with pytest.raises(ValueError, match="writes to `out`, which is read-only: JAX's arrays are immutable"):
        polyacc.jit(scale)(2.0, x, result)


@needs_gpu
def test_cupy_arrays_are_used_in_the_order_of_their_stream():
    cupy, function = pytest.importorskip("cupy"), polyacc.jit(scale)
    with cupy.cuda.Stream(non_blocking=True):
        x, out = cupy.zeros(1 << 22), cupy.zeros(1 << 23)
        for step in range(1, 2 * CALLS):
            x += 1
            function(2.0, x, out[::-2])
            assert out.sum() == 2 * step * x.size
        assert isinstance(polyacc.jit(doubled)(x), cupy.ndarray)
    assert cupy.asarray(polyacc.to_device(np.arange(4))).sum() == 6


@needs_gpu
def test_numba_arrays_are_used_and_returned():
    cuda = pytest.importorskip("numba.cuda")
    if not cuda.is_available():
        pytest.skip("needs Numba with CUDA")
    x = cuda.to_device(np.arange(64.0), stream=cuda.stream())
    assert (polyacc.jit(doubled)(x[1::2]).copy_to_host() == 2 * np.arange(64)[1::2]).all()
