"""The one record of a frame, which every stage of a stream reads and adds to."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.options import Color
from edgerun.core.planes import Planes
from edgerun.errors import InputError
from edgerun.images import Frame, load_bgr, load_image
from edgerun.results.result import Result
from edgerun.runtime.inference import Origin
from edgerun.runtime.job import Job
from edgerun.runtime.recording.reader import RecordedFrame
from edgerun.streaming.decoding import Decoded
from edgerun.streaming.sources import FrameSource

Ending = Literal["ended", "down"]
_Pixels = Array | Decoded | RecordedFrame  # what `result.frame` is, or is made from


@dataclass(eq=False, slots=True)
class Capture:
    """A frame on its way or, with no `origin`, the news that its source has ended or is down."""

    source: FrameSource
    origin: Origin | None = None
    image: Any = None  # as its source gave it
    read_at: float | None = None  # by `monotonic`
    ending: Ending | None = None  # what becomes of its source right after it
    thumbnail: Array | None = None  # for `motion`
    is_reused: bool = False  # as its recording says; `image` is then the last frame that ran
    jobs: list[Job[Any]] = field(default_factory=list)  # the next stage waits for them
    pending: Any = None  # what a stage that has started jobs leaves for the one that reads them
    result: Result | None = None
    is_closing: bool = False  # the result belongs to no frame, and only ends tracks
    error: BaseException | None = None  # of this frame or its source; `on_error` may skip it
    fault: BaseException | None = None  # of a stage, which ends the stream in this frame's turn
    _loaded: tuple[_Pixels, Frame | Planes] | None = None

    @property
    def is_ready(self) -> bool:
        return all(job.is_done for job in self.jobs)

    @property
    def shown(self) -> Result | None:
        """The result to yield. A closing one is yielded only if it ends a track or has events."""
        result = self.result
        if result is None or not self.is_closing:
            return result
        return result if result.events or (result._tracked and result._tracked.ended) else None

    def picture(self, color: Color) -> Frame | Planes:
        """Upright, and loaded once. `color` describes the caller's own arrays."""
        if self._loaded is None:
            self._loaded = self._load(color)
        return self._loaded[1]

    def describe(self, result: Result) -> Result:
        """Give `result` this frame's picture, source, index and times."""
        assert self.origin is not None
        assert self._loaded is not None
        if isinstance(pixels := self._loaded[0], Decoded):
            result._make_frame, result._pixel_aspect = pixels.bgr, pixels.pixel_aspect
        elif isinstance(pixels, RecordedFrame):
            result._make_frame = pixels.bgr
        else:
            result.frame = pixels
        result.source, result.index, result.timestamp, result.position = self.origin[:4]
        result.path = Path(self.image) if isinstance(self.image, str | os.PathLike) else None
        result._read_at = self.read_at
        return result

    def _load(self, color: Color) -> tuple[_Pixels, Frame | Planes]:
        image, degrees = self.image, self.source.rotate
        if isinstance(image, InputError):  # a frame that its source could not read
            raise image
        if isinstance(image, RecordedFrame):
            picture = image._picture()
            is_as_asked = isinstance(picture, Frame) and picture.color == color
            return image.image if is_as_asked else image, picture
        if isinstance(image, Decoded):
            image.rotate(degrees)
            return image, image.planes() or load_image(image.bgr())
        if not isinstance(image, np.ndarray):
            image, color = load_bgr(image), "bgr"
        elif self.source.is_bgr:
            color = "bgr"
        if degrees:
            import cv2

            if color not in ("bgr", "rgb"):
                image, color = load_bgr(image, color), "bgr"
            image = cv2.rotate(load_image(image, color).pixels, degrees // 90 - 1)
        return image, load_image(image, color)


# Takes each frame in order. It may replace the `result`, or start `jobs` for the next stage.
Stage = Callable[[Capture], None]
