"""A HEF as HailoRT shows it: the chip's input stage, the network, and the runtime's NMS op."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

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
from edgerun.vendors.hailo.emulated_input import InputStage, infer_input_stage, possible_shapes
from edgerun.vendors.hailo.emulated_nms import NmsOp


class HefEmulator:
    device = "emulator"
    capacity = parallel = 1
    hung = 0

    def __init__(
        self,
        spec: ModelSpec,
        network: Path,
        settings: Settings,
        preprocess_defaults: Config,
        thresholds: tuple[float, float],
        threads: int,
    ) -> None:
        self._spec = spec
        self._nms = NmsOp(spec, thresholds) if spec.nms else None
        model = load_model(network)
        shapes = _order_inputs(model, spec, network, settings)
        self._feeds = [
            infer_input_stage(spec, tensor, shape, settings, preprocess_defaults)
            for tensor, shape in zip(spec.inputs, shapes, strict=True)
        ]
        chip = _chip_spec(spec, self._feeds)
        if spec.nms:  # what its op needs is fixed, so the setting does not reach hidden heads
            settings = replace(
                settings, config=msgspec.structs.replace(settings.config, sigmoid=None)
            )
        ranged = replace(chip, outputs=tuple(map(with_range, chip.outputs)))
        part = cut_like_build(model, network, ranged, settings)
        self._chip = Emulator(chip, Graph(part.SerializeToString(), threads=threads))

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        check_buffers([tensor.frame for tensor in self._spec.inputs], inputs)
        values = [feed.values(buffer) for feed, buffer in zip(self._feeds, inputs, strict=True)]
        results = list(self._chip.run(values))
        if self._nms is None or self._spec.nms is None:
            return results
        visible = len(self._spec.outputs) - 1
        outputs = results[:visible]
        outputs.insert(self._spec.nms.output, self._nms.run(results[visible:]))
        return outputs

    def acquire_free_devices(self) -> None:
        pass

    def close(self) -> None:
        self._chip.close()


def _order_inputs(
    model: ModelProto, spec: ModelSpec, path: Path, settings: Settings
) -> list[Shape]:
    """Put the model's inputs in the HEF's order, and give the channels-last shape of each."""
    declared = [declared_shape(value) for value in model.graph.input]
    order: list[int] = []
    shapes = []
    for tensor in spec.inputs:
        fitting = [
            (index, shape)
            for index, own in enumerate(declared)
            for shape in possible_shapes(tensor)
            if index not in order and settle_shape(own, _float_input(tensor, shape).source_shape)
        ]
        if not fitting or len(declared) != len(spec.inputs):
            raise ModelError(
                f"{path} takes {declared}, but {spec.path} takes "
                f"{[possible_shapes(tensor)[0] for tensor in spec.inputs]}, channels last. Give "
                "the ONNX file that was compiled, or export one at the HEF's size."
            )
        if len({index for index, _ in fitting}) > 1:
            settings.assumed["emulated inputs"] = "those of equal shape are in the same order"
        order.append(fitting[0][0])
        shapes.append(fitting[0][1])
    values = list(model.graph.input)
    del model.graph.input[:]
    model.graph.input.extend(values[index] for index in order)
    return shapes


def _chip_spec(spec: ModelSpec, feeds: Sequence[InputStage]) -> ModelSpec:
    """From the network's float inputs to the chip's outputs, of which hidden heads come last."""
    outputs = list(spec.outputs)
    if spec.nms:
        del outputs[spec.nms.output]
        outputs += spec.nms.heads
    inputs = tuple(_float_input(feed.tensor, feed.shape) for feed in feeds)
    return replace(spec, inputs=inputs, outputs=tuple(map(as_channels_first, outputs)))


def _float_input(tensor: TensorSpec, shape: Shape) -> TensorSpec:
    return as_channels_first(TensorSpec(tensor.name, (1, *shape), np.dtype("f4"), (1, *shape)))


def as_channels_first(tensor: TensorSpec) -> TensorSpec:
    """ONNX's own layout comes first, since the shape of a cube such as 80x80x80 fits either."""
    frame = tensor.frame
    if len(frame.shape) != 4:
        return frame
    _, height, width, channels = frame.shape
    return frame.with_source((1, channels, height, width), transposed=True)


def with_range(tensor: TensorSpec) -> TensorSpec:
    """A float output comes from HailoRT's softmax op, so it is matched as a probability."""
    return tensor if tensor.is_quantized else replace(tensor, dtype=np.dtype("u1"), scale=1 / 255)
