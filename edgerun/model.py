"""`Model` is the public face of one pipeline. It knows no vendor and no network family."""

from __future__ import annotations

import logging
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from edgerun.core.arrays import Array
from edgerun.core.buffers import return_free_memory
from edgerun.core.geometry import Region
from edgerun.core.options import OptionValues
from edgerun.decode.candidates import BOX_TASKS
from edgerun.decode.resolver import TailMode
from edgerun.errors import InputError, ModelError
from edgerun.images import ImageSource, load_image
from edgerun.loading import Labels, ModelPlan, ModelSource, open_backend, read_source
from edgerun.preprocess.preprocessors import check_tensors
from edgerun.results.result import Result
from edgerun.runtime.pipeline import Pipeline
from edgerun.runtime.stats import Stats
from edgerun.runtime.supervisor import Supervisor
from edgerun.streaming import tiles
from edgerun.streaming.sources import open_sources
from edgerun.streaming.stream import OnError, Stream

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_MAX_TIMEOUT = 86_400


class Model:
    """A compiled network on its accelerator, or an ONNX file on the CPU.

    >>> with Model("yolov5s") as model:
    ...     result = model.predict("street.jpg")

    Args:
        source: A name, or the path of a .hef, manifest, build folder, .zip, .axm or .onnx file.
        device: "auto", "cpu", "hailo" or "axelera", with an optional ":id".
        emulate: The float ONNX file that a build was made from, to run it with no accelerator.
            True for a folder from `edgerun split` or `edgerun pack`, which holds its own.
        labels: Class names, or a text, JSON or YAML file of them.
        config: What the files cannot say; see docs/api.md.
        decoder: Your own function from the network's outputs to scores, class ids and boxes.
        tail: "onnx" runs the postprocess graph even where a kernel gives the same answers.
        timeout: Seconds to wait for the accelerator.
        device_options: The backend's own settings.
        **options: Defaults for `predict`, such as conf, iou and classes.
    """

    def __init__(
        self,
        source: ModelSource,
        *,
        device: str = "auto",
        emulate: ModelSource | bool | None = None,
        labels: Labels | None = None,
        config: Mapping[str, Any] | None = None,
        decoder: Callable[[Any], Mapping[str, Any]] | None = None,
        tail: TailMode = "auto",
        timeout: float = 10.0,
        device_options: Mapping[str, Any] | None = None,
        **options: Unpack[OptionValues],
    ) -> None:
        if not (isinstance(timeout, int | float) and 0 < timeout <= _MAX_TIMEOUT):
            raise ModelError(f"timeout= is in seconds, above 0 and up to a day, not {timeout!r}.")
        emulate = None if emulate is False else emulate
        files: dict[str, Any] = {
            "device": device,
            "config": config,
            "labels": labels,
            "device_options": device_options,
        }
        spec, settings = read_source(source, emulated=emulate is not None, **files)
        with ExitStack() as cleanup:
            cleanup.callback(spec.release)
            plan = ModelPlan(spec, settings, tail, emulated=emulate is not None, decoder=decoder)
            chosen = plan.default_options.updated(options, plan.labels)
            plan.check_options(chosen, chosen)
            opener = partial(
                open_backend,
                spec,
                settings,
                device=device,
                emulate=emulate,
                options=dict(device_options or {}),
                timeout=timeout,
                preprocess_defaults=plan.decoder.preprocess_defaults,
                thresholds=(chosen.conf, chosen.iou),
            )
            is_chip = emulate is None and spec.format in ("axelera", "hef")
            supervisor = Supervisor(opener, can_recover=is_chip)
            cleanup.callback(supervisor.close)
            self._pipeline = Pipeline(plan, chosen, supervisor)
            cleanup.callback(self._pipeline.close)
            self.info = plan.info()
            # Also runs when the model is dropped, and at exit.
            self._closer = weakref.finalize(self, _release, supervisor, cleanup.pop_all())
        return_free_memory()
        for text in plan.warnings:
            logging.getLogger("edgerun").warning(text)
        self._source = _portable(source)
        self._arguments = {
            **files,
            "config": config and {name: settings.config.get(name) for name in config},
            "labels": None if labels is None else settings.config.labels,
            "emulate": _portable(emulate) if isinstance(emulate, str | os.PathLike) else emulate,
            "decoder": decoder,
            "tail": tail,
            "timeout": timeout,
            **msgspec.structs.asdict(chosen),
        }

    @property
    def device(self) -> str:
        """Where it runs, such as "cpu", "emulator" or "hailo:0000:01:00.0"."""
        return self._pipeline.device.backend.device

    @property
    def stats(self) -> Stats:
        """Counts since the model opened, and percentiles of its recent frames' stages."""
        pipeline = self._pipeline
        return pipeline.tally.stats(pipeline.device.reopens, pipeline.device.hung)

    def predict(
        self,
        img: ImageSource,
        *,
        region: Region | None = None,
        keep_raw: bool = True,
        **options: Unpack[OptionValues],
    ) -> Result:
        """Run one frame: a uint8 array, a path, encoded bytes or a PIL image. Safe from threads.

        `region` is x1, y1, x2, y2: only that part is seen, and boxes stay in the image's pixels.
        With `keep_raw` the result holds the device's output buffers, so that `raw` costs nothing
        until it is used.
        """
        return self._pipeline.predict(img, self._pipeline.choose(options), region, keep_raw)

    def submit(
        self,
        img: ImageSource,
        *,
        block: bool = True,
        region: Region | None = None,
        keep_raw: bool = False,
        **options: Unpack[OptionValues],
    ) -> Future[Result]:
        """Start a frame. The image is yours again as soon as this returns.

        When the device is full this waits, or with `block=False` raises `DeviceBusy`.
        """
        chosen = self._pipeline.choose(options)
        return self._pipeline.submit(img, chosen, region, keep_raw, block=block, owner=self)

    def stream(
        self,
        source: Any,
        *,
        on_error: OnError = "raise",
        keep_raw: bool = False,
        live: bool = False,
        **options: Unpack[OptionValues],
    ) -> Stream:
        """Results in order, with the device kept busy.

        `source` is an iterable of images, a folder, a video file, a camera's number, an RTSP
        address, or a dict of those. `live` says that your own iterables, like cameras, should
        lose old frames rather than wait. `on_error` is "raise", "skip" or a function of the error.

        >>> for result in model.stream({"door": "rtsp://192.0.2.7/main", "desk": 0}):
        ...     print(result.source, result.index, result.labels)
        """
        pipeline, chosen = self._pipeline, self._pipeline.choose(options)
        sources = open_sources(source, live, pipeline.tally)
        process = partial(pipeline.process, options=chosen, keep_raw=keep_raw)
        pipeline.device.acquire_free_devices()
        return Stream(sources, process, pipeline.device, pipeline.tally, on_error, owner=self)

    def predict_regions(
        self,
        img: ImageSource,
        regions: Iterable[Region],
        *,
        keep_raw: bool = False,
        **options: Unpack[OptionValues],
    ) -> list[Result]:
        """A result for each region, such as each box of a detector, with the device kept busy."""
        chosen = self._pipeline.choose(options)
        return self._pipeline.predict_regions(
            load_image(img, chosen.color), regions, chosen, keep_raw
        )

    def predict_tiles(
        self,
        img: ImageSource,
        *,
        tile: int | tuple[int, int] | None = None,
        overlap: float = 0.2,
        **options: Unpack[OptionValues],
    ) -> Result:
        """Find small objects in a large image: run it whole and in tiles, and merge the boxes.

        `tile` is a side, or a height and width, in the image's pixels; by default the network's.
        """
        pipeline, chosen = self._pipeline, self._pipeline.choose(options)
        if self.info.task not in BOX_TASKS:
            raise InputError(
                f"Tiles need a model with boxes; this one's task is {self.info.task!r}."
            )
        frame = load_image(img, chosen.color)
        regions = tiles.lay_tiles(frame.size, tile or pipeline.feed.size, overlap)
        return tiles.merge(pipeline.predict_regions(frame, regions, chosen), regions, chosen)

    def run(self, *tensors: Array) -> list[Array]:
        """The source model's own contract, for any network: float tensors in, float tensors out."""
        plan, device = self._pipeline.plan, self._pipeline.device
        device.check()
        return plan.tail.run(device.run(plan.feed(check_tensors(tensors, plan.feed.ports))))

    def close(self) -> None:
        """Release the device, and fail the frames that wait for it. Results stay valid."""
        self._closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A model pickles as its source and settings, and opens anew where it is unpickled."""
        return partial(type(self), **self._arguments), (self._source,)

    def __repr__(self) -> str:
        return (
            f"<Model {self.info.path} on {self.device}{'' if self._closer.alive else ', closed'}>"
        )


def _release(supervisor: Supervisor, cleanup: ExitStack) -> None:
    if not supervisor.is_inherited:  # after a fork, the device and the files are the parent's
        cleanup.close()


def _portable(source: ModelSource) -> ModelSource:
    """A path that does not depend on the working directory. A name stays a name."""
    return Path(source).absolute() if os.path.lexists(source) else source
