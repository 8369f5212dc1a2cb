"""`Zone`: who is inside a polygon, and for how long."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.labels import label_of
from edgerun.errors import InputError
from edgerun.tracking.boundary import MARGIN, Anchor, Boundary, Sighting, Visit
from edgerun.tracking.events import Event


@dataclass
class _Stay(Visit):
    entered: float | None = None  # None while it is outside
    last_inside: float = 0.0
    entered_as: int = 0  # it leaves as the same class, so that each label's counts add up


class Zone(Boundary[_Stay]):
    """Counts entries and exits by label, in `counts["in"]` and `counts["out"]`, and times stays.

    >>> queue = Zone([(100, 200), (400, 200), (400, 460), (100, 460)])
    >>> for result in model.stream("shop.mp4", track=True):
    ...     queue.update(result)
    ...     print(len(queue.inside), "waiting for up to", max(queue.inside.values(), default=0))

    Args:
        polygon: Three or more corners in order, each an x and a y in pixels of the image.
        name: For its events and its tag.
        anchor: The point of a box that has to be inside: its "center", or the middle of its
            "bottom".
    """

    kind = "zone"
    _visit_type = _Stay

    def __init__(
        self,
        polygon: Sequence[Sequence[float]] | Array,
        *,
        name: str | None = None,
        anchor: Anchor = "center",
    ) -> None:
        super().__init__(polygon, name, anchor)
        self._contour = np.array(self.points, np.float32)
        if len(self.points) < 3 or np.linalg.matrix_rank(self._contour - self._contour[0]) < 2:
            raise InputError("A zone needs three or more corners that are not all in one line.")

    @property
    def inside(self) -> dict[int, float]:
        """By track id, the seconds for which each has been inside."""
        return {stay.track_id: stay.last_inside - entered for stay, entered in self._stays()}

    @property
    def occupancy(self) -> Counter[str]:
        """How many are inside, by label."""
        return Counter(label_of(stay.entered_as, self._names) for stay, _ in self._stays())

    def to_dict(self) -> dict[str, Any]:
        inside = {str(track_id): round(dwell, 3) for track_id, dwell in self.inside.items()}
        return super().to_dict() | {"occupancy": dict(self.occupancy), "inside": inside}

    def __str__(self) -> str:
        return f"{self.name}: {len(self._stays())} inside, {self.counts['in'].total()} entered"

    def _stays(self) -> list[tuple[_Stay, float]]:
        visits = list(self._visits.values())  # a copy, since another thread may be updating
        return [(stay, entered) for stay in visits if (entered := stay.entered) is not None]

    def _see(self, visit: _Stay, sighting: Sighting) -> Event | None:
        import cv2

        depth = cv2.pointPolygonTest(self._contour, sighting[:2], measureDist=True)
        if depth < -MARGIN * min(sighting.width, sighting.height):
            return self._end(visit)
        if depth >= 0 or visit.entered is not None:
            visit.last_inside = visit.last_seen
        if depth < 0 or visit.entered is not None:
            return None
        visit.entered_as, visit.entered = visit.class_id, visit.last_seen
        return self._count("in", visit.track_id, visit.entered_as)

    def _end(self, visit: _Stay) -> Event | None:
        if visit.entered is None:
            return None
        dwell, visit.entered = visit.last_inside - visit.entered, None
        return self._count("out", visit.track_id, visit.entered_as, dwell)

    def _draw(self, picture: Array, points: Array) -> None:
        from edgerun.tracking.drawing import draw_zone

        draw_zone(picture, points, str(self))
