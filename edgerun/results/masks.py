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
        from edgerun.results.kernels import enlarge_mask

        left, top, width, height = self.rect
        if not self.logits.size:
            return np.zeros((height, width), bool)
        start = float(left + 0.5 - self.origin[0]), float(top + 0.5 - self.origin[1])
        step = float(self.step[0]), float(self.step[1])
        inside, work = np.empty((height, width), np.uint8), np.empty((3, width), np.float32)
        enlarge_mask(np.ascontiguousarray(self.logits, np.float32), start, step, work, inside)
        return inside.view(bool)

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
        return cv2.countNonZero(inside), [outline[:, 0].tolist() for outline in outlines]
