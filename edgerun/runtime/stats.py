"""`model.stats`: counts and recent timings, in constant memory."""

import threading
from collections import Counter, deque
from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from edgerun.core.limits import MAX_SOURCES
from edgerun.core.wakeup import Flag

Outcome = Literal["results", "drops", "failures"]
STAGES = ("preprocess", "inference", "postprocess")  # these add up to a frame's time
_TIMES = (*STAGES, "wait", "device")  # the last two are the parts of "inference"
_RECENT_FRAMES = 1000


@dataclass(frozen=True)
class Counts:
    """What became of the frames of a model, or of one source."""

    frames: int = 0  # taken in; each becomes a result, a drop or a failure
    results: int = 0
    drops: int = 0
    failures: int = 0
    reconnects: int = 0

    @property
    def queue_depth(self) -> int:
        """The frames that are on their way."""
        return self.frames - self.results - self.drops - self.failures


@dataclass(frozen=True)
class Stats(Counts):
    """A snapshot of a model's counts, and of the times of its recent frames."""

    reopens: int = 0  # of the device, after a fault
    hung: int = 0  # instances left behind in a call that did not return in time
    sources: Mapping[Any, Counts] = field(default_factory=dict)
    timing: Mapping[str, Mapping[str, float]] = field(
        default_factory=dict
    )  # stage -> p50 ... -> ms
    recorded: int = 0  # with `record=`: the calls that have reached the disk
    unrecorded: int = 0  # and those lost to a slow or full one

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        sources = {str(name): asdict(counts) for name, counts in self.sources.items()}
        return {**asdict(self), "queue_depth": self.queue_depth, "sources": sources}


class StatsCollector:
    """Safe from several threads, and from Ctrl-C.

    `frames` is not counted but derived, from the outcomes and the frames still pending, so an
    interrupt between two updates cannot leave `queue_depth` above 0 for good.
    """

    def __init__(self) -> None:
        self.pending: dict[object, tuple[Hashable, Flag | None]] = {}
        self._lock = threading.RLock()  # a signal handler may ask for the stats
        self._totals = dict.fromkeys(("results", "drops", "failures", "reconnects"), 0)
        self._sources: dict[Hashable, Counter[str]] = {}
        self._timings: deque[tuple[float, ...]] = deque(maxlen=_RECENT_FRAMES)

    def begin(self, token: object, source: Hashable = None, abandoned: Flag | None = None) -> None:
        """Take in a frame. It is a drop if `abandoned` is set before it ends."""
        self.pending[token] = source, abandoned

    def end(self, token: object, outcome: Outcome) -> None:
        """Only a frame's first outcome counts."""
        with self._lock:
            if entry := self.pending.pop(token, None):
                self._totals[outcome] += 1
                if entry[0] is not None:
                    self._count_for(entry[0], outcome)

    def count(self, event: Outcome | Literal["reconnects"], source: Hashable = None) -> None:
        """For an event with no `begin`."""
        with self._lock:
            self._totals[event] += 1
            if source is not None:
                self._count_for(source, event)

    def drop_abandoned(self) -> None:
        for token, (_, abandoned) in self.pending.copy().items():
            if abandoned is not None and abandoned.is_set:
                self.end(token, "drops")

    def time(self, timing: Mapping[str, float]) -> None:
        self._timings.append(tuple(timing.values()))

    def stats(self, reopens: int, hung: int) -> Stats:
        self.drop_abandoned()
        with self._lock:
            pending = Counter(source for source, _ in self.pending.copy().values())
            totals = _with_frames(self._totals, pending.total())
            sources = {
                name: Counts(**_with_frames(self._sources.get(name, Counter()), pending[name]))
                for name in (*self._sources, *pending)
                if name is not None
            }
        timing = {}
        if recent := self._timings.copy():
            for stage, values in zip(
                _TIMES, np.percentile(recent, (50, 90, 99, 100), 0).T, strict=True
            ):
                timing[stage] = dict(
                    zip(("p50", "p90", "p99", "max"), values.tolist(), strict=True)
                )
        return Stats(**totals, reopens=reopens, hung=hung, sources=sources, timing=timing)

    def _count_for(self, source: Hashable, event: str) -> None:
        # A service may play a new file every minute, so the longest idle source makes room.
        counts = self._sources[source] = self._sources.pop(source, Counter())
        counts[event] += 1
        if len(self._sources) > MAX_SOURCES:
            del self._sources[next(iter(self._sources))]


def _with_frames(counts: Mapping[str, int], pending: int) -> dict[str, int]:
    return {**counts, "frames": counts["results"] + counts["drops"] + counts["failures"] + pending}
