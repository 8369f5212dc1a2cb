"""Reading codes inside a kernel."""

from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.decode.feature_map import Curve
from edgerun.jit import inline
from edgerun.jit.simd import LANES, any_lane, at_least, first_lane, largest, load, maximum, spread

ONE = np.float32(1)
HALF = np.float32(0.5)
TWO = np.float32(2)


@inline
def affine(cells: Array, cell: int, channel: int, curve: Curve) -> np.float32:
    """The dequantized value. Unsigned indices spare numba's test for negative ones."""
    at = np.uintp(channel)
    code = np.float32(cells[np.uintp(cell), at])
    value: np.float32 = (code - curve.zero_point[at]) * curve.scale[at]
    return value


@inline
def squash(value: np.float32) -> np.float32:
    squashed: np.float32 = ONE / (ONE + np.exp(-value))
    return squashed


@inline
def real(cells: Array, cell: int, channel: int, curve: Curve) -> np.float32:
    """The dequantized value, after the curve's sigmoid if it has one."""
    if curve.table.size:
        value: np.float32 = curve.table[np.uint8(cells[np.uintp(cell), np.uintp(channel)])]
        return value
    value = affine(cells, cell, channel, curve)
    return squash(value) if curve.sigmoid else value


@inline
def first_largest(span: Array) -> int:
    """The index of the first of the largest, among values that lie side by side."""
    classes = span.size
    if classes >= LANES:
        tops = load(span, (classes - LANES) * span.itemsize)  # may overlap the others
        for start in range(0, classes - LANES, LANES):
            tops = maximum(tops, load(span, start * span.itemsize))
        return _first_at_least(span, spread(largest(tops)))
    best = 0
    for class_id in range(1, classes):
        if span[class_id] > span[best]:
            best = class_id
    return best


@inline
def _first_at_least(span: Array, tops: Any) -> int:
    for block in range(0, span.size, LANES):
        start = min(block, span.size - LANES)
        lanes = at_least(load(span, start * span.itemsize), tops)
        if any_lane(lanes):
            return start + int(first_lane(lanes))
    return 0  # NaN
