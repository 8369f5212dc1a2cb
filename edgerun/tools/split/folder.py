"""Writes a split folder whole or not at all, and over nothing but an earlier split."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgerun.core.config import CONFIG_FILE
from edgerun.errors import InputError
from edgerun.loading.split import AFTER, BEFORE, DEVICE, SPLIT_FILE, read_record
from edgerun.tools.split.vendors import CALIBRATION, SCRIPT, TRANSFORM

PROMPTS = "prompts.json"
_OWN = {SPLIT_FILE, BEFORE, DEVICE, AFTER, CONFIG_FILE, PROMPTS, SCRIPT, CALIBRATION, TRANSFORM}


@contextmanager
def staging(folder: Path, network: Path) -> Iterator[Path]:
    """A scratch folder, whose files become `folder`'s if the block succeeds."""
    try:
        _check_free(folder, network)
        target = folder.resolve()
        nearest = next(path for path in (target, *target.parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=".split-", dir=nearest) as scratch:
            staged = Path(scratch)
            yield staged
            _check_free(folder, network, staged.name)
            target.mkdir(parents=True, exist_ok=True)
            # The record first, so that half a folder does not open. Calibration may be the user's.
            for name in (SPLIT_FILE, *_OWN - {CALIBRATION}):
                (target / name).unlink(missing_ok=True)
            for file in sorted(staged.iterdir(), key=lambda file: file.name == SPLIT_FILE):
                file.replace(target / file.name)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error


def _check_free(folder: Path, network: Path, scratch: str = "") -> None:
    names = {entry.name for entry in folder.iterdir()} - {scratch} if folder.exists() else set()
    foreign = names - _OWN if {SPLIT_FILE, DEVICE} <= names else names
    if network.resolve().parent == folder.resolve():
        foreign = {network.name}
    if foreign:
        name = min(foreign, key=lambda name: (not name.lower().endswith(".hef"), name))
        raise InputError(
            f"{folder} holds {name}, which `edgerun split` may not replace or leave beside another "
            "model. Choose a new or empty folder."
        )
    if names:
        read_record(folder)
