"""One thread for each source but a list, so that a slow or dead one holds up no other."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from edgerun.core.wakeup import Wakeup
from edgerun.errors import InputError
from edgerun.runtime.flag import Flag
from edgerun.runtime.stats import StatsCollector
from edgerun.streaming.decoding import Timed
from edgerun.streaming.sources import FrameSource
from edgerun.streaming.video import DamagedFrame

_READ_AHEAD = 2
_POLL_SECONDS = 0.1  # Ctrl-C can cost a reader its wake-up call


class Capture(NamedTuple):
    """A frame as its source gave it."""

    source: FrameSource
    number: int
    timestamp: float
    image: Any
    token: object  # stands for it in the statistics
    position: float | None = None


class Reader:
    """A live source keeps only its newest frame. Any other waits until there is room.

    It shares no lock with the consumer, whose thread Ctrl-C can stop anywhere.
    """

    def __init__(
        self, source: FrameSource, stats: StatsCollector, stop: Flag, on_frame: Callable[[], None]
    ) -> None:
        self.source, self._stats, self._stop, self._on_frame = source, stats, stop, on_frame
        self.is_live = source.is_live  # until an address turns out to be a file
        self.interval = 0.0  # seconds between a live source's frames, smoothed
        self.error: BaseException | None = None  # what ended the source early
        self._waiting: deque[Capture] = deque()
        self._wakeup = Wakeup()
        self._has_ended = False
        self._thread = threading.Thread(target=self._read, name="edgerun-reader", daemon=True)
        self._thread.start()

    @property
    def is_spent(self) -> bool:
        return self._has_ended and not self._waiting

    def take(self) -> Capture | None:
        try:
            capture = self._waiting.popleft()
        except IndexError:
            return None
        self.wake()
        return capture

    def wake(self) -> None:
        self._wakeup.set()

    def join(self, deadline: float) -> None:
        """A thread inside a camera's or the caller's own read ends by itself when that returns."""
        if self._thread is not threading.current_thread():
            self._thread.join(max(deadline - time.monotonic(), 0))

    def _read(self) -> None:
        images, last = None, time.monotonic()
        try:
            images = self.source.read(self._stop)
            for number, image in enumerate(images):
                ends_file = isinstance(image, InputError) and not isinstance(image, DamagedFrame)
                if number % self.source.every and not ends_file:
                    if self._stop.is_set:
                        break
                    continue
                now = time.monotonic()
                if number:
                    self.interval += (min(now - last, 0.1) - self.interval) / 16
                last = now
                position = None
                if isinstance(image, Timed):
                    image, position, self.is_live = image
                elif isinstance(image, InputError):
                    self.is_live = False
                capture = Capture(self.source, number, time.time(), image, object(), position)
                if not self._offer(capture):
                    break
        except BaseException as error:
            self.error = error
        finally:
            getattr(images, "close", lambda: None)()
            self._has_ended = True
            self._on_frame()

    def _offer(self, capture: Capture) -> bool:
        while len(self._waiting) >= _READ_AHEAD and not self._stop.is_set:
            self._wakeup.wait(_POLL_SECONDS)
        if self._stop.is_set:
            return False
        self._stats.begin(capture.token, self.source.name, self._stop)
        if self.is_live:
            with suppress(IndexError):
                self._stats.end(self._waiting.pop().token, "drops")
        self._waiting.append(capture)
        if len(self._waiting) <= 1:  # or else the consumer knows already that it has frames to take
            self._on_frame()
        return True


class ListReader:
    """The consumer takes a list's frames itself, which spares each of them two thread switches."""

    is_live, interval, error = False, 0.0, None

    def __init__(self, source: FrameSource, stats: StatsCollector, stop: Flag) -> None:
        self.source, self._stats, self._stop = source, stats, stop
        self._images = islice(enumerate(source.read(stop)), 0, None, min(source.every, sys.maxsize))
        self._next = next(self._images, None)

    @property
    def is_spent(self) -> bool:
        return self._next is None

    def take(self) -> Capture | None:
        if self._next is None:
            return None
        (number, image), self._next = self._next, next(self._images, None)
        capture = Capture(self.source, number, time.time(), image, object())
        self._stats.begin(capture.token, self.source.name, self._stop)
        return capture
