"""What a vendor's compiler needs beside the device graph, and the commands that run it."""

import json
import shlex
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto

from edgerun.loading.split import BEFORE, DEVICE, Folding, Record
from edgerun.preprocess.config import PreprocessConfig
from edgerun.tools.check.metis_operators import LIMITS, UNLIMITED
from edgerun.tools.check.outline import Outline
from edgerun.tools.split.source import SourceNetwork

SCRIPT, CALIBRATION = "model.alls", "calibration.npy"
TRANSFORM, AXELERA_CONFIG = "transform.py", "axcompile.json"

# One core and a quarter of the memory: the runtime then loads a copy on each of the four cores.
_QUARTER = {"aipu_cores_used": 1, "resources_used": 0.25}
_HAILO_PICTURES, _AXELERA_PICTURES = 1024, 100  # the fewest that each vendor asks for
_SCRIPT = '''"""For axcompile: a picture as the device graph's input, fitted as by `predict`."""

import math
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps

{settings}
if HOST_GRAPH:
    import onnxruntime

    HOST = onnxruntime.InferenceSession(str(Path(__file__).with_name(HOST_GRAPH)))


def centre_crop(width, height):
    """x1, y1, x2, y2 of what is left after a resize to cover the input, and a cut to its size."""
    across, down = (math.floor(side / CROP + 1e-6) for side in (WIDTH, HEIGHT))
    cover, tight = (down, height) if down * width >= across * height else (across, width)
    edges = []
    for side, kept in (width, WIDTH), (height, HEIGHT):
        resized = side * cover // tight
        start = (resized - kept) // 2 if CROP == 1 else round((resized - kept) / 2)
        edges.append((start * side / resized, (start + kept) * side / resized))
    (x1, x2), (y1, y2) = edges
    return x1, y1, x2, y2


def fitted_size(width, height):
    if FIT == "height":
        return min(math.ceil(width * HEIGHT / height), WIDTH), HEIGHT
    if FIT in ("letterbox", "corner"):
        gain, whole = min(WIDTH / width, HEIGHT / height), round if FIT == "letterbox" else int
        return max(1, whole(width * gain)), max(1, whole(height * gain))
    return WIDTH, HEIGHT


def resize(image, box, size):
    if RESAMPLE in ("bilinear", "bicubic"):
        return image.resize(size, Image.BICUBIC if RESAMPLE == "bicubic" else Image.BILINEAR, box)
    how = cv2.INTER_AREA if RESAMPLE == "area" else cv2.INTER_LINEAR
    return Image.fromarray(cv2.resize(np.asarray(image.crop(box)), size, interpolation=how))


def get_preprocess_transform(image):
    image = ImageOps.exif_transpose(image).convert("RGB")
    box = centre_crop(*image.size) if FIT == "crop" else (0, 0, *image.size)
    width, height = size = fitted_size(*image.size)
    corner = ((WIDTH - width) // 2, (HEIGHT - height) // 2) if FIT == "letterbox" else (0, 0)
    canvas = Image.new("RGB", (WIDTH, HEIGHT), (FILL,) * 3)
    canvas.paste(resize(image, box, size), corner)
    pixels = np.atleast_3d(canvas if len(MEAN) == 3 else canvas.convert("L"))
    pixels = pixels[..., ::-1] if CHANNELS == "bgr" else pixels
    values = ((pixels - np.array(MEAN)) / STD).astype(np.float32)
    values = np.ascontiguousarray(values.transpose(2, 0, 1) if CHANNELS_FIRST else values)
    if HOST_GRAPH:
        values = HOST.run(None, {{HOST.get_inputs()[0].name: values[None]}})[0][0]
    return torch.from_numpy(values)
'''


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
    if record.target != "metis":
        if not (folding := record.normalization) or folding == _identity(folding):
            return {}
        return {SCRIPT: f"normalization1 = normalization({[*folding.mean]}, {[*folding.std]})\n"}
    files = {AXELERA_CONFIG: json.dumps(_QUARTER) + "\n"}
    if source.preprocessing and len(record.inputs) == 1:
        shape = source.probes[0][0].shape
        files[TRANSFORM] = transform_script(
            source.preprocessing, in_pixel_units(source), shape, record.host_before
        )
    return files


def next_steps(
    record: Record, folder: Path, files: set[str], images: Path | None, pictures: int
) -> tuple[list[str], list[str]]:
    """The commands, quoted for a POSIX shell, and notes on using them.

    `pictures` is how many there were to calibrate on, and `images` their folder.
    """
    if record.target == "metis":
        steps, notes = _metis(files, images, pictures)
    else:
        steps, notes = _hailo(record, files, pictures)
    return [shlex.join(words) for words in (["cd", str(folder.absolute())], *steps)], notes


def _hailo(record: Record, files: set[str], pictures: int) -> tuple[list[list[str]], list[str]]:
    chip = ["--hw-arch", record.target]
    parse = ["hailo", "parser", "onnx", DEVICE, *chip, "--har-path", "model.har"]
    parse += ["--start-node-names", *record.start_nodes, "--end-node-names", *record.end_nodes]
    optimize = ["hailo", "optimize", "model.har", *chip, "--calib-set-path", CALIBRATION]
    optimize += ["--model-script", SCRIPT] if SCRIPT in files else []
    optimize += ["--output-har-path", "model_optimized.har"]
    build = ["hailo", "compiler", "model_optimized.har", *chip, "--output-dir", "."]
    notes = [
        f"Use version {5 if record.target == 'hailo10h' else 3}.x of the Dataflow Compiler.",
        "If the parser offers other end nodes or an NMS, answer no.",
    ]
    if 0 < pictures < _HAILO_PICTURES:
        notes.append(
            f"Too few calibration pictures: {pictures}. With fewer than {_HAILO_PICTURES:,}, or "
            "with no GPU, Hailo's optimizer drops to level 0, which costs accuracy."
        )
    if CALIBRATION not in files:
        kind = "pixels, 0..255" if record.normalization else "the device graph's own inputs"
        shapes = " and ".join(str(cut.device_shape[1:]) for cut in record.inputs)
        notes.append(
            f"{CALIBRATION} is yours to make: a stack of {_HAILO_PICTURES:,} {shapes} arrays of "
            f"{kind}. For a device graph with one input, --calib IMAGES writes it."
        )
    return [parse, optimize, build], notes


def _metis(
    files: set[str], images: Path | None, pictures: int
) -> tuple[list[list[str]], list[str]]:
    build = ["axcompile", "-i", DEVICE, "--conf", AXELERA_CONFIG, "-o", "build"]
    notes = [
        f"{AXELERA_CONFIG} sets resources_used to 0.25, so that all four cores can hold a copy.",
        "In SDK 1.5.2, `axcompile` is called `compile`.",
    ]
    if TRANSFORM not in files:
        random = "This calibrates on random data. Axelera's Python API takes real inputs."
        return [build], [random, *notes]
    build += ["--imageset", str(images.absolute()) if images else "IMAGES"]
    if not images:
        notes.insert(0, "Replace IMAGES with a folder of typical pictures.")
    if 0 < pictures < _AXELERA_PICTURES:
        notes.append(
            f"Too few calibration pictures: {pictures}. Axelera asks for {_AXELERA_PICTURES} to "
            "400. With fewer, the ranges may clip on other pictures."
        )
    return [[*build, "--transform", TRANSFORM]], notes


def _identity(folding: Folding) -> Folding:
    return Folding((0.0,) * len(folding.mean), (1.0,) * len(folding.std))


def transform_script(
    preprocessing: PreprocessConfig, folding: Folding, shape: tuple[int, ...], host_before: bool
) -> str:
    """The text of transform.py, with which Axelera's compiler prepares its calibration pictures.

    `shape` is the source model's input, and `folding` its normalization in pixel units. The script
    runs in the compiler's environment, which may have no edgerun, so it repeats the geometry of
    `core.geometry.place`. A test holds the two together for every fit and filter.
    """
    is_first = shape[1] in (1, 3)
    settings = {
        "HEIGHT, WIDTH": shape[2:] if is_first else shape[1:3],
        "FIT, CROP, FILL": (preprocessing.fit, preprocessing.crop, preprocessing.fill),
        "RESAMPLE": preprocessing.resample,
        "CHANNELS, CHANNELS_FIRST": (preprocessing.channels, is_first),
        "MEAN": folding.mean,
        "STD": folding.std,
        "HOST_GRAPH": BEFORE if host_before else None,
    }
    return _SCRIPT.format(settings="".join(f"{k} = {v!r}\n" for k, v in settings.items()))
