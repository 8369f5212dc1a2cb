"""`Line`: counts the tracks that cross it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from edgerun.core.arrays import Array
from edgerun.errors import InputError
from edgerun.tracking.boundary import (
    MARGIN,
    Anchor,
    Boundary,
    Classes,
    Coordinate,
    Counts,
    Sighting,
    Visit,
)
from edgerun.tracking.events import Event, Reason


@dataclass
class _Passage(Visit):
    # The latest place, in pixels from the line's start. `across` is positive on the side of "in".
    along: float = 0.0
    across: float = 0.0
    side: int = 0  # 1 or -1: the side that it is taken to be on
    was_clear: bool = False  # whether it has ever been well away from the line
    went_through: bool = False  # whether it last changed sides between the ends, not round one


class Line(Boundary[_Passage]):
    """Counts crossings by direction and label, in `counts["in"]` and `counts["out"]`.

    "in" is rightward over a line from top to bottom, and upward over one from left to right.

    >>> door = Line((320, 0), (320, 480))
    >>> for result in model.stream("door.mp4", track=True):
    ...     for event in door.update(result):
    ...         print(event.label, event.direction)

    Args:
        start, end: x and y, in pixels or as percentages such as "50%".
        name: For its events and its tag.
        anchor: The point of a box that has to cross: its "center", or the middle of its "bottom".
        classes: The labels or class ids that it counts. By default, all.
        image_size: The height and width that its pixels refer to; by default the first frame's.
            It scales with a picture of another size.
        counts: Totals to go on from, in the form of its own `counts`.
    """

    kind = "line"
    _visit_type = _Passage

    def __init__(
        self,
        start: Sequence[Coordinate],
        end: Sequence[Coordinate],
        *,
        name: str | None = None,
        anchor: Anchor = "center",
        classes: Classes | None = None,
        image_size: Sequence[int] | None = None,
        counts: Counts | None = None,
    ) -> None:
        super().__init__([start, end], name, anchor, classes, image_size, counts)

    def __str__(self) -> str:
        return f"{self.name}: {self.counts['in'].total()} in, {self.counts['out'].total()} out"

    def _lay_out(self, size: tuple[int, int]) -> None:
        (x1, y1), (x2, y2) = self._pixels(size).tolist()
        self._start: tuple[float, float] = x1, y1
        self._length = math.hypot(x2 - x1, y2 - y1)
        if not self._length:
            raise InputError(f"A line needs two different points, but both are {x1:g}, {y1:g}.")
        self._heading = (x2 - x1) / self._length, (y2 - y1) / self._length

    def _see(self, visit: _Passage, sighting: Sighting) -> Event | None:
        (start_x, start_y), (cos, sin) = self._start, self._heading
        x, y = sighting.x - start_x, sighting.y - start_y
        along, across = x * cos + y * sin, x * sin - y * cos
        if not across:  # on the line is on neither side
            return None
        if across * visit.across < 0:
            share = visit.across / (visit.across - across)
            visit.went_through = 0 <= visit.along + share * (along - visit.along) <= self._length
        visit.along, visit.across = along, across
        visit.side = visit.side or (1 if across > 0 else -1)
        if abs(across) < MARGIN * math.hypot(sighting.width * sin, sighting.height * cos):
            return None
        visit.was_clear = True
        return self._settle(visit)

    def _end(self, visit: _Passage, reason: Reason) -> Event | None:
        """One who vanishes just past the line, as through a door, has crossed it too."""
        return self._settle(visit) if visit.was_clear else None

    def _settle(self, visit: _Passage) -> Event | None:
        if visit.across * visit.side > 0:
            return None
        visit.side = -visit.side
        if not (visit.went_through and self._is_wanted(visit)):
            return None
        return self._count("in" if visit.side > 0 else "out", visit, visit.class_id)

    def _draw(self, picture: Array, points: Array) -> None:
        from edgerun.tracking.drawing import draw_line

        draw_line(picture, points, str(self))
