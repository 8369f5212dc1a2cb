"""What a vendor's compiler needs beside the device graph, and the commands that run it."""

import shlex
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto

from edgerun.loading.split import BEFORE, DEVICE, Folding, Record
from edgerun.tools.check.metis_operators import LIMITS, UNLIMITED
from edgerun.tools.check.outline import Outline
from edgerun.tools.split.source import SourceNetwork

SCRIPT, CALIBRATION, TRANSFORM = "model.alls", "calibration.npy", "transform.py"

_TRANSFORM = '''"""For axcompile: a calibration picture as the input of device_graph.onnx."""

import numpy as np
import torch


def get_preprocess_transform(image):
    pixels = np.asarray(image.convert("{mode}").resize(({width}, {height})), np.float32)
    pixels = np.atleast_3d(pixels)[..., ::{step}]
    values = ((pixels - {mean}) / {std}).astype(np.float32).transpose({axes})
{host}    return torch.from_numpy(np.ascontiguousarray(values))
'''
_HOST_SESSION = f"""import onnxruntime
import torch

HOST = onnxruntime.InferenceSession(__file__.removesuffix("{TRANSFORM}") + "{BEFORE}")
"""
_HOST_STEP = "    values = HOST.run(None, {HOST.get_inputs()[0].name: values[None]})[0][0]\n"


def left_to_host_by_axelera(model: ModelProto) -> set[str]:
    """The outputs of unsupported nodes at either end, which Axelera's compiler would cut off.

    `check` does not report these, since they do not stop the compiler.
    """
    outline = Outline(model)

    def is_supported(node: NodeProto) -> bool:
        if node.op_type not in LIMITS:
            return node.op_type in UNLIMITED
        is_known = all(outline.shape(x) is not None for x in (*node.input, *node.output) if x)
        return is_known and LIMITS[node.op_type][1](outline, node)

    outer = (node for node in outline.layers() if not outline.in_middle(node))
    return {node.output[0] for node in outer if not is_supported(node)}


def in_pixel_units(source: SourceNetwork) -> Folding:
    """The mean and std of each channel, for pixels of 0..255."""
    assert source.preprocessing is not None
    shape, normalization = source.probes[0][0].shape, source.preprocessing.normalization
    channels = shape[1] if shape[1] in (1, 3) else shape[3]
    mean, std = (
        tuple(np.round(np.broadcast_to(values, channels) * 255.0, 6).tolist())
        for values in (normalization.mean, normalization.std)
    )
    return Folding(mean, std)


def helper_files(record: Record, source: SourceNetwork) -> dict[str, str]:
    if (folding := record.normalization) and folding != _identity(folding):
        return {SCRIPT: f"normalization1 = normalization({[*folding.mean]}, {[*folding.std]})\n"}
    if record.target == "metis" and source.preprocessing and len(record.inputs) == 1:
        return {TRANSFORM: _transform(record, source)}
    return {}


def next_steps(
    record: Record, folder: Path, files: set[str], images: Path | None
) -> tuple[list[str], list[str]]:
    """The commands, quoted for a POSIX shell, and notes on using them."""
    steps, notes = _hailo(record, files) if record.target == "hailo8" else _metis(files, images)
    return [shlex.join(words) for words in (["cd", str(folder.absolute())], *steps)], notes


def _hailo(record: Record, files: set[str]) -> tuple[list[list[str]], list[str]]:
    chip = ["--hw-arch", "hailo8"]
    parse = ["hailo", "parser", "onnx", DEVICE, *chip, "--har-path", "model.har"]
    parse += ["--start-node-names", *record.start_nodes, "--end-node-names", *record.end_nodes]
    optimize = ["hailo", "optimize", "model.har", *chip, "--calib-set-path", CALIBRATION]
    optimize += ["--model-script", SCRIPT] if SCRIPT in files else []
    optimize += ["--output-har-path", "model_optimized.har"]
    build = ["hailo", "compiler", "model_optimized.har", *chip, "--output-dir", "."]
    notes = [
        "If the parser offers other end nodes or an NMS, answer no.",
        "For a Hailo-8L, write hailo8l after each --hw-arch.",
    ]
    if CALIBRATION not in files:
        kind = "pixels, 0..255" if record.normalization else "the device graph's own inputs"
        shapes = " and ".join(str(cut.device_shape[1:]) for cut in record.inputs)
        notes.append(
            f"{CALIBRATION} is yours to make: a stack of {shapes} arrays of {kind}. For a device "
            "graph with one input, --calib IMAGES writes it."
        )
    return [parse, optimize, build], notes


def _metis(files: set[str], images: Path | None) -> tuple[list[list[str]], list[str]]:
    build = ["axcompile", "-i", DEVICE, "-o", "build"]
    notes = ["In SDK 1.5.2, `axcompile` is called `compile`."]
    if TRANSFORM not in files:
        random = "This calibrates on random data. Axelera's Python API takes real inputs."
        return [build], [random, *notes]
    build += ["--imageset", str(images.absolute()) if images else "IMAGES"]
    if not images:
        notes.insert(0, "Replace IMAGES with a folder of typical pictures.")
    return [[*build, "--transform", TRANSFORM]], notes


def _identity(folding: Folding) -> Folding:
    return Folding((0.0,) * len(folding.mean), (1.0,) * len(folding.std))


def _transform(record: Record, source: SourceNetwork) -> str:
    assert source.preprocessing is not None
    folding, shape = in_pixel_units(source), source.probes[0][0].shape
    is_first = shape[1] in (1, 3)
    height, width = shape[2:] if is_first else shape[1:3]
    text = _TRANSFORM.format(
        mode="RGB" if len(folding.mean) == 3 else "L",
        width=width,
        height=height,
        step=-1 if source.preprocessing.channels == "bgr" else 1,
        mean=list(folding.mean),
        std=list(folding.std),
        axes="2, 0, 1" if is_first else "0, 1, 2",
        host=_HOST_STEP if record.host_before else "",
    )
    return text.replace("import torch\n", _HOST_SESSION) if record.host_before else text
