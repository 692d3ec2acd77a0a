import pytest

from polyacc.errors import Unmodelled


@pytest.fixture(autouse=True)
def _without_the_model(monkeypatch):
    """The front end's code goes straight to the code generator, so that a failure here is the front end's."""

    def give_up(*args):
        raise Unmodelled("the test skips the model")

    monkeypatch.setattr("polyacc.pipeline.expose_indices", give_up)
