"""DAMO-YOLO: class scores, and each side of a box as the mean of 17 bins from a cell's corner."""

from collections.abc import Iterator
from functools import partial

from edgerun.core.config import Config
from edgerun.core.labels import COCO, labels_for
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.family import Candidate, Family, class_count_evidence
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.priors import (
    BoxCoding,
    PriorNetwork,
    grid_priors,
    match_network,
    row_widths,
    square_anchors,
)

_BINS = 17
_NANO_BINS = 8


def _network(scores: int, bins: int, config: Config) -> PriorNetwork:
    """The first releases have one more score than classes, which training leaves at zero."""
    has_spare = labels_for(config.labels or COCO, scores - 1) is not None
    return PriorNetwork(
        "damoyolo",
        "DAMO-YOLO",
        (8, 16, 32),
        square_anchors([8], [16], [32]),
        [{"scores": scores}, {"boxes": 4 * bins}],
        partial(grid_priors, centre=0),
        BoxCoding("sides", bins),
        CONVENTIONS["damoyolo"],
        classes=scores - has_spare,
        decoded="pixels",
    )


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    for scores in row_widths(outputs):
        network = _network(scores, _BINS, config)
        evidence = class_count_evidence(network.classes, config)
        yield from match_network(network, outputs, config, evidence)
        if config.head:  # other networks share these shapes, but not the preprocessing
            yield from match_network(_network(scores, _NANO_BINS, config), outputs, config)
            exported = _network(scores, 1, config)
            yield from match_network(exported, outputs, config, on_device=[network])


FAMILY = Family(match, tasks=("detect",), heads=("damoyolo",))
