"""An instance mask, kept as the few logits inside its box until someone wants its pixels."""

import math
from dataclasses import dataclass

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.geometry import Rect


@dataclass(frozen=True)
class MaskPatch:
    logits: Floats  # the object is where their bilinear blend is positive
    origin: tuple[float, float]  # x and y of the first logit's corner, in image pixels
    step: tuple[float, float]  # image pixels a logit
    box: tuple[float, float, float, float]

    @property
    def rect(self) -> Rect:
        """The pixels whose corner lies in the box."""
        left, top, right, bottom = map(math.ceil, self.box)
        return Rect(left, top, max(right - left, 0), max(bottom - top, 0))

    def scaled(self, across: float, down: float) -> "MaskPatch":
        (x, y), (wide, high), (left, top, right, bottom) = self.origin, self.step, self.box
        box = left * across, top * down, right * across, bottom * down
        return MaskPatch(self.logits, (x * across, y * down), (wide * across, high * down), box)

    def crop(self) -> Array:
        """The mask within `rect`."""
        rect, (height, width) = self.rect, self.logits.shape
        if not self.logits.size:
            return np.zeros((rect.height, rect.width), bool)
        left, right, across = _neighbours(rect.columns, self.origin[0], self.step[0], width)
        upper, lower, down = _neighbours(rect.rows, self.origin[1], self.step[1], height)
        wide = self.logits[:, left] * (1 - across) + self.logits[:, right] * across
        # a * (1 - t) + b * t > 0, rearranged so that it takes one full-size product and not two
        inside: Array = wide[upper] > wide[lower] * (down / (down - 1))[:, None]
        return inside

    def paste(self, canvas: Array) -> Array:
        canvas[self.rect.rows, self.rect.columns] = self.crop()
        return canvas

    def area_and_outlines(self) -> tuple[int, list[list[list[int]]]]:
        """The number of pixels, and the outer edge of each part as x, y points in the image."""
        import cv2

        inside = self.crop().view(np.uint8)
        if not inside.size:
            return 0, []
        outlines, _ = cv2.findContours(
            inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=self.rect[:2]
        )
        return int(inside.sum()), [outline[:, 0].tolist() for outline in outlines]


def _neighbours(pixels: slice, origin: float, step: float, size: int) -> tuple[Array, Array, Array]:
    """The logit before and after each pixel's centre, and the weight of the second."""
    places = (np.arange(pixels.start, pixels.stop) + 0.5 - origin) / step - 0.5
    places = np.minimum(np.maximum(places, 0), size - 1).astype(np.float32)
    before = places.astype(np.intp)
    return before, np.minimum(before + 1, size - 1), places - np.floor(places)
