"""The stages that follow a stream's model: tracking, counting, and the user's own."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from edgerun.core.addresses import refuse_address
from edgerun.core.config import TASKS_WITH_BOXES
from edgerun.core.options import Options
from edgerun.errors import InputError
from edgerun.results.result import Result, Tracked
from edgerun.runtime.pipeline import Pipeline
from edgerun.streaming.capture import Capture
from edgerun.streaming.sources import FrameSource
from edgerun.tracking.line import Line
from edgerun.tracking.tracker import WEAK_CONF, Tracker
from edgerun.tracking.zone import Zone

Boundaries = Mapping[Any, Line | Zone | Sequence[Line | Zone]]


def with_weak_boxes(pipeline: Pipeline, options: Options) -> Options:
    """The options with as low a `conf` as helps a tracker and the model can give."""
    if (task := pipeline.plan.decoder.task) not in TASKS_WITH_BOXES:
        raise InputError(f"Tracking follows boxes, and a model of task {task!r} gives none.")
    # A runtime that does the NMS itself goes no lower than the model was opened with.
    nms_options = pipeline.inference.nms_options
    for conf in WEAK_CONF, max(WEAK_CONF, nms_options.conf):
        with suppress(InputError):
            weak = msgspec.structs.replace(options, conf=min(conf, options.conf))
            pipeline.plan.check_options(nms_options, weak)
            return weak
    return options


class Track:
    """A tracker for each source. A row below `conf` is kept only if it continues a track."""

    def __init__(self, sources: Sequence[FrameSource], conf: float) -> None:
        self._conf = conf
        self.ends_tracks = False  # when their source ends or goes down
        self._trackers = {source: Tracker(conf=conf) for source in sources}
        self._tracked: dict[FrameSource, Tracked] = {}

    def __call__(self, capture: Capture) -> None:
        if (result := capture.result) is None:
            return
        source, tracker = capture.source, self._trackers[capture.source]
        if capture.origin and not capture.is_closing:
            result = tracker.update(result, capture.origin.seconds)
            wanted = (result.scores >= self._conf) | (result.track_ids >= 0)
            result = result if wanted.all() else result[wanted]
            assert result._tracked is not None
            tracked = self._tracked[source] = result._tracked
        elif source in self._tracked:
            tracked = self._tracked[source]._replace(ended=())
            result = result._with_tracks(result.class_ids.astype("int64"), tracked)  # no rows
        else:
            return
        if capture.ending and self.ends_tracks:
            result._tracked = tracked._replace(ended=tracked.ended + tracker._end_all())
        capture.result = result


class Count:
    """Each source's lines and zones. Its list is read for every frame, so it may be changed."""

    def __init__(self, given: Sequence[Line | Zone | Boundaries], names: Collection[Any]) -> None:
        by_source: Mapping[Any, Any]
        if len(given) == 1 and isinstance(given[0], Mapping):
            by_source = given[0]
        elif len(names) == 1:
            by_source = dict.fromkeys(names, given)
        else:
            raise InputError(
                "A line or a zone follows one source, and this stream has several. Write "
                f"count({{{next(iter(names))!r}: [...]}})."
            )
        self.boundaries: dict[Any, Sequence[Line | Zone]] = {
            name: own if isinstance(own, Sequence) else [own] for name, own in by_source.items()
        }
        for name in self.boundaries.keys() - names:
            refuse_address(name, f"one of {list(names)} in count")
            raise InputError(f"count names {name!r}, but the sources are {list(names)}.")
        every = [boundary for own in self.boundaries.values() for boundary in own]
        if wrong := [type(one).__name__ for one in every if not isinstance(one, Line | Zone)]:
            raise InputError(f"count takes lines and zones, or a dict of them, not a {wrong[0]}.")
        if len(set(every)) < len(every):
            raise InputError("A line or a zone is given twice. Make one for each source.")

    def __call__(self, capture: Capture) -> None:
        if (result := capture.result) is None:
            return
        events = list(result.events)
        for boundary in tuple(self.boundaries.get(capture.source.name, ())):
            if not capture.is_closing:
                reported = boundary.error
                try:
                    events += boundary.update(result)
                except InputError as error:  # the source's other lines and zones count on
                    if str(error) != reported:
                        capture.error = error
            if capture.ending:
                # Whoever is in a zone in a video's last frame has not been seen to leave.
                events += boundary.finish(keep_visible=capture.ending == "ended")
        capture.result = result._copy()
        capture.result.events = events


class Map:
    """The user's own step."""

    def __init__(self, function: Callable[[Result], Result | None]) -> None:
        if not callable(function):
            raise InputError(f"map takes a function of a result, not a {type(function).__name__}.")
        self._function = function

    def __call__(self, capture: Capture) -> None:
        if (result := capture.shown) is None or (mapped := self._function(result)) is None:
            return
        if not isinstance(mapped, Result):
            raise TypeError(
                f"map's function returned a {type(mapped).__name__}. Return a Result, such as "
                "result.with_data(name=values), or None to keep the one that it was given."
            )
        capture.result = mapped
