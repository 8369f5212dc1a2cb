"""What is known of one source: its latest result, its pace, and its lines and zones."""

import itertools
from collections import Counter, deque
from time import monotonic
from typing import Any, Literal

from edgerun.results.result import Result
from edgerun.serve.shapes import Shape, Shapes
from edgerun.streaming.sources import SILENCE_SECONDS

State = Literal["connecting", "live", "down", "ended"]
_SILENT_FRAMES = 3  # a slow source is down only after this many of its usual intervals


class Feed:
    """One thread updates it, and any may read it. A frame costs it next to nothing."""

    def __init__(self, name: str, key: Any, shapes: Shapes) -> None:
        self.name, self.shapes = name, shapes
        self.key = key  # its name in the stream, which need not be text
        self.latest: tuple[int, Result] | None = None  # with its serial number, from 1
        self.error: str | None = None  # of its last frame
        self.has_ended = False
        self._arrivals: deque[float] = deque(maxlen=30)
        self._opened_at = monotonic()

    def is_closing(self, result: Result) -> bool:
        """Whether it only ends the tracks of a camera that is down, and is no new frame."""
        return result.reused and self.latest is not None and result.index == self.latest[1].index

    def note(self, result: Result) -> None:
        self._arrivals.append(monotonic())
        self.latest, self.error = (self.latest[0] + 1 if self.latest else 1, result), None

    @property
    def image_size(self) -> tuple[int, int] | None:
        return self.latest[1].image_size if self.latest else None

    @property
    def state(self) -> State:
        if self.has_ended:
            return "ended"
        if not self._arrivals:
            return "connecting" if monotonic() - self._opened_at < SILENCE_SECONDS else "down"
        patience = max(SILENCE_SECONDS, _SILENT_FRAMES * self._usual_interval())
        return "live" if monotonic() - self._arrivals[-1] < patience else "down"

    @property
    def fps(self) -> float:
        """Of its recent results. It sinks as soon as they stop."""
        now = monotonic()
        recent = [time for time in self._arrivals.copy() if now - time < SILENCE_SECONDS]
        if len(recent) < 2 or self.has_ended:
            return 0.0
        intervals = len(recent) - 1
        return intervals / max(recent[-1] - recent[0], (now - recent[0]) * intervals / len(recent))

    def counts(self) -> dict[str, Any]:
        """Its state, the labels in view, and each line and zone, as plain values."""
        state, latest = self.state, self.latest
        labels = latest[1].labels if state == "live" and latest and len(latest[1]) else []
        boundaries = [self.describe(shape) for shape in self.shapes.all]
        return {"state": state, "in_view": dict(Counter(labels)), "boundaries": boundaries}

    def describe(self, shape: Shape) -> dict[str, Any]:
        """With its points in the pixels of the latest picture."""
        values = {"id": shape.id, "classes": None, **shape.boundary.to_dict()}
        own, size = values.get("image_size"), self.image_size
        if own and size:
            across, down = size[1] / own[1], size[0] / own[0]
            values["points"] = [[x * across, y * down] for x, y in values["points"]]
            values["image_size"] = list(size)
        return values | {"source": self.name, "drawn": shape.definition.is_drawn}

    def _usual_interval(self) -> float:
        """The lower median, which one outage does not move."""
        times = self._arrivals.copy()
        intervals = sorted(later - earlier for earlier, later in itertools.pairwise(times))
        return intervals[(len(intervals) - 1) // 2] if intervals else 0.0
