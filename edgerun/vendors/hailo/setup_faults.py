"""Faults in how a machine is set up, and their cures. `Model` and `doctor` say the same."""

import math
import mmap
import re
from contextlib import suppress

from edgerun.vendors import machine

_DRIVER = "sys/module/hailo_pci"
_DESCRIPTOR_BYTES = 4096  # the largest DMA page that the chip takes

INSTALL = (
    "Install one release of HailoRT's driver, library and Python binding, and reboot. On Raspberry "
    "Pi OS that is `sudo apt install hailo-all` (hailo-h10-all for a Hailo-10H)."
)
MATCH_DRIVER = f"{INSTALL} A container needs the release of its host's driver."
MATCH_FIRMWARE = (
    "The driver loads /lib/firmware/hailo/hailo8_fw.bin at boot. Install the firmware of the "
    "library's release (hailofw on Raspberry Pi OS), then power the board off and on."
)
ALLOW_ACCESS = (
    "Check with `ls -l /dev/hailo*` that this user may read and write the node: join its group or "
    "reinstall the driver's udev rule, and give a container --device. Otherwise read `sudo dmesg`."
)
FORCE_PAGE_SIZE = (
    "Put `options hailo_pci force_desc_page_size=4096` into /etc/modprobe.d/hailo_pci.conf, and "
    "reboot."
)
MORE_CMA = (
    "The kernel is out of contiguous memory. Pass a smaller batch_size, close other models, or "
    "raise cma= on the kernel's command line."
)
UPGRADE_4_18 = "Upgrade to HailoRT 4.19 or later."
IDLE_CRASH = "HailoRT 4.18 can crash the process once a model has been idle for 60 seconds."


def driver_parameter(name: str) -> str | None:
    with suppress(OSError):
        return (machine.ROOT / _DRIVER / name).read_text(encoding="utf-8-sig").strip()
    return None


def page_size_fault() -> str | None:
    """The cause, if the driver's DMA pages are too large for the chip, as on a Raspberry Pi 5."""
    forced = driver_parameter("parameters/force_desc_page_size")  # None without this driver
    if mmap.PAGESIZE <= _DESCRIPTOR_BYTES or forced is None or 0 < int(forced) <= _DESCRIPTOR_BYTES:
        return None
    return (
        f"This kernel has {mmap.PAGESIZE // 1024} kB pages, as on a Raspberry Pi 5, and the driver "
        "is not told to use 4 kB ones, so models fail to load."
    )


def available_megabytes() -> float:
    with suppress(OSError):
        if found := re.search(
            rb"MemAvailable: *(\d+)", (machine.ROOT / "proc/meminfo").read_bytes()
        ):
            return int(found[1]) / 1024
    return math.inf


def firmware_fault(firmware: str, library: str) -> str:
    return f"The chip's firmware is {firmware} and the library {library}; they must be the same."
