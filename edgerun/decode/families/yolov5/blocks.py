"""A head that reads one anchor at a time, so by any `Rule` and wherever the anchor's values lie."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.options import Options
from edgerun.core.spec import TensorSpec
from edgerun.decode import kernels
from edgerun.decode.families.yolov5.rules import FACE_POINTS, Rule
from edgerun.decode.feature_map import Curve, FeatureMap
from edgerun.decode.head import Head, class_mask


class RowsOfGrid(FeatureMap):
    """One anchor's grid within a float tensor that lists several, one after another."""

    def __init__(
        self, index: int, tensor: TensorSpec, start: int, grid: tuple[int, int], *, sigmoid: bool
    ) -> None:
        shape = (1, *grid, tensor.shape[-1])
        super().__init__(
            index, TensorSpec(tensor.name, shape, tensor.dtype, shape), sigmoid=sigmoid
        )
        self._rows = slice(start, start + self.size)

    def cells(self, buffers: Sequence[Array]) -> Array:
        rows = np.ascontiguousarray(buffers[self.index]).reshape(-1, self.channels)
        return rows[self._rows].reshape(self.size, self.channels)  # the kernels' bounds check


class Field(NamedTuple):
    features: FeatureMap
    channel: int  # its first

    def read(self, buffers: Sequence[Array]) -> tuple[Array, Curve, int]:
        return self.features.cells(buffers), self.features.curve, self.channel


@dataclass(frozen=True)
class Block:
    """One anchor of one level."""

    stride: int
    anchor: Floats  # width and height in input pixels
    centre: Field
    size: Field
    objectness: Field
    scores: Field
    points: Field | None = None


class BlockHead(Head):
    """`source_outputs` gives the source model's outputs, which no grid has been applied to."""

    settings = ("anchors", "sigmoid")

    def __init__(
        self,
        rule: Rule,
        blocks: Sequence[Block],
        classes: int,
        source_outputs: Callable[[Sequence[Array]], list[Array]] | None,
    ) -> None:
        self.rule, self.blocks, self.classes, self.family = rule, blocks, classes, rule.head
        self.preprocess_defaults = rule.preprocessing
        self.keypoints = FACE_POINTS if rule.points else None
        self.reads_codes, self._source_outputs = source_outputs is not None, source_outputs or list
        sizes = (block.centre.features.size for block in blocks)
        *self._first_rows, self.rows = itertools.accumulate(sizes, initial=0)
        self._strides = list(dict.fromkeys(block.stride for block in blocks))
        self._reaches = [rule.reach(self._strides, block.stride) for block in blocks]

    def __str__(self) -> str:
        anchors = " ".join("{:g}x{:g}".format(*block.anchor) for block in self.blocks)
        strides = ", ".join(map(str, self._strides))
        return f"{self.classes} classes, strides {strides}, anchors {anchors}"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        conf, wanted = options.conf, class_mask(self.classes, options.classes)
        count = 0
        for block, first_row, reach in zip(
            self.blocks, self._first_rows, self._reaches, strict=True
        ):
            (features, channel), start = block.objectness, count
            count = kernels.scan.by_objectness(
                features.cells(buffers), features.curve, features.gates(conf), channel,
                block.scores.read(buffers), features.scratch(), 0, first_row, conf,
                options.multi_label, wanted, found, count,
            )  # fmt: skip
            kernels.anchors.block_boxes(
                block.centre.read(buffers), block.size.read(buffers), features.width,
                float(block.stride), reach, block.anchor, self.rule.is_squared, first_row,
                found[start:count],
            )  # fmt: skip
        return count

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return self._source_outputs(buffers)

    def extras(self, buffers: Sequence[Array], rows: Array) -> Floats:
        """A keypoint counts in anchor sizes from its cell's corner."""
        points = np.empty((len(rows), self.rule.points // 2, 2), np.float32)
        for block, first_row in zip(self.blocks, self._first_rows, strict=True):
            chosen = (rows >= first_row) & (rows < first_row + block.centre.features.size)
            if block.points and chosen.any():
                (features, channel), cells = block.points, rows[chosen] - first_row
                offsets = features.values(buffers, cells)[:, channel : channel + self.rule.points]
                corners = np.column_stack(np.divmod(cells, features.width)[::-1]) * block.stride
                points[chosen] = (
                    offsets.reshape(len(cells), -1, 2) * block.anchor + corners[:, None]
                )
        return points.reshape(len(rows), self.rule.points)
