"""A stop flag that Ctrl-C cannot leave half set."""

from contextlib import suppress
from queue import Empty, SimpleQueue


class Flag:
    """Like `threading.Event`, whose lock stays held if KeyboardInterrupt arrives inside it.

    Assigning to `is_set` is enough to raise the flag. `set` also wakes those who wait.
    """

    __slots__ = ("_wakes", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._wakes: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        self.is_set = True
        self._wakes.put(None)

    def wait(self, seconds: float) -> None:
        if not self.is_set:
            with suppress(Empty):
                self._wakes.put(self._wakes.get(timeout=seconds))  # on to the next who waits
