"""The object that `jit` and `load` give."""

from __future__ import annotations

import copy
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from polyacc.codegen import ARCHITECTURES, Instrumentation
from polyacc.compiled import Variant
from polyacc.dispatch import routing
from polyacc.dispatch.borrowing import borrow_arguments
from polyacc.dispatch.calls import Call
from polyacc.dispatch.copies import arrays_in, on_host
from polyacc.dispatch.dispatcher import Dispatcher
from polyacc.dispatch.profiling import Profile
from polyacc.frontend.protocol import Source
from polyacc.ir import Function, expressions, source_name, walk
from polyacc.runtime.arrays import DeviceArray
from polyacc.runtime.views import View
from polyacc.settings import Settings

if TYPE_CHECKING:
    import typing_extensions

    from polyacc.dispatch.tuner import Tuning
    from polyacc.dispatch.verification import Agreement, Trial
    from polyacc.explanation import Explanation

    _Parameters = typing_extensions.ParamSpec("_Parameters", default=...)
    _Result = typing_extensions.TypeVar("_Result", default=Any)
else:  # Before 3.13, `typing` has no defaults.
    _Parameters, _Result = ParamSpec("_Parameters"), TypeVar("_Result")
_Owner = TypeVar("_Owner")
_Rest = ParamSpec("_Rest")

_CORRECTLY_ROUNDED = {"sqrt", "floor", "ceil", "trunc", "rint", "round", "fmod", "copysign", "fma"}


@dataclass(frozen=True, slots=True)
class GpuCode:
    """The kernels of one call. Both texts are empty where it has none."""

    arch: str
    ptx: str = field(repr=False)
    llvm_ir: str = field(repr=False)
    variant: Variant = field(repr=False)


class JitFunction(Generic[_Parameters, _Result]):
    """Compiles itself for the arguments that it is called with."""

    __name__: str
    __qualname__: str

    def __init__(self, source: Source, settings: Settings) -> None:
        self.__name__ = self.__qualname__ = source.name
        if source.reference:
            functools.update_wrapper(self, source.reference)
        self.source = source
        self._dispatcher = Dispatcher(source, settings)
        self._is_plain = settings.disabled and source.reference is not None
        #: The object that this is a method of, if it is one.
        self._bound: tuple[Any, ...] = ()

    @property
    def py_func(self) -> Callable[_Parameters, _Result] | None:
        """The plain function, or None for a function in C."""
        return self.source.reference

    def __call__(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        run: Callable[..., _Result] = self._run_plain if self._is_plain else self._dispatcher.call
        return run(self._bound + args, kwargs)

    def prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """For tools that drive the compiler's stages themselves."""
        return self._dispatcher.prepare((*self._bound, *args), kwargs)

    def compile(self, /, *args: Any, arch: str | None = None, **kwargs: Any) -> GpuCode:
        """GPU code for such a call, with or without a GPU. `arch` defaults to the GPU's, or to sm_90."""
        if arch is not None and arch not in ARCHITECTURES:
            raise ValueError(f"arch must be one of {', '.join(ARCHITECTURES)}, not {arch!r}")
        dispatcher = self._dispatcher
        call = dispatcher.prepare(self._bound + args, kwargs, "cuda", arch)
        route = routing.choose(call, debug=True)
        if route.reason:
            dispatcher.warn(call, f"has no GPU kernels: {route.reason}")
            return GpuCode(call.options.arch, "", "", route.serial or route.build.variant)
        code = route.build.code(Instrumentation.NONE)
        return GpuCode(call.options.arch, code.ptx, code.device_llvm, route.build.variant)

    def explain(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Explanation:
        """What such a call runs where, and why. It runs nothing."""
        from polyacc.dispatch.explaining import explain_call

        return explain_call(self.prepare(args, kwargs), self._dispatcher.settings.debug)

    def profile(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Profile:
        """Makes the call, and reports its times, transfers and launches."""
        profile = Profile(self.__name__)
        started = perf_counter()
        profile.result = self._dispatcher.run(self.prepare(args, kwargs), profile)
        profile.compile_s = perf_counter() - started - profile.transfer_s - profile.run_s
        return profile

    def verify(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Agreement:
        """Runs on copies of the arguments, beside plain Python or for C beside the ordered code.

        Raises an AssertionError that names the first difference.
        """
        from polyacc.dispatch.verification import Contender, compare_runs

        call, settings = self.prepare(args, kwargs), self._dispatcher.settings
        if self.py_func:
            reference = Contender("plain Python", functools.partial(self.py_func, *self._bound))
        else:
            reference = Contender("ordered code", JitFunction(self.source, replace(settings, ordered=True)))
        exact = settings.exact and _rounds_correctly(call.function)
        return compare_runs(Contender(self.__name__, self), reference, self._trial(call, args, kwargs), exact)

    def tune(self, /, *args: Any, budget_s: float = 30.0, **kwargs: Any) -> Tuning:
        """Searches for the fastest strategies and sizes, on copies of the arguments.

        Later calls of about these sizes on this device use what it finds, in any process.
        """
        from polyacc.dispatch.tuner import tune

        if not 0 <= budget_s < math.inf:
            raise ValueError(f"budget_s must be a number of seconds, not {budget_s!r}")
        call, dispatcher = self.prepare(args, kwargs), self._dispatcher
        trial = self._trial(call, args, kwargs)
        return tune(dispatcher, call, self._bound, trial, budget_s, dispatcher.settings.exact)

    def _run_plain(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        plain = self.source.reference
        assert plain
        if lenders := borrow_arguments(args, kwargs, self.source.argument_names):
            args, kwargs = lenders.args, lenders.kwargs
        with on_host((*args, *kwargs.values())) as given:
            value = plain(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))
        return lenders.give_back(value) if lenders else value

    def _trial(self, call: Call, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Trial:
        from polyacc.dispatch.verification import Trial

        if call.lenders:
            args, kwargs = call.lenders.args[len(self._bound) :], call.lenders.kwargs
        if self.py_func:
            names = list(inspect.signature(self.py_func).parameters)[len(self._bound) :]
        else:
            # The fields of a structure `p` are the parameters `p.x` and so on.
            names = [
                *dict.fromkeys(source_name(item.name).split(".")[0] for item in call.function.parameters)
            ]
        labels = [names[at] if at < len(names) else f"argument {at + 1}" for at in range(len(args))]
        return Trial(args, kwargs, labels, _state(call, (*args, *kwargs.values())))

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(
        self: JitFunction[Concatenate[_Owner, _Rest], _Result], instance: _Owner, owner: type | None = None
    ) -> JitFunction[_Rest, _Result]: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> JitFunction[..., _Result]: ...

    def __get__(self, instance: object, owner: type | None = None) -> JitFunction:
        if instance is None or self._bound or self.py_func is None:
            return self
        method = object.__new__(JitFunction)
        method.__dict__.update(self.__dict__, _bound=(instance,))
        return method

    def __reduce__(self) -> str | tuple[Any, ...]:
        from polyacc.dispatch.pickling import reduced

        return (getattr, (*self._bound, self.__name__)) if self._bound else reduced(self)

    def __copy__(self) -> Self:
        """As of a plain function. A C function must not come apart from its file's variables."""
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> JitFunction:
        return getattr(copy.deepcopy(self._bound[0], memo), self.__name__) if self._bound else self

    @functools.cached_property
    def _courier(self) -> Callable[[], object]:
        from polyacc.dispatch.pickling import courier_of

        return courier_of(self)

    def __repr__(self) -> str:
        return f"<polyacc function {self.__qualname__} for {self._dispatcher.settings.target}>"


def _state(call: Call, arguments: tuple[Any, ...]) -> dict[str, View]:
    """The host arrays that the call writes, some of which it may reach other than as arguments."""
    passed = {array.storage for _, array in arrays_in(arguments) if isinstance(array, DeviceArray)}
    on_device = {name: each for name, each in call.bound.arrays.items() if isinstance(each, DeviceArray)}
    outputs = {array.name for array in call.function.outputs}
    for name, array in on_device.items():
        if array.storage not in passed and name not in outputs:
            raise TypeError(f"cannot copy the device array `{source_name(name)}`: pass it as an argument")
    written = call.signature.usage.written - on_device.keys()
    return {source_name(name): view for name, view in call.views.items() if name in written}


def _rounds_correctly(function: Function) -> bool:
    """Whether every float operation has one right answer. Most math functions have only a bound."""
    calls = (expr for expr in walk.expressions(function.body) if isinstance(expr, expressions.Call))
    return all(call.function in _CORRECTLY_ROUNDED for call in calls)
