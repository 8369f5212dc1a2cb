"""The Hailo-8, 8L and 10H, through HailoRT's C API or its Python binding."""

import logging
import os
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from edgerun.core.arrays import Array
from edgerun.errors import DeviceBusy, DeviceError, EdgerunError, InputError, ModelError
from edgerun.vendors.backend import parse_device_options
from edgerun.vendors.hailo import byte_masks
from edgerun.vendors.hailo.network import CLOSED, Network
from edgerun.vendors.hailo.route import HailoOptions, choose_route, with_binding_reason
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
        self._pid = os.getpid()
        self._closing = threading.Lock()  # taken by the first `close`, and never released
        self._lock = threading.RLock()  # the garbage collector may call `close` on any thread
        self._may_acquire = device_id is None
        self._reopening = threading.Lock()
        _check_runnable(spec, _chip_if_known(device_id))
        route = choose_route(with_binding_reason(spec, self._options))
        if self._options.api not in (None, route.api):
            raise DeviceError(f'api="direct" cannot apply to {spec.path}: {route.why}.')
        if runtime_version()[:2] == (4, 18):
            logging.getLogger("edgerun").warning("%s %s", IDLE_CRASH, UPGRADE_4_18)
        self._open = partial(Network, spec, route, self._options, timeout, thresholds)
        self._networks = [self._open(device_id)]  # one on each chip

    @property
    def device(self) -> str:
        return f"hailo:{','.join(network.chip.id for network in self._networks)}"

    @property
    def capacity(self) -> int:
        return sum(network.capacity for network in self._networks)

    @property
    def parallel(self) -> int:
        return sum(network.batch_size for network in self._networks)

    @property
    def hung(self) -> int:
        return sum(network.hung for network in self._networks)

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        # HailoRT takes a wrong shape silently, and a wrong size ends the model.
        given = [(buffer.shape, buffer.dtype) for buffer in inputs]
        if given != self._frames or not all(buffer.flags.writeable for buffer in inputs):
            raise InputError(f"The Hailo takes writable buffers {self._frames}, not {given}.")
        if os.getpid() != self._pid:
            raise DeviceError("A model does not survive a fork. Open it in the process using it.")
        networks = self._networks
        network = networks[0] if len(networks) == 1 else min(networks, key=lambda n: n.queue.load)
        if network.has_ended:
            network = self._reopen(networks.index(network))
        return network.run(inputs)

    def acquire_free_devices(self) -> None:
        if not self._may_acquire or os.getpid() != self._pid:
            return
        with self._lock:
            is_first, self._may_acquire = self._may_acquire, False
        try:
            for name in scan() if is_first else ():
                if name != self._networks[0].chip.id and not self._closing.locked():
                    self._take(name)
        except EdgerunError as error:
            logging.getLogger("edgerun").info("Staying on %s. %s", self.device, error)

    def close(self) -> None:
        if os.getpid() == self._pid and self._closing.acquire(blocking=False):
            with self._lock:
                networks = self._networks
            for network in networks:
                network.close()

    def _take(self, name: str) -> None:
        try:
            _check_runnable(self._spec, _chip_if_known(name))
            self._adopt(self._open(name), len(self._networks))
        except EdgerunError as error:
            logging.getLogger("edgerun").info("Leaving out Hailo %s. %s", name, error)

    def _reopen(self, index: int) -> Network:
        """After its chip was reset, perhaps for another model's fault."""
        with self._reopening:
            if self._closing.locked():
                raise DeviceError(CLOSED)
            if (network := self._networks[index]).has_ended:
                try:
                    self._adopt(self._open(network.chip.id), index)
                except ModelError as error:  # only a DeviceError makes the model unhealthy
                    raise DeviceError(f"Cannot reopen {self.device}. {error}") from error
            return self._networks[index]

    def _adopt(self, network: Network, index: int) -> None:
        with self._lock:
            if not self._closing.locked():
                self._networks = [*self._networks[:index], network, *self._networks[index + 1 :]]
                return
        network.close()
        raise DeviceError(CLOSED)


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
