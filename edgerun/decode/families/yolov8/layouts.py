"""Every way to read raw outputs as boxes, scores and at most one further branch."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from edgerun.core.config import Role
from edgerun.core.spec import TensorSpec
from edgerun.decode.branches import HeadLayout, Level, channels_of, head_layouts
from edgerun.decode.families.yolov8.head import SideDistanceHead
from edgerun.decode.feature_map import FeatureMap
from edgerun.decode.outputs import ModelOutputs

BIN_CHANNELS = 64  # 16 bins for each side of a box
_TASK_OF_BRANCH = {None: "detect", "masks": "segment", "keypoints": "pose", "angle": "obb"}


@dataclass(frozen=True)
class Interpretation:
    """A layout, and the meaning of its third branch."""

    layout: HeadLayout
    branch: Role | None = None
    keypoints: tuple[int, int] | None = None

    @property
    def has_score_sum(self) -> bool:
        """Rockchip's exports add that branch for a quick first test, which kernels do not need."""
        return self.branch is None and len(self.layout.channels) > 2

    @property
    def is_joined(self) -> bool:
        """Whether one tensor a level holds both the box bins and the scores."""
        return len(self.layout.channels) == 1

    @property
    def box_channels(self) -> int:
        return BIN_CHANNELS if self.is_joined else self.layout.channels[0]

    @property
    def classes(self) -> int:
        channels, points = self.layout.channels, math.prod(self.keypoints or (0,))
        return channels[0] - BIN_CHANNELS - points if self.is_joined else channels[1]

    @property
    def task(self) -> str:
        return _TASK_OF_BRANCH[self.branch]

    @property
    def roles(self) -> tuple[str | None, ...]:
        return self.layout.roles(
            "boxes", "scores", "objectness" if self.has_score_sum else self.branch
        )

    def head(
        self,
        tensors: Sequence[TensorSpec],
        needs_sigmoid: Callable[[TensorSpec], bool],
        top_k: int | None,
        angle_in_radians: bool,
    ) -> SideDistanceHead:
        levels = []
        for stride, indices in self.layout.levels.items():
            boxes, scores, *others = indices * 2 if self.is_joined else indices
            extra = FeatureMap(boxes, tensors[boxes]) if self.is_joined and self.keypoints else None
            for index in () if self.has_score_sum else others:
                is_angle = self.branch == "angle" and not angle_in_radians
                squash = is_angle and not tensors[index].holds_probabilities
                extra = FeatureMap(index, tensors[index], sigmoid=squash)
            scored = FeatureMap(scores, tensors[scores], sigmoid=needs_sigmoid(tensors[scores]))
            first = BIN_CHANNELS * self.is_joined
            levels.append(Level(stride, FeatureMap(boxes, tensors[boxes]), scored, first, extra))
        at = self.layout.prototypes
        return SideDistanceHead(
            levels,
            self.task,
            top_k=top_k,
            prototypes=None if at is None else FeatureMap(at, tensors[at]),
            keypoints=self.keypoints,
            angle_in_radians=angle_in_radians,
        )


def interpretations(
    tensors: Sequence[TensorSpec], input_size: tuple[int, int]
) -> Iterator[Interpretation]:
    def fits(channels: tuple[int, ...]) -> bool:
        return channels[0] > BIN_CHANNELS if len(channels) == 1 else channels[0] % 4 == 0

    for layout in head_layouts(tensors, input_size, fits):
        third = layout.channels[2] if len(layout.channels) > 2 else 0
        if layout.prototypes is not None:
            if third == channels_of(tensors[layout.prototypes]):
                yield Interpretation(layout, "masks")
        elif third < 2:
            if third:
                yield Interpretation(layout, "angle")
            yield Interpretation(layout)
        else:
            for values in (3, 2):
                if third % values == 0:
                    yield Interpretation(layout, "keypoints", (third // values, values))


def guesses_for_graph(outputs: ModelOutputs) -> Iterator[SideDistanceHead]:
    """The heads whose output has the shape of the graph's."""
    tensors, shape = outputs.tensors, outputs.ports[0].shape
    for each in interpretations(tensors, outputs.input_size):
        rows, extra = each.layout.cells(tensors), sum(each.layout.channels[2:])
        top_k = None
        if each.has_score_sum:
            continue
        if shape == (1, rows, 5 + each.classes) and each.task == "detect":
            for sigmoid in (True, False):
                head = each.head(tensors, lambda _, s=sigmoid: s, None, False)  # type: ignore[misc]
                head.family = "yolov6"
                yield head
        if shape != (1, 4 + each.classes + extra, rows):
            if len(shape) != 3 or shape[2] != 6 + extra or not 0 < (shape[1] or 0) <= rows:
                continue
            top_k = shape[1]
        for sigmoid, radians in itertools.product((True, False), {False, each.task == "obb"}):
            yield each.head(tensors, lambda _, s=sigmoid: s, top_k, radians)  # type: ignore[misc]
