"""Networks that give a picture or a map: super-resolution, depth, semantic segmentation."""

from edgerun.decode.families.pictures.matching import FAMILY

__all__ = ["FAMILY"]
