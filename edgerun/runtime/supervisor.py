"""Keeps a model's device open: after a fault it is closed and opened again, within bounds."""

import logging
import os
import threading
from collections.abc import Callable, Sequence

from edgerun.core.arrays import Array
from edgerun.core.wakeup import Flag
from edgerun.errors import CLOSED, DeviceError, EdgerunError, ModelError
from edgerun.vendors.backend import Backend
from edgerun.vendors.vendor import DeviceReset, FrameError

# Seconds before each attempt. A frame that succeeds starts the list anew, so a fault a day never
# uses it up.
PAUSES = (0.0, 0.05, 0.2, 0.8, 3.2)


class Supervisor:
    """A model's one recovery policy, for every way of sending frames.

    The frame that meets a fault fails at once, and the next one reopens the device. Only a chip
    is reopened: on the CPU, an error would only come again. A backend whose models share a chip
    closes them all at the fault, and itself reopens those that had no part in it.
    """

    def __init__(self, open_backend: Callable[[], Backend], *, is_chip: bool) -> None:
        self._open, self.is_chip = open_backend, is_chip
        self.backend = open_backend()
        self.reopens = self._attempts = self._hung_before = 0
        self.fault: EdgerunError | None = None  # stays until a frame succeeds: the health check
        self._is_broken = False  # the present backend has to be replaced
        self._uses_all_devices = self._has_given_up = False
        self._reopening = threading.Lock()
        self._closed = Flag()
        self._pid = os.getpid()

    @property
    def depth(self) -> int:
        """The frames to keep in flight: twice the device's capacity, so that it never waits."""
        return 2 * max(self.backend.capacity, 1)

    @property
    def parallel(self) -> int:
        return max(self.backend.parallel, 1)

    @property
    def hung(self) -> int:
        return self._hung_before + self.backend.hung

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._pid

    def check(self) -> None:
        if os.getpid() != self._pid:
            raise DeviceError(
                "This model was opened before a fork, which its threads and its device do not "
                "survive. Open it in the process that uses it, or send it there by pickling."
            )
        if self._closed.is_set:
            raise ModelError(CLOSED)
        if self._has_given_up:
            raise DeviceError(
                f"Gave up on {self.backend.device} after reopening it {len(PAUSES)} times with no "
                f"frame in between. Run `edgerun doctor`. The last fault: {self.fault}"
            ) from self.fault

    def acquire_free_devices(self) -> None:
        """Take the machine's other free cards too."""
        if not self._uses_all_devices:
            with self._reopening:
                if not self._is_broken:
                    self.backend.acquire_free_devices()
                self._uses_all_devices = True

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        if self._is_broken:
            self._reopen()
        backend = self.backend
        try:
            outputs = backend.run(inputs, wait_for_batch=wait_for_batch)
        except DeviceError as error:
            if self._closed.is_set:
                raise ModelError(CLOSED) from error
            if backend is not self.backend or (self._reopening.locked() and self._is_broken):
                raise DeviceError(
                    "The frame was on the device when that had to be reopened."
                ) from error
            if self.is_chip and not isinstance(error, FrameError) and not self._is_broken:
                self.fault = type(error)(str(error))  # a traceback would keep the frame's buffers
                if not isinstance(error, DeviceReset):
                    self._is_broken = True
            raise
        self._attempts = 0
        if self.fault is not None and backend is self.backend and not self._is_broken:
            self.fault = None
        return outputs

    def close(self) -> None:
        self._closed.set()
        self.backend.close()

    def _reopen(self) -> None:
        with self._reopening:
            while self._is_broken:
                self.backend.close()
                self._has_given_up = self._attempts >= len(PAUSES)
                self.check()
                logging.getLogger("edgerun").warning(
                    "Reopening %s: %s", self.backend.device, self.fault
                )
                self._closed.wait(PAUSES[self._attempts])
                if not self._closed.is_set:
                    self._attempts += 1
                    self._replace_backend()
            if self._closed.is_set:  # while the new one was opening
                self.backend.close()

    def _replace_backend(self) -> None:
        self.reopens += 1
        try:
            fresh = self._open()
        except EdgerunError as error:
            self.fault = error
            return
        if self._uses_all_devices:
            fresh.acquire_free_devices()
        self._hung_before, self.backend, self._is_broken = self.hung, fresh, False
