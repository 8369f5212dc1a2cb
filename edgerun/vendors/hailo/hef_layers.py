"""The tensors that cross between the host and a Hailo chip, as HailoRT presents them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from edgerun.core.arrays import Shape
from edgerun.core.limits import MAX_TENSORS
from edgerun.core.spec import TensorSpec, Yuv
from edgerun.errors import ModelError
from edgerun.vendors.hailo.hef_schema import Message, inconsistent

# The file's numbering of formats. All that are not named here are plain channels-last.
VECTOR, PLANE, CHIP_NMS = 2, 5, 6
_NHCW = 1  # on the chip; HailoRT shows it as channels-last unless asked otherwise
_NHWC, _FCR, _F8CR = (0, 13), 3, 7
_LAST_FORMAT = 16
_YUV_FORMATS: dict[int, Yuv] = {11: "yuyv", 14: "nv12", 15: "nv21", 16: "i420"}
_PLANE_FORMATS = {0: 14, 1: 15, 2: 16}
_DTYPES = {1: np.uint8, 2: np.uint16}


@dataclass(frozen=True)
class Layer:
    name: str
    is_output: bool
    grid: tuple[int, int, int]  # for on-chip NMS: classes, 5, boxes for each class
    format: int
    value_bytes: int
    scale: float | tuple[float, ...]
    zero_point: float | tuple[float, ...]
    pad: int | None  # by which the ops on the host refer to it
    planar_rows: bool = False  # the chip takes a picture's bytes in NHCW, with nothing added
    oddity: str | None = None  # of its layout on the chip, which only HailoRT can then convert

    def tensor(self, shape: Shape | None = None) -> TensorSpec:
        if self.value_bytes not in _DTYPES:
            raise inconsistent(f"{self.name} has {self.value_bytes} bytes a value, not 1 or 2")
        return stream(
            self.name,
            shape or shape_in_format(self.grid, self.format),
            _DTYPES[self.value_bytes],
            scale=self.scale,
            zero_point=self.zero_point,
            yuv=None if self.is_output else _YUV_FORMATS.get(self.format),
            planar_rows=self.planar_rows,
        )


def stream(name: str, shape: Shape, dtype: Any, **details: Any) -> TensorSpec:
    return TensorSpec(name, shape, np.dtype(dtype), (1, *shape), has_batch_axis=False, **details)


def shape_in_format(grid: Shape, format: int) -> Shape:
    return {VECTOR: grid[2:], PLANE: grid[:2]}.get(format, grid)


def boundary_layers(core: Message, *, per_channel: bool) -> list[Layer]:
    """The inputs and outputs of all contexts, in the file's order."""
    found = (
        layer
        for context in core.contexts
        for edge in context.metadata.edges
        if not edge.switch.is_internal
        for layer in _edge_layers(edge, core, per_channel and edge.is_output)
    )
    layers = list(islice(found, MAX_TENSORS + 1))
    if len(layers) > MAX_TENSORS:
        raise ModelError(f"The model is past the limit of {MAX_TENSORS} inputs and outputs.")
    # Each part of a split on-chip NMS stands for the whole.
    return list({(layer.name, layer.is_output): layer for layer in layers}.values())


def _edge_layers(edge: Message, core: Message, per_channel: bool) -> Iterator[Layer]:
    is_planar = edge.HasField("planes")
    if is_planar and not (edge.planes.members and edge.planes.kind in _PLANE_FORMATS):
        raise inconsistent(f"{edge.planes.name} has no planes of a known kind")
    for info in [edge.planes.members[0].layer] if is_planar else _unmux(edge):
        name, grid, format = _planar(edge.planes) if is_planar else _plain(info, core)
        is_transposed = core.metadata.transposed or info.transposed
        if is_transposed and format not in (VECTOR, CHIP_NMS):
            grid = (grid[1], grid[0], grid[2])
        scale, zero_point = info.quantization.scale, info.quantization.zero_point
        if per_channel and format != CHIP_NMS:
            scale = _per_channel(info.quantization.scales, scale)
            zero_point = _per_channel(info.quantization.zero_points, zero_point)
        pad = edge.pad[-1] if edge.pad and not edge.HasField("mux") else None
        is_plain_input = edge.HasField("layer") and not (edge.is_output or is_transposed)
        planar_rows = is_plain_input and _is_unpadded_nhcw_picture(info.base)
        numbers = info.base.value_bytes, scale, zero_point
        oddity = "is transposed" if is_transposed else _unsupported_layout(edge, info.base)
        yield Layer(name, edge.is_output, grid, format, *numbers, pad, planar_rows, oddity)


def _unsupported_layout(edge: Message, base: Message) -> str | None:
    """None for the layouts that layouts.py converts exactly as HailoRT does."""
    if edge.HasField("mux"):
        return "shares a stream with other layers"
    if base.format == CHIP_NMS:
        return "comes from an NMS on the chip"
    more_columns, more_channels = (
        base.padded_width > base.width,
        base.padded_channels > base.channels,
    )
    is_plain = {
        **dict.fromkeys(_NHWC, edge.is_output or not more_channels),
        _NHCW: True,
        _FCR: True,
        _F8CR: base.padded_channels % 8 == 0,
        VECTOR: base.height == base.width == 1,
        PLANE: base.padded_channels == 1 and (edge.is_output or not more_columns),
    }.get(base.format)
    if not is_plain or base.argmax or edge.HasField("planes") or base.padded_height != base.height:
        return "has a layout that only HailoRT converts"
    return None


def _is_unpadded_nhcw_picture(base: Message) -> bool:
    padded = base.padded_height, base.padded_width, base.padded_channels
    is_picture = (base.format, base.channels, base.value_bytes) == (_NHCW, 3, 1)
    return is_picture and padded == (base.height, base.width, 3) and not base.argmax


def _unmux(node: Message) -> Iterator[Message]:
    if node.HasField("mux"):
        for member in node.mux.members:
            yield from _unmux(member)
    else:
        yield node.layer


def _planar(planes: Message) -> tuple[str, tuple[int, int, int], int]:
    return planes.name, (planes.height, planes.width, planes.channels), _PLANE_FORMATS[planes.kind]


def _plain(info: Message, core: Message) -> tuple[str, tuple[int, int, int], int]:
    name, base = info.name, info.base
    if base.format > _LAST_FORMAT:
        raise ModelError(f"{name} has the unknown format {base.format}. Upgrade edgerun.")
    if base.format != CHIP_NMS:
        channels = 1 if base.argmax else base.channels
        return name, (base.height, base.width, channels), PLANE if base.argmax else base.format
    nms = base.extra.nms
    if nms.is_split and core.fused.present:
        name = nms.whole.name
        nms = next((whole.nms for whole in core.fused.layers if whole.layer.name == name), None)
        if nms is None:
            raise inconsistent(f"{info.name} is a part of {name}, which is missing")
    return name, (nms.classes, 5, nms.boxes * max(nms.factor, 1)), CHIP_NMS


def _per_channel(values: Message, shared: float) -> float | tuple[float, ...]:
    """Compiler 5 leaves a list empty when all channels share the value."""
    if len(values) > 1:
        return tuple(values)
    return float(values[0]) if values else shared
