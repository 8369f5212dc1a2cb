"""SCRFD: faces as four distances from a cell's corner, with or without five keypoints."""

from collections.abc import Iterator
from functools import partial

from edgerun.core.config import Config, Role
from edgerun.core.options import Options
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.family import Candidate, Family
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.priors import (
    BoxCoding,
    PriorNetwork,
    grid_priors,
    match_network,
    square_anchors,
)


def _network(strides: tuple[int, ...], anchors: int, has_keypoints: bool) -> PriorNetwork:
    tensors: list[dict[Role, int]] = [{"scores": 1}, {"boxes": 4}, {"keypoints": 10}]
    return PriorNetwork(
        "scrfd",
        "SCRFD",
        strides,
        square_anchors(*([stride] * anchors for stride in strides)),
        tensors if has_keypoints else tensors[:2],
        partial(grid_priors, centre=0),
        BoxCoding("sides"),
        CONVENTIONS["scrfd"],
        options=Options(conf=0.5, iou=0.4),
    )


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    for strides, anchors in ((8, 16, 32), 2), ((8, 16, 32, 64, 128), 1):
        yield from match_network(_network(strides, anchors, True), outputs, config)
        # One score and four distances a cell is the shape of most detectors with one class.
        if anchors > 1 or config.head:
            yield from match_network(_network(strides, anchors, False), outputs, config)


FAMILY = Family(match, tasks=("detect",), heads=("scrfd",))
