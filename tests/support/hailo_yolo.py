"""yolov5n's real weights as a Hailo would run them: a written HEF, and what its chip computes."""

import numpy as np

from tests.support import builds, plain
from tests.support.hefs import Layer, Nms, write_hef
from tests.support.networks import ANCHORS, STRIDES

ORDER = (2, 0, 1)  # a compiler's order is arbitrary
PICTURE = Layer("net/input", (640, 640, 3))


def raw_heads(data, path, dtype="uint8", *, sigmoid=True, per_channel=False, **hef):
    """Writes the HEF and returns the stand-in's `compute`."""
    top, logits = np.iinfo(dtype).max, builds.yolov5n_heads(data)
    scale, zero_point = (1 / top, 0) if sigmoid else (24 / top, round(top * 2 / 3))
    if per_channel:
        scale = tuple(scale * np.random.default_rng(0).uniform(0.8, 1.5, 255))
    grids = [640 // STRIDES[level] for level in ORDER]
    layers = [Layer(f"net/conv{g}", (g, g, 255), dtype, scale, zero_point) for g in grids]
    write_hef(path, [PICTURE], layers, **hef)

    def compute(inputs):
        heads = logits(plain.to_tensor(inputs[0][..., ::-1]))
        heads = [plain.sigmoid(heads[level]) if sigmoid else heads[level] for level in ORDER]
        return [plain.quantize(h, np.asarray(scale), zero_point, [0] * 8, dtype)[0] for h in heads]

    return compute


def with_nms(data, path, hailo, **hef):
    """The same behind HailoRT's NMS, at the thresholds that `hailo` has been given."""
    logits = builds.yolov5n_heads(data)
    layers = [Layer(f"net/conv{g}", (g, g, 255), scale=1 / 255) for g in (80, 40, 20)]
    write_hef(path, [PICTURE], layers, nms=Nms("yolov5", 80, score_threshold=0.6), **hef)

    def compute(inputs):
        heads = logits(plain.to_tensor(inputs[0][..., ::-1]))
        heads = [np.round(plain.sigmoid(head) * 255) / 255 for head in heads]
        rows = plain.yolov5_rows(heads, STRIDES, ANCHORS)[0]
        limits = {"conf": hailo.score_threshold or 0.6, "iou_limit": hailo.iou_threshold or 0.6}
        scores = rows[:, 4:5] * rows[:, 5:]
        return [plain.by_class_buffer(plain.corners(rows), scores, (640, 640), **limits)]

    return compute
