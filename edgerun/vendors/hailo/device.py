"""A chip has one owner, so all models in a process share one counted `VDevice` for it."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from edgerun.errors import DeviceBusy
from edgerun.vendors.hailo.runtime import (
    find_device,
    import_runtime,
    runtime_lock,
    runtime_version,
    vendor_errors,
)

_COMMON_GROUP = "SHARED"  # hailo-apps' name too, so that its models can share the chip with ours


@dataclass(eq=False)
class SharedDevice:
    vdevice: Any
    id: str
    group: str
    through_service: bool
    users: int = 1
    pid: int = field(default_factory=os.getpid)
    # The distinct files and batch sizes loaded so far. HailoRT frees none until the release.
    programs: set[Hashable] = field(default_factory=set)

    def release(self) -> None:
        with runtime_lock:
            self.users -= 1
            if self.users == 0:
                _open.remove(self)
                with vendor_errors(f"release {self.id}"):
                    self.vdevice.release()


_open: list[SharedDevice] = []


def acquire_device(device_id: str | None, *, through_service: bool) -> SharedDevice:
    """With no id, the device that this process already has, or else the first free one."""
    with runtime_lock:
        name = find_device(device_id)
        # A 10H serves several processes by itself, and 5.x's service is for a chip's own host.
        through_service = through_service and runtime_version() < (5,)
        for device in tuple(_open):
            if device_id is None or device.id == name:
                _check_shareable(device, through_service)
                device.users += 1
                if device in _open:  # unless the garbage collector has just closed its last model
                    return device
        device = _open_device(None if device_id is None else name, through_service)
        _open.append(device)
        return device


def _check_shareable(device: SharedDevice, through_service: bool) -> None:
    if device.pid != os.getpid():
        raise DeviceBusy(
            f"Hailo {device.id} was opened by process {device.pid}, from which this one was "
            'forked. Open models only after forking, or use the "spawn" start method.'
        )
    if device.through_service != through_service:
        raise DeviceBusy(
            f"This process holds Hailo {device.id} with multi_process_service="
            f"{device.through_service}, not {through_service}. Give all models the same setting."
        )


def _open_device(name: str | None, through_service: bool) -> SharedDevice:
    runtime = import_runtime()
    # HailoRT hands out a group's existing device whatever id is asked for: one group for each chip.
    is_default = name in (None, find_device(None))
    is_taken = any(device.group == _COMMON_GROUP for device in _open)
    group = _COMMON_GROUP if is_default and not is_taken else f"edgerun-{name}"
    with vendor_errors(f"open {name or 'a device'}"):
        params = runtime.VDevice.create_params()
        params.scheduling_algorithm = runtime.HailoSchedulingAlgorithm.ROUND_ROBIN
        params.group_id = group
        params.multi_process_service = through_service
        if name is not None:
            params.device_ids = [name]  # the constructor's own argument would discard the params
        vdevice = runtime.VDevice(params)
        return SharedDevice(vdevice, vdevice.get_physical_devices_ids()[0], group, through_service)
