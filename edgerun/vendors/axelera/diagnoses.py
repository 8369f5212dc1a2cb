"""Findings about a Metis: driver, runtime and owner."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from edgerun.errors import DeviceBusy
from edgerun.vendors import machine
from edgerun.vendors.axelera import faults
from edgerun.vendors.axelera.runtime import connect, release
from edgerun.vendors.diagnoses import KEEP_SYSTEM, Diagnoses, Facts, Finding, Probe, Status, numbers
from edgerun.vendors.machine import Card

_CORES = 4
_INSTALL = "Activate the Voyager SDK's environment, or install axelera-rt as Axelera's guide says."
_RESET = "Reboot, then check that `axdevice` lists the card, and read `sudo dmesg`."


class AxeleraDiagnoses(Diagnoses):
    def probe_device(self, probe: Probe) -> None:
        facts = probe.facts
        facts.version = faults.runtime_version()
        runtime = probe.import_binding("axelera.runtime")
        probe.begin("scan")
        with runtime.Context() as context:
            devices = context.list_devices()
            facts.chips = {str(device.name): "metis" for device in devices}
            probe.begin("open")
            for device in devices:
                facts.free_cores[str(device.name)] = _free_cores(context, device)

    def check_device(self, facts: Facts) -> Iterator[Finding]:
        card = faults.find_card()
        if not card.is_fitted and facts.outcome == "absent":
            yield Finding("axelera", "absent", "No Metis, and no axelera.runtime.")
            return
        if card.is_fitted:
            yield from machine.check_nodes("axelera", card, faults.INSTALL_DRIVER)
        yield _binding(facts)
        if card.driver:
            yield faults.check_driver(card.driver, facts.version)
        if facts.is_imported:
            yield _device(card, facts)
            if card.is_fitted and not (facts.outcome == "done" and any(facts.free_cores.values())):
                yield from faults.check_container(card)

    def check_numpy(self, version: str, facts: Facts) -> Iterator[Finding]:
        if numbers(version) >= (2,) and (1,) <= facts.release < (1, 6):
            cause = f"Voyager SDK {facts.version} needs numpy 1, and this is {version}."
            yield Finding("numpy", "warning", cause, f'Run `pip install "numpy<2"`. {KEEP_SYSTEM}')

    def versions(self, facts: Facts) -> Mapping[str, str | None]:
        return {"axelera_driver": faults.find_card().driver, "axelera_runtime": facts.version}


def _free_cores(context: Any, device: Any) -> int:
    """Count them by connecting, since the runtime never fills in `in_use`."""
    for cores in range(device.subdevice_count, 0, -1):
        with suppress(DeviceBusy):
            release(connect(context, device, cores))
            return cores
    return 0


def _binding(facts: Facts) -> Finding:
    if facts.is_imported:
        version = facts.version or "of unknown version"
        return Finding("axelera.binding", "ok", f"axelera.runtime {version}.")
    if facts.outcome == "absent":
        cause = "A Metis is fitted, but this Python has no axelera.runtime."
        return Finding("axelera.binding", "problem", cause, _INSTALL)
    part = "library" if "shared object" in facts.error else "binding"
    cause = f"axelera.runtime is installed but fails to import. {facts.error}"
    return Finding(f"axelera.{part}", "problem", cause, _INSTALL)


def _device(card: Card, facts: Facts) -> Finding:
    if facts.outcome != "done":
        return Finding("axelera.device", "problem", facts.error, _RESET)
    if not facts.chips and card.is_fitted:
        cause = "A Metis is fitted, but the runtime lists none."
        return Finding("axelera.device", "problem", cause, f"Mend the driver first. {_RESET}")
    if not facts.chips:
        return Finding("axelera.device", "absent", "No Metis.")
    free = ", ".join(f"{name} has {cores} free cores" for name, cores in facts.free_cores.items())
    if min(facts.free_cores.values()) >= _CORES:
        return Finding("axelera.device", "ok", f"{free}.")
    status: Status = "warning" if any(facts.free_cores.values()) else "problem"
    return Finding(
        "axelera.device",
        status,
        f"The Metis is there, but busy: {free}. {machine.who_holds(card)}",
        'Stop that process, or give each a share with device_options={"cores": 2}.',
    )
