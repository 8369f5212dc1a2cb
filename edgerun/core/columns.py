"""Columns that come from outside edgerun: a user's decoder, or a result made by hand."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.limits import MAX_CLASS_ID

# What follows the axis of rows. 0 is any size.
_SHAPES: dict[str, tuple[list[tuple[int, ...]], str]] = {
    "scores": ([()], "(N,)"),
    "class_ids": ([()], "(N,)"),
    "boxes": ([(4,)], "(N, 4)"),
    "rotated_boxes": ([(5,)], "(N, 5)"),
    "keypoints": ([(0, 2), (0, 3)], "(N, K, 2) or (N, K, 3)"),
}


def check_rows(given: Mapping[str, Any], classes: int = 0) -> dict[str, Array]:
    """The columns as arrays with a row each. The `ValueError` says what they were instead."""
    if missing := [name for name in ("scores", "class_ids") if name not in given]:
        raise ValueError(f"no {missing[0]} among the columns {list(given)}")
    columns = {name: _as_array(name, values) for name, values in given.items()}
    rows = len(columns["scores"])
    for name, values in columns.items():
        if values.shape[:1] != (rows,):
            raise ValueError(f"{name} of shape {values.shape} for {rows} scores; each needs a row")
    ids, end = columns["class_ids"], classes or MAX_CLASS_ID + 1
    if len(wrong := ids[~((ids >= 0) & (ids < end) & (ids == np.round(ids)))]):
        known = f", for the {classes} labels" if classes else ""
        raise ValueError(
            f"the class id {wrong[0]:g}; expected a whole number from 0 to {end - 1}{known}"
        )
    return {**columns, "class_ids": ids.astype(np.int64)}


def _as_array(name: object, values: Any) -> Array:
    if not isinstance(name, str):
        raise ValueError(f"a column named {name!r}; expected text")
    try:
        kind = np.float32 if name in _SHAPES else object if name == "texts" else None
        array = np.asarray(values, kind)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} that make no array ({error})") from error
    if name == "texts" and not (array.ndim == 1 and all(isinstance(v, str) for v in array)):
        raise ValueError("texts that are not a list of strings")
    if name not in _SHAPES:
        return array
    shapes, wanted = _SHAPES[name]
    if array.shape == (0,):  # an empty list
        return array.reshape(0, *shapes[-1])
    for shape in shapes:
        sizes = zip(shape, array.shape[1:], strict=False)
        if array.ndim == 1 + len(shape) and all(size in (0, actual) for size, actual in sizes):
            return array
    raise ValueError(f"{name} of shape {array.shape}; expected {wanted}, with no batch axis")
