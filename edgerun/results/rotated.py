"""Oriented boxes: centre x, y, width, height, and radians clockwise from the x axis."""

import numpy as np

from edgerun.core.arrays import Floats

_ROUND_THE_BOX = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)], np.float32) / 2


def corner_points(boxes: Floats) -> Floats:
    """(N, 4, 2)."""
    x, y = np.moveaxis(_ROUND_THE_BOX * boxes[:, None, 2:4], 2, 0)
    cos, sin = np.cos(boxes[:, 4:]), np.sin(boxes[:, 4:])
    points: Floats = boxes[:, None, :2] + np.stack([x * cos - y * sin, x * sin + y * cos], 2)
    return points
