import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import polyacc
from polyacc import ir
from polyacc.ir import Op, build
from polyacc.runtime import pool, quotas
from tests.codegen.programs import BLOCK, INDEX_I, N, at, call, compiled, kernel, launch, less, loop, vector

A = vector("a")


@pytest.fixture(scope="module")
def three_workers():
    return pool.start(3)


@pytest.fixture(autouse=True)
def _use_three_workers(three_workers, monkeypatch):
    monkeypatch.setattr(pool, "_address", three_workers)


@pytest.fixture(scope="module")
def count_launches():
    """Gives whether every block of each of many launches ran once, after those of the one before."""
    step = ir.If(
        build.apply(Op.EQ, at(A, BLOCK), INDEX_I), (ir.Update(at(A, BLOCK), Op.ADD, build.const(1)),)
    )
    executable = compiled(
        ir.Program("p", (A, N), (loop(INDEX_I, 500, launch(grid=N)),), (kernel([A, INDEX_I], step),))
    )

    def count(blocks):
        a = np.zeros(blocks + 1, np.int64)
        call(executable, {"a": a, "n": blocks})
        return a.tolist() == [500] * blocks + [0]

    return count


def blocks_meet():
    """Four blocks that each wait for all the others, which takes four threads."""
    arrive = ir.Update(at(A, 0), Op.ADD, build.const(1), atomic=True)
    look = ir.Update(at(A, 0), Op.MUL, build.const(1), atomic=True)
    publish = ir.Update(at(A, 1), Op.MAX, at(A, 0), atomic=True)
    wait = ir.Block(
        "met", (loop(INDEX_I, 10**9, look, publish, ir.If(less(3, at(A, 0)), (ir.Exit("met"),))),)
    )
    early = ir.If(less(at(A, 0), 4), (ir.Update(at(A, 2), Op.ADD, build.const(1), atomic=True),))
    a = np.zeros(3, np.int64)
    call(compiled(ir.Program("p", (A,), (launch(grid=4),), (kernel([A], arrive, wait, early),))), {"a": a})
    return a.tolist() == [4, 4, 0]


@pytest.mark.parametrize("blocks", [1, 2, 3, 65, 1001])
def test_launches_follow_each_other(count_launches, blocks):
    assert count_launches(blocks)


def test_sleeping_workers_wake_and_run_blocks_at_once():
    time.sleep(0.05)
    assert blocks_meet()


def test_many_threads_launch_at_once(count_launches):
    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(count_launches, range(1, 60)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_a_pool_of_its_own(count_launches, monkeypatch):
    monkeypatch.setenv("POLYACC_NUM_THREADS", "4")
    assert count_launches(8)
    child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            os._exit(0 if count_launches(8) and blocks_meet() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_the_size_follows_the_affinity_and_the_environment(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 4, 5}, raising=False)
    monkeypatch.delenv("POLYACC_NUM_THREADS", raising=False)
    monkeypatch.setattr(quotas, "allowed_cores", lambda: None)
    assert pool.thread_count() == 3
    monkeypatch.setattr(quotas, "allowed_cores", lambda: 2)
    assert pool.thread_count() == 2
    monkeypatch.setenv("POLYACC_NUM_THREADS", "7")
    assert pool.thread_count() == 7
    assert pool.start(0) == 0


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/hidden", {"cpu.max": "50000 100000"}, 1),
        ("2:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "400", "cpu/a/cpu.cfs_period_us": "100"}, 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
        ("nonsense", {}, None),
    ],
)
def test_quotas_of_control_groups(tmp_path, groups, files, cores):
    files = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert quotas.allowed_cores(tmp_path) == cores


def statistics(A, x, gram, total):
    for i in range(A.shape[0]):
        for j in range(A.shape[0]):
            for k in range(A.shape[1]):
                gram[i, j] += A[i, k] * A[j, k]
    for i in range(len(x)):
        x[i] = math.exp(x[i]) * x[i] + math.sin(x[i])
        total[0] += x[i]


def test_results_have_the_same_bits_with_any_number_of_threads(monkeypatch):
    function, found = polyacc.jit(statistics, target="cpu"), set()
    for threads in (1, 2, 7):
        monkeypatch.setattr(pool, "_address", pool.start(threads - 1))
        rng = np.random.default_rng(0)
        arguments = rng.random((401, 300)), rng.random(300_007), np.zeros((401, 401)), np.zeros(1)
        assert function.profile(*arguments).to_dict()["launches"] >= 2
        found.add(b"".join(each.tobytes() for each in arguments))
    assert len(found) == 1


@pytest.mark.parametrize("text", ["0", "-1", "many", "1.5", "99999", "²"])
def test_a_bad_size_is_refused(monkeypatch, text):
    monkeypatch.setenv("POLYACC_NUM_THREADS", text)
    with pytest.raises(ValueError, match="POLYACC_NUM_THREADS"):
        pool.thread_count()
