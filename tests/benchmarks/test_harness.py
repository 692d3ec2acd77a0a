"""`python -m benchmarks`."""

import json
import signal
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks import publish, runner
from benchmarks.__main__ import main
from benchmarks.ceilings import floor_of
from benchmarks.kernels import KERNELS
from benchmarks.peers import with_numpy
from benchmarks.report import as_text, compare
from benchmarks.results import PLAIN_PYTHON, Machine, PeerResult, Result, Run, as_json, read_run
from polyacc.codegen.ptxas import find_ptxas
from polyacc.measuring import machine
from polyacc.measuring.measurement import Measurement
from polyacc.measuring.timing import Timing
from polyacc.runtime.cuda import find_device

MACHINE = Machine("Abacus", 1e9, {"float64": 2e9, "float32": 4e9})


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    """`bench("dot --target cpu")` requires the exit status, and gives the results and the text."""
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")
    monkeypatch.setattr(machine, "COPY_BYTES", 1 << 16)
    monkeypatch.setattr(machine, "_COPY_S", 0)

    def command(line, status=0):
        code = main([*line.split(), "--seconds", "0", "--json", str(tmp_path / "out.json")])
        printed = capsys.readouterr()
        assert code == status, printed
        return read_run(tmp_path / "out.json").results, printed.out

    return command


def test_times_each_size_beside_a_peer_and_a_floor(bench, tmp_path):
    chart = tmp_path / "chart.svg"
    results, text = bench(f"cholesky --target cpu --size MINI --size 9 --peers numpy --chart {chart}")
    assert [result.extents for result in results] == [(40,), (9,)]
    for result in results:
        assert result.checked_against == "numpy"
        assert result.polyacc.time.runs == result.peers["numpy"].time.runs == 3
        assert result.floor_s > 0
    assert "against numpy (2 kernels)" in text
    assert "cholesky" in ElementTree.parse(chart).getroot().itertext()


def test_numba_runs_with_prange_where_a_loop_is_parallel(bench):
    pytest.importorskip("numba")
    (parallel, serial), text = bench("dot durbin --target cpu --size mini --peers numpy,prange")
    assert parallel.speed_against("prange") and not serial.speed_against("prange")
    assert "prange: no long loop of it is parallel" in text


def test_the_simulator_counts_and_does_not_time(bench):
    (result,), text = bench("transpose --target sim --size 64")
    assert (result.polyacc.time, result.floor_s, result.peers) == (None, None, {})
    assert result.polyacc.global_sectors >= result.least_bytes // 32 == 1024
    assert result.polyacc.spill_bytes == (0 if find_ptxas() else None)
    assert "not on a GPU" in text


def test_gpu_code_is_reported_without_a_gpu(bench):
    (result,), text = bench("gesummv --compile-only --size medium")
    assert result.polyacc.strategies == ("reduction",)
    assert result.polyacc.registers or not find_ptxas()
    assert "not measured" in text


@pytest.mark.skipif(not find_device(), reason="needs a GPU")
def test_runs_on_a_gpu(tmp_path):
    # Not in this process, whose children could not use CUDA.
    line = f"-m benchmarks gemm syrk atax --target cuda --size small --json {tmp_path / 'out.json'}"
    subprocess.run([sys.executable, *line.split()], check=True)
    assert all(result.polyacc.transfer_bytes for result in read_run(tmp_path / "out.json").results)


def test_a_wrong_result_is_not_timed_and_the_run_goes_on(bench, monkeypatch):
    monkeypatch.setattr(with_numpy, "atax", lambda A, x, *_: -(A @ x) @ A)
    (wrong, right), text = bench("atax dot --target cpu --size mini --peers numpy", status=1)
    assert wrong.failed and wrong.polyacc is None
    assert right.polyacc.time and not right.failed
    assert "polyacc FAILED: WrongResult: y[" in text


def test_peers_that_are_absent_or_endless_get_a_note(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.delitem(sys.modules, "benchmarks.peers.with_numba", raising=False)
    monkeypatch.setattr(with_numpy, "dot", lambda *_: signal.pause())
    caps = iter([0.05, 0, 600])
    monkeypatch.setattr(runner.Budget, "take", lambda self, shares: next(caps))
    (result,), text = bench("dot --target cpu --size mini --peers numba,numpy")
    assert result.polyacc.time and result.checked_against == PLAIN_PYTHON
    assert "numba: numba is not installed" in text
    assert "numpy: stopped at its cap of 0.05 s" in text


def test_contenders_that_use_up_their_caps_stay_within_the_budget(monkeypatch):
    now = 0.0
    monkeypatch.setattr(runner, "monotonic", lambda: now)
    budget = runner.Budget(450, cap=40, contenders=196)
    for shares in [1, 1, 10, 10] * 49:
        cap = budget.take(shares)
        assert 0 < cap <= 40
        now += cap
    assert now == pytest.approx(450)


def test_the_floor_is_the_longer_of_moving_and_computing():
    assert floor_of(MACHINE, "float64", flops=10**9, least_bytes=10**9) == 1
    assert floor_of(MACHINE, "float64", flops=6 * 10**9, least_bytes=10**9) == 3
    assert floor_of(MACHINE, "int32", flops=8 * 10**9, least_bytes=10**9) == 2
    assert floor_of(Machine("Abacus", 1e9), "float64", flops=10**12, least_bytes=10**9) == 1


def a_run(**times):
    peers = {
        "numpy": PeerResult("numpy", Timing(0.004, 0.1, 9)),
        "numba": PeerResult("numba", problem="absent"),
    }
    results = [
        Result(name, (8, 9), 100, 800, 8e-7, Measurement(0.25, ("map",), None, 2, Timing(time, 0.02, 50)))
        for name, time in times.items()
    ]
    results = [replace(result, peers=peers) for result in results]
    return Run("python -m benchmarks", "cpu", True, MACHINE, results)


def test_the_report(golden):
    golden(as_text(a_run(gemm=0.002, atax=0.016)))


def test_a_busy_machine_is_admitted():
    assert "unreliable" in as_text(replace(a_run(gemm=0.002), load=4.0))


def test_the_comparison(golden):
    golden(compare(a_run(gemm=0.002, atax=0.016, lu=1, dot=1), a_run(gemm=0.001, atax=0.0161, lu=2, adi=1)))


def test_json_keeps_everything(tmp_path, capsys):
    path, run = tmp_path / "run.json", a_run(gemm=0.002)
    path.write_text(as_json(run))
    assert read_run(path) == run
    assert main(["--compare", str(path), str(path)]) == 0
    assert "same" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("[1, 2", "does not hold benchmark results"),
        ("[]", "does not hold benchmark results"),
        (json.dumps({"version": 1}), "does not hold benchmark results"),
        (json.dumps({"version": 2}), "has format version 2"),
        (as_json(replace(a_run(gemm=1), target="cuda")), "one run is on cpu and the other on cuda"),
        (as_json(a_run(atax=1)), "no kernel with the same extents"),
    ],
    ids=range(6),
)
def test_files_that_cannot_be_compared(tmp_path, capsys, other, message):
    (tmp_path / "old").write_text(as_json(a_run(gemm=1)))
    (tmp_path / "new").write_text(other)
    assert main(["--compare", str(tmp_path / "old"), str(tmp_path / "new")]) == 1
    assert message in capsys.readouterr().err


def test_publishing_replaces_only_its_section(tmp_path):
    page = tmp_path / "speed.md"
    page.write_text("top\n<!-- cpu -->\nstale\n<!-- end -->\n<!-- sim -->\nkept\n<!-- end -->\n")
    publish.write_section(page, "cpu", a_run(gemm=0.002))
    text = page.read_text()
    assert "stale" not in text and "| gemm" in text and "(speed-cpu.svg)" in text
    assert text.startswith("top\n") and text.endswith("<!-- end -->\n<!-- sim -->\nkept\n<!-- end -->\n")
    assert (tmp_path / "speed-cpu.svg").exists()


def test_the_wrong_number_of_extents_is_refused_before_anything_runs(capsys):
    assert main(["dot", "gemm", "--target", "cpu", "--size", "8,8"]) == 1
    assert capsys.readouterr().err == "benchmarks: the extents of dot are n, but 2 were given\n"
    assert KERNELS["gemm"].extents((8,)) == (8, 8, 8)


@pytest.mark.parametrize(
    "line",
    [
        "nothing",
        "--size 0",
        "--size vast",
        "--json no/such/out.json",
        "--chart a.txt",
        "--peers c",
        "--cap nan",
        "--peer-cap c=1",
    ],
)
def test_bad_usage(line):
    with pytest.raises(SystemExit) as caught:
        main(line.split())
    assert caught.value.code == 2
