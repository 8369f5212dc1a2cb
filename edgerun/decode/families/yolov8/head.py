"""Boxes, masks, keypoints and angles from this family's raw heads."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.options import Options
from edgerun.decode import kernels
from edgerun.decode.branches import CellsHead, Level
from edgerun.decode.feature_map import FeatureMap, logistic
from edgerun.decode.head import CANDIDATE, centres_and_sizes, class_mask, corners_of

_PLANTED_A_LEVEL = 16


class SideDistanceHead(CellsHead):
    """A box is four distances from the cell's centre: the mean of `bins` logits, or plain."""

    # Gives the source model's outputs, where they are the raw heads and not the usual table.
    source_outputs: Callable[[Sequence[Array]], list[Array]] | None = None

    def __init__(
        self,
        levels: Sequence[Level],
        task: str,
        *,
        top_k: int | None = None,
        prototypes: FeatureMap | None = None,
        keypoints: tuple[int, int] | None = None,
        angle_in_radians: bool = False,
    ) -> None:
        super().__init__(levels)
        self._extra_count = levels[0].extra.channels if levels[0].extra else 0
        if keypoints and levels[0].first_score:  # one tensor ends in the keypoints
            self._extra_count = keypoints[0] * keypoints[1]
            self.classes -= self._extra_count
        self.task, self.top_k, self.prototypes, self.keypoints = task, top_k, prototypes, keypoints
        self._angle_in_radians = angle_in_radians
        self._bins = (levels[0].first_score or levels[0].boxes.channels) // 4
        self.settings = ("angle",) if task == "obb" else ()
        self.suppression = "not needed" if top_k else "needed"
        self.family = "yolov8" if not top_k else "yolo26" if self._bins == 1 else "yolov10"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        conf, wanted = options.conf, class_mask(self.classes, options.classes)
        multi_label = options.multi_label or self.top_k is not None
        count = 0
        for index, level in enumerate(self.levels):
            features, start = level.scores, count
            count = kernels.scan.by_class(
                features.cells(buffers), features.curve, features.gates(conf), level.first_score,
                self._first_rows[index], conf, multi_label, wanted, found, count,
            )  # fmt: skip
            self._fill_boxes(buffers, index, found[start:count])
        if self.task == "obb":
            self._turn_centres(buffers, found[:count])
        return count

    def extras(self, buffers: Sequence[Array], rows: Array) -> Floats:
        values = np.empty((len(rows), self._extra_count), np.float32)
        for level, chosen, cells in self._by_level(rows):
            if level.extra:
                values[chosen] = level.extra.values(buffers, cells)[:, -self._extra_count :]
        if self.keypoints:
            points, (centres, strides) = values.reshape(-1, *self.keypoints), self._centres(rows)
            # YOLO26 counts from the cell's centre; the others double, and count from its corner.
            gain, shift = (1, 0) if self._bins == 1 else (2, -0.5)
            points[..., :2] = (points[..., :2] * gain + shift) * strides[:, None] + centres[:, None]
            points[..., 2:] = logistic(points[..., 2:])
        elif self.task == "obb" and not self._angle_in_radians:
            values = (values - 0.25) * np.float32(np.pi)
        return values

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        if self.source_outputs:
            return self.source_outputs(buffers)
        found = np.empty(self.rows, CANDIDATE)
        found["row"] = np.arange(self.rows)
        for index, part in enumerate(np.split(found, self._first_rows[1:])):
            self._fill_boxes(buffers, index, part)
        if self.task == "obb":
            self._turn_centres(buffers, found)
        boxes, scores = corners_of(found), self._scores(buffers)
        if self.top_k is None or self.task == "obb":
            boxes = centres_and_sizes(boxes)
        if self.family == "yolov6":  # its export has YOLOv5's layout, with an objectness of one
            raw = np.column_stack([boxes, np.ones(self.rows), scores])
        elif self.top_k is None:
            raw = np.vstack([boxes.T, scores.T, self.extras(buffers, found["row"]).T])
        else:
            rows, ids = _best_pairs(scores, self.top_k)
            raw = np.column_stack([boxes[rows], scores[rows, ids], ids, self.extras(buffers, rows)])
        prototypes = [self.prototypes.channels_first(buffers)] if self.prototypes else []
        return [np.ascontiguousarray(raw[None], np.float32), *prototypes]

    def trials(self, noise: list[Array], random: np.random.Generator) -> Iterator[list[Array]]:
        if not self.top_k:
            yield from super().trials(noise, random)
            return
        # Random scores tie at the top, where a top-k may pick any, so make a few stand out.
        for level in self.levels:
            buffer = noise[level.scores.index][level.scores.tensor.interior]
            scores, codes = buffer[..., level.first_score :], np.iinfo(buffer.dtype)
            places = tuple(random.integers(size, size=_PLANTED_A_LEVEL) for size in scores.shape)
            scores[...] = codes.min
            scores[places] = codes.max - 2 * random.permutation(_PLANTED_A_LEVEL)
        yield noise

    def _fill_boxes(self, buffers: Sequence[Array], index: int, found: Array) -> None:
        boxes, stride = self.levels[index].boxes, float(self.levels[index].stride)
        kernels.distances.side_boxes(
            boxes.cells(buffers), boxes.curve, boxes.decay, self._bins, boxes.width,
            stride, self._first_rows[index], found,
        )  # fmt: skip

    def _turn_centres(self, buffers: Sequence[Array], found: Array) -> None:
        """An oriented box's distances lie along its own axes, so its centre swings round."""
        boxes, angles = corners_of(found), self.extras(buffers, found["row"])[:, 0]
        x, y = (centres_and_sizes(boxes)[:, :2] - self._centres(found["row"])[0]).T
        cos, sin = np.cos(angles), np.sin(angles)
        boxes += np.tile(np.column_stack([x * cos - y * sin - x, x * sin + y * cos - y]), 2)

    def _centres(self, rows: Array) -> tuple[Floats, Floats]:
        """Of these rows' cells, in input pixels, and their strides."""
        centres, strides = (
            np.empty((len(rows), 2), np.float32),
            np.empty((len(rows), 1), np.float32),
        )
        for level, chosen, cells in self._by_level(rows):
            centres[chosen, 1], centres[chosen, 0] = np.divmod(cells, level.boxes.width)
            strides[chosen] = level.stride
        return (centres + 0.5) * strides, strides

    def _by_level(self, rows: Array) -> Iterator[tuple[Level, Array, Array]]:
        """Each level, which of `rows` lie in it, and their cells there."""
        for level, first in zip(self.levels, self._first_rows, strict=True):
            chosen = (rows >= first) & (rows < first + level.boxes.size)
            yield level, chosen, rows[chosen] - first


def _best_pairs(scores: Floats, count: int) -> tuple[Array, Array]:
    """Rows and classes of the highest scores, found as the export does: best rows first."""
    rows = np.argsort(-scores.max(1), kind="stable")[:count]
    pairs = np.argsort(-scores[rows].ravel(), kind="stable")[:count]
    return rows[pairs // scores.shape[1]], pairs % scores.shape[1]
