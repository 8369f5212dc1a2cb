"""NanoDet and NanoDet-Plus: class scores, and each side of a box as the mean of a few bins."""

import itertools
from collections.abc import Iterator, Sequence

from edgerun.core.arrays import Floats
from edgerun.core.config import Config, Role
from edgerun.core.labels import COCO
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.family import Candidate, Evidence, Family, class_count_evidence
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.priors import (
    BoxCoding,
    PriorNetwork,
    find_readings,
    grid_priors,
    match_network,
    row_widths,
    square_anchors,
)
from edgerun.decode.priors.network import Anchors, Size

_STRIDES, _PLUS_STRIDES = (8, 16, 32), (8, 16, 32, 64)
_BINS = 8
_REPVGG_BINS = 11


def _priors(size: Size, strides: Sequence[int], anchors: Anchors) -> Floats:
    """NanoDet-Plus measures from a cell's corner; NanoDet from its centre, in whole pixels."""
    if strides == _PLUS_STRIDES:
        return grid_priors(size, strides, anchors, centre=0)
    priors = grid_priors(size, strides, anchors)
    priors[:, :2] -= 0.5
    return priors


def _network(strides: tuple[int, ...], classes: int, bins: int, is_joined: bool) -> PriorNetwork:
    scores: dict[Role, int] = {"scores": classes}
    boxes: dict[Role, int] = {"boxes": 4 * bins}
    return PriorNetwork(
        "nanodet",
        "NanoDet-Plus" if strides == _PLUS_STRIDES else "NanoDet",
        strides,
        square_anchors(*([stride] for stride in strides)),
        [scores | boxes] if is_joined else [scores, boxes],
        _priors,
        BoxCoding("sides", bins),
        CONVENTIONS["nanodet"],
        classes=classes,
    )


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    widths = row_widths(outputs)
    for strides, classes in itertools.product((_STRIDES, _PLUS_STRIDES), widths):
        # PicoDet has four such levels too, and measures from the cell's centre.
        if strides == _STRIDES or config.head:
            for bins in _BINS, _REPVGG_BINS:
                evidence = class_count_evidence(classes, config)
                network = _network(strides, classes, bins, is_joined=False)
                joined = _network(strides, classes, bins, is_joined=True)
                yield from match_network(network, outputs, config, evidence, on_device=[joined])
        if classes > 4 * _BINS:
            network = _network(strides, classes - 4 * _BINS, _BINS, is_joined=True)
            yield from _joined(network, outputs, config)


def _joined(network: PriorNetwork, outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    """One tensor a level is weak evidence: most YOLOs have it, and any width over 32 fits."""
    if not (readings := find_readings(network, outputs, config)):
        return
    reading = readings[0]
    evidence = class_count_evidence(network.classes, config, otherwise=Evidence.POSSIBLE)
    if network.classes == len(COCO) and not config.labels:
        is_plus = network.strides == _PLUS_STRIDES
        evidence = Evidence.USUAL_COUNT if is_plus or reading.has_values else Evidence.LIKELY
    scores = reading.indices("scores")
    if reading.has_values and all(reading.holds_probabilities(i, "scores") for i in scores):
        evidence = Evidence.VALUES  # just the first columns have passed through a sigmoid
    if config.head or reading.has_values or evidence > Evidence.POSSIBLE:
        yield from match_network(network, outputs, config, evidence)


FAMILY = Family(match, tasks=("detect",), heads=("nanodet",))
