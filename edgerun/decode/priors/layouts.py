"""Which output is which. A network's rows come as grids, flattened for each level, or all joined.

Compilers reorder and rename outputs, so only their shapes count.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgerun.core.spec import TensorSpec
from edgerun.decode.grids import grid_at
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.priors.network import PriorNetwork, Size

Form = Literal["grids", "levels", "table"]
_Key = tuple[int, ...]  # height, width and channels of a grid; rows and fields of anything flat
_MAX_LAYOUTS = 64  # two branches of one width on six grids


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
