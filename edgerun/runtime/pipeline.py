"""One frame's way through preprocessing, the device and decoding, for each way of asking."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from threading import get_ident
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from edgerun.core.arrays import Array
from edgerun.core.cutouts import Cutout
from edgerun.core.geometry import Geometry, Region
from edgerun.core.options import Options
from edgerun.core.planes import Planes
from edgerun.errors import CLOSED, InputError, ModelError
from edgerun.images import Frame, ImageSource, load_image
from edgerun.loading import ModelPlan
from edgerun.preprocess.cutting import cut
from edgerun.preprocess.preprocessors import ImagePreprocessor, check_tensors
from edgerun.results.result import Result
from edgerun.results.uncutting import move_to_image
from edgerun.runtime.dispatcher import Dispatcher
from edgerun.runtime.job import Work
from edgerun.runtime.regions import Part, region_preprocessing
from edgerun.runtime.stats import Stats, StatsCollector
from edgerun.runtime.supervisor import Supervisor

if TYPE_CHECKING:
    from edgerun.runtime.recording.format import Call
    from edgerun.runtime.recording.reader import RecordedFrame

_MOST_PARALLEL = 1024

Prepared = tuple[Sequence[Array], Geometry, float]  # device inputs, and the seconds that they took
Inferred = tuple[Sequence[Array], float, float]  # device outputs; seconds of waiting and of running


class Request(NamedTuple):
    """What is wanted of a frame."""

    options: Options
    region: Region | None
    keep_raw: bool
    timestamp: float | None = None  # of a streamed frame, for a recording


class Pipeline:
    """Joins a model's plan to its device. Every frame goes through the one dispatcher.

    Recording and replay are subclasses, so that a frame's usual way never has to ask about them.
    """

    takes_planes = True  # a recording holds whole pictures, and a replay looks for those

    def __init__(self, plan: ModelPlan, options: Options, device: Supervisor) -> None:
        self.plan, self.options, self.device = plan, options, device
        self.loosest = options  # what a runtime's own NMS was opened with
        self.stats = StatsCollector()
        self.dispatcher = Dispatcher(lambda: device.depth, self.stats)
        self._feed = self._region_feed = plan.compile_kernels()
        self.region_preprocessing = region_preprocessing(plan)
        if self.region_preprocessing not in (None, plan.preprocessing):
            assert self.region_preprocessing is not None
            self._region_feed = ImagePreprocessor(plan.feed, self.region_preprocessing)
        # The threads of a batch wait for each other, so none of them may be one that Ctrl-C stops.
        self._is_unbatched = not device.is_chip or plan.spec.inputs[0].batch == 1
        self._completions = deque([0.0], _MOST_PARALLEL)  # when the latest frames left the device

    @cached_property
    def feed(self) -> ImagePreprocessor:
        if self._feed is None:
            raise ModelError(self.plan.why_no_pictures)
        return self._feed

    def statistics(self) -> Stats:
        return self.stats.stats(self.device.reopens, self.device.hung)

    def check(self) -> None:
        """Raise if the model takes no more frames."""
        self.device.check()
        if self.dispatcher.is_closing:
            raise ModelError(CLOSED)

    def choose(self, values: Mapping[str, Any]) -> Options:
        """A call's options, once it is sure that the model can take pictures with them."""
        self.check()
        _ = self.feed
        if not values:
            return self.options
        chosen = self.options.updated(values, self.plan.labels)
        self.check_options(chosen)
        return chosen

    def check_options(self, wanted: Options) -> None:
        self.plan.check_options(self.loosest, wanted)

    def predict(
        self, img: ImageSource, options: Options, region: Region | None, keep_raw: bool
    ) -> Result:
        """Preprocessing and decoding stay on the caller's thread."""
        stats, callers, token = self.stats, self.dispatcher.callers, object()
        try:
            callers[token] = get_ident()
            if self.dispatcher.is_closing:  # since `choose` looked
                raise ModelError(CLOSED)
            stats.begin(token)
            prepared = self._prepare(img, options, region)
            result = self._decode(prepared, self.infer(prepared[0]), options, keep_raw)
            stats.end(token, "results")
            return result
        except Exception:
            stats.end(token, "failures")
            raise
        finally:
            if token in callers:  # not a call, so Ctrl-C cannot come before it
                del callers[token]
            if token in stats.pending:  # Ctrl-C
                stats.end(token, "drops")

    def run(self, tensors: Sequence[Array]) -> list[Array]:
        """The source model's inputs to its outputs."""
        self.check()
        inputs = self._prepare_tensors(check_tensors(tensors, self.plan.feed.ports))
        return self.plan.tail.run(self.infer(inputs)[0])

    def infer(self, inputs: Sequence[Array]) -> Inferred:
        """Run device buffers in their turn, and wait for them."""
        work = partial(self._infer, inputs, False)
        return self.dispatcher.call(work, may_inline=self._is_unbatched and not self.device.fault)

    def submit(
        self, img: ImageSource, request: Request, block: bool, owner: object
    ) -> Future[Result]:
        """Preprocess here, and do the rest on the pool.

        `owner` is kept alive until the frame is done, since dropping a model closes it.
        """
        self.device.acquire_free_devices()
        if not block:
            self.dispatcher.check_room()
        try:
            prepared = self._prepare(img, request.options, request.region)
        except InputError:
            self.stats.count("failures")
            raise

        def finish(waited: float, _owner: object = owner) -> Result:
            return self._finish(prepared, request, waited)

        return self.dispatcher.submit(finish, block=block)

    def predict_later(self, img: ImageSource, request: Request) -> Future[Result]:
        """Do everything on the pool, and return at once."""
        return self.dispatcher.submit(partial(self.process, img, request), block=False)

    def region_work(
        self,
        frame: Frame,
        parts: Sequence[Part | None],
        options: Options,
        keep_raw: bool = False,
        tickets: Sequence[Any] | None = None,
    ) -> list[Work[Result]]:
        """The dispatcher's work for each part of a picture. With no `tickets`, they are tiles."""
        options = msgspec.structs.replace(options, color=frame.color)
        if tickets is None:
            tickets = self.tickets(frame, parts, options, "tiles")
        return [
            partial(self._process_part, frame, Request(options, part, keep_raw), ticket)
            for part, ticket in zip(parts, tickets, strict=True)
        ]

    def tickets(
        self, frame: Frame, parts: Sequence[Part | None], options: Options, call: Call
    ) -> list[Any]:
        """For each part of one call, its place in a recording. `_prepare` is handed it."""
        return [None] * len(parts)

    def tickets_again(self, frame: Frame, recorded: RecordedFrame, options: Options) -> list[Any]:
        return self.tickets(frame, recorded.regions, options, recorded.call)

    def process(self, img: ImageSource, request: Request, waited: float) -> Result:
        """A whole frame, on one of the pool's threads."""
        self.device.acquire_free_devices()
        return self._finish(self._prepare(img, request.options, request.region), request, waited)

    def process_planes(self, planes: Planes, request: Request, waited: float) -> Result:
        """`process` for a video decoder's own picture, if this pipeline `takes_planes`."""
        self.device.acquire_free_devices()
        started = perf_counter()
        feed = self.feed if request.region is None else self._region_feed or self.feed
        inputs, geometry = feed(planes, request.region)
        return self._finish((inputs, geometry, perf_counter() - started), request, waited)

    def close(self) -> None:
        self.dispatcher.close(self.device.close)

    def _process_part(self, frame: Frame, request: Request, ticket: Any, waited: float) -> Result:
        self.device.acquire_free_devices()
        prepared = self._prepare(frame.pixels, request.options, request.region, ticket)
        result = self._finish(prepared, request, waited)
        if isinstance(request.region, Cutout):
            move_to_image(result, request.region, frame.size)
        return result

    def _finish(self, prepared: Prepared, request: Request, waited: float) -> Result:
        inferred = self._infer(prepared[0], True, waited)
        return self._decode(prepared, inferred, request.options, request.keep_raw)

    def _prepare(
        self, img: ImageSource, options: Options, region: Region | None, ticket: Any = None
    ) -> Prepared:
        """After this, the image is no longer needed."""
        started = perf_counter()
        frame = load_image(img, options.color)
        if region is None:
            inputs, geometry = self.feed(frame)
        elif isinstance(region, Cutout):
            inputs, geometry = (self._region_feed or self.feed)(cut(frame, region))
        else:
            inputs, geometry = (self._region_feed or self.feed)(frame, region)
        return inputs, geometry, perf_counter() - started

    def _prepare_tensors(self, tensors: Sequence[Array]) -> Sequence[Array]:
        return self.plan.feed(tensors)

    def _infer(self, inputs: Sequence[Array], wait_for_batch: bool, waited: float) -> Inferred:
        completions = self._completions
        started = sent = perf_counter()
        outputs = self.device.run(inputs, wait_for_batch=wait_for_batch)
        # No runtime says when a frame started. It cannot have been before a place came free,
        # which was when the frame `parallel` ahead of it ended.
        if completions[-1] > sent and len(completions) >= (parallel := self.device.parallel):
            started = max(sent, completions[-parallel])
        ended = perf_counter()
        completions.append(ended)
        return outputs, waited + (started - sent), ended - started

    def _decode(
        self, prepared: Prepared, inferred: Inferred, options: Options, keep_raw: bool
    ) -> Result:
        started = perf_counter()
        outputs, waited, ran = inferred
        result = self.plan.decode(outputs, prepared[1], options, keep_raw)
        wait, device = waited * 1e3, ran * 1e3
        result.timing = {
            "preprocess": prepared[2] * 1e3,
            "inference": wait + device,
            "postprocess": (perf_counter() - started) * 1e3,
            "wait": wait,
            "device": device,
        }
        self.stats.time(result.timing)
        return result
