"""Runs a probe in a process of its own, so that a vendor's crash or hang is only a finding."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import msgspec

from edgerun.vendors.hailo.spec import HefSpec

FACTS_FILE = "facts.json"
_OUTPUT_SHOWN = 400


class Facts(msgspec.Struct):
    """What a probe had learnt when it ended."""

    step: str = "start"  # the last one begun
    outcome: Literal["done", "absent", "busy", "error", "crash", "hang"] = "done"
    error: str = ""
    version: str | None = None
    chips: dict[str, str] = {}  # by device id
    free_cores: dict[str, int] = {}
    path: str = ""
    format: str = ""
    hef: HefSpec | None = None

    @property
    def release(self) -> tuple[int, ...]:
        return numbers(self.version)

    @property
    def is_imported(self) -> bool:
        return self.step not in ("start", "import")


def numbers(version: str | None) -> tuple[int, ...]:
    """(4, 20, 0) for "4.20.0" and for "4.20.0-1"."""
    parts = (version or "").replace("-", ".").replace("+", ".").split(".")[:3]
    return tuple(int(part) for part in parts if part.isdecimal())


def run_probe(name: str, *arguments: str, timeout: float) -> Facts:
    """Facts come back in a file, which nothing that a vendor prints can corrupt."""
    with TemporaryDirectory(prefix="edgerun-doctor-") as scratch:
        folder = Path(scratch)
        status = _run([name, *arguments], folder, timeout)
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
        "HAILORT_LOGGER_PATH": "NONE",
    }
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
