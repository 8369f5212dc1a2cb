import pytest

from edgerun.serve import feed, service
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
