"""H.264 in fragmented MP4, which plays up to its last fragment however the writing ends."""

from __future__ import annotations

import math
import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from edgerun.core.addresses import refuse_address
from edgerun.core.arrays import Array
from edgerun.core.limits import user_path
from edgerun.core.options import Color
from edgerun.core.saving import check_output, unwritable
from edgerun.errors import EdgerunError, InputError
from edgerun.images import ImageSource, load_bgr
from edgerun.results.result import Result

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov")
_TICKS = 90_000  # a second
_USUAL_FPS, _MOST_FPS = 25, 1000
_LONGEST_GAP = 3600 * _TICKS  # more is a clock being set, as on a board with no battery
_MUXER = {
    "movflags": "empty_moov+default_base_moof",
    "frag_duration": "500000",  # microseconds
    "flush_packets": "1",
}
_ENCODER = {
    "preset": "superfast",
    "tune": "zerolatency",  # holds no frames back, which a kill would lose
    "crf": "22",
    "g": "60",
    # What FFmpeg's conversion from BGR gives. Untold, a browser guesses by the size.
    "x264-params": "colormatrix=smpte170m:colorprim=bt709:transfer=iec61966-2-1",
}


class VideoWriter:
    """Writes pictures or results, each at its own time, to an MP4 file that a browser plays.

    >>> with VideoWriter("drawn.mp4") as video:
    ...     for result in model.stream("street.mp4"):
    ...         video.write(result)

    `fps` spaces the frames evenly instead. `color` describes the arrays that `write` is given. An
    existing file is replaced only with `overwrite`. For one thread at a time.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        fps: float | None = None,
        color: Color = "bgr",
        overwrite: bool = False,
    ) -> None:
        refuse_address(path, "a file to write to")
        self.path = user_path(path)
        if self.path.suffix.lower() not in VIDEO_SUFFIXES:
            raise InputError(f"Videos are written as MP4, so end the name {self.path} in .mp4.")
        if fps is not None and not (isinstance(fps, Real) and 0.001 <= fps <= _MOST_FPS):
            raise InputError(f"fps is frames a second, up to {_MOST_FPS}, not {fps!r}.")
        check_output(self.path, overwrite)
        self._fps, self._color, self._overwrite = fps, color, overwrite
        self._timeline = _Timeline(fps or _USUAL_FPS)
        self._encoder: _Encoder | None = None
        self._file: _SyncedFile | None = None
        self._is_closed = False

    def write(self, frame: Result | ImageSource, seconds: float | None = None) -> None:
        """Adds a picture, or a stream's result drawn on its frame.

        `seconds` is its time on any clock. Without that or `fps`, a result has its own time and
        a picture has the time of this call. Every frame gets the size of the first.
        """
        if self._is_closed:
            raise InputError(f"The video {self.path} is closed.")
        if seconds is not None and not (isinstance(seconds, Real) and math.isfinite(seconds)):
            raise InputError(f"seconds is a frame's time as a number, not {seconds!r}.")
        if seconds is None and not self._fps:
            seconds = time_of(frame)
        if isinstance(frame, Result):
            picture = frame.draw()
            picture = load_bgr(picture, "rgb") if frame._color == "rgb" else picture
            self._add(picture, seconds, frame._pixel_aspect)
        else:
            self._add(load_bgr(frame, self._color), seconds, Fraction(1))

    def close(self) -> None:
        """Returns once all is on the disk. With no frames, no file is made or changed."""
        self._end(finish=True)

    def __enter__(self) -> VideoWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(self, bgr: Array, seconds: float | None, pixel_aspect: Fraction) -> None:
        height, width = bgr.shape[:2]
        if height % 2 or width % 2:  # 4:2:0, which is all that most players have, has even sides
            bgr = np.pad(bgr, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        self._timeline.advance(seconds)
        try:
            self._encoder = self._encoder or _Encoder(bgr.shape[:2], pixel_aspect)
            self._store(self._encoder.encode(bgr, self._timeline.now, self._timeline.duration))
        except EdgerunError:
            with suppress(EdgerunError):
                self._end(finish=False)
            raise

    def _store(self, data: bytes) -> None:
        try:
            if self._file is None:
                # Again, since a camera's first frame may come long after the first check.
                check_output(self.path, self._overwrite)
                self._file = _SyncedFile(self.path)
            self._file.append(data)
        except OSError as error:
            raise unwritable(self.path, error) from error

    def _end(self, finish: bool) -> None:
        encoder, self._encoder, self._is_closed = self._encoder, None, True
        try:
            if encoder and (rest := encoder.close()) and finish:
                self._store(rest)
        finally:
            file, self._file = self._file, None
            try:
                if file:
                    file.close()
            except OSError as error:
                raise unwritable(self.path, error) from error


def time_of(frame: Result | ImageSource) -> float:
    """A result's own time in seconds, or else the present."""
    own = (frame.position, frame.timestamp) if isinstance(frame, Result) else ()
    return next((seconds for seconds in own if seconds is not None), time.time())


class _Timeline:
    """Times on any clock, as ticks that start at 0 and only rise."""

    def __init__(self, fps: float) -> None:
        self._period = 1 / fps
        self._seconds = 0.0
        self._origin: float | None = None
        self.now, self._step = 0, round(_TICKS / fps)
        self._shortest: int | None = None

    @property
    def duration(self) -> int:
        """Of a last frame. A source of variable rate leaves frames out of its shortest period."""
        return self._shortest or self._step

    def advance(self, seconds: float | None) -> None:
        seconds = self._seconds = self._seconds + self._period if seconds is None else seconds
        if self._origin is None:
            self._origin = seconds
            return
        gap = round((seconds - self._origin) * _TICKS) - self.now
        if not -_TICKS < gap <= _LONGEST_GAP:  # the clock was set, or the source began again
            gap = self._step
            self._origin = seconds - (self.now + gap) / _TICKS
        self._step = max(gap, 1)
        self.now += self._step
        if gap >= _TICKS // _MOST_FPS:
            self._shortest = min(gap, self._shortest or gap)


class _Encoder:
    """Pictures to the bytes of an MP4 file, which come out a whole fragment at a time."""

    def __init__(self, size: tuple[int, ...], pixel_aspect: Fraction) -> None:
        import av

        if "libx264" not in av.codecs_available:
            raise EdgerunError("This PyAV's FFmpeg has no libx264. Install PyAV's own wheel.")
        self._pending = bytearray()
        self._container: Any = av.open(self, "w", format="mp4", container_options=_MUXER)
        stream = self._stream = self._container.add_stream("libx264", _USUAL_FPS, options=_ENCODER)
        codec = stream.codec_context
        codec.height, codec.width = size
        codec.pix_fmt, codec.sample_aspect_ratio = "yuv420p", pixel_aspect
        stream.time_base = codec.time_base = Fraction(1, _TICKS)

    def write(self, data: bytes) -> None:
        """Called by FFmpeg."""
        self._pending += data

    def encode(self, bgr: Array, ticks: int, duration: int) -> bytes:
        import av

        frame = av.VideoFrame.from_ndarray(bgr, format="bgr24")
        frame.pts, frame.time_base = ticks, Fraction(1, _TICKS)
        try:
            for packet in self._stream.encode(frame):
                packet.duration = duration  # counts only for the last frame
                self._container.mux(packet)
        except av.FFmpegError as error:
            codec = self._stream.codec_context
            size = f"{codec.width}x{codec.height}"
            raise InputError(f"Cannot encode a video of {size}: {error.strerror}.") from error
        return self._take()

    def close(self) -> bytes:
        self._container.close()
        return self._take()

    def _take(self) -> bytes:
        data = bytes(self._pending)
        self._pending.clear()
        return data


class _SyncedFile:
    """Synced on a thread of its own, since an SD card can take longer than several frames."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and os.access(path, os.W_OK):
            with suppress(OSError):  # a new file, so a stream that reads the old one loses no frame
                path.resolve().unlink()
        self._file = path.open("wb", buffering=0)
        self._is_on_disk, self._length = path.is_file(), 0
        self._syncer = ThreadPoolExecutor(1, "edgerun-sync")
        self._syncs: list[Future[None]] = []

    def append(self, data: bytes) -> None:
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            with suppress(OSError):
                self._file.truncate(self._length)  # so that it ends with a whole fragment
            raise
        self._length += len(data)
        while self._syncs and self._syncs[0].done():
            self._syncs.pop(0).result()
        # Else a queued sync covers this data.
        if data and self._is_on_disk and len(self._syncs) < 2:
            self._syncs.append(self._syncer.submit(os.fsync, self._file.fileno()))

    def close(self) -> None:
        with self._file:
            self._syncer.shutdown()
            for sync in self._syncs:
                sync.result()
            if self._is_on_disk:
                os.fsync(self._file.fileno())
