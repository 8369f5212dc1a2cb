"""MediaPipe's resize, whose small detectors give other answers for a shift of half a pixel."""

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Geometry


def warp(pixels: Array, geometry: Geometry) -> Array:
    """Bilinear samples at each pixel's corner, not its middle."""
    import cv2

    window, target = geometry.window, geometry.target
    gain, shift = geometry.within(window).way_back[:2]
    resized = cv2.warpAffine(
        pixels[window.rows, window.columns],
        np.column_stack([np.diag(gain), shift + gain * target[:2]]),
        (target.width, target.height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return resized.reshape(target.height, target.width, -1)
