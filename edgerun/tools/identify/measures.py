"""How well a model does on each picture, from 0 to 1, and the sheet for what has no such figure."""

from collections.abc import Sequence

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import box_iou
from edgerun.model import Model
from edgerun.results.lettering import lettering

_BEST_BOXES = 3
_SHRINK = 0.75
_GREY = 114
_TILE_HEIGHT, _CAPTION_HEIGHT = 200, 18


def steady_confidence(model: Model, bgr: Array) -> float:
    """The mean score of the best boxes, each times its overlap with its twin in a moved picture.

    Scores alone mislead: a wrong reading, or pixels that saturate the network, can give high ones.
    Such boxes do not follow their objects when the picture is mirrored and shrunk.
    """
    import cv2

    height, width = bgr.shape[:2]
    small = cv2.resize(bgr, (max(round(width * _SHRINK), 1), max(round(height * _SHRINK), 1)))
    moved = np.full_like(bgr, _GREY)
    moved[: small.shape[0], : small.shape[1]] = small[:, ::-1]
    first, second = model.predict(bgr)[:_BEST_BOXES], model.predict(moved)
    x1, y1, x2, y2 = (second.boxes / _SHRINK).T
    overlaps = box_iou(first.boxes, np.column_stack([width - x2, y1, width - x1, y2]))
    overlaps = np.nan_to_num(overlaps) * (first.class_ids[:, None] == second.class_ids)
    scores = np.sqrt(first.scores[:, None] * second.scores)
    return float((overlaps * scores).max(1, initial=0).sum() / _BEST_BOXES)


def sheet_row(model: Model, pictures: Sequence[Array], caption: str) -> Array:
    """Each picture with its result drawn, side by side under the caption."""
    import cv2

    tiles = []
    for bgr in pictures:
        width = min(max(round(bgr.shape[1] * _TILE_HEIGHT / len(bgr)), 1), 2 * _TILE_HEIGHT)
        drawn = model.predict(bgr).draw(bgr)
        tiles.append(cv2.resize(drawn, (width, _TILE_HEIGHT), interpolation=cv2.INTER_AREA))
    row, text = np.hstack(tiles), lettering(caption, _CAPTION_HEIGHT)
    band = np.zeros((2 * _CAPTION_HEIGHT, max(row.shape[1], 4 * _TILE_HEIGHT), 3), np.uint8)
    text = text[: len(band) - _CAPTION_HEIGHT // 2, : band.shape[1]]
    band[_CAPTION_HEIGHT // 2 :][: len(text), : text.shape[1]] = text[..., None]
    return np.vstack([band, np.pad(row, ((0, 0), (0, band.shape[1] - row.shape[1]), (0, 0)))])
