"""The entry points: `jit`, `load` and `to_device`."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

import numpy as np

from polyacc.options import as_pins
from polyacc.settings import Request, Settings, for_a_copy, with_environment

if TYPE_CHECKING:
    from polyacc.dispatch import JitFunction
    from polyacc.frontend.c import TranslationUnit
    from polyacc.runtime.arrays import DeviceArray

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@overload
def jit(
    function: Callable[_Parameters, _Result],
    /,
    *,
    target: Request = ...,
    exact: bool = ...,
    strict: bool = ...,
    ftz: bool = ...,
    pin: Mapping[str, int | str] | None = ...,
    **switches: Any,
) -> JitFunction[_Parameters, _Result]: ...


@overload
def jit(
    *,
    target: Request = ...,
    exact: bool = ...,
    strict: bool = ...,
    ftz: bool = ...,
    pin: Mapping[str, int | str] | None = ...,
    **switches: Any,
) -> Callable[[Callable[_Parameters, _Result]], JitFunction[_Parameters, _Result]]: ...


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    target: Request = "auto",
    exact: bool = False,
    strict: bool = False,
    ftz: bool = False,
    pin: Mapping[str, int | str] | None = None,
    **switches: Any,
) -> JitFunction | Callable[[Callable[..., Any]], JitFunction]:
    """Compiles a function of plain loops when it is first called. Use it as `@jit` or `@jit(...)`.

    target: "cuda", "sim" (the GPU's kernels, simulated), "cpu", or "auto" (whichever is faster).
    exact: keep the source's order of float operations, and raise wherever CPython does.
    strict: raise where a PerformanceWarning would be given.
    ftz: flush float32 subnormals to zero in GPU kernels.
    pin: values for choices that `explain` lists, such as {"block": 128}, in place of any tuning.

    Numba's options for speed, such as `parallel` and `fastmath`, are accepted and have no effect.
    """
    switches = {name: value for name, value in switches.items() if name not in _NUMBA_OPTIONS}
    settings = _settings(target, exact, strict, ftz, pin, switches)

    def decorate(function: Callable[..., Any]) -> JitFunction:
        from polyacc.dispatch import JitFunction
        from polyacc.frontend.python import PythonSource

        return JitFunction(PythonSource(getattr(function, "py_func", None) or function, exact), settings)

    return decorate if function is None else decorate(function)


def load(
    path: str | os.PathLike[str],
    defines: Mapping[str, object] | None = None,
    include_dirs: Sequence[str | os.PathLike[str]] = (),
    *,
    target: Request = "auto",
    exact: bool = False,
    strict: bool = False,
    ftz: bool = False,
    pin: Mapping[str, int | str] | None = None,
    **switches: Any,
) -> LoadedFile:
    """Reads a C file. Its functions and file-scope variables are attributes of the result.

    `defines` and `include_dirs` are the compiler's -D and -I. The other keywords are those of `jit`.
    """
    from polyacc.frontend.c import parse

    settings = _settings(target, exact, strict, ftz, pin, switches)
    if isinstance(include_dirs, str | os.PathLike):
        raise TypeError("include_dirs must be a list of folders")
    return LoadedFile(parse(path, defines, include_dirs), settings)


def to_device(array: object, device: int | None = None) -> DeviceArray:
    """A copy that stays on the GPU between calls, or in the host's memory where there is no GPU.

    `device` is the number of a GPU that must be there.
    """
    from polyacc.runtime import cuda
    from polyacc.runtime.arrays import copy_to
    from polyacc.runtime.foreign import is_foreign

    if is_foreign(array):
        from polyacc.dispatch.borrowing import borrow_array

        array = borrow_array(array)
    host = np.asarray(array)
    if host.dtype.hasobject or host.dtype.kind in "SUMm":
        raise TypeError(f"to_device takes an array of numbers, not of {host.dtype}")
    if device is not None:
        return copy_to(host, cuda.open_device(operator.index(device)))
    settings = with_environment(Settings())
    wants_gpu = settings.target in ("auto", "cuda") and not settings.disabled
    return copy_to(host, cuda.find_device() if wants_gpu else None)


class LoadedFile:
    """A C file. Its own attributes start with `_polyacc`, so that they hide none of the file's names."""

    _polyacc_unit: TranslationUnit
    _polyacc_settings: Settings

    def __init__(self, unit: TranslationUnit, settings: Settings) -> None:
        vars(self).update(_polyacc_unit=unit, _polyacc_settings=settings)

    def __getattr__(self, name: str) -> Any:
        from polyacc.dispatch import JitFunction

        if name.startswith("_polyacc"):
            raise AttributeError(name)
        unit = self._polyacc_unit
        if name in unit.variables:
            variable = unit.variable(name)
            return variable if variable.ndim else variable[()]
        if name not in unit.functions:
            known = ", ".join(dir(self)) or "nothing"
            raise AttributeError(f"{unit.path} has no function or variable {name!r}: it has {known}")
        return vars(self).setdefault(name, JitFunction(unit.source(name), self._polyacc_settings))

    def __setattr__(self, name: str, value: Any) -> None:
        unit = self._polyacc_unit
        if name not in unit.variables:
            raise AttributeError(f"{unit.path} has no variable {name!r} that can be set")
        unit.variable(name)[...] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedFile, (self._polyacc_unit, for_a_copy(self._polyacc_settings))

    def __dir__(self) -> list[str]:
        return [*self._polyacc_unit.functions, *self._polyacc_unit.variables]

    def __repr__(self) -> str:
        return f"<polyacc file {self._polyacc_unit.path}: {', '.join(dir(self))}>"


#: The keywords for work on polyacc itself, each of which sets the field of Settings after its underscore.
_SWITCHES = ("_checked", "_tiny_tiles", "_ordered", "_debug", "_arch")

#: They ask for what polyacc does anyway, or allow what it has no use for.
_NUMBA_OPTIONS = ("nopython", "parallel", "fastmath", "cache", "nogil", "boundscheck", "inline")


def _settings(
    target: Request,
    exact: bool,
    strict: bool,
    ftz: bool,
    pin: Mapping[str, int | str] | None,
    switches: Mapping[str, Any],
) -> Settings:
    for name in switches:
        if name not in _SWITCHES:
            raise TypeError(f"unknown option {name!r}: the options are target, exact, strict, ftz and pin")
    private = {name.removeprefix("_"): value for name, value in switches.items()}
    return with_environment(
        Settings(target, exact, strict, ftz, None if pin is None else as_pins(pin), **private)
    )
