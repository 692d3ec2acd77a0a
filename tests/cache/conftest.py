import pytest

from polyacc import codegen, pipeline
from polyacc.runtime import native


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A cache of the test's own, which is on."""
    native.core()  # so that the entries do not depend on which test runs first
    monkeypatch.delenv("POLYACC_CACHE")
    monkeypatch.setenv("POLYACC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def work(monkeypatch):
    """The names of the stages that have run."""
    done = []

    def record(owner, name):
        stage = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: done.append(name) or stage(*args))

    record(pipeline, "compile_variant")
    record(codegen, "generate")
    record(native, "_object_code")
    return done
