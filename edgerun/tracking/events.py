"""What a line or a zone reports."""

from dataclasses import dataclass
from typing import Any, Literal

from edgerun.results.row import to_json_value

Direction = Literal["in", "out"]
Box = tuple[float, float, float, float]
# A track moved over the line or the zone's edge; appeared or vanished inside the zone; or was in
# the zone when counting started or stopped, as at a restart or a camera's outage.
Reason = Literal["moved", "appeared", "vanished", "started", "stopped"]


@dataclass(frozen=True)
class Event:
    """A track crossed a line, or entered or left a zone."""

    kind: Literal["line", "zone"]
    name: str  # the line's or the zone's
    direction: Direction
    track_id: int
    class_id: int
    label: str
    seconds: float  # on the tracker's clock
    dwell: float | None = None  # on leaving a zone, the seconds spent in it
    # Of the result that brought it about, if that came from a stream:
    source: Any = None
    index: int | None = None
    timestamp: float | None = None
    box: Box | None = None  # the track's latest, in pixels of the frame that it was seen in
    reason: Reason = "moved"

    @property
    def is_counted(self) -> bool:
        """Whether it added to the counts. A restart or an outage is nobody's visit."""
        return self.reason not in ("started", "stopped")

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON. What does not apply is left out."""
        values = {name: to_json_value(v) for name, v in vars(self).items() if v is not None}
        if self.box:
            values["box"] = [round(side, 1) for side in self.box]
        return values | {n: round(values[n], 3) for n in ("seconds", "dwell") if n in values}

    def __str__(self) -> str:
        who = f"{self.label} #{self.track_id}"
        if self.kind == "line":
            return f"{who} crossed {self.name} ({self.direction})"
        if not self.is_counted:
            return f"{who} was in {self.name} when counting {self.reason}"
        if self.dwell is None:
            return f"{who} entered {self.name}"
        return f"{who} left {self.name} after {self.dwell:.1f} s"
