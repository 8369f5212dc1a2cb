"""The two things that are compared: a build on its device, and its float network on the CPU."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from edgerun.core.arrays import Array
from edgerun.core.config import Config, Settings
from edgerun.core.cutouts import Cutout
from edgerun.core.geometry import Geometry, region_rect
from edgerun.core.options import Options
from edgerun.errors import InputError, ModelError
from edgerun.images import load_bgr, load_image
from edgerun.loading import ModelPlan, read_source
from edgerun.model import Model
from edgerun.onnx_graph.session import Graph
from edgerun.preprocess.config import PreprocessConfig
from edgerun.preprocess.cutting import cut
from edgerun.preprocess.preprocessors import ImagePreprocessor
from edgerun.results.result import Result
from edgerun.runtime.recording.reader import load_frame
from edgerun.runtime.recording.replay import Replay
from edgerun.runtime.regions import region_preprocessing

# Apply to both sides.
_ABOUT_THE_NETWORK = ("task", "head", "keypoints", "prompts", "nms", "box_format")
_ABOUT_RAW_HEADS = ("anchors", "sigmoid", "roles", "angle")  # if shared, these describe the build


class Sample(NamedTuple):
    """A picture to compare on, and the device's answer if that is known already."""

    path: Path
    bgr: Array
    buffers: list[Array] | None = None


def has_only_regions(replay: Replay) -> bool:
    return all(part is not None for _, part in replay.answers.pictures())


def recorded_samples(replay: Replay, options: Options) -> Iterator[Sample]:
    """Each picture or region, as the device saw it.

    One comparison has one `fit`. Where regions have another than whole pictures, those come first.
    """
    answers, plan, of_regions = replay.answers, replay.plan, region_preprocessing(replay.plan)
    takes_regions = of_regions == plan.preprocessing or has_only_regions(replay)
    for place, part in answers.pictures():
        if part is not None and not takes_regions:
            continue
        bgr = load_frame(place.path).bgr()
        preprocessing = plan.preprocessing if part is None else of_regions
        buffers = answers.for_picture(bgr, part, options, preprocessing, place)
        if isinstance(part, Cutout):
            bgr = cut(load_image(bgr), part).pixels
        elif part is not None:
            rect = region_rect(part, (bgr.shape[0], bgr.shape[1]))
            bgr = load_bgr(bgr[rect.rows, rect.columns])
        path = place.path if part is None else Path(f"{place.path}#{place.number}")
        yield Sample(path, bgr, buffers)


@dataclass(frozen=True)
class Answer:
    """What one side makes of one picture."""

    result: Result | None  # None where `predict` would raise `error`
    outputs: Callable[[], list[Array]]  # the source model's
    tensors: Sequence[Array] = ()  # at the device's visible outputs, in real units
    error: str = ""


def decode(
    plan: ModelPlan, buffers: Sequence[Array], geometry: Geometry, options: Options
) -> Answer:
    """The host's part of `predict`, with a `ModelError` kept in the answer, not raised."""
    outputs = cache(partial(plan.source_outputs, buffers))
    try:
        return Answer(plan.decode(buffers, geometry, options, keep_raw=True), outputs)
    except ModelError as error:
        return Answer(None, outputs, error=str(error))


class Build:
    def __init__(self, model: Model, *, of_regions: bool = False) -> None:
        """With `of_regions`, its pictures are regions, and are fitted as such."""
        self._inference = inference = model._inference
        self.plan, self.options, self.device = inference.plan, model._options, model.device
        self.answered_by = self.device
        if isinstance(inference, Replay):
            self.answered_by = inference.answers.newest.device
        self.preprocessing = (
            region_preprocessing(self.plan) if of_regions else self.plan.preprocessing
        )
        if self.plan.spec.format == "onnx":
            raise ModelError(
                f"{self.plan.spec.path} is a float network. Give the compiled model first (a "
                "build, a packed folder or a HEF), and the ONNX file that it was made from second."
            )
        if self.plan.feed.picture is None or self.plan.feed.picture.grid is None:
            raise ModelError(
                f"Only models of one picture can be compared. {self.plan.why_no_pictures}"
            )
        self.size = self.plan.feed.picture.grid[:2]

    def run(self, feed: ImagePreprocessor, sample: Sample) -> tuple[Sequence[Array], Geometry]:
        inference, (path, bgr, buffers) = self._inference, sample
        inputs, geometry = feed(load_image(bgr))
        if not isinstance(inference, Replay):
            return inference.device.run(inputs), geometry
        try:
            find = inference.answers.for_picture
            return buffers or find(bgr, None, self.options, self.preprocessing), geometry
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


class FloatNetwork:
    """The ONNX model. It resizes as the build does, but keeps its own colours and normalization.

    Those are what a build gets wrong, so a shared setting would hide the fault.
    """

    def __init__(self, path: Path, build: Build, config: Mapping[str, Any]) -> None:
        known = build.plan.settings.config
        shared = {n: getattr(known, n) for n in _ABOUT_THE_NETWORK if getattr(known, n) is not None}
        if build.plan.decoder.task == "classify":  # which a softmax on the device alone may show
            shared["task"] = "classify"
        if build.plan.decoder.task == "text" and known.labels:
            shared["labels"] = known.labels  # its characters
        spec, settings = read_source(path, config={**shared, "size": build.size, **config})
        if spec.format != "onnx":
            spec.release()
            raise ModelError(f"{path} is a compiled model. Give its float ONNX file second.")
        settings = without(settings, *_ABOUT_RAW_HEADS)
        plan_with = partial(ModelPlan, spec, decoder=build.plan.decode_function)
        plan = plan_with(deepcopy(settings))
        if plan.missing and build.plan.settings.is_stored:  # `pack` and `split` wrote it down
            settings.recorded = Config(mean=known.mean, std=known.std, channels=known.channels)
            plan = plan_with(settings)
        self.plan = plan
        if plan.preprocessing is None:
            raise ModelError(f"{plan.why_no_pictures} For {path}, config= is --float-config.")
        ours, theirs = plan.decoder, build.plan.decoder
        if (ours.task, ours.classes) != (theirs.task, theirs.classes):
            raise ModelError(
                f"{path} has task {ours.task!r} and {ours.classes} classes, but the build has "
                f"{theirs.task!r} and {theirs.classes}. Give the ONNX file that was compiled; "
                "`edgerun inspect` shows what each was taken for."
            )
        if "labels" in build.plan.settings.origins:
            plan.labels = build.plan.labels
        own, framing = plan.preprocessing, build.preprocessing or plan.preprocessing
        self.preprocessing = replace(
            framing, channels=own.channels, normalization=own.normalization
        )
        self.input = plan.feed.tensors[0]
        self.graph = Graph(spec.program, threads=0)
        self._feeds: dict[PreprocessConfig, ImagePreprocessor] = {}

    def prepare(
        self, bgr: Array, preprocessing: PreprocessConfig | None = None
    ) -> tuple[Array, Geometry]:
        preprocessing = preprocessing or self.preprocessing
        if preprocessing not in self._feeds:
            self._feeds[preprocessing] = ImagePreprocessor(self.plan.feed, preprocessing)
        buffers, geometry = self._feeds[preprocessing](load_image(bgr))
        return self.input.read(buffers[0]), geometry


def without(settings: Settings, *names: str) -> Settings:
    config = msgspec.structs.replace(settings.config, **dict.fromkeys(names))
    origins = {name: origin for name, origin in settings.origins.items() if name not in names}
    return replace(settings, config=config, origins=origins)
