"""How a family describes its outputs and priors, and which of a model's outputs is which.

A network's rows come as grids, flattened for each level, or all joined. Compilers reorder and
rename outputs, so only their shapes count.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgerun.core.arrays import Floats
from edgerun.core.config import Config, Role
from edgerun.core.options import Options
from edgerun.core.spec import TensorSpec
from edgerun.decode.grids import grid_at
from edgerun.decode.outputs import ModelOutputs

Size = tuple[int, int]  # height and width
Anchors = Sequence[Sequence[float]]  # for each level: width, height, width, height...
Form = Literal["grids", "levels", "table"]
_Key = tuple[int, ...]  # height, width and channels of a grid; rows and fields of anything flat
_MAX_LAYOUTS = 64  # two branches of one width on six grids


@dataclass(frozen=True)
class BoxCoding:
    """What a row's box values mean, in units of its prior's size.

    Attributes:
        kind: "sides" are the distances to the left, top, right and bottom. "offsets" move the
            centre, and give the size. "corners" are x1 y1 x2 y2, measured like keypoints.
        bins: Each side is the softmax mean of so many logits.
        variances: The factors of the offsets, keypoints' too, and of the sizes.
    """

    kind: Literal["sides", "offsets", "corners"]
    bins: int = 1
    variances: tuple[float, float] = (1.0, 1.0)
    log_sizes: bool = True
    y_first: bool = False


@dataclass(frozen=True)
class PriorNetwork:
    """One architecture of a family.

    Attributes:
        family: Its value of the setting `head`.
        anchors: Those of each level. Only their number matters until `priors` is called.
        tensors: What each output of a level holds for one row: roles in order, and their widths.
        priors: Makes x, y, width and height of every row from the input's size, the strides and
            the anchors.
        scoring: "sigmoid" for independent classes; "softmax" for a background and one class;
            "root" for the square root of a class times objectness.
        first_class: Scores before it are the background's.
        decoded: An export may decode the boxes, to corners in this unit.
        takes_anchors: Whether a user may have trained it with other anchors.
    """

    family: str
    title: str
    strides: Sequence[int]
    anchors: Anchors
    tensors: Sequence[dict[Role, int]]
    priors: Callable[[Size, Sequence[int], Anchors], Floats]
    coding: BoxCoding
    preprocessing: Config
    scoring: Literal["sigmoid", "softmax", "root"] = "sigmoid"
    classes: int = 1
    first_class: int = 0
    decoded: Literal["fractions", "pixels"] | None = None
    takes_anchors: bool = False
    options: Options = Options()  # noqa: RUF009 - it is frozen

    @property
    def keypoints(self) -> tuple[int, int] | None:
        width = sum(fields.get("keypoints", 0) for fields in self.tensors)
        return (width // 2, 2) if width else None

    def __str__(self) -> str:
        points = f" and {self.keypoints[0]} keypoints" if self.keypoints else ""
        return f"{self.title}'s with {self.classes} class{'es' * (self.classes > 1)}{points}"


def square_anchors(*levels: Sequence[float]) -> Anchors:
    return [[side for side in sides for _ in "wh"] for sides in levels]


def stated_anchors(config: Config, usual: Anchors) -> Anchors:
    """The setting `anchors`, if it has whole pairs for as many levels."""
    stated = config.anchors or ()
    fits = len(stated) == len(usual) and all(level and len(level) % 2 == 0 for level in stated)
    return stated if fits else usual


def grid_priors(
    size: Size, strides: Sequence[int], anchors: Anchors, centre: float = 0.5, spread: bool = False
) -> Floats:
    """Priors at `centre` of each cell, where 0 is its corner.

    With `spread`, a grid divides the input evenly even where its stride does not.
    """
    levels = []
    for stride, sizes in zip(strides, anchors, strict=True):
        height, width = grid_at(stride, size)
        step_y, step_x = (size[0] / height, size[1] / width) if spread else (stride, stride)
        level = np.empty((height, width, len(sizes) // 2, 4), np.float32)
        level[..., 0] = (np.arange(width)[:, None] + centre) * step_x
        level[..., 1] = (np.arange(height)[:, None, None] + centre) * step_y
        level[..., 2:] = np.reshape(sizes, (-1, 2))
        levels.append(level.reshape(-1, 4))
    return np.concatenate(levels)


@dataclass(frozen=True)
class Layout:
    """For each level, the index of the output for each of `PriorNetwork.tensors`."""

    form: Form
    levels: tuple[tuple[int, ...], ...]
    tensors: Sequence[TensorSpec]  # all outputs, each with a `grid`


def layouts(network: PriorNetwork, tensors: Sequence[TensorSpec], size: Size) -> Iterator[Layout]:
    """Every way in which `tensors` are the network's outputs, with none left over."""
    if len(tensors) not in (len(network.tensors), len(network.tensors) * len(network.strides)):
        return
    for views in _views(tensors):
        grids = [view.grid or (0, 0, 0) for view in views]
        flat = [(h * w, channels) if 1 in (h, w) else () for h, w, channels in grids]
        for form, wanted in _wanted(network, size).items():
            for order in _assignments(wanted, grids if form == "grids" else flat):
                step = len(network.tensors)
                levels = tuple(order[at : at + step] for at in range(0, len(order), step))
                yield Layout(form, levels, views)


def row_widths(outputs: ModelOutputs) -> list[int]:
    """The channel counts that occur, for families whose networks differ in them."""
    stages = (outputs.raw_heads, () if outputs.nms else outputs.source_tensors)
    views = (view for stage in stages for each in _views(stage) for view in each)
    return sorted({view.grid[2] for view in views if view.grid})


def _wanted(network: PriorNetwork, size: Size) -> dict[Form, list[_Key]]:
    widths = [sum(fields.values()) for fields in network.tensors]
    pairs = zip(network.strides, network.anchors, strict=True)
    levels = [(*grid_at(stride, size), len(anchors) // 2) for stride, anchors in pairs]
    return {
        "grids": [(h, w, anchors * width) for h, w, anchors in levels for width in widths],
        "levels": [(math.prod(level), width) for level in levels for width in widths],
        "table": [(sum(map(math.prod, levels)), width) for width in widths],
    }


def _assignments(wanted: Sequence[_Key], given: Sequence[_Key]) -> Iterator[tuple[int, ...]]:
    """For each of `wanted`, an index into `given`. Equal shapes come in their own order first."""
    if sorted(wanted) != sorted(given):
        return
    keys = list(dict.fromkeys(wanted))
    if max(map(wanted.count, keys)) > 3:  # an input so small that its levels look alike
        return
    groups = [itertools.permutations([i for i, has in enumerate(given) if has == k]) for k in keys]
    for chosen in itertools.islice(itertools.product(*groups), _MAX_LAYOUTS):
        queues = dict(zip(keys, map(iter, chosen), strict=True))
        yield tuple(next(queues[key]) for key in wanted)


def _views(tensors: Sequence[TensorSpec]) -> Iterator[list[TensorSpec]]:
    """The tensors as grids. An ONNX file does not say where its channels are, so both are tried."""
    views = [_as_grid(tensor.frame) for tensor in tensors]
    if views and all(view.grid and _is_readable(view) for view in views):
        yield views
        if not all(view.channels_last or view.is_quantized for view in views):
            yield [replace(view, channels_last=True) for view in views]


def _as_grid(tensor: TensorSpec) -> TensorSpec:
    """Plain rows become a grid that is one cell wide."""
    if tensor.is_quantized or tensor.shape[:-2] not in ((), (1,)) or len(tensor.shape) < 2:
        return tensor
    if tensor.shape != tensor.unpadded_shape:
        return tensor
    shape = (1, tensor.shape[-2], 1, tensor.shape[-1])
    return TensorSpec(tensor.name, shape, tensor.dtype, shape)


def _is_readable(tensor: TensorSpec) -> bool:
    is_one_frame = tensor.unpadded_shape[:-3] in ((), (1,))
    # An integer output of an ONNX file has no scale, and is no head.
    has_codes = tensor.is_quantized and tensor.channels_last
    return is_one_frame and (has_codes or tensor.dtype == np.float32)
