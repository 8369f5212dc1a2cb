"""A cutout's pixels, as an upright picture."""

import numpy as np

from edgerun.core.cutouts import Cutout
from edgerun.core.geometry import Rect
from edgerun.core.planes import Planes
from edgerun.images import Frame, load_image

_FILTER_REACH = 3  # pixels


def crop(frame: Frame | Planes, window: Rect) -> Frame:
    """As BGR or RGB. Of a YUV picture, only these pixels are converted."""
    size = window.height, window.width
    if isinstance(frame, Frame) and frame.color in ("bgr", "rgb"):
        return Frame(frame.pixels[window.rows, window.columns], frame.color, size)
    from edgerun.preprocess.cameras import to_bgrx  # loads numba

    return Frame(to_bgrx(frame, window, *size, scratch=np.empty(0, np.uint8)), "bgr", size)


def cut(frame: Frame | Planes, cutout: Cutout) -> Frame:
    """Faces are bilinear on black, as in InsightFace. The rest is bicubic, as in PaddleOCR."""
    import cv2

    window = cutout.bounds(frame.size, _FILTER_REACH)
    pixels, color, _ = crop(frame, window)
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
