"""A model's skeleton: its graph without the values of large tensors, cheap to study at any size.

A large tensor is replaced by a placeholder, which keeps its type and shape and is marked external.
"""

import numpy as np
from onnx import (
    AttributeProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)
from onnx.reference import ReferenceEvaluator

from edgerun.core.limits import check_tensor_size
from edgerun.errors import ModelError
from edgerun.onnx_graph.editing import drop_weight_inputs, to_float32
from edgerun.onnx_graph.folding import Tensors, Types, fold_with
from edgerun.onnx_graph.protos import declared_shape, is_small_and_loaded, static_shape

_ASSUMED_SIDE = 256  # for an open height or width; every usual stride divides it


def make_skeleton(model: ModelProto) -> ModelProto:
    graph = model.graph
    light = helper.make_graph(
        [_strip_node(node) for node in graph.node],
        graph.name,
        graph.input,
        graph.output,
        [_strip_tensor(tensor) for tensor in graph.initializer],
        value_info=graph.value_info,
    )
    skeleton = helper.make_model(
        light,
        opset_imports=model.opset_import,
        functions=model.functions,
        ir_version=model.ir_version,
    )
    drop_weight_inputs(skeleton)
    return skeleton


def fold_skeleton(skeleton: ModelProto) -> ModelProto:
    """A float32 copy with constants folded and every shape declared that can be inferred.

    An open batch is taken as 1, and any other open size of an input as 256.
    """
    model = ModelProto()
    model.CopyFrom(skeleton)
    to_float32(model)
    graph = model.graph
    for value in graph.input:
        _assume_open_sizes(value)
    _check_node_order(model)
    types = fold_with(_evaluate_if_small, model)
    inner = [name for node in graph.node for name in node.output if name]
    declared = [helper.make_value_info(name, types[name]) for name in inner]
    outputs = [helper.make_value_info(value.name, types[value.name]) for value in graph.output]
    for field, values in ((graph.value_info, declared), (graph.output, outputs)):
        del field[:]
        field.extend(values)
    return model


def _strip_tensor(tensor: TensorProto) -> TensorProto:
    if is_small_and_loaded(tensor):
        return tensor
    placeholder = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
    placeholder.data_location = TensorProto.EXTERNAL
    return placeholder


def _strip_node(node: NodeProto) -> NodeProto:
    attributes = [
        AttributeProto(name=a.name, type=a.type, t=_strip_tensor(a.t)) if a.HasField("t") else a
        for a in node.attribute
    ]
    return NodeProto(
        name=node.name,
        op_type=node.op_type,
        domain=node.domain,
        input=node.input,
        output=node.output,
        attribute=attributes,
    )


def _assume_open_sizes(value: ValueInfoProto) -> None:
    if value.type.tensor_type.HasField("shape"):
        sizes = enumerate(declared_shape(value))
        shape = tuple(size or (_ASSUMED_SIDE if axis else 1) for axis, size in sizes)
        check_tensor_size(value.name, shape)
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))


def _check_node_order(model: ModelProto) -> None:
    graph = model.graph
    known = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if missing := [name for name in node.input if name and name not in known]:
            raise ModelError(
                f"The model is not valid ONNX: node {node.name} reads {missing[0]}, which no "
                "earlier node computes. Export it again."
            )
        known.update(node.output)


def _evaluate_if_small(
    model: ModelProto, node: NodeProto, inputs: Tensors, outputs: Types
) -> list[TensorProto] | None:
    """A node's result, or a placeholder if that or an input is large.

    This uses onnx's own evaluator, so that it works for files that onnxruntime cannot load.
    """
    kind = outputs[node.output[0]]
    if len(node.output) > 1 or (shape := static_shape(kind)) is None:
        return None
    result = TensorProto(data_type=kind.tensor_type.elem_type, dims=shape)
    if not all(map(is_small_and_loaded, (result, *inputs.values()))):
        result.data_location = TensorProto.EXTERNAL
        return [result]
    given = [helper.make_empty_tensor_value_info(name) for name in inputs]
    wanted = helper.make_empty_tensor_value_info(node.output[0])
    graph = helper.make_graph([node], "node", given, [wanted])
    try:
        evaluator = ReferenceEvaluator(graph, {o.domain: o.version for o in model.opset_import})
        with np.errstate(all="ignore"):
            (value,) = evaluator.run(None, {n: numpy_helper.to_array(t) for n, t in inputs.items()})
        return [numpy_helper.from_array(np.asarray(value))]
    except Exception:  # onnx's evaluator lacks some old operators: the node stays
        return None
