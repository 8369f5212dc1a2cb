"""Boxes and keypoints that are coded against priors, for the candidates only.

`priors` has x, y, width and height for each row, in input pixels. A level's rows go by cell, then
by anchor. `place` says where a branch lies in its level: the first row, the anchors of a cell, the
channels of an anchor, and the branch's first channel among those.
"""

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.decode.feature_map import Curve
from edgerun.decode.kernels.anchors import set_corners
from edgerun.decode.kernels.codes import affine
from edgerun.decode.kernels.distances import side_distance
from edgerun.jit import brief_kernel, inline

Place = tuple[int, int, int, int]


@brief_kernel
def side_boxes(
    cells: Array, curve: Curve, place: Place, decay: Floats, bins: int, priors: Floats, found: Array
) -> None:
    """Left, top, right and bottom are distances from the prior, in its sizes."""
    for index in range(found.size):
        box = found[index]
        cell, first = _locate(box["row"], place)
        x, y, width, height = _prior(priors, box["row"])
        box["x1"] = x - width * side_distance(cells, cell, first, curve, decay, bins)
        box["y1"] = y - height * side_distance(cells, cell, first + bins, curve, decay, bins)
        box["x2"] = x + width * side_distance(cells, cell, first + 2 * bins, curve, decay, bins)
        box["y2"] = y + height * side_distance(cells, cell, first + 3 * bins, curve, decay, bins)


@brief_kernel
def offset_boxes(
    cells: Array,
    curve: Curve,
    place: Place,
    variances: tuple[float, float],
    log_sizes: bool,
    y_first: bool,
    priors: Floats,
    found: Array,
) -> None:
    """The centre is an offset from the prior's, and the size a multiple of the prior's."""
    of_centre, of_size = np.float32(variances[0]), np.float32(variances[1])
    across, down = (1, 0) if y_first else (0, 1)
    for index in range(found.size):
        cell, first = _locate(found[index]["row"], place)
        x, y, width, height = _prior(priors, found[index]["row"])
        x += affine(cells, cell, first + across, curve) * of_centre * width
        y += affine(cells, cell, first + down, curve) * of_centre * height
        wider = affine(cells, cell, first + 2 + across, curve) * of_size
        taller = affine(cells, cell, first + 2 + down, curve) * of_size
        if log_sizes:
            wider, taller = np.exp(wider), np.exp(taller)
        set_corners(found, index, (x, y, width * wider, height * taller))


@brief_kernel
def points(
    cells: Array,
    curve: Curve,
    place: Place,
    variance: float,
    priors: Floats,
    rows: Array,
    out: Floats,
) -> None:
    """Pairs of x and y, as offsets from the prior. Rows of other levels are left as they are."""
    for index in range(rows.size):
        if 0 <= rows[index] - place[0] < cells.shape[0] * place[1]:
            cell, first = _locate(rows[index], place)
            for field in range(out.shape[1]):
                axis = field % 2
                offset = affine(cells, cell, first + field, curve) * np.float32(variance)
                out[index, field] = (
                    priors[rows[index], axis] + offset * priors[rows[index], 2 + axis]
                )


@inline
def _locate(row: int, place: Place) -> tuple[int, int]:
    """The row's cell and first channel."""
    first_row, anchors, fields, first = place
    cell = (row - first_row) // anchors
    return cell, (row - first_row - cell * anchors) * fields + first


@inline
def _prior(priors: Floats, row: int) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    return priors[row, 0], priors[row, 1], priors[row, 2], priors[row, 3]
