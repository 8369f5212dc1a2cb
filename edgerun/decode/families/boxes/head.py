"""Finished detections, however an export spreads them over its outputs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import BoxFormat
from edgerun.core.options import Options
from edgerun.decode.detector import NO_PROBABILITY
from edgerun.decode.head import Head, Suppression, as_corners, class_mask, corners_of
from edgerun.decode.samples import SPECK_PIXELS, are_class_ids, are_corners
from edgerun.errors import DecoderError, ModelError


class Records(NamedTuple):
    boxes: Array
    scores: Array
    class_ids: Array


Reader = Callable[[Sequence[Array]], list[Records]]  # each order that the fields may have


@dataclass(frozen=True)
class SeparateOutputs:
    """The index of each output. With no `scores`, they are the boxes' fifth column."""

    boxes: int
    scores: int | None
    class_ids: int
    count: int | None = None  # of the rows that are no padding

    def __call__(self, outputs: Sequence[Array]) -> list[Records]:
        boxes = outputs[self.boxes].reshape(-1, outputs[self.boxes].shape[-1])
        scores = boxes[:, 4] if self.scores is None else outputs[self.scores].ravel()
        rows = len(boxes) if self.count is None else int(np.nan_to_num(outputs[self.count].item()))
        used = slice(max(rows, 0))
        records = Records(boxes[used, :4], scores[used], outputs[self.class_ids].ravel()[used])
        if self.scores is None:
            return [records]
        return [records, Records(records.boxes, records.class_ids, records.scores)]


def rows_of_six(outputs: Sequence[Array]) -> list[Records]:
    return _orders(outputs[0].reshape(-1, 6))


def rows_of_seven(outputs: Sequence[Array]) -> list[Records]:
    """The frame's number comes first. Only fractions can tie, and those are usually Caffe's."""
    rows = outputs[0].reshape(-1, 7)
    *others, caffe = _orders(rows[rows[:, 0] == 0, 1:])  # Caffe's SSD ends its list with frame -1
    return [caffe, *others]


def _orders(rows: Array) -> list[Records]:
    return [
        Records(rows[:, :4], rows[:, 4], rows[:, 5]),
        Records(rows[:, :4], rows[:, 5], rows[:, 4]),  # YOLOv7
        Records(rows[:, 2:], rows[:, 1], rows[:, 0]),  # Caffe and Paddle
    ]


def likeliest(readings: Sequence[Records]) -> Records | None:
    """None if no reading has whole numbers for classes and scores from 0 to 1."""
    orders = _likeliest_orders(readings)
    return readings[orders[0]] if orders else None


def _likeliest_orders(readings: Sequence[Records]) -> list[int]:
    """Many models give no row for noise, so the frames have to show the order."""
    signs = {order: _signs(records) for order, records in enumerate(readings) if _fits(records)}
    return [order for order in signs if signs[order] == max(signs.values())]


def _fits(records: Records) -> bool:
    is_used = (records.scores > 0) & (records.class_ids >= 0)  # neither padding nor NaN
    is_in_range = records.scores[is_used].max(initial=0) < NO_PROBABILITY
    return is_in_range and are_class_ids(np.nan_to_num(np.abs(records.class_ids)))


def _signs(records: Records) -> tuple[bool, bool, bool]:
    """Of a right reading, the strongest first."""
    is_used = records.scores > 0
    boxes = records.boxes[is_used]
    has_one_unit = np.equal(*(boxes[:, 2:] >= SPECK_PIXELS).T).all()
    return are_corners(boxes), not are_class_ids(records.scores[is_used]), bool(has_one_unit)


class RecordsHead(Head):
    """Boxes may be in pixels or in fractions of the input, which each frame shows."""

    reads_codes = False
    suppression: Suppression = "not needed"
    settings = ("box_format",)
    rows = 300

    def __init__(
        self, read: Reader, family: str, classes: int, box_format: BoxFormat, size: tuple[int, int]
    ) -> None:
        self._read, self.family, self.classes = read, family, classes
        self._box_format, self._units = box_format, np.tile(size[::-1], 2)
        self._shown_order: int | None = None
        self._has_warned = False

    def __str__(self) -> str:
        return f"boxes that the graph has chosen, as {self._box_format}"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        boxes, scores, class_ids = self._choose(self._read(buffers))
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

    def _choose(self, readings: Sequence[Records]) -> Records:
        """In fractions, a box at the edge has a 0 or a 1 that can pass for a class."""
        if not (orders := _likeliest_orders(readings)):
            raise DecoderError(
                "The model's rows are not a box, a score from 0 to 1 and a class number, in any "
                'order that edgerun knows. Pass decoder=, or set `task` to "tensors".'
            )
        if (shown := self._shown_order) is not None and shown in orders:
            return readings[shown]
        if all(_signs(readings[orders[0]])):  # else it may be a frame of padding alone
            if len(orders) == 1:
                self._shown_order = orders[0]
            elif not self._has_warned:
                self._has_warned = True
                logging.getLogger("edgerun").warning(
                    "This frame's rows fit more than one order of box, score and class, so its "
                    "boxes may be wrong. A frame with an object clear of the edges will settle "
                    "the order; or pass decoder=."
                )
        return readings[orders[0]]
