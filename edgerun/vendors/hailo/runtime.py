"""The boundary with HailoRT: its library and binding, its errors, and which files it can run."""

import importlib
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from edgerun.errors import (
    DeviceBusy,
    DeviceError,
    DeviceNotFound,
    DeviceTimeout,
    EdgerunError,
    ModelError,
)
from edgerun.vendors.hailo import c_api, setup_faults
from edgerun.vendors.hailo.spec import HefSpec
from edgerun.vendors.machine import read_sysfs

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_DEVICE_NODES = Path("/dev")
_PCI_VENDOR = "0x1e60"
_LOG_PATH = "HAILORT_LOGGER_PATH"
# Guards the environment and the open devices. Reentrant, as the garbage collector closes models.
runtime_lock = threading.RLock()

_OLDEST_RUNTIME = (4, 18)  # the first with InferModel
_RUNTIME_FOR_HEADER = {2: (4, 20), 3: (4, 21)}
_EXTENSION_OF_NEW_COMPILERS, _STRICT_VERSION = 26, 35
_HAILO8_FAMILY = ("hailo8", "hailo8l", "hailo8r")
_ALSO_RUNS = {
    "hailo8": ("hailo8l", "hailo8r"),
    "hailo10h": ("hailo15h", "hailo15m"),  # a HEF has one number for the 10H and the 15H
    "hailo15h": ("hailo10h", "hailo15m"),
}

_TIMEOUT, _INVALID_HEF, _NO_DRIVER, _IN_USE, _NONE_FREE = 4, 26, 64, 73, 74
_NO_SERVICE, _CORRUPT_HEF, _UNKNOWN_HEF, _WRONG_CHIP = 77, 91, 92, 93
INVALID_OPERATION, _INTERNAL_FAILURE, _WRONG_FIRMWARE = 6, 8, 16
DRIVER_FAILED, WRONG_DRIVER, _NO_CMA_MEMORY = 36, 76, 81


class Device(Protocol):
    """Unlike a VDevice it does not claim the chip, so it works while another process has it."""

    def identify(self) -> tuple[str, tuple[int, ...]]:
        """The chip, named as in `HefSpec.chip`, and its firmware's version."""

    def temperature(self) -> float: ...
    def release(self) -> None: ...


class Api(Protocol):
    """What the C library and the binding both offer."""

    version: tuple[int, ...]

    def scan(self) -> list[str]: ...
    def open_device(self, name: str) -> Device: ...
    def open_vdevice(self, name: str | None, group: str, through_service: bool) -> Any:
        """With the scheduler on. It has an `id`, a `handle` and `release`."""


class Binding:
    def __init__(self) -> None:
        self._module = import_runtime()
        self.version = _numbers(self._module.__version__)

    def scan(self) -> list[str]:
        return list(self._module.Device.scan())

    def open_device(self, name: str) -> Device:
        return _BindingDevice(self._module.Device(name))

    def open_vdevice(self, name: str | None, group: str, through_service: bool) -> "BindingVDevice":
        params = self._module.VDevice.create_params()
        params.scheduling_algorithm = self._module.HailoSchedulingAlgorithm.ROUND_ROBIN
        params.group_id, params.multi_process_service = group, through_service
        if name is not None:
            params.device_ids = [name]  # the constructor's own argument would discard the params
        return BindingVDevice(self._module.VDevice(params))


class BindingVDevice:
    def __init__(self, handle: Any) -> None:
        self.handle, self.release = handle, handle.release
        self.id: str = handle.get_physical_devices_ids()[0]


class _BindingDevice:
    def __init__(self, device: Any) -> None:
        self._device = device

    def identify(self) -> tuple[str, tuple[int, ...]]:
        # Not by the board's name: an 8L calls itself Hailo-8.
        board = self._device.control.identify()
        chip, firmware = board.device_architecture.name, board.firmware_version
        return chip.lower().partition("_")[0], (firmware.major, firmware.minor, firmware.revision)

    def temperature(self) -> float:
        sensors = self._device.control.get_chip_temperature()
        return float(max(sensors.ts0_temperature, sensors.ts1_temperature))

    def release(self) -> None:
        self._device.release()


def is_fitted() -> bool:
    """Whether this machine has a Hailo, even one that a broken or absent runtime cannot use."""
    if any(_DEVICE_NODES.glob("hailo[0-9]*")) or any(_DEVICE_NODES.glob("h1x-*")):
        return True
    if any(read_sysfs(vendor) == _PCI_VENDOR for vendor in _PCI_DEVICES.glob("*/vendor")):
        return True
    try:
        return bool(scan())
    except DeviceError:
        return False


def import_runtime() -> Any:
    """`hailo_platform`. Raises `DeviceNotFound` if it is absent, `DeviceError` if it is broken."""
    try:
        with _no_log_file():
            return importlib.import_module("hailo_platform")
    except Exception as error:  # a binding that cannot load its C library raises anything
        if isinstance(error, ModuleNotFoundError) and error.name == "hailo_platform":
            raise DeviceNotFound(
                "A HEF runs on a Hailo, but hailo_platform is not installed. On Raspberry Pi OS, "
                "install hailo-all and make the virtual environment with --system-site-packages; "
                'elsewhere install Hailo\'s wheel. To run with no chip, pass emulate="float.onnx".'
            ) from error
        raise DeviceError(
            f"hailo_platform is installed but fails to import: {type(error).__name__}: {error}. "
            "Install the HailoRT library of the same version as the binding, for this Python."
        ) from error


def direct_library() -> c_api.Library | None:
    """libhailort, if it is of a release whose structures are known."""
    with _no_log_file():
        library = c_api.installed_library()
    return library if library and library.version[:2] in c_api.RELEASES else None


def control_api() -> Api:
    """For all but running frames. The direct path thus works where the binding does not."""
    return direct_library() or Binding()


def runtime_version() -> tuple[int, ...]:
    return control_api().version


def scan() -> list[str]:
    """The ids of the devices that the driver knows, busy or not."""
    with vendor_errors("list its devices"):
        return control_api().scan()


def find_device(device_id: str | None) -> str:
    """The full id of the device with this id or index. None is the first."""
    known = scan()
    if not known:
        raise DeviceNotFound(
            "HailoRT sees no device. Check with `lspci -d 1e60:` that the chip is fitted and with "
            "`lsmod` that its driver is loaded; a container needs /dev/hailo0 passed in. To run "
            'with no chip, pass emulate="float.onnx".'
        )
    if device_id is None:
        return known[0]
    # An address may leave out its PCI domain, which on a Raspberry Pi is often not 0000.
    matches = [
        name
        for index, name in enumerate(known)
        if device_id.lower() in (str(index), name, name.partition(":")[2])
    ]
    if len(matches) == 1:
        return matches[0]
    choices = ", ".join(f"{index} ({name})" for index, name in enumerate(known))
    fault = "There are several of" if matches else "There is no"
    raise DeviceNotFound(f"{fault} Hailo {device_id!r}. Choose one of: {choices}.")


def attached_chip(device_id: str | None = None) -> str:
    """The chip, named as in `HefSpec.chip`."""
    name = find_device(device_id)
    with vendor_errors(f"identify {name}"):
        return _identify(name)[0]


def stale_firmware() -> str | None:
    """The version of a Hailo-8's firmware that is not of the library's release, if there is one."""
    release = runtime_version()
    for name in scan() if release < (5,) else ():
        with suppress(Exception), _no_log_file():  # a chip that does not answer has other faults
            if (firmware := _identify(name)[1])[:2] != release[:2]:
                return dotted(firmware)
    return None


def _identify(name: str) -> tuple[str, tuple[int, ...]]:
    device = control_api().open_device(name)
    try:
        return device.identify()
    finally:
        device.release()


def refusal(
    hef: HefSpec, chip: str | None, version: tuple[int, ...], *, certain: bool = False
) -> str | None:
    """Why this chip (None if unknown) or this HailoRT cannot run the file, and what to do.

    A compiler newer than the runtime is unsupported but often works. `certain` lets it pass.
    """
    installed = f"HailoRT {dotted(version)}"
    if version < _OLDEST_RUNTIME:
        return f"{installed} is too old: edgerun needs {dotted(_OLDEST_RUNTIME)} or later. Upgrade."
    if chip is not None and hef.chip not in (chip, *_ALSO_RUNS.get(chip, ())):
        return (
            f"The file is compiled for a {hef.chip}, but the device is a {chip}. "
            f"Use a HEF compiled for the {chip}."
        )
    series = 4 if hef.chip in _HAILO8_FAMILY else 5
    if (version[0] == 4) != (series == 4):
        return (
            f"The file is compiled for a {hef.chip}, which takes HailoRT {series}.x, but "
            f"{installed} is installed. Use a HEF compiled for your chip, or the runtime for it."
        )
    for_header = _RUNTIME_FOR_HEADER.get(hef.header_version, ())
    needed = max(for_header, _runtime_for(hef.compiler))
    if version < (for_header if certain else needed):
        return (
            f"The file (compiler {hef.compiler}, header version {hef.header_version}) needs "
            f"HailoRT {dotted(needed)} or later, but {installed} is installed. Upgrade HailoRT "
            "and its driver, or use a HEF from an older compiler or model zoo."
        )
    if _STRICT_VERSION in hef.extensions and version[:2] != _runtime_for(hef.compiler):
        return (
            f"The file runs only on HailoRT {dotted(_runtime_for(hef.compiler))}, its compiler's "
            f"release, but {installed} is installed. Use a HEF compiled for that."
        )
    if series == 4 and version >= (4, 21) and _EXTENSION_OF_NEW_COMPILERS not in hef.extensions:
        return (
            f"The file's compiler, {hef.compiler}, is too old for {installed}. "
            "Compile it again with 3.25 or later."
        )
    return None


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


@contextmanager
def vendor_errors(action: str) -> Iterator[None]:
    """Surrounds every call into HailoRT but those made for each frame."""
    try:
        with _no_log_file():
            yield
    except EdgerunError:
        raise
    except Exception as error:
        raise translate(error, action) from error


def translate(error: BaseException, action: str) -> EdgerunError:
    status, text = status_of(error), str(error).rstrip(".")
    failed = f"HailoRT could not {action}: {f'status {text}' if text.isdecimal() else text}."
    if cause := _setup_fault(error):
        return DeviceError(f"{failed} {cause}")
    if status == _NO_DRIVER or (status == _NONE_FREE and not scan()):
        return DeviceNotFound(
            f"{failed} It sees no device. Check that the chip is fitted and its driver loaded."
        )
    if status in (_IN_USE, _NONE_FREE):
        return DeviceBusy(
            f"{failed} The device is there but busy: another process holds it (`sudo fuser -v "
            "/dev/hailo0` names it). Stop that one, or start the hailort service and pass "
            'device_options={"multi_process_service": True} in every process.'
        )
    if status == _NO_SERVICE:
        return DeviceError(
            f"{failed} Its service does not answer. Run `sudo systemctl enable --now hailort`, "
            "or leave multi_process_service out."
        )
    if status == _WRONG_CHIP:
        return ModelError(
            f"{failed} The file is compiled for another chip. Compare `edgerun inspect` with "
            "`hailortcli fw-control identify`, and use a HEF for that architecture."
        )
    if status in (_INVALID_HEF, _CORRUPT_HEF, _UNKNOWN_HEF):
        return ModelError(
            f"{failed} The file is damaged, or its compiler does not suit HailoRT "
            f"{dotted(runtime_version())}. Copy it again, or use a HEF made for this version."
        )
    kind = DeviceTimeout if status == _TIMEOUT else DeviceError
    return kind(f"{failed} Run `edgerun doctor`, or set {_LOG_PATH} to a folder for HailoRT's log.")


def _setup_fault(error: BaseException) -> str | None:
    """The cause and its cure, if the error comes from how this machine is set up."""
    status, library = status_of(error), dotted(runtime_version())
    if status == WRONG_DRIVER:
        driver = setup_faults.driver_parameter("version") or "another version"
        return f"The library is {library} and the driver is {driver}. {setup_faults.MATCH_DRIVER}"
    if status == _WRONG_FIRMWARE:
        cause = setup_faults.firmware_fault(stale_firmware() or "another version", library)
        return f"{cause} {setup_faults.MATCH_FIRMWARE}"
    if status == _NO_CMA_MEMORY:
        return setup_faults.MORE_CMA
    # Any call into the driver can fail so, but only opening the node gives the bare number.
    if str(error) == str(DRIVER_FAILED):
        return f"The device node cannot be opened. {setup_faults.ALLOW_ACCESS}"
    if status == _INTERNAL_FAILURE and (pages := setup_faults.page_size_fault()):
        return f"{pages} {setup_faults.FORCE_PAGE_SIZE}"
    return None


def status_of(error: BaseException) -> int | None:
    """HailoRT's status number, which its exceptions hold only in their cause or their text."""
    for text in str(error.__cause__), str(error):  # `Device` raises the bare number
        if text.isdecimal():
            return int(text)
    found = re.search(r"failed with error: (\d+)", str(error))
    return int(found[1]) if found else None


def holds_runtime_lock() -> bool:
    return bool(runtime_lock._is_owned())  # type: ignore[attr-defined]


@contextmanager
def _no_log_file() -> Iterator[None]:
    """HailoRT sets its logger up once, on first use, so the variable need not stay set."""
    with runtime_lock:
        if _LOG_PATH in os.environ:
            yield
            return
        os.environ[_LOG_PATH] = "NONE"
        try:
            yield
        finally:
            os.environ.pop(_LOG_PATH, None)


def _runtime_for(compiler: str) -> tuple[int, ...]:
    """The HailoRT released with a compiler: 4.21 with 3.31, and 5.2 with 5.2."""
    release = _numbers(compiler)[:2]
    return (4, release[1] - 10) if release[:1] == (3,) else release


def _numbers(version: str) -> tuple[int, ...]:
    found = re.search(r"\d+(\.\d+)+", version)
    return tuple(map(int, found[0].split("."))) if found else ()
