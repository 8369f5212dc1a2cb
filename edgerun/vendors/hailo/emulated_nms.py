"""What HailoRT's NMS ops make of the hidden heads: boxes, suppression, and each layout's bytes.

It shares no code with `edgerun.decode`, which it checks.
"""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.spec import ModelSpec, NmsLevel, NmsSpec
from edgerun.emulation.backend import junk
from edgerun.errors import ModelError
from edgerun.vendors.hailo.byte_masks import MORE_ROOM
from edgerun.vendors.vendor import FrameError

MASK_COEFFICIENTS = 32
_COUNT = struct.Struct("<H")
_RECORD = struct.Struct("<5fH")  # box, score, class
_MASK_HEADER = struct.Struct("<QQ")  # size, and a pointer that means nothing to the reader
NOT_EMULATED = {
    "ssd": "its SSD box decoding",
    "iou": "its box decoding on the chip, followed by suppression in HailoRT",
    "on_chip": "its NMS on the chip",
}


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


class _Detection(NamedTuple):
    score: float
    class_id: int
    row: int  # of the proposals


class NmsOp:
    def __init__(self, spec: ModelSpec, thresholds: tuple[float, float]) -> None:
        assert spec.nms is not None
        self._nms = nms = spec.nms
        if nms.kind in NOT_EMULATED:
            raise ModelError(
                f"{spec.path} cannot be emulated: the emulator does not model "
                f"{NOT_EMULATED[nms.kind]}, only the NMS of YOLOv5, YOLOv5-seg, YOLOv8 and YOLOX. "
                "Run it on a chip, or open the ONNX file itself."
            )
        assert nms.image_size is not None
        self._size = nms.image_size
        self._score_threshold, self._iou_threshold = thresholds
        self._junk = junk(spec.outputs[nms.output].frame)

    def run(self, buffers: Sequence[Array]) -> Array:
        """The user buffer for one frame of the hidden heads' codes."""
        nms = self._nms
        heads = [head.dequantize(codes[0]) for head, codes in zip(nms.heads, buffers, strict=True)]
        proposals = decode_boxes(nms, heads, self._size)
        if nms.layout == "boxes_only":
            return np.concatenate(proposals[:3], axis=1).reshape(self._junk.shape)
        found = self._suppress(proposals)
        if nms.layout == "by_class":
            content = b"".join(_class_entry(entry, proposals) for entry in found)
        else:
            best = sorted((one for entry in found for one in entry), key=lambda one: -one.score)
            records = [self._record(one, proposals, heads) for one in best]
            content = _COUNT.pack(len(records) % (1 << 16)) + b"".join(records)
        return self._fill(content)

    def _suppress(self, proposals: Proposals) -> list[list[_Detection]]:
        """The survivors of each class, best first. One location can survive in several."""
        scores = proposals.classes * proposals.objectness.prod(axis=1, keepdims=True)
        found = []
        for class_id, column in enumerate(scores.T):
            rows = np.flatnonzero((column >= self._score_threshold) & (column > 0))
            rows = rows[np.argsort(-column[rows], kind="stable")]
            kept: list[_Detection] = []
            while rows.size and len(kept) < self._nms.max_per_class:
                best, rows = rows[0], rows[1:]
                kept.append(_Detection(float(column[best]), class_id, int(best)))
                overlaps = _iou(proposals.boxes[best], proposals.boxes[rows])
                rows = rows[overlaps < self._iou_threshold]
            found.append(kept)
        return found

    def _record(self, one: _Detection, proposals: Proposals, heads: Sequence[Array]) -> bytes:
        box = proposals.boxes[one.row]
        record = _RECORD.pack(*box, one.score, one.class_id)
        if self._nms.layout == "by_score":
            return record
        assert self._nms.prototypes is not None
        mask = self._mask(box, heads[self._nms.prototypes] @ proposals.coefficients[one.row])
        return record + _MASK_HEADER.pack(mask.size, 0xDEADBEEF) + mask.tobytes()

    def _mask(self, box: Array, logits: Array) -> Array:
        """A mask of the box's size. If the box begins outside the image, it starts at the edge."""
        size = np.array(self._size, np.float32)
        whole = cv2.resize(sigmoid(logits), self._size[::-1], interpolation=cv2.INTER_LINEAR)
        top, left = (max(math.ceil(start), 0) for start in box[:2] * size)
        bottom, right = (max(math.ceil(end) + 1, 0) for end in box[2:] * size)
        height, width = map(math.ceil, (box[2:] - box[:2]) * size)
        inside = whole[top:bottom, left:right][:height, :width]
        mask = np.zeros((height, width), np.uint8)
        mask[: inside.shape[0], : inside.shape[1]] = inside > self._nms.mask_threshold
        return mask

    def _fill(self, content: bytes) -> Array:
        buffer = self._junk.copy()
        if len(content) > buffer.nbytes:
            raise FrameError(
                f"This frame's detections and masks take {len(content):,} bytes, and the NMS "
                f"output has {buffer.nbytes:,}, so HailoRT would fail it. {MORE_ROOM}"
            )
        buffer.reshape(-1).view(np.uint8)[: len(content)] = np.frombuffer(content, np.uint8)
        return buffer


def _class_entry(entry: list[_Detection], proposals: Proposals) -> bytes:
    values = [value for one in entry for value in (*proposals.boxes[one.row], one.score)]
    return np.array([len(entry), *values], "<f4").tobytes()


def _iou(box: Array, others: Array) -> Array:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(min=0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    overlaps: Array = np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)
    return overlaps
