"""`stream.then`: a second model on each row's region."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from edgerun.core.wakeup import Flag
from edgerun.errors import (
    DecoderError,
    DeviceError,
    EdgerunError,
    InputError,
    ModelError,
    printable,
)
from edgerun.results.result import Result
from edgerun.runtime.inference import Call
from edgerun.runtime.job import Job
from edgerun.runtime.pipeline import Pipeline
from edgerun.runtime.regions import Part, check_margin
from edgerun.streaming.capture import Capture
from edgerun.streaming.sources import FrameSource

Per = Literal["frame", "track"]
_CLEARLY_BETTER = 2.0  # times the score and the area of the view that was last asked about


@dataclass(slots=True)
class _Look:
    """One run of the second model. Later frames may share it before it is done."""

    box: tuple[float, ...]
    quality: float
    job: Job[Result] | None = None
    answer: Result | None = None
    has_failed: bool = False


class Then:
    """Two stages: `ask` starts a frame's regions, and `answer` reads them when they are done."""

    def __init__(
        self,
        pipeline: Pipeline,
        name: str,
        class_ids: Iterable[int] | None,
        per: Per,
        margin: float,
        stop: Flag,
        on_done: Callable[[], None],
    ) -> None:
        if per not in ("frame", "track"):
            raise InputError(f'per= is "frame" or "track", not {per!r}.')
        if not (isinstance(name, str) and name):
            raise InputError(f"name= is the text under which the answers go, not {name!r}.")
        # Raises if the name is that of a result's own column.
        Result.from_arrays((1, 1), scores=[], class_ids=[]).with_data(**{name: []})
        check_margin(margin)
        self.pipeline, self.name, self._options = pipeline, name, pipeline.choose({})
        self._class_ids = None if class_ids is None else set(class_ids)
        self._per_track, self._margin = per == "track", margin
        self._stop, self._on_done = stop, on_done
        # By track id. Per frame it is by box, for the frames that repeat a result.
        self._looks: defaultdict[FrameSource, dict[Hashable, _Look]] = defaultdict(dict)
        self._has_warned = False

    def ask(self, capture: Capture) -> None:
        if (result := capture.result) is None:
            return
        known = self._looks[capture.source]
        if not (self._per_track or result.reused):
            known.clear()
        looks: list[_Look | None] = [None] * len(result)
        asked: list[tuple[_Look, Part]] = []
        # A closing result has no rows, and no track ids either if a `map` does the tracking.
        for row, key, look in self._views(result) if len(result) else ():
            earlier = known.get(key)
            if earlier and not earlier.has_failed:
                is_better = look.quality > _CLEARLY_BETTER * earlier.quality
                if not (self._per_track and is_better):
                    looks[row] = earlier
                    continue
            try:
                [part] = self.pipeline.lay_regions(result[[row]], result.image_size, self._margin)
            except InputError as error:
                self.pipeline.stats.count("failures")
                self._note(error)
            else:
                looks[row] = known[key] = look
                asked.append((look, part))
        for track_id in result._tracked.ended if self._per_track and result._tracked else ():
            known.pop(track_id, None)
        trips = None
        if asked:
            options = msgspec.structs.replace(self._options, color=result._color)
            picture, parts = capture.picture(result._color), [part for _, part in asked]
            call = Call("regions", picture, parts, options, origin=capture.origin)
            works, trips = self.pipeline.begin(call)
            jobs = [Job(work, self._stop, counted=True, notify=self._on_done) for work in works]
            self.pipeline.dispatcher.start(jobs)
            for (look, _), job in zip(asked, jobs, strict=True):
                look.job = job
            capture.jobs = jobs
        capture.pending = looks, trips

    def answer(self, capture: Capture) -> None:
        if capture.result is None:
            return
        (looks, trips), capture.pending, capture.jobs = capture.pending, None, []
        if trips:
            trips.finish()
        for look in looks:
            if look and look.job:
                self._read(look, capture)
        answers = np.fromiter((look and look.answer for look in looks), object, len(looks))
        capture.result = capture.result.with_data(**{self.name: answers})

    def _views(self, result: Result) -> Iterable[tuple[int, Hashable, _Look]]:
        """The rows that get an answer: each one's number, its key, and a new look at it."""
        ids = result.track_ids.tolist() if self._per_track else None
        columns = result.boxes.tolist(), result.scores.tolist(), result.class_ids.tolist()
        for row, (box, score, class_id) in enumerate(zip(*columns, strict=True)):
            is_wanted = self._class_ids is None or class_id in self._class_ids
            if is_wanted and (ids is None or ids[row] >= 0):
                look = _Look(tuple(box), score * (box[2] - box[0]) * (box[3] - box[1]))
                yield row, look.box if ids is None else ids[row], look

    def _read(self, look: _Look, capture: Capture) -> None:
        job, look.job = look.job, None
        assert job is not None
        assert capture.origin is not None
        try:
            answer = look.answer = job.result()
        except (InputError, DecoderError, DeviceError) as error:
            look.has_failed = True
            try:
                self.pipeline.device.check()
            except DeviceError as given_up:
                raise ModelError(f"The second model, {self.name}: {given_up}") from error
            self._note(error)
        else:
            answer.source, answer.index, answer.timestamp, answer.position = capture.origin[:4]
            answer._answers_box = look.box

    def _note(self, error: EdgerunError) -> None:
        logging.getLogger("edgerun").log(
            logging.INFO if self._has_warned else logging.WARNING,
            "The second model, %s, failed on a row, as its stats.failures counts: %s",
            printable(self.name),
            error,
        )
        self._has_warned = True
