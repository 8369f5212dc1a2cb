"""Runs a probe in a process of its own, so that a vendor's crash or hang is only a finding."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from edgerun.core.temporary import TemporaryFolder
from edgerun.vendors.diagnoses import Diagnoses, Facts
from edgerun.vendors.registry import all_vendors, registered_vendors

MODEL_PROBE = "model"
_OUTPUT_SHOWN = 400


def all_diagnoses() -> dict[str, Diagnoses]:
    """By the name of each vendor that has them."""
    return {vendor.name: found for vendor in all_vendors() if (found := vendor.diagnoses())}


def run_probe(name: str, *arguments: str, timeout: float) -> Facts:
    """`name` is a vendor's, or `MODEL_PROBE` with the model as its argument."""
    # The child starts with the built-in vendors only.
    needed = [type(v) for v in registered_vendors() if name in (v.name, MODEL_PROBE)]
    vendor_classes = " ".join(f"{kind.__module__}:{kind.__qualname__}" for kind in needed)
    with ExitStack() as stack:
        folder = os.sep  # the fallback in a read-only container
        with suppress(OSError):  # vendors leave logs in the working directory
            folder = stack.enter_context(TemporaryFolder(prefix="edgerun-doctor-"))
        status, reports, output = _run([vendor_classes, name, *arguments], folder, timeout)
    facts = _latest_facts(reports)
    if status is None:
        facts.outcome, facts.error = "hang", f"No answer in {timeout:g} s at step {facts.step}."
    elif status != 0 or facts.outcome == "crash":
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        facts.outcome, facts.error = "crash", f"Crashed at step {facts.step}: {ending}."
    if facts.outcome != "done" and (words := _last_words(output)):
        facts.error += f" It printed: {words}"
    return facts


def _run(arguments: list[str], folder: str, timeout: float) -> tuple[int | None, bytes, bytes]:
    """The exit status, or None for a hang; the lines of facts; and all else that it printed."""
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    }
    for diagnoses in all_diagnoses().values():
        environment.update(diagnoses.environment)
    child = subprocess.Popen(
        [sys.executable, "-m", f"{__package__}.probes", str(Path.cwd()), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=folder,
        env=environment,
    )
    try:
        reports, output = child.communicate(timeout=timeout)
        return child.returncode, reports, output
    except subprocess.TimeoutExpired as expired:
        # It may have ended, while a process that it started keeps a pipe open.
        return child.poll(), expired.stdout or b"", expired.stderr or b""
    finally:
        child.kill()
        with suppress(subprocess.TimeoutExpired):  # one that is stuck in a driver cannot die
            child.wait(1)
        for pipe in filter(None, (child.stdout, child.stderr)):
            pipe.close()


def _latest_facts(reports: bytes) -> Facts:
    for line in reversed(reports.splitlines()):
        with suppress(msgspec.DecodeError):  # cut off, or printed before the probe began
            return msgspec.json.decode(line, type=Facts)
    return Facts()


def _last_words(output: bytes) -> str:
    text = " ".join(output[-8 * _OUTPUT_SHOWN :].decode(errors="replace").split())
    # Whole words only: half a path would escape redaction.
    return text if len(text) <= _OUTPUT_SHOWN else text[-_OUTPUT_SHOWN:].partition(" ")[2]
