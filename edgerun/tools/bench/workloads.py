"""What is fed to the model. All but a video is made before the clock starts."""

import threading
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Region
from edgerun.core.spec import Port
from edgerun.core.wakeup import Flag
from edgerun.errors import InputError
from edgerun.images import load_bgr, load_image
from edgerun.model import Model
from edgerun.preprocess.preprocessors import ImagePreprocessor
from edgerun.results.result import Result
from edgerun.runtime.stats import STAGES, StatsCollector
from edgerun.streaming.cameras import CameraSettings
from edgerun.streaming.cascade import Per
from edgerun.streaming.sources import name_of, open_sources
from edgerun.tools.scenes import draw_scene

CAMERA_PATIENCE = 20.0  # seconds without a frame; a stream by itself would wait for ever
MAX_PICTURES = 16  # decoded, they all stay in memory
_SCENES = 4
_SCENE_SIZE = (1920, 1080)


class Then(NamedTuple):
    """A second model, as `Stream.then` takes it."""

    model: Model
    name: str
    classes: list[int | str] | None


class Videos:
    """`arguments` are those of `Model.stream`. Files start again when all have ended."""

    def __init__(
        self, addresses: Mapping[str, Path | int | str], arguments: Mapping[str, Any]
    ) -> None:
        self._addresses, self._arguments = addresses, arguments
        camera = CameraSettings(
            arguments.get("camera_size"),
            arguments.get("camera_rate"),
            arguments.get("rtsp_transport", "tcp"),
            arguments.get("verify_tls", True),
        )
        self.every: int = arguments.get("every", 1)
        sources = open_sources(
            addresses, False, StatsCollector(), camera=camera, region=None, every=self.every
        )
        self._first, self.count = sources[0], len(sources)
        self.is_live, self.restarts = self._first.is_live, 0
        if any(source.is_live != self.is_live for source in sources):
            raise InputError(
                "Give video files or cameras, not both: a file would take all the time."
            )
        self.names = [
            a.name if isinstance(a, Path) else str(name_of(a)) for a in addresses.values()
        ]

    def frames(self) -> Generator[Any, None, None]:
        """The first source's, as the decoder gives them, on the caller's thread."""
        while True:
            stop = Flag()
            shots: Any = self._first.read(stop)
            with closing(shots), self._watched([self._first.name], stop.set) as saw_frame:
                for shot in islice(map(_checked, shots), 0, None, self.every):
                    saw_frame(self._first.name)
                    yield shot.image

    def results(self, model: Model, then: Sequence[Then]) -> Generator[Result, None, None]:
        """From when every camera has connected."""
        per: Per = "track" if self._arguments.get("track") else "frame"
        awaited = set(self._addresses if self.is_live else ())
        while True:
            stream = model.stream(self._addresses, **self._arguments)
            for second in then:
                stream.then(second.model, name=second.name, classes=second.classes, per=per)
            with stream, self._watched(self._addresses, stream.close) as saw_frame:
                for result in stream:
                    saw_frame(result.source)
                    awaited.discard(result.source)
                    if not awaited:
                        yield result

    @contextmanager
    def _watched(
        self, names: Collection[str], end: Callable[[], None]
    ) -> Iterator[Callable[[str], None]]:
        """Wraps one pass over the sources, and fails it if a camera goes silent."""
        last, is_over, is_silent = dict.fromkeys(names, monotonic()), Flag(), Flag()

        def saw_frame(name: str) -> None:
            last[name] = monotonic()

        def watch() -> None:
            while (
                not is_over.is_set
                and (left := min(last.values()) + CAMERA_PATIENCE - monotonic()) > 0
            ):
                is_over.wait(left)
            if not is_over.is_set:
                is_silent.set()
                end()

        if self.is_live:
            threading.Thread(target=watch, name="edgerun-bench", daemon=True).start()
        try:
            yield saw_frame
        finally:
            is_over.set()
        if is_silent.is_set:
            silent = min(last, key=last.__getitem__)
            raise InputError(
                f"Camera {silent} gave no frame for {CAMERA_PATIENCE:g} s. Check its address "
                "and login."
            )
        self.restarts += 1


def _checked(shot: Any) -> Any:
    if isinstance(shot, InputError):
        raise shot
    return shot


@dataclass(frozen=True)
class Workload:
    description: str
    run: Callable[[Any], Mapping[str, float]]  # a frame, or its number -> its stages' milliseconds
    device_inputs: Callable[[], Sequence[Array]]  # new buffers for the backend
    notes: tuple[str, ...]
    pictures: Sequence[Array] = ()  # none for a network that takes tensors
    video: Videos | None = None
    region: Region | None = None


def choose_workload(
    model: Model,
    source: Sequence[Path] | Videos,
    size: tuple[int, int] | None,
    region: Region | None = None,
) -> Workload:
    """`size` is a width and a height."""
    if reason := model.info.inferred.get("pictures"):
        if source or size or region:
            raise InputError(f"{reason} Leave out SOURCES, --size and --region to time model.run.")
        return _tensors(model)
    if isinstance(source, Videos):
        return _video(model, source, region)
    paths, notes = source, []
    if paths:
        pictures = [_resized(load_bgr(path), size) for path in paths[:MAX_PICTURES]]
        if len(paths) > MAX_PICTURES:
            notes.append(f"Only the first {MAX_PICTURES} of the {len(paths)} pictures were used.")
    else:
        scenes = (draw_scene(seed, *_SCENE_SIZE).image for seed in range(_SCENES))
        pictures = [_resized(scene, size) for scene in scenes]
        notes.append("Real pictures give a truer postprocess time than drawn scenes: pass some.")
    sizes = {f"{picture.shape[1]}x{picture.shape[0]}" for picture in pictures}
    kind = ("picture" if paths else "drawn scene") + "s" * (len(pictures) > 1)

    def run(number: int) -> Mapping[str, float]:
        timing = model.predict(pictures[number % len(pictures)], region=region).timing
        return {stage: timing[stage] for stage in STAGES}

    return Workload(
        f"{len(pictures)} {kind} of {sizes.pop() if len(sizes) == 1 else f'{len(sizes)} sizes'}",
        run,
        lambda: device_inputs(model, pictures[0]),
        tuple(notes),
        pictures,
        region=region,
    )


def device_inputs(model: Model, picture: Array) -> Sequence[Array]:
    """New buffers for the backend."""
    plan = model._inference.plan
    assert plan.preprocessing is not None
    return ImagePreprocessor(plan.feed, plan.preprocessing)(load_image(picture))[0]


def _video(model: Model, video: Videos, region: Region | None) -> Workload:
    def run(frame: Any) -> Mapping[str, float]:
        # A stream reads the decoder's own planes, where `predict` would want them converted.
        [result] = model.stream([frame], region=region)
        return {stage: result.timing[stage] for stage in STAGES}

    with closing(video.frames()) as frames:
        [first] = model.stream([next(frames)], region=region)
    picture, (height, width) = first.frame, first.image_size
    assert picture is not None
    others = f", and {', '.join(video.names[1:])}" * (video.count > 1)
    notes = ["Only the pipelined loop and the latency under load are of all the sources."]
    return Workload(
        f"{'camera' if video.is_live else 'video'} {video.names[0]} of {width}x{height}{others}",
        run,
        lambda: device_inputs(model, picture),
        tuple(notes if others else ()),
        video=video,
    )


def _resized(picture: Array, size: tuple[int, int] | None) -> Array:
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA) if size else picture


def _tensors(model: Model) -> Workload:
    ports = model.info.source_inputs
    tensors = list(map(_random_input, ports))

    def run(_: int) -> Mapping[str, float]:
        model.run(*tensors)
        return {}

    notes = [f"Timed through model.run, which has no stages. {model.info.inferred['pictures']}"]
    if any(None in port.shape for port in ports):
        notes.append("Open axes were given a length of 1.")
    return Workload(
        f"made-up tensors of {', '.join(str(tensor.shape) for tensor in tensors)}",
        run,
        lambda: model._inference.plan.feed(tensors),
        tuple(notes),
    )


def _random_input(port: Port) -> Array:
    """Floats from 0 to 1. Whole numbers are 0, which is a valid index."""
    shape = tuple(size or 1 for size in port.shape)
    if port.dtype.kind != "f":
        return np.zeros(shape, port.dtype)
    return np.random.default_rng(0).random(shape, np.float32).astype(port.dtype)
