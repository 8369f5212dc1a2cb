"""The Axelera Metis."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgerun.core.spec import RECORDED_FACTS, ModelSpec
from edgerun.errors import ModelError
from edgerun.vendors.axelera.backend import AxeleraBackend, AxeleraOptions, is_fitted
from edgerun.vendors.axelera.build import read_build
from edgerun.vendors.axelera.descriptions import Descriptions
from edgerun.vendors.axelera.diagnoses import AxeleraDiagnoses
from edgerun.vendors.axelera.manifest import CLI_MANIFEST_FILE, MANIFEST_FILE
from edgerun.vendors.backend import Backend
from edgerun.vendors.diagnoses import Diagnoses
from edgerun.vendors.repository import ModelRepository
from edgerun.vendors.vendor import OpenRequest, Vendor, visible_paths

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


class Axelera(Vendor):
    name = "axelera"
    formats = ("axelera",)
    suffixes = (".json", ".zip", ".axm", ".axe")
    file_kinds = "an Axelera build (its folder, manifest, model.json, .zip or .axm)"
    options = AxeleraOptions
    repository = REPOSITORY

    def claims(self, path: Path) -> bool:
        """Any folder, since a build may lie deep inside it. A packed folder has the same layout."""
        return path.is_dir() or super().claims(path)

    def read(
        self, path: Path, options: Mapping[str, Any], size: tuple[int, int] | None
    ) -> ModelSpec:
        if path.suffix.lower() == ".axe" and path.is_file():
            raise ModelError(
                f"{path} is a whole pipeline for Axelera's Pipeline Builder, not one model. It is "
                "a zip: unpack it and pass one of the .axm files inside."
            )
        descriptions = Descriptions(options.get(RECORDED_FACTS, {}))
        return replace(read_build(path, descriptions), runtime_facts=descriptions.given)

    def find_builds(self, folder: Path) -> dict[Path, Path]:
        """One model may have a manifest for each batch size, so `read` chooses among them."""
        for name in (MANIFEST_FILE, CLI_MANIFEST_FILE, "*.axm"):
            if found := visible_paths(folder, f"**/{name}"):
                return {found[0]: folder}
        return {}

    def open(self, spec: ModelSpec, request: OpenRequest) -> Backend:
        return AxeleraBackend(spec, request.device_id, request.options, request.timeout)

    def diagnoses(self) -> Diagnoses:
        return AxeleraDiagnoses()


VENDOR = Axelera()
