"""The loops of decoding. Each module is imported on first use, because that loads numba, and
recognising a model needs none of them.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["anchors", "distances", "maps", "masks", "nms", "priors", "scan"]

if TYPE_CHECKING:
    from edgerun.decode.kernels import anchors, distances, maps, masks, nms, priors, scan


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.{name}")
