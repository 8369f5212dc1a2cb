"""Finds what keeps a model from running on this machine. Downloads nothing, and writes no log."""

import platform
import sys
from collections.abc import Iterator

from edgerun.tools.doctor import axelera, hailo, machine, packages
from edgerun.tools.doctor.child import Facts, run_probe
from edgerun.tools.doctor.findings import Finding, Report

_PACKAGES = ("edgerun", "numpy", "numba", "onnxruntime", "picamera2")
_MODEL_FIXES = {
    "find": "Pass its path, or run it once if it has yet to be downloaded.",
    "read": "Copy or compile the model again.",
    "load": "Mend what the axelera checks found, or compile it for this card with this SDK.",
}


def examine(model: str | None = None, *, timeout: float = 30.0) -> Report:
    """`timeout` is the seconds that each vendor, and the model, may take."""
    hailo_card, metis_card = hailo.find_card(), axelera.find_card()
    hailo_facts = run_probe("hailo", timeout=timeout)
    metis_facts = run_probe("axelera", timeout=timeout)
    findings = [
        *hailo.check(hailo_card, hailo_facts),
        *axelera.check(metis_card, metis_facts),
        *packages.check_numpy(sys.path, hailo_facts, metis_facts),
        packages.check_opencv(sys.path),
        packages.check_kernel_cache(),
    ]
    if model is not None:
        findings += _check_model(run_probe("model", model, timeout=timeout), hailo_facts)
    versions = {
        "python": platform.python_version(),
        **{name: next(iter(packages.installed(name, sys.path)), None) for name in _PACKAGES},
        "opencv": packages.opencv_version(),
        "hailo_driver": hailo_card.driver,
        "hailo_library": ", ".join(hailo.libraries()) or None,
        "hailo_binding": hailo_facts.version,
        "axelera_driver": metis_card.driver,
        "axelera_runtime": metis_facts.version,
    }
    return Report(machine.describe_system(), versions, findings)


def _check_model(facts: Facts, hailo_facts: Facts) -> Iterator[Finding]:
    if facts.outcome != "done":
        yield Finding("model", "problem", facts.error, _MODEL_FIXES.get(facts.step, "Try again."))
        return
    verb = "loads on the Metis" if facts.step == "load" else f"is readable, as {facts.format}"
    yield Finding("model", "ok", f"{facts.path} {verb}.")
    if facts.hef:
        yield from hailo.check_hef(facts.hef, hailo_facts)
