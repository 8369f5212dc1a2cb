"""A piece of work for the dispatcher, and its outcome."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from edgerun.core.wakeup import Flag

T = TypeVar("T")
Work = Callable[[float], T]  # is given the seconds that it spent in the queue


class Job(Generic[T]):
    """Lighter than a `Future`, and safe to wait for under Ctrl-C, as it uses only plain locks.

    Args:
        cancelled: Once this is set, the job is dropped if it has not started.
        counted: Whether it is one of the frames in `model.stats`.
        future: A user's future, which then gets the outcome in place of `result`.
        notify: Called when the job is done. It must be quick.
    """

    _value: T

    def __init__(
        self,
        work: Work[T],
        cancelled: Flag | None = None,
        *,
        counted: bool = False,
        future: Future[T] | None = None,
        notify: Callable[[], None] | None = None,
    ) -> None:
        self.work: Work[T] | None = work
        self.cancelled, self.counted, self.future = cancelled or Flag(), counted, future
        self.backlog: deque[Job[Any]] | None = None  # the rest of its group, not yet in the queue
        self.queued_at = 0.0
        self.has_started = self.is_done = False
        self.error: BaseException | None = None
        self._notify = notify
        self._started, self._done = threading.Lock(), threading.Lock()
        self._started.acquire()
        self._done.acquire()

    def wait_for_start(self) -> bool:
        """False if it ended without starting."""
        self._started.acquire()
        return self.has_started

    def result(self) -> T:
        """Wait for the outcome. Only once."""
        self._done.acquire()
        if self.error is None:
            return self._value
        try:
            raise self.error
        finally:
            self.error = None  # a cycle through its traceback would hold the frame's buffers

    def is_wanted(self) -> bool:
        """Asked once, when its turn comes. After that a future can no longer be cancelled."""
        if self.future is not None and not self.future.set_running_or_notify_cancel():
            self.future = None
            return False
        return not self.cancelled.is_set

    def run(self, waited: float) -> None:
        assert self.work is not None
        self.has_started = True
        self._started.release()
        try:
            self._value = self.work(waited)
        except BaseException as error:
            self.error = error

    def deliver(self) -> None:
        """Hand the outcome over. A future's callbacks run inside this call."""
        future, self.future, self.is_done = self.future, None, True
        if not self.has_started:
            self._started.release()
        if future is None:
            self._done.release()
        elif self.error is None:
            future.set_result(self._value)
        else:
            future.set_exception(self.error)
            self.error = None
        if self._notify is not None:
            self._notify()
        self._notify = self.work = None  # last, as they may hold the only reference to the model
