"""Wakes one waiting thread, from any thread or from a signal handler."""

import threading


class Wakeup:
    """A call to `set` ends one `wait`, now or later. Several calls may count as one.

    It is a bare lock. An `Event`'s own lock stays held if Ctrl-C arrives inside it, and
    `SimpleQueue.get` waits for ever if a signal handler runs past its timeout.
    """

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        if self._lock.locked():
            try:  # noqa: SIM105 - `suppress` takes ten times as long, on every frame
                self._lock.release()
            except RuntimeError:  # another thread was quicker
                pass

    def wait(self, seconds: float) -> bool:
        return self._lock.acquire(timeout=seconds)
