"""Detectors whose every row is coded against a prior: a point or a box that the grid fixes.

A family describes its networks as a `PriorNetwork`, and `match_network` does the rest.
"""

from edgerun.decode.priors.matching import find_readings, match_network
from edgerun.decode.priors.network import (
    BoxCoding,
    PriorNetwork,
    grid_priors,
    row_widths,
    square_anchors,
    stated_anchors,
)

__all__ = [
    "BoxCoding",
    "PriorNetwork",
    "find_readings",
    "grid_priors",
    "match_network",
    "row_widths",
    "square_anchors",
    "stated_anchors",
]
