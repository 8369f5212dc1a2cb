"""YOLOv6, 8, 9, 10, 11 and 26: a box for each cell, as four distances from its centre."""

from edgerun.decode.families.yolov8.matching import FAMILY

__all__ = ["FAMILY"]
