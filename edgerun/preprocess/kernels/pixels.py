"""Pixels to codes, at one size."""

import numpy as np

from edgerun.core.arrays import Array
from edgerun.jit import brief_kernel, inline, kernel

# BT.601's limited range, with 20 bits after the point: the numbers that OpenCV uses.
_LUMA, _BLUE_U, _GREEN_U, _GREEN_V, _RED_V = 1220542, 2116026, -409993, -852492, 1673527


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
    """Write all but the picture. `out` is (planes, rows, bytes); `shows` marks those with one.

    Each plane has two `templates`: a row of padding, and one of letterbox grey within padding.
    `edges` has the first row of grey, picture, grey and padding, then the picture's bytes in a row.
    """
    for plane in range(out.shape[0]):
        for y in range(out.shape[1]):
            row, template = out[plane, y], templates[plane, int(edges[0] <= y < edges[3])]
            if shows[plane] and edges[1] <= y < edges[2]:
                _copy(template[: edges[4]], row[: edges[4]])
                _copy(template[edges[5] :], row[edges[5] :])
            else:
                _copy(template, row)


@kernel
def yuv_to_bgrx(planes: Array, out: Array) -> None:
    """`planes` is (3, pixels): Y, U and V. Every step is cut to 32 bits, so that it vectorizes."""
    for index in range(out.size):
        luma = np.int32(np.uint8(max(planes[0, index], 16) - 16) * _LUMA + (1 << 19))
        u, v = np.int32(planes[1, index] - 128), np.int32(planes[2, index] - 128)
        blue = _to_byte(np.int32(luma + u * _BLUE_U))
        green = _to_byte(np.int32(luma + u * _GREEN_U + v * _GREEN_V))
        red = _to_byte(np.int32(luma + v * _RED_V))
        out[index] = blue | green << 8 | red << 16


@inline
def _to_byte(value: np.int32) -> np.int32:
    return min(max(np.int32(value >> 20), np.int32(0)), np.int32(255))


@inline
def _copy(source: Array, out: Array) -> None:
    for index in range(out.size):
        out[index] = source[index]
