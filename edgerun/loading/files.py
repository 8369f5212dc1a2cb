"""A file or folder becomes a `ModelSpec`. Nothing here imports a vendor's package."""

import os
from pathlib import Path

from edgerun.core.config import CONFIG_FILE
from edgerun.core.spec import ModelSpec
from edgerun.errors import ModelError
from edgerun.loading.split import SPLIT_FILE, is_split, read_split
from edgerun.vendors.axelera.build import read_build
from edgerun.vendors.axelera.manifest_v2 import Describe
from edgerun.vendors.cpu.onnx_file import read_onnx
from edgerun.vendors.hailo.hef import read_hef
from edgerun.vendors.hailo.hef_container import verify_hef

__all__ = ["Describe", "find_config", "read_spec", "verify_hef"]


def read_spec(
    path: Path,
    *,
    size: tuple[int, int] | None = None,
    describe: Describe | None = None,
    group: str | None = None,
    nms_by_score: bool = False,
) -> ModelSpec:
    """Read a HEF, an ONNX file, a split folder, or a build in any layout of docs/formats.md.

    `size` is the height and width for an ONNX file that leaves them open. `describe` asks the
    vendor's runtime for the tensors of a `model.json`, which only manifest 2.0 needs. `group` names
    one of a HEF's network groups. `nms_by_score` asks for that layout of its NMS output, where the
    output has one: `spec.nms.layout` tells.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would follow a link's new name
    suffix = path.suffix.lower()
    try:
        if is_split(folder := path.parent if path.name == SPLIT_FILE else path):
            return read_split(folder, describe, group)
        if path.is_dir():
            return read_build(path, describe)
        if not path.is_file():
            raise ModelError(f"There is no file or folder {path}. Check the path.")
        if suffix == ".hef":
            return read_hef(path, group, nms_by_score=nms_by_score)
        if suffix == ".onnx":
            return read_onnx(path, size)
        if suffix in (".json", ".zip", ".axm"):
            return read_build(path, describe)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    if suffix == ".axe":
        raise ModelError(
            f"{path} is a whole pipeline for Axelera's Pipeline Builder, not one model. It is a "
            "zip: unpack it and pass one of the .axm files inside."
        )
    raise ModelError(
        f"{path} is not a kind of file that edgerun reads. Pass a .hef or .onnx file, or an "
        "Axelera build: its folder, manifest, model.json, .zip or .axm."
    )


def find_config(path: Path, spec: ModelSpec | None = None) -> Path | None:
    """The edgerun.toml that applies to the model at `path`, if there is one."""
    folders = spec.config_folders if spec else (path if path.is_dir() else path.parent,)
    return next((file for folder in folders if (file := folder / CONFIG_FILE).is_file()), None)
