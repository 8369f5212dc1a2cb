"""Raw heads with a tensor for each branch of each level, such as boxes and scores.

Compilers reorder and rename outputs, so tensors are told apart by shape and quantization range.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Settings
from edgerun.core.spec import TensorSpec
from edgerun.decode.feature_map import FeatureMap
from edgerun.decode.grids import group_by_stride, sigmoid_is_applied
from edgerun.decode.head import Head
from edgerun.decode.outputs import ModelOutputs

_MAX_BRANCHES = 3
_MAX_LAYOUTS = 2000  # three branches of one width on four grids make 1,296


@dataclass(frozen=True)
class HeadLayout:
    """One way to assign the outputs to branches."""

    levels: Mapping[int, tuple[int, ...]]  # stride -> the index of each branch's tensor
    channels: tuple[int, ...]  # of each branch
    prototypes: int | None = None

    def roles(self, *names: str | None) -> tuple[str | None, ...]:
        """The setting `roles` for this layout, if its branches have these names."""
        roles = {
            index: name
            for level in self.levels.values()
            for index, name in zip(level, names, strict=False)
        }
        if self.prototypes is not None:
            roles[self.prototypes] = "prototypes"
        return tuple(roles[index] for index in sorted(roles))

    def cells(self, tensors: Sequence[TensorSpec]) -> int:
        grids = [tensors[level[0]].grid or (0, 0) for level in self.levels.values()]
        return sum(grid[0] * grid[1] for grid in grids)


def head_layouts(
    tensors: Sequence[TensorSpec],
    input_size: tuple[int, int],
    fits: Callable[[tuple[int, ...]], object],
) -> Iterator[HeadLayout]:
    """Every assignment whose branches have channel counts that `fits` accepts."""
    groups, prototypes = group_by_stride(tensors, input_size)
    widths = [channels_of(tensor) for tensor in tensors]
    sets = {tuple(sorted(widths[index] for index in group)) for group in groups.values()}
    if len(groups) < 2 or len(sets) != 1 or len(shared := sets.pop()) > _MAX_BRANCHES:
        return
    for order in filter(fits, dict.fromkeys(itertools.permutations(shared))):
        choices = [
            [p for p in itertools.permutations(group) if tuple(widths[i] for i in p) == order]
            for group in groups.values()
        ]
        for chosen in itertools.islice(itertools.product(*choices), _MAX_LAYOUTS):
            yield HeadLayout(dict(zip(groups, chosen, strict=True)), order, prototypes)


def ranges_fit(
    roles: Sequence[str | None], tensors: Sequence[TensorSpec], may_be_squashed: Collection[str]
) -> bool:
    """If the device applies any sigmoid, it does so to the scores, and to these roles at most."""
    squashed = {role for role, t in zip(roles, tensors, strict=True) if t.holds_probabilities}
    return not squashed or ("scores" in squashed and squashed <= {"scores", *may_be_squashed})


def is_score_sum(layout: HeadLayout, outputs: ModelOutputs) -> bool:
    """Whether a float model's third branch is its scores' sum, which Rockchip's exports add."""
    if layout.channels[2:] != (1,) or not outputs.spec.runs_in_float:
        return False
    pairs = [
        (outputs.sample[level[1]], outputs.sample[level[2]]) for level in layout.levels.values()
    ]
    return all(
        total.any() and np.allclose(scores.sum(-3, keepdims=True).clip(0, 1), total, 1e-3, 1e-7)
        for scores, total in pairs
    )


def needs_sigmoid(outputs: ModelOutputs, settings: Settings, tensor: TensorSpec) -> bool:
    """Whether one of the raw heads holds logits."""
    seen = outputs.holds_probabilities(outputs.tensors.index(tensor))
    return not sigmoid_is_applied(tensor, settings, seen=seen)


def channels_of(tensor: TensorSpec) -> int:
    return tensor.grid[2] if tensor.grid else 0


@dataclass(frozen=True)
class Level:
    stride: int
    boxes: FeatureMap
    scores: FeatureMap
    first_score: int = 0  # above 0 where one tensor holds both boxes and scores
    extra: FeatureMap | None = None  # objectness, mask coefficients, keypoints or an angle


class CellsHead(Head):
    """A head with one box a cell. Its rows are the cells of each level in turn, finest first."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self.levels = levels
        self.classes = levels[0].scores.channels - levels[0].first_score
        sizes = (level.boxes.size for level in levels)
        *self._first_rows, self.rows = itertools.accumulate(sizes, initial=0)

    def __str__(self) -> str:
        strides = ", ".join(str(level.stride) for level in self.levels)
        side = "host" if self.levels[0].scores.curve.sigmoid else "device"
        return f"{self.classes} classes, strides {strides}, sigmoid on the {side}"

    def _scores(self, buffers: Sequence[Array]) -> Floats:
        levels = self.levels
        return np.concatenate([lv.scores.values(buffers)[:, lv.first_score :] for lv in levels])
