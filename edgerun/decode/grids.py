"""What a head's shape and quantization range say about it."""

import math
from collections.abc import Sequence

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import Settings
from edgerun.core.spec import TensorSpec
from edgerun.errors import ModelError

RAW_HEAD_SETTINGS = ("anchors", "roles", "sigmoid")  # one edgerun.toml may serve several models
STRIDES = (4, 8, 16, 32, 64, 128)
COARSE_STEP = 0.1  # the quantization step of scores; the usual one is 0.004


def grid_at(stride: int, input_size: tuple[int, int]) -> tuple[int, int]:
    return math.ceil(input_size[0] / stride), math.ceil(input_size[1] / stride)


def stride_of(tensor: TensorSpec, input_size: tuple[int, int]) -> int:
    """Input pixels for each cell, or zero if the tensor is not a grid over the input."""
    grid = tensor.grid and tensor.grid[:2]
    return next((stride for stride in STRIDES if grid_at(stride, input_size) == grid), 0)


def stride_runs(input_size: tuple[int, int]) -> dict[int, tuple[int, ...]]:
    """Each run of two or more levels that a detector might use, by its number of cells."""
    runs = [
        STRIDES[start:stop] for start in range(3) for stop in range(start + 2, len(STRIDES) + 1)
    ]
    return {sum(math.prod(grid_at(stride, input_size)) for stride in run): run for run in runs}


def cell_centres(strides: Sequence[int], input_size: tuple[int, int]) -> list[Array]:
    """For each level, the x and y of its cells in input pixels, row by row."""
    grids = [np.indices(grid_at(stride, input_size))[::-1].reshape(2, -1).T for stride in strides]
    return [(cells + 0.5) * stride for cells, stride in zip(grids, strides, strict=True)]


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
    if 0 in groups or any(tensor.dtype.kind == "b" for tensor in tensors):  # masks, not heads
        return {}, None
    groups = dict(sorted(groups.items()))
    widths = [
        [tensors[i].unpadded_shape[-1 if tensors[i].channels_last else 1] for i in group]
        for group in groups.values()
    ]
    if len(groups) > 2 and len(widths[0]) == 1 and widths[0] != widths[1]:
        return groups, groups.pop(min(groups))[0]
    return groups, None


def sigmoid_is_applied(tensor: TensorSpec, settings: Settings, *, seen: bool = False) -> bool:
    """Whether a raw score tensor holds probabilities rather than logits.

    `seen` is `ModelOutputs.holds_probabilities`, since a float tensor has no range to tell by.
    """
    step = float(np.min(tensor.scale)) if tensor.is_quantized else 0
    # A sigmoid's steepest slope is a quarter.
    if step > (COARSE_STEP if settings.config.sigmoid else 16 * COARSE_STEP):
        warn_of_coarse_scores(tensor.name, step, settings)
    if settings.config.sigmoid is not None:
        return settings.config.sigmoid
    if tensor.real_range is None:
        kind = "probabilities" if seen else "logits"
        settings.assumed["sigmoid"] = f"the float heads hold {kind}; set `sigmoid` if they do not"
        return seen
    low, high = tensor.real_range
    if not tensor.holds_probabilities and low > -1:
        raise ModelError(
            f"{tensor.name} ranges from {low:.3g} to {high:.3g}, which fits neither probabilities "
            "nor logits. Set `sigmoid` to say whether the device has applied it."
        )
    settings.inferred["sigmoid"] = "from each score tensor's quantization range"
    return tensor.holds_probabilities


def may_hold_scores(tensor: TensorSpec) -> bool:
    """Whether `sigmoid_is_applied` can tell."""
    return tensor.real_range is None or tensor.holds_probabilities or tensor.real_range[0] <= -1


def warn_of_coarse_scores(name: str, step: float, settings: Settings) -> None:
    settings.assume(
        "scores",
        f"usable, but {name} is quantized in steps of {step:.3g}, too coarse to hold a "
        "probability, so little or nothing will be found. Scores must not share a scale with "
        "boxes: quantize the float model again, cut before its last Concat as `edgerun split` does",
        warn=True,
    )
