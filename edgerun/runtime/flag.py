"""A stop flag that Ctrl-C cannot leave half set."""

from edgerun.core.wakeup import Wakeup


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
            self._wakeup.set()  # on to the next who waits
