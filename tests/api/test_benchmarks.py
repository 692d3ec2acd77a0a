import json
from dataclasses import replace

import pytest

from benchmarks.__main__ import main
from benchmarks.kernels import KERNELS


@pytest.fixture(autouse=True)
def _restore_environment(monkeypatch):
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")


def test_reports_times_or_counters(target, tmp_path, capsys):
    out = tmp_path / "results.json"
    assert main(["matmul_f32", "--target", target, "--size", "40", "--seconds", "0", "--json", str(out)]) == 0
    report = json.loads(out.read_text())
    (result,) = report["results"]
    assert (report["version"], report["target"], result["extent"]) == (1, target, 40)
    assert (result["time"] is None) == (result["counters"] is not None) == (target == "sim")
    assert target != "cpu" or result["peer"] == "NumPy"
    assert "cold compile" in capsys.readouterr().out


def test_a_wrong_result_is_not_timed(monkeypatch, tmp_path, capsys):
    transposed = replace(KERNELS["matmul_f32"], library=lambda xp, A, B, C: xp.matmul(A.T, B, out=C))
    monkeypatch.setitem(KERNELS, "matmul_f32", transposed)
    assert main(["--target", "cpu", "--size", "8", "--json", str(tmp_path / "out.json")]) == 1
    assert "matmul_f32 on cpu is wrong: arguments[2][0, 0] is" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "argv", [["nothing"], ["--size", "0"], ["--size", "vast"], ["--json", "no/such/out.json"]]
)
def test_bad_usage(argv):
    with pytest.raises(SystemExit) as caught:
        main(argv)
    assert caught.value.code == 2
