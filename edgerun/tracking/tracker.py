"""`Tracker`: the same id for the same object, from frame to frame."""

import logging
import math
import time
import uuid
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.errors import InputError
from edgerun.results.result import Result, Tracked
from edgerun.tracking.events import Box

LOST_AFTER = 1.5  # seconds
PICTURES_A_SECOND = 30  # for frames that have no times of their own
RATE_TOO_LOW = (
    "The frame rate is too low to tell which way the objects move, so ids and counts may be "
    "wrong. Use more frames a second, until each moves less than a third of the way to the next."
)
WEAK_CONF = 0.1  # the lowest score that helps to keep hold of an object
MAX_BOXES = 2000  # in a frame. Pairing takes memory by the square
MAX_TRACKS = 2 * MAX_BOXES
_FRAMES_OF_GRACE = 2.5  # however slow a source is, its tracks last from one frame to the next
_STALLED_FRAMES = 5  # warn after this many frames in a row with the same time
_JUDGED_STEPS = 50  # the frame rate is too low if most of this many steps are ambiguous


class Tracker:
    """Follows the boxes of one source. `model.stream(source, track=True)` makes its own.

    >>> tracker = Tracker()
    >>> tracked = tracker.update(model.predict(frame, conf=0.1))
    >>> tracked[tracked.track_ids >= 0]

    Args:
        conf: The lowest score that begins a track. Weaker boxes only continue one.
        lost_after: Seconds for which an object may go unseen and keep its id. One that has stood
            still keeps it six times as long.
    """

    def __init__(self, *, conf: float = 0.25, lost_after: float = LOST_AFTER) -> None:
        from edgerun.tracking import kernels

        if not (isinstance(conf, int | float | np.number) and 0 <= conf <= 1):
            raise InputError(f"conf= is a score from 0 to 1, not {conf!r}.")
        if not (isinstance(lost_after, int | float | np.number) and 0 < lost_after < math.inf):
            raise InputError(f"lost_after= is in seconds, above 0, not {lost_after!r}.")
        self._conf = float(np.float32(conf))  # as scores are rounded
        self._lost_after = float(lost_after)
        self._tracks = np.zeros(MAX_TRACKS, kernels.TRACK)
        self._count, self._next_id, self._key = 0, 1, uuid.uuid4().int
        self._source: Any = None
        self._image_size = (0, 0)
        self._seconds, self._interval = math.inf, 0.0
        self._stalled, self._has_warned = 0, False
        self._standing: tuple[int, ...] = ()
        self._moved = self._ambiguous = 0  # steps, since the frame rate was last judged
        self._is_ambiguous = False
        # Compiles the kernels now, so that no frame waits for that.
        self._step(np.zeros((1, 4)), np.full(1, -1.0), np.zeros(1), 0.0, 0.0)

    def update(self, result: Result, seconds: float | None = None) -> Result:
        """The same rows in the same order, with `track_ids`; -1 until a track is confirmed.

        `seconds` is the frame's time on any clock. By default it is the result's own `position`,
        or the time at which its frame was read, or else now.
        """
        if not (isinstance(result, Result) and hasattr(result, "boxes")):
            raise InputError(f"A Tracker takes a result with boxes, not {result!r}.")
        if len(result) > MAX_BOXES:
            raise InputError(
                f"A Tracker takes up to {MAX_BOXES} boxes a frame, not {len(result)}. "
                "Lower max_det."
            )
        now = seconds_of(result, seconds)
        self._source = check_source(self, self._source, result)
        elapsed = now - self._seconds
        self._check_clock(elapsed)
        before, first_new_id = self._ids(), self._next_id
        if elapsed < 0 or result.image_size != self._image_size:  # another scene begins
            self._count, elapsed = 0, 0.0
        lost_after = max(self._lost_after, _FRAMES_OF_GRACE * min(self._interval, elapsed))
        if elapsed > lost_after:  # nobody knows what happened meanwhile
            self._count = 0
        self._seconds, self._interval, self._image_size = now, elapsed, result.image_size
        ids = self._step(result.boxes, result.scores, result.class_ids, elapsed, lost_after)
        ended = tuple(sorted(before - self._ids()))
        news = ended, self._standing, self._first_boxes(first_new_id), self._is_ambiguous
        return result._with_tracks(ids, Tracked(self._key, now, lost_after, *news))

    def _end_all(self) -> tuple[int, ...]:
        """Gives the ids that this ends. None of them is used again."""
        ended, self._count = tuple(sorted(self._ids())), 0
        return ended

    def _ids(self) -> set[int]:
        """Of the confirmed tracks."""
        return set(self._tracks["id"][: self._count].tolist()) - {-1}

    def _first_boxes(self, from_id: int) -> tuple[tuple[int, Box], ...]:
        if from_id == self._next_id:
            return ()
        tracks = self._tracks[: self._count]
        fields = ["id", "first_left", "first_top", "first_right", "first_bottom"]
        return tuple((row[0], row[1:]) for row in tracks[tracks["id"] >= from_id][fields].tolist())

    def _check_rate(self, moved: int, ambiguous: int) -> None:
        self._moved, self._ambiguous = self._moved + moved, self._ambiguous + ambiguous
        if self._moved < _JUDGED_STEPS:
            return
        if 2 * self._ambiguous > self._moved and not self._is_ambiguous:
            self._is_ambiguous = True  # for good, since the counts stay in doubt
            of = "" if self._source is None else f"{self._source}: "
            logging.getLogger("edgerun").warning("%s%s", of, RATE_TOO_LOW)
        self._moved = self._ambiguous = 0

    def _check_clock(self, elapsed: float) -> None:
        self._stalled = 0 if elapsed else self._stalled + 1
        if self._stalled >= _STALLED_FRAMES and not self._has_warned:
            self._has_warned = True
            logging.getLogger("edgerun").warning(
                "A Tracker is given the same time for frame after frame, so it will lose objects "
                "that move. Pass each frame's own seconds, with their fraction."
            )

    def _step(
        self, boxes: Array, scores: Array, class_ids: Array, elapsed: float, lost_after: float
    ) -> Array:
        import lap

        from edgerun.tracking import kernels

        tracks, ids = self._tracks, np.empty(len(boxes), np.int64)
        count = kernels.advance(tracks[: self._count], elapsed, lost_after)
        self._standing = tuple(tracks["id"][:count][tracks["unseen"][:count] > lost_after].tolist())
        rows = (
            np.ascontiguousarray(boxes, np.float32),
            np.ascontiguousarray(scores, np.float32),
            np.ascontiguousarray(class_ids, np.int64),
        )
        is_weak = np.empty(len(boxes), bool)
        kernels.find_weak(*rows, self._conf, is_weak)
        # Square, as the solver wants it. A pair that costs 0 stands for no pair.
        side = max(count, len(boxes), 1)
        costs = np.zeros((side, side))
        kernels.fill_costs(tracks[:count], *rows, is_weak, lost_after, costs)
        _, track_of_row = lap.lapjv(costs, return_cost=False)
        self._check_rate(
            *kernels.count_ambiguous(tracks, rows[0], rows[2], is_weak, costs, track_of_row)
        )
        self._count, self._next_id = kernels.apply_pairs(
            tracks, count, *rows, is_weak, costs, track_of_row, self._next_id, ids
        )
        return ids


def seconds_of(result: Result, given: float | None) -> float:
    """The caller's time, or else the best that the result tells, or else now."""
    if given is not None:
        if not (isinstance(given, int | float | np.number) and math.isfinite(given)):
            raise InputError(f"seconds= is the frame's time as a number, not {given!r}.")
        return float(given)
    if result._tracked is not None:
        return result._tracked.seconds
    if result.position is not None:
        return result.position
    if result.path is not None and result.index is not None:
        return result.index / PICTURES_A_SECOND
    if result._read_at is not None:
        return result._read_at
    return time.monotonic() if result.timestamp is None else result.timestamp


def check_source(owner: object, followed: Any, result: Result) -> Any:
    """The source that `owner` follows from now on. Two sources' ids and times do not mix."""
    if result.source is None:
        return followed
    if followed is not None and result.source != followed:
        raise InputError(
            f"This {type(owner).__name__} follows the source {followed!r}, but the result is from "
            f"{result.source!r}. Make one for each source."
        )
    return result.source
