"""Writes transform.py, with which Axelera's compiler prepares its calibration pictures.

The script runs in the compiler's environment, which may have no edgerun, so it repeats the
geometry of `core.geometry.place`. A test holds the two together for every fit and filter.
"""

from edgerun.loading.split import BEFORE, Folding
from edgerun.preprocess.config import PreprocessConfig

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


def transform_script(
    preprocessing: PreprocessConfig, folding: Folding, shape: tuple[int, ...], host_before: bool
) -> str:
    """`shape` is the source model's input, and `folding` its normalization in pixel units."""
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
