"""A frame's arithmetic: move the tracks on, weigh each against each box, and correct them.

A track is a Kalman filter with a constant velocity. Its noise is in units of its own size, so x
and y share one covariance of position and speed, and the filter needs no matrices.
"""

from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.jit import brief_kernel, inline

TRACK = np.dtype(
    [
        *[(name, np.float64) for name in ("x", "y", "width", "height", "speed_x", "speed_y")],
        *[(name, np.float64) for name in ("variance", "covariance", "speed_variance")],
        *[(f"first_{name}", np.float64) for name in ("left", "top", "right", "bottom")],
        *[(f"rest_{name}", np.float64) for name in ("left", "top", "right", "bottom")],
        ("stood", np.float64),  # seconds for which its boxes have matched the one at rest
        *[(name, np.float64) for name in ("seen_x", "seen_y")],  # the centre of its last box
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
# Failing that, a track looks as far as its place is uncertain, which grows with the time between
# frames, up to this much of its size. A new one looks all that way. That is a guess, so it is
# made only for a box that touches no other track.
_MOST_REACH = 1.0

# What has stood still is likely to be there yet when whatever hid it has passed.
_STANDING_SECONDS = 1.0
_STANDING_PATIENCE = 6.0  # times `lost_after`

# A step is ambiguous if a like object lies the opposite way, within this many steps.
_RIVAL_STEPS = 2.0
_LEAST_STEP = 0.25  # of its size; less may be a box's wobble

# Who gives way when two pairs compete.
_WEAK_WEIGHT = 0.3
_OTHER_CLASS_WEIGHT = 0.5
_OVERDUE_WEIGHT = 0.5  # past `lost_after`, a box where it stood may be something that passes by
_TENTATIVE_WEIGHT = 0.1
_LAST_RESORT_WEIGHT = 0.001


@inline
def _area(box: Any) -> float:
    return float((box[2] - box[0]) * (box[3] - box[1]))


@inline
def _shared_area(box: Any, other: Any) -> float:
    across = max(min(box[2], other[2]) - max(box[0], other[0]), 0.0)
    return float(across * max(min(box[3], other[3]) - max(box[1], other[1]), 0.0))


@inline
def _iou(box: Any, other: Any) -> float:
    shared = _shared_area(box, other)
    return shared / (_area(box) + _area(other) - shared) if shared > 0 else 0.0


@inline
def _rest(track: Array) -> Any:
    return track["rest_left"], track["rest_top"], track["rest_right"], track["rest_bottom"]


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


@inline
def _put(track: Array, box: Any) -> None:
    """Place a track on a box, with no speed."""
    track["x"], track["y"] = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    track["width"], track["height"] = box[2] - box[0], box[3] - box[1]
    track["speed_x"] = track["speed_y"] = 0.0


@brief_kernel
def advance(tracks: Array, elapsed: float, lost_after: float) -> int:
    """Move the tracks on in time, and close up over those that have ended. Returns their number."""
    count = 0
    for index in range(len(tracks)):
        track = tracks[index]
        track["unseen"] += elapsed
        patience = lost_after * (_STANDING_PATIENCE if track["stood"] >= _STANDING_SECONDS else 1.0)
        if track["unseen"] > patience or (track["id"] < 0 and track["misses"] > 1):
            continue
        if track["unseen"] > lost_after:  # had it moved on, it would be lost by now
            _put(track, _rest(track))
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


@inline
def _touches_another(tracks: Array, own: int, box: Array) -> bool:
    for index in range(len(tracks)):
        if index != own and _overlap(tracks[index], box, 0.0) > 0:
            return True
    return False


@brief_kernel
def fill_costs(
    tracks: Array,
    boxes: Array,
    scores: Array,
    class_ids: Array,
    is_weak: Array,
    lost_after: float,
    costs: Array,
) -> None:
    """`costs[track, row]` becomes negative where the two may be paired; the lower, the better."""
    for index in range(len(tracks)):
        track = tracks[index]
        is_tentative, was_missed = track["id"] < 0, track["misses"] > 0
        is_hidden = was_missed and track["stood"] >= _STANDING_SECONDS
        reach = _FIRST_REACH if is_tentative and not was_missed else 0.0
        doubt = _MOST_REACH if is_tentative else min(np.sqrt(track["variance"]), _MOST_REACH)
        for row in range(len(boxes)):
            if is_weak[row] and (is_tentative or was_missed):
                continue
            is_other_class = class_ids[row] != track["class_id"]
            must_be_sure = is_weak[row] or is_other_class
            overlap = _overlap(track, boxes[row], reach)
            if is_hidden:
                # Being covered from one side looks like moving, so it may not have moved at all.
                overlap = max(overlap, _iou(_rest(track), boxes[row]))
            is_last_resort = overlap <= _LEAST_OVERLAP and not (was_missed or must_be_sure)
            if is_last_resort:
                overlap = _overlap(track, boxes[row], doubt)
            if overlap <= (_SURE_OVERLAP if must_be_sure else _LEAST_OVERLAP):
                continue
            if is_last_resort and _touches_another(tracks, index, boxes[row]):
                continue
            # Where two people overlap, the one in front keeps the higher score.
            weight = scores[row] * max(1 - abs(scores[row] - track["score"]), 0.01)
            weight *= _WEAK_WEIGHT if is_weak[row] else 1.0
            weight *= _OTHER_CLASS_WEIGHT if is_other_class else 1.0
            weight *= _OVERDUE_WEIGHT if track["unseen"] > lost_after else 1.0
            weight *= _TENTATIVE_WEIGHT if is_tentative else 1.0
            weight *= _LAST_RESORT_WEIGHT if is_last_resort else 1.0
            costs[index, row] = -overlap * weight


@brief_kernel
def count_ambiguous(
    tracks: Array, boxes: Array, class_ids: Array, is_weak: Array, costs: Array, track_of_row: Array
) -> tuple[int, int]:
    """How many paired tracks have moved, and how many of them may as well have gone the other way.

    Evenly spaced items on a belt do that, as a wheel's spokes do in a film.
    """
    moved = ambiguous = 0
    for row in range(len(boxes)):
        if costs[track_of_row[row], row] >= 0 or tracks[track_of_row[row]]["misses"] > 0:
            continue
        track = tracks[track_of_row[row]]
        x, y = _step_to(track, boxes[row])
        if abs(x) <= _LEAST_STEP * track["width"] and abs(y) <= _LEAST_STEP * track["height"]:
            continue
        moved += 1
        for other in range(len(boxes)):
            back_x, back_y = _step_to(track, boxes[other])
            steps = -(back_x * x + back_y * y) / (x * x + y * y)
            if not (0 < steps < _RIVAL_STEPS) or is_weak[other]:
                continue
            # Its own box, moved that many steps backwards, must fit the other.
            box, dx, dy = boxes[row], -(1 + steps) * x, -(1 + steps) * y
            fit = _iou((box[0] + dx, box[1] + dy, box[2] + dx, box[3] + dy), boxes[other])
            if fit > _SAME_OBJECT and class_ids[other] == class_ids[row]:
                ambiguous += 1
                break
    return moved, ambiguous


@inline
def _step_to(track: Array, box: Array) -> tuple[float, float]:
    return (box[0] + box[2]) / 2 - track["seen_x"], (box[1] + box[3]) / 2 - track["seen_y"]


@inline
def _rest_on(track: Array, box: Array) -> None:
    track["rest_left"], track["rest_top"] = box[0], box[1]
    track["rest_right"], track["rest_bottom"] = box[2], box[3]


@inline
def _note_place(track: Array, box: Array) -> None:
    """Time how long it stands still. A box within the one at rest is a half-hidden view of it."""
    track["seen_x"], track["seen_y"] = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    shared = _shared_area(_rest(track), box)
    if shared <= _SAME_OBJECT * _area(box):
        _rest_on(track, box)
        track["stood"] = 0.0
    elif shared > _SAME_OBJECT * _area(_rest(track)) and track["misses"] == 1:
        if track["stood"] < _STANDING_SECONDS <= track["stood"] + track["unseen"]:
            _rest_on(track, box)  # the one before was taken as it came to a halt
        track["stood"] += track["unseen"]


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
    _note_place(track, box)
    track["unseen"], track["misses"] = 0.0, 0
    if score >= track["score"]:  # a poor look at it does not change what it is
        track["class_id"] = class_id
    track["score"] += _SCORE_SMOOTHING * (score - track["score"])
    track["evidence"] += score


@inline
def _begin(track: Array, box: Array, score: float, class_id: int) -> None:
    _put(track, box)
    track["first_left"], track["first_top"] = box[0], box[1]
    track["first_right"], track["first_bottom"] = box[2], box[3]
    _rest_on(track, box)
    track["seen_x"], track["seen_y"] = track["x"], track["y"]
    track["covariance"] = track["unseen"] = track["stood"] = 0.0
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
