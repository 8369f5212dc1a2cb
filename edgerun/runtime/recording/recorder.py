"""`record=`: a pipeline that also hands each frame and its answer to a writer."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.cutouts import Cutout
from edgerun.core.geometry import Region, region_rect
from edgerun.core.options import Options
from edgerun.images import Frame, ImageSource, load_image
from edgerun.loading import ModelPlan
from edgerun.results.result import Result
from edgerun.runtime.pipeline import Inferred, Pipeline, Prepared, Request
from edgerun.runtime.recording.format import Answer, Call, Header, Session, layouts
from edgerun.runtime.recording.writer import FrameWriter
from edgerun.runtime.regions import Part
from edgerun.runtime.stats import Stats
from edgerun.runtime.supervisor import Supervisor


class _Draft:
    """A call's picture, collecting the answers for its regions from several threads."""

    def __init__(
        self,
        writer: FrameWriter,
        header: Header,
        inputs: Sequence[Array],
        parts: Sequence[Part | None],
    ) -> None:
        self._writer, self._header, self._parts = writer, header, parts
        self._inputs = _copies(inputs)  # the caller may draw on the picture, or refill it
        self._size = sum(array.nbytes for array in inputs)
        self._answers: dict[int, list[Array]] = {}
        self._lock = threading.Lock()
        self._is_finished = False

    def set_time(self, timestamp: float) -> None:
        self._header = msgspec.structs.replace(self._header, time=timestamp)

    def add(self, index: int, outputs: Sequence[Array]) -> None:
        with self._lock:
            if self._is_finished:
                return
            self._answers[index] = _copies(outputs)
            self._size += sum(array.nbytes for array in outputs)
        if len(self._answers) == len(self._parts) or self._size > self._writer.largest:
            self.finish()

    def finish(self) -> None:
        """With the answers that it has, which is all of them unless a region has failed."""
        with self._lock:
            self._is_finished, answers, self._answers = True, sorted(self._answers.items()), {}
        if not answers:
            return
        if self._size > self._writer.largest:
            self._writer.refuse_large_frame()
            return
        header = msgspec.structs.replace(
            self._header,
            call=self._header.call if len(answers) == len(self._parts) else "regions",
            answers=tuple(_describe(self._parts[index], outputs) for index, outputs in answers),
        )
        self._writer.put(header, [*self._inputs, *(a for _, outputs in answers for a in outputs)])


_Ticket = tuple[_Draft, int]


class _Ticketed(list[Array]):
    """A frame's input buffers, and the place for their answer."""

    def __init__(self, buffers: Sequence[Array], ticket: _Ticket) -> None:
        super().__init__(buffers)
        self.buffers, self.ticket = buffers, ticket


class RecordingPipeline(Pipeline):
    """A frame is kept before it is decoded, so one that fails there is in the recording too."""

    takes_planes = False

    def __init__(
        self,
        plan: ModelPlan,
        options: Options,
        device: Supervisor,
        session: Session,
        start_writer: Callable[[], FrameWriter],
    ) -> None:
        super().__init__(plan, options, device)
        self._session = session
        self._preprocessing = msgspec.to_builtins(plan.preprocessing)
        self._region_preprocessing = msgspec.to_builtins(self.region_preprocessing)
        self.writer = start_writer()  # last, so that a failure above leaves no thread

    def close(self) -> None:
        try:
            super().close()
        finally:
            self.writer.close()

    def statistics(self) -> Stats:
        stats = super().statistics()
        return replace(stats, recorded=self.writer.written, unrecorded=self.writer.lost)

    def tickets(
        self, frame: Frame, parts: Sequence[Part | None], options: Options, call: Call
    ) -> list[Any]:
        if not parts:
            return []
        preprocessing = self._preprocessing if parts[0] is None else self._region_preprocessing
        values = {**msgspec.to_builtins(options), "color": frame.color}
        pixels = frame.pixels[..., 0] if frame.color in ("nv12", "i420") else frame.pixels
        header = self._header(call, values, preprocessing, [pixels])
        draft = _Draft(self.writer, header, [pixels], parts)
        return [(draft, index) for index in range(len(parts))]

    def _header(
        self, call: Call, options: dict[str, Any], how: dict[str, Any], inputs: Sequence[Array]
    ) -> Header:
        session = self._session
        if session.device != (device := self.device.backend.device):  # it took further cards
            session = self._session = msgspec.structs.replace(session, device=device)
        return Header(session, time.time(), call, options, how, layouts(inputs), ())

    def _prepare(
        self, img: ImageSource, options: Options, region: Region | None, ticket: Any = None
    ) -> Prepared:
        started = time.perf_counter()
        frame = load_image(img, options.color)
        options = msgspec.structs.replace(options, color=frame.color)
        inputs, geometry, _ = super()._prepare(frame.pixels, options, region)
        if ticket is None:
            part = None if region is None else region_rect(region, frame.size).corners
            [ticket] = self.tickets(frame, [part], options, "predict")
        return _Ticketed(inputs, ticket), geometry, time.perf_counter() - started

    def _prepare_tensors(self, tensors: Sequence[Array]) -> Sequence[Array]:
        given = [np.asarray(t, p.dtype) for t, p in zip(tensors, self.plan.feed.ports, strict=True)]
        draft = _Draft(self.writer, self._header("run", {}, {}, given), given, [None])
        return _Ticketed(super()._prepare_tensors(tensors), (draft, 0))

    def _finish(self, prepared: Prepared, request: Request, waited: float) -> Result:
        assert isinstance(prepared[0], _Ticketed)
        if request.timestamp is not None:  # a stream's frames overtake each other on the pool
            prepared[0].ticket[0].set_time(request.timestamp)
        return super()._finish(prepared, request, waited)

    def _infer(self, inputs: Sequence[Array], wait_for_batch: bool, waited: float) -> Inferred:
        assert isinstance(inputs, _Ticketed)
        inferred = super()._infer(inputs.buffers, wait_for_batch, waited)
        draft, index = inputs.ticket
        draft.add(index, inferred[0])
        return inferred

    def _process_part(self, frame: Frame, request: Request, ticket: Any, waited: float) -> Result:
        try:
            return super()._process_part(frame, request, ticket, waited)
        except Exception:
            ticket[0].finish()  # the other regions are dropped, and would be waited for in vain
            raise


def _copies(arrays: Sequence[Array]) -> list[Array]:
    """Holding the device's own buffers would empty their pool whenever the disk is slow."""
    return [np.array(array, order="C") for array in arrays]


def _describe(part: Part | None, outputs: Sequence[Array]) -> Answer:
    if isinstance(part, Cutout):
        return Answer(layouts(outputs), cutout=(*part,))
    return Answer(layouts(outputs), region=part)
