"""Manifest 2.0 without the keys of 1.1. Its own are not published, so the runtime is asked."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.core.validation import convert
from edgerun.errors import DeviceError, ModelError
from edgerun.onnx_graph.session import Graph
from edgerun.vendors.axelera.manifest import PROGRAM_FILE, Shapes, resolve
from edgerun.vendors.axelera.runtime import Description
from edgerun.vendors.axelera.tensors import (
    Tensors,
    check_batch,
    readings,
    with_nchw_source,
    with_originals,
)

Describe = Callable[[Path], Description]

_GRAPH_SUFFIXES = (".onnx", ".pt2")


class _Known(msgspec.Struct):
    """What the manifest, or else the runtime, says under the names that are documented."""

    input_shapes_original: Shapes | None = None
    output_shapes_original: Shapes | None = None
    preprocess_graph: str | None = None
    postprocess_graph: str | None = None
    preamble_graph: str | None = None
    postamble_graph: str | None = None


def read_v2(manifest: Path, document: Mapping[str, Any], describe: Describe | None) -> ModelSpec:
    program = resolve(manifest, PROGRAM_FILE)
    try:
        description = _ask_runtime(program, describe)
    except DeviceError as error:
        raise ModelError(
            f"{manifest} has version 2.0, whose keys edgerun does not know, so it needs the "
            f"numbers from Axelera's runtime. {error} An SDK up to 1.8 compiles builds that "
            "edgerun reads by itself."
        ) from error
    try:
        known = _merge(document, description.properties)
        before, after = _graphs(manifest, known)
        inputs, outputs, layouts = _tensors(description, known, before, after)
    except ModelError as error:
        raise ModelError(f"{manifest} has version 2.0, and cannot be used. {error}") from error
    assumed = {"manifest": "; ".join(["scales and padding are the runtime's", *layouts])}
    return ModelSpec(manifest, "axelera", program, inputs, outputs, before, after, assumed=assumed)


def _ask_runtime(program: Path, describe: Describe | None) -> Description:
    if describe is None:
        raise DeviceError("The runtime is not in use here.")
    return describe(program)


def _merge(document: Mapping[str, Any], properties: Mapping[str, Any]) -> _Known:
    values = {key: document.get(key) or properties.get(key) for key in _Known.__struct_fields__}
    for key, value in values.items():
        if key.endswith("_original") and isinstance(value, str):  # the C API has only text
            try:
                values[key] = msgspec.json.decode(value)
            except msgspec.DecodeError:
                values[key] = None
    return convert(values, _Known, "Its original shapes and graphs")


def _graphs(manifest: Path, known: _Known) -> tuple[Path | None, Path | None]:
    """Those that are named, or else have the usual names. Any other would be left out unseen."""
    folder = resolve(manifest, PROGRAM_FILE).parent
    files = [
        file
        for file in sorted(folder.iterdir())
        if file.suffix.lower() in _GRAPH_SUFFIXES and not file.name.startswith(".")
    ]
    before, after = (
        resolve(manifest, name) if name else next((f for f in files if f.stem == usual), None)
        for name, usual in (
            (known.preprocess_graph or known.preamble_graph, "preprocess_graph"),
            (known.postprocess_graph or known.postamble_graph, "postprocess_graph"),
        )
    )
    placed = {graph.stem for graph in (before, after) if graph}
    if others := [file for file in files if file.stem not in placed]:
        is_torch = others[0].suffix.lower() == ".pt2"
        raise ModelError(
            f"It comes with {others[0].name}, "
            + (
                "a graph that needs PyTorch. Compile the model from ONNX."
                if is_torch
                else "and nothing says when that runs. Name it preprocess_graph.onnx or "
                "postprocess_graph.onnx, or move it away."
            )
        )
    return before, after


def _tensors(
    description: Description, known: _Known, before: Path | None, after: Path | None
) -> tuple[Tensors, Tensors, list[str]]:
    """The inputs and outputs, and a note on each side whose layout nothing states."""
    listed = description.inputs
    if not listed or not description.outputs:
        raise ModelError(
            f"The runtime lists {len(listed)} inputs and {len(description.outputs)} outputs."
        )
    replicas = {i: found for i, tensor in enumerate(listed) if (found := _replica(tensor, listed))}
    fed = tuple(_filled(tensor) for i, tensor in enumerate(listed) if i not in replicas)
    outputs = tuple(map(_filled, description.outputs))
    check_batch(fed + outputs)
    originals = known.input_shapes_original and known.input_shapes_original[: len(fed)]
    fed = with_originals(fed, originals, behind_graph=before is not None)
    outputs = with_originals(outputs, known.output_shapes_original, others=fed)
    notes = []
    if not (originals or before):  # a picture gets the same bytes either way
        notes.append("`run` takes NCHW, since no original shapes are given")
        _warn_of_unchecked_layout(fed)
    if not known.output_shapes_original and after:
        outputs, note = _as_graph_takes(outputs, after)
        notes.append(note)
    elif not known.output_shapes_original:
        outputs = tuple(map(_as_on_device, outputs))
        notes.append("outputs stay NHWC as on the device, since no original shapes are given")
    remaining = iter(fed)
    return tuple(replicas.get(i) or next(remaining) for i in range(len(listed))), outputs, notes


def _warn_of_unchecked_layout(inputs: Tensors) -> None:
    """`run` refuses a tensor in the other layout, unless that has the same shape."""
    for tensor in inputs:
        if tensor.source_shape == tensor.frame.unpadded_shape and _layout_matters(tensor):
            logging.getLogger("edgerun").warning(
                "Nothing states the layout of %s, and its shape %s fits both. `run` takes it with "
                "channels first; transpose a tensor that has them last.",
                tensor.name,
                tensor.source_shape,
            )


def _as_graph_takes(outputs: Tensors, graph: Path) -> tuple[Tensors, str]:
    """The outputs in the layout that the graph's own input shapes show, and a note on that."""
    documented = "the postprocess graph takes NCHW, as the vendor documents"
    try:
        wanted = [port.fixed_shape for port in Graph(graph, optimize=False).inputs]
    except ModelError:  # reported when the graph is needed, which `tail=` or `head` may avoid
        return outputs, documented
    frames = [tensor.frame.unpadded_shape for tensor in outputs]
    allowed = [set().union(*(readings(frame, shape) for frame in frames)) for shape in wanted]
    if all(True in each for each in allowed):
        is_certain = not all(False in each for each in allowed)
        return outputs, "the postprocess graph's shapes are NCHW" if is_certain else documented
    if all(False in each for each in allowed):
        return tuple(map(_as_on_device, outputs)), "the postprocess graph's shapes are NHWC"
    raise ModelError(
        f"{graph.name} takes {wanted}, which is not the device's {frames} in one layout. If both "
        "come from the same build, add output_shapes_original to the manifest."
    )


def _layout_matters(tensor: TensorSpec) -> bool:
    """A vector has the same values in either layout."""
    shape = tensor.frame.unpadded_shape
    return math.prod(shape) != shape[-1]


def _as_on_device(tensor: TensorSpec) -> TensorSpec:
    shape = tensor.frame.unpadded_shape
    return tensor.with_source(shape, transposed=False) if _layout_matters(tensor) else tensor


def _filled(tensor: TensorSpec) -> TensorSpec:
    if (tensor.scale, tensor.zero_point) == (1.0, 0):
        raise ModelError(
            f"The runtime left {tensor.name} at the defaults, scale 1.0 and zero point 0."
        )
    return with_nchw_source(tensor)


def _replica(tensor: TensorSpec, inputs: Tensors) -> TensorSpec | None:
    """The compiler names a replica after its twin: var_input_ifd0_1 after var_input_ifd0."""
    for index, twin in enumerate(inputs):
        same_size = math.prod(twin.shape) == math.prod(tensor.shape)
        if same_size and tensor.name.startswith(f"{twin.name}_"):
            return replace(tensor, scale=twin.scale, zero_point=twin.zero_point, replica_of=index)
    return None
