"""LightFace, the Ultra-Light-Fast face detector: an SSD with one class and square priors."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgerun.core.arrays import Floats
from edgerun.core.config import Config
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
    stated_anchors,
)
from edgerun.decode.priors.network import Anchors, Size

_ANCHORS = square_anchors((10, 16, 24), (32, 48), (64, 96), (128, 192, 256))


def _priors(size: Size, strides: Sequence[int], anchors: Anchors) -> Floats:
    """It was trained with no prior wider or taller than the input."""
    priors = grid_priors(size, strides, anchors, spread=True)
    priors[:, 2:] = np.minimum(priors[:, 2:], size[::-1])
    return priors


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    network = PriorNetwork(
        "lightface",
        "LightFace",
        (8, 16, 32, 64),
        stated_anchors(config, _ANCHORS),
        [{"scores": 2}, {"boxes": 4}],
        _priors,
        BoxCoding("offsets", variances=(0.1, 0.2)),
        CONVENTIONS["lightface"],
        scoring="softmax",
        first_class=1,
        decoded="fractions",
        takes_anchors=True,
        options=Options(conf=0.7, iou=0.3),
    )
    return match_network(network, outputs, config)


FAMILY = Family(match, tasks=("detect",), heads=("lightface",))
