"""A frame's arithmetic: move the tracks on, weigh each against each box, and correct them.

A track is a Kalman filter with a constant velocity. Its noise is in units of its own size, so x
and y share one covariance of position and speed, and the filter needs no matrices.
"""

import numpy as np

from edgerun.core.arrays import Array
from edgerun.jit import brief_kernel, inline

TRACK = np.dtype(
    [
        *[(name, np.float64) for name in ("x", "y", "width", "height", "speed_x", "speed_y")],
        *[(name, np.float64) for name in ("variance", "covariance", "speed_variance")],
        ("unseen", np.float64),  # seconds since its last box
        ("score", np.float64),  # a running mean
        ("evidence", np.float64),  # the sum of its boxes' scores
        ("misses", np.int64),  # frames since its last box
        ("class_id", np.int64),
        ("id", np.int64),  # -1 until it is confirmed
    ],
    align=True,
)

# Variances, in units of a box's size and of seconds.
_BOX_NOISE = 0.0025
_DRIFT = 0.1
_ACCELERATION = 1.0
_FIRST_SPEED = 25.0

# Models differ in how high they score, so a score is judged against others and not against a
# fixed level. A box that lies mostly within a far better one is likely a second box on one object.
_FAR_WORSE = 2 / 3
_MOSTLY = 0.5
_SCORE_SMOOTHING = 0.1
_CONFIRMING_EVIDENCE = 0.8  # two good boxes, or four poor ones

# IoU:
_LEAST_OVERLAP = 0.2
_SURE_OVERLAP = 0.5  # for a weak box, or one of another class
_SAME_OBJECT = 0.7
_FIRST_REACH = 0.5  # a new track's speed is unknown, so it looks this much of its size farther

# Who gives way when two pairs compete.
_WEAK_WEIGHT = 0.3
_OTHER_CLASS_WEIGHT = 0.5
_TENTATIVE_WEIGHT = 0.1


@inline
def _overlap(track: Array, box: Array, reach: float) -> float:
    """IoU, with both boxes grown on each side by `reach` of the track's size."""
    more_x, more_y = reach * track["width"], reach * track["height"]
    half_x, half_y = track["width"] / 2, track["height"] / 2
    across = min(track["x"] + half_x, box[2]) - max(track["x"] - half_x, box[0]) + 2 * more_x
    down = min(track["y"] + half_y, box[3]) - max(track["y"] - half_y, box[1]) + 2 * more_y
    if not (across > 0 and down > 0):
        return 0.0
    own = (track["width"] + 2 * more_x) * (track["height"] + 2 * more_y)
    other = (box[2] - box[0] + 2 * more_x) * (box[3] - box[1] + 2 * more_y)
    return float(across * down / (own + other - across * down))


@brief_kernel
def advance(tracks: Array, elapsed: float, lost_after: float) -> int:
    """Move the tracks on in time, and close up over those that have ended. Returns their number."""
    count = 0
    for index in range(len(tracks)):
        track = tracks[index]
        track["unseen"] += elapsed
        if track["unseen"] > lost_after or (track["id"] < 0 and track["misses"] > 1):
            continue
        track["x"] += track["speed_x"] * elapsed
        track["y"] += track["speed_y"] * elapsed
        spread, gained = track["speed_variance"] * elapsed, _ACCELERATION * elapsed
        track["variance"] += elapsed * (
            2 * track["covariance"] + spread + _DRIFT + gained * elapsed / 3
        )
        track["covariance"] += spread + gained * elapsed / 2
        track["speed_variance"] += gained
        tracks[count] = track
        count += 1
    return count


@brief_kernel
def find_weak(boxes: Array, scores: Array, class_ids: Array, conf: float, is_weak: Array) -> None:
    """A weak box may carry on a track from the frame before, but not begin or revive one."""
    for row in range(len(boxes)):
        box = boxes[row]
        most = _MOSTLY * (box[2] - box[0]) * (box[3] - box[1])
        is_weak[row] = scores[row] < conf
        for other in range(len(boxes)):
            if is_weak[row]:
                break
            if scores[row] < _FAR_WORSE * scores[other] and class_ids[row] == class_ids[other]:
                across = min(box[2], boxes[other, 2]) - max(box[0], boxes[other, 0])
                down = min(box[3], boxes[other, 3]) - max(box[1], boxes[other, 1])
                is_weak[row] = across > 0 and across * down > most


@brief_kernel
def fill_costs(
    tracks: Array, boxes: Array, scores: Array, class_ids: Array, is_weak: Array, costs: Array
) -> None:
    """`costs[track, row]` becomes negative where the two may be paired; the lower, the better."""
    for index in range(len(tracks)):
        track = tracks[index]
        is_tentative, was_missed = track["id"] < 0, track["misses"] > 0
        reach = _FIRST_REACH if is_tentative and not was_missed else 0.0
        for row in range(len(boxes)):
            if is_weak[row] and (is_tentative or was_missed):
                continue
            overlap = _overlap(track, boxes[row], reach)
            is_other_class = class_ids[row] != track["class_id"]
            if overlap <= (_SURE_OVERLAP if is_weak[row] or is_other_class else _LEAST_OVERLAP):
                continue
            # Where two people overlap, the one in front keeps the higher score.
            weight = scores[row] * max(1 - abs(scores[row] - track["score"]), 0.01)
            weight *= _WEAK_WEIGHT if is_weak[row] else 1.0
            weight *= _OTHER_CLASS_WEIGHT if is_other_class else 1.0
            weight *= _TENTATIVE_WEIGHT if is_tentative else 1.0
            costs[index, row] = -overlap * weight


@inline
def _correct(track: Array, box: Array, score: float, class_id: int) -> None:
    doubt = max(track["score"] / score, 1.0)  # a half-hidden object's box is less exact
    total = track["variance"] + _BOX_NOISE * doubt * doubt
    gain, speed_gain = track["variance"] / total, track["covariance"] / total
    off_x, off_y = (box[0] + box[2]) / 2 - track["x"], (box[1] + box[3]) / 2 - track["y"]
    track["x"] += gain * off_x
    track["y"] += gain * off_y
    track["speed_x"] += speed_gain * off_x
    track["speed_y"] += speed_gain * off_y
    track["width"] += gain * (box[2] - box[0] - track["width"])
    track["height"] += gain * (box[3] - box[1] - track["height"])
    track["speed_variance"] -= speed_gain * track["covariance"]
    track["covariance"] *= 1 - gain
    track["variance"] *= 1 - gain
    track["unseen"], track["misses"] = 0.0, 0
    if score >= track["score"]:  # a poor look at it does not change what it is
        track["class_id"] = class_id
    track["score"] += _SCORE_SMOOTHING * (score - track["score"])
    track["evidence"] += score


@inline
def _begin(track: Array, box: Array, score: float, class_id: int) -> None:
    track["x"], track["y"] = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    track["width"], track["height"] = box[2] - box[0], box[3] - box[1]
    track["speed_x"] = track["speed_y"] = track["covariance"] = track["unseen"] = 0.0
    track["variance"], track["speed_variance"] = _BOX_NOISE, _FIRST_SPEED
    track["score"] = track["evidence"] = score
    track["misses"], track["class_id"], track["id"] = 0, class_id, -1


@inline
def _is_followed(tracks: Array, box: Array) -> bool:
    """Whether a track has this object already, as when a van is both a car and a truck."""
    for index in range(len(tracks)):
        if tracks[index]["misses"] == 0 and _overlap(tracks[index], box, 0.0) > _SAME_OBJECT:
            return True
    return False


@brief_kernel
def apply_pairs(
    tracks: Array,
    count: int,
    boxes: Array,
    scores: Array,
    class_ids: Array,
    is_weak: Array,
    costs: Array,
    track_of_row: Array,
    next_id: int,
    ids: Array,
) -> tuple[int, int]:
    """Correct the paired tracks, begin new ones after the first `count`, and fill in `ids`.

    Returns the new count and the next free id.
    """
    for index in range(count):
        tracks[index]["misses"] += 1
    for row in range(len(boxes)):
        ids[row] = -1
        if costs[track_of_row[row], row] < 0:
            track = tracks[track_of_row[row]]
            _correct(track, boxes[row], scores[row], class_ids[row])
            if track["id"] < 0 and track["evidence"] >= _CONFIRMING_EVIDENCE:
                track["id"] = next_id
                next_id += 1
            ids[row] = track["id"]
    for row in range(len(boxes)):
        is_free = costs[track_of_row[row], row] >= 0 and not is_weak[row]
        if is_free and count < len(tracks) and not _is_followed(tracks[:count], boxes[row]):
            _begin(tracks[count], boxes[row], scores[row], class_ids[row])
            count += 1
    return count, next_id
