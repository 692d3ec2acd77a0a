import pytest

from polyacc.errors import Unmodelled
from polyacc.runtime import native


@pytest.fixture(autouse=True)
def _without_the_model(monkeypatch):
    """The front end's code goes straight to the code generator, so that a failure here is the front end's."""

    def give_up(*args):
        raise Unmodelled("the test skips the model")

    monkeypatch.setattr("polyacc.pipeline.expose_indices", give_up)


@pytest.fixture
def unoptimised(monkeypatch):
    """For functions of many loops over a few elements, on which LLVM would spend nearly all the time."""
    native.core()  # it stays loaded for other tests
    compile = native._object_code
    monkeypatch.setattr(native, "_object_code", lambda text, effort: compile(text, "hasty"))
