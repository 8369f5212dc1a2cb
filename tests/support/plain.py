"""The kernels' twins: each step in plain NumPy, from the vendors' and upstream's formulas.

Nothing here imports edgerun. Tests take their expected values from it, and bench/ its baseline.
"""

import cv2
import numpy as np


def letterbox(bgr, size):
    """The padded picture, its gain for x and y, and its offset."""
    (height, width), (want_height, want_width) = bgr.shape[:2], size
    ratio = min(want_height / height, want_width / width)
    new = max(1, round(width * ratio)), max(1, round(height * ratio))
    spare_x, spare_y = want_width - new[0], want_height - new[1]
    left, top = round(spare_x / 2 - 0.1), round(spare_y / 2 - 0.1)
    small = cv2.resize(bgr, new, interpolation=cv2.INTER_LINEAR)
    borders = top, spare_y - top, left, spare_x - left
    padded = cv2.copyMakeBorder(small, *borders, cv2.BORDER_CONSTANT, value=(114,) * 3)
    return padded, np.array([new[0] / width, new[1] / height]), np.array([left, top])


def to_tensor(bgr, mean=0.0, std=1.0):
    """NCHW float32 RGB."""
    values = bgr[..., ::-1].astype(np.float32) / np.float32(255)
    if np.any(mean) or np.any(np.not_equal(std, 1)):
        values = (values - np.asarray(mean, np.float32)) / np.asarray(std, np.float32)
    return values.transpose(2, 0, 1)[None]


def quantize(nchw, scale, zero_point, padding, dtype=np.int8):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    codes = np.clip(np.round(nchw.transpose(0, 2, 3, 1) / scale + zero_point), low, high)
    fill = int(np.clip(zero_point, low, high))
    return np.pad(codes.astype(dtype), np.reshape(padding, (4, 2)), constant_values=fill)


def dequantize(codes, scale, zero_point, padding):
    pairs = zip(codes.shape, np.reshape(padding, (4, 2)), strict=True)
    codes = codes[tuple(slice(before, size - after) for size, (before, after) in pairs)]
    values = (codes.transpose(0, 3, 1, 2).astype(np.float32) - zero_point) * scale
    return values.astype(np.float32, copy=False)


def sigmoid(values):
    return (1 / (1 + np.exp(-values.astype(np.float64)))).astype(np.float32)


def yolov5_rows(heads, strides, anchors):
    """NCHW heads, after their sigmoid and finest first, to (1, rows, fields)."""
    levels = []
    for head, stride, sizes in zip(heads, strides, anchors, strict=True):
        count, (height, width) = len(sizes) // 2, head.shape[2:]
        rows = head[0].reshape(count, -1, height, width).transpose(0, 2, 3, 1).copy()
        cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).astype(np.float32)
        rows[..., :2] = (rows[..., :2] * 2 + (cells - 0.5)) * stride
        rows[..., 2:4] = (rows[..., 2:4] * 2) ** 2 * np.float32(sizes).reshape(count, 1, 1, 2)
        levels.append(rows.reshape(-1, rows.shape[-1]))
    return np.concatenate(levels)[None]


def anchor_free_rows(levels, strides, task="detect", keypoints=None, radians=False):
    """Each level's NCHW (boxes, probabilities, third) to a table of (cells, fields)."""
    tables = []
    for (sides, scores, *third), stride in zip(levels, strides, strict=True):
        height, width = sides.shape[2:]
        cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).reshape(-1, 2) + 0.5
        sides, scores, *third = (
            t[0].reshape(t.shape[1], -1).T.astype(float) for t in (sides, scores, *third)
        )
        sides = sides.reshape(len(cells), 4, -1)
        has_bins = sides.shape[2] > 1
        weights = np.exp(sides) / np.exp(sides).sum(2, keepdims=True)
        sides = weights @ np.arange(sides.shape[2]) if has_bins else sides[..., 0]
        offset = (sides[:, 2:] - sides[:, :2]) / 2
        if task == "obb":
            third = third if radians else [(sigmoid(third[0]) - 0.25) * np.pi]
            turned = (offset[:, 0] + 1j * offset[:, 1]) * np.exp(1j * third[0][:, 0])
            offset = np.column_stack([turned.real, turned.imag])
        if task == "pose":
            points = third[0].reshape(len(cells), *keypoints)
            xy = points[..., :2] * 2 - 0.5 if has_bins else points[..., :2]
            points = np.concatenate([(xy + cells[:, None]) * stride, sigmoid(points[..., 2:])], 2)
            third = [points.reshape(len(cells), -1)]
        boxes = np.hstack([cells + offset, sides[:, :2] + sides[:, 2:]]) * stride
        tables.append(np.hstack([boxes, scores, *third]))
    return np.concatenate(tables).astype(np.float32)


def gaussian_overlap(box, boxes):
    """One less the Hellinger distance between x, y, w, h, angle boxes taken as Gaussians."""

    def covariance(rows):
        cos, sin = np.cos(rows[:, 4]), np.sin(rows[:, 4])
        turn = np.array([[cos, -sin], [sin, cos]], float).transpose(2, 0, 1)
        return turn * (rows[:, None, 2:4] ** 2 / 12) @ turn.transpose(0, 2, 1)

    first, second, det = covariance(box[None]), covariance(boxes), np.linalg.det
    mean, apart = (first + second) / 2, (boxes[:, :2] - box[:2])[..., None]
    distance = (apart.transpose(0, 2, 1) @ np.linalg.inv(mean) @ apart).ravel() / 8
    distance += np.log(det(mean) / np.sqrt(det(first) * det(second))) / 2
    return 1 - np.sqrt(np.abs(1 - np.exp(-distance)))


def corners(xywh):
    return np.concatenate([xywh[:, :2] - xywh[:, 2:4] / 2, xywh[:, :2] + xywh[:, 2:4] / 2], 1)


def iou(box, boxes):
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    shared = np.clip(sides, 0, None).prod(1)
    union = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(1) - shared
    return shared / np.maximum(union, 1e-30)


def select(
    boxes, scores, *, conf=0.25, iou_limit=0.45, max_det=300, classes=None, agnostic=False,
    multi_label=False, overlap=iou,
):  # fmt: skip
    """Threshold and greedy NMS on (rows, 4) corners and (rows, classes): rows, classes, scores."""
    passing = scores > np.float32(conf)
    if not multi_label:
        passing &= np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    if classes is not None:
        passing &= np.isin(np.arange(scores.shape[1]), classes)
    rows, ids = np.nonzero(passing)
    order = np.argsort(-scores[rows, ids], kind="stable")[:30_000]
    rows, ids, kept = rows[order], ids[order], []
    alive = np.ones(len(rows), bool)
    while alive.any() and len(kept) < max_det:
        best = alive.argmax()
        kept.append(best)
        alive[best] = False
        alive &= ~(
            (overlap(boxes[rows[best]], boxes[rows]) > iou_limit) & (agnostic | (ids == ids[best]))
        )
    return rows[kept], ids[kept], scores[rows[kept], ids[kept]]


def by_class_buffer(boxes, scores, size, *, conf, iou_limit, most=100):
    """HailoRT's NMS on (rows, 4) corners and (rows, classes): its flat float32 output."""
    rows, ids, kept = select(
        boxes, scores, conf=conf, iou_limit=iou_limit, multi_label=True, max_det=len(boxes)
    )
    records = np.column_stack([boxes[rows][:, [1, 0, 3, 2]] / np.tile(size, 2), kept])
    parts = [records[ids == class_id][:most] for class_id in range(scores.shape[1])]
    flat = np.concatenate([[len(part), *part.ravel()] for part in parts])
    junk = np.full(scores.shape[1] * (1 + 5 * most) - len(flat), 7.0)
    return np.concatenate([flat, junk]).astype(np.float32)


def to_image(boxes, gain, offset, image_shape):
    return np.clip((boxes - np.tile(offset, 2)) / np.tile(gain, 2), 0, image_shape[1::-1] * 2)
