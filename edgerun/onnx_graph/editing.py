"""Changing a model in place: small edits, and the `Editor` that replaces nodes by others."""

import math
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from edgerun.core.arrays import Array, Shape
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.protos import (
    attribute,
    declared_shape,
    nested_graphs,
    node_label,
    operands,
    stored_tensors,
)

Operand = str | float | Array  # a tensor's name, or the values of a new constant


class Rearrangement(NamedTuple):
    """Channels-first to channels-last or back: reshape to `rows` rows, transpose, reshape."""

    source: Shape
    rows: int  # 1 for a plain reshape
    target: Shape

    def apply(self, values: Array) -> Array:
        return values.reshape(self.rows, -1).T.reshape(self.target)

    @property
    def inverse(self) -> "Rearrangement":
        return Rearrangement(self.target, math.prod(self.source) // self.rows, self.source)


def to_float32(model: ModelProto) -> None:
    """Widen every float16 weight, constant, cast and declaration."""
    for tensor in stored_tensors(model):
        if tensor.data_type != TensorProto.FLOAT16:
            continue
        if tensor.data_location == TensorProto.EXTERNAL:  # a skeleton's placeholder: no values
            tensor.data_type = TensorProto.FLOAT
        else:
            widened = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(widened, tensor.name))
    for graph in nested_graphs(model.graph):
        for cast in (a for node in graph.node if node.op_type == "Cast" for a in node.attribute):
            if (cast.name, cast.i) == ("to", TensorProto.FLOAT16):
                cast.i = TensorProto.FLOAT
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
                value.type.tensor_type.elem_type = TensorProto.FLOAT


def drop_weight_inputs(model: ModelProto) -> None:
    """Leave only the real inputs. Before IR version 4, weights had to be listed as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)


def mend_batch_norms(model: ModelProto) -> int:
    """MXNet writes `spatial = 0` beside one scale a channel, which runs only once it is fused.

    Returns how many nodes had it.
    """
    vectors = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 1}
    flags = [
        attribute
        for node in model.graph.node
        if node.op_type == "BatchNormalization" and vectors.intersection(node.input[1:2])
        for attribute in node.attribute
        if attribute.name == "spatial" and not attribute.i
    ]
    for flag in flags:
        flag.i = 1
    return len(flags)


def state_kernel_shapes(model: ModelProto) -> int:
    """Write out each `kernel_shape`, which ONNX lets an exporter omit and Hailo's parser needs.

    Returns how many convolutions lacked it.
    """
    graph = model.graph
    shapes = {value.name: declared_shape(value) for value in graph.value_info}
    shapes |= {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    stated = 0
    for node in graph.node:
        if node.op_type in ("Conv", "ConvTranspose") and not attribute(node, "kernel_shape"):
            kernel = shapes.get(node.input[1], ())[2:]
            if kernel and None not in kernel:
                set_attribute(node, "kernel_shape", kernel)
                stated += 1
    return stated


def drop_unused_nodes(model: ModelProto) -> None:
    graph = model.graph
    needed = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed.update(operands(graph.node[index]))


def drop_unused_tensors(model: ModelProto) -> None:
    """Remove the weights and shape declarations that nothing refers to."""
    graph = model.graph
    used = {name for node in graph.node for name in (*operands(node), *node.output)}
    used.update(value.name for value in (*graph.input, *graph.output))
    for values in (graph.initializer, graph.value_info):
        for index in reversed(range(len(values))):
            if values[index].name not in used:
                del values[index]


def claim_name(stem: str, taken: set[str]) -> str:
    """`stem`, numbered if it is in `taken`. The result is added to `taken`."""
    names = (f"{stem}_{number}" if number else stem for number in count())
    name = next(name for name in names if name not in taken)
    taken.add(name)
    return name


def set_attribute(node: NodeProto, name: str, value: Any) -> None:
    """A value of `None` removes the attribute."""
    for old in [a for a in node.attribute if a.name == name]:
        node.attribute.remove(old)
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))


def prepend(model: ModelProto, before: ModelProto) -> None:
    """Join two parts of one network. `before` computes the inputs, and may share constants."""
    graph, known = model.graph, {tensor.name for tensor in model.graph.initializer}
    graph.initializer.extend(t for t in before.graph.initializer if t.name not in known)
    nodes = {tuple(node.output): node for node in (*before.graph.node, *graph.node)}
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes.values())
    graph.input.extend(before.graph.input)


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
    """Turn the node that computes `tensor` into an Identity."""
    next(node for node in model.graph.node if tensor in node.output).op_type = "Identity"


def rearrange_input(model: ModelProto, index: int, change: Rearrangement) -> None:
    """Make an input take the shape `change.source`, and rearrange it for the network."""
    value = model.graph.input[index]
    outer = f"{value.name}/device_input"
    nodes = [*_rearranging_nodes(model, change, outer, value.name), *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    value.CopyFrom(helper.make_tensor_value_info(outer, TensorProto.FLOAT, change.source))


def rearrange_output(model: ModelProto, index: int, change: Rearrangement) -> None:
    value = model.graph.output[index]
    outer = f"{value.name}/device_output"
    model.graph.node.extend(_rearranging_nodes(model, change, value.name, outer))
    value.CopyFrom(helper.make_tensor_value_info(outer, TensorProto.FLOAT, change.target))


def _rearranging_nodes(
    model: ModelProto, change: Rearrangement, source: str, target: str
) -> list[NodeProto]:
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


class Editor(Network):
    """Collects replacements. Queries see the old nodes until `commit` changes the model."""

    def __init__(self, model: ModelProto) -> None:
        super().__init__(model)
        self._taken = {*self.inputs, *self.producers, *self._weights, *(n.name for n in self.nodes)}
        self._replacements: dict[int, list[NodeProto]] = {}
        self._new: list[NodeProto] = []
        self._stem = ""

    def replace(self, node: NodeProto) -> None:
        """Start replacing `node`: the following calls of `add` make its new nodes."""
        self._new = self._replacements[id(node)] = []
        self._stem = node_label(node)

    def add(self, kind: str, *inputs: Operand, output: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.store(x) for x in inputs]
        name = self._new_name(kind)
        output = output or self._new_name(f"{kind}_output")
        self._new.append(helper.make_node(kind, names, [output], name, **attributes))
        return output

    def forward(self, node: NodeProto, source: str) -> None:
        """Replace `node` by an Identity of `source`."""
        self.replace(node)
        self.add("Identity", source, output=node.output[0])

    def store(self, values: float | Array) -> str:
        name = self._new_name("constant")
        array = values if isinstance(values, np.ndarray) else np.array(values, np.float32)
        self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def commit(self) -> None:
        """Apply the replacements, and drop the nodes that no output needs any more."""
        if not self._replacements:
            return
        nodes = [new for old in self.nodes for new in self._replacements.get(id(old), [old])]
        del self.model.graph.node[:]
        self.model.graph.node.extend(nodes)
        drop_unused_nodes(self.model)

    def _new_name(self, word: str) -> str:
        return claim_name(f"{self._stem}/{word}", self._taken)


def integers(values: Sequence[int]) -> Array:
    return np.array(values, np.int64)
