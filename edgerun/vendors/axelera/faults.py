"""Faults in a Metis's set-up that show without the runtime. `Model` and `doctor` both name them."""

import importlib.metadata
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from edgerun.vendors import machine
from edgerun.vendors.diagnoses import Finding, numbers
from edgerun.vendors.machine import Card

INSTALL_DRIVER = "Install metis-dkms with `axdevice driver --install`, and reboot."

# By SDK release, newest first.
_OLDEST_DRIVER = {(1, 9): "1.7.0", (1, 8): "1.6.2", (1, 7): "1.5.5", (1, 6): "1.4.4"}
_LISTING_TOOLS = {"lspci": "pciutils", "lsmod": "kmod"}  # and the package of each


def find_card() -> Card:
    versions = ["sys/class/metis/version", "sys/module/metis/version"]
    return machine.find_card("0x1f9d", versions, ["dev/metis[-0-9]*"])


def runtime_version() -> str | None:
    try:
        return importlib.metadata.version("axelera-runtime")
    except importlib.metadata.PackageNotFoundError:
        return None


def check_driver(driver: str, runtime: str | None) -> Finding:
    oldest = next((needs for sdk, needs in _OLDEST_DRIVER.items() if numbers(runtime) >= sdk), None)
    if numbers(driver) >= numbers(oldest):
        return Finding("axelera.driver", "ok", f"Driver {driver}.")
    cause = f"The driver is {driver}, and runtime {runtime} needs {oldest} or later."
    return Finding("axelera.driver", "problem", cause, INSTALL_DRIVER)


def check_container(card: Card) -> Iterator[Finding]:
    """What a container tends to lack. Ask only after a failure: some releases may do without."""
    for tool, package in _LISTING_TOOLS.items():
        if not shutil.which(tool):
            cause = f"The runtime runs `{tool}` to find cards, and it is not on the PATH."
            fix = f"Run `apt install {package}`, or add its folder to the PATH."
            yield Finding("axelera.container", "problem", cause, fix)
    if card.nodes and not any(":" in node.name for node in card.nodes):
        yield Finding(
            "axelera.container",
            "problem",
            f"There is {card.nodes[0]}, but the runtime opens the node by its name with colons.",
            "Link that name to it, as in `ln -s /dev/metis-0-1-0 /dev/metis-0:1:0`.",
        )
    firmware = os.environ.get("AXELERA_DEVICE_DIR")
    if not (firmware and Path(firmware).is_dir()):
        state = f"is {firmware}, which is no folder" if firmware else "is not set"
        yield Finding(
            "axelera.firmware",
            "problem" if firmware else "warning",
            f"AXELERA_DEVICE_DIR {state}, so the runtime may not find the card's firmware.",
            "Set it to the SDK's `omega` folder: axelera/omega among pip's packages, or "
            "/opt/axelera/device-VERSION/omega.",
        )


def describe_faults() -> str:
    """Each fault with its cure, as lines to append to an error. Empty if none shows."""
    card = find_card()
    if not card.is_fitted:
        return ""
    findings = [*machine.check_nodes("axelera", card, INSTALL_DRIVER)]
    if card.driver:
        findings.append(check_driver(card.driver, runtime_version()))
    findings += check_container(card)
    return "".join(f"\n{item.cause} {item.fix}" for item in findings if item.status != "ok")
