"""Text beyond ASCII, which OpenCV would draw as question marks."""

from functools import cache, lru_cache
from typing import Any

import cv2
import numpy as np

from edgerun.core.arrays import Array

# Pillow finds these in the system's font folders.
_FONTS = (
    "DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "DroidSansFallbackFull.ttf",
)  # fmt: skip
_NO_CHARACTER = "\uffff"
_LONGEST = 200  # characters; a tag is cut at the picture's edge anyway


@lru_cache(maxsize=256)
def lettering(text: str, height: int) -> Array:
    """(height, width) uint8: how much ink each pixel has. What no font has is spelt `\\u4eac`."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:_LONGEST])
    size = round(height * 0.8)
    fonts = (_font(name, size) for name in _FONTS)
    if font := next((each for each in fonts if each and _has_all(each, text)), None):
        from PIL import Image, ImageDraw

        canvas = Image.new("L", (int(font.getlength(text)) + 1, height))
        ImageDraw.Draw(canvas).text((0, height / 2), text, 255, font, anchor="lm")
        return np.asarray(canvas)
    text = text.encode("ascii", "backslashreplace").decode()
    scale = cv2.getFontScaleFromHeight(cv2.FONT_HERSHEY_SIMPLEX, max(round(height * 0.65), 2))
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    ink = np.zeros((height, width + 1), np.uint8)
    cv2.putText(ink, text, (0, size), cv2.FONT_HERSHEY_SIMPLEX, scale, (255,), 1, cv2.LINE_AA)
    return ink


@cache
def _font(name: str, size: int) -> Any:
    from PIL import ImageFont

    try:
        return ImageFont.truetype(name, size)
    except (OSError, ImportError):  # not installed, or Pillow was built without FreeType
        return None


def _has_all(font: Any, text: str) -> bool:
    """A font draws the same empty box for every character that it lacks."""
    missing = bytes(font.getmask(_NO_CHARACTER))
    return all(char == " " or bytes(font.getmask(char)) != missing for char in set(text))
