"""The keypoints of one person, face or hand in a crop of it, from heat maps or coordinates."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Literal

import msgspec
import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings
from edgerun.core.geometry import Geometry
from edgerun.core.options import Options
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.decoder import Columns, Decoder, finite
from edgerun.decode.detector import map_keypoints
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.feature_map import logistic
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.source_outputs import (
    GridOutput,
    SourceDecoder,
    as_grid,
    gives_logits,
    has_fixed_size,
    span,
    vector_widths,
)
from edgerun.errors import ModelError

Units = Literal["pixels", "0..1", "-1..1"]
# The subject of each published keypoint set, by its number of points.
_SUBJECTS = {
    **dict.fromkeys((14, 16, 17, 26, 133, 136), "person"),
    **dict.fromkeys((5, 68, 98, 106, 468, 478), "face"),
    21: "hand",
}
_MEDIAPIPE_WIDTHS = (21 * 3, 468 * 3, 478 * 3)
_FACE_MESH_SIZES = ((192, 192), (256, 256))
_FRACTION_LIMIT = 16  # larger values are pixels or grey levels, not fractions


class HeatMaps(SourceDecoder):
    task, family, classes = "landmarks", "heatmaps", 1
    preprocess_defaults = Config(fit="stretch", resample="area")
    likeliest_recipe = "imagenet"
    settings = ("sigmoid",)

    def __init__(self, outputs: ModelOutputs, output: GridOutput, peak: float | None) -> None:
        """`peak` is the height of a sure keypoint, or `None` for maps of logits."""
        super().__init__(outputs)
        self._output, self._peak = output, peak

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        output = self._output
        maps = output.view(self.reader.stored(buffers, output.index))
        rows, columns = highest_cells(maps)
        heights = finite(self.reader.real(maps[rows, columns, np.arange(len(rows))], output.index))
        confidence = logistic(heights) if self._peak is None else (heights / self._peak).clip(0, 1)
        points = np.column_stack([columns / output.scale, rows / output.scale, confidence])
        return _one_row(points, float(confidence.mean()), geometry)


class Points(SourceDecoder):
    task, family, classes = "landmarks", "points", 1
    preprocess_defaults = Config(fit="stretch")
    settings = ("keypoints", "units", "score_output", "sigmoid")

    def __init__(
        self,
        outputs: ModelOutputs,
        index: int,
        shape: tuple[int, int],
        units: Units,
        score: tuple[int, bool] | None,
    ) -> None:
        """`score` is the output that says whether anything is there, and whether it is a logit."""
        super().__init__(outputs)
        self._index, self._shape, self._score = index, shape, score
        height, width = outputs.input_size
        size = np.array([width, height, width], np.float32)  # z is in the units of x
        self._gain = {"pixels": size / size, "0..1": size, "-1..1": size / 2}[units][: shape[1]]
        self._shift = size[:2] / 2 * (units == "-1..1")

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        points, score = self._read(buffers, self._index).reshape(self._shape) * self._gain, 1.0
        if self._score:
            index, is_logit = self._score
            value = self._read(buffers, index)
            score = (logistic(value) if is_logit else value.clip(0, 1)).item()
        columns = _one_row(points[:, :2] + self._shift, score, geometry)
        if self._shape[1] == 3:
            columns["z"] = points[None, :, 2] * geometry.way_back[0, 0]
        return columns

    def _read(self, buffers: Sequence[Array], index: int) -> Floats:
        return finite(self.reader.real(self.reader.stored(buffers, index), index).ravel())


def highest_cells(maps: Array) -> tuple[Array, Array]:
    """The row and column of each channel's highest cell, in (height, width, channels) maps."""
    _, width, channels = maps.shape
    rows, columns = np.divmod(maps.transpose(2, 0, 1).reshape(channels, -1).argmax(1), width)
    return rows, columns


def _one_row(points: Array, score: float, geometry: Geometry) -> Columns:
    return {
        "scores": np.array([score], np.float32),
        "class_ids": np.zeros(1, np.int64),
        "keypoints": map_keypoints(points[None], geometry),
    }


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if outputs.nms is not None:
        return
    if config.head != "points":
        yield from _match_heat_maps(outputs, config)
    if config.head != "heatmaps":
        yield from _match_points(outputs, config)


def _match_heat_maps(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    count, is_asked = len(outputs.source_tensors), bool(config.task or config.head)
    grids = [each for index in range(count) if (each := as_grid(outputs, index))]
    if not grids or (count > 1 and not is_asked):
        return
    output = grids[-1]  # of a stack of stages, the last is the best
    evidence = Evidence.SHAPES if is_asked else _heat_map_evidence(outputs, output, config)
    if evidence is None:
        return

    def build(settings: Settings) -> Decoder:
        if len(grids) > 1:
            text = f"the last of {len(grids)} that fit; see result.outputs"
            settings.assume("output", text, warn=len({each.grid for each in grids}) > 1)
        low, high = span(outputs, output.index)
        is_logits = low < -max(high / 4, 2) if config.sigmoid is None else not config.sigmoid
        peak = None if is_logits else 255.0 if high > _FRACTION_LIMIT else 1.0  # MSPN's reach 255
        scale = f"values from 0 to {peak:g}" if peak else "logits"
        settings.inferred["head"] = f"{output.grid[2]} heat maps of {scale}, judged by their range"
        return _with_label(HeatMaps(outputs, output, peak), output.grid[2], settings)

    description = f"heat maps of {output.grid[2]} keypoints"
    yield Candidate(build, evidence, description, {"task": "landmarks", "head": "heatmaps"})


def _heat_map_evidence(
    outputs: ModelOutputs, output: GridOutput, config: Config
) -> Evidence | None:
    count, (height, width), labels = output.grid[2], outputs.input_size, config.labels or ()
    is_named = len(labels) == count > 1
    if output.scale != 1 / 4 or not (is_named or (count in _SUBJECTS and len(labels) < 2)):
        return None
    low, high = span(outputs, output.index)
    is_heat = low > -max(high, 1) / 4  # a semantic map's logits go well below zero
    if is_heat and not outputs.is_bare:  # and its probabilities add up to one
        is_heat = abs(output.read(outputs.sample).sum(2).mean() - 1) > 0.01
    is_person = _SUBJECTS.get(count) == "person"
    names_joints = any(joint in label.lower() for label in labels for joint in ("wrist", "ankle"))
    is_person_crop = is_heat and is_person and height * 3 == width * 4
    if names_joints and count in _SUBJECTS:
        return Evidence.CLASS_COUNT
    if is_person_crop:
        return Evidence.VALUES
    # This ties with a semantic map of as many labels.
    return Evidence.SHAPES if is_named and (is_heat or is_person) else None


def _match_points(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    widths = vector_widths(outputs)
    scalars = [index for index, width in widths.items() if width == 1]
    if is_asked := bool(config.task or config.head):
        widths |= {
            index: math.prod(tensor.shape)
            for index, tensor in enumerate(outputs.source_tensors)
            if len(tensor.shape) == 3 and tensor.shape[2] in (2, 3) and tensor.dtype.kind == "f"
            if has_fixed_size(outputs, index)
        }
    elif len(widths) < len(outputs.source_tensors) or len(config.labels or ()) > 1:
        return
    widest = math.prod(config.keypoints) if config.keypoints else max(widths.values(), default=0)
    fitting = [index for index, width in widths.items() if width == widest]
    if not fitting or widest < 2 or (widest % 2 and widest % 3):
        return
    is_face_mesh = widest > 1000 and outputs.input_size in _FACE_MESH_SIZES
    if not is_asked and (widest not in _MEDIAPIPE_WIDTHS or not (scalars or is_face_mesh)):
        return
    # A hand's points come twice: in pixels, and in metres.
    index = max(fitting, key=lambda each: span(outputs, each)[1])
    if is_asked or span(outputs, index)[1] > 2 * _FRACTION_LIMIT:
        build = partial(_points, outputs, index, widest, scalars)
        choice = {"task": "landmarks", "head": "points"}
        yield Candidate(build, Evidence.VALUES, "the coordinates of keypoints", choice)


def _points(
    outputs: ModelOutputs, index: int, width: int, scalars: list[int], settings: Settings
) -> Decoder:
    config, source = settings.config, outputs.source_tensors[index].shape
    if len(outputs.source_tensors) == 1 and not (config.task or config.head):
        text = f'landmarks, as MediaPipe\'s face has {width} values; or set `task` "classify"'
        settings.assume("task", text)
    shape: tuple[int, int] | None = config.keypoints
    if shape is None:
        is_table = len(source) == 3 and source[2] in (2, 3)
        values = source[2] if is_table else 3 if width in _MEDIAPIPE_WIDTHS or width % 2 else 2
        shape = width // values, values
        if width % 6 == 0 and not is_table and shape[0] not in _SUBJECTS:
            choices = {"keypoints": shape}, {"keypoints": (width // 3, 3)}
            settings.require(f"{width} values may be points of two values, or of three", *choices)
    units, score = _units(outputs, index, settings), _score_output(scalars, settings)
    settings.inferred["head"] = f"{shape[0]} points of {shape[1]} values, in output {index}"
    scored = None if score is None else (score, gives_logits(outputs, score, config.sigmoid))
    decoder = Points(outputs, index, shape, units, scored)
    if width in _MEDIAPIPE_WIDTHS:
        decoder.preprocess_defaults = CONVENTIONS["mediapipe"]
    return _with_label(decoder, shape[0], settings)


def _units(outputs: ModelOutputs, index: int, settings: Settings) -> Units:
    units: Units | None = settings.config.get("units")
    if units:
        return units
    low, high = span(outputs, index)
    if high > _FRACTION_LIMIT:
        settings.inferred["units"] = f"pixels, from the range {low:.3g}..{high:.3g}"
        return "pixels"
    both: list[Units] = ["-1..1", "0..1"] if low < -high / 2 else ["0..1", "-1..1"]
    reason = f"Keypoints from {low:.3g} to {high:.3g} may be in either of two units"
    settings.require(reason, *({"units": each} for each in both))
    return both[0]


def _score_output(scalars: list[int], settings: Settings) -> int | None:
    stated: int | None = settings.config.get("score_output")
    if stated is not None and stated not in scalars:
        raise ModelError(
            f"{settings.origins['score_output']} sets `score_output` to {stated}, but the outputs "
            f"that hold one number are {scalars}."
        )
    if stated is None and len(scalars) > 1:  # a hand model's second scalar is left or right
        settings.assumed["score"] = f"output {scalars[0]}, of {scalars}; set `score_output`"
    return stated if stated is not None else next(iter(scalars), None)


def _with_label(decoder: Decoder, keypoints: int, settings: Settings) -> Decoder:
    """One label names the row. More are the keypoints' names, which a result has no place for."""
    labels = settings.config.labels or ()
    decoder.labels = labels if len(labels) == 1 else (_SUBJECTS.get(keypoints, "object"),)
    return decoder


FAMILY = Family(
    match,
    tasks=("landmarks",),
    heads=("heatmaps", "points"),
    settings={"units": Units, "score_output": Annotated[int, msgspec.Meta(ge=0)]},
)
