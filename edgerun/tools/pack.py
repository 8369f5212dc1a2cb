"""Packs a float network as an emulated build, with the files of an Axelera build."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgerun.core.arrays import Floats, Shape
from edgerun.core.config import Config
from edgerun.core.spec import quantization_for
from edgerun.errors import InputError, ModelError, needing_tools
from edgerun.loading import prepare_floats
from edgerun.onnx_graph.session import Graph
from edgerun.tools.staging import FolderFormat, staged_folder, write_settings
from edgerun.vendors.axelera.manifest import MANIFEST_FILE, PACK_VERSION

_DEVICE, _TAIL = "device_graph.onnx", "postprocess_graph.onnx"
_FILES = FolderFormat(index=MANIFEST_FILE, parts=(_DEVICE, _TAIL))
_INT8 = np.dtype(np.int8)

_Range = tuple[float, float]
_Layout = tuple[Shape, Shape]  # the padded shape, and the padding before and after N, H, W and C


def pack(
    network: Path,
    calibration: Iterable[Any],
    folder: Path,
    *,
    config: Mapping[str, Any] | None = None,
    labels: Any = None,
    overwrite: bool = False,
) -> Path:
    """Write a build to `folder` that `Model(folder)` emulates, and return `folder`.

    `calibration` holds images, in any form that `predict` takes, which set the int8 scales.
    """
    network, folder = Path(network), Path(folder)
    with staged_folder(folder, _FILES, network, overwrite) as staged:
        files, settings = _build(network, calibration, config, labels)
        for name, content in files.items():
            (staged / name).write_bytes(content)
        write_settings(settings, staged)
    return folder


def _build(
    network: Path, calibration: Iterable[Any], config: Mapping[str, Any] | None, labels: Any
) -> tuple[dict[str, bytes], Config]:
    with needing_tools("Packing"):
        from edgerun.onnx_graph.files import load_model
        from edgerun.onnx_graph.network import Network
        from edgerun.onnx_graph.simplifying import fix_shapes
        from edgerun.onnx_graph.splitting import first_border, split_network

        model = load_model(network)
        prepare, resolved = prepare_floats(network, config=config, labels=labels)
        if len(model.graph.input) > 1:
            raise ModelError(f"{network} has more inputs than the picture, so it cannot be packed.")
        extremes = [prepare(np.full((64, 64, 3), pixel, np.uint8)) for pixel in (0, 255)]
        whole = Network(fix_shapes(model, [extremes[0].shape]))
    split = split_network(whole)
    files = {_DEVICE: split.device.SerializeToString()}
    if split.tail:
        files[_TAIL] = split.tail.SerializeToString()

    device = Graph(files[_DEVICE], threads=0)
    seen = _calibrate(device, prepare, calibration)
    ranges = [(0.0, 1.0) if s else span for s, span in zip(split.sigmoids, seen, strict=True)]
    pixels = float(np.min(extremes)), float(np.max(extremes))
    manifest = _manifest(device, first_border(whole), pixels, ranges, _TAIL in files)
    files[MANIFEST_FILE] = json.dumps(manifest, indent=2).encode()
    return files, resolved


def _calibrate(
    device: Graph, prepare: Callable[[Any], Floats], images: Iterable[Any]
) -> list[_Range]:
    spans = [[(o.min(), o.max()) for o in device.run([prepare(image)])] for image in images]
    if not spans:
        raise InputError(
            "There are no calibration images. Give some like those the model will see."
        )
    if not np.isfinite(spans).all():
        raise ModelError(
            "The network gives NaN or infinity on the calibration images. Check its weights, and "
            "the settings mean and std."
        )
    return [(float(span.min()), float(span.max())) for span in np.swapaxes(spans, 0, 1)]


def _input_layout(shape: Shape, border: tuple[int, int, int, int]) -> _Layout:
    is_nhwc = shape[3] in (1, 3) and shape[1] not in (1, 3)
    height, width, channels = shape[1:] if is_nhwc else (*shape[2:], shape[1])
    top, left, bottom, right = border
    right += -(left + width + right) % 16
    extra = -channels % 4
    padded = (1, top + height + bottom, left + width + right, channels + extra)
    return padded, (0, 0, top, bottom, left, right, 0, extra)


def _output_layout(shape: Shape) -> _Layout:
    channels, *grid = shape[1:] if len(shape) > 1 and shape[0] == 1 else (math.prod(shape),)
    extra = -channels % 64
    return (1, math.prod(grid[:-1]), math.prod(grid[-1:]), channels + extra), (*[0] * 7, extra)


def _manifest(
    device: Graph,
    border: tuple[int, int, int, int],
    pixels: _Range,
    ranges: Sequence[_Range],
    has_tail: bool,
) -> dict[str, Any]:
    source = device.inputs[0].fixed_shape
    shape, padding = _input_layout(source, border)
    heads = [port.fixed_shape for port in device.outputs]
    shapes, paddings = zip(*map(_output_layout, heads), strict=True)
    return {
        "manifest_version": "1.1",
        "edgerun_pack_version": PACK_VERSION,
        "model_lib_file": _DEVICE,
        "preprocess_graph": None,
        "postprocess_graph": _TAIL if has_tail else None,
        "input_tensor_layout": "NHWC",
        "input_names": ["x"],
        "input_shapes": [shape],
        "input_shapes_original": [source],
        "input_dtypes": ["int8"],
        "n_padded_ch_inputs": [padding],
        "quantize_params": [quantization_for(*pixels, _INT8)],
        "output_shapes": shapes,
        "output_shapes_original": heads,
        "output_dtypes": ["int8"] * len(heads),
        "n_padded_ch_outputs": paddings,
        "dequantize_params": [quantization_for(*span, _INT8) for span in ranges],
    }
