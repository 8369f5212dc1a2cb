"""A file or folder becomes a `ModelSpec`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgerun.core.config import CONFIG_FILE
from edgerun.core.spec import ModelSpec
from edgerun.errors import ModelError
from edgerun.loading.split import SPLIT_FILE, is_split, read_split
from edgerun.vendors import all_vendors


def read_spec(
    path: Path, options: Mapping[str, Any] | None = None, *, size: tuple[int, int] | None = None
) -> ModelSpec:
    """Read a split folder, or else have the first vendor that claims `path` read it.

    `options` are the `device_options`, some of which choose among a file's contents. `size` is the
    height and width for a file that leaves them open.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would follow a link's new name
    try:
        if is_split(folder := path.parent if path.name == SPLIT_FILE else path):
            return read_split(folder, options or {})
        if not (path.is_file() or path.is_dir()):
            raise ModelError(f"There is no file or folder {path}. Check the path.")
        for vendor in all_vendors():
            if vendor.claims(path):
                return vendor.read(path, options or {}, size)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    kinds = ", or ".join(vendor.file_kinds for vendor in all_vendors())
    raise ModelError(f"{path} is not a kind of file that edgerun reads. Pass {kinds}.")


def find_config(path: Path, spec: ModelSpec | None = None) -> Path | None:
    """The edgerun.toml that applies to the model at `path`, if there is one."""
    folders = spec.config_folders if spec else (path if path.is_dir() else path.parent,)
    return next((file for folder in folders if (file := folder / CONFIG_FILE).is_file()), None)
