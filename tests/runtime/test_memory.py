import itertools

import numpy as np
import pytest

from polyacc.runtime.memory import Pool, SimulatedMemory


class Heap:
    def __init__(self, capacity, idle_limit):
        self.capacity = capacity
        self.blocks = {}
        self.addresses = itertools.count(1)
        self.pool = Pool(self.obtain, self.blocks.pop, idle_limit)

    def obtain(self, size):
        if sum(self.blocks.values()) + size > self.capacity:
            raise MemoryError
        address = next(self.addresses)
        self.blocks[address] = size
        return address


def test_a_freed_block_serves_a_similar_size_and_a_live_one_does_not():
    pool = Heap(1 << 30, 1 << 30).pool
    first = pool.allocate(100_000).address
    live = pool.allocate(100_001)
    assert live.address == first
    assert pool.allocate(100_001).address != first


@pytest.mark.parametrize("size", [0, 1, 512, 513, 4097, 10**6, 2**20, 2**33 + 1])
def test_a_block_is_large_enough_and_wastes_little(size):
    heap = Heap(1 << 40, 0)
    allocation = heap.pool.allocate(size)
    assert allocation.size == size
    assert max(size, 1) <= heap.blocks[allocation.address] <= size + max(512, size // 8)


def test_idle_blocks_make_room_before_memory_runs_out():
    heap = Heap(capacity=10_000, idle_limit=10_000)
    heap.pool.allocate(6000)
    kept = heap.pool.allocate(8000)
    assert list(heap.blocks) == [kept.address]
    with pytest.raises(MemoryError):
        heap.pool.allocate(8000)


def test_ever_new_sizes_do_not_pile_up():
    heap = Heap(capacity=1 << 40, idle_limit=1 << 20)
    for size in range(1000, 1 << 20, 1000):
        heap.pool.allocate(size)
    assert sum(heap.blocks.values()) <= 2 << 20


def test_simulated_memory_is_aligned_and_poisoned():
    memory, seen = SimulatedMemory(), np.zeros(10, np.float32)
    allocation = memory.allocate(seen.nbytes)
    memory.download(seen, allocation)
    assert allocation.address % 256 == 0
    assert np.isnan(seen).all()
