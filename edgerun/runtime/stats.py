"""`model.stats`: counts and recent timings, in constant memory."""

import threading
from collections import Counter, deque
from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from edgerun.core.limits import MAX_SOURCES

Event = Literal["frames", "results", "drops", "failures", "reconnects"]
_STAGES = ("preprocess", "inference", "postprocess")
_RECENT_FRAMES = 1000


@dataclass(frozen=True)
class Counts:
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
    reopens: int = 0  # of the device, after a fault
    hung: int = 0  # instances left behind in a call that did not return in time
    sources: Mapping[Any, Counts] = field(default_factory=dict)
    timing: Mapping[str, Mapping[str, float]] = field(
        default_factory=dict
    )  # stage -> p50 ... -> ms

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        sources = {str(name): asdict(counts) for name, counts in self.sources.items()}
        return {**asdict(self), "queue_depth": self.queue_depth, "sources": sources}


class StatsCollector:
    """Safe from several threads."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a signal handler may ask for the stats
        self._totals: Counter[str] = Counter()
        self._sources: dict[Hashable, Counter[str]] = {}
        self._timings: deque[tuple[float, ...]] = deque(maxlen=_RECENT_FRAMES)

    def count(self, event: Event, source: Hashable = None, times: int = 1) -> None:
        with self._lock:
            self._totals[event] += times
            if source is None:
                return
            # A service may play a new file every minute, so the longest idle source makes room.
            counts = self._sources[source] = self._sources.pop(source, Counter())
            counts[event] += times
            if len(self._sources) > MAX_SOURCES:
                del self._sources[next(iter(self._sources))]

    def time(self, timing: Mapping[str, float]) -> None:
        self._timings.append(tuple(timing.values()))

    def stats(self, reopens: int, hung: int) -> Stats:
        with self._lock:
            totals = dict(self._totals)
            sources = {name: Counts(**counts) for name, counts in self._sources.items()}
        timing = {}
        if recent := self._timings.copy():
            for stage, values in zip(
                _STAGES, np.percentile(recent, (50, 90, 99, 100), 0).T, strict=True
            ):
                timing[stage] = dict(
                    zip(("p50", "p90", "p99", "max"), values.tolist(), strict=True)
                )
        return Stats(**totals, reopens=reopens, hung=hung, sources=sources, timing=timing)
