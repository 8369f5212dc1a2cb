"""`motion=True`: whether a picture has changed since the last one that the network saw."""

import math

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Rect, Region, region_rect
from edgerun.core.planes import Planes
from edgerun.images import Frame

LONGEST_REST = 2.0  # seconds, after which the network runs whatever the picture does
_CELLS = 80  # along the longer side. Each is a mean of up to 64 pixels, which evens out noise
_CHANGE = 10  # grey levels of a cell's mean

# Cameras print the time along the top or the bottom. A small change there wakes the network once,
# and the same spot is then ignored for a while.
_BAND = 6  # that part of the height, at each edge
_CLOCK_CELLS = 40
_CLOCK_SECONDS = 10.0
_NEXT_DIGITS = np.ones((3, 7), np.uint8)


def thumbnail(picture: Frame | Planes, region: Region | None) -> Array:
    """The brightness of the region, upright, in cells."""
    import cv2

    height, width = picture.size
    window = Rect(0, 0, width, height) if region is None else region_rect(region, picture.size)
    if isinstance(picture, Planes):
        pixels, window = picture.yuv[0], picture.orientation.stored(window, picture.size)
    else:
        pixels = picture.pixels
    scale = _CELLS / max(window.width, window.height)
    across, down = (max(round(side * scale), 1) for side in window[2:])
    # Averaging every pixel of a large frame would cost as much as decoding it.
    small: Array = cv2.resize(pixels[window.rows, window.columns], (4 * across, 4 * down))
    for factor in 2, 1:
        small = cv2.resize(small, (factor * across, factor * down), interpolation=cv2.INTER_AREA)
    if isinstance(picture, Planes):
        return picture.orientation.upright(small)
    if small.ndim == 2 or picture.color == "yuyv":
        return np.ascontiguousarray(small.reshape(down, across, -1)[..., 0])
    return cv2.cvtColor(small, cv2.COLOR_RGB2GRAY if picture.color == "rgb" else cv2.COLOR_BGR2GRAY)


class MotionGate:
    """For one source. It compares with the last frame that ran, so that slow changes add up."""

    def __init__(self) -> None:
        self._reference: Array = np.empty((0, 0), np.uint8)
        self._ran_at = -math.inf
        self._ignored_until: Array = np.empty((0, 0))

    def admits(self, cells: Array, seconds: float) -> bool:
        """Whether the network has to see this frame."""
        if cells.shape != self._reference.shape:
            self._ignored_until = np.full(cells.shape, -math.inf)
        elif not self._has_changed(cells, seconds) and 0 <= seconds - self._ran_at < LONGEST_REST:
            return False
        self._reference, self._ran_at = cells, seconds
        return True

    def _has_changed(self, cells: Array, seconds: float) -> bool:
        import cv2

        changed = cv2.absdiff(cells, self._reference) > _CHANGE
        count, band = np.count_nonzero(changed), len(cells) // _BAND
        if not count or count > _CLOCK_CELLS or changed[band : len(cells) - band].any():
            return bool(count)
        if (self._ignored_until[changed] > seconds).all():
            return False
        spot = cv2.dilate(changed.view(np.uint8), _NEXT_DIGITS) > 0
        self._ignored_until[spot] = seconds + _CLOCK_SECONDS
        return True
