"""One frame's way through preprocessing, the device and decoding, for each way of asking."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property, partial
from threading import get_ident
from time import perf_counter
from typing import Any, NamedTuple

from edgerun.core.arrays import Array
from edgerun.core.cutouts import Cutout
from edgerun.core.geometry import Geometry, Region, region_rect
from edgerun.core.options import Options
from edgerun.core.planes import Planes
from edgerun.errors import CLOSED, InputError, ModelError
from edgerun.images import ImageSource, load_image
from edgerun.preprocess.cutting import crop, cut
from edgerun.preprocess.preprocessors import ImagePreprocessor, check_tensors
from edgerun.results.result import Result
from edgerun.results.uncutting import move_to_image
from edgerun.runtime.dispatcher import Dispatcher
from edgerun.runtime.inference import Call, Inference, Trips
from edgerun.runtime.job import Work
from edgerun.runtime.regions import Align, Part, lay_regions, region_preprocessing
from edgerun.runtime.stats import Stats, StatsCollector

_MOST_PARALLEL = 1024

Inferred = tuple[Sequence[Array], float, float]  # device outputs; seconds of waiting and of running


class Request(NamedTuple):
    """What is wanted of a single picture."""

    options: Options
    region: Region | None
    keep_raw: bool


class Prepared(NamedTuple):
    """One part of a call, ready for the device. It holds nothing of the picture."""

    inputs: Sequence[Array]
    geometry: Geometry
    seconds: float


class Pipeline:
    """Joins a model's plan to its inference. Every frame goes through the one dispatcher."""

    def __init__(self, inference: Inference, options: Options) -> None:
        plan, device = inference.plan, inference.device
        self.plan, self.device, self.inference, self.options = plan, device, inference, options
        self.stats = StatsCollector()
        self.dispatcher = Dispatcher(lambda: device.depth, self.stats)
        self._feed = self._region_feed = plan.compile_kernels()
        if (of_regions := region_preprocessing(plan)) and of_regions != plan.preprocessing:
            self._region_feed = ImagePreprocessor(plan.feed, of_regions)
        # The threads of a batch wait for each other, so none of them may be one that Ctrl-C stops.
        self._is_unbatched = not device.is_chip or plan.spec.inputs[0].batch == 1
        self._completions = deque([0.0], _MOST_PARALLEL)  # when the latest frames left the device

    @cached_property
    def feed(self) -> ImagePreprocessor:
        if self._feed is None:
            raise ModelError(self.plan.why_no_pictures)
        return self._feed

    def statistics(self) -> Stats:
        stats = self.stats.stats(self.device.reopens, self.device.hung)
        return replace(stats, **self.inference.counts())

    def check(self) -> None:
        """Raise if the model takes no more frames."""
        self.device.check()
        if self.dispatcher.is_closing:
            raise ModelError(CLOSED)

    def choose(self, values: Mapping[str, Any]) -> Options:
        """A call's options. Raises if the model cannot take pictures with them."""
        self.check()
        _ = self.feed
        if not values:
            return self.options
        chosen = self.options.updated(values, self.plan.labels)
        self.inference.check_options(chosen)
        return chosen

    def lay_regions(
        self,
        regions: Iterable[Region] | Result,
        image_size: tuple[int, int],
        margin: float,
        align: Align | None = None,
    ) -> list[Part]:
        """What this model sees of each region, in `predict_regions` and in a stream's `then`."""
        size, task = self.feed.size, self.plan.decoder.task
        return lay_regions(regions, image_size, size, margin=margin, align=align, task=task)

    def predict(self, img: ImageSource, request: Request) -> Result:
        """Preprocessing and decoding stay on the caller's thread."""
        stats, callers, token = self.stats, self.dispatcher.callers, object()
        try:
            callers[token] = get_ident()
            if self.dispatcher.is_closing:  # closed since `choose` checked
                raise ModelError(CLOSED)
            stats.begin(token)
            prepared, trips = self._load_and_prepare(img, request)
            inferred = self._infer_in_turn(trips, prepared.inputs)
            result = self._decode(prepared, inferred, request.options, request.keep_raw)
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
        given = check_tensors(tensors, self.plan.feed.ports)
        trips = self.inference.begin(Call("run", given, [None], self.options))
        return self.plan.tail.run(self._infer_in_turn(trips, self.plan.feed(given))[0])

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
            prepared, trips = self._load_and_prepare(img, request)
        except InputError:
            self.stats.count("failures")
            raise

        def finish(waited: float, _owner: object = owner) -> Result:
            return self._finish(prepared, trips, request, waited)

        return self.dispatcher.submit(finish, block=block)

    def predict_later(self, img: ImageSource, request: Request) -> Future[Result]:
        """Do everything on the pool, and return at once."""

        def work(waited: float) -> Result:
            self.device.acquire_free_devices()
            return self._finish(*self._load_and_prepare(img, request), request, waited)

        return self.dispatcher.submit(work, block=False)

    def predict_parts(self, call: Call) -> list[Result]:
        """A result for each part, with the device kept busy."""
        works, trips = self.begin(call)
        try:
            return self.dispatcher.call_all(works, counted=True)
        finally:
            trips.finish()

    def begin(self, call: Call) -> tuple[list[Work[Result]], Trips]:
        """The dispatcher's work for each part. Call `finish` on the trips once that is done."""
        self.device.acquire_free_devices()
        trips = self.inference.begin(call)
        return [partial(self._process, call, trips, n) for n in range(len(call.parts))], trips

    def close(self) -> None:
        self.dispatcher.close(self.device.close)

    def _load_and_prepare(self, img: ImageSource, request: Request) -> tuple[Prepared, Trips]:
        """After this, the caller may reuse the image."""
        started = perf_counter()
        frame = load_image(img, request.options.color)
        part = None if request.region is None else region_rect(request.region, frame.size).corners
        call = Call("predict", frame, [part], request.options)
        trips = self.inference.begin(call)
        return self._prepare(call, part, started), trips

    def _finish(self, prepared: Prepared, trips: Trips, request: Request, waited: float) -> Result:
        inferred = self._infer(trips, 0, prepared.inputs, True, waited)
        trips.finish()
        return self._decode(prepared, inferred, request.options, request.keep_raw)

    def _process(self, call: Call, trips: Trips, index: int, waited: float) -> Result:
        """All three stages for one part, on one of the pool's threads."""
        part = call.parts[index]
        prepared = self._prepare(call, part, perf_counter())
        inferred = self._infer(trips, index, prepared.inputs, True, waited)
        result = self._decode(prepared, inferred, call.options, call.keep_raw)
        if isinstance(part, Cutout):
            assert not isinstance(call.given, list)
            move_to_image(result, part, call.given.size)
        return result

    def _prepare(self, call: Call, part: Part | None, started: float) -> Prepared:
        picture, feed = call.given, self.feed if part is None else self._region_feed or self.feed
        assert not isinstance(picture, list)
        if isinstance(part, Cutout):
            inputs, geometry = feed(cut(picture, part))
        elif part and call.kind == "regions" and isinstance(picture, Planes):
            # A region is usually enlarged, so converting its colours first is cheaper.
            rect = region_rect(part, picture.size)
            inputs, geometry = feed(crop(picture, rect))
            geometry = geometry.inside(picture.size, rect)
        else:
            inputs, geometry = feed(picture, part)
        return Prepared(inputs, geometry, perf_counter() - started)

    def _infer_in_turn(self, trips: Trips, inputs: Sequence[Array]) -> Inferred:
        """Run a call's only part, and wait for it."""
        work = partial(self._infer, trips, 0, inputs, False)
        may_inline = self._is_unbatched and not self.device.fault
        inferred = self.dispatcher.call(work, may_inline=may_inline)
        trips.finish()
        return inferred

    def _infer(
        self, trips: Trips, index: int, inputs: Sequence[Array], wait_for_batch: bool, waited: float
    ) -> Inferred:
        completions = self._completions
        started = sent = perf_counter()
        outputs = trips.run(index, inputs, wait_for_batch)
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
        result = self.plan.decode(outputs, prepared.geometry, options, keep_raw)
        wait, device = waited * 1e3, ran * 1e3
        result.timing = {
            "preprocess": prepared.seconds * 1e3,
            "inference": wait + device,
            "postprocess": (perf_counter() - started) * 1e3,
            "wait": wait,
            "device": device,
        }
        self.stats.time(result.timing)
        return result
