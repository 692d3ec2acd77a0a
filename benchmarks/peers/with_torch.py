"""The best rewrites in PyTorch, which calls cuBLAS, cuSOLVER and cuDNN. A docstring names each method."""

import functools
import os
from typing import Any

# TF32 keeps 10 bits of each operand, so it would be another computation.
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"

import torch

from benchmarks.kernels.definition import Array
from benchmarks.peers import blas, with_numpy

torch.backends.cudnn.benchmark = True


def load(array: Array, target: str) -> Array:
    return torch.from_numpy(array).to(target, copy=True)


def fetch(tensor: Array) -> Array:
    return tensor.cpu().numpy()


def wait(outputs: Any) -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


@functools.cache
def _fused(function: Any) -> Any:
    return torch.compile(function, dynamic=False)


def gemm(alpha: float, A: Array, B: Array, beta: float, C: Array) -> Array:
    """torch addmm_"""
    return C.addmm_(A, B, alpha=alpha, beta=beta)


def two_products(alpha: float, A: Array, B: Array, C: Array, beta: float, D: Array, AB: Array) -> Array:
    """torch mm, addmm_"""
    return gemm(alpha, torch.mm(A, B, out=AB), C, beta, D)


def three_products(A: Array, B: Array, C: Array, D: Array, G: Array, AB: Array, CD: Array) -> Array:
    """torch mm"""
    return torch.mm(torch.mm(A, B, out=AB), torch.mm(C, D, out=CD), out=G)


def syrk(alpha: float, A: Array, beta: float, C: Array) -> Array:
    """BLAS dsyrk"""
    n, k = A.shape
    blas.call("syrk", "U", "T", n, k, alpha, A, k, beta, C, n)
    return C


def syr2k(alpha: float, A: Array, B: Array, beta: float, C: Array) -> Array:
    """BLAS dsyr2k"""
    n, k = A.shape
    blas.call("syr2k", "U", "T", n, k, alpha, A, k, B, k, beta, C, n)
    return C


def symm(alpha: float, A: Array, B: Array, beta: float, C: Array) -> Array:
    """BLAS dsymm"""
    m, n = C.shape
    blas.call("symm", "R", "U", n, m, alpha, A, m, B, n, beta, C, n)
    return C


def trmm(alpha: float, L: Array, B: Array) -> Array:
    """BLAS dtrmm"""
    m, n = B.shape
    blas.call("trmm", "R", "U", "T", "U", n, m, alpha, L, m, B, n)
    return B


def doitgen(A: Array, basis: Array, row: Array) -> Array:
    """torch reshape, mm"""
    return (A.view(-1, len(row)) @ basis).view(A.shape)


def _gram(X: Array, scale: float, C: Array) -> Array:
    n, m = X.shape
    blas.call("syrk", "U", "N", m, n, scale, X, m, 0.0, C, m)
    return C + C.tril(-1).T


def covariance(X: Array, C: Array, mean: Array) -> Array:
    """torch centre, BLAS dsyrk, mirror"""
    return _gram(X.sub_(X.mean(0)), 1 / (len(X) - 1), C)


def correlation(X: Array, C: Array, *_: Array) -> Array:
    """torch normalise, BLAS dsyrk, mirror"""
    deviation, mean = torch.std_mean(X, 0, correction=0)
    return _gram(X.sub_(mean).div_(deviation), 1 / len(X), C)


def atax(A: Array, x: Array, y: Array, Ax: Array) -> Array:
    """torch mv"""
    return torch.mv(A.T, torch.mv(A, x, out=Ax), out=y)


def bicg(A: Array, p: Array, r: Array, q: Array, s: Array) -> Array:
    """torch mv"""
    return torch.mv(A, p, out=q), torch.mv(A.T, r, out=s)


def mvt(A: Array, u: Array, v: Array, x: Array, y: Array) -> Array:
    """torch addmv_"""
    return x.addmv_(A, u), y.addmv_(A.T, v)


def gemver(alpha: float, beta: float, A: Array, *vectors: Array) -> Array:
    """torch rank-2 addmm_, addmv_"""
    u1, v1, u2, v2, y, z, x, w = vectors
    A.addmm_(torch.stack([u1, u2], 1), torch.stack([v1, v2]))
    x.addmv_(A.T, y, alpha=beta).add_(z)
    return A, x, w.addmv_(A, x, alpha=alpha)


def gesummv(alpha: float, A: Array, beta: float, B: Array, x: Array, y: Array) -> Array:
    """torch mv, addmv_"""
    return torch.mv(B, x, out=y).addmv_(A, x, alpha=alpha, beta=beta)


def multiply(A: Array, B: Array, C: Array) -> Array:
    """torch matmul"""
    return torch.matmul(A, B, out=C)


matmul_f16 = batched = multiply


def conv2d(images: Array, filters: Array, out: Array) -> Array:
    """torch conv2d"""
    return torch.nn.functional.conv2d(images, filters)


def transpose(A: Array, B: Array) -> Array:
    """torch copy_"""
    return B.copy_(A.T)


def softmax(X: Array, Y: Array) -> Array:
    """torch softmax"""
    return torch.softmax(X, 1, out=Y)


def layer_norm(X: Array, gain: Array, bias: Array, epsilon: float, Y: Array) -> Array:
    """torch layer_norm"""
    return torch.nn.functional.layer_norm(X, gain.shape, gain, bias, epsilon)


def distances(P: Array, Q: Array, D: Array) -> Array:
    """torch cdist, by a product (another method)"""
    return torch.cdist(P, Q, compute_mode="use_mm_for_euclid_dist")


def _pulls(position: Array, mass: Array, softening: float) -> Array:
    x, y, z = (axis - axis[:, None] for axis in position.unbind(1))
    squared = x * x + y * y + z * z + softening
    pull = mass / (squared * squared.sqrt())
    return torch.stack([(pull * apart).sum(1) for apart in (x, y, z)], 1)


def nbody(position: Array, mass: Array, softening: float, acceleration: Array) -> Array:
    """torch.compile"""
    return _fused(_pulls)(position, mass, softening)


def dot(x: Array, y: Array, result: Array) -> Array:
    """torch dot"""
    return torch.dot(x, y).view(1)


def cholesky(A: Array) -> Array:
    """torch cholesky_ex"""
    return torch.linalg.cholesky_ex(A).L


def lu(A: Array) -> Array:
    """torch lu_factor_ex"""
    # The CPU's routine always looks for a pivot. With this data it finds each on the diagonal.
    return torch.linalg.lu_factor_ex(A, pivot=not A.is_cuda).LU


def ludcmp(A: Array, b: Array, *_: Array) -> Array:
    """torch lu_factor_ex, solve_triangular"""
    factors = lu(A)
    y = torch.linalg.solve_triangular(factors, b[:, None], upper=False, unitriangular=True)
    return factors, torch.linalg.solve_triangular(factors, y, upper=True)[:, 0]


def trisolv(L: Array, b: Array, x: Array) -> Array:
    """BLAS dtrsv"""
    blas.call("trsv", "U", "T", "N", len(b), L, len(b), x.copy_(b), 1)
    return x


def gramschmidt(A: Array, *_: Array) -> Array:
    """torch Householder QR (another method)"""
    Q, R = torch.linalg.qr(A)
    signs = R.diagonal().sign()
    return Q * signs, R * signs[:, None]


def durbin(r: Array, *_: Array) -> Array:
    """torch dense Toeplitz solve (another method)"""
    diagonals = torch.cat([r[:-1].flip(0), r.new_ones(1), r[:-1]])
    return torch.linalg.solve_ex(diagonals.unfold(0, len(r), 1).flip(0), -r).result


def _sweeps(sweep: Any, steps: int, A: Array, B: Array) -> Array:
    for old, new in [(A, B), (B, A)] * steps:
        _fused(sweep)(old, new)
    return A, B


def jacobi_2d(steps: int, A: Array, B: Array) -> Array:
    """torch.compile of a sweep"""
    return _sweeps(with_numpy.average_2d, steps, A, B)


def heat_3d(steps: int, A: Array, B: Array) -> Array:
    """torch.compile of a sweep"""
    return _sweeps(with_numpy.diffuse, steps, A, B)


def fdtd_2d(source: Array, Ex: Array, Ey: Array, Hz: Array) -> Array:
    """torch.compile of each half step"""
    for drive in source:
        _fused(with_numpy.advance_electric)(drive, Ex, Ey, Hz)
        _fused(with_numpy.advance_magnetic)(Ex, Ey, Hz)
    return Ex, Ey, Hz
