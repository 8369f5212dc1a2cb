"""`Model`: the public calls. It knows no vendor and no network family."""

from __future__ import annotations

import logging
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import msgspec

from edgerun.core import spellings
from edgerun.core.arrays import Array
from edgerun.core.buffers import return_free_memory
from edgerun.core.geometry import Region
from edgerun.core.options import Options, OptionValues
from edgerun.errors import InputError, ModelError
from edgerun.images import ImageSource, load_image
from edgerun.loading import Labels, ModelPlan, ModelSource, open_backend, read_source
from edgerun.loading.plan import TailMode
from edgerun.loading.tails import tail_network
from edgerun.results.result import Result
from edgerun.runtime.inference import Call
from edgerun.runtime.pipeline import Pipeline, Request
from edgerun.runtime.recording.opening import RECORD_MB, choose_mode
from edgerun.runtime.recording.reader import RecordedFrame
from edgerun.runtime.regions import Align
from edgerun.runtime.stats import Stats
from edgerun.runtime.supervisor import PAUSES, Supervisor
from edgerun.streaming.cameras import CameraSettings, Transport
from edgerun.streaming.detecting import Detect
from edgerun.streaming.scheduler import OnError
from edgerun.streaming.sources import open_sources
from edgerun.streaming.stages import Track, with_weak_boxes
from edgerun.streaming.stream import Stream
from edgerun.streaming.tiles import OVERLAP, Corners, check_task, lay_tiles, merge

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_MAX_TIMEOUT = 86_400


class Model:
    """A compiled network on its accelerator, or an ONNX file on the CPU.

    >>> with Model("yolov5s") as model:
    ...     result = model.predict("street.jpg")

    Args:
        source: A name, or the path of a compiled model (a file, folder or archive) or ONNX file.
        device: "auto", "cpu" or a vendor's name, with an optional ":id".
        emulate: The float ONNX file that a build was made from, to run it with no accelerator.
            True for a folder from `edgerun split` or `edgerun pack`, which holds its own.
        labels: Class names, or a text, JSON or YAML file of them.
        config: What the files cannot say; see docs/api.md.
        decoder: Your own function from the network's outputs to scores, class ids and boxes.
        tail: "onnx" runs the postprocess graph even where a kernel gives the same answers.
            "kernel" insists on a kernel, even where the vendor's runtime would decode the heads.
            The path of the float ONNX file takes the tail, anchors included, from that network.
        timeout: Seconds for which the accelerator may finish no frame. Queueing has no limit.
        device_options: The backend's own settings.
        record: A folder in which to keep the most recent frames, with the device's answers.
        record_mb: The megabytes that this folder may take.
        replay: A recording to answer from, in place of the device or the emulator.
        min_conf: The lowest `conf` that a call may ask for, where the runtime's own NMS is set
            when the model opens. 0.1 by default. Other models take any `conf` at any time.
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
        tail: TailMode | ModelSource = "auto",
        timeout: float = 10.0,
        device_options: Mapping[str, Any] | None = None,
        record: str | os.PathLike[str] | None = None,
        record_mb: float = RECORD_MB,
        replay: str | os.PathLike[str] | None = None,
        min_conf: float | None = None,
        **options: Unpack[OptionValues],
    ) -> None:
        if not (isinstance(timeout, int | float) and 0 < timeout <= _MAX_TIMEOUT):
            raise ModelError(f"timeout= is in seconds, above 0 and up to a day, not {timeout!r}.")
        if not (min_conf is None or (isinstance(min_conf, int | float) and 0 <= min_conf <= 1)):
            raise ModelError(f"min_conf= is a score from 0 to 1, not {min_conf!r}.")
        if device_options and not isinstance(device_options, Mapping):
            raise ModelError(f"device_options= is a dict of settings, not {device_options!r}.")
        noted = {"tail": tail, "device_options": dict(device_options or {})}
        mode = choose_mode(record, record_mb, replay, timeout, noted)
        emulate = None if emulate is False else emulate
        device, emulated, facts = mode.locate(device, emulate is not None)
        files: dict[str, Any] = {
            "device": device,
            "config": config,
            "labels": labels,
            "device_options": device_options,
        }
        read = {**files, "device_options": dict(device_options or {}) | facts}
        spec, settings = read_source(source, emulated=emulated, tail=tail, network=emulate, **read)
        with ExitStack() as cleanup:
            cleanup.callback(spec.release)
            mode.adopt_settings(spec, settings)
            tail_mode = "auto" if tail_network(tail) else cast("TailMode", tail)
            plan = ModelPlan(spec, settings, tail_mode, emulated=emulated, decoder=decoder)
            chosen = mode.default_options(plan).updated(options, plan.labels)
            plan.check_options(chosen, chosen)

            def open_device(nms_options: Options) -> Supervisor:
                opener = partial(
                    open_backend,
                    spec,
                    settings,
                    device=device,
                    emulate=emulate,
                    options=dict(device_options or {}),
                    timeout=timeout,
                    preprocess_defaults=plan.decoder.preprocess_defaults,
                    thresholds=(nms_options.conf, nms_options.iou),
                )
                supervisor = Supervisor(opener, is_chip=spec.runs_on_chip and not emulated)
                cleanup.callback(supervisor.close)
                return supervisor

            self._inference = inference = mode.open(plan, chosen, min_conf, open_device)
            cleanup.callback(inference.close)
            self._options, self._pipeline = chosen, Pipeline(inference, chosen)
            cleanup.callback(self._pipeline.close)
            self.info = plan.info()
            # Also runs when the model is dropped, and at exit.
            self._closer = weakref.finalize(self, _release, inference.device, cleanup.pop_all())
        return_free_memory()
        for text in plan.warnings:
            logging.getLogger("edgerun").warning(text)
        self._timeout = timeout
        self._source = _portable(source)
        self._arguments = {
            **files,
            "config": config and {name: settings.config.get(name) for name in config},
            "labels": None if labels is None else settings.config.labels,
            "emulate": _portable(emulate) if isinstance(emulate, str | os.PathLike) else emulate,
            "decoder": decoder,
            "tail": _portable(tail) if tail_network(tail) else tail,
            "timeout": timeout,
            "min_conf": min_conf,
            **mode.arguments,
            **msgspec.structs.asdict(chosen),
        }

    @property
    def device(self) -> str:
        """Where it runs: "cpu", "emulator", "replay", or a vendor's name and the card's id."""
        return self._pipeline.device.backend.device

    @property
    def stats(self) -> Stats:
        """Counts since the model opened, and percentiles of its recent frames' stages."""
        return self._pipeline.statistics()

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
        request = Request(self._pipeline.choose(options), region, keep_raw)
        return self._pipeline.predict(img, request)

    async def predict_async(
        self,
        img: ImageSource,
        *,
        region: Region | None = None,
        keep_raw: bool = True,
        **options: Unpack[OptionValues],
    ) -> Result:
        """`predict` for asyncio. All of its work and waiting is on the model's own threads.

        Leave the image as it is until this returns. Cancelling drops a frame that has not started.
        """
        import asyncio  # slow to import, and loaded already by whoever awaits this

        request = Request(self._pipeline.choose(options), region, keep_raw)
        return await asyncio.wrap_future(self._pipeline.predict_later(img, request))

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

        When the device is full this waits, or with `block=False` raises `DeviceBusy`. In an event
        loop, use `predict_async`.
        """
        request = Request(self._pipeline.choose(options), region, keep_raw)
        return self._pipeline.submit(img, request, block, owner=self)

    def stream(
        self,
        source: Any,
        *,
        on_error: OnError = "raise",
        keep_raw: bool = False,
        live: bool = False,
        tiles: bool = False,
        region: Region | Mapping[Any, Region] | None = None,
        every: int = 1,
        track: bool = False,
        motion: bool = False,
        camera_size: tuple[int, int] | None = None,
        camera_rate: float | None = None,
        rtsp_transport: Transport = "tcp",
        verify_tls: bool = True,
        **options: Unpack[OptionValues],
    ) -> Stream:
        """Results in order, with the device kept busy.

        `source` is an iterable of images, a folder, a video file, a camera's number, an RTSP
        address, a `Source`, a dict of those, or a `Recording`.
        `live` says that your own iterables, like cameras, should lose old frames rather than wait.
        `on_error` is "raise", "skip" or a function.
        `tiles` runs each frame as `predict_tiles` does. `track` gives each source a `Tracker`, and
        each result `track_ids`; a row below `conf` is then kept where it continues a track.
        With `motion`, a frame in which nothing has changed repeats the last result.
        `region` is as in `predict`, or a dict of them by source. `every=5` takes frames 0, 5, 10
        and so on. A USB camera is asked for `camera_size`, a width and height, and `camera_rate`.
        `verify_tls=False` accepts any certificate, such as one that a camera made for itself.

        >>> for result in model.stream({"door": "rtsp://192.0.2.7/main", "desk": 0}):
        ...     print(result.source, result.index, result.labels)
        """
        pipeline, chosen = self._pipeline, self._pipeline.choose(options)
        if track not in (True, False):
            raise InputError(
                f"track= is True or False, not {track!r}. Give a Tracker of your own each result, "
                "through its `update`."
            )
        asked = with_weak_boxes(pipeline, chosen) if track else chosen
        detect = Detect(
            pipeline,
            asked,
            keep_raw=keep_raw,
            in_tiles=tiles,
            motion=motion,
            weak_below=chosen.conf if track else 0.0,
        )
        camera = CameraSettings(camera_size, camera_rate, rtsp_transport, verify_tls)
        sources = open_sources(
            source,
            live,
            pipeline.stats,
            camera=camera,
            region=region,
            every=every,
            replays=pipeline.inference.replays,
            track=track,
        )
        tracking = Track(sources, chosen.conf) if track else None
        pipeline.device.acquire_free_devices()
        return Stream(sources, detect, tracking, on_error, owner=self)

    def predict_regions(
        self,
        img: ImageSource,
        regions: Iterable[Region] | Result,
        *,
        margin: float = 0,
        align: Align | None = None,
        keep_raw: bool = False,
        **options: Unpack[OptionValues],
    ) -> list[Result]:
        """A result for each region, such as each box of a detector, with the device kept busy.

        `regions` are x1, y1, x2, y2, or a `Result`, whose rotated boxes are cut out upright.
        `margin` adds that share of a region's width and height on each side. `align="face"` warps
        each row's five keypoints to the ArcFace template. What is found is in the image's pixels.

        >>> vectors = embedder.predict_regions(img, faces.predict(img), align="face")
        """
        pipeline, chosen = self._pipeline, self._pipeline.choose(options)
        frame = load_image(img, chosen.color)
        parts = pipeline.lay_regions(regions, frame.size, margin, align)
        return pipeline.predict_parts(Call("regions", frame, parts, chosen, keep_raw))

    def predict_tiles(
        self,
        img: ImageSource,
        *,
        tile: int | tuple[int, int] | None = None,
        overlap: float = OVERLAP,
        **options: Unpack[OptionValues],
    ) -> Result:
        """Find small objects in a large image: run it whole and in tiles, and merge the boxes.

        `tile` is a side, or a height and width, in the image's pixels; by default the network's.
        """
        pipeline, chosen = self._pipeline, self._pipeline.choose(options)
        check_task(self.info.task)
        frame = load_image(img, chosen.color)
        if tile is None or (isinstance(tile, int) and tile == 0):
            tile = pipeline.feed.size
        regions = lay_tiles(frame.size, tile, overlap)
        return merge(pipeline.predict_parts(Call("tiles", frame, regions, chosen)), regions, chosen)

    def predict_recorded(
        self, frame: RecordedFrame, *, keep_raw: bool = True, **options: Unpack[OptionValues]
    ) -> list[Result]:
        """Repeat a recorded call, with its own picture, regions and options but for those given.

        There is one result, or one for each region. Any model can do so, replaying or not.
        """
        if not isinstance(frame, RecordedFrame):
            raise InputError(f"Expected one frame of an edgerun.Recording, got {frame!r}.")
        pipeline, image = self._pipeline, frame.image
        chosen = pipeline.choose({**frame.options, **options})
        picture = load_image(image, chosen.color)
        call = Call(frame.call, picture, frame.regions, chosen, keep_raw, recorded=frame.path)
        if frame.call != "tiles":
            return pipeline.predict_parts(call)
        check_task(self.info.task)
        return [merge(pipeline.predict_parts(call), cast("list[Corners]", frame.regions), chosen)]

    def run(self, *tensors: Array) -> list[Array]:
        """The source model's own contract, for any network: float tensors in, float tensors out."""
        return self._pipeline.run(tensors)

    def close(self, wait: bool = False) -> None:
        """Release the device. Results stay valid.

        The frames in flight fail, or with `wait` they finish first while new ones are refused.
        Where waiting here would block those frames, as in a signal handler that has interrupted
        `predict`, this returns early and the model closes once they are done.
        """
        pipeline, patience = self._pipeline, self._timeout + sum(PAUSES)
        if not wait or pipeline.device.is_inherited or pipeline.dispatcher.drain(patience):
            self._closer()
        else:
            threading.Thread(target=self._close_later, name="edgerun-close", daemon=True).start()

    def _lend(self) -> Pipeline:
        """To another model's stream, for its `then`."""
        return self._pipeline

    def _close_later(self) -> None:
        self._pipeline.dispatcher.drain(patience=math.inf)
        self._closer()

    if not TYPE_CHECKING:  # so that type checkers still report a wrong name
        __getattr__ = spellings.hinting(spellings.OF_MODEL)

        def __call__(self, *_, **__):
            raise TypeError(spellings.CALLING_A_MODEL)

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
