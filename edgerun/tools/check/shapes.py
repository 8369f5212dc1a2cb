"""Shapes and small constants worked out without weights and without onnxruntime."""

import numpy as np
import onnx
import onnx.inliner
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from edgerun.core.arrays import Shape
from edgerun.core.limits import check_tensor_size
from edgerun.errors import ModelError
from edgerun.onnx_graph.files import declared_shape, to_float32
from edgerun.onnx_graph.network import operands
from edgerun.tools.check.reading import has_values, tensors

RANDOM = ("Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_OPEN_SIDE = 256  # stands in for an open height or width; every usual stride divides it


def settle(written: ModelProto) -> ModelProto:
    """One pass of shape inference and folding, node by node.

    onnx's own pass loses track in shape arithmetic, and onnxslim's needs the weights.
    """
    model = ModelProto()
    model.CopyFrom(written)
    for tensor in tensors(model):
        if tensor.data_type == TensorProto.FLOAT16 and not has_values(tensor):
            tensor.data_type = TensorProto.FLOAT
    to_float32(model)
    graph = model.graph
    declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    types = {name: _type_of(tensor) for name, tensor in constants.items()}
    types |= {value.name: _closed(value) for value in graph.input}
    nodes = []
    for node in graph.node:
        if missing := [name for name in node.input if name and name not in types]:
            raise ModelError(
                f"The model is not valid ONNX: node {node.name} reads {missing[0]}, which no "
                "earlier node computes. Export it again."
            )
        inferred = _infer(model, node, types, constants)
        for name in node.output:
            types[name] = inferred.get(name) or declared.get(name) or TypeProto()
        if (value := _fold(model, node, types, constants)) is None:
            nodes.append(node)
        else:
            value.name = node.output[0]
            constants[value.name], types[value.name] = value, _type_of(value)
    inputs, outputs, inner = (
        [helper.make_value_info(name, types.get(name, TypeProto())) for name in names]
        for names in (
            [value.name for value in graph.input],
            [value.name for value in graph.output],
            [name for node in nodes for name in node.output if name],
        )
    )
    settled = helper.make_graph(
        nodes, graph.name, inputs, outputs, list(constants.values()), value_info=inner
    )
    return helper.make_model(settled, opset_imports=model.opset_import)


def _infer(
    model: ModelProto, node: NodeProto, types: dict[str, TypeProto], known: dict[str, TensorProto]
) -> dict[str, TypeProto]:
    given = {name: types[name] for name in operands(node) if name in types}
    values = {name: known[name] for name in given if name in known and has_values(known[name])}
    try:
        version = {o.domain: o.version for o in model.opset_import}[node.domain]
        schema = onnx.defs.get_schema(node.op_type, version, node.domain)
        return onnx.shape_inference.infer_node_outputs(
            schema, node, given | {"": TypeProto()}, values, opset_imports=list(model.opset_import)
        )
    except Exception:  # an operator that onnx does not know, or one behind it: shapes stay open
        return {}


def _fold(
    model: ModelProto, node: NodeProto, types: dict[str, TypeProto], known: dict[str, TensorProto]
) -> TensorProto | None:
    """The node's result, if that does not depend on the values of an input."""
    names = [name for name in node.input if name]
    if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
        return node.attribute[0].t
    shape = fixed_shape(types[node.output[0]])
    if shape is None or len(node.output) > 1 or node.op_type in (*RANDOM, "If", "Loop", "Scan"):
        return None
    if node.op_type == "Shape" and (sizes := fixed_shape(types[names[0]])) is not None:
        limits = {attribute.name: attribute.i for attribute in node.attribute}
        part = sizes[limits.get("start") : limits.get("end")]
        return numpy_helper.from_array(np.array(part, np.int64))
    if not all(name in known for name in names):
        return None
    result = TensorProto(data_type=types[node.output[0]].tensor_type.elem_type, dims=shape)
    if has_values(result) and all(has_values(known[name]) for name in names):
        return _evaluate(model, node, {name: known[name] for name in names})
    result.data_location = TensorProto.EXTERNAL
    return result


def _evaluate(
    model: ModelProto, node: NodeProto, given: dict[str, TensorProto]
) -> TensorProto | None:
    inputs = [helper.make_empty_tensor_value_info(name) for name in given]
    output = helper.make_empty_tensor_value_info(node.output[0])
    graph = helper.make_graph([node], "node", inputs, [output])
    try:
        evaluator = ReferenceEvaluator(graph, {o.domain: o.version for o in model.opset_import})
        with np.errstate(all="ignore"):
            (value,) = evaluator.run(None, {n: numpy_helper.to_array(t) for n, t in given.items()})
        return numpy_helper.from_array(np.asarray(value))
    except Exception:  # onnx's evaluator lacks some old operators: the node stays
        return None


def _closed(value: onnx.ValueInfoProto) -> TypeProto:
    if not value.type.tensor_type.HasField("shape"):
        return value.type
    sizes = declared_shape(value)
    shape = [size or (_OPEN_SIDE if axis else 1) for axis, size in enumerate(sizes)]
    check_tensor_size(value.name, tuple(shape))
    return helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape)


def _type_of(tensor: TensorProto) -> TypeProto:
    return helper.make_tensor_type_proto(tensor.data_type, tensor.dims)


def fixed_shape(kind: TypeProto) -> Shape | None:
    shape = kind.tensor_type.shape
    if not kind.tensor_type.HasField("shape") or not all(
        d.HasField("dim_value") for d in shape.dim
    ):
        return None
    return tuple(d.dim_value for d in shape.dim)
