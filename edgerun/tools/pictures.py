"""The typical pictures that a model is calibrated or compared on."""

import os
from collections.abc import Iterable
from itertools import chain, zip_longest
from pathlib import Path

from edgerun.images import list_images
from edgerun.tools.evaluate.dataset import is_image, visible


def typical_pictures(paths: Iterable[Path]) -> list[Path]:
    """As `list_images`, but a folder with no pictures of its own stands for the folders in it.

    The folders take turns, so that a compiler that reads only the first pictures sees every class.
    """
    groups = [list_images([each]) for path in paths for each in _class_folders(path) or [path]]
    return [picture for picture in chain(*zip_longest(*groups)) if picture]


def _class_folders(path: Path) -> list[Path]:
    inside = visible(path) if os.access(path, os.R_OK) else []  # `list_images` says why not
    return [] if any(map(is_image, inside)) else [each for each in inside if each.is_dir()]
