"""Results in order, with the device kept busy."""

from __future__ import annotations

import contextlib
import logging
import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Literal, Protocol

from edgerun.errors import DecoderError, DeviceError, EdgerunError, InputError
from edgerun.results.result import Result
from edgerun.runtime.dispatcher import Dispatcher
from edgerun.runtime.stats import StatsCollector
from edgerun.streaming.reader import Capture, Reader
from edgerun.streaming.sources import FrameSource

OnError = Literal["raise", "skip"] | Callable[[EdgerunError], object]
_LOOK_UP_SECONDS = 0.1  # how soon a stream with nothing to do notices that its model has closed
_READER_GRACE = 0.5


class Device(Protocol):
    """What a stream needs to know of whatever runs its frames."""

    @property
    def depth(self) -> int:
        """The frames in flight that keep it full."""

    @property
    def parallel(self) -> int:
        """Those that it computes at once."""

    def check(self) -> None:
        """Raise if it will never run a frame again."""


class Stream:
    """An iterator of results. Leaving the loop, `close` or `with` releases its sources."""

    def __init__(
        self,
        sources: Sequence[FrameSource],
        process: Callable[[Capture], Result],
        device: Device,
        tally: StatsCollector,
        on_error: OnError,
        owner: object,
    ) -> None:
        if on_error not in ("raise", "skip") and not callable(on_error):
            raise InputError(f'on_error is "raise", "skip" or a function, not {on_error!r}.')
        # Threads know only the flow, so that dropping this object ends the generator.
        self._flow = _Flow(process, device, tally, on_error)
        self._owner = owner  # a model closes when it is dropped
        self._results = self._flow.results(sources)

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Result:
        try:
            return next(self._results)
        except ValueError:
            if self._flow.is_stopped:  # another thread is in the midst of `close`
                raise StopIteration from None
            raise

    def close(self) -> None:
        """End the loop without an error. Safe from another thread and from a signal handler."""
        self._flow.is_stopped = True
        self._flow.wake()
        with contextlib.suppress(ValueError):  # it is running, and will see the flag
            self._results.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Flow:
    """Runs on the consumer's thread, so a frame is taken only when there is room for it."""

    def __init__(
        self,
        process: Callable[[Capture], Result],
        device: Device,
        tally: StatsCollector,
        on_error: OnError,
    ) -> None:
        self._process, self._device, self._tally, self._on_error = process, device, tally, on_error
        self._events: SimpleQueue[None] = SimpleQueue()
        self._in_flight: deque[tuple[Capture, Future[Result]]] = deque()
        self._turns: deque[Reader] = deque()
        self._device_seconds = math.inf  # of the quickest frame, which did not have to queue
        self.is_stopped = False

    def wake(self, _: object = None) -> None:
        self._events.put(None)

    def results(self, sources: Sequence[FrameSource]) -> Generator[Result, None, None]:
        dispatcher, readers = Dispatcher(), []
        try:
            for source in sources:
                readers.append(Reader(source, self._tally, self.wake))
            self._turns.extend(readers)
            while not self.is_stopped:
                while not self._events.empty():
                    self._events.get()
                self._device.check()
                self._fill(dispatcher)
                if self._in_flight and self._in_flight[0][1].done():
                    result = self._collect()
                    self._fill(dispatcher)  # before the caller takes its time
                    if result is not None:
                        yield result
                elif self._in_flight or self._turns:
                    with contextlib.suppress(Empty):
                        self._events.get(timeout=_LOOK_UP_SECONDS)
                else:
                    break
        finally:
            self._release(dispatcher, readers)

    def _fill(self, dispatcher: Dispatcher) -> None:
        """Sources take turns. One with nothing ready keeps its place at the front."""
        depth = self._device.depth
        room = self._window(depth) - len(self._in_flight)
        while room > 0 and (capture := self._next_capture()):
            future = dispatcher.submit(partial(partial, self._process, capture), depth)
            future.add_done_callback(self.wake)
            self._in_flight.append((capture, future))
            room -= 1

    def _next_capture(self) -> Capture | None:
        for reader in list(self._turns):
            if capture := reader.take():
                self._turns.remove(reader)
                self._turns.append(reader)
                return capture
            if reader.is_spent:
                self._turns.remove(reader)
                if reader.error is not None:  # raised in its turn, after the frames before it
                    future: Future[Result] = Future()
                    future.set_exception(reader.error)
                    self._in_flight.append((Capture(reader.source, -1, 0, None), future))
        return None

    def _window(self, depth: int) -> int:
        """A live frame may queue for the device for about one frame interval, and no longer."""
        intervals = [reader.interval for reader in self._turns if reader.source.is_live]
        if not intervals:
            return depth
        shortest = min(filter(None, intervals), default=0)
        return min(depth, self._device.parallel * (1 + int(shortest / self._device_seconds)))

    def _collect(self) -> Result | None:
        capture, future = self._in_flight.popleft()
        name, error = capture.source.name, future.exception()
        if error is None:
            result = future.result()
            result.index, result.source, result.timestamp = capture.number, name, capture.timestamp
            self._device_seconds = min(self._device_seconds, result.timing["inference"] / 1e3)
            self._tally.count("results", name)
            return result
        if capture.number < 0:  # the source itself raised, so there is nothing to go on with
            raise error
        self._tally.count("failures", name)
        if not isinstance(error, InputError | DecoderError | DeviceError):
            raise error
        error.source, error.index = name, capture.number
        self._device.check()
        if self._on_error == "raise":
            raise error
        if callable(self._on_error):
            self._on_error(error)
        else:
            logging.getLogger("edgerun").info(
                "Skipped frame %d of %s: %s", error.index, name, error
            )
        return None

    def _release(self, dispatcher: Dispatcher, readers: Sequence[Reader]) -> None:
        for reader in readers:
            reader.stop()
        for capture, future in self._in_flight:
            future.cancel()
            self._tally.count("drops", capture.source.name, int(capture.number >= 0))
        self._in_flight.clear()
        self._turns.clear()
        dispatcher.close()
        deadline = monotonic() + _READER_GRACE
        for reader in readers:
            reader.join(deadline)
