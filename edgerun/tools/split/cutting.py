"""Chooses where `split` cuts: at named nodes, or at the heads and around the known refusals."""

import difflib
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnx import ModelProto, NodeProto

from edgerun.errors import InputError, ModelError
from edgerun.onnx_graph.heads import find_heads, learned_tensors, movable_sigmoid
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.protos import attribute, declared_shape, operands

MAX_HOST_SHARE = 0.1  # the largest share of the MACs that refusals may move to each host graph


@dataclass(frozen=True)
class Parts:
    before: ModelProto | None
    device: Network
    after: ModelProto | None


def place_cut(
    network: Network, refused: Collection[str], start: Sequence[str], end: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The device's inputs and outputs.

    `refused` holds the outputs of refused nodes. Those far from an end stay on the device.
    """
    ends = _ends_at(network, end) if end else _heads(network)
    starts = _starts_at(network, start) if start else network.inputs
    inside = network.upstream(ends, starts).difference(starts)
    casts = [n for x in starts if x not in network.shapes for n in network.consumers[x]]
    barred = inside.intersection([*refused, *(node.output[0] for node in casts)])
    early, late = _move_to_host(network, barred, may_precede=not start, may_follow=not end)
    if late:
        kept = (network.upstream(ends) & network.variables) - late
        ends = _heads(Network(network.extract(network.inputs, network.frontier(kept))))
    if early:
        starts = _device_inputs(network, early, ends)
    return starts, ends


def cut(network: Network, starts: list[str], ends: list[str]) -> Parts:
    _check_cut(network, starts, ends)
    return Parts(
        None if starts == network.inputs else network.extract(network.inputs, starts),
        Network(network.extract(starts, ends)),
        None if ends == network.outputs else network.extract(ends, network.outputs),
    )


def count_macs(network: Network) -> dict[str, int]:
    """The multiply-accumulates of each convolution and matrix product, by its output."""
    graph = network.model.graph
    shapes = {v.name: declared_shape(v) for v in (*graph.input, *graph.value_info, *graph.output)}
    shapes |= {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}

    def size(name: str, axes: slice = slice(None)) -> int:
        return math.prod(side or 1 for side in shapes.get(name, ())[axes])

    def macs(node: NodeProto) -> int:
        first, second, result = *node.input[:2], node.output[0]
        if node.op_type == "MatMul":
            return size(result) * size(first, slice(-1, None))
        if node.op_type == "Gemm":
            return size(first) * size(result, slice(1, None))
        return size(result if node.op_type == "Conv" else first) * size(second, slice(1, None))

    return {
        node.output[0]: macs(node)
        for node in network.nodes
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
        and node.output[0] in network.variables
    }


def is_channels_last(network: Network, name: str) -> bool:
    """Whether a tensor is channels-last, judged by the nearest earlier node that sets a layout."""
    while node := network.producers.get(name):
        if node.op_type in ("Conv", "ConvTranspose") or node.op_type.endswith("Pool"):
            return False
        if node.op_type in ("MatMul", "Gemm", "LayerNormalization"):
            return True
        perm = attribute(node, "perm", ())
        if len(perm) in (3, 4) and (perm[-1] == 1 or perm[1] == len(perm) - 1):
            swaps = len(perm) == 3 and is_channels_last(network, node.input[0])
            return perm[-1] == 1 and not swaps
        name = next(operand for operand in operands(node) if operand in network.variables)
    shape = network.shapes.get(name, ())
    return len(shape) < 4 or (shape[-1] in (1, 3, 4) and shape[1] not in (1, 3, 4))


def _heads(network: Network) -> list[str]:
    """The last learned layers, each with the Sigmoid that directly follows it."""
    heads = find_heads(network)
    if not learned_tensors(network) or not set(heads).isdisjoint(network.inputs):
        return network.outputs
    for index, head in enumerate(heads):
        if (sigmoid := movable_sigmoid(network, head)) and sigmoid.input[0] == head:
            heads[index] = sigmoid.output[0]
    return network.outputs if set(heads) == set(network.outputs) else heads


def _move_to_host(
    network: Network, refused: Collection[str], *, may_precede: bool, may_follow: bool
) -> tuple[set[str], set[str]]:
    """The tensors to compute before and after the device, to keep `refused` off it."""
    macs = count_macs(network)
    budget = MAX_HOST_SHARE * sum(macs.values())

    def cost(names: set[str]) -> float:
        return sum(count for name, count in macs.items() if name in names)

    early, late = set[str](), set[str]()
    for name in network.in_order(refused):
        if name in late or name in early:
            continue
        results = network.producers[name].output
        before = early | (network.upstream(results) & network.variables)
        after = late | network.downstream(results)
        costs = cost(before) if may_precede else math.inf, cost(after) if may_follow else math.inf
        if costs[0] <= min(costs[1], budget):
            early = before
        elif costs[1] <= budget:
            late = after
    return early, late


def _device_inputs(network: Network, early: set[str], ends: Sequence[str]) -> list[str]:
    """The device's inputs. Weightless nodes move to the host if that leaves fewer inputs."""
    host, macs = early | set(network.inputs), count_macs(network)

    best = network.frontier(host, ends)
    for node in network.nodes:
        read = network.variables.intersection(operands(node))
        if len(best) > 1 and read and read <= host and node.output[0] not in (*macs, *ends):
            host.update(node.output)
            best = min(best, network.frontier(host, ends), key=len)
    return best


def _starts_at(network: Network, names: Sequence[str]) -> list[str]:
    read = {name for node in _find(network, names, "--start") for name in operands(node)}
    return network.in_order(read & network.variables)


def _ends_at(network: Network, names: Sequence[str]) -> list[str]:
    made = {name for node in _find(network, names, "--end") for name in node.output}
    if made == set(network.outputs):
        return network.outputs
    return network.in_order(made & network.upstream(network.outputs))


def _find(network: Network, names: Sequence[str], flag: str) -> list[NodeProto]:
    nodes = {n.name: n for n in network.nodes if not network.variables.isdisjoint(n.output)}
    for name in names:
        if name in nodes:
            continue
        owners = [network.producers[name]] if name in network.producers else []
        owners = network.consumers[name] if name in network.inputs else owners
        near = [node.name for node in owners] or difflib.get_close_matches(name, nodes, 5, 0.3)
        raise InputError(
            f"{flag}: the network computes no node {name!r}"
            f"{', which is the name of a tensor' if owners else ''}. "
            f"The nearest are {', '.join(map(repr, near or list(nodes)[-5:]))}."
        )
    return [nodes[name] for name in names]


def _check_cut(network: Network, starts: Sequence[str], ends: Sequence[str]) -> None:
    def makers(names: Collection[str]) -> str:
        found = (network.producers[n].name if n in network.producers else n for n in names)
        return ", ".join(map(repr, found))

    host = network.upstream(starts) & network.variables
    if not ends or not host.isdisjoint(ends):
        raise ModelError(
            "Nothing lies between the start and the end. If you named nodes, those of --start must "
            "come before those of --end. If not, a branch passes the chip by, such as a shortcut "
            "from the input to an operator that has to run on the host; export the model without "
            "that last step, and do it in the application."
        )
    if not network.separates(starts, ends) or not network.upstream(ends, starts).issuperset(starts):
        raise ModelError(
            f"The end nodes are not computed from {makers(starts)} alone. Name with --start the "
            "first node of every branch that leads to them, and no other."
        )
    if not network.separates(ends, network.outputs):
        covered = network.upstream(ends)
        missing = [name for name in _heads(network) if name not in network.downstream(ends)]
        branches = missing or network.in_order(network.upstream(network.outputs, covered) & covered)
        raise ModelError(
            f"The outputs also need {makers([n for n in branches if n not in ends][:12])}, and the "
            "host graph after the chip gets only what the end nodes give. Name with --end a node "
            "on every branch."
        )
    for name in (*starts, *ends):
        if name not in network.shapes and name in network.inputs:
            raise ModelError(
                f"The input {name!r} is not a float tensor. Export the model with a float input; "
                "the compiler quantizes it."
            )
        if network.shapes.get(name, ())[:1] != (1,):
            raise ModelError(
                f"The cut lies at {makers([name])}, of shape {network.shapes.get(name, '?')}; "
                "expected floats of a fixed shape with a batch of 1. Export the model for one "
                "frame, or choose other nodes with --start and --end."
            )
