"""Writing a file whole, and never over one that edgerun did not write. See docs/saving.md."""

import os
import stat
from collections.abc import Callable
from pathlib import Path

import xxhash

from edgerun.core.temporary import TemporaryFolder
from edgerun.errors import InputError, redact

MARK = "edgerun mark 1"  # the number is the mark's version
# What goes before and after a mark, so that the file's readers pass over it.
Wrapping = tuple[bytes, bytes]
_WRAPPINGS = {".svg": (b"<!-- ", b" -->\n"), ".pdf": (b"% ", b"\n")}
_COMMENT = b"\n# ", b"\n"


def check_not_address(name: object) -> None:
    """Taken for a path, a camera's address would leave its password as a folder's name."""
    if isinstance(name, str) and "://" in name:
        raise InputError(f"{redact(name)} is an address. Expected a file or folder to write to.")


def check_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Passes for a new or empty file, one of ours, and a pipe or terminal, which keep nothing."""
    try:
        status = (target := _target(path)).stat()
        if stat.S_ISDIR(status.st_mode):
            raise InputError(f"Cannot write {path}: it is a folder.")
        if stat.S_ISFIFO(status.st_mode) or stat.S_ISCHR(status.st_mode):
            return
        if stat.S_ISREG(status.st_mode) and (not status.st_size or is_ours(target)):
            return
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise unwritable(path, error) from error
    raise InputError(
        f"That would overwrite {path}, which edgerun does not know as its own: it is another's, "
        "was edited, or is from a release that left no mark. Choose another name, or pass "
        "--overwrite (overwrite=True in Python)."
    )


def has_mark(path: Path, wrapping: Wrapping | None = None) -> bool:
    """The mark ends the file and holds a hash of the rest, so an edited file has lost it."""
    length = len(_mark(path, b"", wrapping))
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - length, 0))
        if MARK.encode() not in (end := file.read()):
            return False
        file.seek(0)
        return end == _mark(path, file.read()[:-length], wrapping)


def write_marked(
    path: Path, content: bytes, overwrite: bool = False, wrapping: Wrapping | None = None
) -> None:
    def is_ours(old: Path) -> bool:  # or has the very same content, so that nothing is lost
        is_same = old.stat().st_size == len(content) and old.read_bytes() == content
        return is_same or has_mark(old, wrapping)

    if not overwrite:
        check_replaceable(path, is_ours)
    write_whole(path, content + _mark(path, content, wrapping))


def write_whole(path: Path, content: bytes) -> None:
    """A full disk or a kill leaves the old file or none, and never half of the new one."""
    try:
        if path.exists() and not path.is_file():  # renaming would replace /dev/null itself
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


def mark_text(content: bytes) -> str:
    return f"{MARK} {xxhash.xxh3_64_hexdigest(content)}"


def _target(path: Path) -> Path:
    """Where a write would land: `new/../a.mp4` names no file only until `new` has been made."""
    return path if os.path.exists(path) else Path(os.path.realpath(path))  # noqa: PTH110


def _mark(path: Path, content: bytes, wrapping: Wrapping | None) -> bytes:
    before, after = wrapping or _WRAPPINGS.get(path.suffix.lower(), _COMMENT)
    return before + mark_text(content).encode() + after
