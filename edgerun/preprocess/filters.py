"""Resizes that average over every pixel, for networks that were trained with them."""

from functools import lru_cache

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Geometry, Rect, region_rect
from edgerun.jit import compile_for
from edgerun.jit.simd import LANES
from edgerun.preprocess.kernels.filtering import BAND, filter_rows
from edgerun.preprocess.resizing import ANY_PIXELS

# How far each of Pillow's filters reaches, in pixels of the coarser of the two images.
REACH = {"bilinear": 1, "bicubic": 2}
_WEIGHT_STEPS = 1 << 22  # as Pillow rounds them
_CACHE_LINE = 64


def antialiased(pixels: Array, geometry: Geometry, resample: str) -> Array:
    """What Pillow gives by resizing the whole image and then cropping, from the window alone.

    Values are rounded and clipped between the passes, so their order shows. It is across and then
    down, as in the releases that networks were trained with: Pillow 13 turns it for tall images.
    """
    window, target = geometry.window, geometry.target
    x1, y1, x2, y2 = geometry.exact_window or window.corners
    if (x1, y1, x2, y2) == window.corners and window[2:] == target[2:]:
        return pixels[window.rows, window.columns]
    rows, *down = _taps(y1, y2, target.height, pixels.shape[0], resample)
    columns, *across = _taps(x1, x2, target.width, pixels.shape[1], resample)
    channels = min(pixels.shape[2], 3)
    turned = _filtered(pixels[rows, columns], channels, *across)
    resized = _filtered(turned[..., None], 1, *down)
    return resized.reshape(target.height, target.width, channels)


def reach(geometry: Geometry) -> Rect:
    """The pixels that a filter may read: around a crop, more than its window."""
    window, target = geometry.window, geometry.target
    step = max((window.width + 1) / target.width, (window.height + 1) / target.height, 1)
    margin, (x1, y1, x2, y2) = (
        max(REACH.values()) * step + 1,
        window.corners,
    )  # the window is rounded
    return region_rect((x1 - margin, y1 - margin, x2 + margin, y2 + margin), geometry.image_size)


def compile_antialiased() -> None:
    _, spans, weights = _taps(0, 1, 1, 1, "bicubic")
    compile_for(filter_rows, ANY_PIXELS, spans, weights, *_room(ANY_PIXELS, 1, weights))


def area(pixels: Array, geometry: Geometry) -> Array:
    import cv2

    window, target = geometry.window, geometry.target
    part = pixels[window.rows, window.columns]
    resized = cv2.resize(part, (target.width, target.height), interpolation=cv2.INTER_AREA)
    return resized.reshape(target.height, target.width, -1)


def _filtered(source: Array, channels: int, spans: Array, weights: Array) -> Array:
    """(rows, pixels, bytes) to (new pixels * channels, rows)."""
    rows, pixels, pixel_bytes = source.shape
    if pixels * pixel_bytes < LANES:
        source = np.pad(source, ((0, 0), (0, LANES), (0, 0)))
    offsets, square, ring, out = _room(source, channels, weights)
    filter_rows(source, spans, weights, offsets, square, ring, out)
    return out.reshape(-1, out.shape[2])[:, :rows]


def _room(source: Array, channels: int, weights: Array) -> tuple[Array, Array, Array, Array]:
    """The kernel's `offsets`, `square`, `ring` and `out`."""
    (size, taps), (rows, _, pixel_bytes) = weights.shape, source.shape
    ring_bytes = 4 * BAND << (taps * pixel_bytes + LANES).bit_length()
    memory = np.empty(ring_bytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE  # a vector across two lines takes twice as long
    return (
        np.empty((BAND // LANES, LANES), np.intp),
        np.empty((LANES, LANES), np.uint8),
        memory[start : start + ring_bytes].view(np.float32).reshape(-1, BAND),
        np.empty((size, channels, rows + -rows % BAND), np.uint8),
    )


@lru_cache(maxsize=64)
def _taps(
    start: float, stop: float, size: int, length: int, resample: str
) -> tuple[slice, Array, Array]:
    """For `size` samples from `start` to `stop` along `length` pixels: the part that they read,
    where each one starts and stops in that part, and the weights of its pixels.
    """
    step = (stop - start) / size
    width = max(step, 1)
    centres = start + (np.arange(size)[:, None] + 0.5) * step
    spans = (centres + np.array([-1, 1]) * REACH[resample] * width + 0.5).astype(np.intp)
    spans = spans.clip(0, length)
    places = spans[:, :1] + np.arange((spans[:, 1] - spans[:, 0]).max())
    away = np.abs(places - (centres - 0.5)) / width
    weights = (_cubic(away) if resample == "bicubic" else 1 - away) * (places < spans[:, 1:])
    weights = np.rint(weights * (_WEIGHT_STEPS / weights.sum(1, keepdims=True))) / _WEIGHT_STEPS
    return slice(spans[0, 0], spans[-1, 1]), spans - spans[0, 0], weights.astype(np.float32)


def _cubic(away: Array) -> Array:
    near, far = (1.5 * away - 2.5) * away**2 + 1, ((2.5 - 0.5 * away) * away - 4) * away + 2
    return np.where(away < 1, near, far)
