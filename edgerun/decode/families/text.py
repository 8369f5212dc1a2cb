"""Networks that find text, and that read a line of it.

A DB (differentiable binarization) detector gives a map that is high on a shrunken core of each
line. A CTC reader gives a character or a blank for each step from left to right.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import msgspec
import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings
from edgerun.core.geometry import Geometry, corner_points
from edgerun.core.options import Options
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.decoder import Columns, finite
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.feature_map import logistic
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.source_outputs import (
    GridOutput,
    SourceDecoder,
    as_grid,
    gives_logits,
    has_fixed_size,
)
from edgerun.errors import ModelError

_MAP_THRESHOLD, _UNCLIP = 0.3, 1.6
_THINNEST_CORE, _THINNEST_BOX = 3, 5  # in the map's pixels
_MOST_CORES = 3000  # a page has some hundreds; this bounds the time on noise
_BLANK_NAMES = ("", "-", "_", "blank", "<blank>", "[blank]", "[ctcblank]")
_DIGITS = tuple("0123456789")
_LARGE_ALPHABET = 3000  # as Chinese has, and wider than any network's features
_PADDLE_HEIGHT, _LPRNET_SIZE = 48, (24, 94)


class TextDetector(SourceDecoder):
    task, family = "text_boxes", "db"
    classes, labels = 1, ("text",)
    preprocess_defaults = Config(fit="stretch", channels="bgr")
    likeliest_recipe = "signed"
    settings = ("map_threshold", "unclip", "sigmoid")
    options = ("conf", "max_det", "classes")
    default_options = Options(conf=0.5)  # every core scores about `map_threshold` or more

    def __init__(self, outputs: ModelOutputs, output: GridOutput, settings: Settings) -> None:
        super().__init__(outputs)
        config, self._output = settings.config, output
        if config.labels and len(config.labels) == 1:  # a longer list is a reader's alphabet
            self.labels = (config.labels[0],)
        self._gives_logits = gives_logits(outputs, output.index, config.sigmoid)
        level = config.get("map_threshold") or _MAP_THRESHOLD
        self._threshold = math.log(level / (1 - level)) if self._gives_logits else level
        self._unclip = _UNCLIP if config.get("unclip") is None else config.get("unclip")
        kind = "logits" if self._gives_logits else "probabilities"
        settings.inferred["head"] = f"DB's map of text, as {kind}"

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        plane = self._output.view(self.reader.stored(buffers, self._output.index))[..., 0]
        lines = self._lines(plane, options.conf) if options.classes != () else ()
        found = np.array(list(lines), np.float32).reshape(-1, 6)
        found = found[np.argsort(-found[:, 0], kind="stable")]
        rotated = _in_image(found[:, 1:], self._output.scale, geometry)
        points, (low, high) = corner_points(rotated), geometry.way_back[2:]
        boxes = np.hstack([points.min(1).clip(low, high), points.max(1).clip(low, high)])
        kept = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))[: options.max_det]
        return {
            "boxes": boxes[kept],
            "scores": found[kept, 0],
            "class_ids": np.zeros(len(kept), np.int64),
            "rotated_boxes": rotated[kept],
        }

    def _lines(self, plane: Array, conf: float) -> Iterator[tuple[float, ...]]:
        """The score and the rotated box of each, in the map's pixels."""
        import cv2

        is_text = self.reader.above(plane, self._output.index, self._threshold)
        mask = cv2.dilate(np.ascontiguousarray(is_text).view(np.uint8), np.ones((2, 2), np.uint8))
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        if len(contours) > _MOST_CORES:
            contours = sorted(contours, key=cv2.contourArea)[-_MOST_CORES:]
        for contour in contours:
            (x, y), (width, height), degrees = core = cv2.minAreaRect(contour)
            if min(width, height) < _THINNEST_CORE:
                continue
            growth = width * height * self._unclip / (width + height)  # twice area / perimeter
            score = self._mean_inside(plane, cv2.boxPoints(core))
            if score >= conf and min(width, height) + growth >= _THINNEST_BOX:
                yield score, x, y, width + growth, height + growth, math.radians(degrees)

    def _mean_inside(self, plane: Array, corners: Array) -> float:
        import cv2

        last = np.array(plane.shape[::-1]) - 1
        left, top = start = np.floor(corners.min(0)).clip(0, last).astype(int)
        right, bottom = np.ceil(corners.max(0)).clip(0, last).astype(int) + 1
        inside = np.zeros((bottom - top, right - left), np.uint8)
        cv2.fillPoly(inside, [(corners - start).astype(np.int32)], (1,))
        values = self.reader.real(plane[top:bottom, left:right], self._output.index)
        values = logistic(values) if self._gives_logits else values
        return min(float(cv2.mean(values, inside)[0]), 1.0)


def _in_image(boxes: Floats, scale: float, geometry: Geometry) -> Floats:
    """Map rotated boxes to the image's pixels. The width is the side nearer to horizontal."""
    gain, shift = geometry.way_back[:2]
    gain = gain / np.float32(scale)
    x, y, width, height, angle = boxes.T
    # A stretch makes a parallelogram of a tilted box. Its long side and its area are kept.
    angle = np.where(width >= height, angle, angle + np.pi / 2)
    along = np.column_stack([np.cos(angle), np.sin(angle)]) * gain
    length = np.maximum(width, height) * np.hypot(*along.T)
    thickness = width * height * gain.prod() / length
    angle = np.arctan2(along[:, 1], along[:, 0])
    quarters = np.round(angle / (np.pi / 2))
    sizes = np.where(quarters % 2 == 0, [length, thickness], [thickness, length]).T
    centres = np.column_stack([x, y]) * gain + shift
    return np.column_stack([centres, sizes, angle - quarters * np.pi / 2]).astype(np.float32)


def _match_detector(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    """Only on request: a matte, a mask and a grey picture have the same output."""
    if config.task not in (None, "text_boxes") or config.head not in (None, "db"):
        return
    if not (config.task or config.head or config.labels == TextDetector.labels):
        return
    grids = (as_grid(outputs, index) for index in range(len(outputs.source_tensors)))
    output = next((each for each in grids if each and each.grid[2] == 1), None)
    if output and (config.task or config.head or output.scale == len(outputs.source_tensors) == 1):
        choice = {"task": "text_boxes", "head": "db"}
        build = partial(TextDetector, outputs, output)
        yield Candidate(build, Evidence.CLASS_COUNT, "a map of text", choice)


@dataclass(frozen=True)
class StepLayout:
    """The output's axes. A reader that keeps several `rows` leaves their mean to the host."""

    rows: int
    steps: int
    classes: int
    classes_first: bool

    def view(self, values: Array) -> Array:
        """(rows, steps, classes)."""
        if self.classes_first:
            return values.reshape(self.classes, self.rows, self.steps).transpose(1, 2, 0)
        return values.reshape(self.rows, self.steps, self.classes)


class TextReader(SourceDecoder):
    task, family = "text", "ctc"
    classes, labels = 1, ("text",)
    likeliest_recipe = "signed"
    settings = ("blank", "sigmoid")

    def __init__(self, outputs: ModelOutputs, layout: StepLayout, settings: Settings) -> None:
        super().__init__(outputs)
        self._layout = layout
        self._gives_logits = gives_logits(outputs, 0, settings.config.sigmoid)
        _check_count(layout, settings)
        is_first = _blank_is_first(outputs, layout, settings)
        self._blank = 0 if is_first else layout.classes - 1
        self._characters = _characters(layout.classes, self._blank, settings)
        self.preprocess_defaults = usual = CONVENTIONS["paddleocr" if is_first else "lprnet"]
        size = outputs.input_size
        # Not PaddleOCR or LPRNet.
        if not (size[0] == _PADDLE_HEIGHT if is_first else size == _LPRNET_SIZE):
            self.preprocess_defaults = msgspec.structs.replace(usual, mean=None, std=None)
        settings.inferred["head"] = f"CTC over {layout.steps} steps of {layout.classes} classes"

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        rows = self._layout.view(self.reader.stored(buffers, 0))
        steps = rows[0] if len(rows) == 1 else rows.mean(0, dtype=np.float32)
        best = steps.argmax(1)  # argmax picks any NaN, which the next line refuses
        finite(steps[np.arange(len(best)), best])
        kept = np.flatnonzero((best != self._blank) & (np.diff(best, prepend=-1) != 0))
        values = self.reader.real(steps[kept], 0)
        scores = values.max(1)
        if self._gives_logits:
            scores = 1 / np.exp(values - scores[:, None]).sum(1)
        return {
            "scores": np.array([min(scores.mean(), 1) if len(kept) else 0], np.float32),
            "class_ids": np.zeros(1, np.int64),
            "texts": np.array(["".join(self._characters[i] for i in best[kept].tolist())], object),
        }


def _match_reader(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if config.task not in (None, "text") or config.head not in (None, "ctc"):
        return
    layouts, (height, width) = list(_layouts(outputs)), outputs.input_size
    is_asked = bool(config.task or config.head)
    if not is_asked:  # a line is wide, and a step covers a few of its pixels
        layouts = [
            each for each in layouts if width >= 2 * height and 2 <= width / each.steps <= 17
        ]
        # A semantic map has a class for each label too, and the picture's proportions.
        layouts = [each for each in layouts if each.rows == 1]
    if listed := [each for each in layouts if _fits(config.labels, each.classes)]:
        layout, evidence = listed[0], Evidence.CLASS_COUNT
    elif is_asked and layouts:
        layout = min(layouts, key=lambda each: not 2 <= width / each.steps <= 17)
        evidence = Evidence.SHAPES
    elif layouts and not config.labels and layouts[0].classes >= _LARGE_ALPHABET:
        layout, evidence = layouts[0], Evidence.SHAPES
    else:
        return
    if not has_fixed_size(outputs, 0):
        return
    description = f"a line of text in {layout.classes} classes"
    build = partial(TextReader, outputs, layout)
    yield Candidate(build, evidence, description, {"task": "text", "head": "ctc"})


def _layouts(outputs: ModelOutputs) -> Iterator[StepLayout]:
    if len(outputs.source_tensors) != 1 or outputs.source_tensors[0].dtype.kind != "f":
        return
    sizes = [size for size in outputs.source_tensors[0].shape if size > 1]
    if len(sizes) == 2:
        yield StepLayout(1, sizes[0], sizes[1], classes_first=False)
        yield StepLayout(1, sizes[1], sizes[0], classes_first=True)
    elif len(sizes) == 3:
        both = (
            StepLayout(sizes[0], sizes[1], sizes[2], classes_first=False),
            StepLayout(sizes[1], sizes[2], sizes[0], classes_first=True),
        )
        yield from (each for each in both if each.rows < each.steps)


def _fits(labels: Sequence[str] | None, classes: int) -> bool:
    """A list may leave out the blank, and PaddleOCR's leave out the space as well."""
    return labels is not None and 0 <= classes - len(labels) <= 2


def _lacks_space(labels: Sequence[str], classes: int) -> bool:
    names_blank = bool(labels) and len(labels[0]) > 1 and labels[0].lower() in _BLANK_NAMES
    return bool(labels) and len(labels) - names_blank == classes - 2


def _check_count(layout: StepLayout, settings: Settings) -> None:
    labels, classes = settings.config.labels, layout.classes
    if labels is not None and not _fits(labels, classes):
        raise ModelError(
            f"{settings.origins['labels']} gives {len(labels)} characters, but the model has "
            f"{classes} classes, of which one is the blank and one may be the space. Pass labels= "
            "with the list that it was trained with, one character on each line."
        )


def _blank_is_first(outputs: ModelOutputs, layout: StepLayout, settings: Settings) -> bool:
    if stated := settings.config.get("blank"):
        return bool(stated == "first")
    labels, is_first, reason = settings.config.labels or (), None, ""
    if len(labels) == layout.classes:
        first, last = (labels[end].lower() in _BLANK_NAMES for end in (0, -1))
        is_first, reason = first if first != last else None, "as the character list names it"
    elif _lacks_space(labels, layout.classes):
        is_first, reason = True, "and the space last, as PaddleOCR's lists leave it out"
    if is_first is None and outputs.spec.runs_in_float:
        wins = np.bincount(layout.view(outputs.sample[0]).mean(0).argmax(1), None, layout.classes)
        if max(wins[0], wins[-1]) > layout.steps / 2:
            is_first, reason = bool(wins[0] > wins[-1]), "as it wins most steps of a trial on noise"
    if is_first is not None:
        settings.inferred["blank"] = f"{'first' if is_first else 'last'}, {reason}"
        return is_first
    is_first = not layout.classes_first and layout.rows == 1
    ends = ("first", "last") if is_first else ("last", "first")
    settings.require("Nothing says which class is the blank", *({"blank": end} for end in ends))
    return is_first


def _characters(classes: int, blank: int, settings: Settings) -> list[str]:
    """What each class spells."""
    labels = settings.config.labels
    if labels is None and classes == len(_DIGITS) + 1:
        labels = _DIGITS
        settings.assumed["labels"] = "the digits, as there are ten characters; pass labels="
    if labels is None:
        text = "class numbers such as <12>, as no file lists the characters; pass labels="
        settings.assume("labels", text, warn=True)
        return [f"<{class_id}>" for class_id in range(classes)]
    characters = [*labels, " "] if _lacks_space(labels, classes) else list(labels)
    if len(characters) < classes:
        characters.insert(blank, "")
    return characters


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if outputs.nms is None:
        yield from _match_detector(outputs, config)
        yield from _match_reader(outputs, config)


FAMILY = Family(
    match,
    tasks=("text_boxes", "text"),
    heads=("db", "ctc"),
    settings={
        "map_threshold": Annotated[float, msgspec.Meta(gt=0, lt=1)],
        "unclip": Annotated[float, msgspec.Meta(ge=0, le=10)],
        "blank": Literal["first", "last"],
    },
)
