"""A file or folder becomes a `ModelSpec`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgerun.core.config import Config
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
    path = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would follow every link
    model = follow_link(path)
    spec = _read(model, options or {}, size)
    if model != path and model.is_file() and spec.metadata == Config():
        # The link's target may be the model alone, with the exporter's files beside the link.
        with suppress(ModelError):
            if (linked := _read(path, options or {}, size)).metadata != Config():
                spec, linked = linked, spec
            linked.release()
    return spec


def _read(path: Path, options: Mapping[str, Any], size: tuple[int, int] | None) -> ModelSpec:
    try:
        if is_split(folder := path.parent if path.name == SPLIT_FILE else path):
            return read_split(folder, options)
        if not (path.is_file() or path.is_dir()):
            raise ModelError(f"There is no file or folder {path}. Check the path.")
        for vendor in all_vendors():
            if vendor.claims(path):
                return vendor.read(path, options, size)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    kinds = ", or ".join(vendor.file_kinds for vendor in all_vendors())
    raise ModelError(f"{path} is not a kind of file that edgerun reads. Pass {kinds}.")


def follow_link(path: Path) -> Path:
    """The model that a symbolic link stands for.

    A link into a store of nameless files, such as Hugging Face's cache, is the model itself.
    """
    with suppress(OSError):  # reading the file reports the error
        while path.is_symlink():
            target = path.parent / path.readlink()
            if target.is_dir():
                return target.resolve()
            if not is_model_file(target):
                break
            path = target.parent.resolve() / target.name
    return path


def is_model_file(path: Path) -> bool:
    return path.is_file() and any(vendor.repository.names_of(path) for vendor in all_vendors())
