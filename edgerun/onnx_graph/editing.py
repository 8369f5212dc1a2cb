"""Small changes, in place, at the ends of an extracted part."""

import math
from typing import NamedTuple

from onnx import ModelProto, NodeProto, TensorProto, helper

from edgerun.core.arrays import Array, Shape


class Rearrangement(NamedTuple):
    """A move of the channels to the other end, which is the transpose of a matrix of `rows`."""

    source: Shape
    rows: int  # 1 for a plain reshape
    target: Shape

    def apply(self, values: Array) -> Array:
        return values.reshape(self.rows, -1).T.reshape(self.target)

    @property
    def inverse(self) -> "Rearrangement":
        return Rearrangement(self.target, math.prod(self.source) // self.rows, self.source)


def append_sigmoid(model: ModelProto, index: int) -> None:
    output = model.graph.output[index]
    model.graph.node.append(helper.make_node("Sigmoid", [output.name], [f"{output.name}/sigmoid"]))
    output.name += "/sigmoid"


def append_softmax(model: ModelProto, index: int) -> None:
    output = model.graph.output[index]
    result = f"{output.name}/softmax"
    model.graph.node.append(helper.make_node("Softmax", [output.name], [result], axis=1))
    output.name = result


def bypass(model: ModelProto, tensor: str) -> None:
    """Let the node that computes `tensor` hand on its input unchanged."""
    next(node for node in model.graph.node if tensor in node.output).op_type = "Identity"


def rearrange_input(model: ModelProto, index: int, change: Rearrangement) -> None:
    """Apply `change` to what an input is given."""
    value = model.graph.input[index]
    outer = f"{value.name}/device_input"
    nodes = [*_nodes(model, change, outer, value.name), *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    value.CopyFrom(helper.make_tensor_value_info(outer, TensorProto.FLOAT, change.source))


def rearrange_output(model: ModelProto, index: int, change: Rearrangement) -> None:
    value = model.graph.output[index]
    outer = f"{value.name}/device_output"
    model.graph.node.extend(_nodes(model, change, value.name, outer))
    value.CopyFrom(helper.make_tensor_value_info(outer, TensorProto.FLOAT, change.target))


def _nodes(model: ModelProto, change: Rearrangement, source: str, target: str) -> list[NodeProto]:
    first, last, flat, turned = (f"{target}/{n}" for n in ("first", "last", "flat", "turned"))
    for name, shape in ((first, (change.rows, -1)), (last, change.target)):
        model.graph.initializer.append(
            helper.make_tensor(name, TensorProto.INT64, [len(shape)], shape)
        )
    return [
        helper.make_node("Reshape", [source, first], [flat]),
        helper.make_node("Transpose", [flat], [turned], perm=(1, 0)),
        helper.make_node("Reshape", [turned, last], [target]),
    ]
