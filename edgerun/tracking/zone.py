"""`Zone`: who is inside a polygon, and for how long."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.labels import label_of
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
class _Stay(Visit):
    entered: float | None = None  # None while it is outside
    last_inside: float = 0.0
    was_outside: bool = False
    entered_as: int = 0  # it leaves as the same class, so that each label's counts add up


class Zone(Boundary[_Stay]):
    """Counts entries and exits by label, in `counts["in"]` and `counts["out"]`, and times stays.

    >>> queue = Zone([(100, 200), (400, 200), (400, 460), (100, 460)])
    >>> for result in model.stream("shop.mp4", track=True):
    ...     queue.update(result)
    ...     print(len(queue.inside), "waiting for up to", max(queue.inside.values(), default=0))

    Args:
        polygon: Three or more corners in order, each an x and a y, in pixels or as percentages
            such as "50%".
        name: For its events and its tag.
        anchor: The point of a box that has to be inside: its "center", or the middle of its
            "bottom".
        classes: The labels or class ids that it counts. By default, all.
        image_size: The height and width that its pixels refer to; by default the first frame's.
            It scales with a picture of another size.
        counts: Totals to go on from, in the form of its own `counts`.
    """

    kind = "zone"
    _visit_type = _Stay

    def __init__(
        self,
        polygon: Sequence[Sequence[Coordinate]] | Array,
        *,
        name: str | None = None,
        anchor: Anchor = "center",
        classes: Classes | None = None,
        image_size: Sequence[int] | None = None,
        counts: Counts | None = None,
    ) -> None:
        super().__init__(polygon, name, anchor, classes, image_size, counts)

    @property
    def inside(self) -> dict[int, float]:
        """By track id, the seconds for which each has been inside."""
        return {stay.track_id: stay.last_inside - entered for stay, entered in self._stays()}

    @property
    def occupancy(self) -> Counter[str]:
        """How many are inside, by label."""
        return Counter(label_of(stay.entered_as, self._names) for stay, _ in self._stays())

    def to_dict(self) -> dict[str, Any]:
        occupants = [
            {
                "track_id": stay.track_id,
                "label": label_of(stay.entered_as, self._names),
                "dwell": round(stay.last_inside - entered, 3),
            }
            for stay, entered in self._stays()
        ]
        return super().to_dict() | {
            "occupancy": dict(self.occupancy),
            "inside": {str(one["track_id"]): one["dwell"] for one in occupants},
            "occupants": occupants,
        }

    def __str__(self) -> str:
        return f"{self.name}: {len(self._stays())} inside, {self.counts['in'].total()} entered"

    def _lay_out(self, size: tuple[int, int]) -> None:
        self._contour = self._pixels(size).astype(np.float32)
        if len(self._contour) < 3 or np.linalg.matrix_rank(self._contour - self._contour[0]) < 2:
            raise InputError("A zone needs three or more corners that are not all in one line.")

    def _stays(self) -> list[tuple[_Stay, float]]:
        visits = list(self._visits.values())  # a copy, since another thread may be updating
        return [(stay, entered) for stay in visits if (entered := stay.entered) is not None]

    def _see(self, visit: _Stay, sighting: Sighting) -> Event | None:
        import cv2

        depth = cv2.pointPolygonTest(self._contour, sighting[:2], measureDist=True)
        visit.was_outside |= depth < 0
        if depth < -MARGIN * min(sighting.width, sighting.height):
            return self._end(visit, "moved")
        if depth >= 0 or visit.entered is not None:
            visit.last_inside = visit.last_seen
        if depth < 0 or visit.entered is not None or not self._is_wanted(visit):
            return None
        visit.entered_as, visit.entered = visit.class_id, visit.last_seen
        return self._count("in", visit, visit.entered_as, self._reason_for_entry(visit))

    def _reason_for_entry(self, visit: _Stay) -> Reason:
        if visit.was_outside:
            return "moved"
        # Whoever was there from the start may go unseen for a while, like anyone else.
        is_early = visit.first_seen - self._started <= self._tracked.lost_after
        return "started" if is_early else "appeared"

    def _end(self, visit: _Stay, reason: Reason) -> Event | None:
        if visit.entered is None:
            return None
        dwell, visit.entered = visit.last_inside - visit.entered, None
        return self._count("out", visit, visit.entered_as, reason, dwell)

    def _draw(self, picture: Array, points: Array) -> None:
        from edgerun.tracking.drawing import draw_zone

        draw_zone(picture, points, str(self))
