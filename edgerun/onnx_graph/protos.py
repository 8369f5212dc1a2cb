"""Small accessors for ONNX's protobuf messages: shapes, attributes, opsets and subgraphs."""

import math
from collections.abc import Iterator
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from edgerun.core.arrays import Shape

OpenShape = tuple[int | None, ...]  # None for a size that the model leaves open

STANDARD_DOMAINS = ("", "ai.onnx")
RANDOM_OPERATORS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
RANDOM_OPERATORS |= {"Bernoulli", "Multinomial"}

_MAX_SMALL_VALUES = 1024  # shapes, axes and scales are far shorter


def declared_shape(value: ValueInfoProto) -> OpenShape:
    """`(None,)` if even the rank is unknown."""
    if not value.type.tensor_type.HasField("shape"):
        return (None,)
    return tuple(d.dim_value if d.dim_value > 0 else None for d in value.type.tensor_type.shape.dim)


def static_shape(kind: TypeProto) -> Shape | None:
    """The shape if every size is known. Unlike in `declared_shape`, 0 is an empty axis."""
    sizes = [d.dim_value if d.HasField("dim_value") else -1 for d in kind.tensor_type.shape.dim]
    is_known = kind.tensor_type.HasField("shape") and min(sizes, default=0) >= 0
    return tuple(sizes) if is_known else None


def is_small(tensor: TensorProto) -> bool:
    """Whether the tensor is short enough to be a shape or a setting rather than a weight."""
    return math.prod(tensor.dims) <= _MAX_SMALL_VALUES


def is_small_and_loaded(tensor: TensorProto) -> bool:
    return is_small(tensor) and tensor.data_location != TensorProto.EXTERNAL


def nested_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph, and the bodies of its branches and loops."""
    yield graph
    for node in graph.node:
        for each in node.attribute:
            if each.HasField("g"):
                yield from nested_graphs(each.g)


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every initializer and tensor attribute, those of subgraphs included."""
    for graph in nested_graphs(model.graph):
        yield from graph.initializer
        yield from (a.t for node in graph.node for a in node.attribute if a.HasField("t"))


def operands(node: NodeProto) -> list[str]:
    """What a node reads, counting what the bodies of its branches and loops read."""
    bodies = [body for a in node.attribute if a.HasField("g") for body in nested_graphs(a.g)]
    inner = [name for body in bodies for child in body.node for name in child.input]
    return [name for name in (*node.input, *inner) if name]


def constant_tensor(node: NodeProto) -> TensorProto | None:
    """The tensor of a Constant node, or None for any other node."""
    if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
        return node.attribute[0].t
    return None


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def node_label(node: NodeProto) -> str:
    """What messages call a node: its name or, if it has none, its first output."""
    return str(node.name or node.output[0])


def opset_of(model: ModelProto) -> int:
    return next((o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS), 1)
