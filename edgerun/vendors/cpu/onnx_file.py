"""A float ONNX file, with every open axis given a size."""

import ast
from pathlib import Path

import numpy as np

from edgerun.core.arrays import Shape
from edgerun.core.config import Config
from edgerun.core.spec import ModelSpec, Port, TensorSpec
from edgerun.errors import ModelError
from edgerun.onnx_graph.constants import inner_shape
from edgerun.onnx_graph.session import Graph
from edgerun.vendors.cpu.hub import HubFiles, read_hub_files
from edgerun.vendors.metadata import parse_export

DEFAULT_SIZE = (640, 640)
_TEXT_LINE = (48, 320)
_IMAGE_CHANNELS = (1, 3, 4)


def read_onnx(path: Path, size: tuple[int, int] | None) -> ModelSpec:
    graph = Graph(path, optimize=False)
    if not graph.inputs:
        raise ModelError(f"{path} has no inputs. Export the model again with its input.")
    origin = f"the metadata of {path.name}"
    metadata = _read_metadata(graph, origin)
    # Where a file describes itself, the folder's files may be another model's.
    is_masked = any(map(_is_mask, graph.inputs))
    hub = read_hub_files(path.parent, takes_mask=is_masked) if metadata == Config() else HubFiles()
    if hub.origin:
        metadata, origin = hub.config, hub.origin
    chosen = size or metadata.size or _inner_size(path, graph.inputs[0])
    inputs = tuple(_input(port, chosen or DEFAULT_SIZE) for port in graph.inputs)
    assumed = {}
    if not chosen and any(map(_has_open_size, graph.inputs)):
        assumed["size"] = "640 x 640, since the file leaves it open; set `size` to change it"
    grid = next((tensor.grid for tensor in inputs if len(tensor.shape) == 4), None)
    if hub.config.size and grid and hub.config.size != grid[:2]:
        hub.differences.append(f"the input is {grid[:2]}, not {hub.config.size}")
    if hub.differences:
        assumed["sidecar"] = f"as read from {origin}, {'; '.join(hub.differences)}"
    outputs = tuple(
        TensorSpec(port.name, shape, _output_dtype(port), shape, channels_last=False)
        for port, shape in zip(graph.outputs, _output_shapes(graph, inputs), strict=True)
    )
    return ModelSpec(
        path,
        "onnx",
        path,
        inputs,
        outputs,
        metadata=metadata,
        metadata_origin=origin,
        config_folders=(path.parent,),
        assumed=assumed,
        open_inputs=graph.inputs,
    )


def _read_metadata(graph: Graph, origin: str) -> Config:
    """Exporters store `str(value)`, so the names and the size are Python literals."""
    values = graph.metadata
    if characters := values.get("character"):  # a PaddleOCR reader's, one on each line
        return Config(labels=tuple(filter(None, characters.split("\n"))), size=_TEXT_LINE)
    for key in values.keys() & {"names", "imgsz", "kpt_shape"}:
        try:
            values[key] = ast.literal_eval(values[key].strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            del values[key]  # another tool's use of the same key
    return parse_export(values, origin)


def _inner_size(path: Path, port: Port) -> tuple[int, int] | None:
    """A network that resizes its own input gives its boxes in the pixels of that size."""
    shape = inner_shape(path, port.name) if _has_open_size(port) else None
    if not shape or not port.accepts(shape):
        return None
    return (shape[1], shape[2]) if _is_nhwc(port) else (shape[2], shape[3])


def _is_nhwc(port: Port) -> bool:
    shape = port.shape
    return len(shape) == 4 and shape[3] in _IMAGE_CHANNELS and shape[1] not in _IMAGE_CHANNELS


def _is_nchw(port: Port) -> bool:
    return len(port.shape) == 4 and port.shape[1] in (*_IMAGE_CHANNELS, None) and not _is_nhwc(port)


def _is_mask(port: Port) -> bool:
    return port.name == "pixel_mask" and len(port.shape) == 3


def _has_open_size(port: Port) -> bool:
    return None in (port.shape[1:3] if _is_nhwc(port) else port.shape[2:] if _is_nchw(port) else ())


def _input(port: Port, size: tuple[int, int]) -> TensorSpec:
    defaults: Shape = (1,) * len(port.shape)
    if _is_nhwc(port):
        defaults = (1, *size, 3)
    elif _is_nchw(port):
        defaults = (1, 3, *size)
    elif _is_mask(port):
        defaults = (1, *size)
    shape = tuple(own or default for own, default in zip(port.shape, defaults, strict=True))
    return TensorSpec(port.name, shape, port.dtype, shape, channels_last=_is_nhwc(port))


def _output_dtype(port: Port) -> np.dtype[np.generic]:
    return np.dtype(np.float32) if port.dtype.kind == "f" else port.dtype


def _output_shapes(graph: Graph, inputs: tuple[TensorSpec, ...]) -> list[Shape]:
    # onnxruntime reports an unknown rank as (), just as it does a scalar.
    if all(port.shape and None not in port.shape for port in graph.inputs + graph.outputs):
        return [port.fixed_shape for port in graph.outputs]
    try:
        outputs = graph.run([np.zeros(tensor.shape, tensor.dtype) for tensor in inputs])
    except ModelError as error:
        shapes = ", ".join(str(tensor.shape) for tensor in inputs)
        raise ModelError(
            f"{graph.name} leaves shapes open and does not run on {shapes}. Set `size` to a height "
            f"and width that it takes (for YOLO, multiples of 32). {error}"
        ) from error
    return [tuple(size or 1 for size in output.shape) for output in outputs]
