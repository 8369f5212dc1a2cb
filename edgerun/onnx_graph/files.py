"""Reading ONNX files: as stored, with small tensors only, or whole and checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx.inliner
from onnx import ModelProto, TensorProto
from onnx.external_data_helper import load_external_data_for_tensor

from edgerun.errors import ModelError
from edgerun.onnx_graph.editing import drop_weight_inputs, mend_batch_norms, to_float32
from edgerun.onnx_graph.protos import is_small, nested_graphs, stored_tensors


def read_model(path: Path) -> ModelProto:
    """The file as it is stored, unchecked and without its external weights."""
    if not path.is_file():
        raise ModelError(f"{path} is not a file. Give the float network as an ONNX file.")
    with _as_invalid_file(path):
        return onnx.load(path, format="protobuf", load_external_data=False)


def read_structure(path: Path) -> ModelProto:
    """`read_model`, plus the small external tensors. Large ones must exist, but stay on disk.

    onnx's checker does not run, so this reads files that `load_model` refuses.
    """
    model = read_model(path)
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise _invalid_file(path, "Expected nodes, outputs and an opset; not all are there.")
    for tensor in stored_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            _check_and_load_if_small(tensor, path)
    return model


def load_model(path: Path) -> ModelProto:
    """The whole network, checked: in float32, with functions inlined and no weights as inputs."""
    model = read_model(path)
    weight_files(model, path)
    with _as_invalid_file(path):
        onnx.load_external_data_for_model(model, str(path.parent))
        if model.functions:
            model = inline_functions(model)
        onnx.checker.check_model(model)
    drop_weight_inputs(model)
    mend_batch_norms(model)
    to_float32(model)
    return model


def weight_file_names(model: ModelProto) -> list[str]:
    """The files of the model's external weights, relative to its own folder."""
    entries = (entry for tensor in stored_tensors(model) for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def weight_files(model: ModelProto, path: Path) -> list[Path]:
    """The files that hold the external weights of `read_model(path)`. All must exist."""
    files = [path.parent / name for name in weight_file_names(model)]
    if missing := [file for file in files if not file.is_file()]:
        raise ModelError(
            f"{path} is not a whole ONNX file: its external weights are in {missing[0]}, which "
            "is missing. Copy that file from where the model was exported."
        )
    return files


def _check_and_load_if_small(tensor: TensorProto, path: Path) -> None:
    place = {entry.key: entry.value for entry in tensor.external_data}
    file = path.parent / place.get("location", "")
    advice = "Copy the weights along with the model, or export it again as one file."
    if not file.is_file():
        raise ModelError(f"{path} keeps its weights in {file}, which is missing. {advice}")
    try:
        end = int(place.get("offset", 0)) + int(place.get("length", 0))
        if (size := file.stat().st_size) < end:
            raise ModelError(f"{file} is cut off: expected {end:,} bytes, got {size:,}. {advice}")
        if is_small(tensor):
            load_external_data_for_tensor(tensor, str(path.parent))
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]  # all but the location, which `weight_file_names` needs
            tensor.external_data.add(key="location", value=place["location"])
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"Cannot read the weights in {file}: {error}. {advice}") from error


@contextmanager
def _as_invalid_file(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # protobuf, onnx's checker and the system raise unrelated types
        raise _invalid_file(path, f"onnx said: {error}") from error


def _invalid_file(path: Path, cause: str) -> ModelError:
    return ModelError(f"{path} is not a whole, valid ONNX file; export or copy it again. {cause}")


def _drop_unnamed_inputs(model: ModelProto) -> None:
    """Axelera's compiler makes an omitted optional input into a function's input with no name."""
    nodes = [node for graph in nested_graphs(model.graph) for node in graph.node]
    nodes += [node for function in model.functions for node in function.node]
    for function in model.functions:
        calls = [n for n in nodes if (n.domain, n.op_type) == (function.domain, function.name)]
        for index in reversed([i for i, name in enumerate(function.input) if not name]):
            del function.input[index]
            for call in calls:
                del call.input[index : index + 1]


def inline_functions(model: ModelProto) -> ModelProto:
    """A copy without functions. `model` loses its functions' unnamed inputs."""
    _drop_unnamed_inputs(model)
    return onnx.inliner.inline_local_functions(model)
