"""What edgerun read from a HEF has to be what HailoRT reports, or the kernels would misread it."""

import math
from typing import Any

from edgerun.core.spec import TensorSpec
from edgerun.errors import ModelError


def agree(what: str, read: object, reported: object) -> None:
    if read != reported:
        raise ModelError(
            f"HailoRT reports {what} as {reported}, but edgerun read {read} from the file. "
            "Please report this, with the output of `edgerun doctor --json` for the model."
        )


def agree_on_scale(tensor: TensorSpec, scale: float, zero_point: float) -> None:
    # A scale of 0 stands for per-channel ones, which HailoRT does not show.
    if scale and tensor.is_quantized and not tensor.is_per_channel:
        read: Any = (tensor.scale, tensor.zero_point)
        pairs = zip(read, (scale, zero_point), strict=True)
        if not all(math.isclose(ours, theirs, rel_tol=1e-5) for ours, theirs in pairs):
            agree(f"the scale and zero point of {tensor.name}", read, (scale, zero_point))
