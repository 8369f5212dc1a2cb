"""How well a model does on each picture, and the sheet for what has no such figure."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import box_iou
from edgerun.model import Model
from edgerun.results.drawing import lettering

_VIEWS = (1.0, False), (1.0, True), (0.75, True)  # the scale, and whether it is mirrored
_BEST_BOXES, _FOLLOWED_BOXES = 10, 5
_SURE = 0.4  # the mean score of a photo's best box
_GREY = 114
_TILE_HEIGHT, _CAPTION_HEIGHT = 200, 18


class _Found(NamedTuple):
    boxes: Array  # in the photo's own pixels
    scores: Array
    class_ids: Array


def judge_detector(model: Model, photos: Sequence[Array]) -> tuple[tuple[float, ...], float]:
    """Each photo's confidence, which ranks recipes, and the steadiness, which ranks readings.

    Confidence is the sum of the best scores' squares. A wrong reading can have more of it than the
    right one, but its boxes do not follow their objects when the picture is mirrored and shrunk.
    Steadiness is how well they do, from 0 to 1.
    """
    seen = [[_view(model, photo, *view) for view in _VIEWS] for photo in photos]
    if np.mean([views[0].scores.max(initial=0) for views in seen]) < _SURE:
        return (0.0,) * len(photos), 0.0
    pairs = [pair for views in seen for pair in itertools.permutations(views, 2)]
    offered = sum(float(first.scores[:_FOLLOWED_BOXES].sum()) for first, _ in pairs)
    confidences = tuple(
        float(np.mean([np.square(each.scores[:_BEST_BOXES]).sum() for each in views]))
        for views in seen
    )
    return confidences, sum(_followed(*pair) for pair in pairs) / offered


def _view(model: Model, bgr: Array, scale: float, mirrored: bool) -> _Found:
    import cv2

    height, width = bgr.shape[:2]
    small = cv2.resize(bgr, (max(round(width * scale), 1), max(round(height * scale), 1)))
    moved = np.full_like(bgr, _GREY)
    moved[: small.shape[0], : small.shape[1]] = small[:, ::-1] if mirrored else small
    result = model.predict(moved)
    boxes = result.boxes / np.float32(scale)
    if mirrored:
        boxes[:, [2, 0]] = width - boxes[:, [0, 2]]
    return _Found(boxes, result.scores, result.class_ids)


def _followed(first: _Found, second: _Found) -> float:
    """The sum of the first's best scores, each as far as the second has that box too."""
    boxes, scores, class_ids = (column[:_FOLLOWED_BOXES] for column in first)
    overlaps = np.nan_to_num(box_iou(boxes, second.boxes)) * (
        class_ids[:, None] == second.class_ids
    )
    return float((overlaps**2 * np.sqrt(scores[:, None] * second.scores)).max(1, initial=0).sum())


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
