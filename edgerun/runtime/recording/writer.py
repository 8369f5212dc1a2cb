"""Takes frames to the disk on a thread of its own, so that no frame ever waits for the disk."""

import logging
import threading
from collections import deque
from collections.abc import Sequence
from queue import SimpleQueue
from time import monotonic, sleep

import msgspec

from edgerun.core.arrays import Array
from edgerun.runtime.recording.folder import FrameFolder
from edgerun.runtime.recording.format import MAX_FRAME_BYTES, Header, frame_bytes

BACKLOG_BYTES = 64 << 20
_BACKLOG_FRAMES = 1000
_POLL_SECONDS = 0.002


class FrameWriter:
    """When the disk falls behind, the oldest of the waiting frames are lost."""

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
        self._reported: set[str] = set()
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="edgerun-record", daemon=True)
        self._thread.start()

    def put(self, header: Header, arrays: Sequence[Array]) -> None:
        """The arrays become the writer's."""
        size, is_behind = sum(array.nbytes for array in arrays), False
        with self._lock:
            self._waiting.append((header, arrays, size))
            self._backlog += size
            while len(self._waiting) > 1 and (
                len(self._waiting) > _BACKLOG_FRAMES or self._backlog > BACKLOG_BYTES
            ):
                self._backlog -= self._waiting.popleft()[2]
                self.lost, is_behind = self.lost + 1, True
        self._wakes.put(None)
        if is_behind:
            self._report("the disk is slower than the frames come")

    def refuse_large_frame(self) -> None:
        self._lose(f"a frame is larger than the recording may be ({self.largest / 1e6:g} MB)")

    def wait(self) -> None:
        """Until all frames are on the disk, unless that has stopped answering."""
        if threading.current_thread() is self._thread:  # the garbage collector closes the model
            return
        attempts, since = self._attempts, monotonic()
        while (self._waiting or self._is_writing) and self._thread.is_alive():
            if self._stalled_at == self._attempts:
                return
            sleep(_POLL_SECONDS)
            if attempts != self._attempts:
                attempts, since = self._attempts, monotonic()
            elif monotonic() - since > self._patience:
                self._report(f"the disk has not answered for {self._patience:g} s")
                self._stalled_at = attempts

    def close(self) -> None:
        self._is_closed = True
        self._wakes.put(None)
        self.wait()

    def _serve(self) -> None:
        while self._waiting or not self._is_closed:
            with self._lock:
                self._is_writing = bool(self._waiting)
                frame = self._waiting.popleft() if self._waiting else None
                self._backlog = self._backlog - frame[2] if frame else 0
            if frame is None:
                self._wakes.get()
                continue
            self._write(msgspec.json.encode(frame[0]), frame[1])
            self._attempts += 1
            self._is_writing = False

    def _write(self, header: bytes, arrays: Sequence[Array]) -> None:
        if frame_bytes(header, arrays) > self.largest:
            self.refuse_large_frame()
            return
        try:
            self._folder.add(header, arrays)
            self.written += 1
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
