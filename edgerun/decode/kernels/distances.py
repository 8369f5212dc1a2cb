"""Boxes of anchor-free heads, for the candidates only. A level's rows go by grid row and column."""

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.decode.feature_map import Curve
from edgerun.decode.kernels.anchors import set_corners
from edgerun.decode.kernels.codes import HALF, affine
from edgerun.jit import brief_kernel, inline


@brief_kernel
def side_boxes(
    cells: Array,
    curve: Curve,
    decay: Floats,
    bins: int,
    width: int,
    stride: float,
    first_row: int,
    found: Array,
) -> None:
    """Left, top, right and bottom are distances from the cell's centre, in strides."""
    step, last_row = np.float32(stride), -1
    x1 = y1 = x2 = y2 = np.float32(0)
    for index in range(found.size):
        if found[index]["row"] != last_row:  # several classes of one cell share its box
            last_row = found[index]["row"]
            cell = last_row - first_row
            x, y = np.float32(cell % width) + HALF, np.float32(cell // width) + HALF
            x1 = (x - side_distance(cells, cell, 0, curve, decay, bins)) * step
            y1 = (y - side_distance(cells, cell, bins, curve, decay, bins)) * step
            x2 = (x + side_distance(cells, cell, 2 * bins, curve, decay, bins)) * step
            y2 = (y + side_distance(cells, cell, 3 * bins, curve, decay, bins)) * step
        found[index]["x1"], found[index]["y1"] = x1, y1
        found[index]["x2"], found[index]["y2"] = x2, y2


@brief_kernel
def yolox_boxes(
    cells: Array, curve: Curve, width: int, stride: float, first_row: int, found: Array
) -> None:
    """The centre is an offset from the cell's corner, and the size a logarithm, in strides."""
    step = np.float32(stride)
    for index in range(found.size):
        cell = found[index]["row"] - first_row
        box = (
            (affine(cells, cell, 0, curve) + np.float32(cell % width)) * step,
            (affine(cells, cell, 1, curve) + np.float32(cell // width)) * step,
            np.exp(affine(cells, cell, 2, curve)) * step,
            np.exp(affine(cells, cell, 3, curve)) * step,
        )
        set_corners(found, index, box)


@inline
def side_distance(
    cells: Array, cell: int, first: int, curve: Curve, decay: Floats, bins: int
) -> np.float32:
    """The softmax-weighted mean bin. `decay`, if filled, has exp of each number of steps down."""
    if bins == 1:
        return affine(cells, cell, first, curve)
    codes = cells[cell, first : first + bins]
    total = moment = np.float32(0)
    if decay.size:
        top = codes[0]
        for index in range(bins):
            top = max(top, codes[index])
        for index in range(bins):
            weight = decay[np.uint8(top - codes[index])]
            total, moment = total + weight, moment + weight * np.float32(index)
    else:
        highest = affine(cells, cell, first, curve)
        for index in range(bins):
            highest = max(highest, affine(cells, cell, first + index, curve))
        for index in range(bins):
            weight = np.exp(affine(cells, cell, first + index, curve) - highest)
            total, moment = total + weight, moment + weight * np.float32(index)
    mean: np.float32 = moment / total
    return mean
