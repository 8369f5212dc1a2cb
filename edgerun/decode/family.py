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
    """Why a candidate should be believed, weakest first."""

    POSSIBLE = 0  # it fits, but so do networks that we cannot decode: never chosen unasked
    SHAPES = 1  # with the quantization ranges, and the outputs' values for noise
    USUAL_COUNT = 2  # the shapes, and COCO's count of classes: wins, but its rivals are named
    CLASS_COUNT = 3  # the shapes, and as many classes as there are labels
    ZOO = 4  # a published network has this name and these shapes
    METADATA = 5  # the file says so
    GRAPH = 6  # the kernel reproduces the postprocess graph
    SETTINGS = 7  # the user says so


@dataclass(frozen=True)
class Candidate:
    """One way to read a model's outputs.

    Attributes:
        build: Makes the decoder, and is called only if this candidate wins. It records in the
            settings what it infers and assumes, and raises `ModelError` if it needs more of them.
        evidence: Its rank among the candidates of all families.
        description: For messages, such as "YOLOv5's with 80 classes".
        choice: The settings that select it, `task` first. A tie is reported with the first that
            differs.
        is_default: In a tie with candidates that are not defaults it wins, with a warning. For
            the reading that most models with such outputs need.
    """

    build: Callable[[Settings], Decoder]
    evidence: Evidence
    description: str
    choice: Mapping[str, Any]
    is_default: bool = False


@dataclass(frozen=True)
class Family:
    """Networks that are decoded by one rule.

    Attributes:
        match: Yields a candidate for each way in which the outputs fit. It changes nothing, raises
            nothing, and takes no account of other families.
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
