"""One frame's way through the three stages, in two halves so that a thread can take the second."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Geometry, Region, region_rect
from edgerun.core.options import Options
from edgerun.errors import InputError, ModelError
from edgerun.images import Frame, ImageSource, load_bgr, load_image
from edgerun.loading import ModelPlan
from edgerun.preprocess.preprocessors import ImagePreprocessor
from edgerun.results.result import Result
from edgerun.runtime.dispatcher import Dispatcher, Work
from edgerun.runtime.stats import StatsCollector
from edgerun.runtime.supervisor import Supervisor
from edgerun.streaming.reader import Capture


class Prepared(NamedTuple):
    inputs: Sequence[Array]
    geometry: Geometry
    options: Options
    milliseconds: float


class Pipeline:
    def __init__(self, plan: ModelPlan, options: Options, device: Supervisor) -> None:
        self.plan, self.options, self.device = plan, options, device
        self.tally = StatsCollector()
        self._dispatcher = Dispatcher(self.tally.count)
        self._feed = plan.compile_kernels()

    @property
    def feed(self) -> ImagePreprocessor:
        if self._feed is None:
            raise ModelError(self.plan.why_no_pictures)
        return self._feed

    def choose(self, values: Mapping[str, Any]) -> Options:
        """A call's options, once it is sure that the model can take pictures with them."""
        self.device.check()
        _ = self.feed
        if not values:
            return self.options
        chosen = self.options.updated(values, self.plan.labels)
        self.plan.check_options(self.options, chosen)
        return chosen

    def predict(
        self, img: ImageSource, options: Options, region: Region | None, keep_raw: bool
    ) -> Result:
        self.tally.count("frames")
        try:
            result = self._finish(self._prepare(img, options, region), keep_raw)
        except BaseException:
            self.tally.count("failures")
            raise
        self.tally.count("results")
        return result

    def submit(
        self,
        img: ImageSource,
        options: Options,
        region: Region | None,
        keep_raw: bool,
        *,
        block: bool = True,
        owner: object = None,
    ) -> Future[Result]:
        """`owner` is kept alive until the frame is done, since dropping a model closes it."""

        def prepare() -> Work:
            try:
                frame = self._prepare(img, options, region)
            except InputError:
                self.tally.count("frames")
                self.tally.count("failures")
                raise
            return partial(self._finish_for, owner, frame, keep_raw)

        self.device.acquire_free_devices()
        return self._dispatcher.submit(prepare, self.device.depth, block=block)

    def predict_regions(
        self, frame: Frame, regions: Iterable[Region], options: Options, keep_raw: bool = False
    ) -> list[Result]:
        options = msgspec.structs.replace(options, color=frame.color)
        futures = [
            self.submit(
                frame.pixels, options, region_rect(region, frame.size, least=1).corners, keep_raw
            )
            for region in regions
        ]
        return [future.result() for future in futures]

    def process(self, capture: Capture, options: Options, keep_raw: bool) -> Result:
        """A stream's frame, from start to end."""
        image = capture.image
        if isinstance(image, InputError):  # a frame that its source could not read
            raise image
        if capture.source.is_bgr or not isinstance(image, np.ndarray):
            options = msgspec.structs.replace(options, color="bgr")
        pixels = image if isinstance(image, np.ndarray) else load_bgr(image)
        result = self._finish(self._prepare(pixels, options, None), keep_raw, wait_for_batch=True)
        result.frame = pixels
        result.path = Path(image) if isinstance(image, str | os.PathLike) else None
        return result

    def close(self) -> None:
        self._dispatcher.close(self.device.close)

    def _finish_for(self, owner: object, frame: Prepared, keep_raw: bool) -> Result:
        return self._finish(frame, keep_raw, wait_for_batch=True)

    def _prepare(self, img: ImageSource, options: Options, region: Region | None) -> Prepared:
        """After this, the image is no longer needed."""
        started = perf_counter()
        inputs, geometry = self.feed(load_image(img, options.color), region)
        return Prepared(inputs, geometry, options, (perf_counter() - started) * 1e3)

    def _finish(self, frame: Prepared, keep_raw: bool, *, wait_for_batch: bool = False) -> Result:
        plan, started = self.plan, perf_counter()
        outputs = self.device.run(frame.inputs, wait_for_batch=wait_for_batch)
        inferred = perf_counter()
        result = plan.decode(outputs, frame.geometry, frame.options, keep_raw)
        result.timing = {
            "preprocess": frame.milliseconds,
            "inference": (inferred - started) * 1e3,
            "postprocess": (perf_counter() - inferred) * 1e3,
        }
        self.tally.time(result.timing)
        return result
