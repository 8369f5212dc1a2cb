"""What Linux tells of a card without any vendor's code: /sys, /dev and /proc."""

import os
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edgerun.vendors.diagnoses import Finding

ROOT = Path("/")


@dataclass(frozen=True)
class Card:
    """The kernel's view of one vendor's devices."""

    on_bus: bool
    driver: str | None  # its version, if it is loaded
    nodes: Sequence[Path]

    @property
    def is_fitted(self) -> bool:
        return self.on_bus or bool(self.nodes)


def find_card(pci_vendor: str, driver_versions: Sequence[str], nodes: Sequence[str]) -> Card:
    return Card(
        on_bus=pci_vendor in map(read_sysfs, glob(["sys/bus/pci/devices/*/vendor"])),
        driver=next(filter(None, map(read_sysfs, glob(driver_versions))), None),
        nodes=glob(nodes),
    )


def glob(patterns: Sequence[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def describe_system() -> dict[str, str]:
    name = platform.system()
    with suppress(OSError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    return {
        "os": name,
        "kernel": platform.release(),
        "machine": platform.machine(),
        "board": read_sysfs(ROOT / "proc/device-tree/model").rstrip("\0"),
    }


def describe_processor() -> dict[str, str | int | None]:
    """Arm's kernels give a core no name, so there it is LLVM's, such as "cortex-a76"."""
    from llvmlite.binding import get_host_cpu_name

    named = re.search(r"^model name\s*: (?!ARMv\d)(.+)", read_sysfs(ROOT / "proc/cpuinfo"), re.M)
    clocks = "sys/devices/system/cpu/cpufreq/policy*"
    kilohertz = [
        text for text in map(read_sysfs, glob([f"{clocks}/scaling_max_freq"])) if text.isdigit()
    ]
    governors = set(map(read_sysfs, glob([f"{clocks}/scaling_governor"])))
    return {
        "processor": named[1] if named else get_host_cpu_name(),
        "cores": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "max_mhz": max(map(int, kilohertz), default=0) // 1000 or None,
        "governor": ", ".join(sorted(governors)) or None,
    }


def is_running(program: str) -> bool:
    return any(read_sysfs(process / "comm") == program for process in _processes())


def who_holds(card: Card) -> str:
    """A sentence that names the processes with the device open. Their arguments may be secret."""
    nodes = {os.path.realpath(node) for node in card.nodes}
    holders = [
        f"{read_sysfs(process / 'comm')} (pid {process.name})"
        for process in _processes()
        if nodes.intersection(_open_files(process))
    ]
    if holders:
        return f"It is open in {', '.join(holders)}."
    return "The holder belongs to another user or container; `sudo fuser -v` on the node names it."


def check_nodes(vendor: str, card: Card, install_driver: str) -> Iterator[Finding]:
    """Why this process cannot reach a fitted card, if it cannot."""
    if not card.nodes and not card.driver:
        cause = "The card is on the PCI bus, but its driver is not loaded."
        fix = f"{install_driver} A new kernel needs the driver built again."
        yield Finding(f"{vendor}.driver", "problem", cause, fix)
    elif not card.nodes:
        yield Finding(
            f"{vendor}.driver",
            "problem",
            f"Driver {card.driver} is loaded, but there is no device node.",
            "In a container, pass the node in with --device. Otherwise read `sudo dmesg` for a "
            "firmware or PCIe fault.",
        )
    elif denied := [str(node) for node in card.nodes if not os.access(node, os.R_OK | os.W_OK)]:
        yield Finding(
            f"{vendor}.permissions",
            "problem",
            f"This user cannot read and write {', '.join(denied)}.",
            "Join the group that `ls -l` shows for it (`sudo usermod -aG GROUP $USER`, then log "
            "in again), or reinstall the driver's udev rule.",
        )
    else:
        names = ", ".join(map(str, card.nodes))
        yield Finding(f"{vendor}.permissions", "ok", f"This user can open {names}.")


def _processes() -> list[Path]:
    return glob(["proc/[0-9]*"])


def _open_files(process: Path) -> Iterator[str]:
    with suppress(OSError):  # another user's, or gone
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                yield str(descriptor.readlink())


def read_sysfs(path: Path) -> str:
    """The text of a file in /sys or /proc. Empty if it cannot be read."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError:
        return ""
