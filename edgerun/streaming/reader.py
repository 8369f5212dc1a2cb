"""One thread for each source, so that a slow or dead one holds up no other."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from edgerun.runtime.stats import StatsCollector
from edgerun.streaming.sources import FrameSource

_READ_AHEAD = 2


class Capture(NamedTuple):
    source: FrameSource
    number: int
    timestamp: float
    image: Any


class Reader:
    """A live source keeps only its newest frame. Any other waits until there is room."""

    def __init__(
        self, source: FrameSource, tally: StatsCollector, wake: Callable[[], None]
    ) -> None:
        self.source, self._tally, self._wake = source, tally, wake
        self.interval = 0.0  # seconds between a live source's frames, smoothed
        self.error: BaseException | None = None  # what ended the source early
        self._waiting: deque[Capture] = deque()
        self._changed = threading.Condition()
        self._stop = threading.Event()
        self._has_ended = False
        self._thread = threading.Thread(target=self._read, name="edgerun-reader", daemon=True)
        self._thread.start()

    @property
    def is_spent(self) -> bool:
        return self._has_ended and not self._waiting

    def take(self) -> Capture | None:
        with self._changed:
            self._changed.notify()
            return self._waiting.popleft() if self._waiting else None

    def stop(self) -> None:
        with self._changed:
            self._stop.set()
            self._tally.count("drops", self.source.name, len(self._waiting))
            self._waiting.clear()
            self._changed.notify()

    def join(self, deadline: float) -> None:
        """A thread inside a camera's or the caller's own read ends by itself when that returns."""
        if self._thread is not threading.current_thread():
            self._thread.join(max(deadline - time.monotonic(), 0))

    def _read(self) -> None:
        images, last = None, time.monotonic()
        try:
            images = self.source.read(self._stop)
            for number, image in enumerate(images):
                now = time.monotonic()
                if number:
                    self.interval += (min(now - last, 0.1) - self.interval) / 16
                last = now
                if not self._offer(Capture(self.source, number, time.time(), image)):
                    break
        except BaseException as error:
            self.error = error
        finally:
            getattr(images, "close", lambda: None)()
            self._has_ended = True
            self._wake()

    def _offer(self, capture: Capture) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: len(self._waiting) < _READ_AHEAD or self._stop.is_set())
            if self._stop.is_set():
                return False
            self._tally.count("frames", self.source.name)
            if not self._waiting:
                self._wake()
            elif self.source.is_live:
                self._waiting.pop()
                self._tally.count("drops", self.source.name)
            self._waiting.append(capture)
        return True
