"""Class names: from a list, a mapping or a file, and held against the model's class count."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cache
from itertools import zip_longest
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
_MAX_ID = 100_000
_LIST_KEYS = ("names", "labels")  # as data sets and the vendors' examples have them
_NOT_A_CLASS = ("unlabeled", "unlabelled", "background")
# "0  person", "0: person", "0, person", "0. person", "0 - person" or "0 person".
_NUMBERED = re.compile(r"(\d{1,18})(?:\s*[:=,;]\s*|[.)]\s+|\s+-\s+|\s+)(\S.*)")
_QUOTED = re.compile(r"(['\"])(.+)\1,?")
_HEADING = re.compile(r"(class|label|category|display)?[ _]?names?|labels?|class(es)?", re.I)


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
    """Names in class order. A string is the path of a text, CSV, JSON or YAML file."""
    if not isinstance(source, str | PathLike):
        return parse_labels(source, "labels")
    path = user_path(source)
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        names = read_document(path, parse_int=int)
        if isinstance(names, dict) and not all(map(_is_id, names.values())):
            names = next((names[key] for key in _LIST_KEYS if key in names), names)
    elif path.suffix.lower() in (".csv", ".tsv"):
        names = _from_table(read_text(path), str(path))
    else:
        names = _from_lines(read_text(path).split("\n"), str(path))
    return tuple(_as_typed(name, path) for name in parse_labels(names, str(path)))


def read_document(path: Path, parse_int: Callable[[str], object] = str) -> Any:
    """A JSON or YAML file whose scalars all stay text, so that a class may be `no` or `007`."""
    import yaml

    text = read_text(path)
    try:
        if path.suffix.lower() == ".json":
            return json.loads(text, parse_int=parse_int, parse_float=str)
        return yaml.load(text, yaml.BaseLoader)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        kind = path.suffix[1:].upper()
        raise ModelError(f"{path} is not valid {kind}; is it cut off? {error}") from error


def parse_labels(names: object, origin: str) -> tuple[str, ...]:
    """Names from a list, or from a mapping between class index and name."""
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
    used = [label for label in labels if _is_used(label)]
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
    """A class's name, or its number if the model's classes have no names."""
    return labels[class_id] if labels else str(class_id)


def _is_used(label: str) -> bool:
    return label.strip().lower() not in ("", UNUSED, "???")


def _as_typed(name: str, path: Path) -> str:
    """Normalize names to what a user would type in `classes=`. A character list stays exact."""
    if len(name) <= 1:
        return name
    if re.search(r"[\x00-\x08\x0a-\x1f]", name.strip()):
        raise ModelError(f"{path}: the name {name!r} holds a control character. Remove it.")
    return unicodedata.normalize("NFC", name).replace("\xa0", " ").strip() or " "


def _is_id(value: object) -> bool:
    return isinstance(value, str | Integral) and bool(re.fullmatch(r"\d{1,18}", str(value)))


def _from_lines(lines: Sequence[str], origin: str) -> list[str]:
    """A name a line. Leading numbers are ids, unless the names need them, as `1 euro` does."""
    lines = [line for line in lines if line]
    # In a list of characters, a space is an entry.
    if sum(len(line) == 1 for line in lines) > 0.9 * len(lines):
        return lines
    lines = [line.strip() for line in lines if line.strip()]
    by_id = {
        int(match[1]): quoted[2] if (quoted := _QUOTED.fullmatch(match[2])) else match[2]
        for match in filter(None, map(_NUMBERED.fullmatch, lines))
    }
    used = list(filter(_is_used, by_id.values()))
    if len(by_id) == len(lines) > 0 and min(by_id) <= 1 and len(set(used)) == len(used):
        return _in_id_order(by_id, origin)
    return lines


def _from_table(text: str, origin: str) -> list[str]:
    """One column of names, or a column of ids and one of names."""
    lines = text.split("\n")
    delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [[cell.strip() for cell in row] for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise ModelError(f"{origin} is not valid CSV at line {reader.line_num}: {error}") from error
    columns = _columns(rows)
    if len(columns) <= 1:
        names = [cell for column in columns for cell in column]
        return _from_lines(names[1:] if names and _HEADING.fullmatch(names[0]) else names, origin)

    first = next((place for place, row in enumerate(rows) if any(map(_is_id, row))), 0)
    has_header = first > 0 and any(map(_HEADING.fullmatch, rows[first - 1]))
    rows = rows[first - 1 :] if has_header else rows  # a title may come before it
    columns = _columns(rows)
    body = slice(int(has_header), None)
    if has_header and len(columns) > 2:
        columns = [c for c in columns if all(map(_is_id, c[body])) or _HEADING.fullmatch(c[0])]
    # The ids come first. Where the names are numbers too, the header says which they are.
    columns.sort(key=lambda c: (not all(map(_is_id, c[body])), bool(_HEADING.fullmatch(c[0]))))
    by_id: dict[int, str] = {}
    for row in list(zip(*columns, strict=True))[body]:
        if len(row) != 2 or not (_is_id(row[0]) and row[1]) or int(row[0]) in by_id:
            raise ModelError(
                f"{origin}: expected two columns, a class number of its own and a name, but a row "
                f"has {list(row)}. A header should read `id` and `name`, and a name that holds a "
                "separator needs quotes."
            )
        by_id[int(row[0])] = row[1]
    return _in_id_order(by_id, origin)


def _columns(rows: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    return [column for column in zip_longest(*rows, fillvalue="") if any(column)]


def _in_id_order(by_id: Mapping[int, str], origin: str) -> list[str]:
    first, last = min(by_id), max(by_id)
    if first > 1 or last > _MAX_ID:
        raise ModelError(
            f"{origin} numbers its classes from {first} to {last}. They must start at 0 or 1, and "
            f"end by {_MAX_ID:,}."
        )
    return [by_id.get(number, UNUSED) for number in range(first, last + 1)]


def _in_index_order(names: Mapping[Any, Any], origin: str) -> list[Any]:
    """If the names are numbers too, as in {"0": 0, "1": 1, "10": 2}, the types tell them apart."""
    pairs, indices = list(names.items()), range(len(names))
    is_typed = all(isinstance(key, str) and isinstance(index, Integral) for key, index in pairs)
    if (is_typed and set(names.values()) == set(indices)) or (
        all(map(_is_id, names.values())) and not all(map(_is_id, names))
    ):
        pairs = [(index, name) for name, index in pairs]
    if stray := [key for key, _ in pairs if not _is_id(key)]:
        raise ModelError(
            f"{origin}: expected class indices as keys or as values, or a `names` or `labels` "
            f"list, but found the key {stray[0]!r}."
        )
    by_index = {int(index): name for index, name in pairs}
    if missing := [index for index in indices if index not in by_index]:
        raise ModelError(
            f"{origin} has no name for class {missing[0]}. The indices of its {len(names)} names "
            f"must run from 0 to {len(names) - 1} without a gap."
        )
    return [by_index[index] for index in indices]
