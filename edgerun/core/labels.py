"""Class names: from a list, a mapping or a file, and held against the model's class count."""

import json
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from edgerun.core.limits import read_text, user_path
from edgerun.errors import ModelError

# fmt: off
COCO = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat",
    "traffic light", "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog",
    "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella",
    "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard", "sports ball", "kite",
    "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange",
    "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant",
    "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors",
    "teddy bear", "hair drier", "toothbrush",
)
# fmt: on

_LIST_KEYS = ("names", "labels")  # as data sets and the vendors' examples have them
_NOT_A_CLASS = ("unlabeled", "unlabelled", "background")


def read_labels(source: str | PathLike[str] | Sequence[str] | Mapping[int, str]) -> tuple[str, ...]:
    """Names in class order. A string is the path of a text, JSON or YAML file."""
    if not isinstance(source, str | PathLike):
        return parse_labels(source, "labels")
    path = user_path(source)
    if path.suffix.lower() not in (".json", ".yaml", ".yml"):
        lines = [line.strip() for line in read_text(path).splitlines()]
        return parse_labels([line for line in lines if line], str(path))
    document = read_document(path)
    if isinstance(document, dict):
        document = next((document[key] for key in _LIST_KEYS if key in document), document)
    return parse_labels(document, str(path))


def read_document(path: Path) -> Any:
    """A JSON or YAML file whose scalars all stay text, so that a class may be `no` or `007`."""
    import yaml

    text = read_text(path)
    try:
        if path.suffix.lower() == ".json":
            return json.loads(text, parse_int=str, parse_float=str)
        return yaml.load(text, yaml.BaseLoader)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        kind = path.suffix[1:].upper()
        raise ModelError(f"{path} is not valid {kind}; is it cut off? {error}") from error


def parse_labels(names: object, origin: str) -> tuple[str, ...]:
    """Names from a list, or from a mapping of class index to name."""
    if isinstance(names, Mapping):
        names = _in_index_order(names, origin)
    if isinstance(names, str | bytes | Set) or not isinstance(names, Iterable):
        raise ModelError(
            f"{origin}: expected a list of class names or a mapping from index to name, got "
            f"{type(names).__name__}."
        )
    entries = list(names)
    if not entries:
        raise ModelError(f"{origin} holds no class names. Give one for each class, in order.")
    for index, name in enumerate(entries):
        if isinstance(name, bool) or not isinstance(name, str | Integral):
            raise ModelError(
                f"{origin}: class {index} is a {type(name).__name__}; expected its name as text."
            )
    return tuple(map(str, entries))


def fit_labels(labels: Sequence[str], classes: int, origin: str) -> tuple[str, ...]:
    """One name a class. Some label files start with an entry for the background."""
    if len(labels) == classes:
        return tuple(labels)
    if len(labels) == classes + 1 and is_background(labels[0]):
        return tuple(labels[1:])
    raise ModelError(
        f"{origin} gives {len(labels)} labels, but the model has {classes} classes. Pass labels= "
        f"with the {classes} names that it was trained with, in order."
    )


def is_background(label: str) -> bool:
    return label.strip("_ ").lower() in _NOT_A_CLASS


def label_of(class_id: int, labels: Sequence[str]) -> str:
    """Its number, for a model whose classes have no names."""
    return labels[class_id] if labels else str(class_id)


def _in_index_order(names: Mapping[Any, Any], origin: str) -> list[Any]:
    by_index = {str(key): name for key, name in names.items()}
    if stray := [key for key in by_index if not key.isdecimal()]:
        raise ModelError(
            f"{origin}: expected class indices as keys, or a `names` or `labels` list, but found "
            f"the key {stray[0]!r}."
        )
    if missing := [index for index in range(len(names)) if str(index) not in by_index]:
        raise ModelError(
            f"{origin} has no name for class {missing[0]}. The indices of its {len(names)} names "
            f"must run from 0 to {len(names) - 1} without a gap."
        )
    return [by_index[str(index)] for index in range(len(names))]
