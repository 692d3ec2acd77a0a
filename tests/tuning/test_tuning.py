import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import polyacc
from polyacc.cli import main
from polyacc.compiled import Choice
from polyacc.dispatch import tuner
from polyacc.tuning.record import recorded_pins
from polyacc.tuning.search import Attempt, search


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYACC_TUNING_DIR", str(tmp_path / "records"))
    return tmp_path / "records"


def matvec(A, x, y):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            y[i] += A[i, j] * x[j]


def scale(x):
    for i in range(len(x)):
        x[i] *= 2


def chaos(x):
    for i in range(1, len(x)):
        x[i] = x[i - 1] * x[i - 1] % 7


def arguments(rows=96, columns=64):
    rng = np.random.default_rng(0)
    return rng.random((rows, columns)), rng.random(columns), np.zeros(rows)


def choices(function, *args):
    return {each["name"]: each["value"] for each in function.explain(*args).to_dict()["choices"]}


def recorded(pins):
    """Tunes nothing, then puts these pins in the record."""
    path = polyacc.jit(scale, target="sim").tune(np.ones(1000), budget_s=0).path
    record = json.loads(path.read_text())
    record["entries"][0]["pins"] = pins
    path.write_text(json.dumps(record))
    return path


def test_tuning_finds_a_cheaper_choice_that_later_calls_use(monkeypatch):
    monkeypatch.setattr(tuner, "_LAUNCH_S", 0)  # at this size one launch outweighs all traffic
    A, x, y = arguments()
    function, args = polyacc.jit(matvec, target="sim"), (np.asfortranarray(A), x, y)
    before = function.profile(args[0], x, y.copy()).global_sectors
    result = function.tune(*args).to_dict()
    assert not args[2].any()
    assert result["modelled"] and result["pins"]
    assert all(attempt["seconds"] is not None for attempt in result["attempts"])
    for later in (function, polyacc.jit(matvec, target="sim")):
        assert later.profile(*args).global_sectors < before


def test_the_record_serves_similar_sizes_on_the_same_device_only():
    recorded({"block": 128})
    on_sim = polyacc.jit(scale, target="sim")
    assert choices(on_sim, np.ones(3000))["block"] == 128
    assert choices(on_sim, np.ones(30000))["block"] == 256
    assert choices(on_sim, np.ones(1000, np.float32))["block"] == 256
    assert choices(polyacc.jit(scale, target="sim", _arch="sm_80"), np.ones(1000))["block"] == 256
    assert choices(polyacc.jit(scale, target="sim", pin={}), np.ones(1000))["block"] == 256


def test_tuning_other_sizes_keeps_the_earlier_entries():
    path = recorded({"block": 128})
    polyacc.jit(scale, target="sim").tune(np.ones(50), budget_s=0)
    assert json.loads(path.read_text()) == {
        "format": 1,
        "function": "scale",
        "device": "sim, sm_90",
        "entries": [
            {"sizes": {"x.shape[0]": 1000}, "pins": {"block": 128}},
            {"sizes": {"x.shape[0]": 50}, "pins": {}},
        ],
    }


def test_the_name_of_a_record_is_stable():
    """A release that changes it would lose its users' records."""
    assert recorded({}).name == "scale-22745f93c03277b0.json"


def test_records_that_the_first_release_wrote_are_found(monkeypatch):
    kept = Path(__file__).with_name("kept")
    monkeypatch.setenv("POLYACC_TUNING_DIR", str(kept))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr("polyacc.runtime.quotas.allowed_cores", lambda: 1)
    rows = 96, 64, np.ones(96 * 64, np.float32), np.ones(96, np.float32)
    for target, pins in {"sim": {"block": 128}, "cpu": {"chunks": 16}}.items():
        for function, args in runpy.run_path(str(kept / "programs.py"))["calls"]():
            call = polyacc.jit(function, target=target).prepare(args, {})
            assert dict(recorded_pins(call.function, call.values, call.options)) == pins
        energies = polyacc.load(kept / "programs.c", target=target).energies
        assert pins.items() <= choices(energies, *rows).items()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is damaged"),
        ('{"format": 1, "entries": [{"sizes": {"x.shape[0]": null}, "pins": {}}]}', "is damaged"),
        ('{"format": 2}', "has format 2"),
    ],
)
def test_a_record_that_cannot_be_read_is_ignored_and_never_overwritten(text, message):
    path = recorded({})
    path.write_text(text)
    function = polyacc.jit(scale, target="sim")
    assert choices(function, np.ones(1000))["block"] == 256
    with pytest.raises(ValueError, match=message):
        function.tune(np.ones(1000), budget_s=0)
    assert path.read_text() == text


def test_a_candidate_with_a_wrong_result_is_rejected(monkeypatch):
    observe, runs = tuner.observe, []

    def spoiling(function, trial):
        seen, error = observe(function, trial)
        seen["x"][3] += len(runs)
        runs.append(seen)
        return seen, error

    monkeypatch.setattr(tuner, "observe", spoiling)
    result = polyacc.jit(scale, target="sim").tune(np.ones(100)).to_dict()
    assert result["pins"] == {}
    assert {attempt["problem"][:7] for attempt in result["attempts"][1:]} == {"x[3] is"}


def test_the_search_combines_gains():
    def attempt(pins):
        values = {"a": 1, "b": 1} | dict(pins)
        made = tuple(Choice(name, value, (1, 2, 3)) for name, value in values.items())
        return Attempt(pins, 1.0 + abs(values["a"] - 3) + abs(values["b"] - 2), made)

    best, attempts = search(attempt(()), attempt, deadline=float(2**40), label="")
    assert dict(best.pins) == {"a": 3, "b": 2}
    assert len({each.pins for each in attempts}) == len(attempts)


def test_tuning_on_the_cpu_measures():
    result = polyacc.jit(scale, target="cpu").tune(np.ones(1000)).to_dict()
    assert not result["modelled"]
    assert len(result["attempts"]) > 1 and result["seconds"] <= result["untuned_seconds"]


def test_ordered_code_has_nothing_to_tune():
    with pytest.raises(ValueError, match="nothing to tune"):
        polyacc.jit(chaos, target="sim").tune(np.ones(10))


@pytest.mark.parametrize("pin", [{"block": 512}, {"rows.columns": 4}, {"rows.columns": 0, "block": 64}])
def test_pins_are_followed(pin):
    function = polyacc.jit(matvec, target="sim", pin=pin, _checked=True)
    assert pin.items() <= choices(function, *arguments()).items()
    function.verify(*arguments(37, 300))


@pytest.mark.parametrize(
    ("pin", "message"), [({"blok": 128}, "its choices are block"), ({"block": 100}, "candidates are 256")]
)
def test_a_pin_without_effect_is_reported(pin, message):
    with pytest.warns(polyacc.PerformanceWarning, match=message):
        polyacc.jit(scale, target="sim", pin=pin)(np.ones(10))


def test_pins_of_the_wrong_kind_are_refused():
    with pytest.raises(TypeError, match="pin must map"):
        polyacc.jit(scale, pin={"block": 1.5})


def test_the_command_line_tunes_and_pins(tmp_path, records, capsys):
    source = tmp_path / "twice.c"
    source.write_text("void twice(int n, float x[n]) { for (int i = 0; i < n; i++) x[i] *= 2; }")
    assert main(["tune", str(source), "n=500", "--target", "sim", "--budget", "0"]) == 0
    assert "untuned" in capsys.readouterr().out
    assert len(list(records.glob("*/twice-*.json"))) == 1
    assert main(["explain", str(source), "--pin", "block=128", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["kernels"][0]["block"] == [128, 1, 1]
