"""Waking and stopping threads, in ways that are safe from Ctrl-C and from signal handlers."""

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


class Flag:
    """Like `threading.Event`, whose lock stays held if KeyboardInterrupt arrives inside it.

    Assigning to `is_set` is enough to raise the flag. `set` also wakes those who wait.
    """

    __slots__ = ("_wakeup", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._wakeup = Wakeup()

    def set(self) -> None:
        self.is_set = True
        self._wakeup.set()

    def wait(self, seconds: float) -> None:
        if not self.is_set and self._wakeup.wait(seconds):
            self._wakeup.set()  # pass the wake-up on to the next waiter
