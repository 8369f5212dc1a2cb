"""YOLOv5 and v7: at each level, a cell has one block of box, objectness and classes an anchor.

With s the sigmoid of a value: centre = (2s - 0.5 + cell) * stride, size = (2s)^2 * anchor, and
score = objectness * class.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.options import Options
from edgerun.decode import kernels
from edgerun.decode.feature_map import FeatureMap
from edgerun.decode.head import Head, class_mask

BOX_FIELDS = 5


@dataclass(frozen=True)
class Level:
    features: FeatureMap
    stride: float
    anchors: Floats  # (anchors, 2): width and height in input pixels


class AnchorHead(Head):
    family = "yolov5"

    def __init__(self, levels: Sequence[Level], fields: int, prototypes: FeatureMap | None) -> None:
        assert all(level.features.channels == len(level.anchors) * fields for level in levels)
        self.levels, self.fields, self.prototypes = levels, fields, prototypes
        self._scored = fields - (prototypes.channels if prototypes else 0)
        self.classes, self.task = self._scored - BOX_FIELDS, "segment" if prototypes else "detect"
        sizes = (len(level.anchors) * level.features.size for level in levels)
        *self._first_rows, self.rows = itertools.accumulate(sizes, initial=0)

    def __str__(self) -> str:
        strides = ", ".join(f"{level.stride:g}" for level in self.levels)
        anchors = " / ".join(
            " ".join(f"{width:g}x{height:g}" for width, height in level.anchors)
            for level in self.levels
        )
        side = "host" if self.levels[0].features.curve.sigmoid else "device"
        return (
            f"{self.classes} classes, strides {strides}, anchors {anchors}, sigmoid on the {side}"
        )

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        conf, wanted = options.conf, class_mask(self.classes, options.classes)
        count = 0
        for level, first_row in zip(self.levels, self._first_rows, strict=True):
            features, start = level.features, count
            cells = features.cells(buffers)
            count = kernels.scan.by_objectness(
                cells, features.curve, features.gates(conf), 4, (cells, features.curve, BOX_FIELDS),
                features.scratch(len(level.anchors)), self.fields, first_row, conf,
                options.multi_label, wanted, found, count,
            )  # fmt: skip
            kernels.anchors.boxes(
                cells, features.curve, features.width, level.stride, level.anchors, self.fields,
                first_row, found[start:count],
            )  # fmt: skip
        return count

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        raw = np.empty((1, self.rows, self.fields), np.float32)
        for level, rows in zip(self.levels, np.split(raw[0], self._first_rows[1:]), strict=True):
            features, out = level.features, rows.reshape(len(level.anchors), -1, self.fields)
            cells = features.cells(buffers)
            kernels.anchors.dense(
                cells,
                features.curve,
                features.width,
                level.stride,
                level.anchors,
                self._scored,
                out,
            )
        return [raw, self.prototypes.channels_first(buffers)] if self.prototypes else [raw]

    def extras(self, buffers: Sequence[Array], rows: Array) -> Floats:
        values = np.empty((len(rows), self.fields - self._scored), np.float32)
        for level, first in zip(self.levels, self._first_rows, strict=True):
            features = level.features
            anchors, cells = np.divmod(rows - first, features.size)
            chosen = (anchors >= 0) & (anchors < len(level.anchors))
            blocks = features.tensor.dequantize(
                features.cells(buffers)[cells[chosen], : features.channels]
            )
            blocks = blocks.reshape(len(blocks), len(level.anchors), self.fields)
            values[chosen] = blocks[np.arange(len(blocks)), anchors[chosen], self._scored :]
        return values
