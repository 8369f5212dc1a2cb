"""libhailort through ctypes: finding it, its structures, and its devices.

The structures are those of hailort.h, which has them alike in each of `RELEASES`.
"""

import ctypes
from contextlib import suppress
from ctypes import Structure, byref, c_bool, c_char, c_float, c_int, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any

from edgerun.vendors.hailo import setup_faults

RELEASES = ((4, 20), (4, 21), (4, 22), (4, 23))
RELEASES_TEXT = "4.20 to 4.23"
_CHIPS = {0: "hailo8", 1: "hailo8", 2: "hailo8l"}
_ROUND_ROBIN = 1
_MOST_DEVICES = 32
_Name, _DeviceId = c_char * 128, c_char * 32


class _VDeviceParams(Structure):
    _fields_ = (
        ("device_count", c_uint32),
        ("device_ids", ctypes.c_char_p),
        ("scheduling_algorithm", c_int),
        ("group_id", ctypes.c_char_p),
        ("multi_process_service", c_bool),
    )


class _Identity(Structure):
    _fields_ = (
        ("protocol_version", c_uint32),
        ("firmware", c_uint32 * 3),
        ("board", c_char * 40),
        ("architecture", c_int),
        ("product", c_char * 80),
    )


class _StreamParams(Structure):
    _fields_ = (
        ("name", _Name),
        ("interface", c_int),
        ("direction", c_int),
        ("flags", c_int),
        ("of_interface", c_char * 68),
    )


class _GroupParams(Structure):
    _fields_ = (
        ("name", _Name),
        ("batch_size", ctypes.c_uint16),
        ("power_mode", c_int),
        ("latency", c_int),
        ("stream_count", c_size_t),
        ("streams", _StreamParams * 40),
        ("network_count", c_size_t),
        ("networks", c_char * 2080),
    )


class ConfigureParams(Structure):
    _fields_ = (("group_count", c_size_t), ("groups", _GroupParams * 8))


class StreamInfo(Structure):
    _fields_ = (
        ("shape", c_uint32 * 3),
        ("hw_shape", c_uint32 * 3),
        ("of_nms", c_char * 140),
        ("value_bytes", c_uint32),
        ("frame_bytes", c_uint32),
        ("type", c_int),
        ("order", c_int),
        ("flags", c_int),
        ("direction", c_int),
        ("index", ctypes.c_uint8),
        ("name", _Name),
        ("zero_point", c_float),
        ("scale", c_float),
        ("limits", c_float * 2),
        ("is_mux", c_bool),
    )


class StatusError(Exception):
    """Worded as the binding's errors are, so that one table explains both."""


class Library:
    """ctypes releases the GIL for each call. Pass pointers and sizes as ctypes' own types."""

    def __init__(self, functions: Any) -> None:
        self.functions = functions
        functions.hailo_get_status_message.restype = ctypes.c_char_p
        version = (c_uint32 * 3)()
        self.call("get_library_version", version)
        self.version: tuple[int, ...] = tuple(version)

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.functions, f"hailo_{name}")(*arguments):
            raise self.error(status)

    def error(self, status: int) -> StatusError:
        name = self.functions.hailo_get_status_message(status) or b"unknown"
        return StatusError(f"libhailort failed with error: {status} ({name.decode()})")

    def scan(self) -> list[str]:
        return self.list_ids("scan_devices", None)

    def list_ids(self, function: str, first_argument: Any) -> list[str]:
        ids, count = (_DeviceId * _MOST_DEVICES)(), c_size_t(_MOST_DEVICES)
        self.call(function, first_argument, ids, byref(count))
        return [each.value.decode() for each in ids[: count.value]]

    def open_device(self, name: str) -> "Device":
        return Device(self, name)

    def open_vdevice(self, name: str | None, group: str, through_service: bool) -> "VDevice":
        return VDevice(self, name, group, through_service)


class Device:
    def __init__(self, library: Library, name: str) -> None:
        self._library, self._handle = library, c_void_p()
        if status := library.functions.hailo_create_device_by_id(_id(name), byref(self._handle)):
            raise StatusError(str(status))  # the bare number, as from the binding's Device

    def identify(self) -> tuple[str, tuple[int, ...]]:
        identity = _Identity()
        self._library.call("identify", self._handle, byref(identity))
        return _CHIPS.get(identity.architecture, "unknown chip"), tuple(identity.firmware)

    def temperature(self) -> float:
        sensors = (c_float * 3)()  # two, then a count of samples
        self._library.call("get_chip_temperature", self._handle, sensors)
        return float(max(sensors[:2]))

    def release(self) -> None:
        self._library.call("release_device", self._handle)


class VDevice:
    """Releasing it also frees the networks that were configured through it."""

    def __init__(
        self, library: Library, name: str | None, group: str, through_service: bool
    ) -> None:
        self.library, self.handle = library, c_void_p()
        ids = None if name is None else _id(name).raw
        params = _VDeviceParams(1, ids, _ROUND_ROBIN, group.encode(), through_service)
        library.call("create_vdevice", byref(params), byref(self.handle))
        self.id = library.list_ids("vdevice_get_physical_devices_ids", self.handle)[0]

    def release(self) -> None:
        self.library.call("release_vdevice", self.handle)


def _id(name: str) -> Any:
    return ctypes.create_string_buffer(name.encode(), ctypes.sizeof(_DeviceId))


@cache
def installed_library() -> Library | None:
    """libhailort of any release. Among several, only that of the driver's release works."""
    for name in f"libhailort.so.{setup_faults.driver_parameter('version')}", "libhailort.so":
        with suppress(OSError, AttributeError):
            return Library(ctypes.CDLL(name))
    return None
