"""A model's structure without its weights, so that checking costs little at any size."""

import math
from collections.abc import Iterable
from pathlib import Path

import onnx
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper
from onnx.external_data_helper import load_external_data_for_tensor

from edgerun.errors import ModelError
from edgerun.onnx_graph.files import nested_graphs

_SMALL = 1024  # values; shapes, axes and scales are far shorter


def read_model(path: Path) -> ModelProto:
    """The file as it is. External weights must be there, but stay on disk."""
    if not path.is_file():
        raise ModelError(f"{path} is not a file. Give the float network as an ONNX file.")
    advice = f"{path} is not a whole, valid ONNX file; export or copy it again."
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:  # protobuf's and the system's share no other base
        raise ModelError(f"{advice} onnx said: {error}") from error
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise ModelError(f"{advice} Expected nodes, outputs and an opset; not all are there.")
    for tensor in tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            _attach(tensor, path)
    return model


def external_files(model: ModelProto) -> list[str]:
    entries = (entry for tensor in tensors(model) for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def skeleton(model: ModelProto) -> ModelProto:
    """A copy in which large tensors keep only their type and shape, and every node has a name."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    light = helper.make_graph(
        [_light_node(node) for node in graph.node],
        graph.name,
        [value for value in graph.input if value.name not in weights],
        graph.output,
        [_light_tensor(tensor) for tensor in graph.initializer],
        value_info=graph.value_info,
    )
    return helper.make_model(
        light,
        opset_imports=model.opset_import,
        functions=model.functions,
        ir_version=max(model.ir_version, 4),  # before 4, weights had to be inputs
    )


def has_values(tensor: TensorProto) -> bool:
    return math.prod(tensor.dims) <= _SMALL and tensor.data_location != TensorProto.EXTERNAL


def _light_tensor(tensor: TensorProto) -> TensorProto:
    if has_values(tensor):
        return tensor
    hollow = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
    hollow.data_location = TensorProto.EXTERNAL
    return hollow


def _light_node(node: NodeProto) -> NodeProto:
    attributes = [
        AttributeProto(name=a.name, type=a.type, t=_light_tensor(a.t)) if a.HasField("t") else a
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


def tensors(model: ModelProto) -> Iterable[TensorProto]:
    for graph in nested_graphs(model.graph):
        yield from graph.initializer
        yield from (a.t for node in graph.node for a in node.attribute if a.HasField("t"))


def _attach(tensor: TensorProto, path: Path) -> None:
    """Make sure that an external tensor is on disk, and read it if it is small."""
    place = {entry.key: entry.value for entry in tensor.external_data}
    file = path.parent / place.get("location", "")
    advice = "Copy the weights along with the model, or export it again as one file."
    if not file.is_file():
        raise ModelError(f"{path} keeps its weights in {file}, which is missing. {advice}")
    try:
        end = int(place.get("offset", 0)) + int(place.get("length", 0))
        if (size := file.stat().st_size) < end:
            raise ModelError(f"{file} is cut off: expected {end:,} bytes, got {size:,}. {advice}")
        if math.prod(tensor.dims) <= _SMALL:
            load_external_data_for_tensor(tensor, str(path.parent))
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]
            tensor.external_data.add(key="location", value=place["location"])
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"Cannot read the weights in {file}: {error}. {advice}") from error
