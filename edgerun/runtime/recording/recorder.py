"""`record=`: inference that also hands each picture and its answers to a writer."""

import time
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.cutouts import Cutout
from edgerun.core.options import Options
from edgerun.core.planes import Planes
from edgerun.images import Frame
from edgerun.loading import ModelPlan
from edgerun.runtime.inference import Call, Inference, Trips
from edgerun.runtime.recording.format import Answer, Header, Session, layouts
from edgerun.runtime.recording.writer import FrameWriter
from edgerun.runtime.regions import Part, region_preprocessing
from edgerun.runtime.supervisor import Supervisor


class Recorder(Inference):
    """Answers are kept before they are decoded, so a frame that fails there is recorded too."""

    def __init__(
        self,
        plan: ModelPlan,
        device: Supervisor,
        loosest: Options,
        session: Session,
        writer: FrameWriter,
    ) -> None:
        super().__init__(plan, device, loosest)
        self._session, self.writer = session, writer
        self._preprocessing = msgspec.to_builtins(plan.preprocessing)
        self._region_preprocessing = msgspec.to_builtins(region_preprocessing(plan))

    def begin(self, call: Call) -> Trips:
        if not call.parts:
            return self
        given, options, how = call.given, {}, {}
        if isinstance(given, Planes):
            from edgerun.preprocess.cameras import to_bgr  # loads numba

            given = Frame(to_bgr(given), "bgr", given.size)
        if isinstance(given, Frame):
            inputs = [given.pixels[..., 0] if given.color in ("nv12", "i420") else given.pixels]
            options = {**msgspec.to_builtins(call.options), "color": given.color}
            how = self._preprocessing if call.parts[0] is None else self._region_preprocessing
        else:
            ports = self.plan.feed.ports
            inputs = [np.asarray(t, port.dtype) for t, port in zip(given, ports, strict=True)]
        if self._session.device != (device := self.device.backend.device):  # it took further cards
            self._session = msgspec.structs.replace(self._session, device=device)
        when = call.origin.timestamp if call.origin else time.time()
        header = Header(self._session, when, call.kind, options, how, layouts(inputs), ())
        return _Draft(self, header, inputs, call.parts)

    def counts(self) -> dict[str, Any]:
        return {"recorded": self.writer.written, "unrecorded": self.writer.lost}

    def flush(self) -> None:
        self.writer.wait()

    def close(self) -> None:
        self.writer.close()


class _Draft:
    """A call's picture, collecting the answers for its parts."""

    def __init__(
        self,
        recorder: Recorder,
        header: Header,
        inputs: Sequence[Array],
        parts: Sequence[Part | None],
    ) -> None:
        self._recorder, self._header, self._parts = recorder, header, parts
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
            writer.put(header, [*self._inputs, *(a for _, outputs in answers for a in outputs)])


def _copies(arrays: Sequence[Array]) -> list[Array]:
    """Holding the device's own buffers would empty their pool whenever the disk is slow."""
    return [np.array(array, order="C") for array in arrays]


def _describe(part: Part | None, outputs: Sequence[Array]) -> Answer:
    if isinstance(part, Cutout):
        return Answer(layouts(outputs), cutout=(*part,))
    return Answer(layouts(outputs), region=part)
