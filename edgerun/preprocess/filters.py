"""Resizes that average over every pixel, for networks that were trained with them."""

import math

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Geometry

_REACH = 2  # of the filter, in pixels of the coarser of the two images


def bicubic(pixels: Array, geometry: Geometry) -> Array:
    """What Pillow gives by resizing the whole image and then cropping, from the window alone."""
    import PIL.Image

    window, target = geometry.window, geometry.target
    whole = window.left, window.top, window.columns.stop, window.rows.stop
    x1, y1, x2, y2 = geometry.exact_window or whole
    if (x1, y1, x2, y2) == whole and window[2:] == target[2:]:
        return pixels[window.rows, window.columns]
    rows, columns = _within_reach(y1, y2, target.height), _within_reach(x1, x2, target.width)
    # Without the fourth channel, which Pillow would take for opacity and multiply in.
    part = pixels[rows, columns, 0] if pixels.shape[2] == 1 else pixels[rows, columns, :3]
    box = x1 - columns.start, y1 - rows.start, x2 - columns.start, y2 - rows.start
    image = PIL.Image.fromarray(np.ascontiguousarray(part))
    resized = image.resize((target.width, target.height), PIL.Image.Resampling.BICUBIC, box)
    return np.asarray(resized).reshape(target.height, target.width, -1)


def area(pixels: Array, geometry: Geometry) -> Array:
    import cv2

    window, target = geometry.window, geometry.target
    part = pixels[window.rows, window.columns]
    resized = cv2.resize(part, (target.width, target.height), interpolation=cv2.INTER_AREA)
    return resized.reshape(target.height, target.width, -1)


def _within_reach(start: float, stop: float, size: int) -> slice:
    margin = _REACH * max((stop - start) / size, 1) + 1
    return slice(max(math.floor(start - margin), 0), math.ceil(stop + margin))
