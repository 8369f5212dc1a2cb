"""`stream(track=True)`: a tracker for each source, fed with weaker boxes than were asked for."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from edgerun.core.config import TASKS_WITH_BOXES
from edgerun.core.options import Options
from edgerun.errors import InputError
from edgerun.results.result import Result
from edgerun.runtime.flag import Flag
from edgerun.runtime.pipeline import Pipeline
from edgerun.streaming.reader import Capture
from edgerun.streaming.sources import FrameSource
from edgerun.streaming.steps import Steps
from edgerun.tracking.clock import PICTURES_A_SECOND
from edgerun.tracking.tracker import WEAK_CONF, Tracker


def with_weak_boxes(pipeline: Pipeline, options: Options) -> Options:
    """The options with as low a `conf` as helps a tracker and the model can give."""
    if (task := pipeline.plan.decoder.task) not in TASKS_WITH_BOXES:
        raise InputError(f"Tracking follows boxes, and a model of task {task!r} gives none.")
    # A runtime that does the NMS itself goes no lower than the model was opened with.
    for conf in WEAK_CONF, max(WEAK_CONF, pipeline.loosest.conf):
        with suppress(InputError):
            weak = msgspec.structs.replace(options, conf=min(conf, options.conf))
            pipeline.plan.check_options(pipeline.loosest, weak)
            return weak
    return options


class TrackedFrames:
    """Tracks what `steps` finds. A row below `conf` is kept only if it continues a track."""

    def __init__(self, steps: Steps, sources: Sequence[FrameSource], conf: float) -> None:
        self._steps, self._conf = steps, conf
        self._trackers = {source.name: Tracker(conf=conf) for source in sources}
        self.fills_device = steps.fills_device

    def start(self, capture: Capture, stop: Flag, waited: float) -> Any:
        return self._steps.start(capture, stop, waited)

    def finish(self, capture: Capture, started: Any) -> Result:
        result = self._steps.finish(capture, started)
        # When a stored picture happened to be read says nothing of when it was taken.
        has_time = capture.source.is_live or result.position is not None
        seconds = None if has_time else capture.number / PICTURES_A_SECOND
        result = self._trackers[capture.source.name].update(result, seconds)
        wanted = (result.scores >= self._conf) | (result.track_ids >= 0)
        return result if wanted.all() else result[wanted]
