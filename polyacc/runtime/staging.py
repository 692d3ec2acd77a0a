"""Gets a call's arrays into the target's memory, and the results out again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np

from polyacc.compiled import Variant
from polyacc.ir import Array
from polyacc.ir.evaluate import Values, evaluate
from polyacc.runtime.cuda import Gpu
from polyacc.runtime.memory import Allocation, Memory
from polyacc.runtime.outcome import Buffer
from polyacc.runtime.placement import Packing, Placement, Slot
from polyacc.runtime.storage import Storage, visit_host
from polyacc.runtime.streams import Lent
from polyacc.runtime.views import View, address_of, aligned_bytes, bounds, native


@dataclass(frozen=True, slots=True)
class Move:
    packing: Packing
    copy_in: bool
    copy_out: tuple[Slot, ...]


@dataclass(frozen=True, slots=True)
class TransferPlan:
    in_place: tuple[str, ...]
    #: Arrays in place that must be put back if the program stops. Packed ones are just not copied out.
    saved: tuple[str, ...]
    moves: tuple[Move, ...]
    #: A null address for each array parameter that the program does not touch.
    untouched: Mapping[str, int]
    written: Collection[str] = ()

    def visitors(self, storages: Mapping[str, Storage], is_for_gpu: bool) -> dict[str, Storage]:
        """The arrays that lie on a GPU and are needed on the host, to be used or packed there."""
        packed = (slot.name for move in self.moves for slot in move.packing.slots)
        names = (*packed, *(() if is_for_gpu else self.in_place))
        return {name: storages[name] for name in names if name in storages and storages[name].gpu}


def plan_transfers(
    variant: Variant, placement: Placement, written: Collection[str], values: Values
) -> TransferPlan:
    """`written` names the arrays that the source writes: `variant` may know one by another's name."""
    transfers = {transfer.array: transfer for transfer in variant.transfers}
    moves = []
    for packing in placement.packings:
        used = [transfers[slot.name] for slot in packing.slots if slot.name in transfers]
        if used:
            copy_in = len(used) > 1 or bool(evaluate(used[0].needs_contents, values))
            is_changed = any(transfer.written for transfer in used)
            out = [slot for slot in packing.slots if is_changed and slot.name in written]
            moves.append(Move(packing, copy_in or placement.overlap is not None, tuple(out)))
    saved = tuple(name for name in placement.in_place if variant.needs_rollback and name in written)
    placed = {*placement.in_place, *(slot.name for move in moves for slot in move.packing.slots)}
    arrays = (item.name for item in variant.program.parameters if isinstance(item, Array))
    untouched = {name: 0 for name in arrays if name not in placed}
    return TransferPlan(placement.in_place, saved, tuple(moves), untouched, written)


class Stage:
    """The arrays of one run. The arguments change only through those in place, and at `commit`."""

    def __init__(self, views: Mapping[str, View], memory: Memory | None) -> None:
        """`memory` is None where the code runs in the caller's."""
        self._views = views
        self._memory = memory
        self._ending: ExitStack | None = None
        #: Those on a visit to the host that the run may change.
        self._changed: list[Storage] = []
        self._undo: list[Callable[[], None]] = []
        self._packed: list[tuple[Move, Allocation | View]] = []
        #: Of element 0 of each array that the program touches.
        self.addresses: dict[str, int] = {}
        #: Between the host and the device, real or simulated.
        self.bytes_moved = 0

    def load(self, plan: TransferPlan, storages: Mapping[str, Storage], gpu: Gpu | None) -> None:
        """`storages` has the device arrays. `gpu` runs the code, and its context is current."""
        views = self._views
        for name in plan.in_place:
            self.addresses[name] = address_of(views[name])
        if storages:
            self._gather(plan, storages, gpu)
        if gpu is None:
            for name in plan.saved:
                self._undo.append(partial(np.copyto, views[name], views[name].copy("K")))
        for move in plan.moves:
            self._pack(move)

    def commit(self) -> None:
        for move, working in self._packed:
            if not move.copy_out:
                continue
            if not isinstance(working, Allocation):
                self._unpack(move.copy_out, working)
            elif move.packing.verbatim:
                self._download(self._views[move.copy_out[0].name], working)
            else:
                self._unpack(move.copy_out, self._download(aligned_bytes(working.size), working))
        for storage in self._changed:
            storage.upload(storage.host)
            self.bytes_moved += storage.host.size

    def roll_back(self) -> None:
        for undo in self._undo:
            undo()

    def close(self) -> None:
        """Frees the buffers now, since a traceback may keep this object for long."""
        del self._undo[:], self._packed[:]
        if self._ending:
            self._ending.close()

    def buffers(self) -> dict[str, Buffer]:
        """The memory of each array, for the simulator's checks."""
        buffers = {}
        for name, view in self._views.items():
            start, end = bounds([view])
            buffers[name] = Buffer(start, end - start if view.size else 0)
        for move, working in self._packed:
            buffer = Buffer(_start(working), move.packing.size, move.copy_in)
            buffers |= {slot.name: buffer for slot in move.packing.slots}
        return buffers

    def _gather(self, plan: TransferPlan, storages: Mapping[str, Storage], gpu: Gpu | None) -> None:
        ending = self._ending = ExitStack()
        visitors = plan.visitors(storages, is_for_gpu=gpu is not None)
        ending.enter_context(visit_host({*visitors.values()}))
        self.bytes_moved += sum(storage.host.size for storage in {*visitors.values()})
        self._changed += {storage for name, storage in visitors.items() if name in plan.written}
        if gpu is None:
            return
        loans: list[Lent] = [loan for name in plan.in_place for loan in storages[name].loans]
        gpu.streams.take_over(loans)
        ending.callback(gpu.streams.hand_back, loans)
        for name in plan.in_place:
            self.addresses[name] = storages[name].address + storages[name].offset_of(self._views[name])
        for buffer in filter(None, {storages[name].buffer for name in plan.saved}):
            snapshot = gpu.allocate(buffer.size)
            gpu.copy(snapshot, buffer)
            self._undo.append(partial(gpu.copy, buffer, snapshot))

    def _pack(self, move: Move) -> None:
        packing, memory = move.packing, self._memory
        working: Allocation | View
        if memory is None:
            working = self._image(packing) if move.copy_in else aligned_bytes(packing.size)
        else:
            working = memory.allocate(packing.size)
            if move.copy_in:
                first = self._views[packing.slots[0].name]
                memory.upload(working, first if packing.verbatim else self._image(packing))
                self.bytes_moved += packing.size
        self._packed.append((move, working))
        for slot in packing.slots:
            self.addresses[slot.name] = _start(working) + slot.offset * self._views[slot.name].itemsize

    def _download(self, host: View, buffer: Allocation) -> View:
        assert self._memory is not None
        self._memory.download(host, buffer)
        self.bytes_moved += buffer.size
        return host

    def _image(self, packing: Packing) -> View:
        image = aligned_bytes(packing.size)
        for view, packed in self._pairs(packing.slots, image):
            np.copyto(packed, view)
        return image

    def _unpack(self, slots: Iterable[Slot], image: View) -> None:
        for view, packed in self._pairs(slots, image):
            np.copyto(view, packed)

    def _pairs(self, slots: Iterable[Slot], image: View) -> Iterable[tuple[View, View]]:
        """Each argument beside its elements in `image`, with a broadcast axis cut to one element."""
        for slot in slots:
            view = self._views[slot.name]
            if view.size:
                view = view[(*(slice(None if stride else 1) for stride in slot.strides), ...)]
                strides = [stride * view.itemsize for stride in slot.strides]
                offset = slot.offset * view.itemsize
                yield view, np.ndarray(view.shape, native(view.dtype), image, offset, strides)


def _start(working: Allocation | View) -> int:
    return working.address if isinstance(working, Allocation) else address_of(working)
