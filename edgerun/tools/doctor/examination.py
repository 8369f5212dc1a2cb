"""Runs each vendor's checks, then those of this Python and of the model, and reports them."""

import getpass
import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from edgerun.tools.doctor import packages
from edgerun.tools.doctor.child import MODEL_PROBE, all_diagnoses, run_probe
from edgerun.vendors import machine
from edgerun.vendors.diagnoses import Diagnoses, Facts, Finding

_PACKAGES = ("edgerun", "numpy", "numba", "onnxruntime", "picamera2")
_MODEL_FIXES = {
    "find": "Pass its path, or run it once if it has yet to be downloaded.",
    "read": "Copy or compile the model again.",
    "load": "Compile it for this card with this SDK.",
    "run": "Reboot, and read `sudo dmesg`.",
    "tail": "Copy the whole build again, or give `Model` its float network as `tail`.",
}


@dataclass(frozen=True)
class Report:
    system: dict[str, str]
    versions: dict[str, str | None]
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return all(finding.status != "problem" for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        """Fit to publish: without home folders and the user's name."""
        findings = [{**asdict(item), "cause": without_user(item.cause)} for item in self.findings]
        return {
            "ok": self.ok,
            "system": self.system,
            "versions": self.versions,
            "findings": findings,
        }


def without_user(text: str) -> str:
    if home := os.path.expanduser("~").rstrip(os.sep):  # noqa: PTH111 - Path's own may raise
        text = re.sub(rf"{re.escape(home)}(?![\w-])", "~", text)
    text = re.sub(r"/(?:home|Users)/[\w.@-]+", "~", text)
    users = [os.environ.get("SUDO_USER")]
    with suppress(KeyError, OSError):  # a container's user may have no name
        users.append(getpass.getuser())
    for user in filter(None, users):
        text = re.sub(rf"\b{re.escape(user)}\b", "<user>", text)
    return text


def examine(model: str | None = None, *, timeout: float = 30.0) -> Report:
    """`timeout` is the seconds that each vendor, and the model, may take."""
    probed = {
        name: (diagnoses, run_probe(name, timeout=timeout))
        for name, diagnoses in all_diagnoses().items()
    }
    versions = {
        "python": platform.python_version(),
        **{name: next(iter(packages.installed(name, sys.path)), None) for name in _PACKAGES},
        "opencv": packages.opencv_version(),
    }
    findings: list[Finding] = []
    faulty = set()  # the vendors whose device is not in order
    for name, (diagnoses, facts) in probed.items():
        found = list(diagnoses.check_device(facts))
        findings += found
        if facts.outcome != "done" or any(item.status == "problem" for item in found):
            faulty.add(name)
        versions.update(diagnoses.versions(facts))
    findings += packages.check_numpy(sys.path, probed.values())
    findings += [packages.check_opencv(sys.path), packages.check_kernel_cache()]
    if model is not None:
        findings += _check_model(run_probe(MODEL_PROBE, model, timeout=timeout), probed, faulty)
    return Report(machine.describe_system(), versions, findings)


def _check_model(
    facts: Facts, probed: Mapping[str, tuple[Diagnoses, Facts]], faulty: set[str]
) -> Iterator[Finding]:
    findings: list[Finding] = []
    if facts.vendor in probed and facts.step not in ("start", "find"):
        diagnoses, device = probed[facts.vendor]
        findings += diagnoses.check_model(facts, device)
    # A file for another chip fails to load too, and that is one problem, not two.
    is_explained = facts.step == "load" and any(item.status == "problem" for item in findings)
    if facts.outcome != "done" and not (is_explained and facts.outcome == "error"):
        fix = _MODEL_FIXES.get(facts.step, "Try again.")
        if facts.step in ("load", "run") and facts.vendor in faulty:
            fix = f"Mend what the {facts.vendor} checks found."
        yield Finding("model", "problem", facts.error, fix)
    elif facts.device:
        yield Finding("model", "ok", f"{facts.path} loads on {facts.device}, and runs a frame.")
    else:
        cause = f"{facts.path} is readable, as {facts.format}, but no frame was run."
        yield Finding("model", "warning", cause, "Compile it for a device, or emulate it.")
    yield from findings
