import pytest

from polyacc.runtime import native


@pytest.fixture
def unoptimised(monkeypatch):
    """For functions of many loops over a few elements, on which LLVM would spend nearly all the time."""
    native.core()  # it stays loaded for other tests
    compile = native._object_code
    monkeypatch.setattr(native, "_object_code", lambda text, effort: compile(text, "hasty"))
