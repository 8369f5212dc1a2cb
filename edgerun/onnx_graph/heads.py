"""Finds a network's heads: the tensors where its learned layers end.

The nodes after them, which have no trained weights, are the tail. Only structure is used, no names.
"""

import numpy as np
from onnx import NodeProto

from edgerun.onnx_graph.network import Network, squeezed
from edgerun.onnx_graph.protos import operands

_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_POOLS = {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"}
_ACTIVATIONS = {"Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu", "Tanh"}
_RESHAPES = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


def learned_tensors(network: Network) -> list[str]:
    """The outputs of the layers with trained weights."""
    used = network.upstream(network.outputs) & network.variables
    return [n.output[0] for n in network.nodes if n.output[0] in used and _is_learned(network, n)]


def last_learned(network: Network) -> list[str]:
    """The tensors that the weightless tail starts from."""
    return network.frontier(_body(network, learned_tensors(network)))


def find_heads(network: Network) -> list[str]:
    """`last_learned`, moved past the bias, activation and pooling that an accelerator keeps."""
    return _ends_of(network, learned_tensors(network))


def find_features(network: Network) -> list[str]:
    """`find_heads` without the dense layers on one vector, which may be left to the host."""
    maps = [name for name in learned_tensors(network) if len(network.shapes.get(name, ())) != 2]
    return _ends_of(network, maps)


def movable_sigmoid(network: Network, head: str) -> NodeProto | None:
    """The Sigmoid that a compiler keeps on the device, if there is one.

    It follows `head` directly, or after the reshape to five axes that YOLOv5's anchors need.
    """
    tensor, has_anchors = head, False
    while node := network.sole_consumer(tensor):
        if node.op_type == "Sigmoid":
            return node if tensor == head or has_anchors else None
        if node.op_type not in _RESHAPES | {"Transpose"}:
            break
        tensor = node.output[0]
        has_anchors |= len(network.shapes.get(tensor, ())) == 5
    return None


def only_reshapes(network: Network, node: NodeProto) -> bool:
    """Whether the node does no more than add or drop axes of size 1."""
    if node.op_type not in _RESHAPES:
        return False
    before, after = network.shapes.get(node.input[0]), network.shapes.get(node.output[0])
    return before is not None and after is not None and squeezed(before) == squeezed(after)


def _body(network: Network, layers: list[str]) -> set[str]:
    """The tensors from the inputs up to these layers."""
    return network.upstream([*layers, *network.inputs]) & network.variables


def _ends_of(network: Network, layers: list[str]) -> list[str]:
    body = _body(network, layers)
    for node in network.nodes:
        read = network.variables.intersection(operands(node))
        if read and read <= body and _finishes_layer(network, node):
            body.update(node.output)
    return network.frontier(body)


def _is_learned(network: Network, node: NodeProto) -> bool:
    if node.op_type not in _WEIGHTED:
        return False
    weights = [name for name in node.input[:2] if name not in network.variables]
    return bool(weights) and not _counts_bins(network, weights[0])


def _counts_bins(network: Network, name: str) -> bool:
    """YOLOv8 takes the expectation over its distance bins with the fixed weights 0, 1, 2..."""
    weights = network.constant(name)
    if weights is None or len(squeezed(weights.shape)) != 1:
        return False
    return np.array_equal(weights.ravel(), np.arange(weights.size))


def _finishes_layer(network: Network, node: NodeProto) -> bool:
    """Whether a compiler counts the node as part of the layer before it."""
    if node.op_type in _POOLS | _ACTIVATIONS | {"BatchNormalization"}:
        return True
    if node.op_type == "Sigmoid":  # only as the first half of SiLU
        product = network.sole_consumer(node.output[0])
        return product is not None and product.op_type == "Mul" and node.input[0] in product.input
    if node.op_type in ("Add", "Mul") and network.variables.issuperset(node.input):
        return True  # a shortcut or a gate
    if node.op_type == "Add":  # a dense layer's bias
        sources = [network.producers.get(name) for name in node.input]
        return any(source and source.op_type == "MatMul" for source in sources)
    return only_reshapes(network, node) and node.output[0] in network.outputs
