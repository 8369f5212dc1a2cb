"""The options of a prediction: defaults on the model, overridden in a call."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Annotated, Any, Literal, TypedDict

import msgspec

from edgerun.core.limits import MAX_CLASS_ID, MAX_DETECTIONS
from edgerun.core.validation import explain
from edgerun.errors import InputError

Color = Literal["bgr", "rgb", "nv12", "i420", "yuyv"]
_NAME_THEM = "or name the classes: labels= for a Model, names= for Result.from_arrays"
_ULTRALYTICS_NAMES = {
    "agnostic_nms": "Use agnostic=True.",
    "imgsz": "Leave it out: pictures are resized to the model's input.",
    "vid_stride": "Use model.stream(video, every=N).",
}
_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


class OptionValues(TypedDict, total=False):
    """The option keywords as callers write them, for type checkers."""

    conf: float
    iou: float
    max_det: int
    classes: int | str | Iterable[int | str] | None
    agnostic: bool
    multi_label: bool
    top_k: int
    color: Color


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    conf: _Fraction = 0.25
    iou: _Fraction = 0.45
    max_det: Annotated[int, msgspec.Meta(ge=1, le=MAX_DETECTIONS)] = 300
    classes: tuple[int, ...] | None = None
    agnostic: bool = False
    multi_label: bool = False
    top_k: Annotated[int, msgspec.Meta(ge=1)] = 5
    color: Color = "bgr"

    def updated(self, values: Mapping[str, Any], labels: Sequence[str]) -> Options:
        if not values:
            return self
        try:
            plain = msgspec.to_builtins(values, enc_hook=_to_builtin)
            if plain.get("classes") is not None:
                plain["classes"] = class_ids_of(plain["classes"], labels)
            return msgspec.convert({**msgspec.structs.asdict(self), **plain}, type(self))
        except (msgspec.ValidationError, TypeError, RecursionError) as error:
            names = ", ".join(self.__struct_fields__)
            cause = explain(error, type(self))
            hints = (hint for name, hint in _ULTRALYTICS_NAMES.items() if f"`{name}`" in cause)
            hint = next(hints, f"The options are {names}.")
            raise InputError(f"Bad option: {cause}. {hint}") from error


def _to_builtin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def class_ids_of(wanted: Any, labels: Sequence[str]) -> list[int]:
    """The ids for names or ids. With no `labels`, the number of classes is not known."""
    ids, end = [], len(labels) or MAX_CLASS_ID + 1
    for item in wanted if isinstance(wanted, list | tuple) else [wanted]:
        if not labels and isinstance(item, str) and re.fullmatch("[0-9]{1,7}", item):
            item = int(item)  # such a model's labels are its class numbers
        if isinstance(item, str) and item in labels:
            ids += [index for index, label in enumerate(labels) if label == item]
        elif isinstance(item, Integral) and not isinstance(item, bool) and 0 <= int(item) < end:
            ids.append(int(item))
        else:
            hint = f"below {end} or a name from model.info.labels" if labels else _NAME_THEM
            raise InputError(f"The model has no class {item!r}. Give an id {hint}.")
    return ids
