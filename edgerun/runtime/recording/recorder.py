"""`record=`: inference that also hands each picture and its answers to a writer."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.cutouts import Cutout
from edgerun.core.options import Options
from edgerun.core.planes import Planes
from edgerun.loading import ModelPlan
from edgerun.runtime.inference import Call, Inference, Origin, Trips
from edgerun.runtime.recording.format import (
    Answer,
    Header,
    Moment,
    Session,
    SourceName,
    Yuv,
    layouts,
    moment_of,
    stored_name,
)
from edgerun.runtime.recording.writer import FrameWriter
from edgerun.runtime.regions import Part, region_preprocessing
from edgerun.runtime.supervisor import Supervisor

_MOST_REUSED = 1000  # in one header


class Recorder(Inference):
    """Answers are kept before they are decoded, so a frame that fails there is recorded too."""

    def __init__(
        self,
        plan: ModelPlan,
        device: Supervisor,
        nms_options: Options,
        session: Session,
        writer: FrameWriter,
    ) -> None:
        super().__init__(plan, device, nms_options)
        self._session, self.writer = session, writer
        self._preprocessing = msgspec.to_builtins(plan.preprocessing)
        self._region_preprocessing = msgspec.to_builtins(region_preprocessing(plan))
        # These go into the next frame's file. A file each would soon push the pictures out.
        self._reused: deque[Moment] = deque()

    def begin(self, call: Call) -> Trips:
        if not call.parts:
            return self
        given, yuv = call.given, None
        if isinstance(given, list):
            ports, options, how = self.plan.feed.ports, {}, {}
            inputs = [np.asarray(t, port.dtype) for t, port in zip(given, ports, strict=True)]
        else:
            if isinstance(given, Planes):
                yuv = Yuv(*msgspec.to_builtins(given[2:]))
                sizes = zip(given.yuv, yuv.shapes(*given.stored_size), strict=True)
                inputs, color = [plane[:rows, :columns] for plane, (rows, columns) in sizes], "bgr"
            else:
                color = given.color
                inputs = [given.pixels[..., 0] if color in ("nv12", "i420") else given.pixels]
            options = {**msgspec.to_builtins(call.options), "color": color}
            how = self._preprocessing if call.parts[0] is None else self._region_preprocessing
        if self._session.device != (device := self.device.backend.device):  # it took further cards
            self._session = msgspec.structs.replace(self._session, device=device)
        when = call.origin.timestamp if call.origin else time.time()
        header = Header(
            self._session,
            when,
            call.kind,
            options,
            how,
            layouts(inputs),
            yuv=yuv,
            origin=call.origin and moment_of(call.origin),
            weak_below=call.weak_below,
        )
        return _Draft(self, header, inputs, call.parts, bool(call.origin and call.origin.can_wait))

    def note_reused(self, origin: Origin) -> None:
        self._reused.append(moment_of(origin))
        if len(self._reused) >= _MOST_REUSED:
            self._keep_news()

    def note_down(self, source: Any) -> None:
        self._keep_news(stored_name(source))

    def keep(self, header: Header, arrays: Sequence[Array], can_wait: bool) -> None:
        reused = []
        with suppress(IndexError):  # another stream's thread may be taking them too
            while True:
                reused.append(self._reused.popleft())
        header = msgspec.structs.replace(header, reused=tuple(reused))
        self.writer.put(header, arrays, can_wait=can_wait)

    def counts(self) -> dict[str, Any]:
        return {"recorded": self.writer.written, "unrecorded": self.writer.lost}

    def close(self) -> None:
        if self._reused:
            self._keep_news(can_wait=True)
        self.writer.close()

    def _keep_news(self, *down: SourceName, can_wait: bool = False) -> None:
        self.keep(Header(self._session, time.time(), None, down=down), [], can_wait)


class _Draft:
    """A call's picture, collecting the answers for its parts."""

    def __init__(
        self,
        recorder: Recorder,
        header: Header,
        inputs: Sequence[Array],
        parts: Sequence[Part | None],
        can_wait: bool,
    ) -> None:
        self._recorder, self._header, self._parts = recorder, header, parts
        self._can_wait = can_wait
        self._inputs = _copies(inputs)  # the caller may draw on the picture, or refill it
        self._size = sum(array.nbytes for array in inputs)
        self._answers: dict[int, list[Array]] = {}

    def run(self, index: int, inputs: Sequence[Array], wait_for_batch: bool) -> Sequence[Array]:
        outputs = self._recorder.run(index, inputs, wait_for_batch)
        self._size += sum(array.nbytes for array in outputs)
        if self._size <= self._recorder.writer.largest:
            self._answers[index] = _copies(outputs)
        return outputs

    def finish(self) -> None:
        """With the answers that it has, which is all of them unless a part has failed."""
        writer, answers = self._recorder.writer, sorted(self._answers.copy().items())
        if self._size > writer.largest:
            writer.refuse_large_frame()
        elif answers:
            header = msgspec.structs.replace(
                self._header,
                call=self._header.call if len(answers) == len(self._parts) else "regions",
                answers=tuple(_describe(self._parts[index], outputs) for index, outputs in answers),
            )
            arrays = [*self._inputs, *(array for _, outputs in answers for array in outputs)]
            self._recorder.keep(header, arrays, self._can_wait)


def _copies(arrays: Sequence[Array]) -> list[Array]:
    """Holding the device's own buffers would empty their pool whenever the disk is slow."""
    return [np.array(array, order="C") for array in arrays]


def _describe(part: Part | None, outputs: Sequence[Array]) -> Answer:
    if isinstance(part, Cutout):
        return Answer(layouts(outputs), cutout=(*part,))
    return Answer(layouts(outputs), region=part)
