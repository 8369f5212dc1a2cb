"""What a table's values on a noise image say about its columns.

Whatever the picture, a cell's box lies around that cell. So the columns that follow the cells
from row to row are coordinates, and the way in which they follow gives their format and units.
"""

from collections.abc import Iterator

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import BoxFormat
from edgerun.core.spec import is_unit_range
from edgerun.decode.grids import cell_centres, stride_runs

MAX_FRACTION = 4  # a box may reach well past the picture's edge
SPECK_PIXELS = 2  # no real box lies within two pixels of the picture's corner
_CLOSE_CORRELATION = 0.6


def are_scores(columns: Array) -> Array:
    within: Array = is_unit_range(columns.min(0, initial=0), columns.max(0, initial=0))
    return within


def are_class_ids(values: Array) -> bool:
    return bool((values == np.abs(values.round())).all())


def are_corners(boxes: Array) -> bool:
    """Whether nearly every box ends after it starts. Few centres and sizes would."""
    return len(boxes) > 0 and bool((boxes[:, 2:4] > boxes[:, :2]).all(1).mean() > 0.95)


def spans_input(rows: Array, size: tuple[int, int]) -> bool:
    """Whether the centres are in pixels, and not offsets within a cell or fractions."""
    return bool(rows[:, :2].max() > max(size) / 4)


def are_fractions(rows: Array, size: tuple[int, int]) -> bool:
    """Whether the boxes are in fractions of the input, and not offsets within a cell."""
    return bool(rows[:, :2].max() < MAX_FRACTION and follow_cells(rows[:, :2], size).all())


def ends_in_class_ids(rows: Array) -> bool:
    """Whether each row is corners, a score and a class."""
    if rows.shape[1] != 6 or not (are_scores(rows[:, 4]) and are_class_ids(rows[:, 5])):
        return False
    return bool(rows[:, 5].max() > 1) or (not rows[:, 5].all() and are_corners(rows))


def follow_cells(columns: Array, size: tuple[int, int]) -> Array:
    """For each column, whether it rises with the x or the y of its row's cell."""
    follows = np.zeros(columns.shape[1], bool)
    values = _standardized(columns)
    for centres in _centres_of_rows(len(columns), size):
        follows |= (_standardized(centres).T @ values).max(0) > _CLOSE_CORRELATION
    return follows


def box_format_of(boxes: Array, size: tuple[int, int]) -> BoxFormat:
    """`boxes` are in pixels or fractions, with a row for each cell or anchor."""
    if not are_corners(boxes):
        return "xywh"
    if not follow_cells(boxes[:, :2], size).all():
        return "xyxy"
    if boxes[:, :2].max() < MAX_FRACTION:
        boxes = boxes * np.tile(size[::-1], 2)
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    readings: dict[BoxFormat, Array] = {
        "xywh": boxes[:, :2],
        "xyxy": middles,
        "yxyx": middles[:, ::-1],
    }
    orders = list(_centres_of_rows(len(boxes), size))
    return min(readings, key=lambda name: min(np.abs(readings[name] - o).mean() for o in orders))


def _centres_of_rows(rows: int, size: tuple[int, int]) -> Iterator[Array]:
    """The cell of each row, for each order in which exports list so many rows."""
    for cells, strides in stride_runs(size).items():
        anchors, rest = divmod(rows, cells)
        if rest or anchors > 5:
            continue
        levels = cell_centres(strides, size)
        for ordered in (levels, levels[::-1]):
            yield np.concatenate([np.tile(level, (anchors, 1)) for level in ordered])
            yield np.concatenate([np.repeat(level, anchors, 0) for level in ordered])


def _standardized(columns: Array) -> Array:
    """Scaled so that the product of two is their correlation."""
    finite = np.nan_to_num(columns, posinf=0, neginf=0).astype(np.float64)
    centred = finite - finite.mean(0)
    unit: Array = centred / (np.linalg.norm(centred, axis=0) + 1e-12)
    return unit
