"""The part of a float network that a build leaves to the host."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto

from edgerun.core.arrays import Array, Shape
from edgerun.core.config import Settings
from edgerun.core.spec import ModelSpec
from edgerun.emulation.choosing import Cut, choose_cut
from edgerun.emulation.matching import fitting_cuts, input_shapes, with_range
from edgerun.errors import ModelError
from edgerun.onnx_graph import editing
from edgerun.onnx_graph.files import load_model
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.session import Graph
from edgerun.onnx_graph.simplifying import fix_shapes


def cut_tail(path: Path, spec: ModelSpec, inputs: Sequence[Shape], settings: Settings) -> bytes:
    """A postprocess graph for the build, whose source model takes `inputs` in either layout."""
    model = load_model(path)
    network = Network(fix_shapes(model, input_shapes(model, list(inputs), path)))
    if spec.may_add_activation:
        spec = replace(spec, outputs=tuple(map(with_range, spec.outputs)))
    # The notes that `choose_cut` makes are worded for the emulator.
    cut = choose_cut(network, *fitting_cuts(network, spec, path), spec, Settings(settings.config))
    names = [tap.tensor for tap in cut]
    if set(network.outputs) <= set(names):
        raise ModelError(
            f"{path} ends where the device part of {spec.path} does, so it has no tail to give. "
            "Export the network with its decoding, or state `head` in config."
        )
    tail = network.extract(names, network.outputs)
    for gate in _first_sigmoids(network, [tap.tensor for tap in cut if tap.sigmoid]):
        editing.bypass(tail, gate)
    for index, tap in enumerate(cut):
        editing.rearrange_input(tail, index, tap.change.inverse)
    if not _reproduces(tail, network, cut):
        raise ModelError(
            f"By their ranges, only outputs {[i for i, tap in enumerate(cut) if tap.sigmoid]} of "
            f"{spec.path} have had a sigmoid, and the tail of {path} cannot leave out just those. "
            "State `sigmoid` in config."
        )
    return bytes(tail.SerializeToString())


def _first_sigmoids(network: Network, logits: list[str]) -> list[str]:
    """The outputs of the first Sigmoid on each path from `logits`."""
    reached, gates = set(logits), []
    for node in network.nodes:
        if reached.isdisjoint(node.input):
            continue
        if node.op_type == "Sigmoid":
            gates.append(node.output[0])
        else:
            reached.update(node.output)
    needed = network.upstream(network.outputs)
    return [gate for gate in gates if gate in needed]


def _reproduces(tail: ModelProto, network: Network, cut: Cut) -> bool:
    """Whether moving the sigmoids to the device has left the network's answer as it was."""
    if not any(tap.sigmoid for tap in cut):
        return True
    random = np.random.default_rng(0)
    given: dict[str, Array] = {
        tap.tensor: random.standard_normal(network.shapes[tap.tensor], np.float32) for tap in cut
    }
    expected = network.evaluate(given, network.outputs)
    heads = [tap.change.apply(given[tap.tensor]) for tap in cut]
    fed = [1 / (1 + np.exp(-x)) if tap.sigmoid else x for tap, x in zip(cut, heads, strict=True)]
    pairs = zip(Graph(tail.SerializeToString()).run(fed), network.outputs, strict=True)
    # Where the tail ranks its rows, rounding may swap a few near ties.
    return all(
        ours.shape == expected[name].shape
        and np.isclose(ours, expected[name], rtol=1e-3, atol=1e-3).sum() >= 0.99 * ours.size
        for ours, name in pairs
    )
