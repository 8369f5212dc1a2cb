"""PP-PicoDet: four levels of class scores, and of each side of a box as the mean of eight bins."""

from collections.abc import Iterator, Sequence

from edgerun.core.arrays import Floats
from edgerun.core.config import Config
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
from edgerun.decode.priors.network import Anchors, Size

_STRIDES = (8, 16, 32, 64)
_BINS = 8


def _priors(size: Size, strides: Sequence[int], anchors: Anchors) -> Floats:
    """Each cell's middle, counted in whole pixels."""
    priors = grid_priors(size, strides, anchors)
    priors[:, :2] -= 0.5
    return priors


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    for classes in row_widths(outputs):
        network = PriorNetwork(
            "picodet",
            "PicoDet",
            _STRIDES,
            square_anchors(*([stride] for stride in _STRIDES)),
            [{"scores": classes}, {"boxes": 4 * _BINS}],
            _priors,
            BoxCoding("sides", _BINS),
            Config(fit="stretch"),  # no convention: its exports are run in both orders of colours
            classes=classes,
        )
        yield from match_network(network, outputs, config, class_count_evidence(classes, config))


FAMILY = Family(match, tasks=("detect",), heads=("picodet",))
