"""Runs two versions of a function on copies of the same arguments, and compares all that they do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyacc.dispatch.copies import arrays_in, copy_arguments, map_arrays, placed_like
from polyacc.errors import CompileError, PerformanceWarning
from polyacc.runtime.cuda import CudaError
from polyacc.runtime.outcome import KernelError
from polyacc.runtime.views import View

#: By the narrowest float type of a call, in bytes. Roughly the square root of its precision.
_TOLERANCES = {2: 3e-2, 4: 3e-4, 8: 1e-8}
#: These say nothing about what the function computes.
_NOT_BEHAVIOUR = (CompileError, PerformanceWarning, CudaError, KernelError, MemoryError)


class Mismatch(AssertionError):
    """The compiled function and its reference differ."""


@dataclass(frozen=True, slots=True)
class Agreement:
    function: str
    reference: str
    #: Relative. At 0, floats were equal bit for bit, NaN payloads aside.
    tolerance: float
    #: The name of the exception that both raised, if they did.
    raised: str | None = None

    def __str__(self) -> str:
        closeness = f"to a relative {self.tolerance:g}" if self.tolerance else "exactly"
        how = f": both raise {self.raised}" if self.raised else f" {closeness}"
        return f"{self.function} agrees with {self.reference}{how}"


@dataclass(frozen=True, slots=True)
class Contender:
    name: str
    function: Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Trial:
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    #: The names of `args`.
    labels: Sequence[str]
    #: Arrays that a run may reach other than through its arguments, as globals. They are put back.
    state: Mapping[str, View]


def compare_runs(ours: Contender, reference: Contender, trial: Trial, exact: bool) -> Agreement:
    """Raises Mismatch at the first difference."""
    got, got_error = observe(ours.function, trial)
    want, want_error = observe(reference.function, trial, on_host=True)
    if got_error or want_error:
        if want_error and isinstance(got_error, type(want_error)):
            return Agreement(ours.name, reference.name, 0.0, type(want_error).__name__)
        raise Mismatch(f"{ours.name} {_ending(got_error)}, but {reference.name} {_ending(want_error)}")
    if difference := difference_between(got, want, trial, exact):
        raise Mismatch(f"{ours.name} differs from {reference.name}: {difference}")
    return Agreement(ours.name, reference.name, _tolerance(want, trial, exact))


def difference_between(
    got: Mapping[str, Any], want: Mapping[str, Any], trial: Trial, exact: bool
) -> str | None:
    """The first one between what `observe` saw in two runs."""
    tolerance = _tolerance(want, trial, exact)
    return next(
        filter(None, (first_difference(label, got[label], want[label], tolerance) for label in want)), None
    )


def _tolerance(want: Mapping[str, Any], trial: Trial, exact: bool) -> float:
    return 0.0 if exact else tolerance_for([*want.values(), *trial.args, *trial.kwargs.values()])


def observe(
    function: Callable[..., Any], trial: Trial, on_host: bool = False
) -> tuple[dict[str, Any], Exception | None]:
    """Every array after a run and its result, by name, or else what it raised.

    With `on_host`, the copies of device arrays are NumPy's.
    """
    originals, count = [*trial.args, *trial.kwargs.values()], len(trial.args)
    copies = copy_arguments(originals)
    before = {name: view.copy() for name, view in trial.state.items()}
    try:
        with np.errstate(all="ignore"), placed_like(copies if on_host else originals, copies) as given:
            result = function(*given[:count], **dict(zip(trial.kwargs, given[count:], strict=True)))
        result = map_arrays(np.asarray, result)
        seen = {name: view.copy() for name, view in trial.state.items()}
        for label, copy in zip([*trial.labels, *trial.kwargs], copies, strict=True):
            seen.update(arrays_in(copy, label))
        return {**seen, "the result": result}, None
    except _NOT_BEHAVIOUR:
        raise
    except Exception as error:
        return {}, error
    finally:
        for name, view in trial.state.items():
            if view.size:  # An empty array may be read-only.
                np.copyto(view, before[name])


def _ending(error: Exception | None) -> str:
    return "returns" if error is None else f"raises {type(error).__name__} ({error})"


def tolerance_for(values: Iterable[Any]) -> float:
    found = [item for value in values for item in _items_in(value)]
    dtypes: Iterable[Any] = (value.dtype for value in found if isinstance(value, np.ndarray | np.generic))
    leaves = (dtype[name].base if name else dtype for dtype in dtypes for name in dtype.names or [""])
    sizes = (leaf.itemsize // (2 if leaf.kind == "c" else 1) for leaf in leaves if _is_float(leaf))
    return _TOLERANCES[min([8, *sizes])]


def _items_in(value: Any) -> list[Any]:
    return [one for item in value for one in _items_in(item)] if isinstance(value, tuple | list) else [value]


def _is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or dtype.name == "bfloat16"


def first_difference(label: str, got: Any, want: Any, tolerance: float) -> str | None:
    """Compares returned values or arrays. `tolerance` is relative to a float, or to a typical one."""
    if got is want:
        return None
    if any(value is None or isinstance(value, tuple | list) for value in (got, want)):
        if type(got) is not type(want) or len(got or ()) != len(want or ()):
            return f"{label} is {got!r}, not {want!r}"
        parts = [(f"{label}[{at}]", mine, want[at]) for at, mine in enumerate(got or ())]
    elif np.ndim(want) and np.asarray(got).dtype != want.dtype:
        return f"{label} has elements of type {np.asarray(got).dtype}, not {want.dtype}"
    elif names := np.asarray(want).dtype.names:
        parts = [(f"{label}[{name!r}]", got[name], want[name]) for name in names]
    else:
        return _first_element(label, np.asarray(got), np.asarray(want), tolerance)
    return next(filter(None, (first_difference(*part, tolerance) for part in parts)), None)


def _first_element(label: str, got: View, want: View, tolerance: float) -> str | None:
    if got.shape != want.shape:
        return f"{label} has the shape {got.shape}, not {want.shape}"
    differs = ~np.asarray(_close(got, want, tolerance) if _is_float(want.dtype) else got == want)
    if not differs.any():
        return None
    at = np.unravel_index(differs.argmax(), differs.shape)
    place = f"{label}[{', '.join(map(str, at))}]" if at else label
    count = f" ({np.count_nonzero(differs):,} of {differs.size:,} elements differ)" if at else ""
    return f"{place} is {got[at]}, not {want[at]}{count}"


def _close(got: View, want: View, tolerance: float) -> View:
    with np.errstate(all="ignore"):
        wide = np.complex128 if "c" in (got.dtype.kind, want.dtype.kind) else np.float64
        got, want = got.astype(wide), want.astype(wide)
        # A sum that cancels to almost nothing keeps the rounding error of its terms.
        sizes = np.abs(want[np.isfinite(want) & (want != 0)])
        floor = tolerance * float(np.median(sizes)) if sizes.size else 0.0
        close = np.asarray(np.isclose(got, want, rtol=tolerance, atol=floor, equal_nan=True))
    signs = (np.signbit(got.real) == np.signbit(want.real)) & (np.signbit(got.imag) == np.signbit(want.imag))
    return close if tolerance else close & (np.isnan(want) | signs)
