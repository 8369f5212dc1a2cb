"""`replay=`: inference whose answers come from a recording."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from edgerun.core.arrays import Array
from edgerun.core.options import Options
from edgerun.core.planes import Planes
from edgerun.images import load_bgr
from edgerun.loading import ModelPlan
from edgerun.runtime.inference import Call, Inference, Trips
from edgerun.runtime.recording.answers import Place, RecordedAnswers
from edgerun.runtime.regions import region_preprocessing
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


class Replay(Inference):
    """Geometry, decoding, the queue and the statistics are those of a run on the device."""

    def __init__(self, plan: ModelPlan, loosest: Options, answers: RecordedAnswers) -> None:
        super().__init__(plan, Supervisor(ReplayBackend, is_chip=False), loosest)
        self.answers, self._region_preprocessing = answers, region_preprocessing(plan)

    def check_options(self, wanted: Options) -> None:
        """Each frame has the thresholds of the run that recorded it, and is checked by itself."""
        self.plan.check_options(wanted, wanted)
        self.answers.check_options(wanted)

    def begin(self, call: Call) -> Trips:
        from edgerun.preprocess.cameras import to_bgr  # loads numba

        given = call.given
        if isinstance(given, list):
            return _Lookup(self, lambda _: self.answers.for_tensors(given, call.options))
        bgr = to_bgr(given) if isinstance(given, Planes) else load_bgr(given.pixels, given.color)

        def find(index: int) -> list[Array]:
            part = call.parts[index]
            how = self.plan.preprocessing if part is None else self._region_preprocessing
            # A picture may have been recorded twice, and a faulty chip may have answered otherwise.
            preferred = Place(call.recorded, index) if call.recorded else None
            return self.answers.for_picture(bgr, part, call.options, how, preferred)

        return _Lookup(self, find)


class _Lookup(NamedTuple):
    replay: Replay
    find: Callable[[int], list[Array]]

    def run(self, index: int, inputs: Sequence[Array], wait_for_batch: bool) -> Sequence[Array]:
        return self.replay.run(index, self.find(index), wait_for_batch)

    def finish(self) -> None:
        pass
