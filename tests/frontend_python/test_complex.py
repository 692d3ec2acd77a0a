import cmath
import itertools

import numpy as np
import pytest

from polyacc import CompileError
from polyacc.frontend.python.compound import formulas
from tests.frontend_python.helpers import agrees, define, ordered, translate

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(3, 4)) + 1j * RNG.normal(size=(3, 4))
FINITE = [0.0, -0.0, 1e-9, 0.6, -0.9, 1.0, -1.0, 3.5, -50.0, 700.0]


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "log",
        "sqrt",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "asin",
        "acos",
        "atan",
        "asinh",
        "acosh",
        "atanh",
    ],
)
def test_formulas_agree_with_numpy_on_cuts_and_at_infinity(name):
    parts = FINITE if name.startswith("a") else [*FINITE, np.inf, -np.inf, np.nan]
    with np.errstate(all="ignore"):
        for x, y in itertools.product(np.array(parts), repeat=2):
            got, want = getattr(formulas, name)(x, y), getattr(np, name)(complex(x, y))
            if not np.isfinite([x, y]).all() and cmath.isnan(want):  # an infinity's sign is then open
                got, want = np.abs(got), complex(abs(want.real), abs(want.imag))
            np.testing.assert_allclose(
                got, (want.real, want.imag), rtol=1e-14, atol=1e-300, err_msg=f"{x}, {y}"
            )


def test_operators_are_bit_identical_and_keep_their_types():
    kernel = define(
        "def kernel(a, b): return a + b, a - b, a * b, a / b, -a, a == b, not a, b.imag, a.conjugate()"
    )
    numbers = 0.3 - 1.7j, np.complex64(2 + 0.1j), np.complex128(-0.7 + 5j)
    others = 3, np.float64(0.3), np.float32(0.3), np.int16(7)
    compiled = ordered(kernel, exact=True)
    for a, b in [
        *zip(numbers, numbers[::-1], strict=True),
        *itertools.product(numbers[:2], others[1::2]),
        (1j, 3),
        (2j, 1 + 3j),
    ]:
        compiled.verify(a, b)
        assert list(map(type, compiled(a, b))) == list(map(type, kernel(a, b)))
    for b in (0j, complex(np.inf, 1), complex(0, np.nan)):
        compiled.verify(1 + 2j, b)
        compiled.verify(np.complex128(1 + 2j), numbers[2] * 0 + b)
    assert [str(part.type) for part in translate(kernel, numbers[1], 1).parameters[:2]] == ["float32"] * 2


def test_functions_of_scalars():
    kernel = define(
        """
        def kernel(z, x, n):
            powers = z**2, z**-3, z**0, z**0.5, z**n, 2**z, z**z, (0 * z) ** x
            made = complex(x, n), complex(z, z), np.complex64(x), cmath.rect(x, 2), np.conj(z), np.real(x)
            close = cmath.isclose(z, z + 1e-12j), cmath.isclose(z, x, abs_tol=2.0)
            return powers, made, close, cmath.polar(z), cmath.sqrt(-x), cmath.log(z, 3), np.angle(-x), z != 1j
        """
    )
    compiled = agrees(kernel, (0.5 - 2j, 1.5, 7), (-3 + 0j, 2.0, -2), (1j, 0.0, 150), exact=False)
    assert isinstance(compiled(1j, 1.0, 1)[1][2], np.complex64)
    agrees(define("def kernel(z): return cmath.log(z), cmath.exp(z)"), (0j,), (1000 + 0j,))
    agrees(define("def kernel(z): return z**-1"), (0j,))


def test_loops_over_complex_elements():
    kernel = define(
        """
        def kernel(z, w, c):
            total, last = 0, c
            for i, row in enumerate(z):
                for j, x in enumerate(row):
                    total += x * TURNS[j] + TABLE[i]
                    last = last * last / 4 + c if x.real > 0 else 1
                    w[j] = w[j] * x
                    w[0] += w[j] * 1j
                z.imag[i, 0] = abs(last)
            w.real = w.imag
            return total, last, sum(x**2 for x in w)
        """,
        TURNS=(1, 1j, -1, -1j),
        TABLE=Z[:, 0].copy(),
    )
    swapped = Z.astype(Z.dtype.newbyteorder())
    agrees(
        kernel, (Z, Z[0].copy(), 0.5j), (Z[::-1, :3].T, Z[1], 0.5j), (swapped, Z[0].copy(), 1j), exact=False
    )
    agrees(kernel, (Z.astype(np.complex64), Z[0].astype(np.complex64), 0.5j), exact=False)


def test_whole_complex_arrays():
    kernel = define(
        """
        def kernel(z, x):
            psi = np.exp(1j * x) / (1 + abs(z[0]))
            for _ in range(3):
                psi = psi * z[1] + np.roll(psi, 1).conj()
            z[1:] = z[:-1] * psi
            z *= 2j
            inside = abs(z) < 3
            z[inside] = z[inside] ** 2 + 1
            z[[0, 1], [1, 0]] = z[[1, 0], [0, 1]] * 1j
            np.add.at(z, ([0, 0], [1, 1]), z[0, :2])
            out = np.empty((2, 4), complex)
            out.fill(1j if np.iscomplexobj(z) and z[0, 0] not in (1, 2j) else 0)
            out[0] += z.sum(axis=0)
            out[1] = np.where(x > 1, psi, 0)
            products = z @ z.T.conj(), np.vdot(psi, z[0]), x @ psi, np.einsum("ij,j,j->i", z, psi, psi)
            made = x.astype(np.complex64), np.array([1, 2j]), np.full(2, 1j), np.concatenate((x, psi))
            return psi, out, products, made, np.linalg.norm(z), z.std(), np.zeros_like(z).any(), len(z)
        """
    )
    agrees(kernel, (Z, np.arange(4.0)), exact=False)


def test_complex_arrays_are_promoted_as_in_numpy():
    kernel = define(
        "def kernel(z, k): return z * k.astype(np.int16), z * k, z * 0.1j, np.float16(k) * 1j, abs(z)"
    )
    agrees(kernel, (Z[0].astype(np.complex64), np.arange(4)), exact=False)


def test_returned_complex_arrays_share_memory_as_in_numpy():
    compiled = ordered(
        define("def kernel(z, n):\n    w = z * 2\n    return z, z[1:, n], z.imag, w, w[:n].T, w.real, w")
    )
    z = Z.copy()
    same, column, imag, w, top, real, again = compiled(z, 2)
    assert same is z
    assert again is w
    column[:], top[:] = 7, 5j
    assert (z[1:, 2].tolist(), imag[1, 2], w[:2].sum(), real.tolist()) == ([7, 7], 0, 40j, w.real.tolist())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return z[0, 0] < 1", "not defined for a complex number"),
        ("return np.angle(z, True)", "not defined for"),
        ("return math.sin(z[0, 0])", "complex"),
        ("z.real[0, 0] = z[0, 1]", "complex"),
        ("return z.astype(float)", "drop the imaginary parts"),
        ("return z.max()", "not supported for complex numbers"),
        ("z[0, 0].real = 1", "assigning to `.real`"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(CompileError, match=message):
        translate(define(f"def kernel(z):\n    {body}"), Z)
