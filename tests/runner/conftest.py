import pytest


@pytest.fixture
def small_memory(monkeypatch):
    """Room for about four documents."""

    def shrink():
        monkeypatch.setattr("lm_eval.task.sample.MEMORY_BYTES", 15_000)
        monkeypatch.setattr("lm_eval.task.sample._CHUNK_BYTES", 5_000)

    return shrink
