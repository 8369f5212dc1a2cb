"""Ranking and greedy suppression."""

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.jit import brief_kernel, inline, kernel

ROUND = 32  # survivors are met in whole vectors, since a scalar remainder cost more than they did
_ZERO = np.float32(0)
_LOW_HALF = np.uint64(0xFFFFFFFF)


@brief_kernel
def rank_keys(found: Array, keys: Array) -> None:
    """Keys whose ascending order is best first, and first found among equals.

    Quantized scores tie often, and sorting plain integers is ten times faster than a stable
    argsort. Positive floats order as their bits do.
    """
    for index in range(found.size):
        bits = np.float32(found[index]["score"]).view(np.uint32)
        keys[index] = (_LOW_HALF - np.uint64(bits)) << np.uint64(32) | np.uint64(index)


@brief_kernel
def suppress(
    found: Array, keys: Array, iou: float, agnostic: bool, work: Floats, kept: Array
) -> int:
    """Copy the survivors to `kept` until it is full, and return their count.

    A candidate is held against the survivors only, so the time is bounded by `max_det` times the
    candidates. `work` holds the survivors in six rows, each `ROUND` longer than `kept`.
    """
    count = 0
    for row in range(work.shape[0]):  # a slice's assignment takes far longer to compile
        for other in range(work.shape[1]):
            work[row, other] = -1
    for key in keys:
        if count == kept.size:
            break
        candidate = found[key & _LOW_HALF]
        x1, y1, x2, y2 = candidate["x1"], candidate["y1"], candidate["x2"], candidate["y2"]
        # An inside-out box has no area. With a negative one it would beat boxes anywhere.
        area = max(x2 - x1, _ZERO) * max(y2 - y1, _ZERO)
        group = _ZERO if agnostic else np.float32(candidate["class_id"])
        overlaps = False
        for other in range((count + ROUND - 1) // ROUND * ROUND):
            width = _shared_length(x1, x2, work[0, other], work[2, other])
            shared = width * _shared_length(y1, y2, work[1, other], work[3, other])
            too_close = shared > np.float32(iou) * (area + work[4, other] - shared)
            overlaps |= too_close & (group == work[5, other])
        if not overlaps:
            work[0, count], work[1, count], work[2, count], work[3, count] = x1, y1, x2, y2
            work[4, count], work[5, count] = area, group
            kept[count] = candidate
            count += 1
    return count


@inline
def _shared_length(
    low: np.float32, high: np.float32, start: np.float32, stop: np.float32
) -> np.float32:
    """Plain comparisons are one instruction each, where `min` and `max` also look for NaN."""
    length = (high if high < stop else stop) - (low if low > start else start)
    return length if length > _ZERO else _ZERO


@brief_kernel
def to_columns(
    kept: Array, way_back: Floats, boxes: Floats, scores: Floats, class_ids: Array
) -> None:
    """Boxes go from the input's pixels to the image's, as `Geometry.way_back` says."""
    for index in range(kept.size):
        row = kept[index]
        for corner, value in enumerate((row["x1"], row["y1"], row["x2"], row["y2"])):
            axis = corner % 2
            moved = value * way_back[0, axis] + way_back[1, axis]
            boxes[index, corner] = min(max(moved, way_back[2, axis]), way_back[3, axis])
        scores[index], class_ids[index] = row["score"], row["class_id"]


@brief_kernel
def to_keypoints(points: Floats, way_back: Floats, mapped: Floats) -> None:
    """The same for keypoints. Those that have no confidence get 1."""
    for index in range(points.shape[0]):
        for point in range(points.shape[1]):
            for axis in range(2):
                moved = points[index, point, axis] * way_back[0, axis] + way_back[1, axis]
                mapped[index, point, axis] = min(max(moved, way_back[2, axis]), way_back[3, axis])
            mapped[index, point, 2] = points[index, point, 2] if points.shape[2] > 2 else 1


@kernel
def suppress_rotated(
    found: Array, angles: Floats, keys: Array, iou: float, agnostic: bool, work: Floats, kept: Array
) -> int:
    """As `suppress`, with the overlap that these heads are trained and validated with: each box is
    a Gaussian, and the overlap is one less their Hellinger distance.
    """
    count, limit = 0, -np.log(1 - (1 - iou) ** 2) if 0 < iou < 1 else np.inf if iou <= 0 else -1.0
    for key in keys:
        if count == kept.size:
            break
        candidate, angle = found[key & _LOW_HALF], angles[key & _LOW_HALF]
        x, y = (candidate["x1"] + candidate["x2"]) / 2, (candidate["y1"] + candidate["y2"]) / 2
        along = (candidate["x2"] - candidate["x1"]) ** 2 / 12
        across = (candidate["y2"] - candidate["y1"]) ** 2 / 12
        cos, sin = np.cos(angle), np.sin(angle)
        xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
        xy, spread = (along - across) * cos * sin, np.sqrt(along * across)
        overlaps = False
        for other in range(count):
            if agnostic or candidate["class_id"] == kept[other]["class_id"]:
                dx, dy = x - work[0, other], y - work[1, other]
                a, b, c = xx + work[2, other], yy + work[3, other], xy + work[4, other]
                determinant = a * b - c * c + 1e-7
                distance = (a * dy * dy + b * dx * dx - 2 * c * dx * dy) / (4 * determinant)
                if distance < limit:  # the other term is never negative, and costs a logarithm
                    distance += np.log(determinant / (4 * spread * work[5, other] + 1e-7)) / 2
                    overlaps |= distance < limit
        if not overlaps:
            work[0, count], work[1, count], work[2, count], work[3, count] = x, y, xx, yy
            work[4, count], work[5, count] = xy, spread
            kept[count] = candidate
            count += 1
    return count
