"""Everything that can be settled from the files alone, before a device is opened."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings
from edgerun.core.geometry import Geometry, place
from edgerun.core.labels import COCO, fit_labels
from edgerun.core.options import Options
from edgerun.core.spec import ModelSpec
from edgerun.decode.candidates import BOX_TASKS
from edgerun.decode.detector import Detector
from edgerun.decode.host_graph import HostGraph
from edgerun.decode.resolver import TailMode, recognise
from edgerun.errors import InputError, ModelError
from edgerun.images import ImageSource, load_image
from edgerun.loading.info import ModelInfo
from edgerun.loading.source import Labels, read_source
from edgerun.preprocess.config import (
    PreprocessConfig,
    check_folded,
    folded_preprocessing,
    infer_preprocessing,
)
from edgerun.preprocess.preprocessors import ImagePreprocessor, TensorPreprocessor
from edgerun.results.result import LazyOutputs, Result

_DEFAULTS = Options()
_BOX_OPTIONS = ("conf", "iou", "max_det", "agnostic", "multi_label")


class ModelPlan:
    """A model's preprocessor, decoder, labels and default options."""

    def __init__(
        self,
        spec: ModelSpec,
        settings: Settings,
        mode: TailMode = "auto",
        *,
        emulated: bool = False,
        decoder: Callable[[Any], Mapping[str, Any]] | None = None,
    ) -> None:
        if mode not in ("auto", "onnx"):
            raise ModelError(f'tail= is "auto" or "onnx", not {mode!r}.')
        self.spec, self.settings = spec, settings
        self.feed, self.tail = TensorPreprocessor(spec), HostGraph(spec)
        picture = self.feed.picture
        input_size = picture.grid[:2] if picture and picture.grid else None
        mode = "onnx" if spec.runs_in_float else mode  # a kernel is checked on codes
        decoding = recognise(self.tail, input_size, mode, settings)
        self.decoder, self.reads_codes = decoding.decoder, decoding.reads_codes
        self._refuse_idle_settings(input_size, emulated)
        self.labels = self._settle_labels()
        self.default_options = Options()
        # A model that cannot take pictures still serves `run`, so the refusal waits for `predict`.
        self.preprocessing: PreprocessConfig | None = None
        self.why_no_pictures = ""
        try:
            self.preprocessing = self._infer_preprocessing()
        except ModelError as error:
            if self._is_stated("mean") or self._is_stated("std"):
                raise
            self.why_no_pictures = settings.inferred["pictures"] = str(error)

    @property
    def warnings(self) -> list[str]:
        """The assumptions that could move boxes or change the task."""
        assumed = self.settings.assumed
        return [f"Assumed {topic}: {assumed[topic]}." for topic in assumed.keys() & {"anchors"}]

    def decode(
        self, buffers: Sequence[Array], geometry: Geometry, options: Options, keep_raw: bool
    ) -> Result:
        """One frame's device buffers as a result, whose `timing` is the caller's to fill."""
        values = buffers if self.reads_codes else self.tail.run(buffers)
        fields = self.decoder.decode(values, geometry, options)
        raw = LazyOutputs(self.decoder.outputs, values) if keep_raw else None
        size = geometry.image_size
        result = Result(self.decoder.task, size, fields, self.labels, {}, raw, options.color)
        result._window = geometry.window
        return result

    def source_outputs(self, buffers: Sequence[Array]) -> list[Array]:
        """The source model's outputs, as `result.outputs` has them."""
        return self.decoder.outputs(buffers if self.reads_codes else self.tail.run(buffers))

    def compile_kernels(self) -> ImagePreprocessor | None:
        """Compile all that this model's frames need, so that none waits for the compiler."""
        if isinstance(self.decoder, Detector):
            tensors = self.tail.tensors if self.reads_codes else self.tail.source_tensors
            blank = [np.full(tensor.shape, tensor.fill) for tensor in tensors]
            self.decoder.decode(blank, place((32, 32), (32, 32), "stretch"), Options(conf=1.0))
            self.decoder.outputs(blank)
        return ImagePreprocessor(self.feed, self.preprocessing) if self.preprocessing else None

    def info(self) -> ModelInfo:
        spec, settings = self.spec, self.settings
        return ModelInfo(
            path=spec.path,
            format=spec.format,
            inputs=spec.inputs,
            outputs=spec.outputs,
            source_inputs=self.feed.ports,
            source_outputs=self.tail.ports,
            task=self.decoder.task,
            head=self.decoder.family,
            tail="kernel" if self.reads_codes else "onnx" if self.tail.has_graph else "none",
            labels=self.labels,
            given=dict(settings.origins),
            inferred=dict(settings.inferred),
            assumed=dict(settings.assumed),
            details=spec.details,
            nms=spec.nms,
        )

    def check_options(self, given: Options, wanted: Options) -> None:
        """Refuse what cannot take effect. `given` are the options that the model opened with."""
        self.spec.check_options(given, wanted)
        for name in self._idle_options:
            if getattr(wanted, name) != getattr(_DEFAULTS, name):
                raise InputError(
                    f"The option {name} does not apply to this model, whose task is "
                    f"{self.decoder.task!r}. `edgerun inspect` shows what it was taken for."
                )

    @cached_property
    def _idle_options(self) -> tuple[str, ...]:
        task = self.decoder.task
        if task in BOX_TASKS:
            return ("top_k",)
        ranks = task in ("classify", "embed") and self.decoder.classes
        return _BOX_OPTIONS if ranks else (*_BOX_OPTIONS, "classes", "top_k")

    def _is_stated(self, setting: str) -> bool:
        """By the user, that is. A file's own metadata may be stale or beside the point."""
        return self.settings.origins.get(setting) not in (None, self.spec.metadata_origin)

    def _refuse_idle_settings(self, input_size: tuple[int, int] | None, emulated: bool) -> None:
        config = self.settings.config
        has_raw_heads = self.reads_codes and not (self.tail.has_graph or self.spec.nms)
        task, family = self.decoder.task, self.decoder.family
        no_fit = f"the outputs {[port.shape for port in self.tail.ports]} fit no such head"
        reasons = {
            "task": config.task != task and no_fit,
            "head": config.head != family
            and not {config.head, family} <= {"yolov10", "yolo26"}
            and no_fit,
            "roles": not has_raw_heads and "only raw heads take roles",
            "keypoints": task != "pose" and no_fit,
            "angle": not (has_raw_heads and task == "obb") and "only raw oriented heads need it",
            "prompts": task != "embed" and "the model gives no embedding",
            "anchors": not has_raw_heads and "only raw heads take anchors",
            "sigmoid": not (has_raw_heads or emulated or task == "classify")
            and "only raw heads and emulation need it",
            "size": config.size != input_size and f"the model's input is fixed at {input_size}",
        }
        for setting, reason in reasons.items():
            if reason and self._is_stated(setting):
                origin = self.settings.origins[setting]
                raise ModelError(f"{origin} sets `{setting}`, which cannot apply: {reason}.")

    def _settle_labels(self) -> tuple[str, ...]:
        classes, labels = self.decoder.classes, self.settings.config.labels
        if prompts := getattr(self.decoder, "labels", ()):
            return tuple(prompts)
        if not classes:
            return labels or ()
        if labels is not None:
            if self.decoder.task == "classify" and (len(labels), classes) == (1000, 1001):
                return ("background", *labels)
            return fit_labels(labels, classes, self.settings.origins["labels"])
        if classes == len(COCO) and self.decoder.task in BOX_TASKS:
            self.settings.assumed["labels"] = "COCO's, as there are 80 classes; pass labels="
            return COCO
        self.settings.assumed["labels"] = "the class numbers, as no file names them; pass labels="
        return tuple(map(str, range(classes)))

    def _infer_preprocessing(self) -> PreprocessConfig:
        feed = self.feed
        if feed.picture is None:
            shapes = ", ".join(str(port.shape) for port in feed.ports)
            raise ModelError(f"The model takes {shapes}, which is not one picture. Use model.run.")
        if feed.picture.padding != feed.tensors[0].padding and self.spec.takes_rgbx:
            self.settings.assumed["fourth channel"] = "the X of RGBX; if it is data, use model.run"
        if self.spec.split and self.spec.split.unfolded:
            check_folded(self.spec.inputs[0], self.spec.split.unfolded, self.settings)
        if self.spec.folds_normalization:
            return folded_preprocessing(self.decoder.preprocess_defaults, self.settings)
        return infer_preprocessing(
            feed.picture,
            feed.tensors[0],
            feed.graph,
            self.decoder.preprocess_defaults,
            self.settings,
        )


def prepare_floats(
    network: Path, *, config: Mapping[str, Any] | None = None, labels: Labels | None = None
) -> tuple[Callable[[ImageSource], Floats], Config]:
    """How an image becomes an ONNX file's input, and the settings that a build of it needs."""
    plan = ModelPlan(*read_source(network, device="cpu", config=config, labels=labels))
    if plan.preprocessing is None:
        raise ModelError(plan.why_no_pictures)
    feed, tensor = ImagePreprocessor(plan.feed, plan.preprocessing), plan.feed.tensors[0]

    def prepare(image: ImageSource) -> Floats:
        buffers, _ = feed(load_image(image))
        return tensor.read(buffers[0])

    complete = msgspec.structs.replace(
        plan.settings.config,
        labels=plan.labels if "labels" in plan.settings.origins else None,
        fit=plan.preprocessing.fit,
        channels=plan.preprocessing.channels,
        mean=plan.preprocessing.normalization.mean,
        std=plan.preprocessing.normalization.std,
        crop=plan.preprocessing.crop if plan.preprocessing.fit == "crop" else None,
        resample=plan.preprocessing.resample,
        size=None,
    )
    return prepare, complete
