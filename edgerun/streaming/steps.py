"""What a stream does with a frame: one step on the pool, and one in order on the consumer."""

import os
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.options import Options
from edgerun.errors import InputError
from edgerun.images import load_bgr, load_image
from edgerun.results.result import Result
from edgerun.runtime.flag import Flag
from edgerun.runtime.job import Job
from edgerun.runtime.pipeline import Pipeline, Request
from edgerun.streaming import tiles
from edgerun.streaming.decoding import Decoded
from edgerun.streaming.reader import Capture


class Steps(Protocol):
    """An error in either step fails that frame, and goes to `on_error`."""

    @property
    def fills_device(self) -> bool:
        """Whether one frame alone keeps the device busy."""

    def start(self, capture: Capture, stop: Flag, waited: float) -> Any:
        """Runs on the pool, for several frames at once."""

    def finish(self, capture: Capture, started: Any) -> Result:
        """Runs on the consumer's thread, frame after frame, with what `start` returned."""


class WholeFrames:
    """Each frame runs once, as in `predict`."""

    fills_device = False

    def __init__(self, pipeline: Pipeline, options: Options, keep_raw: bool) -> None:
        self._pipeline, self._options, self._keep_raw = pipeline, options, keep_raw
        self._as_bgr = msgspec.structs.replace(options, color="bgr")

    def start(self, capture: Capture, stop: Flag, waited: float) -> tuple[Array | Decoded, Result]:
        pipeline, image, region = self._pipeline, capture.image, capture.source.region
        if isinstance(image, Decoded) and pipeline.takes_planes and (planes := image.planes()):
            request = Request(self._as_bgr, region, self._keep_raw)
            return image, pipeline.process_planes(planes, request, waited)
        pixels, options = _load(capture, self._options)
        request = Request(options, region, self._keep_raw, capture.timestamp)
        return pixels, pipeline.process(pixels, request, waited)

    def finish(self, capture: Capture, started: tuple[Array | Decoded, Result]) -> Result:
        return _describe(capture, *started)


_Tiling = tuple[Array, list[tiles.Corners], list[Job[Result]]]


class TiledFrames:
    """Each frame runs whole and in tiles, as in `predict_tiles`."""

    fills_device = True

    def __init__(self, pipeline: Pipeline, options: Options, weak_below: float) -> None:
        self._pipeline, self._options, self._weak_below = pipeline, options, weak_below

    def start(self, capture: Capture, stop: Flag, waited: float) -> _Tiling:
        pipeline = self._pipeline
        pixels, options = _load(capture, self._options)
        frame = load_image(pixels, options.color)
        regions = tiles.lay_tiles(
            frame.size, pipeline.feed.size, tiles.OVERLAP, capture.source.region
        )
        jobs = [Job(work, stop) for work in pipeline.region_work(frame, regions, options)]
        pipeline.dispatcher.start(jobs)
        return pixels, regions, jobs

    def finish(self, capture: Capture, started: _Tiling) -> Result:
        pixels, regions, jobs = started
        results = [job.result() for job in jobs]
        merged = tiles.merge(results, regions, self._options, self._weak_below)
        return _describe(capture, pixels, merged)


def _load(capture: Capture, options: Options) -> tuple[Array, Options]:
    """The frame's pixels, and options whose `color` describes them."""
    image = capture.image
    if isinstance(image, InputError):  # a frame that its source could not read
        raise image
    if isinstance(image, Decoded):
        image = image.bgr()
    if capture.source.is_bgr or not isinstance(image, np.ndarray):
        options = msgspec.structs.replace(options, color="bgr")
    return image if isinstance(image, np.ndarray) else load_bgr(image), options


def _describe(capture: Capture, pixels: Array | Decoded, result: Result) -> Result:
    if isinstance(pixels, Decoded):
        result._make_frame = pixels.bgr
    else:
        result.frame = pixels
    if isinstance(capture.image, Decoded):
        result._pixel_aspect = capture.image.pixel_aspect
    result.source, result.position = capture.source.name, capture.position
    result.index, result.timestamp = capture.number, capture.timestamp
    result.path = Path(capture.image) if isinstance(capture.image, str | os.PathLike) else None
    return result
