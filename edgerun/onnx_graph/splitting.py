"""Splits a float network into a device graph and a host tail, as a vendor's compiler would."""

from dataclasses import dataclass

from onnx import ModelProto

from edgerun.errors import ModelError
from edgerun.onnx_graph import editing
from edgerun.onnx_graph.heads import find_heads, learned_tensors, movable_sigmoid
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.protos import attribute


@dataclass(frozen=True)
class Split:
    """The tail's inputs are the device's first outputs, in order.

    The device's other outputs are outputs of the model as they are, and come after the tail's.
    """

    device: ModelProto
    tail: ModelProto | None
    sigmoids: tuple[bool, ...]  # for each device output, whether it ends in one


def split_network(network: Network) -> Split:
    heads = find_heads(network)
    if not learned_tensors(network) or any(
        head in network.inputs or head not in network.shapes for head in heads
    ):
        raise ModelError(
            "The network cannot be split: expected learned float layers of fixed shape between "
            "its input and every output. Export the float network, without quantization."
        )
    moved: dict[str, str] = {}  # head -> the output of the Sigmoid that moves up to it
    after_sigmoid = set()  # heads that now are a Sigmoid's output
    for index, head in enumerate(heads):
        if (sigmoid := movable_sigmoid(network, head)) and sigmoid.input[0] == head:
            heads[index] = sigmoid.output[0]
            after_sigmoid.add(sigmoid.output[0])
        elif sigmoid:
            moved[head] = sigmoid.output[0]

    # The model's outputs: those that the tail computes, and those that come from the device.
    computed, passing = list(network.outputs), list[str]()
    while computed and computed[-1] in heads:
        if computed[-1] in network.upstream(computed[:-1], heads):
            break
        passing.insert(0, computed.pop())
    fed = _in_output_order(network, [head for head in heads if head not in passing], computed)

    device = network.extract(network.inputs, fed + passing)
    tail = network.extract(fed, computed) if computed else None
    for index, head in enumerate(fed):
        if tail and head in moved:
            editing.append_sigmoid(device, index)
            editing.bypass(tail, moved[head])
    return Split(device, tail, tuple(h in moved or h in after_sigmoid for h in fed + passing))


def first_border(network: Network) -> tuple[int, int, int, int]:
    """The padding of the Conv that reads the input: top, left, bottom and right."""
    node = network.sole_consumer(network.inputs[0])
    while node and node.op_type in ("Cast", "Identity", "Transpose"):
        node = network.sole_consumer(node.output[0])
    pads = attribute(node, "pads", []) if node and node.op_type == "Conv" else []
    return (pads[0], pads[1], pads[2], pads[3]) if len(pads) == 4 else (0, 0, 0, 0)


def _in_output_order(network: Network, heads: list[str], outputs: list[str]) -> list[str]:
    """`heads` in the order of the first output that each feeds."""
    sources = [network.upstream([output], heads) for output in outputs]
    return sorted(heads, key=lambda head: [head in names for names in sources].index(True))
