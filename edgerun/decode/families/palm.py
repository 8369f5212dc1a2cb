"""MediaPipe's palm detector: a box and seven keypoints, in pixels from a cell's centre."""

from collections.abc import Iterator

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
)

_INPUT_SIZE = (192, 192)
_NETWORK = PriorNetwork(
    "palm",
    "the palm detector",
    (8, 16),
    square_anchors([1] * 2, [1] * 6),
    [{"scores": 1}, {"boxes": 4, "keypoints": 14}],
    grid_priors,
    BoxCoding("offsets", log_sizes=False),
    CONVENTIONS["palm"],
    options=Options(conf=0.5, iou=0.3),
)


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    # Older releases have other sizes, and take their pixels in -1..1.
    if outputs.input_size == _INPUT_SIZE or config.head:
        yield from match_network(_NETWORK, outputs, config)


FAMILY = Family(match, tasks=("detect",), heads=("palm",))
