"""Results in order, with the device kept busy."""

from __future__ import annotations

import contextlib
import logging
import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import partial
from time import monotonic
from typing import Any, Literal

from edgerun.core.wakeup import Wakeup
from edgerun.errors import (
    DecoderError,
    DeviceError,
    EdgerunError,
    InputError,
    ModelError,
    printable,
)
from edgerun.results.result import Result
from edgerun.runtime.flag import Flag
from edgerun.runtime.job import Job
from edgerun.runtime.pipeline import Pipeline
from edgerun.streaming.reader import Capture, ListReader, Reader
from edgerun.streaming.sources import FrameSource
from edgerun.streaming.steps import Steps

OnError = Literal["raise", "skip"] | Callable[[EdgerunError], object]
_POLL_SECONDS = 0.1  # how soon a stream with nothing to do notices that its model has closed
_READER_GRACE = 0.5
_QUEUED_AHEAD = 2  # so that a thread that has finished a frame finds the next, and need not sleep


class Stream:
    """An iterator of results. Leaving the loop, `close` or `with` releases its sources."""

    def __init__(
        self,
        sources: Sequence[FrameSource],
        steps: Steps,
        pipeline: Pipeline,
        on_error: OnError,
        owner: object,
    ) -> None:
        if on_error not in ("raise", "skip") and not callable(on_error):
            raise InputError(f'on_error is "raise", "skip" or a function, not {on_error!r}.')
        # Threads know only the scheduler, so that dropping this object ends the generator.
        self._scheduler = _Scheduler(steps, pipeline, on_error)
        self._results = self._scheduler.results(sources)
        self._owner = owner  # a model closes when it is dropped
        self._is_closed = False

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Result:
        try:
            return next(self._results)
        except ValueError:
            if self._is_closed:  # another thread is in the midst of `close`
                raise StopIteration from None
            raise

    def close(self) -> None:
        """End the loop without an error. Safe from another thread and from a signal handler."""
        self._is_closed = True
        self._scheduler.stop.set()
        self._scheduler.wake()
        # A running generator will see the flag. Closing it can crash Python 3.11, where others
        # only raise ValueError.
        with contextlib.suppress(ValueError):  # another thread has entered it just now
            if not self._results.gi_running:  # type: ignore[attr-defined]
                self._results.close()

    def _on_source_end(self, callback: Callable[[Any], object]) -> None:
        """Is given the name of a source that has run to its end, after its last result."""
        self._scheduler.on_source_end = callback

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Scheduler:
    """Runs on the consumer's thread, so a frame is taken only when there is room for it."""

    def __init__(self, steps: Steps, pipeline: Pipeline, on_error: OnError) -> None:
        self._steps, self._pipeline, self._on_error = steps, pipeline, on_error
        self._wakeup = Wakeup()
        # In order of delivery: frames, the sources that have ended, and errors that ended one.
        self._in_flight: deque[tuple[Capture, Job[Any]] | FrameSource | BaseException] = deque()
        self.on_source_end: Callable[[Any], object] = lambda name: None
        self._turns: deque[Reader | ListReader] = deque()
        self._device_seconds = math.inf  # of the quickest frame, which did not have to queue
        # Ends the readers, cancels the jobs, and makes drops of the frames not yet delivered.
        self.stop = Flag()

    def wake(self) -> None:
        self._wakeup.set()

    def _on_done(self) -> None:
        """On the pool. Until the oldest frame is done, the consumer could do nothing."""
        if self._is_ready():
            self.wake()

    def results(self, sources: Sequence[FrameSource]) -> Generator[Result, None, None]:
        readers, stats = [], self._pipeline.stats
        try:
            for source in sources:
                if source.is_listed:
                    self._turns.append(ListReader(source, stats, self.stop))
                else:
                    readers.append(Reader(source, stats, self.stop, self.wake))
                    self._turns.append(readers[-1])
            while not self.stop.is_set:
                if self._pipeline.device.is_inherited or self._pipeline.dispatcher.was_aborted:
                    self._pipeline.check()
                self._fill()
                if self._is_ready():
                    result = self._collect()
                    self._fill()  # before the caller takes its time
                    if result is not None:
                        yield result
                    continue
                if not self._in_flight:
                    if all(reader.is_spent and reader.error is None for reader in self._turns):
                        for reader in self._turns:
                            self.on_source_end(reader.source.name)
                        break
                    self._pipeline.check()
                self._wakeup.wait(_POLL_SECONDS)
        finally:
            self.stop.is_set = True  # not a call, so Ctrl-C cannot come before it
            self._release(readers)

    def _is_ready(self) -> bool:
        """Whether the oldest frame can be delivered."""
        try:
            oldest = self._in_flight[0]
        except IndexError:  # asked of the deque itself, as the pool's threads call this too
            return False
        return not isinstance(oldest, tuple) or oldest[1].is_done

    def _fill(self) -> None:
        """Sources take turns. One with nothing ready keeps its place at the front."""
        dispatcher, window = self._pipeline.dispatcher, self._window()
        while len(self._in_flight) < window and not dispatcher.is_closing:
            if (capture := self._next_capture()) is None:
                return
            work = partial(self._steps.start, capture, self.stop)
            job = Job(work, self.stop, notify=self._on_done)
            try:
                dispatcher.start([job])
            except ModelError as closed:  # just now, by another thread
                self._in_flight.append(closed)
            else:
                self._in_flight.append((capture, job))

    def _next_capture(self) -> Capture | None:
        for reader in list(self._turns):
            if capture := reader.take():
                self._turns.remove(reader)
                self._turns.append(reader)
                return capture
            if reader.is_spent:
                self._turns.remove(reader)
                self._in_flight.append(reader.error or reader.source)  # after its frames
        return None

    def _window(self) -> int:
        """The frames to keep in flight. A live one may queue for about one frame interval."""
        device = self._pipeline.device
        intervals = [reader.interval for reader in self._turns if reader.is_live]
        if self._steps.fills_device:
            return 1 if intervals else 2
        if not intervals:
            return device.depth + _QUEUED_AHEAD
        shortest = min(filter(None, intervals), default=0)
        return min(device.depth, device.parallel * (1 + int(shortest / self._device_seconds)))

    def _collect(self) -> Result | None:
        oldest = self._in_flight.popleft()
        if isinstance(oldest, BaseException):
            raise oldest
        if isinstance(oldest, FrameSource):
            self.on_source_end(oldest.name)
            return None
        (capture, job), stats = oldest, self._pipeline.stats
        try:
            result = self._steps.finish(capture, job.result())
        except Exception as error:
            if self.stop.is_set:  # which cancelled the job
                return None
            stats.end(capture.token, "failures")
            if not isinstance(error, InputError | DecoderError | DeviceError):
                raise
            error.source, error.index = capture.source.name, capture.number
            self._report(error)
            return None
        self._device_seconds = min(self._device_seconds, result.timing["inference"] / 1e3)
        stats.end(capture.token, "results")
        return result

    def _report(self, error: EdgerunError) -> None:
        if not self._pipeline.dispatcher.is_closing:
            self._pipeline.check()  # a model that has given up ends the stream
        if self._on_error == "raise":
            raise error
        if callable(self._on_error):
            self._on_error(error)
        else:
            logging.getLogger("edgerun").info(
                "Skipped frame %d of %s: %s", error.index, printable(error.source), error
            )

    def _release(self, readers: Sequence[Reader]) -> None:
        """Only hastens what the flag does anyway, so it is safe to interrupt."""
        self.stop.set()
        self._in_flight.clear()
        self._turns.clear()
        for reader in readers:
            reader.wake()
        deadline = monotonic() + _READER_GRACE
        for reader in readers:
            reader.join(deadline)
        self._pipeline.stats.drop_abandoned()
