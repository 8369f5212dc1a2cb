"""Runs the sources through the model, and keeps what the page and the connectors report."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from edgerun.core.config import TASKS_WITH_BOXES
from edgerun.errors import DeviceError, EdgerunError, InputError
from edgerun.model import Model
from edgerun.results.result import Result
from edgerun.runtime.stats import Counts
from edgerun.serve.feed import Feed
from edgerun.serve.listeners import Kind, Listener, encode
from edgerun.serve.thermometer import Thermometer
from edgerun.streaming.sources import is_live
from edgerun.streaming.stream import Stream
from edgerun.tracking.boundary import Anchor
from edgerun.tracking.events import Event
from edgerun.tracking.line import Line
from edgerun.tracking.placement import Placement, unused_name
from edgerun.tracking.zone import Zone

_PICTURE_SECONDS = 1.0  # for which each picture of a folder is shown
_LONGEST_PAUSE = 2.0  # between two frames of a file
_ROUND_SECONDS = 0.5
_REMINDER_SECONDS = 60.0
_RECENT_EVENTS = 30

_log = logging.getLogger("edgerun")


@dataclass(frozen=True)
class Watched:
    """The sources, and what to do with them."""

    sources: Mapping[str, Any] = field(default_factory=dict, repr=False)  # as `stream` takes them
    boundaries: Mapping[str, Sequence[Line | Zone]] = field(default_factory=dict)  # by source
    anchor: Anchor = "center"  # of those that are added later
    loop: bool = False  # start a file again when it ends
    stream_options: Mapping[str, Any] = field(default_factory=dict)  # for `Model.stream`


class _Pace:
    """A stage that plays a file at its own pace. A slow model gives slow motion, and no drops."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop, self._due = stop, 0.0
        self._before: Result | None = None

    def __call__(self, result: Result) -> None:
        pause = 0 if self._before is None else _pause_between(self._before, result)
        self._due, self._before = max(self._due + pause, monotonic()), result
        self._stop.wait(self._due - monotonic())


def _pause_between(*results: Result) -> float:
    earlier, later = (
        (r.index or 0) * _PICTURE_SECONDS if r.position is None else r.position for r in results
    )
    return min(max(later - earlier, 0), _LONGEST_PAUSE)


class Service:
    """Works on threads of its own for as long as the `with` block lasts."""

    def __init__(self, model: Model, watched: Watched) -> None:
        self.model, self.thermometer = model, Thermometer(model)
        self.name = Path(model._source).name  # as typed: every Metis build is a manifest.json
        self.has_boxes = model.info.task in TASKS_WITH_BOXES
        model.stream([]).close()  # refuses a model that takes no pictures
        conf = model._options.conf
        self.feeds = {
            name: Feed(name, is_live(source), watched.boundaries.get(name, ()), conf)
            for name, source in watched.sources.items()
        }
        self.listeners: tuple[Listener, ...] = ()  # replaced, never changed: threads read it
        self.event_sinks: list[Callable[[dict[str, Any]], None]] = []
        self.failure: Future[None] = Future()  # gets the error after which nothing can be served
        self._watched = watched
        self._recent_events: deque[dict[str, Any]] = deque(maxlen=_RECENT_EVENTS)
        self._complained_at: dict[str, float] = {}
        self._streams: dict[str | None, Stream] = {}  # each file's, and under None the cameras'
        self._threads: list[threading.Thread] = []
        self._stop = threading.Event()

    def __enter__(self) -> "Service":
        # All are opened before any runs, so that a bad source or option is refused here.
        sources = self._watched.sources
        files = [name for name, feed in self.feeds.items() if not feed.is_camera]
        self._streams = {name: self._open({name: sources[name]}) for name in files}
        tasks = [self._supervise, *(partial(self._play, self.feeds[name]) for name in files)]
        if cameras := {name: source for name, source in sources.items() if name not in files}:
            self._streams[None] = self._open(cameras)
            tasks.append(self._watch_cameras)
        for task in tasks:
            thread = threading.Thread(
                target=self._run, args=(task,), name="edgerun-serve", daemon=True
            )
            self._threads.append(thread)
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for stream in list(self._streams.values()):
            stream.close()
        deadline = monotonic() + 2
        for thread in self._threads:
            thread.join(max(deadline - monotonic(), 0))
        for feed in self.feeds.values():
            self._announce(feed, feed.end_visits())

    @property
    def device_fault(self) -> str | None:
        """What is wrong with the accelerator, until it has been reopened."""
        fault = self.model._inference.device.fault
        return None if fault is None else str(fault)

    def problem(self) -> str | None:
        """Why the service is of no use just now. Anyone may read this, so it names nothing."""
        if self.device_fault is not None or self.failure.done():
            return "The device has failed."
        cameras = [feed for feed in self.feeds.values() if feed.is_camera]
        if cameras and all(feed.state != "live" for feed in cameras):
            return "No camera gives frames."
        return None

    def counts(self) -> dict[str, dict[str, Any]]:
        return {name: feed.counts() for name, feed in self.feeds.items()}

    def status(self) -> dict[str, Any]:
        """All that changes on the page, as plain values. May wait briefly for the chip."""
        stats = self.model.stats
        return {
            "device": self.model.device,
            "problem": self.problem(),
            "device_fault": self.device_fault,
            "temperatures": self.thermometer.read(),
            "stats": stats.to_dict(),
            "sources": [
                self._describe(feed, stats.sources.get(name, Counts()))
                for name, feed in self.feeds.items()
            ],
            "events": list(self._recent_events.copy()),
        }

    def place(self, feed: Feed, placement: Placement) -> dict[str, Any]:
        """Add a line or a zone, and describe it."""
        if not self.has_boxes:
            raise InputError(f"A model of task {self.model.info.task!r} gives no boxes to count.")
        name = placement.name or unused_name(
            placement.kind, [one["name"] for one in feed.counts()["boundaries"]]
        )
        if not name.isprintable() or "@" in name or name != name.strip():  # no flag could keep it
            raise InputError("A name cannot hold @ or control characters, or end in a space.")
        boundary = Placement(placement.kind, placement.points, name).build(self._watched.anchor)
        feed.add(boundary, needs_tracker=not self._watched.stream_options.get("track"))
        return self._with_flag(feed, boundary.to_dict())

    def _describe(self, feed: Feed, frames: Counts) -> dict[str, Any]:
        counts, latest = feed.counts(), feed.latest
        height, width = latest[1].image_size if latest else (None, None)
        return {
            "name": feed.name,
            **counts,
            "boundaries": [self._with_flag(feed, one) for one in counts["boundaries"]],
            "fps": round(feed.fps, 2),
            "width": width,
            "height": height,
            "error": feed.error,
            **asdict(frames),
        }

    def _with_flag(self, feed: Feed, boundary: dict[str, Any]) -> dict[str, Any]:
        source = feed.name if len(self.feeds) > 1 else None
        placement = Placement(boundary["kind"], boundary["points"], boundary["name"], source)
        return {**boundary, "flag": placement.flag()}

    def _open(self, sources: Mapping[str, Any]) -> Stream:
        stream = self.model.stream(sources, on_error=self._note, **self._watched.stream_options)
        if not self.feeds[next(iter(sources))].is_camera:
            stream.map(_Pace(self._stop))
        stream.map(lambda result: self.feeds[result.source].track(result))
        return stream.count({name: self.feeds[name].counted for name in sources})

    def _run(self, task: Callable[[], None]) -> None:
        try:
            task()
        except Exception as error:
            if not self._stop.is_set():
                with suppress(InvalidStateError):  # another thread was first
                    self.failure.set_exception(error)

    def _watch_cameras(self) -> None:
        for result in self._streams[None]:
            self._deliver(self.feeds[result.source], result)
        self._end_cameras()

    def _end_cameras(self) -> None:
        """Those whose address has turned out to be a video file."""
        for name, status in self._streams[None].sources.items() if None in self._streams else ():
            if status.state == "ended":
                self._announce(self.feeds[name], self.feeds[name].end_visits())
                self.feeds[name].has_ended = True

    def _play(self, feed: Feed) -> None:
        """A file has a stream of its own, so that waiting for its clock holds up no camera."""
        while True:
            had_results = self._play_once(feed)
            self._announce(feed, feed.end_visits())
            if not (self._watched.loop and had_results) or self._stop.is_set():
                break
            self._streams[feed.name] = self._open({feed.name: self._watched.sources[feed.name]})
        feed.has_ended = True

    def _play_once(self, feed: Feed) -> bool:
        """Whether it had any result."""
        before, pause = None, _PICTURE_SECONDS
        with self._streams[feed.name] as stream:
            for result in stream:
                self._deliver(feed, result)
                pause = pause if before is None else _pause_between(before, result)
                before = result
        self._stop.wait(pause)  # the last frame gets its time too
        return before is not None

    def _supervise(self) -> None:
        while not self._stop.wait(_ROUND_SECONDS):
            self._end_cameras()
            if self.device_fault is not None:
                # Only a frame reopens the device, and clients send none while /healthz fails.
                with suppress(DeviceError):
                    self.model.predict(np.zeros((32, 32, 3), np.uint8))
            self.model._inference.device.check()

    def _deliver(self, feed: Feed, result: Result) -> None:
        if not feed.is_closing(result):
            feed.note(result)
            if self.listeners:
                self._send("result", feed.name, result.to_dict)
        self._announce(feed, result.events)

    def _announce(self, feed: Feed, events: Sequence[Event]) -> None:
        for event in events:
            values = event.to_dict()
            self._recent_events.append({**values, "text": str(event)})
            self._send("event", feed.name, event.to_dict)
            for sink in self.event_sinks:
                sink(values)

    def _send(self, kind: Kind, source: str, to_dict: Callable[[], dict[str, Any]]) -> None:
        if listeners := [one for one in self.listeners if one.wants(kind, source)]:
            message = encode(kind, to_dict())
            for listener in listeners:
                listener.put(kind, message)

    def _note(self, error: EdgerunError) -> None:
        self.feeds[error.source].error = str(error)
        if monotonic() - self._complained_at.get(error.source, -math.inf) > _REMINDER_SECONDS:
            self._complained_at[error.source] = monotonic()
            _log.warning("Lost frame %s of %s: %s", error.index, error.source, error)
