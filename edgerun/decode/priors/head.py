"""The head of every `PriorNetwork`."""

from bisect import bisect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Role
from edgerun.core.options import Options
from edgerun.decode import kernels
from edgerun.decode.feature_map import FeatureMap
from edgerun.decode.head import Head, class_mask, corners_of
from edgerun.decode.priors.network import Layout, PriorNetwork

SCORE_ROLES = ("scores", "objectness")


@dataclass(frozen=True)
class Branch:
    """One role's channels in one level. `place` is as kernels/priors.py describes it."""

    features: FeatureMap
    place: tuple[int, int, int, int]


class PriorHead(Head):
    """Its rows go by level, cell and anchor, as in the flattened exports.

    Args:
        logits: The outputs whose scores still need their sigmoid or softmax.
        source_outputs: Turns the buffers that it reads into the source model's outputs.
    """

    likeliest_recipe = "imagenet"

    def __init__(
        self,
        network: PriorNetwork,
        layout: Layout,
        priors: Floats,
        logits: Collection[int],
        source_outputs: Callable[[Sequence[Array]], list[Array]] | None,
    ) -> None:
        self.network, self.priors, self.rows = network, priors, len(priors)
        self.family, self.classes = network.family, network.classes
        self.keypoints, self.default_options = network.keypoints, network.options
        self.preprocess_defaults = network.preprocessing
        self.settings = ("sigmoid", "roles", *["anchors"] * network.takes_anchors)
        self.reads_codes, self._source_outputs = source_outputs is not None, source_outputs or list
        self.levels: list[dict[Role, Branch]] = []
        first_row = 0
        for indices in layout.levels:
            level = {}
            for index, fields in zip(indices, network.tensors, strict=True):
                first, width = 0, sum(fields.values())
                for role, count in fields.items():
                    sigmoid = role in SCORE_ROLES and index in logits
                    features = FeatureMap(index, layout.tensors[index], sigmoid=sigmoid)
                    anchors = features.channels // width
                    level[role] = Branch(features, (first_row, anchors, width, first))
                    first += count
            self.levels.append(level)
            first_row += features.size * anchors
        assert first_row == self.rows  # the kernels check no bounds
        self._starts = [level["scores"].place[0] for level in self.levels[1:]]
        self._is_warm = False

    def __str__(self) -> str:
        return f"{self.network}, strides {', '.join(map(str, self.network.strides))}"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        wanted, count = class_mask(self.classes, options.classes), 0
        for level in self.levels:
            start, count = count, self._scan(level, buffers, options, wanted, found, count)
            if count > start or options.conf == 1:  # which is how `warm_up` compiles the kernels
                self._fill_boxes(level["boxes"], buffers, found[start:count])
        if self.network.scoring == "root":
            np.sqrt(found["score"][:count], out=found["score"][:count])
        return count

    def extras(self, buffers: Sequence[Array], rows: Array) -> Floats:
        points = np.empty((len(rows), 2 * self.keypoints[0] if self.keypoints else 0), np.float32)
        if self.keypoints:
            rows = rows.copy()  # contiguous whatever their number, so one kernel serves all frames
            # Most levels hold no survivor. The first call visits all, to compile their kernels.
            used = {bisect(self._starts, row) for row in rows.tolist()}
            for index in used if self._is_warm else range(len(self.levels)):
                self._fill_points(self.levels[index]["keypoints"], buffers, rows, points)
            self._is_warm = True
        return points

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return self._source_outputs(buffers)

    def _scan(
        self,
        level: dict[Role, Branch],
        buffers: Sequence[Array],
        options: Options,
        wanted: Array,
        found: Array,
        count: int,
    ) -> int:
        scores, conf, scoring = level["scores"].features, options.conf, self.network.scoring
        (first_row, anchors, fields, first), cells = level["scores"].place, scores.cells(buffers)
        if scoring == "root":
            objectness, conf = level["objectness"].features, conf * conf
            return kernels.scan.by_objectness(
                objectness.cells(buffers), objectness.curve, objectness.gates(conf), 0,
                (cells, scores.curve, first), objectness.scratch(), 0, first_row, conf,
                options.multi_label, wanted, found, count,
            )  # fmt: skip
        if scoring == "softmax" and scores.curve.sigmoid:
            conf = conf if wanted[0] else 1.0
            return kernels.scan.by_softmax(
                cells, scores.curve, anchors, first_row, conf, found, count
            )
        return kernels.scan.by_anchor(
            cells, scores.curve, scores.gates(conf), first + self.network.first_class, fields,
            anchors, first_row, conf, options.multi_label, wanted, found, count,
        )  # fmt: skip

    def _fill_boxes(self, branch: Branch, buffers: Sequence[Array], found: Array) -> None:
        boxes, coding = branch.features, self.network.coding
        if coding.kind == "sides":
            kernels.priors.side_boxes(
                boxes.cells(buffers), boxes.curve, branch.place, boxes.decay, coding.bins,
                self.priors, found,
            )  # fmt: skip
        elif coding.kind == "offsets":
            kernels.priors.offset_boxes(
                boxes.cells(buffers), boxes.curve, branch.place, coding.variances,
                coding.log_sizes, coding.y_first, self.priors, found,
            )  # fmt: skip
        else:
            corners = np.empty((len(found), 4), np.float32)
            self._fill_points(branch, buffers, found["row"].copy(), corners)
            corners_of(found)[:] = corners

    def _fill_points(
        self, branch: Branch, buffers: Sequence[Array], rows: Array, out: Floats
    ) -> None:
        features, variance = branch.features, self.network.coding.variances[0]
        kernels.priors.points(
            features.cells(buffers), features.curve, branch.place, variance, self.priors, rows, out
        )
