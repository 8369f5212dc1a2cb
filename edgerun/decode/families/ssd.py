"""TensorFlow's SSD before its NMS: six grids of offsets, y first, and of sigmoid scores."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from edgerun.core.config import Config
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.family import Candidate, Family
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.priors import (
    BoxCoding,
    PriorNetwork,
    grid_priors,
    match_network,
    row_widths,
    stated_anchors,
)
from edgerun.decode.priors.network import Anchors, Size

_STRIDES = (16, 32, 64, 128, 256, 512)
_COCO_SLOTS = 90


def _anchors(size: Size) -> Anchors:
    """The defaults of the Object Detection API's `ssd_anchor_generator`."""
    scales = [*np.linspace(0.2, 0.95, len(_STRIDES)).tolist(), 1.0]
    levels = [[(0.1, 1.0), (scales[0], 2.0), (scales[0], 0.5)]]
    for scale, larger in itertools.pairwise(scales[1:]):
        shapes = [(scale, ratio) for ratio in (1, 2, 0.5, 3, 0.3333)]
        levels.append([*shapes, ((scale * larger) ** 0.5, 1.0)])
    return [
        [
            round(min(size) * scale * ratio**power, 2)
            for scale, ratio in level
            for power in (0.5, -0.5)
        ]
        for level in levels
    ]


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    anchors = stated_anchors(config, _anchors(outputs.input_size))
    widths = row_widths(outputs)
    per_cell = len(anchors[-1]) // 2
    for scores in sorted({*widths, *(width // per_cell for width in widths)} - {0, 1}):
        network = PriorNetwork(
            "ssd",
            "SSD",
            _STRIDES,
            anchors,
            [{"scores": scores}, {"boxes": 4}],
            partial(grid_priors, spread=True),
            BoxCoding("offsets", variances=(0.1, 0.2), y_first=True),
            CONVENTIONS["tensorflow"],
            classes=scores - 1,
            first_class=1,
            takes_anchors=True,
        )
        # Caffe's MobileNet-SSD has these shapes too, but x first and a softmax. COCO's 90 slots
        # are TensorFlow's alone.
        if config.head or network.classes == _COCO_SLOTS:
            yield from match_network(network, outputs, config)


FAMILY = Family(match, tasks=("detect",), heads=("ssd",))
