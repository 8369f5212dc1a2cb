"""One thread for each source but a list, so that a slow or dead one holds up no other."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from edgerun.core.wakeup import Flag, Wakeup
from edgerun.errors import InputError
from edgerun.runtime.inference import Origin
from edgerun.runtime.recording.reader import RecordedFrame, Shot, load_frame
from edgerun.runtime.stats import StatsCollector
from edgerun.streaming.capture import Capture
from edgerun.streaming.decoding import Timed
from edgerun.streaming.sources import FrameSource, SourceStatus
from edgerun.streaming.video import DamagedFrame
from edgerun.tracking.tracker import PICTURES_A_SECOND

_READ_AHEAD = 2
# A video file's frames are handed over several at once. Each later step then wakes once for all of
# them, and finds its code still in the cache.
_BURST = 4
_POLL_SECONDS = 0.1  # Ctrl-C can cost a reader its wake-up call
_PICTURE_SECONDS = 1.0  # for a frame with no position, such as each picture of a folder
_LONGEST_PAUSE = 2.0


class Reader:
    """A source's frames, and then the news of its end. Without `start`, `take` does the reading.

    A live source keeps only its newest frame. Any other waits until there is room. It shares no
    lock with the consumer, whose thread Ctrl-C can stop anywhere.
    """

    def __init__(self, source: FrameSource, stats: StatsCollector, stop: Flag) -> None:
        self.source, self._stats, self._stop = source, stats, stop
        self.is_live = source.is_live  # until an address turns out to be a file
        self.interval = 0.0  # seconds between a live source's frames, smoothed
        self._captures = self._read()
        self._waiting: deque[Capture] = deque()
        self._wakeup = Wakeup()
        self._thread: threading.Thread | None = None
        self._is_down = False
        self._burst = _BURST if source.is_video else 1
        self.must_wait = not source.is_listed  # reading may block, so it needs a thread

    @property
    def is_file(self) -> bool:
        """Whether its frames are stored, so that reading it again gives the same ones."""
        source = self.source
        is_download = source.is_live and not self.is_live
        return source.is_video or source.is_listed or source.is_recorded or is_download

    @property
    def _room(self) -> int:
        return max(_READ_AHEAD, self._burst)

    def pace(self, *, loop: bool) -> None:
        """Before `start`: a file is to play in real time."""
        self._captures = _play(self._read, lambda: self.is_file, loop, self._stop)
        self.must_wait, self._burst = True, 1

    def start(self, examine: Callable[[Capture], None], on_frame: Callable[[], None]) -> None:
        """Both run on the reader's thread: one before a frame can be taken, and one after."""
        self._thread = threading.Thread(
            target=self._serve, args=(examine, on_frame), name="edgerun-reader", daemon=True
        )
        self._thread.start()

    def take(self) -> Capture | None:
        """For one thread at a time."""
        if self._thread is None:
            if (capture := next(self._captures, None)) and capture.origin:
                self._stats.begin(capture, self.source.name, self._stop)
            return capture
        try:
            capture = self._waiting.popleft()
        except IndexError:
            if self._is_down or not (self.is_live and self.source.health.is_silent()):
                return None
            self._is_down = True
            return Capture(self.source, ending="down")
        self._is_down = False
        if len(self._waiting) + self._burst <= self._room:
            self.wake()
        return capture

    def status(self) -> SourceStatus:
        status = self.source.health.status(self.is_live)
        return replace(status, state="ended") if self._stop.is_set else status

    def wake(self) -> None:
        self._wakeup.set()

    def join(self, deadline: float) -> None:
        """A thread inside a camera's or the caller's own read ends by itself when that returns."""
        if self._thread and self._thread.ident and self._thread is not threading.current_thread():
            self._thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self, examine: Callable[[Capture], None], on_frame: Callable[[], None]) -> None:
        for capture in self._captures:
            while len(self._waiting) >= self._room and not self._stop.is_set:
                self._wakeup.wait(_POLL_SECONDS)
            if self._stop.is_set:
                continue  # `_read` sees the flag too, and ends
            if capture.origin:
                examine(capture)
                self._stats.begin(capture, self.source.name, self._stop)
                if self.is_live:
                    with suppress(IndexError):
                        self._stats.end(self._waiting.pop(), "drops")
            self._waiting.append(capture)
            if len(self._waiting) >= self._burst or capture.ending:
                on_frame()

    def _read(self) -> Iterator[Capture]:
        """A stored frame is held until the next has been read, so that the last is known."""
        images, held, end = None, None, Capture(self.source, ending="ended")
        try:
            images = self.source.read(self._stop)
            read = self._recorded if self.source.is_recorded else self._frames
            for capture in read(images):
                if held:
                    yield held
                origin = capture.origin
                is_of_file = origin and origin.position is not None and not self.is_live
                held = capture if is_of_file or self.source.is_listed else None
                if not held:
                    yield capture
                if self._stop.is_set:
                    break
        except BaseException as error:
            if isinstance(error, GeneratorExit | KeyboardInterrupt) and self._thread is None:
                raise  # a list is read on the consumer's thread too
            end.error = error
            self.source.health.failed(f"{type(error).__name__}: {error}")
        finally:
            getattr(images, "close", lambda: None)()
        if held and not end.error:
            held.ending, end = "ended", held
        elif held:
            yield held
        yield end

    def _frames(self, images: Iterator[Any]) -> Iterator[Capture]:
        source, before = self.source, None
        for number, image in enumerate(images):
            now, position = time.monotonic(), None
            if isinstance(image, Timed):
                image, position, self.is_live = image
            elif isinstance(image, InputError):
                self.is_live = False
            source.health.saw_frame(now)
            ends_file = isinstance(image, InputError) and not isinstance(image, DamagedFrame)
            if number % source.every and not ends_file:
                if self._stop.is_set:
                    return
                continue
            if before is not None:
                self.interval += (min(now - before, 0.1) - self.interval) / 16
            before = now
            # When a stored picture happened to be read says nothing of when it was taken.
            untimed = now if source.is_live else number / PICTURES_A_SECOND
            seconds = untimed if position is None else position
            origin = Origin(source.name, number, time.time(), position, seconds, source.can_wait)
            yield Capture(source, origin, image, now)

    def _recorded(self, shots: Iterator[Shot | None]) -> Iterator[Capture]:
        """With the numbers and times that they had, so that a tracker sees the same gaps."""
        source = self.source
        image: RecordedFrame | InputError | None = None
        for shot in shots:
            if shot is None:
                image = None
                yield Capture(source, ending="down")
                continue
            moment, path = shot
            if moment.number % source.every or not (path or image):
                continue
            try:
                image = load_frame(path) if path else image
            except InputError as error:
                image = error
            source.health.saw_frame(time.monotonic())
            origin = Origin(
                source.name, moment.number, moment.timestamp, moment.position, moment.seconds, True
            )
            is_reused = not path and isinstance(image, RecordedFrame)
            yield Capture(source, origin, image, moment.seconds, is_reused=is_reused)


def _play(
    read: Callable[[], Iterator[Capture]], is_file: Callable[[], bool], loop: bool, stop: Flag
) -> Iterator[Capture]:
    """Play a file at its own pace, as a camera would show it, and with `loop` again and again.

    No frame is dropped, so a slow model gives slow motion. A camera's frames pass at once.
    An address shows that it is a file only with its first frame, so `is_file` is asked each time.
    """
    due = 0.0  # when the latest frame was to be shown
    pause = 0.0  # until the next, unless the positions of the two tell better
    while not stop.is_set:
        before = None
        for capture in read():
            if capture.origin and is_file():
                position = capture.origin.position
                if before is not None and position is not None:
                    pause = min(max(position - before, 0), _LONGEST_PAUSE)
                due = max(due + pause, time.monotonic())
                stop.wait(max(due - time.monotonic(), 0))
                pause = pause if before is not None else _PICTURE_SECONDS
                before = position
            if capture.ending != "ended":
                yield capture
            elif not (loop and is_file()) or capture.error:
                yield capture
                return
            else:
                if capture.origin:
                    capture.ending = None
                    yield capture
                else:  # it may have had no frame at all, and must not be read at full speed
                    stop.wait(pause or _PICTURE_SECONDS)
                yield Capture(capture.source, ending="down")  # no track goes on into the next pass
