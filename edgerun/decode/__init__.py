"""Device bytes to a result's columns. These names are what a family of your own is made of."""

from edgerun.decode.decoder import Decoder
from edgerun.decode.detector import Detector
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.head import Head
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.registry import register, unregister

__all__ = [
    "Candidate",
    "Decoder",
    "Detector",
    "Evidence",
    "Family",
    "Head",
    "ModelOutputs",
    "register",
    "unregister",
]
