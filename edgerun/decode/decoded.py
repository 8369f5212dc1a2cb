"""Heads that the network, or its postprocess graph, has already gathered into one float tensor.

Shapes alone leave much open: (1, 56, 8400) is 52 classes, or one class and 17 keypoints. So the
outputs for a sample input have a say: scores lie within 0..1, and coordinates span the picture.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Settings, Task
from edgerun.core.options import Options
from edgerun.core.spec import TensorSpec
from edgerun.decode import kernels
from edgerun.decode.anchor_free import Level, YoloxHead
from edgerun.decode.candidates import Head, class_mask, corners_of
from edgerun.decode.feature_map import FeatureMap, rows_map
from edgerun.decode.grids import grid_at, stride_runs
from edgerun.decode.host_graph import HostGraph
from edgerun.decode.readings import guesses_for_graph
from edgerun.errors import ModelError

_UNKNOWN_CLASS_COUNT = 1000
_MAX_TOP_K = 3000


class _Table(Head):
    """Output `index`, with a row for each box and `first_extra` fields before its extras."""

    def __init__(
        self, index: int, plane: FeatureMap, family: str, classes: int, first_extra: int
    ) -> None:
        self.family, self.classes, self.rows = family, classes, plane.size
        self._index, self._plane, self._first_extra = index, plane, first_extra

    def __str__(self) -> str:
        return f"{self.classes} classes in {self.rows} rows"

    @property
    def extra_fields(self) -> int:
        return self._plane.channels - self._first_extra

    def extras(self, buffers: Sequence[Array], rows: Array) -> Floats:
        table = buffers[self._index][0]
        values: Floats = (table if self._plane.tensor.channels_last else table.T)[rows]
        return values[:, self._first_extra :]


class DenseRows(_Table):
    """Centre x, y, width and height, then objectness unless it is YOLOv8's, then class scores."""

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        plane, conf, several = self._plane, options.conf, options.multi_label
        rows, wanted = plane.cells(buffers), class_mask(self.classes, options.classes)
        curve, gates = plane.curve, plane.gates(conf)
        if self.family == "yolov8":
            count = kernels.scan.by_class(rows, curve, gates, 4, 0, conf, several, wanted, found, 0)
        else:
            count = kernels.scan.by_objectness(
                rows,
                curve,
                gates,
                4,
                (rows, curve, 5),
                plane.scratch(),
                0,
                0,
                conf,
                several,
                wanted,
                found,
                0,
            )
        kernels.anchors.decoded_boxes(rows, found[:count])
        return count


class BestRows(_Table):
    """An NMS-free head's choice: a box, its score and its class."""

    suppression = "not needed"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        table = buffers[self._index][0]
        rows = np.flatnonzero(table[:, 4] > np.float32(options.conf))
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
            first, second = chosen[:, :2], chosen[:, 2:4]
            sized = first - second / 2, first + second / 2
            corners_of(kept)[:] = np.hstack(sized if self.task == "obb" else (first, second))
        return len(rows)


class YoloxRows(YoloxHead):
    """YOLOX's export: its levels' raw rows, one after another in one tensor."""

    def __init__(self, tensor: TensorSpec, strides: Sequence[int], size: tuple[int, int]) -> None:
        shapes = [(1, *grid_at(stride, size), tensor.shape[2]) for stride in strides]
        planes = [FeatureMap(i, TensorSpec("", s, tensor.dtype, s)) for i, s in enumerate(shapes)]
        super().__init__([Level(s, p, p, 5) for s, p in zip(strides, planes, strict=True)])

    def __str__(self) -> str:
        return f"{self.classes} classes in {self.rows} rows"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        return super().find(np.split(buffers[0][0], self._first_rows[1:]), options, found)

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return list(buffers)


def recognise(tail: HostGraph, size: tuple[int, int], settings: Settings) -> Head | None:
    tensors = tail.source_tensors
    tables = [i for i, t in enumerate(tensors) if len(t.shape) == 3 and t.dtype == np.float32]
    grids = [i for i, t in enumerate(tensors) if len(t.shape) == 4 and t.dtype == np.float32]
    if len(tables) != 1 or tail.is_bare:
        return None
    index, tensor = tables[0], tensors[tables[0]]
    # Any other output is mask prototypes, or the raw heads that older exports add.
    prototypes = FeatureMap(grids[0], tensors[grids[0]]) if len(grids) == 1 else None
    runs, (_, first, second) = stride_runs(size), tensor.shape
    counts = {anchors * cells for anchors, cells in itertools.product(range(2, 6), runs)}
    head: _Table | None = None  # on a tiny input, a shape can fit more than one layout
    counts -= runs.keys()  # 8400 rows are one for each cell, and not four for each of 2100
    is_stated = settings.config.head == "yolov5" and first > second
    if (first in counts or is_stated) and second > 5:
        head = _dense(index, tensor, tail.sample[index][0], "yolov5", prototypes, size, settings)
    if not head and second in runs and first > 4:
        head = _dense(index, tensor, tail.sample[index][0].T, "yolov8", prototypes, size, settings)
    if not head and first in runs and second > 5:
        sample = tail.sample[index][0]
        if _spans(sample, size):
            family = _family_of_single_rows(sample, prototypes, settings)
            head = _dense(index, tensor, sample, family, prototypes, size, settings)
        elif index == 0 and _are_scores(sample[:, 4:]).all() and not _are_scores(sample).all():
            return YoloxRows(tensor, runs[first], size)
    if not head and first <= _MAX_TOP_K and second >= 6:
        head = _best_rows(index, tail, size, settings)
    return head and _with_task(head, tail.sample, prototypes, settings)


def _dense(
    index: int,
    tensor: TensorSpec,
    sample: Array,
    family: str,
    prototypes: FeatureMap | None,
    size: tuple[int, int],
    settings: Settings,
) -> _Table | None:
    config, first = settings.config, 4 if family == "yolov8" else 5
    scores = _are_scores(sample[:, first:])
    if prototypes:
        classes = len(scores) - prototypes.channels
    elif config.keypoints or config.task == "obb":
        classes = len(scores) - (math.prod(config.keypoints) if config.keypoints else 1)
    else:
        classes = int(np.append(scores, False).argmin())
    if classes < 1 or not (scores[:classes].all() and _spans(sample, size)):
        return None
    plane = rows_map(index, tensor, transposed=sample.shape != tensor.shape[1:])
    return DenseRows(index, plane, family, classes, first + classes)


def _best_rows(
    index: int, tail: HostGraph, size: tuple[int, int], settings: Settings
) -> _Table | None:
    tensor, sample = tail.source_tensors[index], tail.sample[index][0]
    scores, ids = sample[:, 4], sample[:, 5]
    is_ranked = _are_scores(sample[:, 4:5]).all() and (np.diff(scores) <= 0).all()
    in_fractions = 0 < np.abs(sample[:, :4]).max() < 2
    if in_fractions or not (is_ranked and (ids == np.abs(ids.round())).all()):
        return None
    counts = {head.classes for head in guesses_for_graph(tail, size)}
    if labels := settings.config.labels:
        classes = len(labels)
    elif len(counts) == 1:
        classes = counts.pop()
    else:
        classes = _UNKNOWN_CLASS_COUNT
        settings.assumed["classes"] = f"up to {_UNKNOWN_CLASS_COUNT}, as the output hides the count"
    family = "yolov10" if settings.config.head == "yolov10" else "yolo26"
    return BestRows(index, rows_map(index, tensor), family, classes, 6)


def _with_task(
    head: _Table, sample: Sequence[Array], prototypes: FeatureMap | None, settings: Settings
) -> Head | None:
    """Say what the fields after the scores are, or give up on a head whose extras fit nothing."""
    count = head.extra_fields
    task: Task = (
        "segment" if prototypes else "detect" if not count else "obb" if count == 1 else "pose"
    )
    if prototypes and prototypes.channels != count:
        return None
    if (
        task in ("pose", "obb")
        and head.family in ("yolov5", "yolox")
        and not settings.config.keypoints
    ):
        return None  # forks of these add faces' landmarks or angles, each in its own way
    if task == "pose":
        points = head.extras(sample, np.arange(head.rows))
        values = 3 if count % 3 == 0 and _are_scores(points[:, 2::3]).all() else 2
        head.keypoints = settings.config.keypoints or (count // values, values)
        if head.keypoints[0] * head.keypoints[1] != count:
            return None
    head.task, head.prototypes = task, prototypes
    return head


def _family_of_single_rows(sample: Array, prototypes: FeatureMap | None, settings: Settings) -> str:
    """Decoded YOLOX, YOLOv6 (whose objectness is all ones), or YOLOv8 turned on its side."""
    config = settings.config
    extras = (
        prototypes.channels if prototypes else math.prod(config.keypoints or [config.task == "obb"])
    )
    fields = sample.shape[1] - extras
    classes = len(config.labels) if config.labels else 80
    if config.head:
        return config.head
    if (sample[:, 4] == 1).all():
        return "yolov5"
    if fields - classes in (4, 5):
        return "yolov8" if fields - classes == 4 else "yolox"
    raise ModelError(
        f"An output of {sample.shape} is YOLOX's with {fields - 5} classes, or YOLOv8's with "
        f'{fields - 4}. Set `head` to "yolox" or "yolov8", or pass labels=.'
    )


def _are_scores(columns: Array) -> Array:
    within: Array = (columns.min(0, initial=0) > -0.05) & (columns.max(0, initial=0) < 1.1)
    return within


def _spans(rows: Array, size: tuple[int, int]) -> bool:
    """Whether the centres are in pixels, and not offsets within a cell or fractions."""
    return bool(rows[:, :2].max() > max(size) / 4)
