"""The step from device inputs to device outputs. Recording wraps it, and a replay replaces it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from edgerun.core.arrays import Array
from edgerun.core.options import Options
from edgerun.core.planes import Planes
from edgerun.images import Frame
from edgerun.loading import ModelPlan
from edgerun.runtime.regions import Part
from edgerun.runtime.supervisor import Supervisor

Kind = Literal["predict", "regions", "tiles", "run"]


class Origin(NamedTuple):
    """Where and when a stream's frame was taken."""

    source: Any
    number: int  # among its source's frames
    timestamp: float  # Unix time
    position: float | None  # as `Result.position`
    seconds: float  # on the tracker's clock
    can_wait: bool = False  # no source is live, so recording may wait for a slow disk


class Call(NamedTuple):
    """One picture, and a trip to the device for each of its `parts`."""

    kind: Kind
    given: Frame | Planes | list[Array]  # a list is the tensors of `run`
    parts: Sequence[Part | None]  # None is the whole picture
    options: Options
    keep_raw: bool = False
    origin: Origin | None = None
    recorded: Path | None = None  # the recorded frame that this call repeats
    weak_below: float = 0.0  # rows that score less are there only for a tracker


class Trips(Protocol):
    """One call's trips to the device."""

    def run(self, index: int, inputs: Sequence[Array], wait_for_batch: bool) -> Sequence[Array]:
        """The outputs for one part. Several threads may call this at once."""

    def finish(self) -> None:
        """No more parts will run. A stream calls this in the order of its frames."""


class Inference:
    """Runs each part on the device. A plain call needs no state, so this is its `Trips` too."""

    replays: str | None = None  # the hash of the model whose recorded answers it gives

    def __init__(self, plan: ModelPlan, device: Supervisor, nms_options: Options) -> None:
        self.plan, self.device = plan, device
        self.nms_options = nms_options  # what a runtime's own NMS was opened with

    def check_options(self, wanted: Options) -> None:
        self.plan.check_options(self.nms_options, wanted)

    def begin(self, call: Call) -> Trips:
        """The call's picture may change once this returns."""
        return self

    def run(self, index: int, inputs: Sequence[Array], wait_for_batch: bool) -> Sequence[Array]:
        return self.device.run(inputs, wait_for_batch=wait_for_batch)

    def finish(self) -> None:
        pass

    def note_reused(self, origin: Origin) -> None:
        """A stream's frame has repeated the result before it. Called in order with `finish`."""

    def note_down(self, source: Any) -> None:
        """A stream's source has gone down."""

    def counts(self) -> dict[str, Any]:
        """Its own fields of `Stats`."""
        return {}

    def close(self) -> None:
        pass
