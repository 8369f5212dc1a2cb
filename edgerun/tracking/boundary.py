"""What lines and zones share: a visit for each track in view, counts, and their marks."""

import logging
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, get_args

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.labels import label_of
from edgerun.errors import InputError
from edgerun.results.result import Result, Tracked
from edgerun.results.row import to_json_value
from edgerun.tracking.clock import LOST_AFTER, check_source, seconds_of
from edgerun.tracking.events import Direction, Event

Anchor = Literal["center", "bottom"]
Point = tuple[float, float]
MARGIN = 0.25  # of a box's size: how far past a boundary is more than a wobble
MAX_POINTS = 1000
_ROUNDING = 1e-3  # seconds, so that no visit ends while the tracker still has its track
_FARTHEST = 1e6  # pixels


class Sighting(NamedTuple):
    """A track's anchor point, and the size of its box."""

    x: float
    y: float
    width: float
    height: float


@dataclass
class Visit:
    """What is remembered of a track until it ends."""

    track_id: int
    last_seen: float = 0.0
    votes: dict[int, float] = field(default_factory=dict)  # the sum of the scores, by class

    @property
    def class_id(self) -> int:
        """A model may call one van a car and a truck by turns, so the frames vote."""
        return max(self.votes, key=self.votes.__getitem__)


_Visit = TypeVar("_Visit", bound=Visit)


class Boundary(ABC, Generic[_Visit]):
    """A line or a zone. It follows one source."""

    kind: ClassVar[Literal["line", "zone"]]
    _visit_type: type[_Visit]

    def __init__(self, points: Any, name: str | None, anchor: Anchor) -> None:
        if anchor not in get_args(Anchor):
            raise InputError(f'anchor= is "center" or "bottom", not {anchor!r}.')
        if not (name is None or isinstance(name, str)):
            raise InputError(f"name= is text, not {name!r}.")
        self.points = _checked_points(points, self.kind)
        self.name, self.anchor = name or self.kind, anchor
        self.counts: dict[Direction, Counter[str]] = {"in": Counter(), "out": Counter()}
        self._visits: dict[int, _Visit] = {}
        self._source: Any = None
        # Of the latest result:
        self._tracked = Tracked(0, -math.inf, LOST_AFTER)
        self._image_size: tuple[int, int] | None = None
        self._names: Sequence[str] = ()
        self._frame: tuple[int | None, float | None] = None, None

    def update(self, result: Result, seconds: float | None = None) -> list[Event]:
        """Take a tracked result, add to `counts`, and return what has happened since the last.

        Call it for every frame, empty ones too. `seconds` is by default the tracker's own time.
        """
        if not (isinstance(result, Result) and hasattr(result, "track_ids")):
            raise InputError(
                f"A {self.kind} counts tracks, and {result!r} has no track_ids. Use "
                "model.stream(source, track=True), or pass on what Tracker.update returns."
            )
        now = seconds_of(result, seconds)
        self._source = check_source(self, self._source, result)
        before, tracked = self._tracked, result._tracked or Tracked(0, now, LOST_AFTER)
        self._tracked, self._names = tracked._replace(seconds=now), result._names
        self._frame = result.index, result.timestamp
        is_same_scene = tracked.tracker == before.tracker and now >= before.seconds
        if result.image_size != self._image_size:
            self._image_size, is_same_scene = result.image_size, False
            self._warn_if_outside(*result.image_size)
        lost_since = now - tracked.lost_after - _ROUNDING
        events = self._end_visits(lost_since if is_same_scene else math.inf)

        columns = result.track_ids, result.boxes, result.class_ids, result.scores
        for track_id, box, class_id, score in zip(*(c.tolist() for c in columns), strict=True):
            if track_id < 0:
                continue
            if (visit := self._visits.get(track_id)) is None:
                visit = self._visits[track_id] = self._visit_type(track_id)
            visit.last_seen = now
            visit.votes[class_id] = visit.votes.get(class_id, 0.0) + score
            left, top, right, bottom = box
            y = bottom if self.anchor == "bottom" else (top + bottom) / 2
            if event := self._see(
                visit, Sighting((left + right) / 2, y, right - left, bottom - top)
            ):
                events.append(event)
        return events

    def finish(self, *, keep_visible: bool = False) -> list[Event]:
        """End every track now, as when a video is over or a camera has gone. The counts stay.

        `keep_visible` spares those of the latest result, so whoever is in a zone stays in it.
        """
        return self._end_visits(self._tracked.seconds if keep_visible else math.inf)

    def to_dict(self) -> dict[str, Any]:
        """Its place and its counts as plain values, ready for JSON."""
        source = {} if self._source is None else {"source": to_json_value(self._source)}
        points = [list(point) for point in self.points]
        counts = {str(direction): dict(labels) for direction, labels in self.counts.items()}
        return {"kind": self.kind, "name": self.name, **source, "points": points, **counts}

    def draw(self, picture: Array) -> Array:
        """Draws it and its counts onto `picture` itself, and returns that.

        The picture may be a larger or smaller copy of the latest result's image.
        """
        is_array = isinstance(picture, np.ndarray) and picture.flags.writeable
        if not (is_array and picture.dtype == np.uint8 and picture.shape[2:] == (3,)):
            raise InputError("draw takes a writable uint8 array of (height, width, 3).")
        canvas = np.ascontiguousarray(picture)  # all that OpenCV draws on
        size = self._image_size or picture.shape[:2]
        self._draw(canvas, np.multiply(self.points, np.divide(picture.shape[:2], size)[::-1]))
        if canvas is not picture:
            picture[:] = canvas
        return picture

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    @abstractmethod
    def _see(self, visit: _Visit, sighting: Sighting) -> Event | None: ...

    @abstractmethod
    def _end(self, visit: _Visit) -> Event | None: ...

    @abstractmethod
    def _draw(self, picture: Array, points: Array) -> None: ...

    def _end_visits(self, seen_before: float) -> list[Event]:
        ended = [key for key, visit in self._visits.items() if visit.last_seen < seen_before]
        return [event for key in ended if (event := self._end(self._visits.pop(key)))]

    def _count(
        self, direction: Direction, track_id: int, class_id: int, dwell: float | None = None
    ) -> Event:
        label = label_of(class_id, self._names)
        self.counts[direction][label] += 1
        when = self._tracked.seconds, dwell, self._source, *self._frame
        return Event(self.kind, self.name, direction, track_id, class_id, label, *when)

    def _warn_if_outside(self, height: int, width: int) -> None:
        points = np.array(self.points)
        if (points.min(0) > (width, height)).any() or (points.max(0) < 0).any():
            logging.getLogger("edgerun").warning(
                "The %s %r lies outside the picture, which is %d wide and %d high, so it counts "
                "nothing.", self.kind, self.name, width, height,
            )  # fmt: skip


def _checked_points(given: Any, kind: str) -> tuple[Point, ...]:
    try:
        points = np.array(given, float)
    except (TypeError, ValueError, OverflowError):
        points = np.empty(0)
    if points.ndim != 2 or points.shape[1] != 2 or not (np.abs(points) <= _FARTHEST).all():
        raise InputError(f"A {kind}'s points are each an x and a y in pixels, not {given!r:.200}.")
    if len(points) > MAX_POINTS:
        raise InputError(f"A {kind} has at most {MAX_POINTS} points, not {len(points)}.")
    if points.any() and points.min() >= 0 and points.max() <= 1:
        raise InputError(
            f"A {kind}'s points are in pixels, but these are all within 0 to 1. Multiply them by "
            "the picture's width and height."
        )
    return tuple((x, y) for x, y in points.tolist())
