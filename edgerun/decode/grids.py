"""What a head's shape and quantization range say about it."""

import math
from collections.abc import Sequence

from edgerun.core.config import Settings
from edgerun.core.spec import TensorSpec
from edgerun.errors import ModelError

RAW_HEAD_SETTINGS = ("anchors", "roles", "sigmoid")  # one edgerun.toml may serve several models
STRIDES = (4, 8, 16, 32, 64, 128)


def grid_at(stride: int, input_size: tuple[int, int]) -> tuple[int, int]:
    return math.ceil(input_size[0] / stride), math.ceil(input_size[1] / stride)


def stride_of(tensor: TensorSpec, input_size: tuple[int, int]) -> int:
    """Zero for a tensor that is no grid over the input."""
    grid = tensor.grid and tensor.grid[:2]
    return next((stride for stride in STRIDES if grid_at(stride, input_size) == grid), 0)


def stride_runs(input_size: tuple[int, int]) -> dict[int, tuple[int, ...]]:
    """Each run of two or more levels that a detector might use, by its number of cells."""
    runs = [
        STRIDES[start:stop] for start in range(3) for stop in range(start + 2, len(STRIDES) + 1)
    ]
    return {sum(math.prod(grid_at(stride, input_size)) for stride in run): run for run in runs}


def group_by_stride(
    tensors: Sequence[TensorSpec], input_size: tuple[int, int]
) -> tuple[dict[int, list[int]], int | None]:
    """The indices of each level's tensors, finest first, and that of the mask prototypes.

    Prototypes lie alone on the finest grid, and differ in width from the next level's tensor.
    There are no levels if any tensor is no grid over the input.
    """
    groups: dict[int, list[int]] = {}
    for index, tensor in enumerate(tensors):
        groups.setdefault(stride_of(tensor, input_size), []).append(index)
    if 0 in groups:
        return {}, None
    groups = dict(sorted(groups.items()))
    widths = [
        [tensors[i].unpadded_shape[-1 if tensors[i].channels_last else 1] for i in group]
        for group in groups.values()
    ]
    if len(groups) > 2 and len(widths[0]) == 1 and widths[0] != widths[1]:
        return groups, groups.pop(min(groups))[0]
    return groups, None


def sigmoid_is_applied(tensor: TensorSpec, settings: Settings) -> bool:
    """Whether a raw score tensor holds probabilities rather than logits."""
    if settings.config.sigmoid is not None:
        return settings.config.sigmoid
    if tensor.real_range is None:
        settings.assumed["sigmoid"] = "float heads hold logits; set `sigmoid` if they do not"
        return False
    low, high = tensor.real_range
    if not tensor.holds_probabilities and low > -1:
        raise ModelError(
            f"{tensor.name} ranges from {low:.3g} to {high:.3g}, which fits neither probabilities "
            "nor logits. Set `sigmoid` to say whether the device has applied it."
        )
    settings.inferred["sigmoid"] = "from each score tensor's quantization range"
    return tensor.holds_probabilities
