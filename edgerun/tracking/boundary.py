"""What lines and zones share: a visit for each track in view, counts, and their marks."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, get_args

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.labels import label_of
from edgerun.core.options import class_ids_of
from edgerun.errors import InputError
from edgerun.results.result import Result, Tracked
from edgerun.results.row import to_json_value
from edgerun.tracking.events import Box, Direction, Event, Reason
from edgerun.tracking.tracker import LOST_AFTER, RATE_TOO_LOW, check_source, seconds_of

Anchor = Literal["center", "bottom"]
Point = tuple[float, float]
Coordinate = float | str  # pixels, or a percentage of the picture such as "50%"
Classes = int | str | Iterable[int | str]
Counts = Mapping[Direction, Mapping[str, int]]
MARGIN = 0.25  # of a box's size: how far past a boundary is more than a wobble
MAX_POINTS = 1000
_ROUNDING = 1e-3  # seconds, so that no visit ends while the tracker still has its track
_FARTHEST = 1e6  # pixels
_ANY_SIZE = 1080, 1920  # for percentages, until the picture's size is known


class Sighting(NamedTuple):
    """A track's anchor point, and the size of its box, in the same pixels as the points."""

    x: float
    y: float
    width: float
    height: float


@dataclass
class Visit:
    """What is remembered of a track until it ends."""

    track_id: int
    first_seen: float
    last_seen: float = 0.0
    box: Box | None = None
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

    def __init__(
        self,
        points: Any,
        name: str | None,
        anchor: Anchor,
        classes: Classes | None,
        image_size: Sequence[int] | None,
        counts: Counts | None,
    ) -> None:
        if anchor not in get_args(Anchor):
            raise InputError(f'anchor= is "center" or "bottom", not {anchor!r}.')
        if not (name is None or isinstance(name, str)):
            raise InputError(f"name= is text, not {name!r}.")
        self.name, self.anchor = name or self.kind, anchor
        self.classes = _checked_classes(classes)
        self.counts = _checked_counts(counts or {})
        self.error: str | None = None  # why it cannot count its source's results
        self._image_size: tuple[int, int] | None = None
        self._numbers, self._is_percent = _read_points(points, self.kind)
        self._lay_out(_ANY_SIZE)
        if image_size is not None:
            self.image_size = _checked_size(image_size)
        self._class_ids: Sequence[int] | None = None
        self._started = math.inf  # when the present, unbroken run of frames began
        self._visits: dict[int, _Visit] = {}
        self._source: Any = None
        # Of the latest result:
        self._tracked = Tracked(0, -math.inf, LOST_AFTER)
        self._frame_size: tuple[int, int] | None = None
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
        self._fit(result)
        before, tracked = self._tracked, result._tracked or Tracked(0, now, LOST_AFTER)
        self._tracked, self._names = tracked._replace(seconds=now), result._names
        self._frame = result.index, result.timestamp
        lost_since = now - tracked.lost_after - _ROUNDING
        is_unbroken = tracked.tracker == before.tracker and lost_since <= before.seconds <= now
        if is_unbroken and result.image_size == self._frame_size:
            events = self._end_visits("vanished", lost_since, tracked.standing)
        else:
            events = self.finish()
        self._frame_size, self._started = result.image_size, min(self._started, now)

        scale, first_boxes = _scale(result.image_size, self.image_size), dict(tracked.first_boxes)
        columns = result.track_ids, result.boxes, result.class_ids, result.scores
        for track_id, box, class_id, score in zip(*(c.tolist() for c in columns), strict=True):
            if track_id < 0:
                continue
            if (visit := self._visits.get(track_id)) is None:
                visit = self._visits[track_id] = self._visit_type(track_id, now)
            visit.last_seen = now
            visit.votes[class_id] = visit.votes.get(class_id, 0.0) + score
            # A fast object may cross before its track is confirmed.
            for seen in (first_boxes[track_id], box) if track_id in first_boxes else (box,):
                visit.box = tuple(seen)
                if event := self._see(visit, self._sight(seen, *scale)):
                    events.append(event)
        return events

    def finish(self, *, keep_visible: bool = False) -> list[Event]:
        """End every track now, as when a video is over or a camera has gone. The counts stay.

        `keep_visible` spares those of the latest result, so whoever is in a zone stays in it.
        """
        if keep_visible:
            return self._end_visits("vanished", self._tracked.seconds)
        self._started = math.inf
        return self._end_visits("stopped", math.inf)

    def to_dict(self) -> dict[str, Any]:
        """Its settings and its counts as plain values, ready for JSON."""
        values = {
            "kind": self.kind,
            "name": self.name,
            "source": to_json_value(self._source),
            "points": [list(point) for point in self.points],
            "image_size": self.image_size and list(self.image_size),
            "anchor": self.anchor,
            "classes": self.classes and list(self.classes),
            "error": self.error,
            "warning": RATE_TOO_LOW if self._tracked.is_ambiguous else None,
            **{str(direction): dict(labels) for direction, labels in self.counts.items()},
        }
        return {key: value for key, value in values.items() if value is not None}

    def draw(self, picture: Array) -> Array:
        """Draws it and its counts onto `picture` itself, and returns that.

        The picture may be a larger or smaller copy of the latest result's image.
        """
        is_array = isinstance(picture, np.ndarray) and picture.flags.writeable
        if not (is_array and picture.dtype == np.uint8 and picture.shape[2:] == (3,)):
            raise InputError("draw takes a writable uint8 array of (height, width, 3).")
        canvas = np.ascontiguousarray(picture)  # all that OpenCV draws on
        size = self.image_size or picture.shape[:2]
        self._draw(canvas, self._pixels(size) * _scale(size, picture.shape[:2]))
        if canvas is not picture:
            picture[:] = canvas
        return picture

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The height and width that its pixels refer to. Unless set, it is the first frame's."""
        return self._image_size

    @image_size.setter
    def image_size(self, size: tuple[int, int]) -> None:
        if not _touches_picture(self._pixels(size), *size):
            raise InputError(
                f"The {self.kind} {self.name!r} lies outside the picture, which is {size[1]} wide "
                f"and {size[0]} high. Move it, or give its points as percentages, such as 50%."
            )
        self._lay_out(size)
        self._image_size = size

    @property
    def points(self) -> tuple[tuple[Coordinate, Coordinate], ...]:
        """In pixels of `image_size`. Until that is known, a percentage stays as it was given."""
        if self.image_size:
            return tuple((x, y) for x, y in self._pixels(self.image_size).tolist())
        pairs = zip(self._numbers.ravel().tolist(), self._is_percent.flat, strict=True)
        given = [f"{number:.10g}%" if is_percent else number for number, is_percent in pairs]
        return tuple(zip(given[::2], given[1::2], strict=True))

    @abstractmethod
    def _lay_out(self, size: tuple[int, int]) -> None:
        """Work out its geometry in a picture of this size, or refuse points that make none."""

    @abstractmethod
    def _see(self, visit: _Visit, sighting: Sighting) -> Event | None: ...

    @abstractmethod
    def _end(self, visit: _Visit, reason: Reason) -> Event | None: ...

    @abstractmethod
    def _draw(self, picture: Array, points: Array) -> None: ...

    def _pixels(self, size: Sequence[int]) -> Array:
        return np.where(self._is_percent, self._numbers * size[::-1] / 100, self._numbers)

    def _fit(self, result: Result) -> None:
        """Settle what depends on the source: the picture's size and the classes' ids."""
        try:
            if self.image_size is None:
                self.image_size = result.image_size
            if self.classes and (self._class_ids is None or result._names != self._names):
                self._class_ids = class_ids_of(self.classes, result._names)
        except InputError as error:
            self.error = str(error)
            raise
        self.error = None

    def _sight(self, box: Sequence[float], scale_x: float, scale_y: float) -> Sighting:
        left, top, right, bottom = box
        x, y = (left + right) / 2, bottom if self.anchor == "bottom" else (top + bottom) / 2
        return Sighting(
            x * scale_x, y * scale_y, (right - left) * scale_x, (bottom - top) * scale_y
        )

    def _is_wanted(self, visit: _Visit) -> bool:
        return self._class_ids is None or visit.class_id in self._class_ids

    def _end_visits(
        self, reason: Reason, seen_before: float, spared: Sequence[int] = ()
    ) -> list[Event]:
        unseen = [key for key, visit in self._visits.items() if visit.last_seen < seen_before]
        ended = [self._visits.pop(key) for key in unseen if key not in spared]
        return [event for visit in ended if (event := self._end(visit, reason))]

    def _count(
        self,
        direction: Direction,
        visit: _Visit,
        class_id: int,
        reason: Reason = "moved",
        dwell: float | None = None,
    ) -> Event:
        label = label_of(class_id, self._names)
        when = self._tracked.seconds, dwell, self._source, *self._frame
        what = self.kind, self.name, direction, visit.track_id, class_id, label
        event = Event(*(*what, *when, visit.box, reason))
        if event.is_counted:
            self.counts[direction][event.label] += 1
        return event


def _scale(size: Sequence[int], to: Sequence[int] | None) -> Point:
    """What x and y are multiplied by, from one height and width to another."""
    return (to[1] / size[1], to[0] / size[0]) if to else (1.0, 1.0)


def _touches_picture(points: Array, height: int, width: int) -> bool:
    """Whether an edge passes through the picture, or the edges go all round it."""
    import cv2

    corners = np.floor(points).astype(int).tolist()
    edges = zip(corners, corners[1:] + corners[:1], strict=True)
    if any(cv2.clipLine((0, 0, width, height), *edge)[0] for edge in edges):
        return True
    return cv2.pointPolygonTest(points.astype(np.float32), (0, 0), measureDist=False) > 0


def _read_points(given: Any, kind: str) -> tuple[Array, Array]:
    """The numbers, and which of them are percentages."""
    try:
        values = np.array(given, object)
        is_percent = np.array([isinstance(v, str) and v.endswith("%") for v in values.flat], bool)
        numbers = np.array(
            [float(v.removesuffix("%") if isinstance(v, str) else v) for v in values.flat]
        )
    except (TypeError, ValueError, OverflowError):
        values = numbers = np.empty(0)
    if values.ndim != 2 or values.shape[1] != 2 or not (np.abs(numbers) <= _FARTHEST).all():
        raise InputError(
            f"A {kind}'s points are each an x and a y in pixels, or as percentages such as 50%, "
            f"not {given!r:.200}."
        )
    if len(values) > MAX_POINTS:
        raise InputError(f"A {kind} has at most {MAX_POINTS} points, not {len(values)}.")
    if numbers.any() and numbers.min() >= 0 and numbers.max() <= 1:
        raise InputError(
            f"A {kind}'s points are in pixels, but these are all within 0 to 1. For half of the "
            "picture's width or height, write 50%."
        )
    return numbers.reshape(-1, 2), is_percent.reshape(-1, 2)


def _checked_classes(given: Classes | None) -> tuple[int | str, ...] | None:
    if given is None:
        return None
    each = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not each or not all(isinstance(one, str | int | np.integer) for one in each):
        raise InputError(f"classes= takes labels or class ids, or None for all, not {given!r}.")
    return tuple(one if isinstance(one, str) else int(one) for one in each)


def _checked_size(given: Sequence[int]) -> tuple[int, int]:
    match given:
        case [int(height), int(width)] if 0 < height <= _FARTHEST and 0 < width <= _FARTHEST:
            return height, width
    raise InputError(f"image_size= is a picture's height and width in pixels, not {given!r}.")


def _checked_counts(given: Counts) -> dict[Direction, Counter[str]]:
    try:
        counts = msgspec.convert(
            given, dict[Direction, dict[str, Annotated[int, msgspec.Meta(ge=0)]]]
        )
    except msgspec.ValidationError as error:
        raise InputError(f'counts= is like {{"in": {{"car": 5}}, "out": {{}}}}. {error}') from None
    return {direction: Counter(counts.get(direction)) for direction in get_args(Direction)}
