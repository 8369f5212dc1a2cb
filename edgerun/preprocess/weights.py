"""What a float network's first convolution says of the scale of its input.

Training leaves that layer's outputs with a spread near 1. So if a picture in 0..1 gives a spread a
hundred times smaller, the network was trained on 0..255. docs/settings.md has the measurements.
"""

import numpy as np

from edgerun.core.arrays import Floats
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.errors import ModelError
from edgerun.onnx_graph.constants import first_convolution
from edgerun.onnx_graph.session import Graph

_NEAR_ONE, _NEAR_255 = 45, 90  # a gain between them decides nothing


def takes_bytes(spec: ModelSpec) -> bool | None:
    """Whether the network was trained on values near 255, or near 1. None if it does not show."""
    gain = input_gain(spec)
    return None if gain is None or _NEAR_ONE < gain < _NEAR_255 else gain >= _NEAR_255


def input_gain(spec: ModelSpec) -> float | None:
    """One over the median spread of the first convolution's channels, for a picture in 0..1."""
    tensor = spec.inputs[0]
    if spec.format != "onnx" or tensor.dtype.kind != "f":
        return None
    if not (stem := first_convolution(spec.program, tensor.name)):
        return None
    try:
        graph = Graph(stem, optimize=False)
        if len(graph.inputs) != 1:
            return None
        (features,) = graph.run([_photo_like(tensor)])
    except ModelError:  # its weights lie in another file, or an operator is the file's own
        return None
    spread = float(np.median([channel.std() for channel in features[0]]))
    return 1 / spread if spread > 0 else None


def _photo_like(tensor: TensorSpec) -> Floats:
    """Patches of every size, which have a photo's contrast and differ more in light than in hue."""
    assert tensor.grid is not None
    (height, width, channels), random = tensor.grid, np.random.default_rng(0)
    picture = np.full((channels, height, width), 0.45, np.float32)
    for side in (2, 4, 8, 16, 32):
        cells = -(-height // side), -(-width // side)
        patches = random.normal(0, 0.1, cells) + random.normal(0, 0.035, (channels, *cells))
        picture += patches.astype(np.float32).repeat(side, 1).repeat(side, 2)[:, :height, :width]
    picture = picture.clip(0, 1)[None]
    return np.moveaxis(picture, 1, -1) if tensor.channels_last else picture
