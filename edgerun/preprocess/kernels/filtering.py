"""One pass of an antialiased resize.

Each sample along a row has weights of its own, but all rows share them. So the lanes of a vector
are rows, and the result comes out transposed: a second pass resizes the other way and turns it
back. Sums are floats, which a Cortex-A76 multiplies four times as fast as 32-bit integers.
"""

import numpy as np

from edgerun.core.arrays import Array
from edgerun.jit import kernel
from edgerun.jit.simd import (
    LANES,
    load,
    multiply_add,
    prefetch,
    spread,
    store,
    to_bytes,
    to_floats,
    transpose,
)

BAND = 2 * LANES  # rows at a time: enough independent sums to hide a multiplication's latency
_VECTOR_BYTES = 4 * LANES
_COLUMN_BYTES = 4 * BAND


@kernel
def filter_rows(
    source: Array,
    spans: Array,
    weights: Array,
    offsets: Array,
    square: Array,
    ring: Array,
    out: Array,
) -> None:
    """`out[x, channel, row]` is the row's pixels in `spans[x]`, summed with `weights[x]`.

    A row of `source` has at least 16 bytes, and `out` has room for whole bands. `ring` holds the
    band's latest columns of bytes as floats; its length is a power of two.
    """
    rows, pixels, pixel_bytes = source.shape
    stride, last_square = source.strides[0], pixels * pixel_bytes - LANES
    wrap = len(ring) * _COLUMN_BYTES - 1
    for top in range(0, rows, BAND):
        for row in range(BAND):
            offsets[row // LANES, row % LANES] = min(top + row, rows - 1) * stride
        filled = 0
        for x in range(len(spans)):
            first, stop = spans[x, 0], spans[x, 1]
            while filled < stop * pixel_bytes:
                filled = min(filled, last_square)
                for half in range(2):
                    transpose(source, filled, offsets[half], square)
                    for column in range(LANES):
                        at = ((filled + column) * _COLUMN_BYTES & wrap) + half * _VECTOR_BYTES
                        store(ring, at, to_floats(load(square, column * LANES)))
                # No processor follows 32 rows by itself, so each square fetches for a quarter.
                quarter = top + BAND + (filled // LANES & 3) * (BAND // 4)
                for row in range(BAND // 4):
                    prefetch(source, (quarter + row) * stride + filled)
                filled += LANES
            for channel in range(out.shape[1]):
                upper = lower = spread(np.float32(0.5))
                at = (first * pixel_bytes + channel) * _COLUMN_BYTES
                for tap in range(stop - first):
                    weight = spread(weights[x, tap])
                    upper = multiply_add(load(ring, at & wrap), weight, upper)
                    lower = multiply_add(load(ring, (at & wrap) + _VECTOR_BYTES), weight, lower)
                    at += pixel_bytes * _COLUMN_BYTES
                at = x * out.strides[0] + channel * out.strides[1] + top
                store(out, at, to_bytes(upper))
                store(out, at + LANES, to_bytes(lower))
