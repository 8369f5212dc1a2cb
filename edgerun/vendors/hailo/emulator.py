"""A HEF as HailoRT shows it: the chip's input stage, the network, and the runtime's NMS op."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import msgspec
import numpy as np
from onnx import ModelProto

from edgerun.core.arrays import Array, Shape
from edgerun.core.config import Config, Settings
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.emulation.backend import Emulator, check_buffers
from edgerun.emulation.matching import cut_like_build, settle_shape
from edgerun.errors import ModelError
from edgerun.onnx_graph.files import load_model
from edgerun.onnx_graph.protos import declared_shape
from edgerun.onnx_graph.session import Graph
from edgerun.preprocess.config import Normalization, stated_normalization
from edgerun.vendors.hailo.emulated_nms import NmsOp
from edgerun.vendors.hailo.spec import HefModelSpec
from edgerun.vendors.vendor import OpenRequest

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


class HefEmulator:
    device = "emulator"
    capacity = parallel = 1
    hung = 0

    def __init__(
        self, spec: HefModelSpec, network: Path, request: OpenRequest, threads: int
    ) -> None:
        settings, preprocess_defaults = request.settings, request.preprocess_defaults
        self._spec = spec
        self._nms = NmsOp(spec, request.thresholds) if spec.nms else None
        model = load_model(network)
        shapes = _order_inputs(model, spec, network, settings)
        self._feeds = [
            infer_input_stage(spec, tensor, shape, settings, preprocess_defaults)
            for tensor, shape in zip(spec.inputs, shapes, strict=True)
        ]
        inputs = tuple(_float_input(feed.tensor, feed.network_shape) for feed in self._feeds)
        op = spec.nms or spec.removed_nms
        chip = replace(spec, inputs=inputs, outputs=emulated_outputs(spec), nms=op)
        if op:  # the op fixes which heads have a sigmoid, so the setting must not
            settings = replace(
                settings, config=msgspec.structs.replace(settings.config, sigmoid=None)
            )
        part = cut_like_build(model, network, chip, settings)
        self._chip = Emulator(chip, Graph(part.SerializeToString(), threads=threads))

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        check_buffers([tensor.frame for tensor in self._spec.inputs], inputs)
        values = [feed.values(buffer) for feed, buffer in zip(self._feeds, inputs, strict=True)]
        results = self._chip.run(values)
        return self._spec.with_nms(results, self._nms.run) if self._nms else results

    def acquire_free_devices(self) -> None:
        pass

    def close(self) -> None:
        self._chip.close()


def _order_inputs(
    model: ModelProto, spec: HefModelSpec, path: Path, settings: Settings
) -> list[Shape]:
    """Put the model's inputs in the HEF's order, and give the channels-last shape of each."""
    declared = [declared_shape(value) for value in model.graph.input]
    order: list[int] = []
    shapes, size = [], spec.resized_to
    for tensor in spec.inputs:
        fitting = [
            (index, shape)
            for index, own in enumerate(declared)
            for shape in possible_shapes(tensor)
            if index not in order
            and settle_shape(own, _float_input(tensor, resized(shape, size)).source_shape)
        ]
        if not fitting or len(declared) != len(spec.inputs):
            raise ModelError(
                f"{path} takes {declared}, but {spec.path} takes "
                f"{[resized(possible_shapes(each)[0], size) for each in spec.inputs]}, channels "
                "last. Give the ONNX file that was compiled, or export one at the HEF's size."
            )
        if len({index for index, _ in fitting}) > 1:
            settings.assumed["emulated inputs"] = "those of equal shape are in the same order"
        order.append(fitting[0][0])
        shapes.append(fitting[0][1])
    values = list(model.graph.input)
    del model.graph.input[:]
    model.graph.input.extend(values[index] for index in order)
    return shapes


def emulated_outputs(spec: ModelSpec) -> tuple[TensorSpec, ...]:
    return tuple(map(_as_channels_first, spec.chip_outputs))


def _float_input(tensor: TensorSpec, shape: Shape) -> TensorSpec:
    return _as_channels_first(TensorSpec(tensor.name, (1, *shape), np.dtype("f4"), (1, *shape)))


def _as_channels_first(tensor: TensorSpec) -> TensorSpec:
    """Take the source as NCHW, as is usual in ONNX: a shape like 80x80x80 would not tell."""
    frame = tensor.frame
    if len(frame.shape) != 4:
        return frame
    _, height, width, channels = frame.shape
    return frame.with_source((1, channels, height, width), transposed=True)
