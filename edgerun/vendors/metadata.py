"""What exporters record of the source model: class names, size, task and keypoints."""

from typing import Any

import msgspec

from edgerun.core.config import Config, parse_config
from edgerun.core.labels import parse_labels
from edgerun.core.validation import convert

# The outputs of a pose or segmentation model can pass for boxes, so a stated task settles it.
TASKS = {
    **dict.fromkeys(("detect", "objectdetection"), "detect"),
    **dict.fromkeys(("segment", "instancesegmentation"), "segment"),
    **dict.fromkeys(("pose", "keypointdetection"), "pose"),
    **dict.fromkeys(("classify", "classification"), "classify"),
    **dict.fromkeys(("semantic", "semanticsegmentation"), "semantic"),
    "obb": "obb",
    "depth": "depth",
}
# Where Ultralytics prepares pictures otherwise than is usual for the task.
_ULTRALYTICS = {
    "classify": {"mean": 0.0, "std": 1.0, "fit": "crop", "crop": 1.0},
    "semantic": {"mean": 0.0, "std": 1.0, "fit": "letterbox"},
    "depth": {"mean": 0.0, "std": 1.0, "fit": "stretch", "labels": None},
}


class _Export(msgspec.Struct):
    names: Any = None
    imgsz: int | tuple[int, int] | None = None
    task: str | None = None
    kpt_shape: tuple[int, int] | None = None


def parse_export(document: object, origin: str) -> Config:
    """The settings in Ultralytics' export metadata, from an ONNX file or a file beside a build."""
    export = convert(document, _Export, origin)
    values: dict[str, Any] = {
        "task": TASKS.get(str(export.task).lower()),
        "size": (export.imgsz,) * 2 if isinstance(export.imgsz, int) else export.imgsz,
        "labels": parse_labels(export.names, origin) if export.names else None,
        "keypoints": export.kpt_shape,
        **_ULTRALYTICS.get(str(export.task).lower(), {}),
    }
    if values["task"] == "semantic" and len(values["labels"] or ()) == 1:
        values["labels"] = ("background", *values["labels"])  # its one score makes two classes
    return parse_config(values, origin)
