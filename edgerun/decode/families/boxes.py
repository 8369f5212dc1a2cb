"""Exports that choose their own boxes, by an NMS or a top-k in the graph.

Boxes, scores, classes and their count are told apart by type, by their values on a noise image and,
where neither settles it, by the names that exporters give them.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, get_args

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import BoxFormat, Config, Settings
from edgerun.core.labels import COCO
from edgerun.core.options import Options
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.detector import NO_PROBABILITY, Detector, build_detector
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.head import Head, Suppression, as_corners, class_mask, corners_of
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.samples import (
    SPECK_PIXELS,
    are_class_ids,
    are_corners,
    are_scores,
    box_format_of,
    follow_cells,
)
from edgerun.decode.tables import FROM_VALUES, hidden_class_count
from edgerun.errors import DecoderError, ModelError
from edgerun.preprocess.preprocessors import takes_size

Fields = Literal["box_score_class", "box_class_score", "class_score_box"]
_COCO_SLOTS = 90  # TensorFlow numbers COCO's classes by their category ids, less one
_TENSORFLOW = re.compile("TFLite_Detection|detection_boxes|StatefulPartitionedCall")
_FIELD_NAMES = {
    "box": "x1y1|y1x1|box",
    "score": "score|conf|Process:2",
    "class": "class|label|Process:1",
}


class Records(NamedTuple):
    boxes: Array
    scores: Array
    class_ids: Array

    @property
    def fit(self) -> bool:
        """Whether the classes are whole numbers, and the scores at most 1."""
        is_used = (self.scores > 0) & (self.class_ids >= 0)  # neither padding nor NaN
        is_in_range = self.scores[is_used].max(initial=0) < NO_PROBABILITY
        return is_in_range and are_class_ids(np.nan_to_num(np.abs(self.class_ids)))


Reader = Callable[[Sequence[Array]], Records]
Readers = dict[Fields, Reader]  # for each order that the fields may have, the likeliest first


@dataclass(frozen=True)
class SeparateOutputs:
    """The index of each output. With no `scores`, they are the boxes' fifth column."""

    boxes: int
    scores: int | None
    class_ids: int
    count: int | None = None  # the output that counts the real rows

    def __call__(self, outputs: Sequence[Array]) -> Records:
        boxes = outputs[self.boxes].reshape(-1, outputs[self.boxes].shape[-1])
        scores = boxes[:, 4] if self.scores is None else outputs[self.scores].ravel()
        rows = len(boxes) if self.count is None else int(np.nan_to_num(outputs[self.count].item()))
        used = slice(max(rows, 0))
        return Records(boxes[used, :4], scores[used], outputs[self.class_ids].ravel()[used])


def read_rows(fields: Fields, outputs: Sequence[Array]) -> Records:
    """Rows of six values, or of seven with the frame's number first."""
    rows = outputs[0].reshape(-1, outputs[0].shape[-1])
    if rows.shape[1] == 7:
        rows = rows[rows[:, 0] == 0, 1:]  # Caffe's SSD ends its list with frame -1
    if fields == "class_score_box":
        return Records(rows[:, 2:], rows[:, 1], rows[:, 0])
    score, class_id = (4, 5) if fields == "box_score_class" else (5, 4)
    return Records(rows[:, :4], rows[:, score], rows[:, class_id])


def read_in_any_order(readers: Sequence[Reader], outputs: Sequence[Array]) -> Records:
    """For what 0.2 stored, which holds no `fields`: the order that fits these rows best."""

    def signs(records: Records) -> tuple[bool, bool, bool]:
        used = records.scores > 0
        has_fractions = not are_class_ids(records.scores[used])
        return records.fit, are_corners(records.boxes[used]), has_fractions

    return max((read(outputs) for read in readers), key=signs)


class RecordsHead(Head):
    """Boxes may be in pixels or in fractions of the input, which their size shows."""

    reads_codes = False
    suppression: Suppression = "not needed"
    preprocess_defaults = Config(fit="letterbox")  # any network may end in an NMS
    settings = ("box_format", "fields")
    rows = 300

    def __init__(
        self, read: Reader, family: str, classes: int, box_format: BoxFormat, size: tuple[int, int]
    ) -> None:
        self._read, self.family, self.classes = read, family, classes
        self._box_format, self._units = box_format, np.tile(size[::-1], 2)

    def __str__(self) -> str:
        return f"boxes that the graph has chosen, as {self._box_format}"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        boxes, scores, class_ids = records = self._read(buffers)
        if not records.fit:
            raise DecoderError(
                "The model's rows are not a box, a score from 0 to 1 and a class number, in the "
                "order that was settled. Set `fields`, which `edgerun identify` finds, or pass "
                "decoder=."
            )
        rows = np.flatnonzero((scores > np.float32(options.conf)) & (class_ids >= 0))
        if class_ids[rows].max(initial=0) >= self.classes:
            raise ModelError(
                f"The model found class {class_ids[rows].max():g}, but there are only "
                f"{self.classes} labels. Pass labels= with a name for every class number from 0."
            )
        rows = rows[class_mask(self.classes, options.classes)[class_ids[rows].astype(np.intp)]]
        if len(rows) <= len(found):
            kept, corners = found[: len(rows)], as_corners(boxes[rows], self._box_format)
            kept["row"], kept["score"], kept["class_id"] = rows, scores[rows], class_ids[rows]
            in_pixels = (corners > SPECK_PIXELS).any(1).mean() > 0.5 if len(rows) else True
            corners_of(kept)[:] = corners if in_pixels else corners * self._units
        return len(rows)


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if outputs.is_bare or not (readers := _one_output(outputs) or _separate_outputs(outputs)):
        return
    family = config.head or ("detr" if takes_size(outputs.spec.inputs) else "boxes")
    yield Candidate(
        partial(_build, readers, family, outputs),
        Evidence.VALUES,
        "boxes that the graph has chosen",
        {"task": "detect", "head": family},
    )


def _one_output(outputs: ModelOutputs) -> Readers:
    shapes = [tensor.shape for tensor in outputs.source_tensors]
    if len(shapes) != 1 or len(shapes[0]) < 2 or shapes[0][-1] not in (6, 7):
        return {}
    (shape,), (sample,) = shapes, outputs.sample
    caffe, yolov7 = len(shape) == 4, shape[-1] == 7
    likeliest = "class_score_box" if caffe else "box_class_score" if yolov7 else "box_score_class"
    orders = sorted(get_args(Fields), key=lambda fields: fields != likeliest)
    readers: Readers = {fields: partial(read_rows, fields) for fields in orders}
    if not sample.size:
        return readers
    if math.prod(shape[:-2]) > 1 or (shape[-1] == 6 and sample.shape == shape != shape[-2:]):
        return {}  # a fixed (1, N, 6) is an NMS-free YOLO's
    if shape[-1] == 7 and not np.isin(sample[..., 0], (0, -1)).all():
        return {}
    is_vector = sample.shape == (1, shape[-1]) and are_scores(sample).all()
    if is_vector or (sample.size == shape[-1] and abs(sample.sum() - 1) < 0.01):
        return {}  # a classifier's probabilities
    may_be_padding = math.prod(shape[:-1]) > 1 and len(shape) == 4
    return {
        fields: read
        for fields, read in readers.items()
        if _are_detections(records := read([sample]))
        if are_corners(records.boxes) or (may_be_padding and not sample[..., 1:].any())
    }


def _separate_outputs(outputs: ModelOutputs) -> Readers:
    tensors = outputs.source_tensors
    widths = [tensor.shape[-1] if len(tensor.shape) > 1 else 0 for tensor in tensors]
    if not 2 <= len(tensors) <= 4 or not {4, 5} & set(widths):
        return {}
    for boxes in (index for index, width in enumerate(widths) if width in (4, 5)):
        rows = math.prod(tensors[boxes].shape[:-1])
        lists = [i for i, t in enumerate(tensors) if i != boxes and math.prod(t.shape) == rows]
        counts = [i for i in range(len(tensors)) if i != boxes and i not in lists]
        if len(lists) != 6 - widths[boxes] or any(math.prod(tensors[i].shape) > 1 for i in counts):
            continue
        sample = outputs.sample
        sizes = {sample[i].size * widths[boxes] for i in lists}
        if len(counts) > 1 or sizes != {sample[boxes].size}:
            continue
        readers: Readers = {}
        for fields, order in zip(get_args(Fields), itertools.permutations(lists), strict=False):
            *scores, class_ids = order
            read = SeparateOutputs(boxes, next(iter(scores), None), class_ids)
            if all(tensors[i].dtype.kind == "f" for i in scores) and _are_detections(read(sample)):
                readers[fields] = replace(read, count=next(iter(counts), None))
        if readers:
            return readers
    return {}


def _settle_fields(readers: Readers, outputs: ModelOutputs, settings: Settings) -> Reader:
    """The fields' order: from the setting, else the rows for a noise image, else output names."""
    if stated := settings.config.get("fields"):
        if stated not in readers:
            raise ModelError(
                f"{settings.origins['fields']} sets `fields` to {stated!r}, but the outputs fit "
                f"only {' or '.join(readers)}."
            )
        return readers[stated]
    if len(readers) == 1:
        return next(iter(readers.values()))
    names = " ".join(tensor.name for tensor in outputs.source_tensors)
    found = {field: re.search(words, names, re.I) for field, words in _FIELD_NAMES.items()}
    places = {field: each.start() for field, each in found.items() if each}
    if len(outputs.source_tensors) > 1:  # only the order of the two lists counts
        places["box"] = -1
    for fields, read in readers.items():
        if fields == "_".join(sorted(places, key=places.__getitem__)):
            return read
    reason = "Noise gives no rows that show the order of box, score and class"
    settings.require(reason, *({"fields": fields} for fields in readers))
    settings.assume("fields", "whichever order fits a frame, as when it was stored; set `fields`")
    return partial(read_in_any_order, list(readers.values()))


def _are_detections(records: Records) -> bool:
    ids = np.where(records.class_ids == -1, 0, records.class_ids)  # padding, as are scores of -1
    scores = np.where(records.scores == -1, 0, records.scores)
    return bool(are_scores(scores) and are_class_ids(ids) and np.isfinite(records.boxes).all())


def _build(readers: Readers, family: str, outputs: ModelOutputs, settings: Settings) -> Detector:
    names = " ".join(tensor.name for tensor in outputs.source_tensors)
    is_tensorflow = bool(_TENSORFLOW.search(names))
    read, size = _settle_fields(readers, outputs, settings), outputs.input_size
    records = read(outputs.sample)
    # Some exports only pick each cell's best class, and leave NMS to the host.
    is_each_cell = follow_cells(records.boxes[:, :2], size).all() if len(records.boxes) else False
    box_format = settings.config.box_format or (
        box_format_of(records.boxes, size)
        if is_each_cell
        else _box_format(read, records, names, outputs, settings)
    )
    classes = _class_count(records, is_tensorflow, outputs, settings)
    head = RecordsHead(read, family, classes, box_format, size)
    if is_each_cell:
        head.suppression = "needed"
    if "batchno_classid" in names and "bgr" in outputs.spec.inputs[0].name.lower():
        head.preprocess_defaults = CONVENTIONS["pinto"]
    elif is_tensorflow:
        head.preprocess_defaults = CONVENTIONS["tensorflow"]
    elif family == "detr":
        head.preprocess_defaults = CONVENTIONS["rtdetr"]
    elif box_format == "yxyx":
        head.preprocess_defaults, head.likeliest_recipe = Config(fit="stretch"), "signed"
    return build_detector(head, FROM_VALUES, settings)


def _box_format(
    read: Reader, records: Records, names: str, outputs: ModelOutputs, settings: Settings
) -> BoxFormat:
    """Values do not show whether x or y comes first, so go by the exporter's output names."""
    if "x1y1" in names or takes_size(outputs.spec.inputs):
        return "xyxy"
    if "y1x1" in names or _TENSORFLOW.search(names):
        return "yxyx"
    boxes = records.boxes[records.scores > 0]
    if len(boxes) and not are_corners(boxes):
        return "xywh"
    # Channels last, as only TensorFlow has them.
    is_channels_last = outputs.spec.inputs[0].source_shape[-1] == 3
    both: list[BoxFormat] = ["xyxy", "yxyx"]
    if is_channels_last and isinstance(read, SeparateOutputs):
        both.reverse()
    reason = "The outputs do not show whether x or y comes first"
    settings.require(reason, *({"box_format": each} for each in both))
    return both[0]


def _class_count(
    records: Records, is_tensorflow: bool, outputs: ModelOutputs, settings: Settings
) -> int:
    """From the graph if it holds the count. Else a noise image's class ids may suggest COCO's."""
    highest, labels = int(records.class_ids.max(initial=0)), settings.config.labels
    if (counted := outputs.ranked_classes()) and counted > highest:
        return counted
    has_slots = any(t.grid and t.grid[2] % (_COCO_SLOTS + 1) == 0 for t in outputs.tensors)
    likely = None
    if is_tensorflow and highest < _COCO_SLOTS and (highest >= len(COCO) or has_slots):
        likely = _COCO_SLOTS
    elif not is_tensorflow and highest == len(COCO) - 1:
        likely = len(COCO)
    if likely and labels and len(labels) <= highest:  # the labels are certainly too few
        return likely
    return hidden_class_count(likely, settings)


FAMILY = Family(match, tasks=("detect",), heads=("boxes", "detr"), settings={"fields": Fields})
