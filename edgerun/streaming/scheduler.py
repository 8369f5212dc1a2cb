"""Takes frames from the readers through a stream's stages, in order, with the device kept busy.

    readers ─▶ the model's pool ─▶ stages up to the last `then` ─▶ the other stages ─▶ the caller

Whichever thread makes room or has a frame starts the next one, so the device does not wait for the
caller. The stages up to the last `then` share one thread, and the others run on the caller's.
"""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import partial
from time import monotonic
from typing import Literal

from edgerun.core.wakeup import Flag, Wakeup
from edgerun.errors import DecoderError, DeviceError, EdgerunError, InputError, printable
from edgerun.results.result import Result
from edgerun.streaming.capture import Capture, Stage
from edgerun.streaming.detecting import Detect
from edgerun.streaming.reader import Reader
from edgerun.streaming.sources import FrameSource

OnError = Literal["raise", "skip"] | Callable[[EdgerunError], object]
_POLL_SECONDS = 0.1  # how soon a stream with nothing to do notices that its model has closed
_THREAD_GRACE = 0.5
_QUEUED_AHEAD = 2  # so that a thread that has finished a frame finds the next, and need not sleep
# Finished frames that may wait for a caller who pauses. Each holds its picture.
_BACKLOG_FRAMES, _BACKLOG_PIXELS = 64, 16_000_000


class Scheduler:
    def __init__(self, sources: Sequence[FrameSource], detect: Detect, on_error: OnError) -> None:
        self._detect, self._pipeline, self.on_error = detect, detect.pipeline, on_error
        # Ends the readers, cancels the jobs, and makes drops of the frames not yet delivered.
        self.stop = Flag()
        self.readers = [Reader(source, self._pipeline.stats, self.stop) for source in sources]
        self.is_closed = False  # by the user
        self.ends_tracks = False  # whether a source that ends or goes down has a closing result
        # A leg is a queue of frames, and the stages that take each once its jobs are done.
        self._legs: list[tuple[deque[Capture], list[Stage]]] = [(deque(), [self._collect])]
        self._caller, self._stager = Wakeup(), Wakeup()
        self._turns = deque(self.readers)
        self._filling, self._must_fill = threading.Lock(), False
        self._in_flight: set[Capture] = set()  # started, and not yet delivered
        self._on_device: set[Capture] = set()  # those that the first model has yet to answer
        self._latest: dict[FrameSource, Result] = {}
        # The user's own iterable may be a camera, whose waiting frames would only grow old.
        self._backlog = _BACKLOG_FRAMES * all(reader.is_file for reader in self.readers)
        self._most_pixels = 0  # of any frame so far
        self._device_seconds = math.inf  # of the quickest frame, which did not have to queue

    def add(self, stage: Stage, *, waits: bool = False) -> None:
        """`waits` says that it reads the jobs that the stage before it has started."""
        if waits:
            self._legs.append((deque(), []))
        self._legs[-1][1].append(stage)

    def close(self) -> None:
        self.is_closed = True
        self.stop.set()
        self._caller.set()

    def wake(self) -> None:
        """Wake each thread whose oldest waiting frame is ready."""
        for queue, _ in self._legs:
            if _is_ready(queue):
                (self._caller if queue is self._legs[-1][0] else self._stager).set()

    def results(self) -> Generator[Result, None, None]:
        pipeline, (queue, stages), stager = self._pipeline, self._legs[-1], None
        try:
            if pipeline.device.is_inherited:  # before any thread can send the parent's chip a frame
                pipeline.check()
            if len(self._legs) > 1:
                stager = threading.Thread(target=self._stage, name="edgerun-stages", daemon=True)
                stager.start()
            self._start_readers()
            while not self.stop.is_set:
                if pipeline.device.is_inherited or pipeline.dispatcher.was_aborted:
                    pipeline.check()
                if _is_ready(queue):
                    capture = queue.popleft()
                    self._in_flight.discard(capture)
                    self._fill()  # before the stages and the caller take their time
                    if self.stop.is_set:  # which may have cancelled this frame's jobs
                        break
                    if capture.fault:
                        raise capture.fault
                    for stage in stages:
                        stage(capture)
                    yield from self._deliver(capture)
                    capture.source.health.has_ended |= capture.ending == "ended"
                    del capture  # or its picture would stay while the sources are silent
                    continue
                self._fill()
                if not self._in_flight:
                    if not self._turns and not self._in_flight:  # another thread may be filling
                        break
                    pipeline.check()
                self._caller.wait(_POLL_SECONDS)
        finally:
            self.stop.is_set = True  # not a call, so Ctrl-C cannot come before it
            self._release(stager)

    def _start_readers(self) -> None:
        """A list needs no thread: whoever starts its frames reads them too."""
        with self._filling:
            for reader in self.readers:
                if self._detect.motion or reader.must_wait:
                    reader.start(self._detect.examine, self._fill)

    def _fill(self) -> None:
        """Start the frames that have room. If another thread is doing so, leave it to that one."""
        self._must_fill = True
        while self._must_fill and self._filling.acquire(blocking=False):
            try:
                self._must_fill = False
                while self._has_room() and self._start_next():
                    pass
            finally:
                self._filling.release()

    def _has_room(self) -> bool:
        """A live frame may queue for about one frame interval. Files may run well ahead."""
        device, in_flight = self._pipeline.device, len(self._in_flight)
        if self.stop.is_set or self._pipeline.dispatcher.is_closing:
            return False
        intervals = [reader.interval for reader in self._turns if reader.is_live]
        if self._detect.in_tiles:  # one frame alone keeps the device busy
            return in_flight < len(self._legs) + (not intervals)
        if intervals:
            shortest = min(filter(None, intervals), default=0)
            window = min(device.depth, device.parallel * (1 + int(shortest / self._device_seconds)))
            return len(self._on_device) < window and in_flight < window * len(self._legs)
        window = device.depth + _QUEUED_AHEAD
        backlog = self._most_pixels and min(self._backlog, _BACKLOG_PIXELS // self._most_pixels)
        most = window * len(self._legs) + backlog
        return len(self._on_device) < window and in_flight < most

    def _start_next(self) -> bool:
        """Sources take turns. One with nothing ready keeps its place at the front."""
        for reader in self._turns:
            if capture := reader.take():
                break
        else:
            return False
        self._in_flight.add(capture)
        self._turns.remove(reader)
        if capture.ending != "ended":
            self._turns.append(reader)
        if capture.origin:
            self._on_device.add(capture)
            try:
                self._detect.start(capture, self.stop, partial(self._on_done, capture))
            except Exception as error:  # the model was closed just now
                capture.error = error
            if not capture.jobs:
                self._on_device.discard(capture)
        self._legs[0][0].append(capture)
        if capture.is_ready:
            self.wake()
        return True

    def _on_done(self, capture: Capture) -> None:
        self._on_device.discard(capture)
        self._fill()
        self.wake()

    def _stage(self) -> None:
        """The thread for all legs but the last."""
        while not self.stop.is_set:
            for (queue, stages), (following, _) in zip(self._legs, self._legs[1:], strict=False):
                if _is_ready(queue):
                    capture = queue.popleft()
                    try:
                        for stage in () if capture.fault else stages:
                            stage(capture)
                    except BaseException as error:
                        capture.fault = error
                    following.append(capture)
            self.wake()
            self._stager.wait(_POLL_SECONDS)

    def _collect(self, capture: Capture) -> None:
        """The first stage. When a source ends, its last result is repeated with no rows."""
        source = capture.source
        try:
            self._detect.collect(capture)
        except Exception as error:
            capture.error = error
        if (result := capture.result) is not None:
            height, width = result.image_size
            self._most_pixels = max(self._most_pixels, height * width)
            if not result.reused:
                self._device_seconds = min(self._device_seconds, result.timing["inference"] / 1e3)
            if self.ends_tracks:
                self._latest[source] = result
        latest = self._latest.pop(source, None) if capture.ending else None
        if latest is not None and result is None:
            capture.result, capture.is_closing = latest[:0], True
            capture.result.reused = True

    def _deliver(self, capture: Capture) -> Generator[Result, None, None]:
        """Count the frame's outcome, and give its error or its result."""
        error, stats = capture.error, self._pipeline.stats
        capture.error = None  # a cycle through its traceback would hold the picture
        stats.end(capture, "failures" if error else "results")
        if error:
            self._report(error, capture)
        if (result := capture.shown) is not None:
            yield result

    def _report(self, error: BaseException, capture: Capture) -> None:
        if not (capture.origin and isinstance(error, InputError | DecoderError | DeviceError)):
            raise error
        error.source, error.index = capture.origin[:2]
        capture.source.health.error = str(error)
        if not self._pipeline.dispatcher.is_closing:
            self._pipeline.check()  # a model that has given up ends the stream
        if self.on_error == "raise":
            raise error
        if callable(self.on_error):
            self.on_error(error)
        else:
            logging.getLogger("edgerun").info(
                "Skipped frame %d of %s: %s", error.index, printable(error.source), error
            )

    def _release(self, stager: threading.Thread | None) -> None:
        """Only speeds up what the stop flag does anyway, so it is safe to interrupt."""
        self.stop.set()
        self._stager.set()
        for reader in self.readers:
            reader.wake()
        deadline = monotonic() + _THREAD_GRACE
        for reader in self.readers:
            reader.join(deadline)
        if stager and stager.ident and stager is not threading.current_thread():
            stager.join(max(deadline - monotonic(), 0))
        for queue, _ in self._legs:
            queue.clear()
        for held in self._in_flight, self._on_device, self._latest:
            held.clear()
        self._pipeline.stats.drop_abandoned()


def _is_ready(queue: deque[Capture]) -> bool:
    try:
        return queue[0].is_ready
    except IndexError:  # asked of the deque itself, as another thread may be taking from it
        return False
