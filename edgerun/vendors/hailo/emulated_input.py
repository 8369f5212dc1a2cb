"""What a Hailo chip does to an input before the network's first layer."""

from dataclasses import dataclass

import cv2
import numpy as np

from edgerun.core.arrays import Array, Shape
from edgerun.core.config import Config, Settings
from edgerun.core.spec import TensorSpec
from edgerun.errors import ModelError
from edgerun.preprocess.config import Normalization, stated_normalization
from edgerun.vendors.hailo.spec import HefModelSpec

_FROM_YUV = {
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "nv21": cv2.COLOR_YUV2RGB_NV21,
    "i420": cv2.COLOR_YUV2RGB_I420,
    "yuyv": cv2.COLOR_YUV2RGB_YUY2,
}


@dataclass(frozen=True)
class InputStage:
    tensor: TensorSpec
    shape: Shape  # of the picture, before any resize: channels last, with no batch axis
    normalization: Normalization | None
    swap: bool
    resized_to: tuple[int, int] | None = None  # height and width

    @property
    def network_shape(self) -> Shape:
        return resized(self.shape, self.resized_to)

    def values(self, buffer: Array) -> Array:
        codes = buffer[0]
        if yuv := self.tensor.yuv:
            rows = (-1, self.shape[1], 2) if yuv == "yuyv" else (-1, self.shape[1])
            codes = cv2.cvtColor(codes.reshape(rows), _FROM_YUV[yuv])
        values: Array = self.tensor.dequantize(codes[..., : self.shape[-1]])
        if self.resized_to:
            values = cv2.resize(values, self.resized_to[::-1]).reshape(self.network_shape)
        if self.swap:
            values = values[..., ::-1]
        if self.normalization:
            values = (values / 255 - self.normalization.mean) / self.normalization.std
        return values.astype(np.float32, copy=False)[None]


def possible_shapes(tensor: TensorSpec) -> list[Shape]:
    """What the network may take for this input. Only the network tells RGBX from four channels."""
    shape = tensor.frame.shape[1:]
    if tensor.yuv:
        height, width, channels = shape
        rows = height * channels
        return [(rows // 2 if tensor.yuv == "yuyv" else rows * 2 // 3, width, 3)]
    return [shape, (*shape[:2], 3)] if shape[2:] == (4,) else [shape]


def resized(shape: Shape, size: tuple[int, int] | None) -> Shape:
    return (*size, shape[2]) if size else shape


def infer_input_stage(
    spec: HefModelSpec,
    tensor: TensorSpec,
    shape: Shape,
    settings: Settings,
    defaults: Config,
) -> InputStage:
    if spec.resized_to:
        settings.assumed["emulated resize"] = "the chip's is bilinear, between pixel centres"
    if not spec.folds_normalization:
        return InputStage(tensor, shape, None, False, spec.resized_to)
    config, channels = settings.config, shape[-1]
    normalization = stated_normalization(config, channels)
    source = "`mean` and `std` say"
    if normalization is None:
        normalization = stated_normalization(defaults, channels)
        source = "is usual for this kind of network; set `mean` and `std`"
    if normalization is None:
        raise ModelError(
            f"{spec.path} takes plain pixels and normalizes them on the chip, but does not record "
            "how. To emulate it, set `mean` and `std` in config= to what the ONNX file expects: "
            'input = (pixel / 255 - mean) / std, so {"mean": 0, "std": 1} for 0..1.'
        )
    settings.assumed["emulated normalization"] = f"the chip applies {normalization}, as {source}"
    swap = channels == 3 and defaults.channels == "bgr" and config.channels is None
    if swap:
        settings.assumed["emulated channels"] = (
            "the chip swaps RGB to BGR, as the model zoo's files do; set `channels` if it does not"
        )
    return InputStage(tensor, shape, normalization, swap, spec.resized_to)
