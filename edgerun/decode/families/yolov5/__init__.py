"""YOLOv5 and v7: a box for each anchor of each cell."""

from edgerun.decode.families.yolov5.matching import FAMILY

__all__ = ["FAMILY"]
