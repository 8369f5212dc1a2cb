"""A vendor's part in `edgerun doctor`: probes that gather facts, and checks that judge them."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from edgerun.core.spec import ModelSpec

KEEP_SYSTEM = "Then install edgerun with scripts/install_keeping_system.py (docs/install.md)."

Status = Literal["ok", "absent", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    cause: str
    fix: str = ""  # never holds text from this machine, so it needs no redacting


class Facts(msgspec.Struct):
    """What a probe had learnt when it ended."""

    step: str = "start"  # the last one begun
    outcome: Literal["done", "absent", "busy", "error", "crash", "hang"] = "done"
    error: str = ""
    version: str | None = None
    chips: dict[str, str] = {}  # by device id
    free_cores: dict[str, int] = {}
    path: str = ""  # of the model that was probed
    format: str = ""
    vendor: str = ""  # whose device runs that model
    device: str = ""  # on which it loaded
    details: dict[str, Any] = {}  # for that vendor's `check_model`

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


class Probe:
    """Gathers facts in a child process. They are saved at each step, so they outlast a crash."""

    def __init__(self, save: Callable[[Facts], None]) -> None:
        self.facts = Facts(outcome="crash")  # until the probe ends in good order
        self.device_options: dict[str, Any] = {}  # that the model is read and opened with
        self._save = save

    def begin(self, step: str) -> None:
        self.facts.step = step
        self._save(self.facts)

    def import_binding(self, name: str) -> Any:
        """Tells a binding that is not installed from one that fails to import."""
        self.begin("import")
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name in (name, name.partition(".")[0]):
                self.facts.outcome = "absent"
            raise


class Diagnoses(ABC):
    """Only the `probe_` methods may call the vendor's package: they run in a child process."""

    environment: Mapping[str, str] = {}  # variables for that process

    @abstractmethod
    def probe_device(self, probe: Probe) -> None:
        """Import the binding, then list, open and release the devices. Errors become facts."""

    @abstractmethod
    def check_device(self, facts: Facts) -> Iterable[Finding]:
        """Findings about the driver, the binding and the devices."""

    def probe_file(self, probe: Probe, path: Path) -> object:  # noqa: B027 - optional
        """Examine a file that the vendor claims, before it is read, loaded and run."""

    def probe_model(self, probe: Probe, spec: ModelSpec) -> object:  # noqa: B027 - optional
        """Examine a model that has run a frame, and is closed again."""

    def check_model(self, model: Facts, device: Facts) -> Iterable[Finding]:
        """Findings about a model on this machine's device, whether or not it ran."""
        return ()

    def check_numpy(self, version: str, facts: Facts) -> Iterable[Finding]:
        """Findings about the binding under this version of numpy."""
        return ()

    def versions(self, facts: Facts) -> Mapping[str, str | None]:
        """The vendor's entries in the report's `versions`."""
        return {}
