"""Works out what matters about a call's arguments, and remembers it for calls of the same kind."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from polyacc.cost.work import work_of
from polyacc.dispatch.variants import Variants, shared_variants
from polyacc.frontend.protocol import BoundCall
from polyacc.ir import Function, Var, source_name, walk
from polyacc.ir.evaluate import Values
from polyacc.options import Options
from polyacc.report import Verdict
from polyacc.runtime.arrays import DeviceArray
from polyacc.runtime.cuda import Gpu
from polyacc.runtime.placement import Placement, Usage, place, usage_of
from polyacc.runtime.storage import Storage
from polyacc.runtime.views import View, geometry_key
from polyacc.settings import Settings

if TYPE_CHECKING:
    from polyacc.dispatch.borrowing import Lenders
    from polyacc.dispatch.routing import Route

#: For one function. The oldest goes first.
MAX_SIGNATURES = 64
#: For one signature. One that is dropped costs a new look at the arrays, but no compile.
MAX_GEOMETRIES = 256

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Signature:
    """What is known of a function for one set of argument types."""

    def __init__(self, function: Function, settings: Settings) -> None:
        self.function = function
        #: Under `strict` a fallback is an error, so it is no way to save a compile.
        self.may_stop_compiling = not settings.strict
        self.usage = usage_of(function)
        self.has_loop = walk.has_loop(function.body)
        self.read = {item.name for item in walk.read_by(function.body)}
        self.work = work_of(function.body)
        self.variants = shared_variants(function) if settings.is_copy else Variants(function)
        scalars = [item for item in function.parameters if isinstance(item, Var)]
        strides = walk.variables(*(stride for array in function.arrays for stride in array.strides))
        #: The scalars that a guard can read.
        self.integers = [scalar.name for scalar in scalars if not scalar.type.is_float]
        #: The scalars that a declared layout depends on.
        self.pitches = [scalar.name for scalar in scalars if scalar in strides]
        self.geometries: dict[tuple[object, ...], Geometry] = {}


@dataclass(slots=True)
class Geometry:
    """What is known of the calls whose arrays have the same shapes, layouts and overlap."""

    placement: Placement
    on_host: Placement | None = None
    #: What the latest call's route depended on, and the route.
    latest: tuple[object, Route] | None = None
    #: How the compiler failed on such a call, so that it is not tried again.
    failure: str | None = None
    #: Under `auto`: the scalars that the latest call's work depended on, and its target.
    verdict: tuple[object, Verdict] | None = None


@dataclass(slots=True)
class Call:
    signature: Signature
    geometry: Geometry
    options: Options
    scalars: Values
    #: A device array is here by its geometry alone.
    views: Mapping[str, View]
    #: Those of the arrays on a GPU, and on `sim` of all device arrays.
    storages: Mapping[str, Storage]
    bound: BoundCall
    #: Set where `auto` picked the target.
    verdict: Verdict | None = None
    #: Set where arguments are arrays of other libraries.
    lenders: Lenders | None = None

    @property
    def gpu(self) -> Gpu | None:
        """The one that holds its device arrays."""
        return next((storage.gpu for storage in self.storages.values() if storage.gpu), None)

    @property
    def function(self) -> Function:
        return self.signature.function

    @property
    def values(self) -> Values:
        """Of `function.inputs`, as code for the target sees them."""
        return {**self.scalars, **self.geometry.placement.values}

    @property
    def same(self) -> Mapping[str, str]:
        return self.geometry.placement.same

    def lent_and_written(self) -> list[Any]:
        """The caller's own arrays that the function writes, if any is another library's."""
        written = [self.views[name] for name in self.signature.usage.written]
        return self.lenders.originals_over(written) if self.lenders else []

    def placement_on_host(self) -> Placement:
        if self.geometry.on_host is None:
            self.geometry.on_host = place(self.signature.usage, self.scalars, self.views, self.views)
        return self.geometry.on_host


class Signatures:
    """Those that one function of the user's has been called with."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        #: By the identity of the function, which the signature keeps alive.
        self._known: dict[int, Signature] = {}

    def examine(self, bound: BoundCall, options: Options) -> Call:
        function, scalars = bound.function, bound.scalars
        signature = self._known.get(id(function)) or _remember(
            self._known, id(function), Signature(function, self._settings), MAX_SIGNATURES
        )
        views, storages = _unwrap(bound.arrays, options)
        if storages:
            _require_apart(storages, signature.usage)
        key = (
            options.target,
            options.arch,
            *storages,
            *geometry_key(views.values()),
            *map(scalars.__getitem__, signature.pitches),
        )
        geometry = signature.geometries.get(key)
        if geometry is None:
            placement = _place(signature, scalars, views, storages, options)
            geometry = _remember(signature.geometries, key, Geometry(placement), MAX_GEOMETRIES)
        return Call(signature, geometry, options, scalars, views, storages, bound)


def gpu_holding(arrays: Mapping[str, Any]) -> Gpu | None:
    """Raises ValueError if they lie on several."""
    found = {
        array.storage.gpu: source_name(name)
        for name, array in arrays.items()
        if type(array) is DeviceArray and array.storage.gpu
    }
    if len(found) > 1:
        places = " and ".join(f"`{name}` is on GPU {gpu.ordinal}" for gpu, name in found.items())
        raise ValueError(f"the arrays of a call must lie on one GPU, but {places}")
    return next(iter(found), None)


def _require_apart(storages: Mapping[str, Storage], usage: Usage) -> None:
    """Overlap shows only within a storage. Arguments that overlap were given one, but globals were not."""
    for (first, a), (second, b) in itertools.combinations(storages.items(), 2):
        meet = a.address < b.address + b.host.size and b.address < a.address + a.host.size
        if meet and a is not b and a.gpu and usage.written & {first, second}:
            names = f"`{source_name(first)}` and `{source_name(second)}`"
            raise ValueError(f"{names} share memory on the GPU: pass both as arguments of the same library")


def _unwrap(arrays: Mapping[str, Any], options: Options) -> tuple[dict[str, View], dict[str, Storage]]:
    views, storages = {}, {}
    for name, array in arrays.items():
        if type(array) is np.ndarray:
            views[name] = array
        elif isinstance(array, DeviceArray):
            views[name] = array.geometry
            if array.storage.gpu or options.target == "sim":
                storages[name] = array.storage
        else:
            views[name] = np.asarray(array)
    return views, storages


def _place(
    signature: Signature,
    scalars: Values,
    views: Mapping[str, View],
    storages: Mapping[str, Storage],
    options: Options,
) -> Placement:
    if options.target == "cpu":
        return place(signature.usage, scalars, views, views)
    placement = place(signature.usage, scalars, views, storages)
    if any(slot.name in storages for packing in placement.packings for slot in packing.slots):
        # Packing happens on the host, and may take along other arrays of the same storage.
        return place(signature.usage, scalars, views, ())
    return placement


def _remember(cache: dict[_Key, _Value], key: _Key, value: _Value, limit: int) -> _Value:
    """Gives the value of whichever thread came first."""
    value = cache.setdefault(key, value)
    for old in list(cache)[:-limit] if len(cache) > limit else ():
        cache.pop(old, None)
    return value
