"""Finished detections, however an export spreads them over its outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import BoxFormat, Config
from edgerun.core.options import Options
from edgerun.decode.detector import NO_PROBABILITY
from edgerun.decode.head import Head, Suppression, as_corners, class_mask, corners_of
from edgerun.decode.samples import SPECK_PIXELS, are_class_ids, are_corners
from edgerun.errors import DecoderError, ModelError

Fields = Literal["box_score_class", "box_class_score", "class_score_box"]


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


@dataclass(frozen=True)
class SeparateOutputs:
    """The index of each output. With no `scores`, they are the boxes' fifth column."""

    boxes: int
    scores: int | None
    class_ids: int
    count: int | None = None  # of the rows that are no padding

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
