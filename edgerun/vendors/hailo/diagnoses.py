"""Findings about a Hailo: driver, library, binding, service, owner, and a HEF against them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgerun.core.spec import ModelSpec
from edgerun.errors import DeviceBusy, EdgerunError
from edgerun.vendors import machine
from edgerun.vendors.diagnoses import Diagnoses, Facts, Finding, Probe, Status, numbers
from edgerun.vendors.hailo import setup_faults
from edgerun.vendors.hailo.backend import HailoBackend
from edgerun.vendors.hailo.c_api import RELEASES_TEXT
from edgerun.vendors.hailo.route import choose_route
from edgerun.vendors.hailo.runtime import (
    DRIVER_FAILED,
    WRONG_DRIVER,
    attached_chip,
    control_api,
    direct_library,
    dotted,
    refusal,
    stale_firmware,
    status_of,
)
from edgerun.vendors.hailo.setup_faults import INSTALL, MATCH_DRIVER
from edgerun.vendors.hailo.spec import HefModelSpec, HefSpec
from edgerun.vendors.hailo.zoo import read_needs
from edgerun.vendors.machine import Card

_LIBRARY = "libhailort.so."
_LIBRARY_FOLDERS = ("usr/lib", "usr/lib/*-linux-gnu", "usr/local/lib")
_RESET = "Reboot, then check `hailortcli fw-control identify` and `sudo dmesg | grep -i hailo`."
_SHARE = 'device_options={"multi_process_service": True}'
# HailoRT gives the first for no device too, but the probe opens only those that a scan found.
_BUSY = re.compile("OUT_OF_PHYSICAL_DEVICES|DEVICE_IN_USE")


class HailoDiagnoses(Diagnoses):
    environment = {"HAILORT_LOGGER_PATH": "NONE"}  # noqa: RUF012 - never changed

    def probe_device(self, probe: Probe) -> None:
        try:
            _probe_device(probe)
        except Exception as error:
            probe.facts.details["status"] = status_of(error) or status_of(error.__cause__ or error)
            if _BUSY.search(text := f"{type(error).__name__}: {error}"):
                raise DeviceBusy(text) from error
            raise

    def check_device(self, facts: Facts) -> Iterator[Finding]:
        card = _find_card()
        fitted = card.is_fitted or bool(facts.chips)
        if not fitted and facts.outcome == "absent":
            yield Finding("hailo", "absent", "No Hailo device, and no hailo_platform.")
            return
        if card.is_fitted:
            yield from machine.check_nodes("hailo", card, INSTALL)
        yield _binding(facts)
        if facts.is_imported:
            yield _library(facts)
        if card.driver:
            yield _driver(card.driver, facts)
        if cause := setup_faults.page_size_fault():
            yield Finding("hailo.page_size", "problem", cause, setup_faults.FORCE_PAGE_SIZE)
        if firmware := facts.details.get("stale_firmware"):
            cause = setup_faults.firmware_fault(firmware, str(facts.version))
            yield Finding("hailo.firmware", "problem", cause, setup_faults.MATCH_FIRMWARE)
        if facts.is_imported:
            yield _device(card, facts)
        if facts.is_imported and facts.release < (5,):  # a 10H serves several processes by itself
            yield _service()

    def probe_file(self, probe: Probe, path: Path) -> None:
        hef = read_needs(path)
        probe.facts.format, probe.facts.details = "hef", msgspec.to_builtins(hef)
        probe.device_options["network_group"] = hef.group  # of several, the first

    def probe_model(self, probe: Probe, spec: ModelSpec) -> None:
        spec = spec.split.build if spec.split and spec.split.build else spec
        assert isinstance(spec, HefModelSpec)
        route, details = choose_route(spec), probe.facts.details
        details.update(asdict(route))
        if route.api == "direct":
            probe.begin("compare")
            try:
                details["differing"] = _compare_apis(spec, probe.device_options)
            except EdgerunError as error:  # the model does not need the binding
                details["not_compared"] = str(error)

    def check_model(self, model: Facts, device: Facts) -> Iterator[Finding]:
        if "chip" in model.details:
            yield from check_hef(msgspec.convert(model.details, HefSpec), device)
        if "api" in model.details:
            yield _route(model.details)

    def versions(self, facts: Facts) -> Mapping[str, str | None]:
        return {
            "hailo_driver": _find_card().driver,
            "hailo_library": ", ".join(_libraries()) or None,
            "hailo_binding": _binding_version(facts),
        }


def _probe_device(probe: Probe) -> None:
    facts = probe.facts
    probe.begin("import")
    facts.details["is_direct"] = direct_library() is not None
    try:
        facts.details["binding"] = str(probe.import_binding("hailo_platform").__version__)
    except Exception as error:
        if not facts.details["is_direct"]:
            raise
        facts.outcome, facts.details["binding_error"] = "crash", f"{type(error).__name__}: {error}"
    api = control_api()
    facts.version = dotted(api.version)
    probe.begin("scan")
    devices = api.scan()
    probe.begin("identify")
    for device in devices:
        facts.chips[str(device)] = attached_chip(device)
    facts.details["stale_firmware"] = stale_firmware()
    if devices:
        probe.begin("open")
        api.open_vdevice(None, "UNIQUE", False).release()


def _compare_apis(spec: HefModelSpec, options: Mapping[str, Any]) -> list[str]:
    """The outputs for which the two APIs differ, on one frame of noise."""
    random = np.random.default_rng(0)
    inputs = [
        random.integers(0, np.iinfo(t.dtype).max, t.frame.shape, t.dtype) for t in spec.inputs
    ]
    answers = []
    for api in "direct", "binding":
        with closing(HailoBackend(spec, None, {**options, "api": api}, 10.0, (0, 0))) as backend:
            answers.append(backend.run(inputs))
    pairs = zip(spec.outputs, *answers, strict=True)
    return [tensor.name for tensor, one, other in pairs if not np.array_equal(one, other)]


def _route(details: Mapping[str, Any]) -> Finding:
    if details["api"] == "binding":
        return Finding("model.api", "ok", f"It runs through hailo_platform: {details['why']}.")
    direct = f"It takes the direct path: {details['why']}."
    if "differing" not in details:
        cause = details.get("not_compared", "It did not finish.")
        return Finding("model.api", "ok", f"{direct} It was not compared with the binding. {cause}")
    if names := ", ".join(details["differing"]):
        fix = 'Pass device_options={"api": "binding"}, and please report this.'
        return Finding("model.api", "problem", f"{direct} But the binding differs in {names}.", fix)
    return Finding("model.api", "ok", f"{direct} The binding gives the same bytes for a frame.")


def _find_card() -> Card:
    return machine.find_card(
        "0x1e60", ["sys/module/hailo*_pci/version"], ["dev/hailo[0-9]*", "dev/h1x-*"]
    )


def _libraries() -> list[str]:
    files = machine.glob([f"{folder}/{_LIBRARY}*.*" for folder in _LIBRARY_FOLDERS])
    return sorted({file.name.removeprefix(_LIBRARY) for file in files})


def check_hef(hef: HefSpec, facts: Facts) -> Iterator[Finding]:
    fix = "Use a HEF compiled for this chip and this HailoRT. A model's name picks one by itself."
    if reason := facts.release and refusal(hef, None, facts.release):
        yield Finding("model.runtime", "problem", reason, fix)
        return
    if facts.release:
        cause = f"Compiler {hef.compiler} suits HailoRT {facts.version}."
        yield Finding("model.runtime", "ok", cause)
    chips = sorted(set(facts.chips.values()))
    pair = f"The file is for a {hef.chip}, and the device is a {' and a '.join(chips)}."
    if not chips:
        yield Finding(
            "model.chip",
            "problem",
            f"The file is for a {hef.chip}, and no Hailo answers.",
            'Mend what the hailo checks found. To run with no device, pass emulate="float.onnx".',
        )
    elif all(refusal(hef, chip, facts.release) for chip in chips):
        yield Finding("model.chip", "problem", pair, fix)
    elif (hef.chip, chips) == ("hailo8l", ["hailo8"]):
        yield Finding("model.chip", "warning", f"{pair} It runs, but more slowly.", fix)
    else:
        yield Finding("model.chip", "ok", pair)


def _library(facts: Facts) -> Finding:
    if facts.details.get("is_direct"):
        return Finding("hailo.library", "ok", f"libhailort {facts.version} has the direct path.")
    cause = f"The binding loads libhailort. The faster direct path needs {RELEASES_TEXT}."
    return Finding("hailo.library", "ok", cause)


def _binding(facts: Facts) -> Finding:
    if error := facts.details.get("binding_error"):
        cause = f"hailo_platform does not import, so only the direct path works. {error}"
        fix = "If `edgerun inspect` says that a model needs it, install it for this Python."
        return Finding("hailo.binding", "warning", cause, fix)
    if facts.outcome == "absent":
        return Finding(
            "hailo.binding",
            "problem",
            "A Hailo is fitted, but this Python has no hailo_platform.",
            f"{INSTALL} A virtual environment sees the system's binding only if it was made "
            "with --system-site-packages.",
        )
    if not facts.is_imported:
        cause = f"hailo_platform is installed but fails to import. {facts.error}"
        if "libhailort" in facts.error:
            cause += f" Installed libhailort: {', '.join(_libraries()) or 'none'}."
            return Finding("hailo.library", "problem", cause, INSTALL)
        fix = "Reinstall the binding for this Python, with the numpy that it was built for."
        return Finding("hailo.binding", "problem", cause, fix)
    if facts.release < (4, 18):
        cause = f"HailoRT {facts.version} has no InferModel; edgerun needs 4.18 or later."
        return Finding("hailo.binding", "problem", cause, INSTALL)
    if facts.release[:2] == (4, 18):
        return Finding(
            "hailo.binding", "warning", setup_faults.IDLE_CRASH, setup_faults.UPGRADE_4_18
        )
    return Finding("hailo.binding", "ok", f"hailo_platform {_binding_version(facts)}.")


def _binding_version(facts: Facts) -> str | None:
    return facts.details.get("binding") if facts.details.get("is_direct") else facts.version


def _driver(driver: str, facts: Facts) -> Finding:
    versions = [facts.version] if facts.version else _libraries()
    if not versions or numbers(driver) in map(numbers, versions):
        return Finding("hailo.driver", "ok", f"Driver {driver}.")
    # HailoRT has the last word: a pair that opened the device works.
    status: Status = "warning" if facts.outcome == "done" and facts.chips else "problem"
    cause = f"The driver is {driver} and the library {', '.join(versions)}; they must be the same."
    return Finding("hailo.driver", status, cause, MATCH_DRIVER)


def _device(card: Card, facts: Facts) -> Finding:
    if facts.outcome == "busy":
        return Finding(
            "hailo.device",
            "problem",
            f"The Hailo is there, but busy. {machine.who_holds(card)}",
            "Stop that process. Or share the chip: run `sudo systemctl enable --now hailort`, and "
            f"pass {_SHARE} in every process.",
        )
    if facts.details.get("status") == WRONG_DRIVER:
        cause = f"HailoRT {facts.version} refuses the driver, which is of another release."
        return Finding("hailo.device", "problem", cause, MATCH_DRIVER)
    if facts.details.get("status") == DRIVER_FAILED:
        cause = f"The device node cannot be opened (status {DRIVER_FAILED})."
        return Finding("hailo.device", "problem", cause, setup_faults.ALLOW_ACCESS)
    if facts.outcome != "done":
        return Finding("hailo.device", "problem", facts.error, _RESET)
    if facts.chips:
        found = ", ".join(f"{chip} at {device}" for device, chip in facts.chips.items())
        return Finding("hailo.device", "ok", f"Opened and released: {found}.")
    if not card.is_fitted:
        return Finding("hailo.device", "absent", "No Hailo device.")
    return Finding(
        "hailo.device",
        "problem",
        f"A Hailo is fitted, but HailoRT {facts.version} finds none.",
        f"Mend the driver first. A Hailo-8 or 8L needs HailoRT 4.x, and a 10H 5.x. {_RESET}",
    )


def _service() -> Finding:
    if machine.is_running("hailort_service"):
        return Finding("hailo.service", "ok", f"Running: processes share a chip with {_SHARE}.")
    return Finding(
        "hailo.service",
        "absent",
        "hailort_service is not running here, so a Hailo-8 serves one process at a time.",
        "To share it, run `sudo systemctl enable --now hailort`.",
    )
