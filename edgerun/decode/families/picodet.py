"""PP-PicoDet: four levels of class scores, and of each side of a box as the mean of eight bins."""

from collections.abc import Iterator, Sequence

from edgerun.core.arrays import Floats
from edgerun.core.config import Config, Role
from edgerun.core.labels import COCO
from edgerun.decode.family import Candidate, Evidence, Family, class_count_evidence
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.priors import (
    BoxCoding,
    PriorNetwork,
    grid_priors,
    match_network,
    row_widths,
    square_anchors,
)
from edgerun.decode.priors.network import Anchors, Size

_STRIDES = (8, 16, 32, 64)
_BINS = 8


def _priors(size: Size, strides: Sequence[int], anchors: Anchors) -> Floats:
    """Each cell's middle, counted in whole pixels."""
    priors = grid_priors(size, strides, anchors)
    priors[:, :2] -= 0.5
    return priors


def _network(classes: int, *tensors: dict[Role, int]) -> PriorNetwork:
    return PriorNetwork(
        "picodet",
        "PicoDet",
        _STRIDES,
        square_anchors(*([stride] for stride in _STRIDES)),
        tensors,
        _priors,
        BoxCoding("sides", _BINS),
        Config(fit="stretch"),  # no convention: its exports are run in both orders of colours
        classes=classes,
    )


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    for width in row_widths(outputs):
        apart = _network(width, {"scores": width}, {"boxes": 4 * _BINS})
        yield from match_network(apart, outputs, config, class_count_evidence(width, config))
        # Its last convolutions give both in one tensor a level, just as NanoDet-Plus's do.
        if (classes := width - 4 * _BINS) > 0 and len(outputs.raw_heads) == len(_STRIDES):
            joined = _network(classes, {"scores": classes, "boxes": 4 * _BINS})
            unsure = Evidence.POSSIBLE
            evidence = class_count_evidence(classes, config, usual=len(COCO), otherwise=unsure)
            if config.head or evidence > unsure or not outputs.is_bare:
                yield from match_network(joined, outputs, config, evidence)


FAMILY = Family(match, tasks=("detect",), heads=("picodet",))
