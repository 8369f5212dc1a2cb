"""A cutout's pixels, as an upright picture."""

import numpy as np

from edgerun.core.cutouts import Cutout
from edgerun.images import Frame, load_image

_FILTER_REACH = 3  # pixels


def cut(frame: Frame, cutout: Cutout) -> Frame:
    """Faces are bilinear on black, as in InsightFace. The rest is bicubic, as in PaddleOCR."""
    import cv2

    window, color = cutout.bounds(frame.size, _FILTER_REACH), frame.color
    if color in ("bgr", "rgb"):
        pixels = frame.pixels[window.rows, window.columns]
    else:
        from edgerun.preprocess.cameras import to_bgrx  # loads numba

        no_scratch = np.empty(0, np.uint8)
        pixels, color = to_bgrx(frame, window, window.height, window.width, no_scratch), "bgr"
    matrix = cutout.matrix
    matrix[:, 2] = cutout.to_image(np.full(2, 0.5)) - 0.5 - window[:2]  # OpenCV counts centres
    upright = cv2.warpAffine(
        pixels,
        matrix,
        (cutout.width, cutout.height),
        flags=cv2.WARP_INVERSE_MAP | (cv2.INTER_LINEAR if cutout.is_face else cv2.INTER_CUBIC),
        borderMode=cv2.BORDER_CONSTANT if cutout.is_face else cv2.BORDER_REPLICATE,
    )
    return load_image(upright.reshape(cutout.height, cutout.width, -1), color)
