"""Pixels to codes, at one size."""

import numpy as np

from edgerun.core.arrays import Array
from edgerun.jit import brief_kernel, inline, kernel
from edgerun.jit.simd import LANES, load_channels, store

ONE = 1 << 20  # among the factors of `yuv_to_bgrx`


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
def yuv_to_bgrx(ys: Array, us: Array, vs: Array, down: int, factors: Array, out: Array) -> None:
    """U and V have a row for each `down` rows of Y. Rows may be longer than those of `out`.

    `factors` are black's level, then the gains of Y, of U in blue and green, and of V in green and
    red. Every step is cut to 32 bits, so that it vectorizes.
    """
    black, gain, blue_u = np.uint8(factors[0]), factors[1], factors[2]
    green_u, green_v, red_v = factors[3], factors[4], factors[5]
    for y in range(out.shape[0]):
        lumas, row_u, row_v, row = ys[y], us[y // down], vs[y // down], out[y]
        for x in range(out.shape[1]):
            luma = np.int32(np.uint8(max(lumas[x], black) - black) * gain + ONE // 2)
            u, v = np.int32(row_u[x] - 128), np.int32(row_v[x] - 128)
            blue = _to_byte(np.int32(luma + u * blue_u))
            green = _to_byte(np.int32(luma + u * green_u + v * green_v))
            red = _to_byte(np.int32(luma + v * red_v))
            row[x] = blue | green << 8 | red << 16


@inline
def _to_byte(value: np.int32) -> np.int32:
    return min(max(np.int32(value >> 20), np.int32(0)), np.int32(255))
