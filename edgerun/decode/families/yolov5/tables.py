"""This family's exports as one table, with a row for each anchor of each cell."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import Config, Settings
from edgerun.core.labels import COCO
from edgerun.core.options import Options
from edgerun.decode import kernels
from edgerun.decode.checking import on_the_codes
from edgerun.decode.detector import Detector, build_detector
from edgerun.decode.families.yolov5.blocks import Block, BlockHead, Field, RowsOfGrid
from edgerun.decode.families.yolov5.head import BOX_FIELDS
from edgerun.decode.families.yolov5.layouts import guesses_for_graph
from edgerun.decode.families.yolov5.rules import FACE_POINTS, RULES, YOLOV5, YOLOV5_FACE
from edgerun.decode.family import Candidate, Evidence, class_count_evidence
from edgerun.decode.grids import grid_at, stride_runs
from edgerun.decode.head import class_mask
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.samples import are_fractions, are_scores, spans_input
from edgerun.decode.tables import FROM_VALUES, Table, TableHead, dense_rows, find_table

_FACE_SCORE = BOX_FIELDS + YOLOV5_FACE.points


class FaceRows(TableHead):
    """Each row has a box, objectness, five keypoints, and only then the class."""

    keypoints = FACE_POINTS
    preprocess_defaults = YOLOV5_FACE.preprocessing

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        table, rows, conf = self._map, self._map.cells(buffers), options.conf
        count = kernels.scan.by_objectness(
            rows, table.curve, table.gates(conf), 4, (rows, table.curve, _FACE_SCORE),
            table.scratch(), 0, 0, conf, options.multi_label,
            class_mask(self.classes, options.classes), found, 0,
        )  # fmt: skip
        self._fill_boxes(rows, found[:count])
        return count


def match_table(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if not (table := find_table(outputs)) or table.sample.shape[1] <= BOX_FIELDS:
        return
    (_, rows, fields), size, sample = table.tensor.shape, outputs.input_size, table.sample
    runs = stride_runs(size)
    counts = {anchors * cells for anchors, cells in itertools.product(range(2, 6), runs)}
    # One row a cell means no anchors, so it is more likely another family's.
    if not ((rows in counts and rows not in runs) or (config.head and rows > fields)):
        return
    rule = RULES[config.head or "yolov5"]
    if _holds_faces(sample, size) and config.head in (None, YOLOV5_FACE.head):
        faces = FaceRows(table, YOLOV5_FACE.head, 1, BOX_FIELDS)
        faces.box_format = config.box_format or "xywh"
        if not config.keypoints or config.head:
            yield faces.candidate(Evidence.VALUES, "YOLOv5-face's")
            return
    if rule.points:
        return
    if head := dense_rows(table, outputs, config, rule.head, has_objectness=True):
        head.preprocess_defaults = rule.preprocessing
        yield head.candidate(Evidence.VALUES, f"{rule.name}'s with {head.classes} classes")
    elif rule is YOLOV5 and are_scores(sample).all() and not are_fractions(sample, size):
        yield from _without_grid(table, outputs, config)


def _holds_faces(sample: Array, size: tuple[int, int]) -> bool:
    if sample.shape[1] != _FACE_SCORE + 1 or not are_scores(sample[:, [4, _FACE_SCORE]]).all():
        return False
    return all(spans_input(sample[:, at:], size) for at in (0, *range(BOX_FIELDS, _FACE_SCORE, 2)))


def _without_grid(table: Table, outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    """The sigmoid has been applied, but neither grid nor anchors, as in YOLOv5-Lite's export."""
    rows, fields = table.sample.shape
    per_cell = len(config.anchors[0]) // 2 if config.anchors else 3
    strides = stride_runs(outputs.input_size).get(rows // max(per_cell, 1), ())
    anchors = config.anchors or YOLOV5.anchors.get(strides, ())
    is_even = [len(level) for level in anchors] == [2 * per_cell] * len(strides)
    if strides and per_cell and is_even and rows % per_cell == 0 and not table.prototypes:
        classes = fields - BOX_FIELDS
        yield Candidate(
            partial(_build_without_grid, table, strides, anchors, outputs),
            class_count_evidence(classes, config, usual=len(COCO)),
            f"YOLOv5's with {classes} classes and no grid applied",
            {"task": "detect", "head": "yolov5"},
        )


def _build_without_grid(
    table: Table,
    strides: Sequence[int],
    anchors: Sequence[Sequence[float]],
    outputs: ModelOutputs,
    settings: Settings,
) -> Detector:
    if settings.config.anchors is None:
        YOLOV5.assume_anchors(anchors, table.tensor.shape[2] - BOX_FIELDS, True, settings)
    blocks, start, fields = [], 0, table.tensor.shape[2]
    for stride, sizes in zip(strides, anchors, strict=True):
        grid = grid_at(stride, outputs.input_size)
        for size in np.array(sizes, np.float32).reshape(-1, 2):
            rows = RowsOfGrid(table.index, table.tensor, start, grid, sigmoid=False)
            blocks.append(Block(stride, size, *(Field(rows, at) for at in (0, 2, 4, BOX_FIELDS))))
            start += math.prod(grid)
    head = BlockHead(YOLOV5, blocks, fields - BOX_FIELDS, None)
    guesses = guesses_for_graph(YOLOV5, anchors, fields, outputs)
    return build_detector(on_the_codes(head, guesses, outputs), FROM_VALUES, settings)
