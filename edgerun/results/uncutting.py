"""Takes what was found in a cutout back to the image that it was cut from."""

import math

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.cutouts import Cutout
from edgerun.core.geometry import corner_points
from edgerun.results.masks import MaskPatch
from edgerun.results.result import Result

_CORNERS = [(0, 1), (2, 1), (2, 3), (0, 3)]  # of x1, y1, x2, y2


def move_to_image(result: Result, cutout: Cutout, image_size: tuple[int, int]) -> None:
    """A map or a picture has no values outside the cutout, so it stays a result of the cutout."""
    if hasattr(result, "map") or hasattr(result, "image"):
        return
    rows = result._rows
    result.image_size, result._window = image_size, cutout.bounds(image_size)
    if "keypoints" in rows:
        points = rows["keypoints"] = rows["keypoints"].copy()
        points[..., :2] = cutout.to_image(points[..., :2])
    if "rotated_boxes" in rows:
        boxes = rows["rotated_boxes"] = rows["rotated_boxes"].copy()
        boxes[:, :2] = cutout.to_image(boxes[:, :2])
        boxes[:, 2:4] *= cutout.scale
        boxes[:, 4] += cutout.angle
        rows["boxes"] = _enclose(corner_points(boxes), image_size)
    elif "boxes" in rows:
        rows["boxes"] = _enclose(cutout.to_image(rows["boxes"][:, _CORNERS]), image_size)
    if "masks" in rows:
        masks = rows["masks"] = rows["masks"].copy()
        for index, box in enumerate(rows["boxes"].tolist()):
            masks[index] = _moved_mask(masks[index], cutout, tuple(box))


def _enclose(corners: Array, image_size: tuple[int, int]) -> Floats:
    boxes = np.hstack([corners.min(1), corners.max(1)])
    clipped: Floats = boxes.clip(0, image_size[::-1] * 2).astype(np.float32)
    return clipped


def _moved_mask(
    mask: MaskPatch, cutout: Cutout, box: tuple[float, float, float, float]
) -> MaskPatch:
    import cv2

    left, top, right, bottom = map(math.ceil, box)
    inside, logits = mask.crop(), np.zeros((0, 0), np.float32)
    if inside.size and right > left and bottom > top:
        matrix = cutout.matrix
        matrix[:, 2] = cutout.to_image(np.add(mask.rect[:2], 0.5)) - 0.5 - (left, top)
        moved = cv2.warpAffine(inside.astype(np.float32), matrix, (right - left, bottom - top))
        logits = np.subtract(moved, 0.5, dtype=np.float32)
    return MaskPatch(logits, (left, top), (1, 1), box)
