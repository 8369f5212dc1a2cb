"""An ONNX file brought into one plain form: float32, fixed shapes, no local functions."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from edgerun.core.arrays import Array, Shape
from edgerun.core.limits import check_tensor_size
from edgerun.errors import ModelError
from edgerun.onnx_graph.session import Graph

OpenShape = tuple[int | None, ...]

# Beginnings of names: operators that are random, have bodies, or keep weights quantized.
_NEVER_FOLDED = ("Bernoulli", "Dropout", "Multinomial", "Random", "If", "Loop", "Scan", "Dequant")


def read_model(path: Path) -> ModelProto:
    """The file as it is stored, unchecked and without its external weights."""
    if not path.is_file():
        raise ModelError(f"{path} is not a file. Give the float network as an ONNX file.")
    with _as_invalid_file(path):
        return onnx.load(path, format="protobuf", load_external_data=False)


def weight_files(model: ModelProto, path: Path) -> list[Path]:
    """The files beside `path` that hold the external weights of `read_model(path)`."""
    locations = {
        entry.value
        for graph in nested_graphs(model.graph)
        for tensor in (*graph.initializer, *(a.t for node in graph.node for a in node.attribute))
        for entry in tensor.external_data
        if entry.key == "location"
    }
    files = [path.parent / location for location in sorted(locations)]
    if missing := [file for file in files if not file.is_file()]:
        raise ModelError(
            f"{path} is not a whole ONNX file: its external weights are in {missing[0]}, which "
            "is missing. Copy that file from where the model was exported."
        )
    return files


def load_model(path: Path) -> ModelProto:
    """The file's network in float32. Its graph's inputs are the real ones, without weights."""
    model = read_model(path)
    weight_files(model, path)
    with _as_invalid_file(path):
        onnx.load_external_data_for_model(model, str(path.parent))
        onnx.checker.check_model(model)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # before 4, weights had to be inputs
    to_float32(model)
    return model


def to_float32(model: ModelProto) -> None:
    """Widen every float16 weight, constant, cast and declaration, in place."""
    for graph in nested_graphs(model.graph):
        attributes = [(node, attribute) for node in graph.node for attribute in node.attribute]
        for tensor in (*graph.initializer, *(attribute.t for _, attribute in attributes)):
            if tensor.data_type == TensorProto.FLOAT16:
                widened = numpy_helper.to_array(tensor).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(widened, tensor.name))
        for node, attribute in attributes:
            if (node.op_type, attribute.name, attribute.i) == ("Cast", "to", TensorProto.FLOAT16):
                attribute.i = TensorProto.FLOAT
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
                value.type.tensor_type.elem_type = TensorProto.FLOAT


def fix_shapes(model: ModelProto, input_shapes: Sequence[Shape]) -> ModelProto:
    """A copy for inputs of these shapes, with shape arithmetic folded and every shape declared."""
    fixed = ModelProto()
    fixed.CopyFrom(model)
    for value, shape in zip(fixed.graph.input, input_shapes, strict=True):
        check_tensor_size(value.name, shape)
        element = value.type.tensor_type.elem_type
        value.type.CopyFrom(helper.make_tensor_type_proto(element, shape))
    del fixed.graph.value_info[:]
    for value in fixed.graph.output:
        for dimension in value.type.tensor_type.shape.dim:
            dimension.Clear()
    try:
        return _fold(onnx.shape_inference.infer_shapes(fixed, strict_mode=True))
    except ImportError:
        raise
    except Exception as error:  # onnxslim passes on whatever onnx and onnxruntime raise
        raise ModelError(
            f"The network does not work on inputs of {list(input_shapes)}; export it at that "
            f"size. Shape inference said: {error}"
        ) from error


def fold_constants(model: ModelProto) -> None:
    """Turn into weights, in place, what follows from weights and shapes alone.

    Shapes are inferred along the way, so one pass does it. onnxslim needs a round over the whole
    model for each shape that waits for another, and lets onnxruntime print warnings.
    """
    graph = model.graph
    values = {tensor.name: tensor for tensor in graph.initializer}
    types = {name: helper.make_tensor_type_proto(t.data_type, t.dims) for name, t in values.items()}
    types |= {value.name: value.type for value in (*graph.value_info, *graph.input)}
    outputs, kept = {value.name for value in graph.output}, []
    for node in graph.node:
        types |= _infer(model, node, types, values)
        results = _evaluate(model, node, types, values) if outputs.isdisjoint(node.output) else None
        if results is None:
            kept.append(node)
            continue
        for name, result in zip(node.output, results, strict=True):
            tensor = values[name] = numpy_helper.from_array(result, name)
            types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            graph.initializer.append(tensor)
    del graph.node[:]
    graph.node.extend(kept)
    declared = [value for value in graph.value_info if value.name not in values]
    del graph.value_info[:]
    graph.value_info.extend(declared)


def declared_shape(value: ValueInfoProto) -> OpenShape:
    if not value.type.tensor_type.HasField("shape"):
        return (None,)
    return tuple(d.dim_value if d.dim_value > 0 else None for d in value.type.tensor_type.shape.dim)


def nested_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph, and the bodies of its branches and loops."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nested_graphs(attribute.g)


def quiet_surgeon() -> AbstractContextManager[None]:
    """onnxslim's graph editor prints its warnings, except within this."""
    from onnxslim.third_party.onnx_graphsurgeon.logger import G_LOGGER

    quiet: AbstractContextManager[None] = G_LOGGER.suppress()
    return quiet


@contextmanager
def _as_invalid_file(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # protobuf's, the checker's and the system's share no other base
        raise ModelError(
            f"{path} is not a whole, valid ONNX file; export or copy it again. onnx said: {error}"
        ) from error


def _fold(model: ModelProto) -> ModelProto:
    """onnxslim inlines the branches that folding decides, which may let another round fold more."""
    while unsettled := _unsettled(model):
        # Not onnxslim.slim, which configures the logging of the whole process.
        from onnxslim.third_party import onnx_graphsurgeon as surgeon

        fold_constants(model)
        with quiet_surgeon():
            graph = surgeon.import_onnx(model).toposort().fold_constants().cleanup().toposort()
            folded = surgeon.export_onnx(graph)
        folded.ir_version = model.ir_version
        model = onnx.shape_inference.infer_shapes(folded, strict_mode=True)
        if _unsettled(model) >= unsettled:
            break
    return model


def _infer(
    model: ModelProto, node: NodeProto, types: dict[str, TypeProto], values: dict[str, TensorProto]
) -> dict[str, TypeProto]:
    """The types of a node's outputs, where onnx can tell."""
    try:
        opset = next(entry.version for entry in model.opset_import if entry.domain == node.domain)
        return onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, opset, node.domain),
            node,
            {name: types[name] for name in node.input if name},
            {x: values[x] for x in node.input if x in values and len(values[x].dims) < 2},
            opset_imports=list(model.opset_import),
        )
    except Exception:  # a real fault comes up again when the whole model is inferred
        return {}


def _evaluate(
    model: ModelProto, node: NodeProto, types: dict[str, TypeProto], values: dict[str, TensorProto]
) -> list[Array] | None:
    """A node's outputs, if they are the same for every input of the model."""
    if node.op_type == "Constant" and node.attribute[0].HasField("t"):
        return [numpy_helper.to_array(node.attribute[0].t)]
    if node.op_type == "Shape" and node.input[0] in types:
        shape = declared_shape(helper.make_value_info("", types[node.input[0]]))
        span = {attribute.name: attribute.i for attribute in node.attribute}
        sizes = shape[span.get("start") : span.get("end")]
        return None if None in shape else [np.array(sizes, np.int64)]
    sources = dict.fromkeys(filter(None, node.input))
    if (
        node.op_type.startswith(_NEVER_FOLDED)
        or not all(name in values for name in sources)
        or not all(name in types and types[name].HasField("tensor_type") for name in node.output)
    ):
        return None
    elements = [types[name].tensor_type.elem_type for name in node.output]
    if TensorProto.DOUBLE in elements:  # which Graph would round
        return None
    outputs = [helper.make_value_info(name, types[name]) for name in node.output]
    graph = helper.make_graph([node], "constant", [], outputs, [values[x] for x in sources])
    part = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    try:
        return Graph(part.SerializeToString(), optimize=False).run([])
    except ModelError:
        return None


def _unsettled(model: ModelProto) -> int:
    """How many tensors have an open shape or come from reading a shape."""
    graph = model.graph
    known = {v.name for v in (*graph.value_info, *graph.output) if None not in declared_shape(v)}
    return sum(n.op_type == "Shape" or not known.issuperset(n.output) for n in graph.node)
