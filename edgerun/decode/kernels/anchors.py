"""Boxes of anchor-based YOLO. A level's rows go by anchor, then by grid row and column."""

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.decode.feature_map import Curve
from edgerun.decode.kernels.codes import HALF, TWO, affine, real
from edgerun.jit import brief_kernel, inline, kernel
from edgerun.jit.simd import LANES, dequantize, load, prefetch, store

_Box = tuple[np.float32, np.float32, np.float32, np.float32]


@brief_kernel
def boxes(
    cells: Array,
    curve: Curve,
    width: int,
    stride: float,
    anchors: Floats,
    fields: int,
    first_row: int,
    found: Array,
) -> None:
    for index in range(found.size):
        anchor, cell = _divide(found[index]["row"] - first_row, cells.shape[0])
        y, x = _divide(cell, width)
        first = anchor * fields
        raw = (
            real(cells, cell, first, curve),
            real(cells, cell, first + 1, curve),
            real(cells, cell, first + 2, curve),
            real(cells, cell, first + 3, curve),
        )
        set_corners(found, index, _box(raw, x, y, stride, anchors[anchor, 0], anchors[anchor, 1]))


@brief_kernel
def block_boxes(
    centres: tuple[Array, Curve, int],
    sizes: tuple[Array, Curve, int],
    width: int,
    stride: float,
    reach: float,
    anchor: Floats,
    is_squared: bool,
    first_row: int,
    found: Array,
) -> None:
    """One anchor's boxes. A centre ranges over `reach` cells; a size is (2s)^2 or an exp."""
    (centre_cells, centre_curve, x_at), (size_cells, size_curve, width_at) = centres, sizes
    step, gain = np.float32(stride), np.float32(reach)
    for index in range(found.size):
        cell = found[index]["row"] - first_row
        y, x = _divide(cell, width)
        across = real(size_cells, cell, width_at, size_curve)
        down = real(size_cells, cell, width_at + 1, size_curve)
        if is_squared:
            across, down = TWO * across * TWO * across, TWO * down * TWO * down
        else:
            across, down = np.exp(across), np.exp(down)
        right = (real(centre_cells, cell, x_at, centre_curve) - HALF) * gain + HALF
        below = (real(centre_cells, cell, x_at + 1, centre_curve) - HALF) * gain + HALF
        centre = (np.float32(x) + right) * step, (np.float32(y) + below) * step
        set_corners(found, index, (*centre, across * anchor[0], down * anchor[1]))


def dense(
    cells: Array, curve: Curve, width: int, stride: float, anchors: Floats, scored: int, out: Floats
) -> None:
    """`out` is (anchors, cells, fields). Fields past `scored` are mask coefficients.

    A model needs only one of the two kernels, and its first start compiles only that.
    """
    if curve.sigmoid or out.shape[2] < LANES:
        dense_by_table(cells, curve, width, stride, anchors, scored, out)
    else:
        dense_by_scale(cells, curve.zero_point, curve.scale, width, stride, anchors, out)


@kernel
def dense_by_table(
    cells: Array, curve: Curve, width: int, stride: float, anchors: Floats, scored: int, out: Floats
) -> None:
    count, _, fields = out.shape
    for y in range(cells.shape[0] // width):  # a row of cells at a time, which stays in cache
        for anchor in range(count):
            first = anchor * fields
            for cell in range(y * width, (y + 1) * width):
                row = out[anchor, cell]
                for field in range(scored):
                    row[field] = real(cells, cell, first + field, curve)
                for field in range(scored, fields):
                    row[field] = affine(cells, cell, first + field, curve)
            _place_boxes(out[anchor], y, width, stride, anchors[anchor])


@kernel
def dense_by_scale(
    cells: Array,
    zero_points: Floats,
    scales: Floats,
    width: int,
    stride: float,
    anchors: Floats,
    out: Floats,
) -> None:
    """Plain arithmetic vectorizes, which a table does not."""
    count, _, fields = out.shape
    for y in range(cells.shape[0] // width):
        for anchor in range(count):
            for cell in range(y * width, (y + 1) * width):
                read = cell * cells.strides[0]
                write = anchor * out.strides[0] + cell * out.strides[1]
                for start in range(0, fields, LANES):
                    field = min(start, fields - LANES)  # the last vector overlaps the one before
                    at = anchor * fields + field
                    prefetch(cells, read + width * cells.strides[0] + at * cells.itemsize)
                    prefetch(out, write + width * out.strides[1] + 4 * field)
                    codes = load(cells, read + at * cells.itemsize)
                    values = dequantize(codes, load(zero_points, 4 * at), load(scales, 4 * at))
                    store(out, write + 4 * field, values)
            _place_boxes(out[anchor], y, width, stride, anchors[anchor])


@brief_kernel
def decoded_boxes(rows: Floats, found: Array) -> None:
    """For a tensor whose rows already start with centre x, y, width and height."""
    for index in range(found.size):
        row = rows[found[index]["row"]]
        set_corners(found, index, (row[0], row[1], row[2], row[3]))


@inline
def set_corners(found: Array, index: int, box: _Box) -> None:
    x, y, width, height = box
    found[index]["x1"], found[index]["x2"] = x - width * HALF, x + width * HALF
    found[index]["y1"], found[index]["y2"] = y - height * HALF, y + height * HALF


@inline
def _divide(number: int, divisor: int) -> tuple[int, int]:
    """`divmod` without signs, in 32 bits, which is several times quicker."""
    quotient = np.intp(np.uint32(number) // np.uint32(divisor))
    return int(quotient), int(number - quotient * divisor)


@inline
def _place_boxes(rows: Floats, y: int, width: int, stride: float, anchor: Floats) -> None:
    """For one row of cells, whose first four fields become centre x, y, width and height."""
    for x in range(width):
        row = rows[y * width + x]
        raw = row[0], row[1], row[2], row[3]
        row[0], row[1], row[2], row[3] = _box(raw, x, y, stride, anchor[0], anchor[1])


@inline
def _box(
    raw: _Box, x: int, y: int, stride: float, anchor_width: np.float32, anchor_height: np.float32
) -> _Box:
    step, width, height = np.float32(stride), raw[2] * TWO, raw[3] * TWO
    return (
        (raw[0] * TWO + (np.float32(x) - HALF)) * step,
        (raw[1] * TWO + (np.float32(y) - HALF)) * step,
        width * width * anchor_width,
        height * height * anchor_height,
    )
