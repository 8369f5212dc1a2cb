"""A folder from `edgerun split`: host graphs, a device graph, and what a compiler made of that."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from edgerun.core.config import CONFIG_FILE
from edgerun.core.limits import MAX_TENSORS
from edgerun.core.spec import ModelSpec, SplitSpec, TensorSpec, quantization_for
from edgerun.core.validation import explain, read_json
from edgerun.errors import ModelError
from edgerun.loading.split_pairing import Cut, adds_sigmoid, check_input, check_output, pair
from edgerun.vendors import Vendor, all_vendors, vendor_of

SPLIT_VERSION = 1
SPLIT_FILE = "split.json"
BEFORE, DEVICE, AFTER = "preprocess_graph.onnx", "device_graph.onnx", "postprocess_graph.onnx"

Target = Literal["hailo8", "hailo8l", "hailo10h", "metis"]
_Cuts = Annotated[tuple[Cut, ...], msgspec.Meta(min_length=1, max_length=MAX_TENSORS)]


class Folding(msgspec.Struct, frozen=True):
    """The model script's normalization, for each channel: input = (pixel - mean) / std."""

    mean: tuple[float, ...]
    std: tuple[Annotated[float, msgspec.Meta(gt=0)], ...]


class Record(msgspec.Struct, frozen=True):
    """split.json, as docs/own-model.md describes it."""

    version: int
    target: Target
    host_before: bool
    host_after: bool
    calibrated: bool
    normalization: Folding | None
    inputs: _Cuts
    outputs: _Cuts

    def __post_init__(self) -> None:
        if (folding := self.normalization) and not (
            len(self.inputs) == 1
            and len(folding.mean) == len(folding.std) == self.inputs[0].device_shape[-1]
        ):
            raise ValueError("normalization needs one input, and a value for each of its channels")

    @property
    def start_nodes(self) -> list[str]:
        return list(dict.fromkeys(node for cut in self.inputs for node in cut.nodes))

    @property
    def end_nodes(self) -> list[str]:
        return list(dict.fromkeys(node for cut in self.outputs for node in cut.nodes))


def read_record(folder: Path) -> Record:
    path = folder / SPLIT_FILE
    document = read_json(path)
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > SPLIT_VERSION:
        raise ModelError(
            f"{path} has version {version}, and this edgerun reads version {SPLIT_VERSION}: "
            "upgrade edgerun."
        )
    try:
        return msgspec.convert(document, Record)
    except msgspec.ValidationError as error:
        cause = explain(error, Record)
        raise ModelError(f"{path} is damaged: {cause}. Run `edgerun split` again.") from error


def is_split(folder: Path) -> bool:
    """split.json alone does not tell, since datasets have a file of that name too."""
    has_parts = any((folder / name).is_file() for name in (DEVICE, CONFIG_FILE))
    return has_parts and (folder / SPLIT_FILE).is_file()


def read_split(folder: Path, options: Mapping[str, Any]) -> ModelSpec:
    """The folder as one model, with the device's tensors in the device graph's order."""
    record = read_record(folder)
    build = _read_compiled(folder, options)
    try:
        spec = _compiled(folder, record, build) if build else _uncompiled(folder, record)
    except ModelError as error:
        if build is None:
            raise
        build.release()
        raise ModelError(f"{build.path} does not fit {folder / SPLIT_FILE}. {error}") from error
    return replace(
        spec,
        path=folder,
        preprocess_graph=folder / BEFORE if record.host_before else None,
        postprocess_graph=folder / AFTER if record.host_after else None,
        config_folders=(folder,),
    )


def _read_compiled(folder: Path, options: Mapping[str, Any]) -> ModelSpec | None:
    builds: dict[Path, tuple[Vendor, Path]] = {}
    for vendor in all_vendors():
        for file, path in vendor.find_builds(folder).items():
            builds.setdefault(file, (vendor, path))
    if len(builds) > 1:
        names = ", ".join(str(file.relative_to(folder)) for file in builds)
        raise ModelError(
            f"{folder} holds {len(builds)} compiled models: {names}. Keep one, and move the "
            "others out."
        )
    if not builds:
        return None
    [(vendor, path)] = builds.values()
    return vendor.read(path, options, None)


def _compiled(folder: Path, record: Record, build: ModelSpec) -> ModelSpec:
    _check_plain(build)
    names = vendor_of(build).node_names(build)
    input_order, inputs = pair("inputs", record.inputs, build.fed_inputs, names, record.calibrated)
    output_order, outputs = pair("outputs", record.outputs, build.outputs, names, record.calibrated)
    sigmoids = []
    for index, (cut, tensor) in enumerate(zip(record.outputs, outputs, strict=True)):
        if adds_sigmoid(cut, tensor):
            sigmoids.append(index)
        else:
            check_output(cut, tensor, record.calibrated)
    unfolded = None
    if record.normalization and build.folds_normalization:
        unfolded = _unfolded(inputs[0], record.normalization)
    else:
        for cut, tensor in zip(record.inputs, inputs, strict=True):
            check_input(cut, tensor)
    split = SplitSpec(folder / DEVICE, unfolded, build, input_order, output_order, tuple(sigmoids))
    return replace(build, inputs=inputs, outputs=outputs, split=split)


def _check_plain(build: ModelSpec) -> None:
    if build.nms:
        raise ModelError(
            "It has NMS built in, which hides the tensors that the host graph needs. Compile it "
            "without nms_postprocess, or pass that file itself to use its NMS."
        )
    if yuv := next((tensor.yuv for tensor in build.inputs if tensor.yuv), None):
        raise ModelError(f"It takes {yuv} pictures. Compile it without input_conversion.")
    if build.format == "packed":
        raise ModelError("It comes from `edgerun pack`. Move it out, and pass emulate=True.")
    if graph := build.preprocess_graph or build.postprocess_graph:
        raise ModelError(
            f"The compiler left the nodes of {graph.name} to the host as well. Split again with "
            "--start and --end inside those, or compile the whole model and pass that build."
        )


def _uncompiled(folder: Path, record: Record) -> ModelSpec:
    """The tensors that a compiler would make of the recorded ranges."""
    make = _quantized if record.calibrated else _floats
    inputs, outputs = tuple(map(make, record.inputs)), tuple(map(make, record.outputs))
    unfolded = None
    if record.calibrated and record.normalization:
        inputs = (replace(inputs[0], scale=1.0, zero_point=0),)
        unfolded = _unfolded(inputs[0], record.normalization)
    note = (
        "8 bits over the ranges that --calib gave, as nothing is compiled yet"
        if record.calibrated
        else "none, as nothing is compiled yet and the model was split without --calib"
    )
    return ModelSpec(
        folder,
        "split",
        folder / DEVICE,
        inputs,
        outputs,
        assumed={"quantization": note},
        split=SplitSpec(folder / DEVICE, unfolded),
    )


def _floats(cut: Cut) -> TensorSpec:
    is_last = cut.layout == "channels_last"
    return TensorSpec(cut.name, cut.shape, np.dtype(np.float32), cut.shape, channels_last=is_last)


def _quantized(cut: Cut) -> TensorSpec:
    scale, zero_point = quantization_for(*cut.range, np.dtype(np.uint8))
    return TensorSpec(
        cut.name,
        cut.device_shape,
        np.dtype(np.uint8),
        cut.shape,
        scale=scale,
        zero_point=zero_point,
        transposed=cut.is_transposed,
    )


def _unfolded(pixels: TensorSpec, folding: Folding) -> TensorSpec:
    """`pixels`, with a scale and zero point that include the chip's normalization."""
    scale = np.asarray(pixels.scale) / folding.std
    zero_point = np.asarray(pixels.zero_point) + np.divide(folding.mean, pixels.scale)
    if len(folding.mean) == 1:
        return replace(pixels, scale=scale.item(), zero_point=zero_point.item())
    return replace(pixels, scale=tuple(scale.tolist()), zero_point=tuple(zero_point.tolist()))
