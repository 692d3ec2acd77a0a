import pytest

from polyacc.runtime import cuda


@pytest.fixture
def stand_in(monkeypatch):
    """Makes the stand-in the process's GPU."""
    from tests.runtime.stand_in import StandInDriver  # It skips the test where the bindings are missing.

    recorded = StandInDriver()
    monkeypatch.setattr(cuda, "_found", cuda.Gpu(recorded))
    return recorded


@pytest.fixture(params=["stand-in", *(["real"] if cuda.find_device() else [])])
def gpu(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
    return cuda.open_device()
