"""Ultralytics' Hailo export: a folder with one HEF, and a metadata.yaml that describes it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from edgerun.core.config import BOX_TASKS, Config, parse_config
from edgerun.core.labels import read_document
from edgerun.core.validation import convert
from edgerun.decode.registry import config_schema
from edgerun.errors import ModelError
from edgerun.vendors.hailo.spec import HefModelSpec
from edgerun.vendors.metadata import parse_export
from edgerun.vendors.vendor import visible_paths

METADATA_FILE = "metadata.yaml"
FOLDER_SUFFIX = "_hailo_model"


class _Export(msgspec.Struct):
    hailo_arch: str | None = None  # only the Hailo export writes it
    end2end: bool = True  # false for YOLO26's other head, which needs NMS
    cal_a: float = 1.0  # depth = exp(cal_a * output + cal_b)
    cal_b: float = 0.0


def exported_hef(folder: Path) -> Path | None:
    """The HEF of an export's folder."""
    if not (folder.name.endswith(FOLDER_SUFFIX) or (folder / METADATA_FILE).is_file()):
        return None
    hefs = visible_paths(folder, "*.[hH][eE][fF]")
    return hefs[0] if len(hefs) == 1 else None


def with_export_metadata(spec: HefModelSpec) -> HefModelSpec:
    """Any tool may leave a metadata.yaml in a folder of models, so it has to fit this HEF."""
    file = spec.path.with_name(METADATA_FILE)
    if not file.is_file():
        return spec
    try:
        metadata = _read_metadata(file, spec)
    except ModelError as error:
        text = f"not this HEF's, so its task and names are not used. {str(error).rstrip('.')}"
        assumed, warnings = {**spec.assumed, METADATA_FILE: text}, (*spec.warnings, METADATA_FILE)
        return replace(spec, assumed=assumed, warnings=warnings)
    return replace(spec, metadata=metadata, metadata_origin=str(file))


def _read_metadata(file: Path, spec: HefModelSpec) -> Config:
    if exported_hef(file.parent) is None:
        raise ModelError(f"{file.parent} holds several HEFs.")
    document = read_document(file)
    config, export = parse_export(document, str(file)), convert(document, _Export, file)
    grid = spec.inputs[0].frame.grid
    if config.size and grid and config.size != grid[:2]:
        raise ModelError(f"{file} is for pictures of {config.size}, and the HEF takes {grid[:2]}.")
    if config.labels and not (export.hailo_arch or _could_have(len(config.labels), spec)):
        raise ModelError(f"{file} names {len(config.labels)} classes, which no output has.")
    values: dict[str, Any] = msgspec.structs.asdict(config)
    if config.task == "depth":
        values["log_depth"] = (export.cal_a, export.cal_b)
    elif config.task in BOX_TASKS and export.hailo_arch and not spec.nms:
        is_yolo26 = config.task == "detect"  # any other detector gets HailoRT's NMS
        values["head"] = "yolo26" if is_yolo26 and export.end2end else "yolov8"
        values["roles"] = _roles(config.task, [tensor.shape[-1] for tensor in spec.outputs])
    return parse_config(values, str(file), config_schema())


def _roles(task: str | None, channels: list[int]) -> list[str] | None:
    """The export's order of outputs, where neither shapes nor ranges tell them apart."""
    if task == "detect" and set(channels) == {4}:
        return ["boxes"] * (len(channels) // 2) + ["scores"] * (len(channels) // 2)
    if task == "obb" and channels == [64, 1, 1] * (len(channels) // 3):
        return ["boxes", "scores", "angle"] * (len(channels) // 3)
    if task == "pose" and set(channels[::3] + channels[2::3]) == {64}:
        return ["boxes", "scores", "keypoints"] * (len(channels) // 3)
    return None


def _could_have(classes: int, spec: HefModelSpec) -> bool:
    if spec.nms:
        return spec.nms.classes == classes
    return any(
        classes == tensor.shape[-1]
        or (tensor.scale, tensor.zero_point) == (1, 0)  # or a map of ids
        for tensor in spec.outputs
    )
