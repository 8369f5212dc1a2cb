"""Which of a data set's classes each of the model's is."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from edgerun.errors import InputError
from edgerun.tools.evaluate.dataset import Dataset, some


@dataclass(frozen=True)
class Matching:
    ids: dict[int, int]  # the model's class -> the data set's
    names: Sequence[str]  # by the data set's class
    method: str


def is_background(name: str) -> bool:
    return _key(name) in ("background", "unlabeled", "unlabelled")


def match_classes(labels: Sequence[str], dataset: Dataset) -> Matching:
    if dataset.names is None:
        return _by_number(labels, dataset)
    names = dataset.names
    # A classifier's class 0 can be a background that no image is labelled with.
    start = int(len(labels) > 1 and is_background(labels[0]) and not any(map(is_background, names)))
    ours, theirs = list(map(_key, labels[start:])), list(map(_key, names))
    in_order = {start + index: index for index in range(len(names))}
    if ours == theirs and _are_names(names):
        return Matching(in_order, names, "by name")
    shared = set(ours) & set(theirs) if _are_names(labels) else set()
    if shared and shared in (set(ours), set(theirs)):
        if repeated := [name for name in shared if theirs.count(name) > 1]:
            raise InputError(f"{dataset.path} has several classes {repeated[0]!r}. Rename them.")
        ids = {start + index: theirs.index(key) for index, key in enumerate(ours) if key in shared}
        return Matching(ids, names, "by name")
    moved = [a for a, b in zip(ours, theirs, strict=False) if a != b and a in shared]
    if len(ours) == len(theirs) and not moved:
        pairs = some(f"{labels[a]} = {names[b]}" for a, b in in_order.items())
        return Matching(in_order, names, f"by order ({pairs})")
    cause = (
        f"{moved[0]!r} has another place in each, so order cannot decide"
        if len(ours) == len(theirs)
        else f"the model has {len(ours)} classes and the data set {len(theirs)}"
    )
    only_ours = some(label for label in labels[start:] if _key(label) not in shared)
    only_theirs = some(name for name in names if _key(name) not in shared)
    raise InputError(
        f"The model's classes do not fit those of {dataset.path}: {cause}. Only the model has "
        f"{only_ours}; only the data set has {only_theirs}. Give the model the data set's names "
        "with --labels."
    )


def _by_number(labels: Sequence[str], dataset: Dataset) -> Matching:
    for sample in dataset.samples:
        for truth in sample.truths:
            if truth.class_id >= len(labels):
                raise InputError(
                    f"The labels of {sample.image} have class {truth.class_id}, but the model's "
                    f"end at {len(labels) - 1}. Name the data set's classes in a data.yaml."
                )
    ids = {index: index for index in range(len(labels))}
    return Matching(ids, labels, "by order, as the data set has only class numbers")


def _are_names(names: Sequence[str]) -> bool:
    """Whether the classes have real names, and not just numbers."""
    return any(name != str(i) and not is_background(name) for i, name in enumerate(names))


def _key(name: str) -> str:
    """Ignores case and separators, so that Traffic_Light matches traffic light."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()
