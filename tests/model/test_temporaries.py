"""Operations on whole arrays get the kernels that the same loops would, and no needless arrays."""

import numpy as np
import pytest

import polyacc
from tests.frontend_python.helpers import define


def compiled(source, *args):
    """Checked against NumPy on the simulator. Gives the function and its explanation."""
    function = polyacc.jit(define(source), target="sim", _checked=True, _tiny_tiles=True)
    function.verify(*args)
    return function, function.explain(*args).to_dict()


def arrays(*shapes):
    return [np.random.default_rng(seed).random(shape) for seed, shape in enumerate(shapes)]


def strategies(report):
    return [kernel["strategy"] for kernel in report["kernels"]]


def arrays_of(report):
    parameters = (each for kernel in report["kernels"] for each in kernel["params"])
    return {each["name"] for each in parameters if each["type"].endswith("*")}


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
def test_a_stencil_of_several_stages_is_one_kernel_that_reads_only_its_arguments():
    source = """
        def kernel(u, out):
            curve = u[2:] - 2 * u[1:-1] + u[:-2]
            flux = curve[1:] - curve[:-1]
            flux = np.where(flux * (u[2:-1] - u[1:-2]) > 0, 0, flux)
            out[2:-2] = u[2:-2] - (flux[1:] - flux[:-1])
    """
    function, report = compiled(source, *arrays(100, 100))
    assert (strategies(report), arrays_of(report)) == (["map"], {"u", "out"})
    assert [(each["line"], each["depth"], each["parallel_dims"]) for each in report["statements"]] == [
        (line, 1, 1) for line in (2, 3, 4, 5)
    ]
    assert "computed for their uses at line 3" in str(function.explain(*arrays(100, 100)))
    # The guards send these elsewhere: the same array twice, a stretched axis, and slices without elements.
    for args in (arrays(100) * 2, arrays(5, 40), arrays(2, 2)):
        function.verify(*args)


def test_a_formula_is_not_moved_past_a_write_to_its_operand():
    source = """
        def kernel(a, b, c):
            doubled = a * 2
            a[:] = 0
            b[:] += doubled
            c[1:] = c[:-1] + 1
            c[0] = c[1] * c[0]
    """
    _, report = compiled(source, *arrays(70, 70, (3, 70)))
    assert all(each["parallel_dims"] == each["depth"] for each in report["statements"])


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
def test_sliced_time_loops_get_time_tiles():
    source = """
        def kernel(u, dt, dx, steps):
            for _ in range(steps):
                u = u + 0.1
                u[1:-1] += dt / dx**2 * (u[2:] + u[:-2])
            return u
    """
    function, report = compiled(source, *arrays(300), 0.1, 0.7, 7)
    assert "time stencil" in strategies(report)
    # The quotient is worked out before the loop, but only if there is a step.
    function.verify(*arrays(300), 0.1, 0.0, 0)
    with pytest.raises(ZeroDivisionError):
        function(*arrays(300), 0.1, 0.0, 7)


def test_a_product_is_a_contraction_with_its_epilogue():
    source = "def kernel(A, B, C):\n    C[:] = np.maximum(2 * (A @ B.T) + C, 1)"
    _, report = compiled(source, *arrays((40, 9), (35, 9), (40, 35)))
    assert (strategies(report), arrays_of(report)) == (["contraction"], {"A", "B", "C"})


def test_rows_of_varying_length_stay_parallel():
    source = """
        def kernel(L, x, out):
            for i in range(len(out)):
                weights = np.exp(L[i, : i + 1] * x[: i + 1])
                out[i] = weights @ x[: i + 1] / weights.sum()
    """
    _, report = compiled(source, *arrays((40, 40), 40, 40))
    assert all(each["parallel_dims"] for each in report["statements"])
