"""YOLOv5 and v7: at each level, a cell has one block of box, objectness and classes an anchor.

With s the sigmoid of a value: centre = (2s - 0.5 + cell) * stride, size = (2s)^2 * anchor, and
score = objectness * class.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Settings
from edgerun.core.options import Options
from edgerun.core.spec import TensorSpec
from edgerun.decode import kernels
from edgerun.decode.candidates import Head, class_mask
from edgerun.decode.feature_map import FeatureMap, logistic
from edgerun.decode.grids import group_by_stride, sigmoid_is_applied
from edgerun.decode.host_graph import HostGraph
from edgerun.errors import ModelError

_BOX_FIELDS = 5
_DEFAULT_ANCHORS = {
    (8, 16, 32): (
        (10, 13, 16, 30, 33, 23),
        (30, 61, 62, 45, 59, 119),
        (116, 90, 156, 198, 373, 326),
    ),
    (8, 16, 32, 64): (
        (19, 27, 44, 40, 38, 94),
        (96, 68, 86, 152, 180, 137),
        (140, 301, 303, 264, 238, 542),
        (436, 615, 739, 380, 925, 792),
    ),
}


@dataclass(frozen=True)
class Level:
    plane: FeatureMap
    stride: float
    anchors: Floats  # (anchors, 2): width and height in input pixels


class AnchorHead(Head):
    family = "yolov5"

    def __init__(self, levels: Sequence[Level], fields: int, prototypes: FeatureMap | None) -> None:
        assert all(level.plane.channels == len(level.anchors) * fields for level in levels)
        self.levels, self.fields, self.prototypes = levels, fields, prototypes
        self._scored = fields - (prototypes.channels if prototypes else 0)
        self.classes, self.task = self._scored - _BOX_FIELDS, "segment" if prototypes else "detect"
        sizes = (len(level.anchors) * level.plane.size for level in levels)
        *self._first_rows, self.rows = itertools.accumulate(sizes, initial=0)

    def __str__(self) -> str:
        strides = ", ".join(f"{level.stride:g}" for level in self.levels)
        anchors = " / ".join(
            " ".join(f"{width:g}x{height:g}" for width, height in level.anchors)
            for level in self.levels
        )
        side = "host" if self.levels[0].plane.curve.sigmoid else "device"
        return (
            f"{self.classes} classes, strides {strides}, anchors {anchors}, sigmoid on the {side}"
        )

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        conf, wanted = options.conf, class_mask(self.classes, options.classes)
        count = 0
        for level, first_row in zip(self.levels, self._first_rows, strict=True):
            plane, start = level.plane, count
            cells = plane.cells(buffers)
            count = kernels.scan.by_objectness(
                cells, plane.curve, plane.gates(conf), 4, (cells, plane.curve, _BOX_FIELDS),
                plane.scratch(len(level.anchors)), self.fields, first_row, conf,
                options.multi_label, wanted, found, count,
            )  # fmt: skip
            kernels.anchors.boxes(
                cells, plane.curve, plane.width, level.stride, level.anchors, self.fields,
                first_row, found[start:count],
            )  # fmt: skip
        return count

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        raw = np.empty((1, self.rows, self.fields), np.float32)
        for level, rows in zip(self.levels, np.split(raw[0], self._first_rows[1:]), strict=True):
            plane, out = level.plane, rows.reshape(len(level.anchors), -1, self.fields)
            cells = plane.cells(buffers)
            kernels.anchors.dense(
                cells, plane.curve, plane.width, level.stride, level.anchors, self._scored, out
            )
        return [raw, self.prototypes.channels_first(buffers)] if self.prototypes else [raw]

    def extras(self, buffers: Sequence[Array], rows: Array) -> Floats:
        values = np.empty((len(rows), self.fields - self._scored), np.float32)
        for level, first in zip(self.levels, self._first_rows, strict=True):
            plane = level.plane
            anchors, cells = np.divmod(rows - first, plane.size)
            chosen = (anchors >= 0) & (anchors < len(level.anchors))
            blocks = plane.tensor.dequantize(plane.cells(buffers)[cells[chosen], : plane.channels])
            blocks = blocks.reshape(len(blocks), len(level.anchors), self.fields)
            values[chosen] = blocks[np.arange(len(blocks)), anchors[chosen], self._scored :]
        return values


def learn_from_graph(tail: HostGraph, input_size: tuple[int, int]) -> AnchorHead | None:
    """Read order, sigmoid state, strides and anchors off the graph's answers to flat probes."""
    if len(tail.ports[0].shape) != 3 or not all(tensor.grid for tensor in tail.tensors):
        return None
    _, at = group_by_stride(tail.tensors, input_size) if len(tail.ports) > 1 else (None, None)
    prototypes = None if at is None else FeatureMap(at, tail.tensors[at])
    _, rows, fields = tail.ports[0].fixed_shape
    planes = [FeatureMap(index, tail.tensors[index]) for index in tail.graph_inputs if index != at]
    other_fields = _BOX_FIELDS + (prototypes.channels if prototypes else 0)
    if fields <= other_fields or any(plane.channels % fields for plane in planes):
        return None
    if rows != sum(plane.size * plane.channels // fields for plane in planes):
        return None

    def probe(values: Array) -> Array:
        value_of = {plane.index: value for plane, value in zip(planes, values, strict=True)}
        shapes = zip(
            tail.graph_shapes, [value_of.get(i, 0) for i in tail.graph_inputs], strict=True
        )
        output: Array = tail.graph.run([np.full(s, value, np.float32) for s, value in shapes])[0][0]
        return output

    # With every sigmoid at a half, a box is its anchor, centred half a stride into its cell.
    halves = probe(np.zeros(len(planes)))
    sigmoid = bool(halves[0, 4] > 0.25)
    if not sigmoid:
        halves = probe(np.full(len(planes), 0.5))
    marks: Array = np.linspace(0.1, 0.9, len(planes))
    marked = probe(marks)[:, 4]
    marks = logistic(marks) if sigmoid else marks

    levels: list[Level] = []
    row = 0
    while row < rows:
        plane = planes[int(np.abs(marks - marked[row]).argmin())]
        end = row + plane.size * plane.channels // fields
        if end > rows:
            return None
        plane = FeatureMap(plane.index, plane.tensor, sigmoid=sigmoid)
        anchors = halves[row : end : plane.size, 2:4].copy()
        levels.append(Level(plane, 2 * float(halves[row, 0]), anchors))
        row = end
    return AnchorHead(levels, fields, prototypes)


def read_from_shapes(
    tensors: Sequence[TensorSpec], input_size: tuple[int, int], settings: Settings
) -> AnchorHead | None:
    """For raw heads with no graph behind them, where the anchors are given or assumed."""
    groups, at = group_by_stride(tensors, input_size)
    planes = {stride: FeatureMap(group[0], tensors[group[0]]) for stride, group in groups.items()}
    channels = {plane.channels for plane in planes.values()}
    if len(channels) != 1 or any(len(group) > 1 for group in groups.values()):
        return None
    prototypes = None if at is None else FeatureMap(at, tensors[at])
    strides, count = tuple(groups), channels.pop()
    other_fields = _BOX_FIELDS + (prototypes.channels if prototypes else 0)
    anchors = settings.config.anchors or _DEFAULT_ANCHORS.get(strides)
    if anchors is None:
        return None
    per_cell = len(anchors[0]) // 2 if anchors else 0
    fits = per_cell and count % per_cell == 0 and count // per_cell > other_fields
    if not fits or [len(level) for level in anchors] != [2 * per_cell] * len(strides):
        if settings.config.anchors is None:
            return None
        raise ModelError(
            f"The anchors from {settings.origins['anchors']} do not fit {len(strides)} heads of "
            f"{count} channels. Give one list of width, height pairs for each stride of {strides}."
        )
    if settings.config.anchors is None:
        if not prototypes and _are_box_bins(
            planes[strides[0]], count // per_cell - _BOX_FIELDS, settings
        ):
            return None
        settings.assumed["anchors"] = (
            "YOLOv5's defaults, since raw heads do not record theirs; set `anchors` for YOLOv7, "
            "or if training changed them"
        )
    levels = []
    for stride, sizes in zip(strides, anchors, strict=True):
        index = planes[stride].index
        plane = FeatureMap(
            index, tensors[index], sigmoid=not sigmoid_is_applied(tensors[index], settings)
        )
        levels.append(Level(plane, float(stride), np.array(sizes, np.float32).reshape(-1, 2)))
    return AnchorHead(levels, count // per_cell, prototypes)


def _are_box_bins(plane: FeatureMap, classes: int, settings: Settings) -> bool:
    """YOLOv8 cut after its Concat also has one tensor of logits a level: 64 bins, then classes."""
    config, rival = settings.config, plane.channels - 64
    if rival < 1 or config.head or config.sigmoid or plane.tensor.holds_probabilities:
        return False
    named = len(config.labels) if config.labels else 80
    if named - classes not in (0, 1) and named - rival not in (0, 1):
        raise ModelError(
            f"Raw heads of {plane.channels} logits are YOLOv5's with {classes} classes, or "
            f'YOLOv8\'s with {rival}. Set `head` to "yolov5" or "yolov8", or pass labels=.'
        )
    return named - classes not in (0, 1)
