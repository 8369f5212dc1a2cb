"""Detectors with priors, written out row by row from their papers and upstream's rules.

Each takes one anchor's raw values, by role, and gives its class scores, box and keypoints.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tests.support.plain import sigmoid

RETINA = {8: (16, 32), 16: (64, 128), 32: (256, 512)}
LIGHT = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}


@dataclass(frozen=True)
class Twin:
    head: str
    size: tuple  # height and width
    anchors: dict  # stride -> how many a cell has
    widths: tuple  # of each of a level's tensors, for one anchor; scores first
    decode: Callable  # (values, column, row, anchor, stride, size) -> scores, box, keypoints

    def grids(self):
        return [tuple(math.ceil(side / stride) for side in self.size) for stride in self.anchors]

    def rows(self, levels):
        """`levels` has a list of (H, W, anchors * width) for each stride."""
        for (stride, anchors), tensors in zip(self.anchors.items(), levels, strict=True):
            for row, column, anchor in np.ndindex(*tensors[0].shape[:2], anchors):
                values = [t[row, column].reshape(anchors, -1)[anchor] for t in tensors]
                yield self.decode(values, np.array([column, row]), anchor, stride, self.size)


def _softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def _around(centre, size):
    return np.r_[centre - size / 2, centre + size / 2]


def _sides(point, distances):
    return np.r_[point - distances[:2], point + distances[2:]]


def _mean_bins(logits):
    shares = _softmax(logits.reshape(4, -1))
    return shares @ np.arange(shares.shape[1])


def _from_prior(centre, prior, offsets):
    return _around(centre + 0.1 * offsets[:2] * prior, prior * np.exp(0.2 * offsets[2:]))


def _scrfd(values, cell, anchor, stride, size):
    points = (cell + values[2].reshape(5, 2)) * stride if len(values) > 2 else None
    return sigmoid(values[0]), _sides(cell, values[1]) * stride, points


def _retinaface(values, cell, anchor, stride, size, sides=RETINA):
    centre, side = (cell + 0.5) * stride, sides[stride][anchor]
    points = centre + 0.1 * side * values[2].reshape(5, 2) if len(values) > 2 else None
    return _softmax(values[0])[1:], _from_prior(centre, side, values[1]), points


def _lightface(values, cell, anchor, stride, size):
    sides = np.array(size[::-1])
    centre = (cell + 0.5) / np.ceil(sides / stride)
    prior = np.clip(LIGHT[stride][anchor] / sides, 0, 1)
    return _softmax(values[0])[1:], _from_prior(centre, prior, values[1]) * np.tile(sides, 2), None


def _yunet(values, cell, anchor, stride, size):
    score, objectness, box, points = values
    corners = _around(cell + box[:2], np.exp(box[2:])) * stride
    return (
        np.sqrt(sigmoid(score) * sigmoid(objectness)),
        corners,
        (cell + points.reshape(5, 2)) * stride,
    )


def _palm(values, cell, anchor, stride, size):
    centre, pairs = (cell + 0.5) * stride, values[1].reshape(9, 2)
    return sigmoid(values[0]), _around(centre + pairs[0], pairs[1]), centre + pairs[2:]


def _nanodet(values, cell, anchor, stride, size):
    point = cell * stride + (stride - 1) / 2
    return sigmoid(values[0]), _sides(point, _mean_bins(values[1]) * stride), None


def _nanodet_plus(values, cell, anchor, stride, size):
    return sigmoid(values[0][:80]), _sides(cell, _mean_bins(values[0][80:])) * stride, None


def _damoyolo(values, cell, anchor, stride, size):
    return sigmoid(values[0][:80]), _sides(cell, _mean_bins(values[1])) * stride, None


def _ssd(values, cell, anchor, stride, size):
    level = int(math.log2(stride)) - 4
    scale, larger = 0.2 + 0.15 * level, min(0.35 + 0.15 * level, 1)
    if level == 0:
        scale, ratio = ((0.1, 1), (0.2, 2), (0.2, 0.5))[anchor]
    else:
        scale = math.sqrt(scale * larger) if anchor == 5 else scale
        ratio = (1, 2, 0.5, 3, 0.3333, 1)[anchor]
    prior = scale * np.array([math.sqrt(ratio), 1 / math.sqrt(ratio)])
    centre = (cell + 0.5) / math.ceil(size[0] / stride)
    return (
        sigmoid(values[0][1:]),
        _from_prior(centre, prior, values[1][[1, 0, 3, 2]]) * size[0],
        None,
    )


_THREE = {8: 1, 16: 1, 32: 1}
TWINS = {
    "scrfd": Twin("scrfd", (96, 160), {8: 2, 16: 2, 32: 2}, (1, 4, 10), _scrfd),
    "scrfd, no keypoints": Twin("scrfd", (96, 160), {8: 2, 16: 2, 32: 2}, (1, 4), _scrfd),
    "retinaface": Twin("retinaface", (96, 160), {8: 2, 16: 2, 32: 2}, (2, 4, 10), _retinaface),
    "lightface": Twin("lightface", (120, 160), {8: 3, 16: 2, 32: 2, 64: 3}, (2, 4), _lightface),
    "yunet": Twin("yunet", (96, 160), _THREE, (1, 1, 4, 10), _yunet),
    "palm": Twin("palm", (192, 192), {8: 2, 16: 6}, (1, 18), _palm),
    "nanodet": Twin("nanodet", (96, 160), _THREE, (80, 32), _nanodet),
    "nanodet-plus": Twin("nanodet", (128, 192), {**_THREE, 64: 1}, (112,), _nanodet_plus),
    "damoyolo": Twin("damoyolo", (96, 160), _THREE, (81, 68), _damoyolo),
    "ssd": Twin("ssd", (300, 300), {16: 3} | {32 << n: 6 for n in range(5)}, (91, 4), _ssd),
}
RARER_TWINS = {
    "scrfd, five strides": replace(
        TWINS["scrfd"], size=(256, 384), anchors={**_THREE, 64: 1, 128: 1}
    ),
    "retinaface, slim": replace(
        TWINS["retinaface"],
        anchors=TWINS["lightface"].anchors,
        decode=partial(_retinaface, sides=LIGHT),
    ),
    "retinaface, no keypoints": replace(TWINS["retinaface"], widths=(2, 4)),
    "nanodet, 11 bins": replace(TWINS["nanodet"], widths=(80, 44)),
    "damoyolo, 8 bins": replace(TWINS["damoyolo"], widths=(81, 32)),
}
