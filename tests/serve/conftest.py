import pytest

from edgerun.serve import feed, service, store
from tests.serve.rigs import Camera


@pytest.fixture
def camera():
    with Camera() as camera:
        yield camera


@pytest.fixture
def impatient(monkeypatch):
    """A camera is down after a second."""
    monkeypatch.setattr(feed, "SILENCE_SECONDS", 1.0)
    monkeypatch.setattr("edgerun.streaming.sources.SILENCE_SECONDS", 1.0)
    monkeypatch.setattr(service, "_ROUND_SECONDS", 0.05)


@pytest.fixture(autouse=True)
def quick_to_save(monkeypatch):
    monkeypatch.setattr(store, "SAVE_SECONDS", 0.05)
