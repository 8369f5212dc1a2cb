"""Everything that can be settled from the files alone, before a device is opened."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import BOX_TASKS, Config, MissingSetting, Settings, setting_lines
from edgerun.core.geometry import Geometry
from edgerun.core.options import Options
from edgerun.core.spec import ModelSpec
from edgerun.decode.custom import CustomDecoder, DecodeFunction
from edgerun.decode.decoder import NOT_A_NUMBER, Decoder, PlainTensors
from edgerun.decode.detector import Detector
from edgerun.decode.grids import RAW_HEAD_SETTINGS
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.registry import known_families
from edgerun.decode.resolver import resolve
from edgerun.errors import DecoderError, ModelError
from edgerun.images import ImageSource, load_image
from edgerun.loading.info import ModelInfo
from edgerun.loading.known import credit_defaults, is_overruled, resolve_as_known
from edgerun.loading.labels import settle_labels
from edgerun.loading.settings_files import check_shared_settings, settings_file_of
from edgerun.loading.source import Labels, read_source
from edgerun.preprocess.config import (
    LETTERBOX_GREY,
    PreprocessConfig,
    check_folded,
    folded_preprocessing,
    infer_preprocessing,
    stated_normalization,
    takes_bytes,
)
from edgerun.preprocess.preprocessors import ImagePreprocessor, TensorPreprocessor
from edgerun.results.result import LazyOutputs, Result
from edgerun.vendors import vendor_of
from edgerun.vendors.repository import KnownNetwork

TailMode = Literal["auto", "onnx", "kernel"]

# The settings that only some decoders obey, and what to say where one does not.
_WHEN_UNUSED = {
    "roles": "only raw heads take roles",
    "keypoints": "{no_fit}",
    "angle": "only raw oriented heads need it",
    "prompts": "the model gives no embedding",
    "anchors": "only raw heads take anchors",
    "sigmoid": "only raw heads and emulation need it",
    "nms": "edgerun suppresses no boxes for this model",
    "box_format": "only a table of boxes, or decoder=, has one",
}


class ModelPlan:
    """A model's preprocessor, decoder, labels and default options.

    Attributes:
        preprocessing: None for a model that takes no pictures, and still serves `run`.
        why_no_pictures: The message for a call that gives it one.
        missing: The setting that it lacks, if that is the reason.
    """

    def __init__(
        self,
        spec: ModelSpec,
        settings: Settings,
        mode: TailMode = "auto",
        *,
        emulated: bool = False,
        decoder: DecodeFunction | None = None,
    ) -> None:
        if mode not in ("auto", "onnx", "kernel"):
            choices = '"auto", "onnx", "kernel" or the path of a float .onnx file'
            raise ModelError(f"tail= is {choices}, not {mode!r}.")
        self.spec, self.settings = spec, settings
        self.feed, self.decode_function = TensorPreprocessor(spec), decoder
        picture = self.feed.picture
        input_size = picture.grid[:2] if picture and picture.grid else None
        self.tail = ModelOutputs(spec, input_size, use_kernels=mode != "onnx")
        self.preprocessing: PreprocessConfig | None = None
        self.missing: MissingSetting | None = None
        self.why_no_pictures = ""
        self.decoder: Decoder = PlainTensors()
        settings.is_stored |= spec.format == "packed" or spec.split is not None
        try:
            if decoder is not None:
                self.decoder, known = CustomDecoder(decoder, self.tail, settings), None
            else:
                self.decoder, known = self._resolve()
        except MissingSetting as error:
            self._refuse_pictures(error)
            if (
                emulated
                and spec.folds_normalization
                and not stated_normalization(settings.config, 3)
            ):
                # The emulator needs a normalization.
                raise ModelError(self.why_no_pictures) from None
            self.reads_codes, self._float_outputs = False, list[int]()
            self.labels, self.default_options = settings.config.labels or (), Options()
            return
        check_shared_settings(spec, settings, self.decoder)
        self.reads_codes = self.decoder.reads_codes
        if mode == "kernel" and decoder is None and settings.config.task != "tensors":
            self._require_kernel()
        # An NMS buffer is floats too, but has junk past its records, and checks of its own.
        tensors = self.tail.raw_heads if self.reads_codes else self.tail.source_tensors
        self._float_outputs = [i for i, tensor in enumerate(tensors) if tensor.dtype.kind == "f"]
        if isinstance(self.decoder, Detector):
            self.decoder.checks_finite = bool(self._float_outputs)
        self._refuse_unused_settings(self.decoder, emulated)
        self.labels = settle_labels(self.decoder, settings)
        self.default_options = self.decoder.default_options
        try:
            self.preprocessing = self._infer_preprocessing()
        except ModelError as error:
            is_missing = isinstance(error, MissingSetting)
            if not is_missing and any(map(self._is_stated, ("preprocess", "mean", "std", "fill"))):
                raise
            self._refuse_pictures(error)
        if known:
            credit_defaults(known, self.labels, settings)

    @property
    def warnings(self) -> list[str]:
        """The assumptions that could move boxes or change the task."""
        assumed = self.settings.assumed
        return [f"Assumed {topic}: {assumed[topic]}." for topic in sorted(self.settings.warnings)]

    def decode(
        self, buffers: Sequence[Array], geometry: Geometry, options: Options, keep_raw: bool
    ) -> Result:
        """One frame's device buffers as a result, whose `timing` is the caller's to fill."""
        decoder = self.decoder
        values = buffers if self.reads_codes else self.tail.run(buffers)
        if decoder.task == "tensors":
            keep_raw = True  # such a result has nothing else
        elif self._float_outputs and any(_is_all_nan(values[i]) for i in self._float_outputs):
            raise DecoderError(NOT_A_NUMBER)  # which would pass for an empty scene
        # A user's decoder may work in place.
        own = [each.copy() for each in values] if keep_raw and self.decode_function else values
        try:
            columns = decoder.decode(own, geometry, options)
        except (ValueError, IndexError) as error:
            if self.reads_codes or not (cause := self.tail.describe_changed_shape(values)):
                raise
            raise DecoderError(
                f"{cause}, so it cannot be read for task {decoder.task!r}. Pass decoder=, or set "
                '`task` to "tensors".'
            ) from error
        result = Result(
            decoder.task_of(columns),
            geometry.image_size,
            columns,
            self.labels,
            {},
            LazyOutputs(decoder.outputs, values) if keep_raw else None,
            options.color,
            frame_columns=decoder.frame_columns,
        )
        result._window = geometry.window
        return result

    def source_outputs(self, buffers: Sequence[Array]) -> list[Array]:
        """The source model's outputs, as `result.outputs` has them."""
        return self.decoder.outputs(buffers if self.reads_codes else self.tail.run(buffers))

    def compile_kernels(self) -> ImagePreprocessor | None:
        """Compile all that this model's frames need, so that none waits for the compiler."""
        tensors = self.tail.tensors if self.reads_codes else self.tail.source_tensors
        self.decoder.warm_up([np.zeros(tensor.shape, tensor.dtype) for tensor in tensors])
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
        if not self.missing:  # else the missing setting is the more useful error
            self.decoder.check_options(wanted)

    def _resolve(self) -> tuple[Decoder, KnownNetwork | None]:
        vendor, tail, settings = vendor_of(self.spec), self.tail, self.settings
        families = known_families(vendor.families)
        known = tail.takes_picture and vendor.repository.recognise(self.spec, tail.input_size)
        if known and not is_overruled(known, tail, settings, families):
            return resolve_as_known(known, tail, settings, families), known
        return resolve(tail, settings, families), None

    def _refuse_pictures(self, error: ModelError) -> None:
        self.why_no_pictures = str(error)
        if isinstance(error, MissingSetting):
            self.missing, path = error, self.spec.path
            lines = "".join(f"    {line}\n" for line in setting_lines(error.choices[0]))
            self.why_no_pictures = (
                f"{path.name}: {error}. State it in {settings_file_of(self.spec).name} or in "
                f"config=. The likeliest is:\n{lines}"
                f"`edgerun identify {path.name} PICTURES` tries the choices."
            )
        self.settings.inferred["pictures"] = self.why_no_pictures

    def _is_stated(self, setting: str) -> bool:
        return self.tail.is_stated(self.settings, setting)

    def _require_kernel(self) -> None:
        if self.reads_codes:
            return
        if self.tail.may_replace_graph:
            cause = "no kernel gives the same answers as its postprocess graph"
        elif self.spec.runs_in_float:
            cause = "it runs in float to its end, and has no raw heads for a kernel to decode"
        else:
            shapes = [port.shape for port in self.tail.ports]
            cause = f"its outputs {shapes} are no heads that a kernel decodes"
        raise ModelError(
            f'tail="kernel" cannot apply to {self.spec.path}: {cause}. Leave tail= out.'
        )

    def _refuse_unused_settings(self, decoder: Decoder, emulated: bool) -> None:
        config = self.settings.config
        input_size = self.tail.input_size if self.tail.takes_picture else None
        used = {*decoder.settings, *["sigmoid"] * emulated}
        if decoder.reads_codes and self.tail.raw_heads:
            used.update(RAW_HEAD_SETTINGS)
        else:
            used.discard("angle")
        no_fit = f"the outputs {[port.shape for port in self.tail.ports]} fit no such head"
        of_families = set(config.__struct_fields__) - set(Config.__struct_fields__)
        unused = {**dict.fromkeys(sorted(of_families), "{no_fit}"), **_WHEN_UNUSED}
        reasons = {
            "task": config.task != decoder.task and no_fit,
            "head": decoder.family in (None, "custom") and no_fit,
            **{
                name: text.format(no_fit=no_fit)
                for name, text in unused.items()
                if name not in used
            },
            "size": config.size != input_size and f"the model's input is fixed at {input_size}",
        }
        # A caller who wants no built-in decoding overrides what edgerun.toml says of it.
        wants_tensors = config.task == "tensors" and not self.settings.is_from_file("task")
        for setting, reason in reasons.items():
            if not (reason and self._is_stated(setting)):
                continue
            if setting != "size":
                if (wants_tensors or self.decode_function) and self.settings.is_from_file(setting):
                    continue
                reason = "decoder= does the decoding" if self.decode_function else reason
            origin = self.settings.origins[setting]
            raise ModelError(f"{origin} sets `{setting}`, which cannot apply: {reason}.")

    def _infer_preprocessing(self) -> PreprocessConfig:
        feed = self.feed
        if feed.picture is None:
            shapes = ", ".join(str(port.shape) for port in feed.ports)
            raise ModelError(f"The model takes {shapes}, which is not one picture. Use model.run.")
        if feed.picture.padding != feed.tensors[0].padding and self.spec.takes_rgbx:
            self.settings.assumed["fourth channel"] = "the X of RGBX; if it is data, use model.run"
        if self.spec.split and self.spec.split.unfolded:
            check_folded(self.spec.inputs[0], self.spec.split.unfolded, self.settings)
        config, recorded = self.settings.config, self.settings.recorded
        usual = [("", self.decoder.preprocess_defaults), ("", recorded or Config())]
        defaults, likeliest = Settings.merge(usual).config, self.decoder.likeliest_recipe
        if self.spec.folds_normalization:
            return folded_preprocessing(defaults, self.settings)
        is_known = recorded or (config.preprocess, config.mean, config.std) != (None, None, None)
        scale = None if is_known else takes_bytes(self.spec)
        return infer_preprocessing(
            feed.picture, feed.tensors[0], feed.graph, defaults, self.settings, likeliest, scale
        )


def _is_all_nan(values: Array) -> bool:
    return bool(values.size and math.isnan(values.item(0)) and np.isnan(values).all())


def prepare_floats(
    network: Path,
    *,
    config: Mapping[str, Any] | None = None,
    labels: Labels | None = None,
) -> tuple[Callable[[ImageSource], Floats], Config]:
    """How an image becomes an ONNX file's input, and the settings that a build of it needs."""
    plan = ModelPlan(*read_source(network, device="cpu", config=config, labels=labels))
    if plan.preprocessing is None:
        raise ModelError(plan.why_no_pictures)
    feed, tensor = ImagePreprocessor(plan.feed, plan.preprocessing), plan.feed.tensors[0]

    def prepare(image: ImageSource) -> Floats:
        buffers, _ = feed(load_image(image))
        return tensor.read(buffers[0])

    # A decoder with labels of its own may need the given ones too, as a reader does its characters.
    is_fitted = "labels" in plan.settings.origins and not plan.decoder.labels
    task, family = plan.decoder.task, plan.decoder.family
    complete = msgspec.structs.replace(
        plan.settings.config,
        # Quantized outputs show less than float ones, so what these were read as is written down.
        task=plan.settings.config.task if task in BOX_TASKS else task,
        head=plan.settings.config.head if (family or "yolo").startswith("yolo") else family,
        preprocess=None,
        labels=plan.labels if is_fitted else plan.settings.config.labels,
        fit=plan.preprocessing.fit,
        channels=plan.preprocessing.channels,
        mean=plan.preprocessing.normalization.mean,
        std=plan.preprocessing.normalization.std,
        crop=plan.preprocessing.crop if plan.preprocessing.fit == "crop" else None,
        resample=plan.preprocessing.resample,
        fill=plan.settings.config.fill
        if plan.preprocessing.fill == LETTERBOX_GREY
        else plan.preprocessing.fill,
        size=None,
    )
    return prepare, complete
