"""One network group of a HEF on one chip, from loading it to closing it."""

import logging
import threading
from collections.abc import Sequence

from edgerun.core.arrays import Array
from edgerun.core.wakeup import Wakeup
from edgerun.errors import DeviceError, EdgerunError, ModelError
from edgerun.vendors.hailo.binding import BindingLink
from edgerun.vendors.hailo.chip import join_chip
from edgerun.vendors.hailo.hef_container import read_container
from edgerun.vendors.hailo.queue import THREAD_PREFIX, FrameQueue, Link
from edgerun.vendors.hailo.route import HailoOptions
from edgerun.vendors.hailo.runtime import (
    INVALID_OPERATION,
    Binding,
    control_api,
    holds_runtime_lock,
    status_of,
    vendor_errors,
)
from edgerun.vendors.hailo.setup_faults import available_megabytes
from edgerun.vendors.hailo.spec import HefModelSpec, Route
from edgerun.vendors.vendor import FrameError

CLOSED = "The model was closed. Open a new Model to run more frames."
_SEVERAL_CONTEXTS = 4  # its number among a HEF's extensions
_BATCH_OF_SEVERAL_CONTEXTS = 8  # such a file is reloaded for every batch
# A batch's buffers take tens of megabytes, and HailoRT 4 crashes if it fails to map one.
_MEGABYTES_FOR_A_BATCH = 256
_PIPELINE_FRAMES = 4  # on their way in, through the chip's layers, and on their way out
_MOST_PROGRAMS = 32
_GRACE_SECONDS = 0.5  # for running frames, when a model closes
_CLOSE_SECONDS = 2.0
_stuck: list[Link] = []  # not closed, so kept: the chip may still write to their buffers


class Network:
    """A thread of its own closes it, so a chip's networks close together and no caller hangs."""

    def __init__(
        self,
        spec: HefModelSpec,
        route: Route,
        options: HailoOptions,
        timeout: float,
        thresholds: tuple[float, float],
        device_id: str | None,
    ) -> None:
        self._spec, self._options, self._thresholds = spec, options, thresholds
        self._is_direct = route.api == "direct"
        self._ending: tuple[DeviceError, float] | None = None
        self._wakeup = Wakeup()
        self.hung, self.batch_size = False, 1
        if read_container(spec.program)[0].checksum != spec.checksum:
            raise ModelError(f"{spec.program} has been replaced. Open a new Model to run it.")
        api = control_api() if self._is_direct else Binding()
        patience = max(timeout, _CLOSE_SECONDS)
        self.chip, self._vdevice = join_chip(
            self, api, device_id, options.multi_process_service, patience
        )
        try:
            # HailoRT calls too large a batch only an "invalid operation", so name the setting.
            setting = f" with batch_size={options.batch_size}" if options.batch_size else ""
            with vendor_errors(f"load {spec.program} on {self.chip.id}{setting}"):
                self._link = self._load()
        except BaseException:
            self.chip.leave(self, self._vdevice)
            raise
        # One batch runs while the next gathers. A longer queue only adds latency.
        self.queue = FrameQueue(self._link, timeout, max(2 * self.batch_size, _PIPELINE_FRAMES))
        self._closer = threading.Thread(target=self._close, name=THREAD_PREFIX, daemon=True)
        self._closer.start()

    @property
    def capacity(self) -> int:
        return min(self.queue.size, max(self.batch_size, _PIPELINE_FRAMES))

    @property
    def has_ended(self) -> bool:
        return self._ending is not None

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            return self.queue.run(inputs)
        except EdgerunError as error:
            if not (self.has_ended or isinstance(error, FrameError)):
                self.chip.reset(error)
            raise

    def end(self, error: DeviceError, grace: float = 0.0) -> None:
        self._ending = self._ending or (error, grace)
        self._wakeup.set()

    def close(self) -> None:
        has_frames = self.queue.load > 0
        self.end(DeviceError(CLOSED), _GRACE_SECONDS)
        # The garbage collector can call this where waiting would hold the closing up. Python
        # names the threads that it did not start, such as HailoRT's, "Dummy-N".
        name = threading.current_thread().name
        if name.startswith(("Dummy-", THREAD_PREFIX)) or holds_runtime_lock():
            return
        self._closer.join(_CLOSE_SECONDS)
        if self._closer.is_alive() and has_frames:
            self.chip.reset("A model that was closing had a frame that did not finish.")
        self._closer.join(_CLOSE_SECONDS)
        self.hung = self._closer.is_alive() or self._link in _stuck

    def _close(self) -> None:
        while self._ending is None:
            self._wakeup.wait(-1)
        self.queue.stop(*self._ending)
        try:
            _stuck.append(self._link)
            self._link.close()
            _stuck.remove(self._link)
            self.chip.leave(self, self._vdevice)
        except Exception as error:  # there is no caller to raise it to
            logging.getLogger("edgerun").warning("Closing Hailo %s failed: %s", self.chip.id, error)

    def _load(self) -> Link:
        """At the user's batch size, or else at the best that loads."""
        batch = self._options.batch_size
        if (
            batch is None
            and _SEVERAL_CONTEXTS in self._spec.hef.extensions
            and available_megabytes() >= _MEGABYTES_FOR_A_BATCH
        ):
            try:
                return self._load_batch(_BATCH_OF_SEVERAL_CONTEXTS)
            except Exception as error:  # if the batch is not the cause, the error comes again
                logging.getLogger("edgerun").info("Falling back to batch_size=1: %s", error)
        return self._load_batch(batch)

    def _load_batch(self, batch: int | None) -> Link:
        spec, programs, self.batch_size = self._spec, self.chip.programs, batch or 1
        arguments = self._vdevice, spec, batch, self._options.priority
        link: Link
        try:
            if self._is_direct:
                from edgerun.vendors.hailo.direct import DirectLink  # loads numba

                link = DirectLink(*arguments)
            else:
                link = BindingLink(*arguments, thresholds=self._thresholds)
        except Exception as error:
            if status_of(error) != INVALID_OPERATION or len(programs) < _MOST_PROGRAMS:
                raise
            raise DeviceError(
                f"Hailo {self.chip.id} has loaded {_MOST_PROGRAMS} different files or batch sizes, "
                "which is HailoRT's limit, and it frees none while any model is open. Close every "
                f"model on it, then open {spec.program} again."
            ) from error
        is_edited = spec.removed_nms is not None and not self._is_direct
        programs.add((spec.program, spec.hef.group, is_edited, self.batch_size))
        return link
