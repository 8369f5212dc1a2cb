"""YOLOv3, v4, v5, v7 and YOLOv5-face: a box for each anchor of each cell."""

from edgerun.decode.families.yolov5.matching import FAMILY

__all__ = ["FAMILY"]
