"""What a prediction gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.geometry import Rect
from edgerun.core.options import Color
from edgerun.errors import InputError, NotInResult
from edgerun.images import ImageSource, load_bgr
from edgerun.results.masks import MaskPatch

_ONE_A_ROW = ("boxes", "scores", "class_ids", "masks", "keypoints", "rotated_boxes")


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
        if self._patch:
            values["mask_area"], values["mask_outlines"] = self._patch.area_and_outlines()
        return values


class LazyOutputs:
    """Holds a frame's device buffers until its tensors are first asked for, then lets them go."""

    def __init__(self, compute: Callable[[Any], list[Array]], buffers: Sequence[Array]) -> None:
        self._state: list[Array] | Callable[[], list[Array]] = lambda: compute(buffers)

    def get(self) -> list[Array]:
        state = self._state
        if callable(state):
            state = self._state = state()
        return state


class Result:
    """Parallel arrays, best first. No later frame changes a result, and it outlives its model.

    >>> people = result[result.class_ids == 0]
    >>> for row in people:
    ...     print(row.label, row.score, row.box)
    """

    # Set by `stream`:
    frame: Array | None = None
    index: int | None = None  # among its source's frames, so a gap is a drop or a failure
    source: Any = None
    timestamp: float | None = None  # `time.time()` when the frame was read
    path: Path | None = None  # the image file that it came from

    _window: Rect | None = None  # the part of the image that the network saw

    def __init__(
        self,
        task: str,
        image_size: tuple[int, int],
        fields: dict[str, Any],
        names: Sequence[str],
        timing: dict[str, float],
        outputs: LazyOutputs | None,
        color: Color = "bgr",
    ) -> None:
        self.task = task
        self.image_size = image_size  # height, width
        self.timing = timing  # milliseconds by stage
        self._fields = fields
        self._names = names
        self._outputs = outputs
        self._color = color

    @property
    def boxes(self) -> Floats:
        """(N, 4): x1, y1, x2, y2 in pixels of the image, clipped to it."""
        return self._field("boxes")

    @property
    def scores(self) -> Floats:
        return self._field("scores")

    @property
    def class_ids(self) -> Array:
        return self._field("class_ids")

    @property
    def labels(self) -> list[str]:
        return [self._names[class_id] for class_id in self.class_ids.tolist()]

    @cached_property
    def masks(self) -> Array:
        """(N, height, width) bool. Made on first use; a row's `box_mask` is far smaller."""
        patches = self._field("masks")
        masks = np.zeros((len(patches), *self.image_size), bool)
        for patch, canvas in zip(patches, masks, strict=True):
            patch.paste(canvas)
        return masks

    @property
    def keypoints(self) -> Floats:
        """(N, K, 3): x, y and confidence, which is 1 if the model gives none."""
        return self._field("keypoints")

    @property
    def rotated_boxes(self) -> Floats:
        """(N, 5): centre x, y, width, height, and radians clockwise. `boxes` encloses them."""
        return self._field("rotated_boxes")

    @property
    def embedding(self) -> Floats:
        """A vector of unit length."""
        return self._field("embedding")

    @property
    def image(self) -> Array:
        """The picture that an image-to-image model gives, in the call's colour order."""
        return self._field("image")

    @property
    def map(self) -> Array:
        """(height, width): depth, or a class id for each pixel."""
        return self._field("map")

    @property
    def outputs(self) -> list[Array]:
        """All of the source model's outputs, in its order. Computed on first use."""
        if self._outputs is None:
            raise NotInResult(
                "This result has no raw outputs: it was made with keep_raw=False, from tiles, "
                "or was pickled."
            )
        return self._outputs.get()

    @property
    def raw(self) -> Array:
        """The source model's first output, such as (1, 25200, 85). Indexing leaves it whole."""
        return self.outputs[0]

    def __len__(self) -> int:
        return len(self._fields.get("scores", ()))

    def __iter__(self) -> Iterator[Row]:
        return (self._row(index) for index in range(len(self.scores)))

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Row: ...
    @overload
    def __getitem__(self, index: slice | Array | list[int] | list[bool]) -> Result: ...
    def __getitem__(self, index: Any) -> Row | Result:
        chosen = np.arange(len(self))[index]
        if chosen.ndim == 0:
            return self._row(int(chosen))
        part = object.__new__(Result)
        part.__dict__.update(self.__getstate__(), _outputs=self._outputs)
        part._fields = {
            name: values[chosen] if name in _ONE_A_ROW else values
            for name, values in self._fields.items()
        }
        return part

    def __getstate__(self) -> dict[str, Any]:
        state = {**self.__dict__, "_outputs": None}
        state.pop("masks", None)
        return state

    def __repr__(self) -> str:
        rows = [f"{row.label} {row.score:.2f}" for row in self[:5]] if len(self) else []
        rows += ["..."] * (len(self) > 5)
        return f"<Result {self.task}: {', '.join(rows) or 'no rows'}>"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON. Pictures and maps are left out."""
        height, width = self.image_size
        timing = {stage: round(ms, 3) for stage, ms in self.timing.items()}
        values: dict[str, Any] = {
            "task": self.task,
            "height": height,
            "width": width,
            "timing": timing,
        }
        if self.index is not None:
            values |= {"source": self.source, "index": self.index, "timestamp": self.timestamp}
        if "scores" in self._fields:
            values["detections"] = [row.to_dict() for row in self]
        if "embedding" in self._fields:
            values["embedding"] = self.embedding.astype(float).round(6).tolist()
        return values

    def to_supervision(self, *, keypoints: bool = False) -> Any:
        """supervision's `Detections`; `Classifications` without boxes; `KeyPoints` if asked for."""
        from edgerun.results.interop import to_supervision

        return to_supervision(self._with_masks(), self._names, keypoints)

    def draw(self, img: ImageSource) -> Array:
        """A copy of the image with the result on it. All but an RGB array come back as BGR."""
        from edgerun.results.drawing import draw

        picture = load_bgr(img, "bgr" if self._color == "rgb" else self._color)  # RGB stays RGB
        if picture.shape[:2] != self.image_size:
            raise InputError(
                f"This result is of an image of height and width {self.image_size}, not "
                f"{picture.shape[:2]}. Draw on the image that was predicted."
            )
        if "image" in self._fields:
            return load_bgr(
                self.image,
                "rgb" if self._color == "rgb" and not isinstance(img, np.ndarray) else "bgr",
            )
        seen = self._window if "map" in self._fields else None
        draw(picture[seen.rows, seen.columns] if seen else picture, self._fields, self._names)
        return picture

    @classmethod
    def _joined(cls, results: Sequence[Result]) -> Result:
        """The rows of several results for one image."""
        first = results[0]
        fields = {
            name: np.concatenate([r._fields[name] for r in results]) for name in first._fields
        }
        timing = {stage: sum(result.timing[stage] for result in results) for stage in first.timing}
        return cls(first.task, first.image_size, fields, first._names, timing, None, first._color)

    def _with_masks(self) -> dict[str, Any]:
        return self._fields | ({"masks": self.masks} if "masks" in self._fields else {})

    def _row(self, index: int) -> Row:
        own = {name: self._fields[name][index] for name in _ONE_A_ROW if name in self._fields}
        box, rotated = (
            tuple(own[n].tolist()) if n in own else None for n in ("boxes", "rotated_boxes")
        )
        class_id, score = int(own["class_ids"]), float(own["scores"])
        extras = own.get("keypoints"), own.get("masks"), self.image_size
        return Row(class_id, self._names[class_id], score, box, rotated, *extras)

    def _field(self, name: str) -> Array:
        if name not in self._fields:
            raise NotInResult(
                f"A result of task {self.task!r} has no {name}. It has "
                f"{', '.join([*self._fields, 'outputs'])}; see model.info for why."
            )
        values: Array = self._fields[name]
        return values
