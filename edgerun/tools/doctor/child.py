"""Runs a probe in a process of its own, so that a vendor's crash or hang is only a finding."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from edgerun.core.temporary import TemporaryFolder
from edgerun.vendors.diagnoses import Diagnoses, Facts
from edgerun.vendors.registry import all_vendors, registered_vendors

FACTS_FILE = "facts.json"
MODEL_PROBE = "model"
_OUTPUT_SHOWN = 400


def all_diagnoses() -> dict[str, Diagnoses]:
    """By the name of each vendor that has them."""
    return {vendor.name: found for vendor in all_vendors() if (found := vendor.diagnoses())}


def run_probe(name: str, *arguments: str, timeout: float) -> Facts:
    """`name` is a vendor's, or `MODEL_PROBE` with the model as its argument.

    Facts come back in a file, which nothing that a vendor prints can corrupt.
    """
    # The child starts with the built-in vendors only.
    needed = [type(v) for v in registered_vendors() if name in (v.name, MODEL_PROBE)]
    vendor_classes = " ".join(f"{kind.__module__}:{kind.__qualname__}" for kind in needed)
    with TemporaryFolder(prefix="edgerun-doctor-") as scratch:
        folder = Path(scratch)
        status = _run([vendor_classes, name, *arguments], folder, timeout)
        file = folder / FACTS_FILE
        facts = msgspec.json.decode(file.read_bytes(), type=Facts) if file.exists() else Facts()
        if status is None:
            facts.outcome, facts.error = "hang", f"No answer in {timeout:g} s at step {facts.step}."
        elif status != 0 or facts.outcome == "crash":
            ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            facts.outcome, facts.error = "crash", f"Crashed at step {facts.step}: {ending}."
        if facts.outcome != "done" and (output := _last_words(folder / "output")):
            facts.error += f" It printed: {output}"
        return facts


def _run(arguments: list[str], folder: Path, timeout: float) -> int | None:
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    }
    for diagnoses in all_diagnoses().values():
        environment.update(diagnoses.environment)
    with (folder / "output").open("wb") as output:
        child = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.probes", str(Path.cwd()), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder,
            env=environment,
        )
    try:
        return child.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        child.kill()
        with suppress(subprocess.TimeoutExpired):  # one that is stuck in a driver cannot die
            child.wait(1)


def _last_words(file: Path) -> str:
    with file.open("rb") as output:
        output.seek(max(file.stat().st_size - 8 * _OUTPUT_SHOWN, 0))
        text = " ".join(output.read().decode(errors="replace").split())
    # Whole words only: half a path would escape redaction.
    return text if len(text) <= _OUTPUT_SHOWN else text[-_OUTPUT_SHOWN:].partition(" ")[2]
