"""Frames on their way through one configured HailoRT model."""

import threading
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.spec import ModelSpec
from edgerun.errors import DeviceError, DeviceTimeout, EdgerunError
from edgerun.vendors.hailo.runtime import dotted, runtime_version, status_of, translate

_INVALID_OPERATION = 6
_GRACE_SECONDS = 0.5
_CLOSED = "The model was closed. Open a new Model to run more frames."


class _Request:
    """HailoRT holds `finish`, and through it the loans, for as long as it may touch them."""

    __slots__ = ("done", "error", "loans", "pending", "room")

    def __init__(self, loans: object, pending: set["_Request"], room: SimpleQueue[None]) -> None:
        self.loans, self.pending, self.room = loans, pending, room
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def finish(self, completion_info: Any) -> None:
        """The callback. HailoRT passes its argument by name, and aborts if it raises."""
        try:
            error = completion_info.exception
        except BaseException as unreadable:
            error = unreadable
        self.settle(error)

    def settle(self, error: BaseException | None) -> None:
        try:
            self.pending.remove(self)  # atomic, so only the first to settle a frame goes on
        except KeyError:
            return
        self.error = error
        self.room.put(None)
        self.done.release()


class FrameQueue:
    """Lets as many threads submit as the device's queue has room for."""

    def __init__(self, configured: Any, spec: ModelSpec, timeout: float) -> None:
        self._configured = configured
        self._input_names = [tensor.name for tensor in spec.inputs]
        self._output_names = [tensor.name for tensor in spec.outputs]
        self._timeout = timeout
        self._submitting = threading.Lock()
        self._pending: set[_Request] = set()
        self._awaited: set[_Request] = set()  # by a caller: queued, running or waiting for room
        self._stopped: str | None = None  # why no more frames are taken
        # One token for each free place. Waiting here, unlike in HailoRT, ends on close and Ctrl-C.
        self._room: SimpleQueue[None] = SimpleQueue()
        self.size: int = configured.get_async_queue_size()
        for _ in range(self.size):
            self._room.put(None)

    @property
    def load(self) -> int:
        """The frames ahead of a new one, those that timed out and still run included."""
        return len(self._pending | self._awaited)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        frame = _Request((inputs, outputs), self._pending, self._room)
        try:
            self._awaited.add(frame)
            self._run(frame, inputs, outputs)
        finally:
            self._awaited.discard(frame)

    def _run(self, frame: _Request, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        deadline = monotonic() + self._timeout
        try:
            self._room.get(timeout=self._timeout)
        except Empty:
            raise self._timed_out() from None
        try:
            self._pending.add(frame)
            self._submit(frame, inputs, outputs, deadline)
        except BaseException:
            frame.settle(None)  # passes the token on
            raise
        if not frame.done.acquire(timeout=_left(deadline)):
            raise self._timed_out()
        if frame.error is not None:
            if self._stopped:
                raise DeviceError(self._stopped) from frame.error
            raise translate(frame.error, "run a frame") from frame.error

    def stop(self) -> bool:
        """Give running frames a moment and fail the rest. False if a call is stuck in HailoRT."""
        self._stopped = _CLOSED
        self._room.put(None)  # each waiting thread wakes the next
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

    def _submit(
        self, frame: _Request, inputs: Sequence[Array], outputs: Sequence[Array], deadline: float
    ) -> None:
        # One lock across both calls, since waiting reserves nothing and a full queue is fatal.
        if not self._submitting.acquire(timeout=_left(deadline)):
            raise self._timed_out()
        try:
            if self._stopped:
                raise DeviceError(self._stopped)
            try:
                bindings = self._configured.create_bindings(
                    dict(zip(self._input_names, inputs, strict=True)),
                    dict(zip(self._output_names, outputs, strict=True)),
                )
                self._configured.wait_for_async_ready(int(_left(deadline) * 1e3) + 1, 1)
            except Exception as error:
                raise translate(error, "queue a frame") from error
            try:
                self._configured.run_async([bindings], frame.finish)
            except Exception as error:
                self._stopped = (
                    f"{_explain_rejection(error)} HailoRT shuts a model down for good after that: "
                    "close this Model and open a new one."
                )
                raise DeviceError(self._stopped) from error
        finally:
            self._submitting.release()

    def _timed_out(self) -> EdgerunError:
        return DeviceTimeout(
            f"The Hailo did not finish a frame within {self._timeout:g} s. Raise `timeout` if "
            "other models keep it busy; otherwise see `dmesg | grep hailo` and reopen the model."
        )


def _left(deadline: float) -> float:
    return max(deadline - monotonic(), 0.0)


def _explain_rejection(error: Exception) -> str:
    version = runtime_version()
    if status_of(error) == _INVALID_OPERATION and version < (5, 1) and np.__version__ >= "2":
        return (
            f"HailoRT {dotted(version)} rejected buffers of the right size, as a binding built for "
            f"numpy 1 does under numpy {np.__version__}, where it reads their size as 0. "
            'Install "numpy<2".'
        )
    return str(translate(error, "take a frame"))
