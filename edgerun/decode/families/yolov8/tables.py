"""This family's exports as one table: a column for each cell, or the best few hundred rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings
from edgerun.core.labels import COCO
from edgerun.core.options import Options
from edgerun.decode.decoder import PlainTensors
from edgerun.decode.detector import Detector
from edgerun.decode.families.yolov8.faces import FACE_HEAD, task_for
from edgerun.decode.families.yolov8.layouts import guesses_for_graph
from edgerun.decode.family import Candidate, Evidence, class_count_evidence
from edgerun.decode.grids import COARSE_STEP, stride_runs, warn_of_coarse_scores
from edgerun.decode.head import Suppression, class_mask
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.samples import (
    MAX_FRACTION,
    are_class_ids,
    are_scores,
    box_format_of,
    ends_in_class_ids,
    follow_cells,
)
from edgerun.decode.tables import (
    DenseRows,
    Table,
    TableHead,
    dense_rows,
    find_cut_table,
    find_table,
    hidden_class_count,
    stated_extras,
)
from edgerun.errors import ModelError

NMS_FREE = ("yolov10", "yolo26")  # they differ only in their box bins, so either name will do
_MAX_TOP_K = 3000


class BestRows(TableHead):
    """What an NMS-free head keeps: in each row a box, its score and its class."""

    suppression: Suppression = "not needed"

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
            kept = found[: len(rows)]
            kept["row"], kept["score"], kept["class_id"] = rows, table[rows, 4], table[rows, 5]
            self._fill_boxes(table, kept)
        return len(rows)


def match_table(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if not (table := find_table(outputs) or find_cut_table(outputs)):
        return
    (_, first, second), runs = table.tensor.shape, stride_runs(outputs.input_size)
    family = "yolov8" if config.head in (None, "yolov6") else str(config.head)
    dense = partial(dense_rows, table, outputs, config, family, has_objectness=False)
    if second in runs and first > 4 and (head := dense(transposed=True)):
        yield from _dense(head, Evidence.VALUES, config)
    elif second == 5 and first in runs and (head := dense()):
        if config.head or class_count_evidence(1, config) > Evidence.SHAPES:
            yield from _dense(head, Evidence.VALUES, config)
    elif second < 6:
        return
    elif first <= _MAX_TOP_K and _is_ranked(table.sample, outputs.input_size):
        yield from _best_rows(table, outputs, config)
    elif (first > _MAX_TOP_K or first in runs) and ends_in_class_ids(table.sample):
        yield from _rows_with_class_ids(table, outputs, config, family)
    elif first in runs and (table.sample[:, 4] == 1).all():
        # A constant column is not a score: YOLOv6 exports YOLOv5's layout, with ones for
        # objectness.
        if head := dense_rows(table, outputs, config, "yolov6", has_objectness=True):
            yield head.candidate(Evidence.VALUES, f"YOLOv6's with {head.classes} classes")
    elif first in runs and (head := dense()):
        # With a row for each cell, field 4 is as likely to be objectness.
        classes = second - 4 - stated_extras(table, config)
        unsure = Evidence.POSSIBLE
        evidence = class_count_evidence(classes, config, usual=len(COCO), otherwise=unsure)
        yield from _dense(head, evidence, config)


def match_coarse_table(outputs: ModelOutputs) -> Iterator[Candidate]:
    """A build that quantizes the whole table has lost its scores, and the user should know."""
    if len(outputs.tensors) != 1 or not (span := (tensor := outputs.tensors[0]).real_range):
        return
    sides = sorted(size for size in tensor.unpadded_shape if size > 1)
    runs, step = stride_runs(outputs.input_size), float(np.max(tensor.scale))
    is_table = len(sides) == 2 and sides[0] > 4 and (sides[1] in runs or sides[1] / 3 in runs)
    if (
        is_table
        and not tensor.is_per_channel
        and step > COARSE_STEP
        and span[1] > max(outputs.input_size) / 2
    ):

        def build(settings: Settings) -> PlainTensors:
            warn_of_coarse_scores(tensor.name, step, settings)
            return PlainTensors()

        yield Candidate(build, Evidence.SHAPES, "tensors", {"task": "tensors", "head": None})


def _dense(head: DenseRows, evidence: Evidence, config: Config) -> Iterator[Candidate]:
    if head.family == FACE_HEAD and not head.keypoints:
        return
    head.task = task_for(head.family, head.task, config)
    # Only the NMS-free branch gives corners, so centres mean the branch that needs NMS.
    if head.family in NMS_FREE and head.box_format == "xyxy":
        head.suppression = "not needed"
    yield head.candidate(evidence, f"YOLOv8's with {head.classes} classes")


def _rows_with_class_ids(
    table: Table, outputs: ModelOutputs, config: Config, family: str
) -> Iterator[Candidate]:
    """Every cell's box with its best class, as exports for DeepStream have it."""
    head = BestRows(table, family, 0, 6)
    head.suppression = "not needed" if family in NMS_FREE else "needed"
    head.units = _units(table, outputs)
    head.box_format = box_format_of(table.sample[:, :4], outputs.input_size)
    yield _candidate(head, "a box, a score and a class for each cell", outputs, config)


def _is_ranked(rows: Array, size: tuple[int, int]) -> bool:
    """Whether the scores fall from row to row, and a class follows each."""
    steps = np.diff(rows[:, 4])
    if not ((steps <= 0).all() and are_scores(rows[:, 4]) and are_class_ids(rows[:, 5])):
        return False
    if steps.any() or len(rows) not in stride_runs(size):
        return True
    # Equal scores show no order, so these may be the cells. An NMS that finds nothing gives zeros.
    return not rows.any() or (rows[:, 5].max() > 1 and not follow_cells(rows[:, :2], size).all())


def _best_rows(table: Table, outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    head = BestRows(table, "yolov10" if config.head == "yolov10" else "yolo26", 0, 6)
    head.units = _units(table, outputs)
    if head.infer_task(outputs.sample, config):
        head.box_format = "xywh" if head.task == "obb" else "xyxy"
        yield _candidate(head, "the best rows of an NMS-free YOLO", outputs, config)


def _units(table: Table, outputs: ModelOutputs) -> Floats | None:
    in_fractions = 0 < np.abs(table.sample[:, :4]).max() < MAX_FRACTION
    return np.array(outputs.input_size[::-1], np.float32) if in_fractions else None


def _candidate(
    head: BestRows, description: str, outputs: ModelOutputs, config: Config
) -> Candidate:
    head.box_format = config.box_format or head.box_format
    candidate = head.candidate(Evidence.VALUES, description)
    return replace(candidate, build=partial(_count_classes, head, outputs))


def _count_classes(head: BestRows, outputs: ModelOutputs, settings: Settings) -> Detector:
    counts = {guess.classes for guess in guesses_for_graph(outputs)}
    likely = counts.pop() if len(counts) == 1 else None
    if not likely and outputs.is_stated(settings, "labels"):
        likely = outputs.ranked_classes()
    head.classes = hidden_class_count(likely, settings)
    return head.build(settings)
