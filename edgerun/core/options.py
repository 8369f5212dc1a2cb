"""The options of a prediction: defaults on the model, overridden in a call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict

import msgspec

from edgerun.core.limits import MAX_DETECTIONS
from edgerun.errors import InputError

Color = Literal["bgr", "rgb", "nv12", "i420", "yuyv"]
_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


class OptionValues(TypedDict, total=False):
    """The keywords as callers write them, for type checkers."""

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
                plain["classes"] = _class_ids(plain["classes"], labels)
            return msgspec.convert({**msgspec.structs.asdict(self), **plain}, Options)
        except (msgspec.ValidationError, TypeError) as error:
            names = ", ".join(self.__struct_fields__)
            raise InputError(f"Bad option: {error}. The options are {names}.") from error


def _to_builtin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _class_ids(wanted: Any, labels: Sequence[str]) -> list[int]:
    ids = []
    for item in wanted if isinstance(wanted, list | tuple) else [wanted]:
        if isinstance(item, str) and item in labels:
            ids += [index for index, label in enumerate(labels) if label == item]
        elif type(item) is int and 0 <= item < len(labels):
            ids.append(item)
        else:
            raise InputError(
                f"classes: the model has no class {item!r}. Give an id below {len(labels)} or a "
                "name from model.info.labels."
            )
    return ids
