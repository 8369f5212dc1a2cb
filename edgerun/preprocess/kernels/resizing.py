"""Resize, reorder channels and XOR them in one pass, with the bytes that `cv2.resize` gives.

Sources have any row stride, but their pixels lie side by side. `lanes[0]` says which source byte
each lane of a vector takes, and `lanes[1]` is its XOR mask. Whole vectors are read and written, so
the end of each row is left to a scalar loop. A shrinking resize skips rows, which the processor's
own prefetcher does not foresee, so the kernels fetch the next ones ahead.
"""

import numpy as np

from edgerun.core.arrays import Array
from edgerun.jit import inline, kernel
from edgerun.jit.simd import (
    LANES,
    ZERO_LANE,
    blend_across,
    blend_down,
    gather_words,
    load,
    mean_of_four,
    permute,
    prefetch,
    store,
    xor,
)

WHOLE = 2048  # a weight of one


@kernel
def by_whole_factor(source: Array, factor: int, burst: int, lanes: Array, out: Array) -> None:
    """Bilinear sampling lands on one pixel's centre if `factor` is odd, and midway between four
    if it is even. One vector holds `burst` output pixels.
    """
    height, width, out_bytes = out.shape
    pixel_bytes, row_stride = source.shape[2], source.strides[0]
    first, blends = (factor - 1) // 2, factor % 2 == 0
    order, flips = load(lanes, 0), load(lanes, LANES)
    read_step, write_step, ahead = (
        burst * factor * pixel_bytes,
        burst * out_bytes,
        factor * row_stride,
    )
    readable = (source.shape[1] - first - blends) * pixel_bytes - LANES
    writable = width * out_bytes - LANES
    bursts = max(0, min(readable // read_step, writable // write_step) + 1)
    for y in range(height):
        row = y * factor + first
        read, write = row * row_stride + first * pixel_bytes, y * out.strides[0]
        if blends:
            for _ in range(bursts):
                below = read + row_stride
                prefetch(source, read + ahead)
                prefetch(source, below + ahead)
                pixels = mean_of_four(
                    load(source, read),
                    load(source, read + pixel_bytes),
                    load(source, below),
                    load(source, below + pixel_bytes),
                )
                store(out, write, xor(permute(pixels, order), flips))
                read, write = read + read_step, write + write_step
        else:
            for _ in range(bursts):
                prefetch(source, read + ahead)
                store(out, write, xor(permute(load(source, read), order), flips))
                read, write = read + read_step, write + write_step
        for x in range(bursts * burst, width):
            column = x * factor + first
            for channel in range(out_bytes):
                lane, total = lanes[0, channel], 2
                for corner in range(0 if lane == ZERO_LANE else 4):
                    total += source[
                        row + (corner >> 1) * blends, column + (corner & 1) * blends, lane
                    ]
                out[y, x, channel] = (total >> 2) ^ lanes[1, channel]


@kernel
def by_taps(
    source: Array,
    rows: Array,
    row_weights: Array,
    columns: Array,
    column_weights: Array,
    bursts: int,
    blends: bool,
    lanes: Array,
    out: Array,
) -> None:
    """Any size, four pixels a vector. Each output row blends two `rows`, and each output column the
    two pixels at the byte offsets in `columns`. Without `blends`, the first of each is all.
    """
    height, width, out_bytes = out.shape
    order, flips, stride = load(lanes, 0), load(lanes, LANES), source.strides[0]
    for y in range(height):
        upper, lower, write = rows[0, y] * stride, rows[1, y] * stride, y * out.strides[0]
        next_y = min(y + 1, height - 1)
        next_upper, next_lower = rows[0, next_y] * stride, rows[1, next_y] * stride
        upper_weights = load(row_weights, y * row_weights.strides[0])
        lower_weights = load(row_weights, y * row_weights.strides[0] + 2 * LANES)
        for burst in range(bursts):
            lefts = _four(columns[0], burst)
            prefetch(source, next_upper + lefts[0])
            pixels = gather_words(source, upper, lefts)
            if blends:
                prefetch(source, next_lower + lefts[0])
                rights, weights = _four(columns[1], burst), load(column_weights, burst * 2 * LANES)
                top = blend_across(pixels, gather_words(source, upper, rights), weights)
                pixels = gather_words(source, lower, lefts)
                bottom = blend_across(pixels, gather_words(source, lower, rights), weights)
                pixels = blend_down(top, bottom, upper_weights, lower_weights)
            store(out, write + burst * 4 * out_bytes, xor(permute(pixels, order), flips))
        for x in range(bursts * 4, width):
            left, right = columns[0, x] // source.shape[2], columns[1, x] // source.shape[2]
            weight = np.int64(column_weights[x, 0])
            for channel in range(out_bytes):
                lane, total = lanes[0, channel], 2
                for tap in range(0 if lane == ZERO_LANE else 2):
                    line = source[rows[tap, y]]
                    across = line[left, lane] * (WHOLE - weight) + line[right, lane] * weight
                    total += (across >> 4) * np.int64(row_weights[y, tap, 0]) >> 16
                out[y, x, channel] = (total >> 2) ^ lanes[1, channel]


@kernel
def by_picking(
    source: Array, rows: Array, columns: Array, burst: int, orders: Array, out: Array
) -> None:
    """One byte a pixel and no blending, as for a plane of colour that shrinks by a whole factor.

    `columns` are byte offsets. Each of `orders` picks `burst` of them out of one vector.
    """
    height, width, _ = out.shape
    stride = source.strides[0]
    for y in range(height):
        read, ahead = rows[y] * stride, rows[min(y + 1, height - 1)] * stride
        write = y * out.strides[0]
        for index in range(len(orders)):
            x = np.uint32(index * burst)
            prefetch(source, ahead + columns[x])
            picked = permute(load(source, read + columns[x]), load(orders, index * LANES))
            store(out, write + x, picked)
        for rest in range(len(orders) * burst, width):
            column, lane = divmod(columns[rest], source.shape[2])
            out[y, rest, 0] = source[rows[y], column, lane]


@inline
def _four(offsets: Array, burst: int) -> tuple[int, int, int, int]:
    at = np.uint32(4 * burst)
    return (
        offsets[at],
        offsets[np.uint32(at + 1)],
        offsets[np.uint32(at + 2)],
        offsets[np.uint32(at + 3)],
    )
