"""YuNet, OpenCV's face detector: a box and five keypoints a cell, counted from its corner."""

from functools import partial

from edgerun.core.options import Options
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.family import Family
from edgerun.decode.priors import (
    BoxCoding,
    PriorNetwork,
    grid_priors,
    match_network,
    square_anchors,
)

_NETWORK = PriorNetwork(
    "yunet",
    "YuNet",
    (8, 16, 32),
    square_anchors([8], [16], [32]),
    [{"scores": 1}, {"objectness": 1}, {"boxes": 4}, {"keypoints": 10}],
    partial(grid_priors, centre=0),
    BoxCoding("offsets"),
    CONVENTIONS["yunet"],
    scoring="root",
    options=Options(conf=0.6, iou=0.3),
)

FAMILY = Family(partial(match_network, _NETWORK), tasks=("detect",), heads=("yunet",))
