"""A mask's pixels. Compiled when first needed, since most programs never draw a mask."""

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.jit import inline, kernel

_ONE = np.float32(1)


@kernel
def enlarge_mask(
    logits: Floats, start: tuple[float, float], step: tuple[float, float], work: Floats, out: Array
) -> None:
    """Where the logits' bilinear blend is positive. `work` is (3, width of `out`).

    `start` is the x and y of the first pixel's centre from the logits' corner, in pixels.
    """
    places, above, below = work[0], work[1], work[2]
    for x in range(out.shape[1]):
        places[x] = _place(start[0] + x, step[0], logits.shape[1])
    widened = -2  # the row of logits that `above` holds
    for y in range(out.shape[0]):
        place = _place(start[1] + y, step[1], logits.shape[0])
        upper = int(place)
        if upper != widened:
            above, below = below, above
            if upper != widened + 1:
                _widen(logits[upper], places, above)
            _widen(logits[min(upper + 1, logits.shape[0] - 1)], places, below)
            widened = upper
        # a * (1 - t) + b * t > 0, rearranged so that it takes one product a pixel and not two
        down = place - np.float32(upper)
        factor, row = down / (down - _ONE), out[y]
        for x in range(out.shape[1]):
            row[x] = above[x] > below[x] * factor


@inline
def _place(pixel: float, step: float, size: int) -> np.float32:
    """Among the logits, with 0 at the centre of the first."""
    return np.float32(min(size - 1.0, max(0.0, pixel / step - 0.5)))


@inline
def _widen(logits: Floats, places: Floats, out: Floats) -> None:
    last = np.uintp(len(logits) - 1)
    for x in range(len(out)):
        left = np.uintp(np.int32(places[x]))
        across = places[x] - np.floor(places[x])
        out[x] = logits[left] * (_ONE - across) + logits[min(left + np.uintp(1), last)] * across


@kernel
def tint(inside: Array, left: int, top: int, color: tuple[int, int, int], out: Array) -> None:
    """Blends half of `color` into the pixels of a mask. `out` is (height, width * 3)."""
    blue, green, red = np.uint8(color[0] >> 1), np.uint8(color[1] >> 1), np.uint8(color[2] >> 1)
    for y in range(min(inside.shape[0], out.shape[0] - top)):
        row, chosen = out[top + y, 3 * left :], inside[y]
        for x in range(min(len(chosen), len(row) // 3)):
            row[3 * x] = _tinted(row[3 * x], blue, chosen[x])
            row[3 * x + 1] = _tinted(row[3 * x + 1], green, chosen[x])
            row[3 * x + 2] = _tinted(row[3 * x + 2], red, chosen[x])


@inline
def _tinted(level: np.uint8, half: np.uint8, is_inside: np.uint8) -> np.uint8:
    # With no branch and no shift by a variable, or the loop does not vectorize for NEON.
    return np.uint8(level + ((half + (level >> 1) - level) & -np.int8(is_inside)))
