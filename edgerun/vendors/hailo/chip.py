"""A chip, and the networks that this process has on it. A fault of one is a fault of all.

HailoRT's scheduler leaves a network only once its frames are done, and resets one only when its
last instance closes. So after a lost frame nothing runs, and closing one instance of a file waits
for the others. Closing everything at once ends both.
"""

import os
import threading
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Protocol

from edgerun.errors import DeviceBusy, DeviceError
from edgerun.vendors.hailo.runtime import (
    Api,
    Device,
    control_api,
    find_device,
    runtime_lock,
    vendor_errors,
)
from edgerun.vendors.vendor import DeviceReset

_COMMON_GROUP = "SHARED"  # hailo-apps' name too, so that its models can share the chip with ours


class Member(Protocol):
    def end(self, error: DeviceError, grace: float = 0.0) -> None:
        """Start closing, and fail its frames with `error`. Never waits."""


class Chip:
    def __init__(self, device_id: str, group: str, through_service: bool) -> None:
        self.id, self.group, self.through_service = device_id, group, through_service
        self.pid = os.getpid()
        self.members: list[Member] = []
        # The distinct files and batch sizes loaded so far. HailoRT frees none until all have left.
        self.programs: set[Hashable] = set()
        self.fault: DeviceReset | None = None
        self.vacated = threading.Event()
        self.sensor: Device | None = None  # kept, since the binding collects garbage to open one

    def reset(self, cause: object) -> None:
        self.fault = self.fault or DeviceReset(
            f"The frame was on Hailo {self.id} when that had to be reset. {cause}"
        )
        for member in tuple(self.members):
            member.end(self.fault)

    def leave(self, member: Member, vdevice: Any) -> None:
        with vendor_errors(f"release {self.id}"):
            try:
                vdevice.release()
            finally:
                self.members.remove(member)
                if not self.members:
                    _chips.remove(self)
                    self.vacated.set()
                    if self.sensor is not None:
                        self.sensor.release()


_chips: list[Chip] = []


def join_chip(
    member: Member, api: Api, device_id: str | None, through_service: bool, patience: float
) -> tuple[Chip, Any]:
    """With no id, the chip that this process already has, or else the first free one.

    Each member gets its own `VDevice`. Those of one group share the chip and its scheduler, but
    on 5.x not the thread for replies, on which opening a model would wait for another's frames.
    """
    # A 10H serves several processes by itself, and 5.x's service is for a chip's own host.
    through_service = through_service and api.version < (5,)
    while True:
        with runtime_lock:
            name = find_device(device_id)
            chip = next((each for each in _chips if device_id is None or each.id == name), None)
            if chip is not None:
                _check_shareable(chip, through_service)
            if chip is None or chip.fault is None:
                if chip is None:
                    chip, vdevice = _open(api, device_id and name, through_service)
                else:
                    with vendor_errors(f"open {chip.id}"):
                        vdevice = api.open_vdevice(chip.id, chip.group, through_service)
                chip.members.append(member)
                if chip.fault is not None:  # a reset takes no lock, and may have missed this one
                    member.end(chip.fault)
                return chip, vdevice
        if not chip.vacated.wait(patience):
            raise DeviceError(
                f"HailoRT has not let go of Hailo {chip.id} since a fault. Read "
                "`sudo dmesg | grep hailo`, and restart the program."
            )


def _open(api: Api, name: str | None, through_service: bool) -> tuple[Chip, Any]:
    # HailoRT hands out a group's existing device whatever id is asked for: one group for each chip.
    is_default = name in (None, find_device(None))
    is_taken = any(chip.group == _COMMON_GROUP for chip in _chips)
    group = _COMMON_GROUP if is_default and not is_taken else f"edgerun-{name}"
    with vendor_errors(f"open {name or 'a device'}"):
        vdevice = api.open_vdevice(name, group, through_service)
    _chips.append(Chip(vdevice.id, group, through_service))
    return _chips[-1], vdevice


def _check_shareable(chip: Chip, through_service: bool) -> None:
    if chip.pid != os.getpid():
        raise DeviceBusy(
            f"Hailo {chip.id} was opened by process {chip.pid}, from which this one was "
            'forked. Open models only after forking, or use the "spawn" start method.'
        )
    if chip.through_service != through_service:
        raise DeviceBusy(
            f"This process holds Hailo {chip.id} with multi_process_service="
            f"{chip.through_service}, not {through_service}. Give all models the same setting."
        )


def chip_temperature(name: str) -> float | None:
    """Degrees Celsius at the hotter of an open chip's two sensors. None if it does not answer."""
    with suppress(Exception), vendor_errors(f"read the temperature of {name}"):
        chip = next(each for each in _chips if each.id == name)
        chip.sensor = chip.sensor or control_api().open_device(name)
        return chip.sensor.temperature()
    return None
