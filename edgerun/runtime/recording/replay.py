"""`replay=`: a pipeline whose answers come from a recording."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import msgspec

from edgerun.core.arrays import Array
from edgerun.core.cutouts import Cutout
from edgerun.core.geometry import Region, region_rect
from edgerun.core.options import Options
from edgerun.images import Frame, ImageSource, load_bgr, load_image
from edgerun.loading import ModelPlan
from edgerun.runtime.pipeline import Pipeline, Prepared
from edgerun.runtime.recording.answers import Place, RecordedAnswers
from edgerun.runtime.recording.reader import RecordedFrame
from edgerun.runtime.supervisor import Supervisor


class ReplayBackend:
    """Is sent the recorded outputs in place of inputs, and gives them back."""

    device = "replay"
    capacity = parallel = 1
    hung = 0

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        return inputs

    def acquire_free_devices(self) -> None:
        pass

    def close(self) -> None:
        pass


class ReplayPipeline(Pipeline):
    """Geometry, decoding, the queue and the statistics are those of a run on the device."""

    takes_planes = False

    def __init__(
        self, plan: ModelPlan, options: Options, device: Supervisor, answers: RecordedAnswers
    ) -> None:
        answers.check_options(options)
        super().__init__(plan, options, device)
        self.answers = answers

    def check_options(self, wanted: Options) -> None:
        """Each frame has the thresholds of the run that recorded it, and is checked by itself."""
        self.plan.check_options(wanted, wanted)
        self.answers.check_options(wanted)

    def tickets_again(self, frame: Frame, recorded: RecordedFrame, options: Options) -> list[Any]:
        """A picture may have been recorded twice, and a faulty chip may have answered otherwise."""
        return [Place(recorded.path, number) for number in range(len(recorded.regions))]

    def _prepare(
        self, img: ImageSource, options: Options, region: Region | None, ticket: Any = None
    ) -> Prepared:
        started = perf_counter()
        frame = load_image(img, options.color)
        options = msgspec.structs.replace(options, color=frame.color)
        _, geometry, _ = super()._prepare(frame.pixels, options, region)
        preprocessing = self.plan.preprocessing if region is None else self.region_preprocessing
        part = (
            region
            if region is None or isinstance(region, Cutout)
            else region_rect(region, frame.size).corners
        )
        bgr = load_bgr(frame.pixels, frame.color)
        outputs = self.answers.for_picture(bgr, part, options, preprocessing, ticket)
        return outputs, geometry, perf_counter() - started

    def _prepare_tensors(self, tensors: Sequence[Array]) -> Sequence[Array]:
        return self.answers.for_tensors(tensors, self.options)
