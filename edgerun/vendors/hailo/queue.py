"""Frames on their way through one configured HailoRT model."""

import threading
from collections.abc import Sequence
from time import monotonic, sleep
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.spec import ModelSpec
from edgerun.core.wakeup import Wakeup
from edgerun.errors import DeviceError, DeviceTimeout, EdgerunError
from edgerun.vendors.hailo.byte_masks import MORE_ROOM
from edgerun.vendors.hailo.runtime import (
    INVALID_OPERATION,
    dotted,
    runtime_version,
    status_of,
    translate,
)
from edgerun.vendors.vendor import FrameError

_INSUFFICIENT_BUFFER = 5
_GRACE_SECONDS = 0.5
_CLOSED = "The model was closed. Open a new Model to run more frames."


class _Traffic:
    """What a queue shares with its callbacks, which must not keep the configured model alive."""

    def __init__(self) -> None:
        self.pending: set[_Request] = set()  # each holds a place in the device's queue
        self.completed = 0
        self.last_completion = 0.0
        self.wakeup = Wakeup()  # for the thread that waits for a place


class _Request:
    """HailoRT holds `finish`, and through it the buffers, for as long as it may touch them."""

    __slots__ = ("arrived", "done", "error", "loans", "traffic")

    def __init__(self, loans: object, traffic: _Traffic) -> None:
        self.loans, self.traffic, self.arrived = loans, traffic, monotonic()
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def finish(self, completion_info: Any) -> None:
        """The callback. HailoRT passes its argument by name, and aborts if it raises."""
        try:
            error = completion_info.exception
        except BaseException as unreadable:
            error = unreadable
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

    def __init__(self, configured: Any, spec: ModelSpec, timeout: float, most: int) -> None:
        self._configured = configured
        self._input_names = [tensor.name for tensor in spec.inputs]
        self._output_names = [tensor.name for tensor in spec.outputs]
        self._timeout = timeout
        self._submitting = threading.RLock()  # knows its owner, so releasing it is always safe
        self._traffic = _Traffic()
        self._pending = self._traffic.pending
        self._awaited: set[_Request] = set()  # by a caller: queued, running or waiting for room
        self._stopped: str | None = None  # why no more frames are taken
        self.size: int = min(configured.get_async_queue_size(), most)

    @property
    def load(self) -> int:
        """The frames ahead of a new one, those that timed out and still run included."""
        return len(self._pending | self._awaited)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        frame = _Request((inputs, outputs), self._traffic)
        try:
            self._awaited.add(frame)
            self._run(frame, inputs, outputs)
        finally:
            self._awaited.discard(frame)

    def _run(self, frame: _Request, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        # One lock up to `run_async`, since waiting reserves nothing and a full queue is fatal.
        try:
            while not self._submitting.acquire(timeout=self._time_left(frame)):
                pass
            self._wait_for_room(frame)
            self._pending.add(frame)
            self._submit(frame, inputs, outputs)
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
        if frame.error is not None:
            if self._stopped:
                raise DeviceError(self._stopped) from frame.error
            if status_of(frame.error) == _INSUFFICIENT_BUFFER:
                message = f"This frame's masks do not fit HailoRT's NMS output. {MORE_ROOM}"
                raise FrameError(message) from frame.error
            raise translate(frame.error, "run a frame") from frame.error

    def stop(self) -> bool:
        """Give running frames a moment and fail the rest. False if a call is stuck in HailoRT."""
        self._stopped = _CLOSED
        self._traffic.wakeup.set()
        deadline = monotonic() + _GRACE_SECONDS
        while self._pending & self._awaited and monotonic() < deadline:
            sleep(0.001)
        for frame in self._pending.copy():
            frame.settle(DeviceError(_CLOSED))
        if not self._submitting.acquire(timeout=self._timeout):
            return False
        self._configured = None
        self._submitting.release()
        return True

    def _wait_for_room(self, frame: _Request) -> None:
        """Waiting here, unlike in HailoRT, ends on `stop` and Ctrl-C."""
        while len(self._pending) >= self.size and not self._stopped:
            self._traffic.wakeup.wait(self._time_left(frame))

    def _submit(self, frame: _Request, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        if self._stopped:
            raise DeviceError(self._stopped)
        milliseconds = int(self._time_left(frame) * 1e3) + 1
        try:
            bindings = self._configured.create_bindings(
                dict(zip(self._input_names, inputs, strict=True)),
                dict(zip(self._output_names, outputs, strict=True)),
            )
            self._configured.wait_for_async_ready(milliseconds, 1)
        except Exception as error:
            raise translate(error, "queue a frame") from error
        try:
            self._configured.run_async([bindings], frame.finish)
        except Exception as error:
            self._stopped = (
                f"{_explain_rejection(error)} HailoRT shuts its model down for good after that, "
                "so it has to be reopened."
            )
            raise DeviceError(self._stopped) from error

    def _time_left(self, frame: _Request) -> float:
        """Seconds until the device has been silent for too long. Raises if it has."""
        left = max(frame.arrived, self._traffic.last_completion) + self._timeout - monotonic()
        if left <= 0:
            raise self._timed_out()
        return left

    def _timed_out(self) -> EdgerunError:
        return DeviceTimeout(
            f"The Hailo did not finish a frame within {self._timeout:g} s. Raise `timeout` if "
            "other models keep it busy; otherwise see `dmesg | grep hailo` and reopen the model."
        )


def _explain_rejection(error: Exception) -> str:
    version = runtime_version()
    if status_of(error) == INVALID_OPERATION and version < (5, 1) and np.__version__ >= "2":
        return (
            f"HailoRT {dotted(version)} rejected buffers of the right size, as a binding built for "
            f"numpy 1 does under numpy {np.__version__}, where it reads their size as 0. "
            'Install "numpy<2". From Python 3.13 there is no numpy 1: use the system\'s own '
            "binding and numpy together."
        )
    return str(translate(error, "take a frame"))
