"""`Model(..., decoder=function)`: the user's rows, treated from there on as a family's are."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.columns import check_rows
from edgerun.core.config import Config, Settings
from edgerun.core.geometry import Geometry
from edgerun.core.options import Options
from edgerun.decode.decoder import (
    BOX_OPTIONS,
    RANKING_OPTIONS,
    Columns,
    Decoder,
    best_rows,
    finite,
    refuse_unused_options,
)
from edgerun.decode.detector import NO_PROBABILITY, Detector, map_keypoints
from edgerun.decode.head import Head, as_corners, corners_of
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.samples import SPECK_PIXELS
from edgerun.errors import DecoderError, ModelError

_TASKS = ("detect", "pose", "classify")
_NEEDED = {"detect": ("boxes",), "pose": ("boxes", "keypoints")}
_NOT_MAPPED = ("masks", "rotated_boxes")


class NamedOutputs(list[Array]):
    """The source model's outputs, by position or by name."""

    def __init__(self, tensors: Sequence[Array], names: Sequence[str]) -> None:
        super().__init__(tensors)
        self.names = names

    def __getitem__(self, key: SupportsIndex | slice | str) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.names:
            raise KeyError(f"no output is named {key!r}; the model has {', '.join(self.names)}")
        return super().__getitem__(self.names.index(key))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.names

    def keys(self) -> list[str]:
        return list(self.names)

    def items(self) -> list[tuple[str, Array]]:
        return list(zip(self.names, self, strict=True))


DecodeFunction = Callable[[NamedOutputs], Mapping[str, Any]]


class CustomDecoder(Decoder):
    family = "custom"
    settings = ("nms", "box_format")
    options = (*BOX_OPTIONS, *RANKING_OPTIONS)  # checked once a frame shows whether it has boxes

    def __init__(self, function: DecodeFunction, outputs: ModelOutputs, settings: Settings) -> None:
        if not callable(function):
            raise ModelError(f"decoder= takes a function of the outputs, not {function!r}.")
        self._function, self._config = function, settings.config
        self._name = getattr(function, "__name__", type(function).__name__)
        self._has_warned = False
        self._names = [port.name for port in outputs.ports]
        self._stated_task = self._config.task if outputs.is_stated(settings, "task") else None
        if self._stated_task not in _TASKS and settings.is_from_file("task"):
            self._stated_task = None  # ignore the "tensors" that `split` writes down
        if self._stated_task not in (None, *_TASKS):
            raise ModelError(
                f"With decoder=, `task` is one of {', '.join(_TASKS)}, not {self._stated_task!r}."
            )
        self.task, self.classes = self._stated_task or "detect", len(self._config.labels or ())
        self._detector = Detector(_Rows({}, self._config), self._config)
        if self._stated_task is None:
            settings.assumed["task"] = "detect, or classify if the decoder gives no boxes"
        if not self.classes:
            settings.assumed["labels"] = "the class numbers, as no file names them; pass labels="

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        try:
            given = self._function(NamedOutputs(buffers, self._names))
        except Exception as error:
            raise DecoderError(
                f"The decoder {self._name} raised {type(error).__name__}: {error}"
            ) from error
        try:
            columns = self._checked(given)
        except ValueError as error:
            raise DecoderError(f"The decoder {self._name} gave {error}.") from error
        if "boxes" not in columns and self._is_empty_scene(columns):
            points = {"keypoints": np.empty((0, 0, 3), np.float32)} if self.task == "pose" else {}
            return {**points, **columns, "boxes": np.empty((0, 4), np.float32)}
        used = BOX_OPTIONS if "boxes" in columns else RANKING_OPTIONS
        refuse_unused_options(options, self.default_options, used, self.task_of(columns))
        if "boxes" in columns:
            self._warn_of_fractions(columns["boxes"])
            return self._detector.with_head(_Rows(columns, self._config)).decode(
                (), geometry, options
            )
        rows = best_rows(finite(columns["scores"]), columns["class_ids"], options)
        kept = {name: values[rows] for name, values in columns.items()}
        if "keypoints" in kept:
            kept["keypoints"] = map_keypoints(finite(kept["keypoints"]), geometry)
        return kept

    def warm_up(self, blank: Sequence[Array]) -> None:
        """Does not call the user's function, which may keep state or fail on a blank frame."""
        empty = _Rows(check_rows({"scores": [], "class_ids": [], "boxes": []}), self._config)
        self._detector.with_head(empty).warm_up(())

    def task_of(self, columns: Columns) -> str:
        return self._stated_task or ("detect" if "boxes" in columns else "classify")

    def _checked(self, given: Mapping[str, Any]) -> dict[str, Array]:
        if not isinstance(given, Mapping):
            raise ValueError(f"{type(given).__name__}; expected a dict of arrays with a row each")
        for name in _NOT_MAPPED:
            if name in given:
                raise ValueError(f"{name}, which edgerun would not map. Use another name for them")
        if self._stated_task == "classify" and "boxes" in given:
            raise ValueError('boxes, but `task` is "classify"')
        columns = check_rows(given, self.classes)
        if not self._is_empty_scene(columns):
            self._check_complete(columns)
        scores = columns["scores"]
        # Padded rows, and cosines, go down to -1.
        if (wild := scores[np.isfinite(scores) & ((scores > NO_PROBABILITY) | (scores < -1))]).size:
            raise ValueError(f"a score of {wild.max():.3g}; expected 0 to 1. Add a sigmoid")
        return columns

    def _warn_of_fractions(self, boxes: Array) -> None:
        if not self._has_warned and boxes.size and 0 < boxes.max() < SPECK_PIXELS:
            self._has_warned = True
            logging.getLogger("edgerun").warning(
                "The decoder %s gives boxes within two pixels of the corner. If they are "
                "fractions, multiply them by the network's input width and height.", self._name,
            )  # fmt: skip

    def _is_empty_scene(self, columns: Mapping[str, Array]) -> bool:
        """A decoder that returns early, with no rows, need not give all its columns."""
        return not len(columns["scores"]) and self._stated_task != "classify"

    def _check_complete(self, columns: Mapping[str, Array]) -> None:
        """A detector whose boxes are missing or misnamed must not pass for a classifier."""
        for name in _NEEDED.get(self._stated_task or "", ()):
            if name not in columns:
                raise ValueError(f"no {name}, which the task {self._stated_task!r} needs")
        if "boxes" in columns:
            return
        for setting in self.settings:
            if self._config.get(setting) is not None:
                raise ValueError(f"no boxes, which the setting `{setting}` is for")
        if self._stated_task == "classify":
            return
        for name, values in columns.items():
            if values.shape[1:] == (4,):
                raise ValueError(
                    f'no boxes, but {name!r} of shape {values.shape}. Name that "boxes" or, if it '
                    'is something else, set `task` to "classify"'
                )
        if len(np.unique(columns["class_ids"])) < len(columns["class_ids"]):
            raise ValueError(
                'no boxes, but several rows of one class. Add "boxes" or, if the rows are only to '
                'be ranked, set `task` to "classify"'
            )


class _Rows(Head):
    """One frame's checked columns."""

    family, reads_codes, classes = "custom", False, 0

    def __init__(self, columns: Mapping[str, Array], config: Config) -> None:
        self._columns, self._format = columns, config.box_format or "xyxy"
        self.rows = len(columns.get("scores", ()))
        if "keypoints" in columns:
            _, count, values = columns["keypoints"].shape
            self.keypoints = count, values

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        scores, class_ids = self._columns["scores"], self._columns["class_ids"]
        passes = ~(scores <= np.float32(options.conf))  # NaN too, so that it is reported
        if options.classes is not None:
            passes &= np.isin(class_ids, options.classes)
        rows = np.flatnonzero(passes)
        kept = found[: len(rows)]
        kept["row"], kept["score"], kept["class_id"] = rows, scores[rows], class_ids[rows]
        boxes = corners_of(kept)[:] = as_corners(self._columns["boxes"][rows], self._format)
        if len(rows) and (boxes[:, 2:] < boxes[:, :2] - 1).any(1).mean() > 0.5:
            raise DecoderError(
                f"Most of the decoder's boxes end before they begin when read as {self._format}. "
                'Set `box_format` to what they are: "xyxy", "xywh" or "yxyx".'
            )
        return len(rows)

    def extras(self, buffers: Sequence[Array], rows: Array) -> Floats:
        if not self.keypoints:
            return super().extras(buffers, rows)
        points: Floats = self._columns["keypoints"][rows]
        return points.reshape(len(rows), self.keypoints[0] * self.keypoints[1])

    def data(self, buffers: Sequence[Array], rows: Array) -> Columns:
        decoded = ("boxes", "scores", "class_ids", "keypoints")
        return {name: values[rows] for name, values in self._columns.items() if name not in decoded}
