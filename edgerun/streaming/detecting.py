"""A stream's first stage: its own model on each frame, whole or in tiles."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import msgspec

from edgerun.core.geometry import region_rect
from edgerun.core.options import Options
from edgerun.core.wakeup import Flag
from edgerun.errors import InputError
from edgerun.images import Frame
from edgerun.results.result import Result
from edgerun.runtime.inference import Call, Kind
from edgerun.runtime.job import Job
from edgerun.runtime.pipeline import Pipeline
from edgerun.runtime.recording.reader import RecordedFrame
from edgerun.runtime.regions import Part
from edgerun.streaming import tiles
from edgerun.streaming.capture import Capture
from edgerun.streaming.motion import MotionGate, thumbnail
from edgerun.streaming.sources import FrameSource


class Detect:
    """`start` begins a frame's work on the pool, and `collect` is the stage that reads it.

    With tiles, boxes that score under `weak_below` are there only for a tracker.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        options: Options,
        *,
        keep_raw: bool,
        in_tiles: bool,
        motion: bool,
        weak_below: float,
    ) -> None:
        if in_tiles:
            tiles.check_task(pipeline.plan.decoder.task)
            if keep_raw:
                raise InputError("A result merged from tiles has no `raw`. Leave out keep_raw.")
        if motion not in (True, False):
            raise InputError(f"motion= is True or False, not {motion!r}.")
        self.pipeline, self.in_tiles, self.motion = pipeline, in_tiles, motion
        self._options, self._keep_raw, self._weak_below = options, keep_raw, weak_below
        self._as_bgr = msgspec.structs.replace(options, color="bgr")
        self._gates: defaultdict[FrameSource, MotionGate] = defaultdict(MotionGate)
        self._latest: dict[FrameSource, Result] = {}  # with `motion`, the result to repeat

    def examine(self, capture: Capture) -> None:
        """On the reader's thread, while the picture is still in its core's cache."""
        if self.motion and not capture.source.was_gated:
            with suppress(Exception):  # the frame then runs, and fails in its turn
                picture = capture.picture(self._options.color)
                capture.thumbnail = thumbnail(picture, capture.source.region)

    def start(self, capture: Capture, stop: Flag, on_done: Callable[[], None]) -> None:
        """Called for the frames in order. One in which nothing has changed gets no job."""
        assert capture.origin is not None
        cells, seconds = capture.thumbnail, capture.origin.seconds
        is_still = cells is not None and not self._gates[capture.source].admits(cells, seconds)
        if not (is_still or capture.is_reused):
            self._submit(capture, stop, on_done)

    def collect(self, capture: Capture) -> None:
        source = capture.source
        if capture.ending == "down":
            self.pipeline.inference.note_down(source.name)
        if capture.origin is None or capture.error:
            return
        if not capture.jobs and source in self._latest:
            result = self._latest[source][:]
            result.reused, result.timing = True, dict.fromkeys(result.timing, 0.0)
            capture.picture(self._options.color)
            self.pipeline.inference.note_reused(capture.origin)
        else:
            self._latest.pop(source, None)
            if not capture.jobs:  # the frame that it was to repeat has failed
                self._submit(capture)
            result = self._read_jobs(capture)
            if self.motion or source.was_gated:
                self._latest[source] = result[:]  # a copy, as the caller may change its arrays
        capture.result = capture.describe(result)

    def _submit(
        self, capture: Capture, stop: Flag | None = None, on_done: Callable[[], None] | None = None
    ) -> None:
        """One job loads the picture. It then runs it, or adds a job for each tile."""

        def run(waited: float) -> Result | None:
            call = self._call(capture)
            works, trips = self.pipeline.begin(call)
            capture.pending = call, trips
            if call.kind != "tiles":
                return works[0](waited)
            jobs = [Job(work, stop, notify=on_done) for work in works]
            self.pipeline.dispatcher.start(jobs)
            capture.jobs += jobs
            return None

        capture.jobs = [Job(run, stop, notify=on_done)]
        try:
            self.pipeline.dispatcher.start(capture.jobs)
        except BaseException:
            capture.jobs = []
            raise

    def _call(self, capture: Capture) -> Call:
        picture, region = capture.picture(self._options.color), capture.source.region
        is_as_asked = isinstance(picture, Frame) and picture.color == self._options.color
        recorded = capture.image if isinstance(capture.image, RecordedFrame) else None
        kind: Kind = "tiles" if self.in_tiles else "predict"
        parts: list[Part | None]
        if recorded and region is None and (recorded.call == "tiles" or not self.in_tiles):
            kind, parts = recorded.call, recorded.regions
        elif self.in_tiles:
            parts = [*tiles.lay_tiles(picture.size, self.pipeline.feed.size, tiles.OVERLAP, region)]
        else:
            parts = [None if region is None else region_rect(region, picture.size).corners]
        options = self._options if is_as_asked else self._as_bgr
        path = recorded.path if recorded else None
        return Call(
            kind, picture, parts, options, self._keep_raw, capture.origin, path, self._weak_below
        )

    def _read_jobs(self, capture: Capture) -> Result:
        try:
            whole, *of_tiles = (job.result() for job in capture.jobs)
        finally:
            call, trips = capture.pending or (None, None)
            capture.pending, capture.jobs = None, []
            if trips:
                trips.finish()
        if call and call.kind == "tiles":
            return tiles.merge(of_tiles, call.parts, self._options, self._weak_below)
        return cast("Result", whole)
