"""What a family of networks tells the resolver. docs/contributing.md shows how to add one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from edgerun.core.config import Config, Settings
from edgerun.core.labels import labels_for
from edgerun.decode.decoder import Decoder
from edgerun.decode.outputs import ModelOutputs


class Evidence(IntEnum):
    """Why a candidate should be believed, weakest first. Below `SHAPES` it is only suggested."""

    POSSIBLE = 0  # the outputs fit, but so do those of other networks in common use
    LIKELY = 1  # the same, with the usual number of classes
    SHAPES = 2  # the shapes and ranges fit, and nothing else in common use has them
    USUAL_COUNT = 3  # they fit with COCO's 80 classes; it is taken only if nothing else fits
    CLASS_COUNT = 4  # they fit with as many classes as there are labels
    VALUES = 5  # a trial on noise shows a trait that only this reading has
    METADATA = 6  # the file names this reading
    GRAPH = 7  # the kernel reproduces the postprocess graph
    SETTINGS = 8  # a setting is given that only this reading takes


@dataclass(frozen=True)
class Candidate:
    """One way to read a model's outputs.

    Attributes:
        build: Makes the decoder, and is called only if this candidate wins. It records in the
            settings what it infers and assumes, and calls `require` for what no fact settles.
        evidence: Its rank among the candidates of all families.
        description: For messages, such as "YOLOv5's with 80 classes".
        choice: The settings that select it, `task` first. A refusal suggests the first that
            sets it apart.
    """

    build: Callable[[Settings], Decoder]
    evidence: Evidence
    description: str
    choice: Mapping[str, Any]


@dataclass(frozen=True)
class Family:
    """Networks that are decoded by one rule.

    Attributes:
        match: Yields a candidate for each way in which the outputs fit. The likeliest comes
            first. It changes nothing, raises nothing, and never calls another family.
        tasks: The values of the setting `task` that it serves.
        heads: Its values of the setting `head`.
        settings: The name and type of each setting of its own. Read them with `config.get`.
    """

    match: Callable[[ModelOutputs, Config], Iterable[Candidate]]
    tasks: tuple[str, ...]
    heads: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)


def class_count_evidence(
    classes: int, config: Config, *, usual: int | None = None, otherwise: Evidence = Evidence.SHAPES
) -> Evidence:
    """Whether the labels name so many classes or, with no labels, whether that is `usual`."""
    if labels := config.labels:
        return otherwise if labels_for(labels, classes) is None else Evidence.CLASS_COUNT
    return Evidence.USUAL_COUNT if classes == usual else otherwise
