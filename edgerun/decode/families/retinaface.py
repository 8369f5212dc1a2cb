"""RetinaFace: faces and five keypoints, as offsets from square priors."""

from collections.abc import Iterator
from dataclasses import replace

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

_ANCHORS = {
    (8, 16, 32): square_anchors((16, 32), (64, 128), (256, 512)),
    # Its author's "slim" and "RFB" networks.
    (8, 16, 32, 64): square_anchors((10, 16, 24), (32, 48), (64, 96), (128, 192, 256)),
}


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    for strides, anchors in _ANCHORS.items():
        network = PriorNetwork(
            "retinaface",
            "RetinaFace",
            strides,
            stated_anchors(config, anchors),
            [{"scores": 2}, {"boxes": 4}, {"keypoints": 10}],
            grid_priors,
            BoxCoding("offsets", variances=(0.1, 0.2)),
            CONVENTIONS["retinaface"],
            scoring="softmax",
            first_class=1,
            takes_anchors=True,
            options=Options(conf=0.6, iou=0.4),
        )
        yield from match_network(network, outputs, config)
        if config.head:  # without keypoints it could be any SSD with one class
            yield from match_network(replace(network, tensors=network.tensors[:2]), outputs, config)


FAMILY = Family(match, tasks=("detect",), heads=("retinaface",))
