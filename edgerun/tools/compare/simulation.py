"""The float network, cut where the device part ends, and rounded as the build rounds."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import Settings
from edgerun.core.geometry import Geometry
from edgerun.core.options import Options
from edgerun.core.spec import ModelSpec, TensorSpec, quantization_for
from edgerun.decode.host_graph import HostGraph
from edgerun.emulation.matching import cut_like_build
from edgerun.loading import ModelPlan
from edgerun.onnx_graph import editing
from edgerun.onnx_graph.files import load_model
from edgerun.onnx_graph.session import Graph
from edgerun.tools.compare.measures import score_fields
from edgerun.tools.compare.sides import Answer, FloatNetwork, decode, without
from edgerun.vendors import vendor_of


class SimulatedBuild:
    """`tensors` are the chip's outputs: the first `visible` ones, then those behind an NMS op."""

    def __init__(self, plan: ModelPlan, options: Options, graph: Graph) -> None:
        self.plan, self.options, self.graph = plan, options, graph
        spec, vendor = plan.spec, vendor_of(plan.spec)
        frames = tuple(tensor.frame for tensor in spec.outputs)  # split.json has their layouts
        self.tensors = frames if spec.split else vendor.emulated_outputs(spec)
        self.visible = len(spec.without_nms(spec.outputs))
        self._nms = vendor.emulate_nms(spec, (options.conf, options.iou))

    def read(self, buffers: Sequence[Array]) -> list[Array]:
        """The visible outputs among a device's buffers, in real units."""
        shown = self.plan.spec.without_nms(buffers)
        return [tensor.read(data) for tensor, data in zip(self.tensors, shown, strict=False)]

    def answer(self, values: Sequence[Array], geometry: Geometry) -> Answer:
        """What the build would give if its device had computed `values`."""
        buffers = _written(self.tensors, values)
        if self._nms:
            buffers = self.plan.spec.with_nms(buffers, self._nms)
        answer = decode(self.plan, buffers, geometry, self.options)
        return replace(answer, tensors=self.read(buffers))

    def recalibrated(self, frames: Sequence[Sequence[Array]]) -> "SimulatedBuild":
        """The same build with output ranges that just hold the values of `frames`."""
        spec, by_output = self.plan.spec, list(zip(*frames, strict=True))
        fitted = [_fitted(*pair) for pair in zip(spec.chip_outputs, by_output, strict=True)]
        if nms := spec.nms:
            spec = replace(spec, nms=replace(nms, heads=tuple(fitted[self.visible :])))
            fitted = spec.with_nms(fitted, lambda _: spec.outputs[nms.output])
        plan = ModelPlan(
            replace(spec, outputs=tuple(fitted)),
            without(self.plan.settings),
            emulated=True,
            decoder=self.plan.decode_function,
        )
        return SimulatedBuild(plan, self.options, self.graph)


def simulate_build(
    plan: ModelPlan, options: Options, network: FloatNetwork
) -> SimulatedBuild | None:
    """`None` for a build whose NMS op is not modelled, so that only its results can be compared."""
    spec = plan.spec
    if spec.nms and not vendor_of(spec).emulate_nms(spec, (options.conf, options.iou)):
        return None
    if spec.split:
        return SimulatedBuild(plan, options, _own_parts(spec))
    first = _cut(plan, network, None if spec.nms else plan.settings.config.sigmoid)
    if not plan.tail.has_graph or _suits_graph(first, spec, network):
        return SimulatedBuild(plan, options, first)
    # The ranges only suggest whether the sigmoid is on the device; the host graph decides.
    others = (_cut(plan, network, sigmoid) for sigmoid in (True, False))
    return SimulatedBuild(
        plan, options, next((g for g in others if _suits_graph(g, spec, network)), first)
    )


def clipped_share(tensor: TensorSpec, values: Array) -> float:
    """Of the float network's `values`, those that lie outside their channel's range."""
    if not tensor.is_quantized:
        return 0.0
    laid_out = _written([_as_floats(tensor)], [values])[0][tensor.interior]
    codes, limits = laid_out / tensor.scale + tensor.zero_point, np.iinfo(tensor.dtype)
    return float(np.mean((codes < limits.min - 0.5) | (codes > limits.max + 0.5)))


def _own_parts(spec: ModelSpec) -> Graph:
    """A split folder holds the float network up to its cut, wherever that lies."""
    assert spec.split is not None
    part = load_model(spec.split.device_graph)
    if spec.preprocess_graph:
        editing.prepend(part, load_model(spec.preprocess_graph))
    for index in spec.added_sigmoids:
        editing.append_sigmoid(part, index)
    return Graph(part.SerializeToString(), threads=0)


def _cut(plan: ModelPlan, network: FloatNetwork, sigmoid: bool | None) -> Graph:
    """From the float network's own input to the build's outputs."""
    outputs = vendor_of(plan.spec).emulated_outputs(plan.spec)
    spec = replace(plan.spec, inputs=(network.input,), outputs=outputs, preprocess_graph=None)
    settings = Settings(msgspec.structs.replace(plan.settings.config, sigmoid=sigmoid))
    path = network.plan.spec.program
    part = cut_like_build(load_model(path), path, spec, settings)
    return Graph(part.SerializeToString(), threads=0)


def _suits_graph(cut: Graph, spec: ModelSpec, network: FloatNetwork) -> bool:
    """Whether the postprocess graph turns this cut's tensors into the float network's scores."""
    noise = np.random.default_rng(0).random(network.input.source_shape, np.float32)
    tail = HostGraph(replace(spec, outputs=tuple(map(_as_floats, spec.outputs))))
    ours = tail.run(_written(tail.tensors, cut.run([noise])))[0]
    scores = score_fields(network.graph.run([noise])[0], ours)
    return scores is None or np.allclose(*scores, atol=0.01)


def _as_floats(tensor: TensorSpec) -> TensorSpec:
    return replace(tensor, dtype=np.dtype(np.float32), scale=1.0, zero_point=0)


def _written(tensors: Sequence[TensorSpec], values: Sequence[Array]) -> list[Array]:
    buffers = [np.empty(tensor.shape, tensor.dtype) for tensor in tensors]
    for tensor, value, buffer in zip(tensors, values, buffers, strict=True):
        tensor.write(value, buffer)
    return buffers


def _fitted(tensor: TensorSpec, frames: Sequence[Array]) -> TensorSpec:
    if not tensor.is_quantized:
        return tensor
    low, high = min(float(v.min()) for v in frames), max(float(v.max()) for v in frames)
    scale, zero_point = quantization_for(low, high, tensor.dtype)
    return replace(tensor, scale=scale, zero_point=zero_point)
