"""The part of a float network that a build runs on its device."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from onnx import ModelProto

from edgerun.core.arrays import Array, Shape
from edgerun.core.config import Settings
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.emulation.choosing import Cut, Tap, choose_cut
from edgerun.errors import ModelError
from edgerun.onnx_graph import editing, heads
from edgerun.onnx_graph.editing import Rearrangement
from edgerun.onnx_graph.network import Network, squeezed
from edgerun.onnx_graph.protos import OpenShape, declared_shape
from edgerun.onnx_graph.session import Graph
from edgerun.onnx_graph.simplifying import fix_shapes

_MAX_ASSIGNMENTS = 20_000  # three branches of equal width on four grids make 1,296
_BEYOND_DOUBT = 0.25  # a value this far outside 0..1 is no probability


def cut_like_build(
    model: ModelProto, path: Path, spec: ModelSpec, settings: Settings
) -> ModelProto:
    """A model that takes and gives the build's tensors, in its order and source shapes."""
    if spec.may_add_activation:
        spec = replace(spec, outputs=tuple(map(with_range, spec.outputs)))
    if spec.preprocess_graph is None:
        wanted = [tensor.source_shape for tensor in spec.fed_inputs]
        network = Network(fix_shapes(model, input_shapes(model, wanted, path)))
        starts = network.inputs
    else:
        graph = Graph(spec.preprocess_graph)
        wanted = [port.fixed_shape for port in graph.inputs]
        network = Network(fix_shapes(model, input_shapes(model, wanted, path)))
        starts = _preprocessed(network, graph, path)
    cut = choose_cut(network, *fitting_cuts(network, spec, path), spec, settings)

    part = network.extract(starts, [tap.tensor for tap in cut])
    for index, change in enumerate(_input_changes(network, starts, spec, path)):
        editing.rearrange_input(part, index, change)
    for index, tap in enumerate(cut):
        if tap.sigmoid:
            editing.append_sigmoid(part, index)
        editing.rearrange_output(part, index, tap.change)
        if _lacks_activation(network, tap, spec.outputs[index]):
            _append_activation(part, index, spec.outputs[index], settings)
    settings.assumed["emulated weights"] = (
        f"those of {path.name}; only its shapes can be checked against the build"
    )
    return part


def with_range(tensor: TensorSpec) -> TensorSpec:
    """A float output comes from a softmax in the runtime, so it is matched as a probability."""
    return tensor if tensor.is_quantized else replace(tensor, dtype=np.dtype("u1"), scale=1 / 255)


def _lacks_activation(network: Network, tap: Tap, tensor: TensorSpec) -> bool:
    """Whether the network ends in logits where the build has an activation."""
    if tap.sigmoid or tap.tensor not in network.outputs or not tensor.holds_probabilities:
        return False
    random = np.random.default_rng(0)
    given: dict[str, Array] = {
        name: random.random(network.shapes[name], np.float32) for name in network.inputs
    }
    values = network.evaluate(given, [tap.tensor])[tap.tensor]
    return bool(values.min() < -_BEYOND_DOUBT or values.max() > 1 + _BEYOND_DOUBT)


def _append_activation(
    part: ModelProto, index: int, tensor: TensorSpec, settings: Settings
) -> None:
    is_vector = 1 < tensor.source_shape[1] == math.prod(tensor.source_shape)
    if is_vector and not settings.config.sigmoid:
        editing.append_softmax(part, index)
        added = "a softmax (set `sigmoid` for a sigmoid)"
    else:
        editing.append_sigmoid(part, index)
        added = "a sigmoid"
    settings.assumed[f"emulated {tensor.name}"] = (
        f"the build adds {added}, since it holds 0..1 where the network gives logits"
    )


def input_shapes(model: ModelProto, wanted: list[Shape], path: Path) -> list[Shape]:
    declared = [declared_shape(value) for value in model.graph.input]
    shapes = [settle_shape(*pair) for pair in zip(declared, wanted, strict=False)]
    if len(declared) != len(wanted) or None in shapes:
        raise ModelError(
            f"{path} takes {declared}, but the build takes {wanted}. Give the ONNX file that was "
            "compiled, or export one at the build's size."
        )
    return [shape for shape in shapes if shape]


def settle_shape(declared: OpenShape, wanted: Shape) -> Shape | None:
    """`declared` with its open axes filled in from `wanted`, in either layout."""
    closed = tuple(size or 1 for size in declared)
    if None not in declared[1:]:
        return closed if _rearrangement(wanted, closed) else None
    batch, rest = wanted[:1], wanted[1:]
    for shape in (wanted, batch + rest[1:] + rest[:1], batch + rest[-1:] + rest[:-1]):
        if len(shape) == len(declared) and all(
            size in (None, actual) for size, actual in zip(declared, shape, strict=True)
        ):
            return shape
    return None


def _rearrangement(source: Shape, target: Shape) -> Rearrangement | None:
    """How `source` becomes `target`, if they differ only in layout and in axes of size 1."""
    before, after = squeezed(source), squeezed(target)
    if before == after:
        return Rearrangement(source, 1, target)
    if before[1:] + before[:1] == after:
        return Rearrangement(source, before[0], target)
    if before[-1:] + before[:-1] == after:
        return Rearrangement(source, math.prod(before[:-1]), target)
    return None


def _to_build(shape: Shape, tensor: TensorSpec) -> Rearrangement | None:
    """How `shape` becomes the tensor's. A transpose is allowed only between its CHW and HWC."""
    change = _rearrangement(shape, tensor.source_shape)
    if change is None or change.rows == 1:
        return change
    if tensor.grid is None:
        return None
    height, width, channels = tensor.grid
    layouts = squeezed((height, width, channels)), squeezed((channels, height, width))
    return change if squeezed(shape) in layouts else None


def _input_changes(
    network: Network, starts: list[str], spec: ModelSpec, path: Path
) -> list[Rearrangement]:
    shapes = [network.shapes.get(name) or network.input_shapes.get(name, ()) for name in starts]
    changes = [_to_build(*pair) for pair in zip(shapes, spec.fed_inputs, strict=False)]
    if len(starts) != len(spec.fed_inputs) or None in changes:
        raise ModelError(
            f"The device part of {path} takes the float tensors {shapes}, but the build takes "
            f"{[t.source_shape for t in spec.fed_inputs]}. Give the ONNX file that was compiled."
        )
    return [change.inverse for change in changes if change]


def _preprocessed(network: Network, graph: Graph, path: Path) -> list[str]:
    """The network's tensors that equal the outputs of the build's preprocess graph."""
    random = np.random.default_rng(0)
    probes = [random.random(port.fixed_shape, np.float32) for port in graph.inputs]
    given: dict[str, Array] = {}
    for name, probe in zip(network.inputs, probes, strict=True):
        change = _rearrangement(probe.shape, network.shapes.get(name, probe.shape))
        given[name] = change.apply(probe) if change else probe
    early = network.shapes.keys() - network.downstream(heads.learned_tensors(network))
    values = network.evaluate(given, network.in_order(early))
    starts = []
    for expected in graph.run(probes):
        equal = [
            name
            for name, found in values.items()
            if found.shape == expected.shape and np.allclose(found, expected, 1e-3, 1e-3)
        ]
        if not equal:
            raise ModelError(
                f"No tensor before the first layer of {path} equals the {expected.shape} that "
                f"{graph.name} gives; it has {sorted({v.shape for v in values.values()})}. "
                "Give the ONNX file that was compiled."
            )
        starts.append(equal[-1])
    return starts


def fitting_cuts(network: Network, spec: ModelSpec, path: Path) -> tuple[list[str], list[Cut]]:
    """The tail's first tensors, and each way to cut at or behind them into the build's shapes."""
    usual = heads.find_heads(network)
    for first in (usual, heads.last_learned(network), heads.find_features(network)):
        tail = network.downstream(first) & network.upstream(network.outputs, first)
        names = [n for n in network.in_order(tail) if n in first or _is_distinct(network, n)]
        options = [list(_taps(network, names, tensor)) for tensor in spec.outputs]
        if not all(options):
            continue
        if math.prod(map(len, options)) > _MAX_ASSIGNMENTS**2:
            raise _too_many(path)
        assignments = list(islice(_assignments(options), _MAX_ASSIGNMENTS + 1))
        if len(assignments) > _MAX_ASSIGNMENTS:
            raise _too_many(path)
        sets = {frozenset(tap.tensor for tap in cut) for cut in assignments}
        whole = {names for names in sets if network.separates(names, network.outputs)}
        if cuts := [cut for cut in assignments if {tap.tensor for tap in cut} in whole]:
            return first, cuts
    raise ModelError(
        f"{path} does not fit the build. Its last layers give "
        f"{[network.shapes.get(name) for name in usual]}, and the build's outputs are "
        f"{[tensor.source_shape for tensor in spec.outputs]}. Give the ONNX file that was "
        "compiled, or one with the same head, class count and input size. A build that was cut "
        "deep inside the network can be matched only in a folder from `edgerun split`."
    )


def _too_many(path: Path) -> ModelError:
    return ModelError(
        f"The tensors of {path} fit the build's outputs in over {_MAX_ASSIGNMENTS:,} ways, too "
        "many to tell apart. Emulate a folder made by `edgerun pack` instead."
    )


def _is_distinct(network: Network, name: str) -> bool:
    """False after a reshape or a sigmoid: a `Tap` of the tensor before it covers those."""
    node = network.producers[name]
    repeats = node.op_type == "Sigmoid" or heads.only_reshapes(network, node)
    return not (repeats and network.sole_consumer(node.input[0]))


def _taps(network: Network, names: list[str], tensor: TensorSpec) -> Iterator[Tap]:
    """The tensors of this output's shape; those in another layout only if there is none."""
    taps = [
        Tap(name, change)
        for name in names
        if name in network.shapes and (change := _to_build(network.shapes[name], tensor))
    ]
    yield from [tap for tap in taps if tap.change.rows == 1] or taps


def _assignments(options: Sequence[list[Tap]], taken: Cut = ()) -> Iterator[Cut]:
    if len(taken) == len(options):
        yield taken
        return
    for tap in options[len(taken)]:
        if all(tap.tensor != other.tensor for other in taken):
            yield from _assignments(options, (*taken, tap))
