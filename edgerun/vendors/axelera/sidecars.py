"""What the files beside a build say of its source model: class names, anchors, size and task."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from edgerun.core.config import Config, Settings, parse_config
from edgerun.core.labels import parse_labels, read_document
from edgerun.core.validation import convert, read_json
from edgerun.errors import ModelError
from edgerun.vendors.axelera.archive import holds_build
from edgerun.vendors.metadata import TASKS, parse_export


class _Yolo(msgspec.Struct):
    stride: tuple[float, ...] | None = None
    anchors: tuple[tuple[float, ...], ...] | None = None  # in strides


class _Extras(msgspec.Struct):
    yolo: _Yolo | None = msgspec.field(default=None, name="YOLO")


class _ModelInfo(msgspec.Struct):
    task_category: str | None = None
    input_tensor_shape: tuple[int, ...] | None = None
    input_tensor_layout: str | None = None
    input_color_format: str | None = None
    labels: Any = None
    extra_kwargs: _Extras | None = None


def read_sidecars(
    manifest: Path, document: Mapping[str, Any], archive: Path | None
) -> tuple[Config, str]:
    """The merged metadata of a build and the files that it came from. Nearer files win."""
    folder = manifest.parent
    folders = [folder]
    if folder.name.isdecimal() or any(
        file.stem == folder.name or holds_build(file, manifest)
        for file in folder.parent.glob("*.axm")
        if file.is_file()
    ):
        folders.insert(0, folder.parent)
    if archive and archive.suffix.lower() == ".axm":
        folders.insert(0, archive.parent)
    sources = [(f"model_metadata in {manifest.name}", _embedded(document.get("model_metadata")))]
    for place in folders:
        if (file := place / "model_info.json").is_file():
            sources.append((file.name, _read_model_info(file)))
        if (file := place / "metadata.yaml").is_file():
            sources.append((file.name, parse_export(read_document(file), str(file))))
    merged = Settings.merge(sources)
    return merged.config, " and ".join(sorted(set(merged.origins.values()))) or manifest.name


def _embedded(metadata: object) -> Config:
    try:
        return parse_export(metadata, "model_metadata")
    except ModelError:  # its schema is not published, so ignore a mismatch
        return Config()


def _read_model_info(path: Path) -> Config:
    info = convert(read_json(path), _ModelInfo, path)
    shape, colour = info.input_tensor_shape or (), str(info.input_color_format).lower()
    sizes = {"NCHW": shape[2:], "NHWC": shape[1:3]} if len(shape) == 4 else {}
    yolo = info.extra_kwargs.yolo if info.extra_kwargs else None
    values = {
        "task": TASKS.get(str(info.task_category).lower()),
        "size": sizes.get(info.input_tensor_layout or "NCHW"),
        "channels": colour if colour in ("rgb", "bgr") else None,
        "labels": parse_labels(info.labels, str(path)) if info.labels else None,
        "anchors": _anchors_in_pixels(yolo, path) if yolo else None,
    }
    return parse_config(values, str(path))


def _anchors_in_pixels(yolo: _Yolo, path: Path) -> list[list[float]] | None:
    if not yolo.anchors or not yolo.stride:
        return None
    if len(yolo.anchors) != len(yolo.stride):
        raise ModelError(
            f"{path} has anchors for {len(yolo.anchors)} grids but {len(yolo.stride)} strides. "
            "Copy it again from the build."
        )
    grids = sorted(zip(yolo.stride, yolo.anchors, strict=True))
    return [[side * stride for side in anchors] for stride, anchors in grids]
