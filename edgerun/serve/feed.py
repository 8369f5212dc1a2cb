"""What is known of one source: its latest result, its pace, and its lines and zones."""

import itertools
import threading
from collections import Counter, deque
from collections.abc import Iterable
from time import monotonic
from typing import Any, Literal

from edgerun.errors import InputError
from edgerun.results.result import Result
from edgerun.streaming.sources import SILENCE_SECONDS
from edgerun.tracking.events import Event
from edgerun.tracking.line import Line
from edgerun.tracking.tracker import Tracker
from edgerun.tracking.zone import Zone

State = Literal["connecting", "live", "down", "ended"]
MAX_BOUNDARIES = 64  # of one source
_SILENT_FRAMES = 3  # unless its results are so rare that this many take longer


class Feed:
    """One thread updates it, and any may read it. A frame costs it next to nothing."""

    def __init__(
        self, name: str, is_camera: bool, boundaries: Iterable[Line | Zone], conf: float
    ) -> None:
        self.name, self.is_camera = name, is_camera
        self.latest: tuple[int, Result] | None = None  # with its serial number, from 1
        self.error: str | None = None  # of its last frame
        self.has_ended = False
        self._boundaries, self._conf = list(boundaries), conf
        self.counted = list(self._boundaries)  # the list that the stream's `count` reads
        self._tracker: Tracker | None = None  # for a line drawn on a stream that does not track
        self._arrivals: deque[float] = deque(maxlen=30)
        self._opened_at = monotonic()
        self._lock = threading.Lock()

    def track(self, result: Result) -> Result:
        """The stage before `count`: a line that was drawn just now begins with this result."""
        with self._lock:
            self.counted[:], tracker = self._boundaries, self._tracker
        return tracker.update(result) if tracker and not self.is_closing(result) else result

    def is_closing(self, result: Result) -> bool:
        """Whether it is of no new frame, and only ends the tracks of a camera that is down."""
        return result.reused and self.latest is not None and result.index == self.latest[1].index

    def note(self, result: Result) -> None:
        self._arrivals.append(monotonic())
        self.latest, self.error = (self.latest[0] + 1 if self.latest else 1, result), None

    def end_visits(self) -> list[Event]:
        """Once its stream is over, nobody stays in a zone."""
        with self._lock:
            return [event for boundary in self._boundaries for event in boundary.finish()]

    def add(self, boundary: Line | Zone, *, needs_tracker: bool) -> None:
        tracker = Tracker(conf=self._conf) if needs_tracker and not self._tracker else None
        with self._lock:
            if len(self._boundaries) >= MAX_BOUNDARIES:
                raise InputError(f"A source has at most {MAX_BOUNDARIES} lines and zones.")
            if any(other.name == boundary.name for other in self._boundaries):
                raise InputError(f"There is already a line or zone named {boundary.name}.")
            self._tracker = self._tracker or tracker
            self._boundaries.append(boundary)

    def remove(self, name: str) -> bool:
        """Whether it had a line or zone of this name."""
        with self._lock:
            before = self._boundaries
            self._boundaries = [boundary for boundary in before if boundary.name != name]
            return len(self._boundaries) < len(before)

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
        with self._lock:
            boundaries = [boundary.to_dict() for boundary in self._boundaries]
        return {"state": state, "in_view": dict(Counter(labels)), "boundaries": boundaries}

    def _usual_interval(self) -> float:
        """The lower median, which one outage does not move."""
        times = self._arrivals.copy()
        intervals = sorted(later - earlier for earlier, later in itertools.pairwise(times))
        return intervals[(len(intervals) - 1) // 2] if intervals else 0.0
