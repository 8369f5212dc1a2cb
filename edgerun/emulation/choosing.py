"""Chooses the build's cut among those that fit by shape, and which outputs get a sigmoid."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgerun.core.arrays import Array, Shape
from edgerun.core.config import Settings
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.errors import ModelError
from edgerun.onnx_graph.editing import Rearrangement
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.session import Graph


class Tap(NamedTuple):
    """How one device output comes from the float network."""

    tensor: str
    change: Rearrangement
    sigmoid: bool = False  # appended to the tensor


Cut = tuple[Tap, ...]  # in the build's order


class _Probe:
    """Runs the tail on random values, which tell its branches apart better than an image does."""

    def __init__(self, network: Network, first: list[str], tensors: set[str]) -> None:
        random = np.random.default_rng(0)
        given: dict[str, Array] = {
            name: random.standard_normal(network.shapes[name], np.float32) for name in first
        }
        tail = network.upstream(network.outputs, first).difference(first) & network.variables
        gates = [
            n.input[0] for n in network.nodes if n.op_type == "Sigmoid" and n.output[0] in tail
        ]
        self._values = network.evaluate(given, [*tensors, *gates, *network.outputs])
        self.outputs = [self._values[name] for name in network.outputs]
        self.logits = self._reaching(gates, tensors)
        self.scores = self._reaching([n for n in gates if not _is_angle(network, n)], self.logits)

    def _reaching(self, gates: list[str], tensors: set[str]) -> set[str]:
        """The `tensors` whose values all reach one of the sigmoids' inputs `gates` unchanged."""
        logits = np.sort(np.concatenate([[np.inf], *(self._values[n].ravel() for n in gates)]))
        return {name for name in tensors if _all_among(self._values[name], logits)}

    def value(self, tap: Tap) -> Array:
        values = tap.change.apply(self._values[tap.tensor])
        return 0.5 + 0.5 * np.tanh(values / 2) if tap.sigmoid else values

    def is_probability(self, tap: Tap) -> bool:
        values = self._values[tap.tensor]
        return tap.sigmoid or bool(values.min() >= 0 and values.max() <= 1)


def sigmoid_inputs(network: Network, cut: list[str]) -> set[str]:
    """The tensors of `cut` whose values all reach a later sigmoid unchanged."""
    behind = network.downstream(cut).difference(cut)
    if not any(node.op_type == "Sigmoid" and node.output[0] in behind for node in network.nodes):
        return set()
    return _Probe(network, cut, set(cut)).logits


def choose_cut(
    network: Network, first: list[str], cuts: list[Cut], spec: ModelSpec, settings: Settings
) -> Cut:
    """Pick one of `cuts`, which lie at or behind `first`, and record how in `settings`."""
    probe = _Probe(network, first, {tap.tensor for cut in cuts for tap in cut})
    cuts = [
        tuple(
            tap._replace(sigmoid=_wants_sigmoid(tap, tensor, probe, settings))
            for tap, tensor in zip(cut, spec.outputs, strict=True)
        )
        for cut in cuts
    ]
    cuts, evidence = _narrow(cuts, probe, spec)
    if len(cuts) > 1 and not spec.keeps_output_order:
        pairs = zip(spec.outputs, cuts[0], cuts[1], strict=True)
        alike = [f"{tensor.name} {tensor.shape[1:]}" for tensor, a, b in pairs if a != b]
        raise ModelError(
            f"The network fits {', '.join(alike)} of {spec.path} in several ways, and neither "
            "shapes nor ranges decide. Compile it with a sigmoid on its class scores, or "
            "open the ONNX file itself."
        )
    if len(cuts) > 1:
        raise ModelError(
            f"The network fits the build's outputs in {len(cuts)} ways, such as {_names(cuts[0])} "
            f"and {_names(cuts[1])}. The ranges do not decide, and no postprocess graph reproduces "
            "the network in just one. Put the build's own postprocess graph beside its manifest, "
            "and give the ONNX file that was compiled."
        )
    settings.inferred["emulator cut"] = f"after {', '.join(_names(cuts[0]))}, from {evidence}"
    if settings.config.sigmoid is None and any(tap.tensor in probe.logits for tap in cuts[0]):
        indices = [index for index, tap in enumerate(cuts[0]) if tap.sigmoid]
        state = f"on the device for outputs {indices}" if indices else "left to the host"
        settings.inferred["emulator sigmoid"] = f"{state}, from the outputs' ranges"
    return cuts[0]


def _wants_sigmoid(tap: Tap, tensor: TensorSpec, probe: _Probe, settings: Settings) -> bool:
    if settings.config.sigmoid is not None and tap.tensor in probe.scores:
        return settings.config.sigmoid
    return tap.tensor in probe.logits and tensor.holds_probabilities


def _is_angle(network: Network, logits: str) -> bool:
    """An angle's sigmoid is followed by a constant shift, and a score's never is."""
    sigmoid = next(node for node in network.consumers[logits] if node.op_type == "Sigmoid")
    after = network.sole_consumer(sigmoid.output[0])
    return after is not None and after.op_type in ("Add", "Sub")


def _narrow(cuts: list[Cut], probe: _Probe, spec: ModelSpec) -> tuple[list[Cut], str]:
    """Filter the cuts by each kind of evidence in turn, skipping any that would leave none."""
    evidence = "the shapes"
    if len(cuts) > 1 and spec.postprocess_graph and spec.postprocess_graph.is_file():
        graph = Graph(spec.postprocess_graph)
        cuts = [cut for cut in cuts if _reproduces(cut, probe, graph)] or cuts
        evidence = "the shapes and the postprocess graph"
    if len(cuts) > 1:
        ranges = [tensor.holds_probabilities for tensor in spec.outputs]
        fitting = [cut for cut in cuts if list(map(probe.is_probability, cut)) == ranges]
        if spec.nms and spec.nms.kind == "yolox" and spec.nms.layout != "boxes_only":
            del fitting[1:]  # objectness and a single class look alike, and are only multiplied
        cuts = fitting or cuts
        evidence = "the shapes and ranges"
    if len(cuts) > 1 and spec.postprocess_graph is None and spec.keeps_output_order:
        cuts = [cut for cut in cuts if _reproduces(cut, probe, None)] or cuts
        evidence = "the shapes and the order of the network's outputs"
    return cuts, evidence


def _reproduces(cut: Cut, probe: _Probe, graph: Graph | None) -> bool:
    results = [probe.value(tap) for tap in cut]
    if graph is not None:
        fed = _take(results, [port.fixed_shape for port in graph.inputs])
        if fed is None:
            return False
        results = graph.run(fed) + results  # outputs that the graph does not take bypass it
    found = _take(results, [output.shape for output in probe.outputs])
    return found is not None and all(
        np.allclose(ours, theirs, rtol=1e-3, atol=1e-3 * min(1, np.abs(theirs).max(initial=0)))
        for ours, theirs in zip(found, probe.outputs, strict=True)
    )


def _take(pool: list[Array], shapes: Sequence[Shape]) -> list[Array] | None:
    """Remove a tensor for each shape: the first of that shape, or else of that size."""
    taken = []
    for shape in shapes:
        fitting = [i for i, values in enumerate(pool) if values.shape == shape]
        fitting += [i for i, values in enumerate(pool) if values.size == math.prod(shape)]
        if not fitting:
            return None
        taken.append(pool.pop(fitting[0]).reshape(shape))
    return taken


def _all_among(values: Array, ordered: Array) -> bool:
    sample = np.random.default_rng(0).choice(values.ravel(), 4096)
    places = np.searchsorted(ordered, sample).clip(max=ordered.size - 1)
    return np.array_equal(ordered[places], sample)


def _names(cut: Cut) -> list[str]:
    return [tap.tensor for tap in cut]
