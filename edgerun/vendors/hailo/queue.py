"""Frames on their way through one configured network, on either of HailoRT's APIs."""

import threading
from collections.abc import Callable, Sequence
from time import monotonic, sleep
from typing import Protocol

from edgerun.core.arrays import Array
from edgerun.core.wakeup import Wakeup
from edgerun.errors import DeviceError, DeviceTimeout, EdgerunError
from edgerun.vendors.hailo.byte_masks import MORE_ROOM
from edgerun.vendors.hailo.runtime import status_of, translate
from edgerun.vendors.vendor import FrameError

THREAD_PREFIX = "edgerun-hailo"
Finish = Callable[[BaseException | None], None]
_INSUFFICIENT_BUFFER = 5


class Link(Protocol):
    """A network that is configured on a chip."""

    queue_size: int

    def submit(self, inputs: Sequence[Array], finish: Finish, seconds: float) -> Sequence[Array]:
        """Start a frame within `seconds`. Another thread calls `finish` with its error or None.

        Called by one thread at a time. After an error, the link is good only for closing.
        """

    def collect(self, outputs: Sequence[Array]) -> Sequence[Array]:
        """What `submit` gave, as the spec's outputs, once the frame has succeeded."""

    def close(self) -> None:
        """Abort what is in flight. Blocks while another instance of the file has a hung frame."""


class _Traffic:
    """What a queue shares with its callbacks, which must not keep the configured model alive."""

    def __init__(self) -> None:
        self.pending: set[_Request] = set()  # each holds a place in the device's queue
        self.completed = 0
        self.last_completion = 0.0
        self.wakeup = Wakeup()  # for the thread that waits for a place


class _Request:
    __slots__ = ("arrived", "done", "error", "traffic")

    def __init__(self, traffic: _Traffic) -> None:
        self.traffic, self.arrived = traffic, monotonic()
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def finish(self, error: BaseException | None) -> None:
        self.traffic.completed += 1
        self.traffic.last_completion = monotonic()
        self.settle(error)

    def settle(self, error: BaseException | None) -> None:
        try:
            self.traffic.pending.remove(self)  # atomic, so only the first outcome goes on
        except KeyError:
            return
        self.error = error
        self.traffic.wakeup.set()
        self.done.release()


class FrameQueue:
    """Lets up to `most` threads submit, or as many as the device's queue has room for.

    A frame may wait for any time while others complete. It times out when the device has
    completed nothing for `timeout`.
    """

    def __init__(self, link: Link, timeout: float, most: int) -> None:
        self._link, self._timeout = link, timeout
        self._submitting = threading.RLock()  # knows its owner, so releasing it is always safe
        self._traffic = _Traffic()
        self._pending = self._traffic.pending
        self._awaited: set[_Request] = set()  # by a caller: queued, running or waiting for room
        self._stopped: tuple[type[EdgerunError], str] | None = None  # why no more frames are taken
        self.size = min(link.queue_size, most)

    @property
    def load(self) -> int:
        """The frames ahead of a new one, those that were abandoned and still run included."""
        return len(self._pending | self._awaited)

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        frame = _Request(self._traffic)
        try:
            self._awaited.add(frame)
            return self._link.collect(self._run(frame, inputs))
        finally:
            self._awaited.discard(frame)

    def _run(self, frame: _Request, inputs: Sequence[Array]) -> Sequence[Array]:
        # One lock up to the submission, since waiting reserves nothing and a full queue is fatal.
        try:
            while not self._submitting.acquire(timeout=self._time_left(frame)):
                pass
            self._wait_for_room(frame)
            self._pending.add(frame)
            outputs = self._submit(frame, inputs)
        except BaseException:
            frame.settle(None)  # frees its place
            raise
        finally:
            try:  # noqa: SIM105 - Ctrl-C could arrive inside `suppress`, before the release
                self._submitting.release()
            except RuntimeError:  # it was never acquired
                pass
        last_turn = self._traffic.completed + self.size
        while not frame.done.acquire(timeout=self._time_left(frame)):
            if self._traffic.completed > last_turn and frame in self._pending:  # it was passed over
                raise self._timed_out()
        if frame.error is None:
            return outputs
        self._check_running()
        if status_of(frame.error) == _INSUFFICIENT_BUFFER:
            message = f"This frame's masks do not fit HailoRT's NMS output. {MORE_ROOM}"
            raise FrameError(message) from frame.error
        raise translate(frame.error, "run a frame") from frame.error

    def stop(self, error: DeviceError, grace: float) -> None:
        """Give running frames `grace` seconds, fail the rest, and wait out any submission."""
        self._stopped = type(error), str(error)
        self._traffic.wakeup.set()
        deadline = monotonic() + grace
        while self._pending & self._awaited and monotonic() < deadline:
            sleep(0.001)
        for frame in self._pending.copy():
            frame.settle(error)
        with self._submitting:
            pass

    def _check_running(self) -> None:
        if self._stopped:
            kind, message = self._stopped
            raise kind(message)

    def _wait_for_room(self, frame: _Request) -> None:
        """Waiting here, unlike in HailoRT, ends on `stop` and Ctrl-C."""
        while len(self._pending) >= self.size and not self._stopped:
            self._traffic.wakeup.wait(self._time_left(frame))

    def _submit(self, frame: _Request, inputs: Sequence[Array]) -> Sequence[Array]:
        self._check_running()
        try:
            return self._link.submit(inputs, frame.finish, self._time_left(frame))
        except EdgerunError as error:  # part of the frame may be queued, and would join the next
            self._stopped = self._stopped or (type(error), str(error))
            raise

    def _time_left(self, frame: _Request) -> float:
        """Seconds until the device has been silent for too long. Raises if it has."""
        left = max(frame.arrived, self._traffic.last_completion) + self._timeout - monotonic()
        if left <= 0:
            raise self._timed_out()
        return left

    def _timed_out(self) -> EdgerunError:
        return DeviceTimeout(
            f"The Hailo did not finish a frame within {self._timeout:g} s. Raise `timeout` if "
            "other models keep it busy; otherwise see `dmesg | grep hailo`."
        )
