"""This family's exports as one table: a column for each cell, or the best few hundred rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import BoxFormat, Config, Settings
from edgerun.core.labels import COCO
from edgerun.core.options import Options
from edgerun.decode.detector import Detector, build_detector
from edgerun.decode.families.yolov8.layouts import guesses_for_graph
from edgerun.decode.family import Candidate, Evidence, class_count_evidence
from edgerun.decode.grids import stride_runs
from edgerun.decode.head import as_corners, class_mask, corners_of
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.tables import (
    FROM_VALUES,
    Table,
    TableHead,
    are_scores,
    dense_rows,
    find_table,
    stated_extras,
)
from edgerun.errors import ModelError

_UNKNOWN_CLASS_COUNT = 1000
_MAX_TOP_K = 3000


class BestRows(TableHead):
    """What an NMS-free head keeps: in each row a box, its score and its class."""

    suppression = "not needed"
    box_format: BoxFormat = "xyxy"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        table = buffers[self._map.index][0]
        rows = np.flatnonzero((table[:, 4] > np.float32(options.conf)) & ~np.isnan(table[:, 5]))
        ids = table[rows, 5].astype(np.intp)
        if len(ids) and not 0 <= ids.min() <= ids.max() < self.classes:
            raise ModelError(
                f"The model found class {ids.max()}, but there are only {self.classes} labels. "
                "Pass labels= with all the names that it was trained with."
            )
        rows = rows[class_mask(self.classes, options.classes)[ids]]
        if len(rows) <= len(found):
            kept, chosen = found[: len(rows)], table[rows]
            kept["row"], kept["score"], kept["class_id"] = rows, chosen[:, 4], chosen[:, 5]
            corners_of(kept)[:] = as_corners(chosen[:, :4], self.box_format)
        return len(rows)


def match_table(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if not (table := find_table(outputs)):
        return
    (_, first, second), runs = table.tensor.shape, stride_runs(outputs.input_size)
    dense = partial(dense_rows, table, outputs, config, "yolov8", has_objectness=False)
    if second in runs and first > 4 and (head := dense(transposed=True)):
        yield head.candidate(Evidence.SHAPES, f"YOLOv8's with {head.classes} classes")
    elif first in runs and second > 5 and (head := dense()):
        # With a row for each cell, field 4 is as likely to be objectness. A constant is no score.
        if config.head or not (table.sample[:, 4] == 1).all():
            classes = second - 4 - stated_extras(table, config)
            unsure = Evidence.SHAPES if config.head else Evidence.POSSIBLE
            evidence = class_count_evidence(classes, config, usual=len(COCO), otherwise=unsure)
            yield head.candidate(evidence, f"YOLOv8's with {head.classes} classes")
    elif first <= _MAX_TOP_K and second >= 6:
        yield from _best_rows(table, outputs, config)


def _best_rows(table: Table, outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    sample = table.sample
    if not sample.size:
        return
    scores, ids = sample[:, 4], sample[:, 5]
    is_ranked = are_scores(sample[:, 4:5]).all() and (np.diff(scores) <= 0).all()
    in_fractions = 0 < np.abs(sample[:, :4]).max() < 2
    if in_fractions or not (is_ranked and (ids == np.abs(ids.round())).all()):
        return
    head = BestRows(table, "yolov10" if config.head == "yolov10" else "yolo26", 0, 6)
    if head.infer_task(outputs.sample, config):
        head.box_format = config.box_format or ("xywh" if head.task == "obb" else "xyxy")
        candidate = head.candidate(Evidence.SHAPES, "the best rows of an NMS-free YOLO")
        yield replace(candidate, build=partial(_count_classes, head, outputs))


def _count_classes(head: BestRows, outputs: ModelOutputs, settings: Settings) -> Detector:
    if labels := settings.config.labels:
        head.classes = len(labels)
    elif len(counts := {guess.classes for guess in guesses_for_graph(outputs)}) == 1:
        head.classes = counts.pop()
    else:
        head.classes = _UNKNOWN_CLASS_COUNT
        settings.assumed["classes"] = f"up to {_UNKNOWN_CLASS_COUNT}, as the output hides the count"
    return build_detector(head, FROM_VALUES, settings)
