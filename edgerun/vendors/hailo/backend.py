"""The Hailo-8, 8L and 10H, through `hailo_platform`'s InferModel."""

import logging
import os
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from edgerun.core.arrays import Array
from edgerun.core.buffers import BufferPool
from edgerun.errors import DeviceBusy, DeviceError, EdgerunError, InputError, ModelError
from edgerun.vendors.backend import parse_device_options
from edgerun.vendors.hailo import byte_masks
from edgerun.vendors.hailo.chip import Chip, HailoOptions
from edgerun.vendors.hailo.runtime import attached_chip, dotted, refusal, runtime_version, scan
from edgerun.vendors.hailo.setup_faults import IDLE_CRASH, UPGRADE_4_18
from edgerun.vendors.hailo.spec import HefModelSpec

_FIRST_WITH_BY_SCORE = (4, 21)


class HailoBackend:
    """Runs one network group of a HEF, taking turns on the chip with the process's other models.

    `thresholds` are the score and IoU for an NMS that HailoRT does itself.
    """

    def __init__(
        self,
        spec: HefModelSpec,
        device_id: str | None,
        options: Mapping[str, Any],
        timeout: float,
        thresholds: tuple[float, float],
    ) -> None:
        self._options = parse_device_options(options, HailoOptions)
        self._spec = spec
        self._frames = [(t.frame.shape, t.dtype) for t in spec.inputs]
        self._planar_rows = [i for i, tensor in enumerate(spec.inputs) if tensor.planar_rows]
        self._outputs = BufferPool((t.frame.shape, t.dtype) for t in spec.outputs)
        self._pid = os.getpid()
        self._closing = threading.Lock()  # taken once, for good
        self._lock = threading.RLock()  # the garbage collector may call `close` on any thread
        self._may_acquire = device_id is None
        self._open = partial(
            Chip, spec, options=self._options, timeout=timeout, thresholds=thresholds
        )
        _check_runnable(spec, _chip_if_known(device_id))
        release = runtime_version()
        self._masks_with_offsets = None  # the index of that output
        if spec.nms and spec.nms.layout == "byte_mask" and release >= byte_masks.FIRST_WITH_OFFSETS:
            self._masks_with_offsets = spec.nms.output
        if release[:2] == (4, 18):
            logging.getLogger("edgerun").warning("%s %s", IDLE_CRASH, UPGRADE_4_18)
        self._chips = [self._open(device_id)]

    @property
    def device(self) -> str:
        return f"hailo:{','.join(chip.id for chip in self._chips)}"

    @property
    def capacity(self) -> int:
        return sum(chip.capacity for chip in self._chips)

    @property
    def parallel(self) -> int:
        return sum(chip.batch_size for chip in self._chips)

    @property
    def hung(self) -> int:
        return sum(chip.hung for chip in self._chips)

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        # HailoRT takes a wrong shape silently, and a wrong size ends the model.
        given = [(buffer.shape, buffer.dtype) for buffer in inputs]
        sent = _AsStored(inputs, self._planar_rows) if given == self._frames else None
        if sent is None or not all(buffer.flags.carray for buffer in sent):
            raise InputError(
                f"The Hailo takes writable C-contiguous buffers {self._frames}, not {given}."
            )
        if os.getpid() != self._pid:
            raise DeviceError("A model does not survive a fork. Open it in the process using it.")
        outputs = self._outputs.borrow()
        chips = self._chips
        chip = chips[0] if len(chips) == 1 else min(chips, key=lambda chip: chip.queue.load)
        chip.queue.run(sent, outputs)
        if self._masks_with_offsets is not None:
            byte_masks.drop_offsets(outputs[self._masks_with_offsets][0])
        return outputs

    def acquire_free_devices(self) -> None:
        if not self._may_acquire or os.getpid() != self._pid:
            return
        with self._lock:
            is_first, self._may_acquire = self._may_acquire, False
        try:
            for name in scan() if is_first else ():
                if name != self._chips[0].id and not self._closing.locked():
                    self._take(name)
        except EdgerunError as error:
            logging.getLogger("edgerun").info("Staying on %s. %s", self.device, error)

    def close(self) -> None:
        if os.getpid() != self._pid or not self._closing.acquire(blocking=False):
            return
        # The garbage collector can call this on HailoRT's callback thread, which closing joins.
        # Python names the threads that it did not start "Dummy-N".
        if threading.current_thread().name.startswith("Dummy-"):
            threading.Thread(target=self._release, name="edgerun-close", daemon=False).start()
        else:
            self._release()

    def _take(self, name: str) -> None:
        try:
            _check_runnable(self._spec, _chip_if_known(name))
            chip = self._open(name)
        except EdgerunError as error:
            logging.getLogger("edgerun").info("Leaving out Hailo %s. %s", name, error)
            return
        with self._lock:
            if not self._closing.locked():
                self._chips = [*self._chips, chip]
                return
        chip.close()

    def _release(self) -> None:
        with self._lock:
            chips = self._chips
        for chip in chips:
            chip.close()


class _AsStored(list[Array]):
    """The buffers with their axes in memory's order. It holds their loan, as `Backend.run` asks."""

    def __init__(self, buffers: Sequence[Array], planar_rows: Sequence[int]) -> None:
        super().__init__(buffers)
        self._loan = buffers
        for index in planar_rows:
            lines = self[index].swapaxes(-1, -2)
            # Preprocessing's own buffers lie so already. A plain array has to be reordered.
            self[index] = lines.copy() if self[index].flags.carray else lines


def _chip_if_known(device_id: str | None) -> str | None:
    try:
        return attached_chip(device_id)
    except DeviceBusy:  # the service may still let us in, and HailoRT checks the chip too
        return None


def _check_runnable(spec: HefModelSpec, chip: str | None) -> None:
    """HailoRT crashes on some of the files that it cannot run."""
    if not isinstance(spec, HefModelSpec):
        raise ModelError(f"{spec.path} is not a HEF. Compile it for the Hailo.")
    version = runtime_version()
    if cause := refusal(spec.hef, chip, version, certain=True):
        raise ModelError(f"{spec.path} cannot run here. {cause}")
    if doubt := refusal(spec.hef, chip, version):
        logging.getLogger("edgerun").warning("%s may fail to load. %s", spec.path, doubt)
    layout = spec.nms and spec.nms.layout
    if layout == "byte_mask" and version < byte_masks.FIRST_RELEASE:
        raise ModelError(
            f"{spec.path} has an NMS with masks, which needs HailoRT "
            f"{dotted(byte_masks.FIRST_RELEASE)} or later, not {dotted(version)}. Upgrade, or pass "
            'tail="kernel" to have edgerun make the masks.'
        )
    if layout == "by_score" and version < _FIRST_WITH_BY_SCORE:
        raise DeviceError(
            f"nms_by_score needs HailoRT {dotted(_FIRST_WITH_BY_SCORE)} or later, not "
            f"{dotted(version)}. Leave the option out: the detections are the same."
        )
