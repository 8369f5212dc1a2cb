"""The peaks of (height, width, channels) maps, of codes or of floats."""

import itertools

import numpy as np

from edgerun.core.arrays import Array


def highest_cells(maps: Array) -> tuple[Array, Array]:
    """The row and the column of each channel's highest cell."""
    _, width, channels = maps.shape
    rows, columns = np.divmod(maps.transpose(2, 0, 1).reshape(channels, -1).argmax(1), width)
    return rows, columns


def local_peaks(maps: Array, passes: Array) -> tuple[Array, Array, Array]:
    """The row, column and channel of each passing cell that is the highest of its 3x3.

    Quantization makes neighbours equal, and then only the first of them counts.
    """
    height, width, _ = maps.shape
    rows, columns, channels = np.unravel_index(np.flatnonzero(passes), maps.shape)
    values, is_peak = maps[rows, columns, channels], np.ones(len(rows), bool)
    for down, across in itertools.product((-1, 0, 1), repeat=2):
        y, x = rows + down, columns + across
        is_outside = (y < 0) | (y >= height) | (x < 0) | (x >= width)
        neighbours = maps[y % height, x % width, channels]
        beats = values > neighbours if (down, across) < (0, 0) else values >= neighbours
        is_peak &= beats | is_outside
    return rows[is_peak], columns[is_peak], channels[is_peak]
