"""Runs a stream, and keeps what the page and the connectors report."""

import logging
import math
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import Any

import msgspec
import numpy as np

import edgerun
from edgerun.core.config import TASKS_WITH_BOXES
from edgerun.core.options import class_ids_of
from edgerun.errors import DeviceError, EdgerunError, InputError, printable
from edgerun.model import Model
from edgerun.results.result import Result
from edgerun.runtime.recording.format import model_hash
from edgerun.runtime.stats import Counts
from edgerun.serve.feed import Feed
from edgerun.serve.listeners import Kind, Listener, encode
from edgerun.serve.shapes import Shape, Shapes
from edgerun.serve.store import Definition, Store
from edgerun.streaming.stream import Served, Stream
from edgerun.tracking.boundary import Anchor
from edgerun.tracking.events import Event
from edgerun.tracking.placement import Placement
from edgerun.tracking.tracker import Tracker
from edgerun.vendors.registry import all_vendors

_ROUND_SECONDS = 0.5
_REMINDER_SECONDS = 60.0
_RECENT_EVENTS = 30
_TEMPERATURE_MAX_AGE, _TEMPERATURE_TIMEOUT = 5.0, 0.5  # seconds

_log = logging.getLogger("edgerun")


class Service:
    """Works on threads of its own for as long as the `with` block lasts, and closes the stream.

    Args:
        served: A model alone has no sources, and answers posted pictures.
        loop: Start a file again when it ends.
        anchor: Of a line or zone that is posted with none.
    """

    def __init__(
        self, served: Stream | Model, store: Store, *, loop: bool = False, anchor: Anchor = "center"
    ) -> None:
        if isinstance(served, Model):
            served.stream([]).close()  # refuses a model that takes no pictures
            self._stream, parts = None, Served(served, {}, [], lambda _: False, lambda: False)
        else:
            self._stream, parts = served, served._lend(self._on_error, loop=loop)
        self.model: Model = parts.model
        self.store, self._thermometer = store, _Thermometer(self.model)
        self.has_boxes = self.model.info.task in TASKS_WITH_BOXES
        self.listeners: tuple[Listener, ...] = ()  # replaced, never changed: threads read it
        self.end: Future[None] = Future()  # done when the stream is closed, or with what ended it
        self._parts, self._anchor = parts, anchor
        self._models: dict[str | None, Model] = {None: self.model}
        self._models.update(parts.second_models.items())
        self._about = [_about(model, then) for then, model in self._models.items()]
        self.name: str = self._about[0]["name"]
        self._feeds = {key: self._feed(key) for key in self._stream.sources} if self._stream else {}
        self.feeds = {feed.name: feed for feed in self._feeds.values()}
        if len(self.feeds) < len(self._feeds):
            raise InputError("Two sources have names that read the same. Give each its own name.")
        for feed in self.feeds.values() if self.has_boxes else ():
            feed.shapes.restore(is_camera=self.is_camera(feed))
        self._trackers: dict[Feed, Tracker] = {}  # for drawn shapes, if the stream does not track
        self._recent_events: deque[dict[str, Any]] = deque(maxlen=_RECENT_EVENTS)
        self._complained_at: dict[Feed, float] = {}
        self._threads: list[threading.Thread] = []
        self._stop = threading.Event()

    def __enter__(self) -> "Service":
        with suppress(sqlite3.Error, msgspec.DecodeError):  # a damaged page stops no counting
            self._recent_events.extend(self.events(_RECENT_EVENTS))
        tasks = [self._supervise]
        if self._stream:
            drawn = {feed.key: feed.shapes.counted for feed in self.feeds.values()}
            self._stream.map(self._before_counting).count(drawn)
            tasks.append(self._watch)
        for task in tasks:
            thread = threading.Thread(
                target=self._run, args=(task,), name="edgerun-serve", daemon=True
            )
            self._threads.append(thread)
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._stream:
            self._stream.close()
        deadline = monotonic() + 2
        for thread in self._threads:
            thread.join(max(deadline - monotonic(), 0))
        for feed in self.feeds.values():
            self._announce(feed, feed.shapes.finish())
        self._store_sizes()

    @property
    def device_fault(self) -> str | None:
        """What is wrong with an accelerator, until it has been reopened."""
        faults = (model._inference.device.fault for model in self._models.values())
        return next((str(fault) for fault in faults if fault is not None), None)

    def is_camera(self, feed: Feed) -> bool:
        return not self._parts.is_file(feed.key)

    def problem(self) -> str | None:
        """Why /healthz fails. That needs no token, so this names no camera or device."""
        if self.device_fault is not None or self.end.done():
            return "The device has failed."
        cameras = [feed for feed in self.feeds.values() if self.is_camera(feed)]
        if cameras and all(feed.state != "live" for feed in cameras):
            return "No camera gives frames."
        return None

    def stored_counts(self) -> dict[str, dict[str, Any]]:
        """Each source's counts. A camera's totals are the stored ones, or else are left out."""
        counts = {name: feed.counts() for name, feed in self.feeds.items()}
        for name, feed in self.feeds.items():
            for boundary in counts[name]["boundaries"] if self.is_camera(feed) else ():
                del boundary["in"], boundary["out"]
                if self.store.knows_totals:
                    boundary.update(self.store.totals(boundary["id"]))
        return counts

    def status(self) -> dict[str, Any]:
        """All that changes on the page, as plain values. May wait briefly for the chip."""
        stats, store = self.model.stats, self.store
        sources = self._stream.sources if self._stream else {}
        return {
            "version": edgerun.__version__,
            "start_id": store.start_id,
            "models": [
                {**about, "device": model.device}
                for about, model in zip(self._about, self._models.values(), strict=True)
            ],
            "device": self.model.device,
            "problem": self.problem(),
            "device_fault": self.device_fault,
            "database": {"path": store.path and printable(store.path), "problem": store.problem},
            "temperatures": self._thermometer.read(),
            "stats": stats.to_dict(),
            "sources": [
                self._describe(feed, sources[key].error, stats.sources.get(key, Counts()))
                for key, feed in self._feeds.items()
            ],
            "events": list(self._recent_events.copy()),
        }

    def events(self, limit: int, before: int | None = None) -> list[dict[str, Any]]:
        stored = self.store.events(limit, before)
        return [{**msgspec.json.decode(one.payload), "text": one.text} for one in stored]

    def draw(self, feed: Feed, name: str | None, fields: dict[str, Any]) -> dict[str, Any]:
        """Add a line or zone, or change the one called `name`. Gives its description.

        `fields` are those of a `Definition`.
        """
        if not self.has_boxes:
            raise InputError(f"A model of task {self.model.info.task!r} gives no boxes to count.")
        if fields.get("classes"):
            class_ids_of(fields["classes"], self.model.info.labels)  # refuses an unknown class
        if "points" in fields:
            fields = {"image_size": feed.image_size, **fields}
        if name is not None:
            return self._with_flag(feed, feed.shapes.change(name, fields))
        Tracker()  # compiles its kernels here, where that holds up no camera
        fields = {"name": "", "anchor": self._anchor, "classes": None, **fields}
        new = Definition(feed.name, **fields, is_drawn=True)
        return self._with_flag(feed, feed.shapes.add(new))

    def _feed(self, key: Any) -> Feed:
        name = "camera" if key is None else printable(key)  # which JSON and MQTT can carry
        given = []
        for by_source in self._parts.counted:
            if not isinstance(own := by_source.get(key, ()), list):
                own = by_source[key] = list(own)  # so that one can be removed
            given.append(own)
        return Feed(name, key, Shapes(name, self.store, given))

    def _describe(self, feed: Feed, cause: str | None, frames: Counts) -> dict[str, Any]:
        counts, shapes = feed.counts(), feed.shapes.all
        if counts["state"] == "live":
            error = feed.error or next(filter(None, (one.boundary.error for one in shapes)), None)
        else:
            error = cause or ("It gives no frames." if counts["state"] == "down" else None)
        height, width = feed.image_size or (None, None)
        return {
            "name": feed.name,
            **counts,
            "boundaries": [self._with_flag(feed, shape) for shape in shapes],
            "is_camera": self.is_camera(feed),
            "fps": round(feed.fps, 2),
            "width": width,
            "height": height,
            "error": error,
            **asdict(frames),
        }

    def _with_flag(self, feed: Feed, shape: Shape) -> dict[str, Any]:
        values, source = feed.describe(shape), feed.name if len(self.feeds) > 1 else None
        placement = Placement(values["kind"], values["points"], values["name"], source)
        return {**values, "flag": placement.flag()}

    def _run(self, task: Callable[[], None]) -> None:
        try:
            task()
        except Exception as error:
            if not self._stop.is_set():
                with suppress(InvalidStateError):  # another thread was first
                    self.end.set_exception(error)

    def _before_counting(self, result: Result) -> Result:
        """The stage before the server's `count`. What was drawn just now begins with this frame."""
        feed = self._feeds[result.source]
        self._announce(feed, feed.shapes.take_changes())
        if not feed.shapes.counted or hasattr(result, "track_ids") or feed.is_closing(result):
            return result
        if feed not in self._trackers:
            self._trackers[feed] = Tracker(conf=self.model._options.conf)
        return self._trackers[feed].update(result)

    def _watch(self) -> None:
        assert self._stream
        for result in self._stream:
            feed = self._feeds[result.source]
            if not feed.is_closing(result):
                feed.note(result)
                if self.listeners:
                    self._send("result", feed.name, result.to_dict)
            if result.events:
                self._announce(feed, [(feed.shapes.owner_of(e), e) for e in result.events])

    def _supervise(self) -> None:
        while not self._stop.wait(_ROUND_SECONDS):
            if self._parts.is_closed():
                self.end.set_result(None)
                return
            for key, status in self._stream.sources.items() if self._stream else ():
                if status.state == "ended" and not (feed := self._feeds[key]).has_ended:
                    self._announce(feed, feed.shapes.finish())
                    feed.has_ended = True
            self._store_sizes()
            for model in self._models.values():
                if model._inference.device.fault is not None:
                    # Only a frame reopens the device, and clients send none while /healthz fails.
                    with suppress(DeviceError):
                        model.predict(np.zeros((32, 32, 3), np.uint8))
                model._inference.device.check()

    def _store_sizes(self) -> None:
        for feed in filter(self.is_camera, self.feeds.values()):
            feed.shapes.store_sizes()

    def _announce(self, feed: Feed, events: Iterable[tuple[str | None, Event]]) -> None:
        for shape, event in events:
            values = self.store.add(
                {**event.to_dict(), "source": feed.name},
                str(event),
                shape if event.is_counted else None,
                is_of_file=not self.is_camera(feed),
            )
            self._recent_events.append({**values, "text": str(event)})
            self._send("event", feed.name, values.copy)

    def _send(self, kind: Kind, source: str, to_dict: Callable[[], dict[str, Any]]) -> None:
        if listeners := [one for one in self.listeners if one.wants(kind, source)]:
            message = encode(kind, to_dict())
            for listener in listeners:
                listener.put(kind, message)

    def _on_error(self, error: EdgerunError) -> None:
        feed = self._feeds[error.source]
        feed.error = str(error)
        if monotonic() - self._complained_at.get(feed, -math.inf) > _REMINDER_SECONDS:
            self._complained_at[feed] = monotonic()
            _log.warning("Frame %s of %s: %s", error.index, feed.name, error)


class _Thermometer:
    """Reads when asked, on a thread of its own, since a chip in trouble may never answer."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None
        self._readings: dict[str, float] = {}
        self._asked_at = -math.inf

    def read(self) -> dict[str, float]:
        """Degrees Celsius by chip. Empty where the vendor gives none, or not in time."""
        with self._lock:
            is_reading = self._reader is not None and self._reader.is_alive()
            if monotonic() - self._asked_at > _TEMPERATURE_MAX_AGE and not is_reading:
                self._asked_at, self._readings = monotonic(), {}
                self._reader = threading.Thread(target=self._ask, name="edgerun-heat", daemon=True)
                self._reader.start()
                self._reader.join(_TEMPERATURE_TIMEOUT)
            return self._readings

    def _ask(self) -> None:
        name, _, device_ids = self._model.device.partition(":")
        for vendor in all_vendors():
            if vendor.name == name:
                self._readings = vendor.temperatures(device_ids)


def _about(model: Model, then: str | None) -> dict[str, Any]:
    """`then` is the name under which a second model's answers go."""
    return {
        "name": printable(Path(model._source).name),  # as typed; a Metis's file is manifest.json
        "then": then,
        "task": model.info.task,
        "sha256": model_hash(model._pipeline.plan.spec),
    }
