"""A float network as an emulated build: the files that an Axelera compiler would write."""

import json
import math
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgerun.core.arrays import Floats, Shape
from edgerun.core.config import CONFIG_FILE, write_config_file
from edgerun.core.extras import needing_tools
from edgerun.core.limits import read_text
from edgerun.errors import InputError, ModelError
from edgerun.loading import prepare_floats
from edgerun.onnx_graph.session import Graph

PACK_VERSION = 1
_VERSION_KEY = "edgerun_pack_version"
_MANIFEST, _DEVICE, _TAIL = "manifest.json", "device_graph.onnx", "postprocess_graph.onnx"
_PROMPTS = "prompts.json"

_Range = tuple[float, float]
_Layout = tuple[Shape, Shape]  # the device's shape, and before and after for N, H, W and C


def pack(
    network: Path,
    calibration: Iterable[Any],
    folder: Path,
    *,
    config: Mapping[str, Any] | None = None,
    labels: Any = None,
) -> Path:
    """Write a build to `folder` that `Model(folder)` emulates, and return `folder`.

    `calibration` holds images, in any form that `predict` takes, which set the int8 scales.
    """
    network, folder = Path(network), Path(folder)
    _check_target(folder)
    with needing_tools("Packing"):
        from edgerun.onnx_graph.files import fix_shapes, load_model
        from edgerun.onnx_graph.network import Network
        from edgerun.onnx_graph.splitting import first_border, split_network

        model = load_model(network)
        prepare, settled = prepare_floats(network, config=config, labels=labels)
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
    files[_MANIFEST] = json.dumps(manifest, indent=2).encode()
    if settled.prompts:  # the folder has to work on another machine
        files[_PROMPTS] = read_text(Path(settled.prompts)).encode()
        settled = msgspec.structs.replace(settled, prompts=_PROMPTS)
    _publish(folder, files, lambda staged: write_config_file(settled, staged))
    return folder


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


def _quantization(span: _Range) -> tuple[float, int]:
    """Scale and zero point. The range is widened to hold zero, which padding needs."""
    low, high = min(span[0], 0.0), max(span[1], 0.0)
    scale = max(high - low, 1e-6) / 255
    return scale, round(-128 - low / scale)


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
        _VERSION_KEY: PACK_VERSION,
        "model_lib_file": _DEVICE,
        "preprocess_graph": None,
        "postprocess_graph": _TAIL if has_tail else None,
        "input_tensor_layout": "NHWC",
        "input_names": ["x"],
        "input_shapes": [shape],
        "input_shapes_original": [source],
        "input_dtypes": ["int8"],
        "n_padded_ch_inputs": [padding],
        "quantize_params": [_quantization(pixels)],
        "output_shapes": shapes,
        "output_shapes_original": heads,
        "output_dtypes": ["int8"] * len(heads),
        "n_padded_ch_outputs": paddings,
        "dequantize_params": [_quantization(span) for span in ranges],
    }


def _check_target(folder: Path) -> None:
    if not folder.exists():
        return
    try:
        names = {entry.name for entry in folder.iterdir()}
    except OSError as error:
        raise InputError(f"Cannot pack into {folder}: {error.strerror}.") from error
    is_pack = _MANIFEST in names and f'"{_VERSION_KEY}"' in read_text(folder / _MANIFEST)
    if foreign := names - {_MANIFEST, _DEVICE, _TAIL, _PROMPTS, CONFIG_FILE} if is_pack else names:
        raise InputError(
            f"{folder} holds {min(foreign)}, which is no part of an earlier pack. "
            "Choose a new or empty folder."
        )


def _publish(folder: Path, files: dict[str, bytes], finish: Callable[[Path], None]) -> None:
    """Everything is written aside first, so that a full disk leaves an earlier pack whole."""
    _check_target(folder)
    folder = folder.resolve()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    try:
        with tempfile.TemporaryDirectory(prefix=".pack-", dir=nearest) as scratch:
            staged = Path(scratch)
            for name, content in files.items():
                (staged / name).write_bytes(content)
            finish(staged)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _TAIL).unlink(missing_ok=True)
            for name in (CONFIG_FILE, *files):
                (staged / name).replace(folder / name)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
