"""Regions that are not upright rectangles: a rotated box, or a face on its template."""

import math
from typing import NamedTuple

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Rect
from edgerun.core.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE
from edgerun.errors import InputError

# Where ArcFace and its descendants want the eyes, the nose and the mouth's corners, in 112x112.
ARCFACE_TEMPLATE = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)
TEMPLATE_SIDE = 112
_VERTICAL_TEXT = 1.5  # height over width, from which PaddleOCR takes a line to run downwards


class Cutout(NamedTuple):
    """A rotated rectangle of an image, seen as an upright picture of `width` x `height` pixels."""

    x: float  # its centre in the image
    y: float
    width: int
    height: int
    angle: float  # radians clockwise
    scale: float = 1.0  # the image's pixels for each of its own
    is_face: bool = False  # then it is sampled as face networks were trained

    @property
    def matrix(self) -> Array:
        """(2, 3): from its own x, y to the image's. Whole numbers are the pixels' edges."""
        cos, sin = self.scale * math.cos(self.angle), self.scale * math.sin(self.angle)
        turn = np.array([[cos, -sin], [sin, cos]])
        shift = (self.x, self.y) - turn @ (self.width / 2, self.height / 2)
        return np.column_stack([turn, shift])

    def to_image(self, points: Array) -> Array:
        """Any array whose last axis is x, y."""
        matrix = self.matrix
        moved: Array = points @ matrix[:, :2].T + matrix[:, 2]
        return moved

    def bounds(self, image_size: tuple[int, int], reach: int = 0) -> Rect:
        """The image's pixels within `reach` of it, or else the nearest one."""
        corners = self.to_image(np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * self[2:4])
        size = np.array(image_size[::-1])
        low = np.clip(np.floor(corners.min(0)) - reach, 0, size - 1)
        high = np.clip(np.ceil(corners.max(0)) + reach, low + 1, size)
        return Rect(*map(int, low), *map(int, high - low))


def rotated_cutout(box: Array, margin: float, *, is_text: bool) -> Cutout:
    """`box` is centre x, y, width, height and angle. Text is turned to run from left to right."""
    x, y, width, height, angle = box.tolist()
    if not np.isfinite(box).all() or min(width, height) < 0:
        raise InputError(f"Expected a rotated box of x, y, width, height and angle, got {box}.")
    if is_text:
        quarters = round(angle / (math.pi / 2))  # one rectangle has four descriptions
        angle -= quarters * math.pi / 2
        width, height = (height, width) if quarters % 2 else (width, height)
        if height >= _VERTICAL_TEXT * width:
            width, height, angle = height, width, angle + math.pi / 2
    width, height = (max(round(side * (1 + 2 * margin)), 1) for side in (width, height))
    if width * height > MAX_IMAGE_PIXELS or max(width, height) >= MAX_IMAGE_SIDE - 1:
        raise InputError(f"A region of {width}x{height} pixels is larger than any image may be.")
    return Cutout(x, y, width, height, angle)


def face_cutout(keypoints: Array, input_size: tuple[int, int], margin: float) -> Cutout:
    """The turn, scale and shift that bring five (x, y) nearest to the template, by least squares.

    The template is scaled to the input's height and centred, which for 96x112 gives SphereFace's.
    """
    height, width = input_size
    # As complex numbers, a similarity is one product and one sum. InsightFace counts from the
    # first pixel's centre, hence the halves.
    face = (keypoints + 0.5).astype(float) @ (1, 1j)
    template = (ARCFACE_TEMPLATE + 0.5 - TEMPLATE_SIDE / 2) @ (1, 1j) * height / TEMPLATE_SIDE
    spread = face - face.mean()
    fit = np.vdot(spread, template - template.mean())
    if not (np.isfinite(face).all() and abs(fit) > 1e-6):
        raise InputError(f"The keypoints {keypoints.tolist()} outline no face.")
    back = complex(np.vdot(spread, spread) / fit)
    centre = complex(face.mean() - back * template.mean())
    angle, scale = math.atan2(back.imag, back.real), abs(back) * (1 + 2 * margin)
    return Cutout(centre.real, centre.imag, width, height, angle, scale, is_face=True)
