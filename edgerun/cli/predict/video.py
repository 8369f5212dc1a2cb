"""An annotated video that plays at its source's speed."""

from pathlib import Path
from typing import NamedTuple

import cv2

from edgerun.core.arrays import Array
from edgerun.errors import EdgerunError

_MEASURED_SECONDS, _MOST_HELD = 3.0, 400
_USUAL_RATE, _FASTEST_RATE = 25.0, 240.0


class _Held(NamedTuple):
    number: int
    timestamp: float
    jpeg: Array  # three seconds of plain 1080p would take 560 MB


class Recorder:
    """With no `rate`, as for a camera, the first frames are held until they have shown it."""

    def __init__(self, path: Path, rate: float | None) -> None:
        self._path, self._rate = path, rate
        self._held: list[_Held] = []
        self._writer: cv2.VideoWriter | None = None
        self._last: tuple[int, Array] | None = None

    def add(self, picture: Array, index: int, timestamp: float) -> None:
        if self._rate is not None:
            self._write(picture, index, self._rate)
            return
        self._held.append(_Held(index, timestamp, cv2.imencode(".jpg", picture)[1]))
        if timestamp - self._held[0].timestamp > _MEASURED_SECONDS or len(self._held) == _MOST_HELD:
            self._write_held()

    def close(self) -> None:
        if self._held:
            self._write_held()
        if self._writer is not None:
            self._writer.release()

    def _write_held(self) -> None:
        held, self._held = self._held, []
        # A connection opens with a burst of buffered frames, so the first third is left out.
        settled = (2 * held[0].timestamp + held[-1].timestamp) / 3
        first = next((frame for frame in held[:-1] if frame.timestamp >= settled), held[0])
        seconds = held[-1].timestamp - first.timestamp
        rate = (held[-1].number - first.number) / seconds if seconds > 0 else _USUAL_RATE
        self._rate = min(max(round(rate, 1), 0.1), _FASTEST_RATE)
        for frame in held:
            picture = cv2.imdecode(frame.jpeg, cv2.IMREAD_COLOR)
            assert picture is not None
            self._write(picture, frame.number, self._rate)

    def _write(self, picture: Array, index: int, rate: float) -> None:
        if self._writer is None:
            self._writer = self._open(rate, picture.shape[1], picture.shape[0])
        if self._last is not None:
            before, shown = self._last
            # A lost frame's time is filled, but only up to a second: filling loses more frames.
            for _ in range(min(index - before - 1, round(rate))):
                self._writer.write(shown)
            if picture.shape != shown.shape:  # a camera may come back at another size
                picture = cv2.resize(picture, (shown.shape[1], shown.shape[0]))
        self._writer.write(picture)
        self._last = index, picture

    def _open(self, rate: float, width: int, height: int) -> cv2.VideoWriter:
        name, codec = str(self._path.absolute()), cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(name, codec, round(rate, 2), (width, height))
        if not writer.isOpened():
            raise EdgerunError(
                f"Cannot write the video {self._path} ({width}x{height}, {rate:g} frames/s). "
                "Check that the folder is writable and that this OpenCV has FFmpeg."
            )
        return writer
