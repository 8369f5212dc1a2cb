"""`Stream`: results in order, and the stages that a user adds to them."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Protocol

from edgerun.core.config import TASKS_WITH_BOXES
from edgerun.core.options import class_ids_of
from edgerun.errors import EdgerunError, InputError
from edgerun.results.result import Result
from edgerun.runtime.pipeline import Pipeline
from edgerun.streaming.cascade import Per, Then
from edgerun.streaming.detecting import Detect
from edgerun.streaming.scheduler import OnError, Scheduler
from edgerun.streaming.sources import FrameSource, SourceStatus
from edgerun.streaming.stages import Boundaries, Count, Map, Track
from edgerun.tracking.line import Line
from edgerun.tracking.zone import Zone


class SecondModel(Protocol):
    """A `Model`, which is a layer above this one."""

    def _lend(self) -> Pipeline: ...


@dataclass(frozen=True)
class Served:
    """What the server has to know of a stream that someone else has put together."""

    model: Any  # a `Model`, as are the next
    second_models: Mapping[str, Any]
    counted: Sequence[dict[Any, Sequence[Line | Zone]]]  # by source, for each `count`
    is_file: Callable[[Any], bool]  # by a source's name
    is_closed: Callable[[], bool]


class Stream:
    """An iterator of results. Leaving the loop, `close` or `with` releases its sources.

    `then`, `count` and `map` each add a stage to it, before its first result, and return it.

    >>> results = people.stream("door.mp4", track=True).then(helmets, name="helmet").count(door)
    """

    def __init__(
        self,
        sources: Sequence[FrameSource],
        detect: Detect,
        track: Track | None,
        on_error: OnError,
        owner: object,
    ) -> None:
        if on_error not in ("raise", "skip") and not callable(on_error):
            raise InputError(f'on_error is "raise", "skip" or a function, not {on_error!r}.')
        # Threads know only the scheduler, so that dropping this object ends the generator.
        self._scheduler = Scheduler(sources, detect, on_error)
        if track:
            self._scheduler.add(track)
        self._results = self._scheduler.results()
        self._plan = detect.pipeline.plan
        self._owner = owner  # a model closes when it is dropped
        self._second_models: dict[str, SecondModel] = {}
        self._counts: list[Count] = []
        self._track, self._may_have_tracks = track, track is not None

    @property
    def sources(self) -> dict[Any, SourceStatus]:
        """By name, each source's `state` and its last `error`. Safe from any thread."""
        return {reader.source.name: reader.status() for reader in self._scheduler.readers}

    def then(
        self,
        model: SecondModel,
        *,
        name: str,
        classes: Iterable[str | int] | str | None = None,
        per: Per = "frame",
        margin: float = 0,
    ) -> Stream:
        """Run a second model on each row's region, while the first goes on with later frames.

        Args:
            model: It sees each region as in its `predict_regions`, with its own default options.
            name: `result.data[name]` then has a `Result` for each row, or None.
            classes: Only rows with these labels or ids of the first model get an answer.
            per: "track" asks once for each track, and again only for a clearly better view.
            margin: The share of a region's width and height to add on each side.
        """
        self._check_open_to("then", needs_tracks=per == "track")
        if not hasattr(type(model), "_lend"):
            raise InputError(f"then takes an open Model, not a {type(model).__name__}.")
        if (task := self._plan.decoder.task) not in TASKS_WITH_BOXES:
            raise InputError(f"then looks at boxes, and a model of task {task!r} gives none.")
        chosen = [classes] if isinstance(classes, str | int) else classes
        ids = None if chosen is None else class_ids_of(list(chosen), self._plan.labels)
        scheduler = self._scheduler
        stage = Then(model._lend(), name, ids, per, margin, scheduler.stop, scheduler.wake)
        if name in self._second_models:
            raise InputError(f"Two second models are named {name}. Give each its own name.")
        self._second_models[name] = model
        scheduler.add(stage.ask)
        scheduler.add(stage.answer, waits=True)
        return self

    def count(self, *boundaries: Line | Zone | Boundaries) -> Stream:
        """Update lines and zones with each result, and put what happens in its `events`.

        With several sources, give a dict by source of a line, a zone or a list of them. Such a list
        may be changed while the stream runs. A source's tracks end when it ends or goes down.
        """
        self._check_open_to("count", needs_tracks=True)
        self._counts.append(Count(boundaries, self.sources.keys()))
        self._scheduler.add(self._counts[-1])
        self._scheduler.ends_tracks = True
        if self._track:
            self._track.ends_tracks = True
        return self

    def map(self, function: Callable[[Result], Result | None]) -> Stream:
        """Put `function(result)` in the place of each result, in order. None keeps the result."""
        self._check_open_to("map")
        self._scheduler.add(Map(function))
        self._may_have_tracks = True  # from a Tracker of the user's own
        return self

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Result:
        try:
            return next(self._results)
        except ValueError:
            if self._scheduler.is_closed:  # another thread is in the midst of `close`
                raise StopIteration from None
            raise

    async def __aiter__(self) -> AsyncIterator[Result]:
        """The waiting and the stages are on a thread of their own. Leaving the loop closes it."""
        import asyncio  # slow to import, and loaded already by whoever awaits this

        asked: SimpleQueue[Future[Result | None] | None] = SimpleQueue()

        def serve() -> None:
            with self:  # whose end waits for the readers
                while (future := asked.get()) and future.set_running_or_notify_cancel():
                    try:
                        future.set_result(next(self, None))
                    except BaseException as error:
                        future.set_exception(error)

        # An executor's thread would hold up the program's exit while a camera is silent.
        threading.Thread(target=serve, name="edgerun-async", daemon=True).start()
        try:
            while True:
                future: Future[Result | None] = Future()
                asked.put(future)
                if (result := await asyncio.wrap_future(future)) is None:
                    return
                yield result
        finally:
            self._scheduler.close()
            asked.put(None)

    def close(self) -> None:
        """End the loop without an error. Safe from another thread and from a signal handler."""
        self._scheduler.close()
        # A running generator will see the flag. Closing it can crash Python 3.11, where others
        # only raise ValueError.
        with contextlib.suppress(ValueError):  # another thread has entered it just now
            if not self._results.gi_running:  # type: ignore[attr-defined]
                self._results.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _lend(self, on_error: Callable[[EdgerunError], object], *, loop: bool) -> Served:
        """To the server. Files then play in real time, and a lost frame ends nothing."""
        self._check_open_to("serve")
        scheduler = self._scheduler
        if not callable(scheduler.on_error):
            scheduler.on_error = on_error
        readers = {reader.source.name: reader for reader in scheduler.readers}
        for reader in readers.values():
            reader.pace(loop=loop)
        return Served(
            self._owner,
            self._second_models,
            [stage.boundaries for stage in self._counts],
            lambda name: readers[name].is_file,
            lambda: scheduler.is_closed,
        )

    def _check_open_to(self, stage: str, *, needs_tracks: bool = False) -> None:
        if inspect.getgeneratorstate(self._results) != inspect.GEN_CREATED:
            raise InputError(f"This stream has begun. Call {stage} before taking its first result.")
        if needs_tracks and not self._may_have_tracks:
            raise InputError(f"This {stage} goes by tracks. Use model.stream(source, track=True).")
