"""Where an image lies in the network's input, and the way back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.errors import InputError

Region = Sequence[float] | Array
_ROUND_THE_BOX = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)], np.float32) / 2


class Rect(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    @property
    def rows(self) -> slice:
        return slice(self.top, self.top + self.height)

    @property
    def columns(self) -> slice:
        return slice(self.left, self.left + self.width)

    @property
    def corners(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.width, self.top + self.height

    def moved(self, across: int, down: int) -> "Rect":
        return Rect(self.left + across, self.top + down, self.width, self.height)


@dataclass(frozen=True)
class Geometry:
    """The image's `window` was resized onto the input's `target`."""

    image_size: tuple[int, int]  # height, width
    input_size: tuple[int, int]
    window: Rect
    target: Rect
    exact_window: tuple[float, float, float, float] | None = None  # a crop's x1 y1 x2 y2
    exact_target: tuple[float, float, float, float] | None = None  # left, top, width, height

    @cached_property
    def way_back(self) -> Floats:
        """Rows of x, y: image = input * gain + shift, kept within low and high."""
        window, target = np.array(self.window, float), np.array(self.exact_target or self.target)
        gain = window[2:] / target[2:]
        shift = window[:2] - target[:2] * gain
        return np.array([gain, shift, window[:2], window[:2] + window[2:]], np.float32)

    def inside(self, image_size: tuple[int, int], region: Rect) -> "Geometry":
        """The same, when this geometry's image is a region of a larger one."""
        window = self.window.moved(region.left, region.top)
        return replace(self, image_size=image_size, window=window, exact_window=None)

    def within(self, part: Rect) -> "Geometry":
        """The same, for an image that has been cut down to a part that holds the window."""
        left, top, width, height = part
        window, edges = self.window.moved(-left, -top), self.exact_window
        if edges:
            edges = edges[0] - left, edges[1] - top, edges[2] - left, edges[3] - top
        return replace(self, image_size=(height, width), window=window, exact_window=edges)


def region_rect(region: Region, image_size: tuple[int, int], least: int = 0) -> Rect:
    """The whole pixels that x1, y1, x2, y2 touch, within the image.

    A detector's box can be clipped down to a line, which `least` widens to so many pixels.
    """
    try:
        x1, y1, x2, y2 = region
        left, top = max(math.floor(x1), 0), max(math.floor(y1), 0)
        right, bottom = min(math.ceil(x2), image_size[1]), min(math.ceil(y2), image_size[0])
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Expected a region of x1, y1, x2, y2 in pixels, got {region}.") from error
    if right == left:
        left, right = min(left, image_size[1] - least), min(left + least, image_size[1])
    if bottom == top:
        top, bottom = min(top, image_size[0] - least), min(top + least, image_size[0])
    if right <= left or bottom <= top:
        raise InputError(
            f"The region {region} holds no pixel of the {image_size[1]}x{image_size[0]} image. "
            "Its order is x1, y1, x2, y2."
        )
    return Rect(left, top, right - left, bottom - top)


@lru_cache(maxsize=256)
def place(
    image_size: tuple[int, int], input_size: tuple[int, int], fit: str, crop: float = 1.0
) -> Geometry:
    """Rounds as the networks' own training code does, since a pixel's shift moves scores."""
    (height, width), (input_height, input_width) = image_size, input_size
    target = Rect(0, 0, input_width, input_height)
    if fit == "crop":
        x1, y1, x2, y2 = edges = _centre_crop(image_size, input_size, crop)
        left, top = min(round(x1), width - 1), min(round(y1), height - 1)
        window = Rect(left, top, max(1, round(x2) - left), max(1, round(y2) - top))
        return Geometry(image_size, input_size, window, target, edges)
    if fit == "corner":  # YOLOX
        gain = min(input_height / height, input_width / width)
        target = Rect(0, 0, max(1, int(width * gain)), max(1, int(height * gain)))
    elif fit == "height":  # a line of text, which is squeezed if it is too long
        new_width = min(math.ceil(width * input_height / height), input_width)
        target = Rect(0, 0, new_width, input_height)
    elif fit == "letterbox":
        gain = min(input_height / height, input_width / width)
        new_width, new_height = max(1, round(width * gain)), max(1, round(height * gain))
        left, top = (input_width - new_width) // 2, (input_height - new_height) // 2
        target = Rect(left, top, new_width, new_height)
    return Geometry(image_size, input_size, Rect(0, 0, width, height), target)


@lru_cache(maxsize=256)
def unrounded(geometry: Geometry, fit: str) -> Geometry:
    """The same with padding that ends inside a pixel, as MediaPipe's does."""
    if fit not in ("letterbox", "corner"):
        return geometry
    sides, room = np.array(geometry.window[2:]), np.array(geometry.input_size[::-1])
    size = sides * (room / sides).min()
    start = (room - size) / 2 * (fit == "letterbox")
    first, last = np.ceil(np.round([start, start + size], 6)).astype(int)
    first = np.minimum(first, last - 1)
    target = Rect(*first.tolist(), *(last - first).tolist())
    return replace(geometry, target=target, exact_target=(*start.tolist(), *size.tolist()))


def _centre_crop(
    image_size: tuple[int, int], input_size: tuple[int, int], crop: float
) -> tuple[float, float, float, float]:
    """What is left of an image that is resized to cover `input_size / crop`, then cut to size."""
    covered = [math.floor(side / crop + 1e-6) for side in input_size]
    tight = 0 if covered[0] * image_size[1] >= covered[1] * image_size[0] else 1
    edges = []
    for side, kept in zip(image_size, input_size, strict=True):
        resized = side * covered[tight] // image_size[tight]
        # Half of an odd margin is rounded down by CLIP's processor, and to even by torchvision.
        start = (resized - kept) // 2 if crop == 1 else round((resized - kept) / 2)
        edges.append((start * side / resized, (start + kept) * side / resized))
    (y1, y2), (x1, x2) = edges
    return x1, y1, x2, y2


def box_iou(first: Floats, second: Floats) -> Floats:
    """Intersection over union of each of `first` with each of `second`, as x1 y1 x2 y2."""
    top_left = np.maximum(first[:, None, :2], second[:, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[:, 2:])
    shared = np.maximum(bottom_right - top_left, 0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second)]
    overlaps: Floats = shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-9)
    return overlaps


def corner_points(boxes: Floats) -> Floats:
    """The (N, 4, 2) corners of rotated boxes: centre x, y, width, height, radians clockwise."""
    x, y = np.moveaxis(_ROUND_THE_BOX * boxes[:, None, 2:4], 2, 0)
    cos, sin = np.cos(boxes[:, 4:]), np.sin(boxes[:, 4:])
    points: Floats = boxes[:, None, :2] + np.stack([x * cos - y * sin, x * sin + y * cos], 2)
    return points
