"""Networks that give the keypoints of one person, face or hand, in a crop of it."""

from edgerun.decode.families.landmarks.matching import FAMILY

__all__ = ["FAMILY"]
