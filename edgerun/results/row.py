"""One entry of a result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from edgerun.core import spellings
from edgerun.core.arrays import Array, Floats
from edgerun.results.masks import MaskPatch


def _refuse_writing(*_: object, **__: object) -> NoReturn:
    raise TypeError(
        "A result cannot be changed. To add a column, use result.with_data(name=values); for a "
        "copy of your own, use list(...) or dict(...)."
    )


class ReadOnlyList(list[str]):
    """Refuses assignment, which would be lost, as the list is rebuilt for each use."""

    __setitem__ = __delitem__ = _refuse_writing

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyDict(dict[str, Any]):
    """The same for columns."""

    __setitem__ = __delitem__ = __ior__ = update = setdefault = _refuse_writing

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@dataclass(frozen=True)
class Row:
    """One entry of a result. What its task lacks is `None`."""

    class_id: int
    label: str
    score: float
    box: tuple[float, ...] | None = None
    rotated_box: tuple[float, ...] | None = None
    keypoints: Floats | None = field(default=None, compare=False)
    _patch: MaskPatch | None = field(default=None, compare=False, repr=False)
    _image_size: tuple[int, int] = field(default=(0, 0), repr=False)
    data: Mapping[str, Any] = field(default_factory=dict, compare=False)  # see `Result.data`
    text: str | None = None
    track_id: int | None = None  # -1 until the track is confirmed

    if not TYPE_CHECKING:  # so that type checkers still report a wrong name
        __getattr__ = spellings.hinting(spellings.OF_ROW)

    @property
    def mask(self) -> Array | None:
        """(height, width) bool, the size of the image."""
        return self._patch.paste(np.zeros(self._image_size, bool)) if self._patch else None

    @property
    def box_mask(self) -> Array | None:
        """Only the part inside the box, from the pixel (ceil(x1), ceil(y1)) on."""
        return self._patch.crop() if self._patch else None

    def to_dict(self) -> dict[str, Any]:
        values = {"class_id": self.class_id, "label": self.label, "score": round(self.score, 5)}
        for name, digits in ("box", 2), ("rotated_box", 4), ("keypoints", 3):
            if (numbers := getattr(self, name)) is not None:
                values[name] = np.asarray(numbers, float).round(digits).tolist()
        if self.track_id is not None:
            values["track_id"] = self.track_id
        if self.text is not None:
            values["text"] = self.text
        if self._patch:
            values["mask_area"], values["mask_outlines"] = self._patch.area_and_outlines()
        if self.data:
            values["data"] = to_json_value(self.data)
        return values


def to_json_value(value: Any) -> Any:
    """Arrays become lists, NaN and infinity become `None`, and unknown objects their text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(type(value), "to_dict"):  # such as a second model's result
        value = value.to_dict()
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
