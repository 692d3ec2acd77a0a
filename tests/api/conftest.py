import pytest

from polyacc import pipeline


@pytest.fixture
def compiles(monkeypatch):
    """The options of each variant that is compiled during the test."""
    seen, compile_variant = [], pipeline.compile_variant

    def recording(function, values, same, options):
        seen.append(options)
        return compile_variant(function, values, same, options)

    monkeypatch.setattr(pipeline, "compile_variant", recording)
    return seen
