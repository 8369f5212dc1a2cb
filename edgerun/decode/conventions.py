"""The preprocessing that a family's own code fixes. docs/settings.md lists the same table.

A convention is the last source of a fact, and a float network's weights can overrule it. A kind of
network that people train in several ways has no entry, and is refused until its settings say how.
"""

from edgerun.core.config import Config
from edgerun.preprocess.config import IMAGENET

_BYTES = 1 / 255  # the `std` that leaves pixels in 0..255
_FACE = ("face",)

CONVENTIONS = {
    "yolo": Config(fit="letterbox", mean=0.0, std=1.0),
    "yolov4": Config(fit="stretch", mean=0.0, std=1.0),
    "yolov5_face": Config(fit="letterbox", mean=0.0, std=1.0, labels=_FACE),
    "yolov8_face": Config(
        fit="letterbox", fill=0, resample="area", mean=0.0, std=1.0, labels=_FACE
    ),
    "yolox": Config(fit="corner", channels="bgr", mean=0.0, std=_BYTES),
    "damoyolo": Config(fit="corner", fill=0, mean=0.0, std=_BYTES),
    "nanodet": Config(
        fit="letterbox",
        fill=0,
        resample="area",
        channels="bgr",
        mean=IMAGENET.mean[::-1],
        std=IMAGENET.std[::-1],
    ),
    "detr": Config(fit="stretch", mean=IMAGENET.mean, std=IMAGENET.std),
    "rtdetr": Config(fit="stretch", mean=0.0, std=1.0),
    "tensorflow": Config(fit="stretch", mean=0.5, std=0.5),  # its Object Detection API
    "pinto": Config(fit="stretch", channels="bgr", mean=0.0, std=_BYTES),  # scaled in the graph
    "scrfd": Config(fit="corner", fill=0, mean=0.5, std=128 / 255, labels=_FACE),
    "retinaface": Config(
        fit="corner",
        fill=0,
        channels="bgr",
        mean=(104 / 255, 117 / 255, 123 / 255),
        std=_BYTES,
        labels=_FACE,
    ),
    "lightface": Config(fit="stretch", mean=127 / 255, std=128 / 255, labels=_FACE),
    "yunet": Config(fit="corner", fill=0, channels="bgr", mean=0.0, std=_BYTES, labels=_FACE),
    "palm": Config(
        fit="letterbox",
        fill=0,
        resample="warp",
        mean=0.0,
        std=1.0,
        nms="weighted",
        labels=("palm",),
    ),
    "mediapipe": Config(fit="stretch", mean=0.0, std=1.0),  # its face and hand landmarks
    "paddleocr": Config(fit="height", fill=127, channels="bgr", mean=0.5, std=0.5),
    "lprnet": Config(fit="stretch", channels="bgr", mean=0.5, std=128 / 255),
    "imagenet": Config(
        fit="crop", crop=0.875, resample="bicubic", mean=IMAGENET.mean, std=IMAGENET.std
    ),
}
