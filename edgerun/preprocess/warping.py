"""MediaPipe's resize, whose small detectors give other answers for a shift of half a pixel."""

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Geometry


def warp(pixels: Array, geometry: Geometry) -> Array:
    """Bilinear samples at each pixel's corner, not its middle, in an unrounded letterbox."""
    import cv2

    window, target = geometry.window, geometry.target
    sides, room = np.array(window[2:]), np.array(geometry.input_size[::-1])
    steps, origin = sides / room, np.zeros(2)
    if not np.array_equal(target[2:], room):  # padded, so one scale serves both axes
        steps[:] = steps.max()
        if any(target[:2]):
            origin = sides / 2 + (target[:2] - room / 2) * steps
    resized = cv2.warpAffine(
        pixels[window.rows, window.columns],
        np.column_stack([np.diag(steps), origin]),
        (target.width, target.height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    return resized.reshape(target.height, target.width, -1)
