"""Reading codes inside a kernel."""

import numpy as np

from edgerun.core.arrays import Array
from edgerun.decode.feature_map import Curve
from edgerun.jit import inline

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
