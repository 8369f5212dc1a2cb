"""Exports that choose their own boxes, by an NMS or a top-k in the graph."""

from edgerun.decode.families.boxes.matching import FAMILY

__all__ = ["FAMILY"]
