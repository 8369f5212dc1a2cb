"""Class names: from a list, a mapping or a file, and held against the model's class count."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cache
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

UNUSED = "n/a"  # the name of a class number that the data set skips
_COCO_GAPS = (11, 25, 28, 29, 44, 65, 67, 68, 70, 82)  # category ids, less one, with no objects
_MAX_NUMBERED_CLASSES = 100_000
_LIST_KEYS = ("names", "labels")  # as data sets and the vendors' examples have them
_NOT_A_CLASS = ("unlabeled", "unlabelled", "background")
# "0  person", "0: person", "0, person", "0. person", "0 - person" or "0 person".
_NUMBERED = re.compile(r"([0-9]{1,6})(\s*[:=,;]\s*|[.)]\s+|\s+-\s+|\s+)(\S.*)")
_QUOTED = re.compile(r"(['\"])(.+)\1,?")


@cache
def known_labels(dataset: str) -> tuple[str, ...]:
    """The classes of "coco", of "coco90" (by category id, less one), or a list in class_names/."""
    if dataset == "coco":
        return COCO
    if dataset == "coco90":
        names = iter(COCO)
        return tuple(UNUSED if slot in _COCO_GAPS else next(names) for slot in range(90))
    return tuple(read_text(Path(__file__).parent / "class_names" / f"{dataset}.txt").splitlines())


def read_labels(source: str | PathLike[str] | Sequence[str] | Mapping[int, str]) -> tuple[str, ...]:
    """Names in class order. A string is the path of a text, JSON or YAML file."""
    if not isinstance(source, str | PathLike):
        return parse_labels(source, "labels")
    path = user_path(source)
    if path.suffix.lower() not in (".json", ".yaml", ".yml"):
        text = read_text(path)
        if _is_character_list(lines := [line for line in text.split("\n") if line]):
            return tuple(line if len(line) == 1 else line.strip() or " " for line in lines)
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        return parse_labels(_by_number(lines, str(path)) or lines, str(path))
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


def labels_for(labels: Sequence[str], classes: int) -> tuple[str, ...] | None:
    """One name a class, if they fit. Some lists name the background first, or skipped numbers."""
    used = [label for label in labels if label.strip().lower() not in ("", UNUSED, "???")]
    for names in (labels, used):
        if len(names) == classes:
            return tuple(names)
        if len(names) == classes + 1 and (is_background(names[0]) or names[0] == "???"):
            return tuple(names[1:])
    return None


def fit_labels(labels: Sequence[str], classes: int, origin: str) -> tuple[str, ...]:
    if (names := labels_for(labels, classes)) is not None:
        return names
    raise ModelError(
        f"{origin} gives {len(labels)} labels, but the model has {classes} classes. Pass labels= "
        f"with the {classes} names that it was trained with, in order."
    )


def is_background(label: str) -> bool:
    return label.strip("_ ").lower() in _NOT_A_CLASS


def label_of(class_id: int, labels: Sequence[str]) -> str:
    """Its number, for a model whose classes have no names."""
    return labels[class_id] if labels else str(class_id)


def _is_character_list(lines: Sequence[str]) -> bool:
    """In which a space is a class, and no blank line."""
    return sum(len(line) == 1 for line in lines) > 0.9 * len(lines)


def _by_number(lines: Sequence[str], origin: str) -> list[str] | None:
    """The names in lines such as `0  person`. None if the numbers are part of the names."""
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    if not matches or len(matches) < len(lines):
        return None
    numbers = [int(match[1]) for match in matches]
    names = [quoted[2] if (quoted := _QUOTED.fullmatch(m[3])) else m[3] for m in matches]
    first, span = min(numbers), max(numbers) + 1 - min(numbers)
    if first > 1 or span > min(2 * len(lines), _MAX_NUMBERED_CLASSES):
        return None
    if all(match[2] in (",", ":") and match[3][0].isdigit() for match in matches):
        return None  # "0,5 l" and "1:2"
    is_repeated = len(set(numbers)) < len(numbers)
    if all(match[2] == " " for match in matches):
        # "1 euro", "2 euro" and "0 fingers", "1 finger" look the same, but are names.
        kinds = {name.removesuffix("s") for name in names}
        is_long = len(kinds) >= 20
        is_plain = numbers == list(range(len(lines))) and len(kinds) == len(lines)
        if is_repeated or not (is_long or is_plain):
            return None
    elif is_repeated:
        twice = next(number for number, count in Counter(numbers).items() if count > 1)
        raise ModelError(f"{origin} names class {twice} twice. Give each number one line.")
    by_number = dict(zip(numbers, names, strict=True))
    return [by_number.get(first + index, UNUSED) for index in range(span)]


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
