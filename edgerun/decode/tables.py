"""Heads that the network, or its postprocess graph, has already gathered into one float table.

Shapes alone leave much open: (1, 56, 8400) is 52 classes, or one class and 17 keypoints. So the
values for a random input count too: scores lie within 0..1, and coordinates span the picture.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import BoxFormat, Config, Settings
from edgerun.core.labels import labels_for
from edgerun.core.options import Options
from edgerun.core.spec import TensorSpec
from edgerun.decode import kernels
from edgerun.decode.detector import Detector, build_detector
from edgerun.decode.family import Candidate, Evidence
from edgerun.decode.feature_map import FeatureMap, rows_map
from edgerun.decode.grids import COARSE_STEP, stride_runs, warn_of_coarse_scores
from edgerun.decode.head import Head, as_corners, class_mask, corners_of
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.samples import (
    MAX_FRACTION,
    are_fractions,
    are_scores,
    box_format_of,
    ends_in_class_ids,
    follow_cells,
    spans_input,
)

FROM_VALUES = "from the output's shape and its values for noise"
_UNKNOWN_CLASS_COUNT = 1000


@dataclass(frozen=True)
class Table:
    """A model's one output of three axes."""

    index: int
    tensor: TensorSpec
    sample: Array  # for a random input, without the batch axis
    prototypes: FeatureMap | None
    parts: tuple[int, ...] = ()  # the outputs that make it up, where the graph leaves them apart

    def joined(self, buffers: Sequence[Array]) -> Sequence[Array]:
        """`buffers`, with the whole table at its index."""
        if not self.parts:
            return buffers
        whole = np.concatenate([buffers[index] for index in self.parts], 1)
        return [whole if index == self.index else each for index, each in enumerate(buffers)]


def find_table(outputs: ModelOutputs) -> Table | None:
    tensors = outputs.source_tensors
    tables = [i for i, t in enumerate(tensors) if len(t.shape) == 3 and t.dtype == np.float32]
    grids = [i for i, t in enumerate(tensors) if len(t.shape) == 4 and t.dtype == np.float32]
    if len(tables) != 1 or outputs.is_bare:
        return None
    # Any other output is mask prototypes, or the raw heads that older exports add.
    prototypes = FeatureMap(grids[0], tensors[grids[0]]) if len(grids) == 1 else None
    tensor, sample = tensors[tables[0]], outputs.sample[tables[0]]
    if sample.shape != tensor.shape or not np.isfinite(sample).any():
        return None  # an NMS in the graph keeps more or fewer rows for each picture
    return Table(tables[0], tensor, sample[0], prototypes)


def find_cut_table(outputs: ModelOutputs) -> Table | None:
    """A (1, fields, cells) table cut before its last Concat, where scores keep their own scale."""
    tensors, size = outputs.source_tensors, outputs.input_size
    parts = [i for i, t in enumerate(tensors) if len(t.shape) == 3 and t.dtype == np.float32]
    grids = [FeatureMap(i, t) for i, t in enumerate(tensors) if len(t.shape) == 4]
    cells = {tensors[index].shape[2] for index in parts}
    if len(parts) not in (2, 3) or len(grids) > 1 or len(parts) + len(grids) < len(tensors):
        return None
    if len(cells) > 1 or cells.pop() not in stride_runs(size):
        return None

    def place(index: int) -> tuple[int, int]:
        """Boxes, then scores, then masks' coefficients, keypoints or an angle."""
        values = outputs.sample[index][0].T
        if values.shape[1] == 4 and (spans_input(values, size) or are_fractions(values, size)):
            return 0, 0
        return (1 if are_scores(values).all() else 2), -values.shape[1]

    parts.sort(key=place)
    if [place(index)[0] for index in parts[:2]] != [0, 1]:
        return None
    sample = np.concatenate([outputs.sample[index] for index in parts], 1)
    tensor = TensorSpec(tensors[parts[1]].name, sample.shape, sample.dtype, sample.shape)
    return Table(parts[0], tensor, sample[0], next(iter(grids), None), tuple(parts))


class TableHead(Head):
    """A row for each box, with `first_extra` fields before mask coefficients or keypoints."""

    reads_codes = False
    settings = ("box_format",)
    box_format: BoxFormat = "xywh"
    units: Floats | None = None  # the input's width and height, where boxes are fractions of them

    def __init__(
        self, table: Table, family: str, classes: int, first_extra: int, *, transposed: bool = False
    ) -> None:
        self._map = rows_map(table.index, table.tensor, transposed=transposed)
        self.family, self.classes, self.rows = family, classes, self._map.size
        self.prototypes, self._first_extra = table.prototypes, first_extra
        self._joined, self._point_units = table.joined, np.ones(2, np.float32)
        self._step = 0 if table.parts else _coarse_step(table.sample)

    def __str__(self) -> str:
        units = "pixels" if self.units is None else "fractions"
        return f"{self.classes} classes in {self.rows} rows, boxes as {self.box_format} in {units}"

    def extras(self, buffers: Sequence[Array], rows: Array) -> Floats:
        table = self._joined(buffers)[self._map.index][0]
        values: Floats = (table if self._map.tensor.channels_last else table.T)[rows]
        values = values[:, self._first_extra :]
        if self.keypoints:
            points = values[:, : math.prod(self.keypoints)].reshape(len(rows), *self.keypoints)
            points[..., :2] *= self._point_units
            return points.reshape(len(rows), math.prod(self.keypoints))
        return values

    def infer_task(self, sample: Sequence[Array], config: Config) -> bool:
        """Set the task from the fields after the scores. False if they fit none."""
        count = self._map.channels - self._first_extra
        if self.prototypes:
            self.task = "segment"
            return self.prototypes.channels == count
        if count < 2:
            self.task = "obb" if count else "detect"
            return True
        points = self.extras(sample, np.arange(self.rows))
        values = 3 if count % 3 == 0 and are_scores(points[:, 2::3]).all() else 2
        self.task, self.keypoints = "pose", config.keypoints or (count // values, values)
        if self.units is not None and np.abs(points).max() < MAX_FRACTION:
            self._point_units = self.units
        return math.prod(self.keypoints) == count

    def candidate(self, evidence: Evidence, description: str) -> Candidate:
        choice = {"task": self.task, "head": self.family}
        return Candidate(self.build, evidence, description, choice)

    def build(self, settings: Settings) -> Detector:
        if self._step:
            warn_of_coarse_scores(self._map.tensor.name, self._step, settings)
        return build_detector(self, FROM_VALUES, settings)

    def _fill_boxes(self, rows: Array, found: Array) -> None:
        if self.box_format == "xywh":
            kernels.anchors.decoded_boxes(rows, found)
        else:
            corners_of(found)[:] = as_corners(rows[found["row"], :4], self.box_format)
        if self.units is not None:
            corners_of(found)[:] *= np.tile(self.units, 2)


class DenseRows(TableHead):
    """Each row has a box, then objectness if the family has it, then a score for each class."""

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        rows = self._map.cells(self._joined(buffers))
        has_objectness = self._first_extra - self.classes == 5
        count = scan_rows(self._map, rows, self.classes, has_objectness, options, found)
        self._fill_boxes(rows, found[:count])
        return count


def scan_rows(
    table: FeatureMap,
    rows: Array,
    classes: int,
    has_objectness: bool,
    options: Options,
    found: Array,
) -> int:
    """Fill in the score, class and row of each candidate in a table that starts with boxes."""
    conf, several, wanted = options.conf, options.multi_label, class_mask(classes, options.classes)
    curve, gates = table.curve, table.gates(conf)
    if not has_objectness:
        return kernels.scan.by_class(rows, curve, gates, 4, 0, conf, several, wanted, found, 0)
    return kernels.scan.by_objectness(
        rows, curve, gates, 4, (rows, curve, 5), table.scratch(), 0, 0, conf, several, wanted,
        found, 0,
    )  # fmt: skip


def dense_rows(
    table: Table,
    outputs: ModelOutputs,
    config: Config,
    family: str,
    *,
    has_objectness: bool,
    transposed: bool = False,
) -> DenseRows | None:
    """The head that reads the table so, if its sample allows that."""
    sample, first = table.sample.T if transposed else table.sample, 4 + has_objectness
    size, scores = outputs.input_size, are_scores(sample[:, first:])
    if ends_in_class_ids(sample):
        return None
    if in_fractions := are_fractions(sample, size):  # keypoints may then lie in 0..1, as scores do
        scores &= ~follow_cells(sample[:, first:], size)
    if extras := stated_extras(table, config):
        classes = len(scores) - extras
    else:
        classes = int(np.append(scores, False).argmin())
    if classes < 1 or not (scores[:classes].all() and (in_fractions or spans_input(sample, size))):
        return None
    head = DenseRows(table, family, classes, first + classes, transposed=transposed)
    head.units = np.array(size[::-1], np.float32) if in_fractions else None
    head.box_format = config.box_format or box_format_of(sample[:, :4], size)
    if not head.infer_task(outputs.sample, config):
        return None
    # Forks of the networks with objectness add landmarks or angles, each in its own way.
    is_fork = has_objectness and head.task in ("pose", "obb") and not config.keypoints
    return None if is_fork else head


def stated_extras(table: Table, config: Config) -> int:
    """How many fields follow the scores, as far as the prototypes or the settings say."""
    if table.prototypes:
        return table.prototypes.channels
    return math.prod(config.keypoints) if config.keypoints else int(config.task == "obb")


def hidden_class_count(likely: int | None, settings: Settings) -> int:
    """For rows that have a class number, and no score for each class.

    `likely` is the graph's count. Only it can reveal an extra label, which shifts all the names.
    """
    labels = settings.config.labels
    if likely and (not labels or labels_for(labels, likely)):
        return likely
    if not labels:
        text = f"up to {_UNKNOWN_CLASS_COUNT}, as the output hides the count"
        settings.assume("classes", text)
        return _UNKNOWN_CLASS_COUNT
    if likely:
        text = f"{len(labels)}, one for each label, though the model seems to have {likely}"
        settings.assume("classes", f"{text}; check labels=", warn=True)
    elif labels_for(labels, len(labels) - 1) == labels[1:]:
        text = f"class 0 is {labels[0]!r}, as the output hides the count"
        settings.assume("classes", f"{text}; if there is no such class, drop that label", warn=True)
    return len(labels)


def _coarse_step(sample: Array) -> float:
    """The step of a table that was quantized as a whole, if it is too coarse for scores; or 0."""
    values = np.unique(sample[:: len(sample) // 64 + 1])
    if len(values) < 16 or not np.isfinite(values).all():
        return 0
    step = float(np.diff(values).min())
    is_even = step > COARSE_STEP and np.allclose(values / step, np.round(values / step), atol=0.05)
    return step if is_even else 0
