"""The marks of lines and zones, in the style of a result's."""

import cv2
import numpy as np

from edgerun.core.arrays import Array
from edgerun.results.drawing import color_of, draw_tag, line_width

_LINE_COLOR, _ZONE_COLOR = 3, 2  # for `color_of`
_ARROW_LENGTH = 14  # line widths


def draw_line(picture: Array, ends: Array, text: str) -> None:
    """An arrow from its middle points the way that counts as "in"."""
    color, width = color_of(_LINE_COLOR), line_width(picture) + 1
    (x, y), (height, across) = ends[1] - ends[0], picture.shape[:2]
    arrow = np.array([y, -x]) / np.hypot(x, y) * _ARROW_LENGTH * width
    # It starts from the middle of the part in view, and moves to keep its tip in view too.
    _, *in_view = cv2.clipLine((0, 0, across, height), *np.rint(ends).astype(int).tolist())
    tip = np.clip(np.mean(in_view, axis=0) + arrow, width, (across - width, height - width))
    middle = tip - arrow
    start, end, middle, tip = np.rint([*ends, middle, tip]).astype(int).tolist()
    cv2.line(picture, start, end, color, width, cv2.LINE_AA)
    cv2.arrowedLine(picture, middle, tip, color, width, cv2.LINE_AA, tipLength=0.35)
    _draw_name(picture, ends, _LINE_COLOR, text)


def draw_zone(picture: Array, corners: Array, text: str) -> None:
    outline, width = np.rint(corners).astype(np.int32), line_width(picture) + 1
    cv2.polylines(picture, [outline], True, color_of(_ZONE_COLOR), width, cv2.LINE_AA)
    _draw_name(picture, corners, _ZONE_COLOR, text)


def _draw_name(picture: Array, points: Array, color: int, text: str) -> None:
    x, y = max(points.tolist(), key=lambda p: (p[1], -p[0]))  # the lowest, away from boxes' tags
    draw_tag(picture, round(x), min(round(y), picture.shape[0]), color, text)
