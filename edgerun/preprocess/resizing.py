"""Bilinear resizes, planned once for each pair of sizes."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Geometry, Rect
from edgerun.jit import compile_for
from edgerun.jit.simd import LANES, ZERO_LANE
from edgerun.preprocess.kernels.resizing import WHOLE, by_picking, by_taps, by_whole_factor

ANY_PIXELS = np.broadcast_to(np.uint8(0), (2, 2, 3))  # strided and read-only: the general case
Bytes = tuple[
    tuple[int | None, int], ...
]  # for each output byte: the channel it takes, and its XOR


def resize(
    source: Array, window: Rect, wanted: Bytes, out: Array, subsampling: tuple[int, int] = (1, 1)
) -> None:
    """Fill `out` from a window of `source`, whose pixels lie side by side and have 1 to 4 bytes.

    For a plane of colour, `window` is in the picture's pixels, of which it has one in `subsampling`
    down and across.
    """
    kernel, index, plan = _plan(source.shape, window, wanted, out.shape, subsampling)
    kernel(source[index], *plan, out)


def compile_kernels() -> None:
    out, wanted = np.zeros((4, 4, 1), np.uint8)[::2, ::2], ((0, 0),)
    for side, subsampling in (2, (1, 1)), (3, (1, 1)), (2, (2, 2)):
        window = Rect(0, 0, side, side)
        kernel, _, plan = _plan((side, side, 3), window, wanted, out.shape, subsampling)
        compile_for(kernel, ANY_PIXELS, *plan, out)


@lru_cache(maxsize=64)
def _plan(
    shape: tuple[int, int, int],
    window: Rect,
    wanted: Bytes,
    out_shape: tuple[int, int, int],
    subsampling: tuple[int, int],
) -> tuple[Callable[..., None], tuple[slice, ...], tuple[Any, ...]]:
    (height, width, out_bytes), pixel_bytes = out_shape, shape[2]
    factor = window.height // height
    if subsampling == (1, 1) and window[2:] == (width * factor, height * factor):
        burst = min(LANES // out_bytes, (LANES - pixel_bytes) // (factor * pixel_bytes) + 1)
        lanes = lanes_for(wanted, burst, factor * pixel_bytes)
        return by_whole_factor, (window.rows, window.columns), (factor, burst, lanes)

    rows, down = _taps(window.top, window.height, height, subsampling[0])
    columns, across = _taps(window.left, window.width, width, subsampling[1])
    assert np.less((rows.max(), columns.max()), shape[:2]).all()
    blends = bool((down * np.diff(rows, axis=0)).any() or (across * np.diff(columns, axis=0)).any())
    columns *= pixel_bytes
    (channel, flip), *others = wanted
    if subsampling != (1, 1) and not (blends or flip or others or channel is None):
        picks = _picks(columns[0] + channel, shape[1] * pixel_bytes)
        return by_picking, (), (rows[0], *picks)
    readable = np.searchsorted(columns[1], shape[1] * pixel_bytes - 4, side="right") // 4
    bursts = max(0, min(int(readable), (width * out_bytes - LANES) // (4 * out_bytes) + 1))
    row_weights = np.repeat(np.stack([WHOLE - down, down], 1)[..., None], LANES, 2)
    column_weights = np.repeat(across[:, None], 4, 1)
    plan = rows, row_weights, columns, column_weights, bursts, blends, lanes_for(wanted, 4, 4)
    return by_taps, (), plan


def _picks(columns: Array, row_bytes: int) -> tuple[Array, int, Array]:
    """As many columns to a vector as always fit in one, while whole vectors fit in both rows."""
    burst = min(LANES, len(columns))
    while (columns[burst - 1 :] - columns[: len(columns) - burst + 1]).max() >= LANES:
        burst -= 1
    starts = np.arange(0, len(columns) - LANES + 1, burst)
    starts = starts[columns[starts] + LANES <= row_bytes]
    orders = np.zeros((len(starts), LANES), np.uint8)
    orders[:, :burst] = columns[starts[:, None] + np.arange(burst)] - columns[starts, None]
    return columns.astype(np.int32), burst, orders


def _taps(start: int, length: int, size: int, subsampling: int) -> tuple[Array, Array]:
    """For each of `size` samples its two neighbours, and the second one's weight."""
    places = ((np.arange(size) + 0.5) * (1 / (size / length)) - 0.5).astype(np.float32)
    before = np.floor(places)
    neighbours = np.clip([before, before + 1], 0, length - 1).astype(np.int32)
    return (neighbours + start) // subsampling, np.round((places - before) * WHOLE).astype(
        np.uint16
    )


@lru_cache(maxsize=64)
def lanes_for(wanted: Bytes, pixels: int, spacing: int) -> Array:
    lanes = np.zeros((2, LANES), np.uint8)
    lanes.T[: pixels * len(wanted)] = [
        (ZERO_LANE if channel is None else pixel * spacing + channel, flip)
        for pixel in range(pixels)
        for channel, flip in wanted
    ]
    return lanes


def warp(pixels: Array, geometry: Geometry) -> Array:
    """MediaPipe's resize: bilinear samples at each pixel's corner, not its middle.

    Its small detectors give other answers for a shift of half a pixel.
    """
    import cv2

    window, target = geometry.window, geometry.target
    gain, shift = geometry.within(window).way_back[:2]
    resized = cv2.warpAffine(
        pixels[window.rows, window.columns],
        np.column_stack([np.diag(gain), shift + gain * target[:2]]),
        (target.width, target.height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return resized.reshape(target.height, target.width, -1)
