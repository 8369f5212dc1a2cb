"""Finished detections, however an export spreads them over its outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import BoxFormat
from edgerun.core.options import Options
from edgerun.decode.head import Head, as_corners, class_mask, corners_of
from edgerun.decode.samples import are_class_ids
from edgerun.errors import ModelError

_LARGEST_FRACTION = 2  # no real box lies within two pixels of the picture's corner


class Records(NamedTuple):
    boxes: Array
    scores: Array
    class_ids: Array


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


def rows_of_six(outputs: Sequence[Array]) -> Records:
    rows = outputs[0].reshape(-1, 6)
    return Records(rows[:, :4], rows[:, 4], rows[:, 5])


def rows_of_seven(outputs: Sequence[Array]) -> Records:
    """The frame's number, then box, class and score (YOLOv7), or class, score and box.

    Many give no row for noise, so each frame shows its own order: a box in pixels cannot end in
    a whole number and a fraction.
    """
    rows = outputs[0].reshape(-1, 7)
    rows = rows[rows[:, 0] == 0]  # Caffe's SSD ends its list with frame -1
    in_pixels = rows[:, 3:5].max(initial=0) > _LARGEST_FRACTION
    if in_pixels and rows[:, 6].max() <= 1 and are_class_ids(rows[:, 5]):
        return Records(rows[:, 1:5], rows[:, 6], rows[:, 5])
    return Records(rows[:, 3:], rows[:, 2], rows[:, 1])


class RecordsHead(Head):
    """Boxes may be in pixels or in fractions of the input, which each frame shows."""

    reads_codes = False
    suppression = "not needed"
    settings = ("box_format",)
    rows = 300

    def __init__(
        self, read: Reader, family: str, classes: int, box_format: BoxFormat, size: tuple[int, int]
    ) -> None:
        self._read, self.family, self.classes = read, family, classes
        self._box_format, self._units = box_format, np.tile(size[::-1], 2)

    def __str__(self) -> str:
        return f"boxes that the graph has chosen, as {self._box_format}"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        boxes, scores, class_ids = self._read(buffers)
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
            in_pixels = (corners > _LARGEST_FRACTION).any(1).mean() > 0.5 if len(rows) else True
            corners_of(kept)[:] = corners if in_pixels else corners * self._units
        return len(rows)
