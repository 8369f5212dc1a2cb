"""Networks that give a picture or a map: super-resolution, depth, semantic segmentation."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import Config, Recipe, Settings
from edgerun.core.geometry import Geometry, place
from edgerun.core.options import Options
from edgerun.decode import kernels
from edgerun.decode.decoder import Columns, Decoder, PlainTensors
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.feature_map import logistic
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.source_outputs import GridOutput, SourceDecoder, as_grid, span, within_unit
from edgerun.errors import ModelError
from edgerun.images import check_image_size
from edgerun.preprocess.config import IMAGENET, stated_normalization

Levels = tuple[Any, Any]  # mean and std: pixel = (output * std + mean) * 255
_LOG_DEPTH_LIMITS = (-4, 5)  # as Ultralytics' head clamps it
_SCENES = Config(fit="stretch")
_LEVELS: dict[str, Levels] = {
    "0..1": (0.0, 1.0),
    "0..255": (0.0, 1 / 255),
    "-1..1": (0.5, 0.5),
    "ImageNet's mean and std": (IMAGENET.mean, IMAGENET.std),
}
_MOST_CLASSES = 200  # in a full-size output; wider ones are descriptors
# A picture's values stay below the first if normalized, and exceed the second if in 0..255.
_PAST_NORMALIZED, _PAST_LOGITS = 4, 64
_ONE_CHANNEL_TASKS = '"depth", "semantic", "image" or "text_boxes"'
_DESCRIPTIONS = {
    "image": "a picture",
    "depth": "depths",
    "semantic": "a map of classes",
    "tensors": "numbers",
}
_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
_Exponent = Annotated[float, msgspec.Meta(ge=-10, le=10)]


class _Dense(Decoder):
    frame_columns = ("image", "map")
    preprocess_defaults = _SCENES
    likeliest_recipe: Recipe = "imagenet"

    def __init__(self, output: GridOutput) -> None:
        self._output = output


class Picture(_Dense):
    task = "image"
    likeliest_recipe = "unit"

    def __init__(self, output: GridOutput, levels: Levels, channels: str) -> None:
        super().__init__(output)
        self._channels = channels
        self._offsets, self._gains = (np.broadcast_to(v, output.grid[2]) * 255.0 for v in levels)

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        import cv2

        scale, window = max(self._output.scale, 1), geometry.window
        height, width = round(window.height * scale), round(window.width * scale)
        check_image_size(height, width)
        values = _unpadded(self._output.read(buffers), geometry)
        planes = [
            np.rint(values[..., channel] * np.float32(gain) + np.float32(offset)).clip(0, 255)
            for channel, (gain, offset) in enumerate(zip(self._gains, self._offsets, strict=True))
        ]
        order = 1 if (options.color == "rgb") == (self._channels == "rgb") else -1
        pixels = cv2.merge([plane.astype(np.uint8) for plane in planes[::order]])
        if pixels.shape[:2] != (height, width):
            how = cv2.INTER_AREA if height < len(pixels) else cv2.INTER_CUBIC
            pixels = cv2.resize(pixels, (width, height), interpolation=how)
        return {"image": pixels}


class DepthMap(_Dense):
    task = "depth"
    settings = ("log_depth", "disparity")

    def __init__(self, output: GridOutput, config: Config) -> None:
        super().__init__(output)
        self._log_depth, self._disparity = config.get("log_depth"), config.get("disparity")

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        depths = self._output.read(buffers)[..., 0]
        if self._log_depth:
            gain, offset = self._log_depth
            depths = np.exp(depths.clip(*_LOG_DEPTH_LIMITS) * gain + offset)
            depths = _corner_to_corner(depths, *geometry.input_size)
        elif self._disparity:
            gain, offset = self._disparity
            depths = 1 / (logistic(depths) * gain + offset)
        depths = _at_input_size(depths, geometry)
        window = geometry.window
        return {"map": _resized(_unpadded(depths, geometry), window.height, window.width)}


class SemanticMap(SourceDecoder):
    task = "semantic"
    frame_columns = _Dense.frame_columns
    preprocess_defaults = _SCENES
    likeliest_recipe: Recipe = "imagenet"

    def __init__(
        self, outputs: ModelOutputs, output: GridOutput, threshold: float | None = None
    ) -> None:
        """One channel holds class ids or, with a `threshold`, the score of class 1."""
        super().__init__(outputs)
        self._output, self._input_size = output, outputs.input_size
        self._threshold, channels = threshold, output.grid[2]
        self.classes = channels if channels > 1 else 0 if threshold is None else 2

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        stored = self._output.view(self.reader.stored(buffers, self._output.index))
        ids = _unpadded(self._class_ids(stored, geometry), geometry)
        return {"map": _resized(ids, geometry.window.height, geometry.window.width, blend=False)}

    def warm_up(self, blank: Sequence[Array]) -> None:
        size = self._input_size
        self.decode(blank, place(size, size, "stretch"), self.default_options)

    def _class_ids(self, stored: Array, geometry: Geometry) -> Array:
        is_fine = len(stored) >= geometry.input_size[0]
        if stored.shape[2] > 1 and is_fine and stored.strides[2] == stored.itemsize:
            ids = np.empty(stored.shape[:2], np.int32)
            kernels.maps.best_of_pixels(stored if self.reads_codes else self._real(stored), ids)
            return ids
        values = self._real(stored)
        if not self.classes:
            return _at_input_size(values[..., 0].round().astype(np.int32), geometry, blend=False)
        best = _at_input_size(values[..., 0], geometry)
        if self._threshold is not None:
            return (best > self._threshold).astype(np.int32)
        ids, best = np.zeros(best.shape, np.int32), best.flatten()
        for class_id in range(1, self.classes):  # enlarging all at once can take 150 MB
            scores = _at_input_size(values[..., class_id], geometry)
            kernels.maps.keep_better(scores.ravel(), class_id, best, ids.ravel())
        return ids

    def _real(self, stored: Array) -> Array:
        return self.reader.real(stored, self._output.index)


def _resized(plane: Array, height: int, width: int, *, blend: bool = True) -> Array:
    import cv2

    if blend:
        return cv2.resize(np.asarray(plane, np.float32), (width, height))
    return cv2.resize(plane, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def _corner_to_corner(plane: Array, height: int, width: int) -> Array:
    """A linear resize with torch's `align_corners`, which Ultralytics trains its depth with.

    OpenCV 4's warps would round each position to 1/32 of a cell.
    """
    plane = np.asarray(plane, np.float32)
    for size in (width, height):  # each pass turns the plane, and blends whole rows
        rows = np.ascontiguousarray(plane.T)
        share, before = np.modf(np.linspace(0, len(rows) - 1, size))
        index, steps = before.astype(int), np.diff(rows, axis=0, append=rows[-1:])
        plane = rows[index] + steps[index] * share[:, None].astype(np.float32)
    return plane


def _at_input_size(plane: Array, geometry: Geometry, *, blend: bool = True) -> Array:
    """A coarse output is enlarged first, since the picture's edge may lie within a cell."""
    height, width = geometry.input_size
    return plane if len(plane) >= height else _resized(plane, height, width, blend=blend)


def _unpadded(values: Array, geometry: Geometry) -> Array:
    """The part of an output that shows the image."""
    target, (height, width) = geometry.target, geometry.input_size

    def scaled(span: slice, gain: float) -> slice:
        start = int(span.start * gain)
        return slice(start, max(round(span.stop * gain), start + 1))

    rows, columns = values.shape[:2]
    return values[scaled(target.rows, rows / height), scaled(target.columns, columns / width)]


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    count = len(outputs.source_tensors)
    if count > 1 and not config.task:
        return
    channels = {"image": (1, 3), "depth": (1,)}.get(config.task or "")
    seen = (as_grid(outputs, index) for index in range(count))
    fitting = [each for each in seen if each and (not channels or each.grid[2] in channels)]
    if not fitting:
        return

    def build(task: str, reason: str, settings: Settings) -> Decoder:
        if len(fitting) > 1:
            settings.assumed["output"] = f"the first of {len(fitting)} that fit; see result.outputs"
        if task == "tensors":
            settings.inferred["map"] = reason
            return PlainTensors()
        if reason:
            settings.inferred["task"] = reason
        return _decoder(outputs, task, fitting[0], settings)

    tasks, reason = (
        ((config.task,), "") if config.task else _infer_tasks(outputs, fitting[0], config)
    )
    for task in tasks:
        evidence = Evidence.SHAPES if len(tasks) == 1 else Evidence.POSSIBLE
        yield Candidate(partial(build, task, reason), evidence, _DESCRIPTIONS[task], {"task": task})


def _decoder(outputs: ModelOutputs, task: str, output: GridOutput, settings: Settings) -> Decoder:
    config = settings.config
    if config.fit == "crop":
        raise ModelError(
            f'{settings.origins["fit"]} sets fit = "crop", but task {task!r} needs the whole '
            'image. Set `fit` to "stretch" or "letterbox".'
        )
    if task == "image":
        return Picture(output, _levels(outputs, output, settings), config.channels or "rgb")
    if task == "depth":
        if config.get("log_depth") and config.get("disparity"):
            raise ModelError("`log_depth` and `disparity` are both set, and an output is only one.")
        return DepthMap(output, config)
    if output.grid[2] > 1 or _holds_ids(outputs, output.index):
        return SemanticMap(outputs, output)
    low, high = span(outputs, output.index)
    threshold = 0.5 if within_unit(outputs, output.index) else 0.0
    settings.inferred["classes"] = (
        f"two, split at {threshold}, from the range {low:.3g}..{high:.3g}"
    )
    decoder = SemanticMap(outputs, output, threshold)
    if config.labels and len(config.labels) == 1:  # a model of one class names only that
        decoder.labels = ("background", *config.labels)
    return decoder


def _infer_tasks(
    outputs: ModelOutputs, output: GridOutput, config: Config
) -> tuple[tuple[str, ...], str]:
    """The tasks that have such an output, the likeliest first, and the reason."""
    channels, scale, labels = output.grid[2], output.scale, config.labels
    if scale > 1 and channels in (1, 3):
        return ("image",), f"image, from an output {scale:g} times the input's size"
    if channels == 1 and scale >= 1 / 8 and _holds_ids(outputs, output.index):
        return ("semantic",), "semantic, from a map of whole numbers"
    if channels > 1 and scale >= 1 / 8 and labels is not None and len(labels) == channels:
        return ("semantic",), f"semantic, from a map for each of {channels} labels"
    if scale != 1 or channels > _MOST_CLASSES:
        return (), ""
    if channels not in (1, 3):
        return ("semantic",), f"semantic, from {channels} channels at the input's size"
    low, high = span(outputs, output.index)
    if channels == 3:
        are_logits = low < min(-_PAST_NORMALIZED, -high / 4) and high < _PAST_LOGITS
        return (("semantic", "image") if are_logits else ("image", "semantic")), ""
    if low < -0.05 * high or high < 1.1:  # may be a mask, a matte or a grey picture
        return ("tensors",), f"to get it, set `task` to {_ONE_CHANNEL_TASKS}"
    return ("depth", "semantic", "image"), ""


def _holds_ids(outputs: ModelOutputs, index: int) -> bool:
    if outputs.is_bare and outputs.tensors[index].is_quantized:
        return outputs.tensors[index].scale == 1 and outputs.tensors[index].zero_point == 0
    return outputs.source_tensors[index].dtype.kind in "iub"


def _levels(outputs: ModelOutputs, output: GridOutput, settings: Settings) -> Levels:
    config, channels = settings.config, output.grid[2]
    low, high = span(outputs, output.index)
    choices = dict(_LEVELS)
    name = "0..1"
    if stated := stated_normalization(config, 3):
        name = "the input's `mean` and `std`"
        choices = {name: (stated.mean, stated.std), **choices}
    choices = {k: v for k, v in choices.items() if {*map(np.size, v)} <= {1, channels}}

    def mismatch(choice: str) -> float:
        mean, std = map(np.asarray, choices[choice])
        black, white = float(np.min(-mean / std)), float(np.max((1 - mean) / std))
        return max(abs(black - low), abs(white - high)) / (white - black)

    if outputs.is_bare or outputs.has_graph:
        name = "0..255" if high > 16 else min(sorted(choices.keys() - {"0..255"}), key=mismatch)
        settings.inferred["levels"] = f"{name}, from the output's range {low:.3g}..{high:.3g}"
    else:  # noise shows the order of magnitude, and no more
        name = "0..255" if high > 16 else name if name in choices else "0..1"
        settings.assumed["levels"] = f"{name}; a trial gave {low:.3g}..{high:.3g}"
    return choices[name]


FAMILY = Family(
    match,
    tasks=("image", "depth", "semantic"),
    settings={"log_depth": tuple[_Exponent, _Exponent], "disparity": tuple[_Positive, _Positive]},
)
