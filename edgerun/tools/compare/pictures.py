"""The float network's result beside the build's."""

import cv2
import numpy as np

from edgerun.core.arrays import Array
from edgerun.tools.compare.bench import ComparedImage
from edgerun.tools.compare.sides import Answer

_BANNER = 40  # pixels
_MIN_WIDTH = 420  # for the longest title
_GAP = 6


def side_by_side(frame: ComparedImage, device: str, top_k: int) -> Array:
    left = _panel(frame.bgr, frame.expected, "float", top_k)
    right = _panel(frame.bgr, frame.actual, f"build on {device}", top_k)
    return np.hstack([left, np.zeros((len(left), _GAP, 3), np.uint8), right])


def _panel(bgr: Array, answer: Answer, title: str, top_k: int) -> Array:
    result = answer.result
    if result is None:
        title += ": no result"
    elif result.task != "tensors":
        bgr = (result[:top_k] if result.task == "classify" else result).draw(bgr)
    panel = np.pad(bgr, ((_BANNER, 0), (0, max(0, _MIN_WIDTH - bgr.shape[1])), (0, 0)))
    cv2.putText(panel, title, (10, 28), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255,) * 3, 2, cv2.LINE_AA)
    return panel
