"""Writing a file whole, and over another only when asked to. See docs/commands.md."""

import os
import stat
from pathlib import Path

from edgerun.core.temporary import TemporaryFolder
from edgerun.errors import InputError


def check_output(path: Path, overwrite: bool) -> None:
    """Refuses to lose data without `overwrite`. An empty file, a pipe or a terminal holds none."""
    try:
        status = _target(path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise unwritable(path, error) from error
    if stat.S_ISDIR(status.st_mode):
        raise InputError(f"Cannot write {path}: it is a folder.")
    holds_data = status.st_size if stat.S_ISREG(status.st_mode) else stat.S_ISBLK(status.st_mode)
    if holds_data and not overwrite:
        raise InputError(
            f"That would overwrite {path}. Choose another name, or pass --overwrite "
            "(overwrite=True in Python)."
        )


def write_whole(path: Path, content: bytes, overwrite: bool) -> None:
    """A full disk or a kill leaves the old file or none, and never half of the new one."""
    check_output(path, overwrite)
    try:
        if is_pipe(path):  # renaming would replace /dev/null itself
            path.write_bytes(content)
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryFolder(".edgerun-", target.parent) as folder:
            with (draft := Path(folder, "draft")).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise unwritable(path, error) from error


def is_pipe(path: Path) -> bool:
    """Or a device such as /dev/null: it exists, and is written to under its own name."""
    return os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113 - never raise


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {path}: {error.strerror}.")


def identity(path: Path) -> object:
    """Equal for two names of one file, be it through a link or a card that ignores case."""
    target = _target(path)
    try:
        status = target.stat()
    except OSError:
        return target
    return status.st_dev, status.st_ino


def _target(path: Path) -> Path:
    """Where a write would land: `new/../a.mp4` names no file only until `new` has been made."""
    return path if os.path.exists(path) else Path(os.path.realpath(path))  # noqa: PTH110
