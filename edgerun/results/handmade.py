"""The checks behind `Result.from_arrays` and `with_data`."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.columns import check_rows
from edgerun.core.geometry import corner_points
from edgerun.core.labels import parse_labels
from edgerun.errors import InputError, ModelError
from edgerun.images import check_image_size
from edgerun.results.masks import MaskPatch

_TASKS = {"masks": "segment", "rotated_boxes": "obb", "keypoints": "pose", "boxes": "detect"}
_TASKS_WITHOUT_BOXES = {"texts": "text", "keypoints": "landmarks"}


def check_arrays(
    image_size: tuple[int, int],
    given: Mapping[str, Any],
    names: Sequence[str] | Mapping[int, str] | None,
) -> tuple[str, tuple[int, int], dict[str, Array], tuple[str, ...]]:
    """The task, the image's size, the columns and the labels."""
    try:
        height, width = map(operator.index, image_size)
        if min(height, width) < 0:
            raise ValueError
    except (TypeError, ValueError) as error:
        raise InputError(f"image_size is a height and a width, not {image_size!r}.") from error
    check_image_size(height, width)
    try:
        labels = () if names is None else parse_labels(names, "names")
        rows = check_rows({k: v for k, v in given.items() if v is not None}, len(labels))
        rows = {name: values.copy() for name, values in rows.items()}
        _complete(rows, (height, width))
    except ModelError as error:
        raise InputError(str(error)) from error
    except ValueError as error:
        raise InputError(f"from_arrays got {error}.") from error
    tasks = _TASKS if "boxes" in rows else _TASKS_WITHOUT_BOXES
    task = next((task for name, task in tasks.items() if name in rows), "classify")
    if task == "obb" and "texts" in rows:
        task = "text_boxes"
    return task, (height, width), rows, labels


def as_column(name: str, values: Any, rows: int) -> Array:
    """Numbers, or arrays of one shape, become an array. Anything else stays as it is, by row."""
    is_one = isinstance(values, str | bytes | Mapping) or getattr(values, "ndim", 1) == 0
    items = None if is_one or not isinstance(values, Iterable) else list(values)
    if items is None or len(items) != rows:
        found = "a single value" if items is None else len(items)
        raise InputError(f"The column {name} needs a value for each of {rows} rows, got {found}.")
    if isinstance(values, np.ndarray):
        return values.copy()
    is_numeric = all(isinstance(v, int | float | np.number | np.bool_ | np.ndarray) for v in items)
    if is_numeric and len(set(map(np.shape, items))) == 1:
        return np.array(items)
    return np.fromiter(items, object, rows)


def _complete(rows: dict[str, Array], size: tuple[int, int]) -> None:
    """Bring the columns into the form that a model gives them in."""
    for name in rows.keys() & {"scores", "boxes", "keypoints", "rotated_boxes"}:
        if not np.isfinite(rows[name]).all():
            raise ValueError(f"{name} that hold NaN or infinity")
    if "rotated_boxes" in rows and "boxes" not in rows:
        points = corner_points(rows["rotated_boxes"])
        rows["boxes"] = np.hstack([points.min(1), points.max(1)])
    if "boxes" in rows:
        if (rows["boxes"][:, 2:] < rows["boxes"][:, :2]).any():
            raise ValueError("a box that ends before it begins; expected x1, y1, x2, y2")
        rows["boxes"] = rows["boxes"].clip(0, np.array(size[::-1] * 2, np.float32))
    if "keypoints" in rows and rows["keypoints"].shape[2] == 2:
        rows["keypoints"] = np.pad(rows["keypoints"], ((0, 0), (0, 0), (0, 1)), constant_values=1)
    if "masks" in rows:
        masks, patches = rows["masks"], np.empty(len(rows["masks"]), object)
        if "boxes" not in rows or (len(masks) and masks.shape[1:] != size):
            raise ValueError(f"masks of shape {masks.shape}; they need boxes, and the size {size}")
        for index, (mask, box) in enumerate(zip(masks, rows["boxes"].tolist(), strict=True)):
            patches[index] = MaskPatch(
                np.where(mask, 1, -1).astype("f4"), (0, 0), (1, 1), tuple(box)
            )
        rows["masks"] = patches
