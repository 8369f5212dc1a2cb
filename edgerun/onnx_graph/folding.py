"""Constant folding, with shape inference node by node so that one pass is enough.

onnx's own inference loses track in shape arithmetic. onnxslim needs the weights and a round over
the whole model for each shape that depends on another, and lets onnxruntime print warnings.
"""

from collections.abc import Callable, Collection

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from edgerun.errors import ModelError
from edgerun.onnx_graph.protos import (
    RANDOM_OPERATORS,
    attribute,
    constant_tensor,
    is_small_and_loaded,
    operands,
    static_shape,
)
from edgerun.onnx_graph.session import Graph

Tensors = dict[str, TensorProto]
Types = dict[str, TypeProto]
# Computes a node from its constant inputs and its outputs' types. None leaves it in the graph.
Evaluator = Callable[[ModelProto, NodeProto, Tensors, Types], list[TensorProto] | None]

_NEVER_FOLDED = {*RANDOM_OPERATORS, "If", "Loop", "Scan"}


def fold_constants(model: ModelProto) -> None:
    """Replace by initializers, in place, the nodes that depend only on weights and shapes."""
    fold_with(_run_in_onnxruntime, model, keep={value.name for value in model.graph.output})


def fold_with(evaluate: Evaluator, model: ModelProto, keep: Collection[str] = ()) -> Types:
    """Fold in place all but the tensors in `keep`, and return every tensor's type."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    types = {value.name: value.type for value in (*graph.value_info, *graph.output)}
    types |= {name: _type_of(tensor) for name, tensor in constants.items()}
    types |= {value.name: value.type for value in graph.input}
    nodes = []
    for node in graph.node:
        types |= {name: TypeProto() for name in node.output if name not in types}
        types |= _infer_types(model, node, types, constants)
        is_kept = any(name in keep for name in node.output)
        results = None if is_kept else _constant_outputs(evaluate, model, node, types, constants)
        if results is None:
            nodes.append(node)
            continue
        for name, result in zip(node.output, results, strict=True):
            tensor = constants[name] = graph.initializer.add()
            tensor.CopyFrom(result)
            tensor.name, types[name] = name, _type_of(result)
    del graph.node[:]
    graph.node.extend(nodes)
    declared = [value for value in graph.value_info if value.name not in constants]
    del graph.value_info[:]
    graph.value_info.extend(declared)
    return types


def _infer_types(model: ModelProto, node: NodeProto, types: Types, constants: Tensors) -> Types:
    """The types of a node's outputs, where onnx can tell."""
    given = {name: types[name] for name in operands(node) if name in types}
    values = {x: constants[x] for x in given if x in constants if is_small_and_loaded(constants[x])}
    try:
        opset = {entry.domain: entry.version for entry in model.opset_import}[node.domain]
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        return onnx.shape_inference.infer_node_outputs(
            schema, node, given | {"": TypeProto()}, values, opset_imports=list(model.opset_import)
        )
    except Exception:  # an operator that onnx does not know, or one after it: shapes stay open
        return {}


def _constant_outputs(
    evaluate: Evaluator, model: ModelProto, node: NodeProto, types: Types, constants: Tensors
) -> list[TensorProto] | None:
    """A node's outputs, if they are the same for every input of the model."""
    if (tensor := constant_tensor(node)) is not None:
        return [tensor]
    names = [name for name in node.input if name]
    if node.op_type == "Shape" and not node.domain:
        if (shape := static_shape(types.get(names[0], TypeProto()))) is None:
            return None
        sizes = shape[attribute(node, "start") : attribute(node, "end")]
        return [numpy_helper.from_array(np.array(sizes, np.int64))]
    if node.op_type in _NEVER_FOLDED or not all(name in constants for name in names):
        return None
    inputs = {name: constants[name] for name in names}
    return evaluate(model, node, inputs, {name: types[name] for name in node.output})


def _run_in_onnxruntime(
    model: ModelProto, node: NodeProto, inputs: Tensors, outputs: Types
) -> list[TensorProto] | None:
    # Dropout may be random, and quantized weights should stay quantized.
    if node.op_type.startswith(("Dropout", "Dequant")):
        return None
    elements = {kind.tensor_type.elem_type for kind in outputs.values()}
    if elements & {TensorProto.UNDEFINED, TensorProto.DOUBLE}:  # Graph rounds doubles to float32
        return None
    declared = [helper.make_value_info(name, kind) for name, kind in outputs.items()]
    graph = helper.make_graph([node], "constant", [], declared, list(inputs.values()))
    part = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    try:
        results = Graph(part.SerializeToString(), optimize=False).run([])
    except ModelError:
        return None
    return [numpy_helper.from_array(result) for result in results]


def _type_of(tensor: TensorProto) -> TypeProto:
    return helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
