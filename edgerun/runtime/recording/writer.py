"""Takes frames to a folder of numbered files, on a thread of its own. The oldest make room."""

from __future__ import annotations

import errno
import logging
import os
import re
import secrets
import shutil
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from time import monotonic, sleep

from edgerun.core.arrays import Array
from edgerun.errors import ModelError
from edgerun.runtime.recording.format import (
    MAX_FRAME_BYTES,
    SUFFIX,
    Header,
    is_frame,
    pack_frame,
)

BACKLOG_BYTES = 64 << 20
_BACKLOG_FRAMES = 1000
_POLL_SECONDS = 0.002
MAX_FRAMES = 10_000
_RESERVE_BYTES, _RESERVE_SHARE = 64 << 20, 0.05  # the smaller is left free for the application
_RESCAN_SECONDS = 1.0
# Frames are ordered by number, since a board with no clock battery may boot with an old time.
_NAME = re.compile(rf"(\d{{12}})-[0-9a-f]{{8}}{re.escape(SUFFIX)}(\.part)?")


class FrameWriter:
    """Compresses and writes. When it falls behind, the oldest of the waiting frames are lost."""

    def __init__(self, folder: FrameFolder, patience: float) -> None:
        """`patience` is the seconds for which `wait` lets the disk finish no frame."""
        self._folder, self._patience = folder, patience
        self.largest = min(folder.limit, MAX_FRAME_BYTES)  # a frame's bytes
        self.written = self.lost = 0
        self._lock = threading.RLock()  # a signal handler may predict
        self._waiting: deque[tuple[Header, Sequence[Array], int]] = deque()
        self._is_writing = self._is_closed = False
        self._attempts = self._backlog = 0
        self._stalled_at: int | None = None  # the attempt that `wait` has given up on
        self._is_live = False  # so that falling behind loses frames
        self._packing_seconds = self._writing_seconds = 0.0
        self._reported: set[str] = set()
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="edgerun-record", daemon=True)
        self._thread.start()

    def put(self, header: Header, arrays: Sequence[Array], *, can_wait: bool = False) -> None:
        """The arrays become the writer's."""
        size, is_behind = sum(array.nbytes for array in arrays), False
        self._is_live = not can_wait
        if can_wait:
            self._wait_while(lambda: bool(self._waiting) and self._is_over(1, size))
        with self._lock:
            self._waiting.append((header, arrays, size))
            self._backlog += size
            while len(self._waiting) > 1 and self._is_over():
                lost, _, its_size = self._waiting.popleft()
                self._backlog -= its_size
                self.lost, is_behind = self.lost + bool(lost.call), True
        self._wakes.put(None)
        if is_behind:
            self._report("the disk is slower than the frames come")

    def refuse_large_frame(self) -> None:
        self._lose(f"a frame is larger than the recording may be ({self.largest / 1e6:g} MB)")

    def wait(self) -> None:
        """Until all frames are on the disk, unless that has stopped answering."""
        self._wait_while(lambda: bool(self._waiting) or self._is_writing)

    def close(self) -> None:
        self._is_closed = True
        self._wakes.put(None)
        self.wait()

    def _is_over(self, more_frames: int = 0, more_bytes: int = 0) -> bool:
        frames = len(self._waiting) + more_frames
        return frames > _BACKLOG_FRAMES or self._backlog + more_bytes > BACKLOG_BYTES

    def _wait_while(self, is_busy: Callable[[], bool]) -> None:
        if threading.current_thread() is self._thread:  # the garbage collector closes the model
            return
        attempts, since = self._attempts, monotonic()
        while is_busy() and self._thread.is_alive():
            if self._stalled_at == self._attempts:
                return
            sleep(_POLL_SECONDS)
            if attempts != self._attempts:
                attempts, since = self._attempts, monotonic()
            elif monotonic() - since > self._patience:
                self._report(f"the disk has not answered for {self._patience:g} s")
                self._stalled_at = attempts

    def _serve(self) -> None:
        while self._waiting or not self._is_closed:
            with self._lock:
                self._is_writing = bool(self._waiting)
                frame = self._waiting.popleft() if self._waiting else None
                self._backlog = self._backlog - frame[2] if frame else 0
            if frame is None:
                self._wakes.get()
                continue
            self._write(*frame[:2])
            self._attempts += 1
            self._is_writing = False

    def _write(self, header: Header, arrays: Sequence[Array]) -> None:
        # Where compressing is what holds the frames up, a larger file is better than a lost one.
        is_behind = self._is_live and self._backlog > BACKLOG_BYTES / 2
        level = 0 if is_behind and self._packing_seconds > self._writing_seconds else 1
        started = monotonic()
        content = pack_frame(header, arrays, level)
        packed = monotonic()
        if level and arrays:
            self._packing_seconds = packed - started
        if len(content) > self.largest:
            self.refuse_large_frame()
            return
        try:
            self._folder.add(content)
            self._writing_seconds = monotonic() - packed
            self.written += bool(header.call)
        except OSError as error:
            self._lose(error.strerror or str(error))

    def _lose(self, cause: str) -> None:
        with self._lock:
            self.lost += 1
        self._report(cause)

    def _report(self, cause: str) -> None:
        if cause not in self._reported:  # once, or the log would fill what is left of the disk
            self._reported.add(cause)
            logging.getLogger("edgerun").warning(
                "Frames are missing from the recording %s: %s. model.stats.unrecorded counts them.",
                self._folder.path,
                cause,
            )


class FrameFolder:
    """Deletes only files with a frame's name and, unless unfinished, its first bytes. One thread.

    Other models and processes may write there too: each has its own mark in the files' names.
    """

    def __init__(self, path: Path, limit: int) -> None:
        self.path, self.limit = path, limit
        self._mark = secrets.token_hex(4)
        self._sizes: dict[str, int] = {}  # oldest first
        self._total = self._number = 0
        self._scanned = -_RESCAN_SECONDS
        self._ceiling: int | None = None  # the size at which the disk was found nearly full
        try:
            self._check()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # then each frame tries again
                raise ModelError(f"Cannot record in {path}: {error.strerror}.") from error

    def add(self, content: bytes) -> None:
        """A frame gets its name only once all of it is on the disk. Raises `OSError`."""
        size = len(content)
        if monotonic() - self._scanned >= _RESCAN_SECONDS:
            self._scan()
        self._make_room(size)
        self._number += 1
        path = self.path / f"{self._number:012}-{self._mark}{SUFFIX}"
        part = path.with_name(f"{path.name}.part")
        try:
            with part.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            part.rename(path)
        except OSError:
            with suppress(OSError):
                part.unlink()
            raise
        self._sizes[path.name] = size
        self._total += size
        with suppress(OSError):  # not every file system can
            _sync_folder(self.path)

    def _check(self) -> None:
        if self.path.is_dir():
            self._scan()
            names = [entry.name for entry in self.path.iterdir()]
            is_taken = not self._sizes and any(n[0] != "." and n != "lost+found" for n in names)
            # Another writer's first frame may have come since the scan.
            is_taken = is_taken and not any(map(_NAME.fullmatch, names))
        else:
            is_taken = os.path.lexists(self.path)
        if is_taken:
            raise ModelError(
                f"{self.path} exists and is not a recording, so it is left alone. Give record= a "
                "new or empty folder, or one that holds a recording."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path, os.W_OK | os.X_OK):
            raise ModelError(f"Cannot record in {self.path}: it is not writable.")

    def _scan(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        sizes = {}
        for name in sorted(os.listdir(self.path)):  # noqa: PTH208 - a Path for each is slow
            if name in self._sizes:
                sizes[name] = self._sizes[name]
            elif match := _NAME.fullmatch(name):
                self._number, path = max(self._number, int(match[1])), self.path / name
                with suppress(OSError):
                    # A power cut may leave an unfinished file full of zeros.
                    if path.is_file() and (match[2] or is_frame(path)):
                        sizes[name] = path.stat().st_size
        self._sizes, self._total, self._scanned = sizes, sum(sizes.values()), monotonic()

    def _make_room(self, size: int) -> None:
        """On a nearly full disk, new frames replace old ones and the folder stops growing."""
        disk = shutil.disk_usage(self.path)
        if disk.free - size >= min(_RESERVE_BYTES, _RESERVE_SHARE * disk.total):
            self._ceiling = None
        elif self._ceiling is None:
            self._ceiling = self._total
        room = self.limit
        if self._ceiling is not None:
            # The newest stays, in case this write fails.
            newest = next(reversed(self._sizes.values()), 0)
            if size + newest > self._ceiling:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            room = min(room, self._ceiling)
        while self._sizes and (self._total + size > room or len(self._sizes) >= MAX_FRAMES):
            oldest = next(iter(self._sizes))
            (self.path / oldest).unlink(missing_ok=True)
            self._total -= self._sizes.pop(oldest)


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
