"""The box decoding of HailoRT's ops. It shares no code with `edgerun.decode`, which it checks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.spec import NmsLevel, NmsSpec

MASK_COEFFICIENTS = 32


class Proposals(NamedTuple):
    """A row for each cell and anchor. A field that the op does not have has no columns."""

    boxes: Array  # y_min, x_min, y_max, x_max as fractions, not clipped
    objectness: Array
    classes: Array  # without a removed background
    coefficients: Array


def decode_boxes(nms: NmsSpec, heads: Sequence[Array], size: tuple[int, int]) -> Proposals:
    """`heads` are dequantized, (H, W, C). `size` is the op's own idea of height and width."""
    decode = {"yolov8": _yolov8, "yolox": _yolox}.get(nms.kind, _yolov5)
    levels = [decode(nms, level, heads, np.array(size[::-1])) for level in nms.levels]
    found = Proposals(*(_join(parts) for parts in zip(*levels, strict=True)))
    if nms.background is None:
        return found
    return found._replace(classes=np.delete(found.classes, nms.background, axis=1))


def sigmoid(values: Array) -> Array:
    result: Array = 0.5 + 0.5 * np.tanh(values / 2)
    return result


def _yolov5(nms: NmsSpec, level: NmsLevel, heads: Sequence[Array], image: Array) -> Proposals:
    """Centres are fractions of the grid, and sizes of the configured image."""
    head, anchors = heads[level.boxes], np.reshape(level.anchors, (-1, 2))
    cells, grid = _cells(head)
    fields = head.reshape(*head.shape[:2], len(anchors), -1)
    coefficients = fields[..., :0]
    if nms.kind == "yolov5_seg":  # the only op that applies a sigmoid itself
        coefficients = fields[..., -MASK_COEFFICIENTS:]
        fields = sigmoid(fields[..., :-MASK_COEFFICIENTS])
    centre = (2 * fields[..., :2] - 0.5 + cells[:, :, None]) / grid
    half = (2 * fields[..., 2:4]) ** 2 * anchors / image / 2
    objectness = fields[..., 4:5]
    boxes = _y_first(centre - half, centre + half)
    return Proposals(boxes, objectness, fields[..., 5:], coefficients * objectness)


def _yolov8(nms: NmsSpec, level: NmsLevel, heads: Sequence[Array], image: Array) -> Proposals:
    """Centres and sizes are fractions of the configured image."""
    assert level.scores is not None
    head = heads[level.boxes]
    bins = head.reshape(*head.shape[:2], 4, -1)
    weights = np.exp(bins - bins.max(axis=-1, keepdims=True))
    sides = (weights * np.arange(bins.shape[-1])).sum(axis=-1) / weights.sum(axis=-1)
    centre, unit = _cells(head)[0] + 0.5, level.stride / image
    boxes = _y_first((centre - sides[..., :2]) * unit, (centre + sides[..., 2:]) * unit)
    return Proposals(boxes, head[..., :0], heads[level.scores], head[..., :0])


def _yolox(nms: NmsSpec, level: NmsLevel, heads: Sequence[Array], image: Array) -> Proposals:
    """Centres and sizes are fractions of the grid."""
    assert level.scores is not None
    assert level.objectness is not None
    head = heads[level.boxes]
    cells, grid = _cells(head)
    centre, half = (head[..., :2] + cells) / grid, np.exp(head[..., 2:]) / grid / 2
    boxes = _y_first(centre - half, centre + half)
    return Proposals(boxes, heads[level.objectness], heads[level.scores], head[..., :0])


def _cells(head: Array) -> tuple[Array, Array]:
    """The x and y of every cell, and the grid's width and height."""
    height, width = head.shape[:2]
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1), np.array([width, height])


def _y_first(near: Array, far: Array) -> Array:
    return np.concatenate([near[..., ::-1], far[..., ::-1]], axis=-1)


def _join(parts: Sequence[Array]) -> Array:
    rows = [part.reshape(int(np.prod(part.shape[:-1])), part.shape[-1]) for part in parts]
    return np.concatenate(rows).astype(np.float32)
