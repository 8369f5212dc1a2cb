"""The two heads for text, and their settings."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec

from edgerun.core.config import Config
from edgerun.decode.families.text import ctc, db
from edgerun.decode.family import Candidate, Family
from edgerun.decode.outputs import ModelOutputs


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if outputs.nms is None:
        yield from db.match(outputs, config)
        yield from ctc.match(outputs, config)


FAMILY = Family(
    match,
    tasks=("text_boxes", "text"),
    heads=("db", "ctc"),
    settings={
        "map_threshold": Annotated[float, msgspec.Meta(gt=0, lt=1)],
        "unclip": Annotated[float, msgspec.Meta(ge=0, le=10)],
        "blank": Literal["first", "last"],
    },
)
