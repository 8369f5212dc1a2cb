"""Builds for the Metis: the Voyager SDK's folders, archives, and Ultralytics' exports."""

import os
import re
from pathlib import Path

from edgerun.vendors.axelera.backend import is_fitted
from edgerun.vendors.repository import ModelRepository

# The zoo's name for a network's standard weights. Its other releases (-v5-), variants (-relu-)
# and data sets are other models, and answer only to their full names.
_ZOO_NAME = re.compile(r"(.+?)(?:-v7)?-(?:coco|imagenet)(?:-onnx)?", re.IGNORECASE)
_PROGRAMS = ("model.json", "*/model.json", "*/*/model.json", "*.axm")


def _folders() -> list[Path]:
    sdk = os.environ.get("AXELERA_FRAMEWORK")
    builds = [Path(sdk).expanduser() / "build"] if sdk else []
    examples = os.path.expanduser("~/.cache/axelera/runtime2")  # noqa: PTH111 - Path's may raise
    return [*builds, Path(examples)]


def _names_of(path: Path) -> list[str]:
    if path.suffix.lower() in (".axm", ".zip") and path.is_file():
        name = path.stem
    elif path.is_dir() and any(any(path.glob(pattern)) for pattern in _PROGRAMS):
        name = path.name
    else:
        return []
    zoo = _ZOO_NAME.fullmatch(name)
    return [name, zoo[1] if zoo else name.removesuffix("_axelera_model")]


REPOSITORY = ModelRepository(
    device="axelera",
    is_fitted=is_fitted,
    names_of=_names_of,
    how_to_get="Build it in the Voyager SDK with `./deploy.py NETWORK` (the zoo's names are like "
    "yolov5s-v7-coco) and set AXELERA_FRAMEWORK to the SDK's folder, or put {name}.axm or a "
    'build folder in one of those folders. To run the float model instead, pass device="cpu".',
    folders=_folders,
)
