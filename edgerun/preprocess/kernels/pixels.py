"""Pixels to codes, at one size."""

from collections.abc import Sequence

import numpy as np

from edgerun.core.arrays import Array
from edgerun.jit import brief_kernel, inline, kernel
from edgerun.jit.simd import LANES, ZERO_LANE, load, load_channels, permute, store, xor

ONE = 1 << 20  # among the factors of `from_yuv`


@kernel
def look_up_words(source: Array, order: Array, tables: Array, out: Array) -> None:
    """Four-byte pixels, each the OR of three table entries that are already in their place."""
    first, second, third = np.uintp(order[0]), np.uintp(order[1]), np.uintp(order[2])
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = (
                tables[0, source[y, x, first]]
                | tables[1, source[y, x, second]]
                | tables[2, source[y, x, third]]
            )


@kernel
def look_up(source: Array, order: Array, tables: Array, out: Array) -> None:
    """Any type and layout: channel c of `out` is `tables[c]` of the source's `order[c]`."""
    for y in range(out.shape[0]):
        for channel in range(out.shape[2]):
            wanted = np.uintp(order[channel])
            for x in range(out.shape[1]):
                out[y, x, channel] = tables[channel, source[y, x, wanted]]


@brief_kernel
def surround(templates: Array, shows: Array, edges: Array, out: Array) -> None:
    """Write all but the picture. `out` is (planes, rows, lines, bytes), where a row is one line
    unless it has one for each channel. `shows` marks the planes with a picture.

    Each plane has two `templates`: a row of padding, and one of letterbox grey within padding.
    `edges` has the first row of grey, picture, grey and padding, then a line's bytes of picture.
    """
    for plane in range(out.shape[0]):
        for y in range(out.shape[1]):
            for line in range(out.shape[2]):
                row = out[plane, y, line]
                template = templates[plane, np.intp(edges[0] <= y < edges[3]), line]
                has_picture = shows[plane] and edges[1] <= y < edges[2]
                for index in range(edges[4] if has_picture else row.size):
                    row[index] = template[index]
                for index in range(edges[5] if has_picture else row.size, row.size):
                    row[np.uintp(index)] = template[np.uintp(index)]


@kernel
def to_planar_rows(source: Array, out: Array) -> None:
    """Both are (height, width, 3) bytes, at least 16 wide. `source` is contiguous, and in `out` a
    row's bytes of one channel lie side by side.
    """
    height, width, _ = source.shape
    for y in range(height):
        for block in range(0, width, LANES):
            x = min(block, width - LANES)  # the last may overlap the one before
            first, second, third = load_channels(source, (y * width + x) * 3)
            at = y * out.strides[0] + x
            store(out, at, first)
            store(out, at + out.strides[2], second)
            store(out, at + 2 * out.strides[2], third)


@kernel
def from_yuv(
    ys: Array,
    us: Array,
    vs: Array,
    subsampling: tuple[int, int],
    factors: Array,
    lanes: Array,
    work: Array,
    out: Array,
) -> None:
    """Planes of (rows, bytes) to pixels, whose bytes `lanes` picks from BGRX as in a resize.

    `factors` are black's level, then the gains of Y, of U in blue and green, and of V in green and
    red. `work` is four rows of int32, of even length and at least as long as those of `out`.
    Every step is cut to 32 bits, so that it vectorizes.
    """
    (height, width, out_bytes), (down, across) = out.shape, subsampling
    black, gain = np.uint8(factors[0]), factors[1]
    gains = factors[2], factors[3], factors[4], factors[5]
    blues, greens, reds, words = work[0], work[1], work[2], work[3]
    order, flips = load(lanes, 0), load(lanes, LANES)
    bursts = max(0, (width * out_bytes - LANES) // (4 * out_bytes) + 1)
    as_bytes, pairs = words.view(np.uint8), work.view(np.uint64)
    for y in range(height):
        lumas, row_u, row_v = ys[y], us[y // down], vs[y // down]
        # What colour adds to a pixel is worked out once for all that share it.
        if y % down == 0 and across == 1:
            for x in range(width):
                blues[x], greens[x], reds[x] = _colour(row_u[x], row_v[x], gains)
        elif y % down == 0:
            for x in range((width + 1) // 2):
                blue, green, red = _colour(row_u[x], row_v[x], gains)
                pairs[0, x], pairs[1, x], pairs[2, x] = _twice(blue), _twice(green), _twice(red)
        for x in range(width):
            luma = np.int32(np.uint8(max(lumas[x], black) - black) * gain)
            words[x] = (
                _to_byte(np.int32(luma + blues[x]))
                | _to_byte(np.int32(luma + greens[x])) << 8
                | _to_byte(np.int32(luma + reds[x])) << 16
            )
        for burst in range(bursts):
            pixels = xor(permute(load(as_bytes, burst * LANES), order), flips)
            store(out, y * out.strides[0] + burst * 4 * out_bytes, pixels)
        for x in range(bursts * 4, width):
            for channel in range(out_bytes):
                lane = lanes[0, channel]
                byte = 0 if lane == ZERO_LANE else as_bytes[4 * x + lane]
                out[y, x, channel] = byte ^ lanes[1, channel]


@inline
def _twice(value: np.int32) -> np.uint64:
    return np.uint64(np.uint32(value)) * np.uint64(0x1_0000_0001)


@inline
def _colour(u_code: int, v_code: int, gains: Sequence[int]) -> tuple[np.int32, np.int32, np.int32]:
    u, v = np.int32(u_code - 128), np.int32(v_code - 128)
    return (
        np.int32(ONE // 2 + u * gains[0]),
        np.int32(ONE // 2 + u * gains[1] + v * gains[2]),
        np.int32(ONE // 2 + v * gains[3]),
    )


@inline
def _to_byte(value: np.int32) -> np.int32:
    return min(max(np.int32(value >> 20), np.int32(0)), np.int32(255))
