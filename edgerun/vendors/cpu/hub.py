"""The files that transformers and timm save beside a model: its preprocessing and class names."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from edgerun.core.config import Config, parse_config
from edgerun.core.labels import parse_labels
from edgerun.errors import ModelError
from edgerun.vendors.json_files import convert, read_json

_Side = Annotated[int, msgspec.Meta(ge=1)]
_Values = float | tuple[float, ...]
_PILLOW_NEAREST = 0
_CONVNEXT_STRETCHES_FROM = 384
_TASKS = {
    "ForImageClassification": "classify",
    "ForSemanticSegmentation": "semantic",
    "ForDepthEstimation": "depth",
    "ForImageSuperResolution": "image",
}


class _Size(msgspec.Struct):
    height: _Side | None = None
    width: _Side | None = None
    shortest_edge: _Side | None = None


class _Processor(msgspec.Struct):
    size: _Side | _Size | None = None
    crop_size: _Side | _Size | None = None
    crop_pct: float | None = None
    do_center_crop: bool | None = None
    do_rescale: bool = True
    rescale_factor: Annotated[float, msgspec.Meta(gt=0)] = 1 / 255
    do_normalize: bool = True
    image_mean: _Values | None = None
    image_std: _Values | None = None
    do_flip_channel_order: bool = False
    resample: int | None = None


class _Transformers(msgspec.Struct):
    architectures: tuple[str, ...] | None = None
    id2label: dict[str, str] | None = None


class _Pretrained(msgspec.Struct):
    input_size: tuple[int, int, int] | None = None
    mean: _Values | None = None
    std: _Values | None = None
    crop_pct: float | None = None
    crop_mode: str = "center"
    interpolation: str | None = None


class _Timm(msgspec.Struct):
    pretrained_cfg: _Pretrained
    label_names: Any = None


def read_hub_files(folder: Path) -> list[tuple[str, Config]]:
    """(file name, settings) for each such file. The preprocessor's comes last, and so wins."""
    if folder.name == "onnx" and not (folder / "config.json").is_file():  # the hub's layout
        folder = folder.parent
    found = []
    for name, read in (("config.json", _read_model), ("preprocessor_config.json", _read_processor)):
        if (path := folder / name).is_file() and (values := read(path)):
            found.append((name, parse_config(values, str(path))))
    return [(name, config) for name, config in found if config != Config()]


def _read_model(path: Path) -> dict[str, Any] | None:
    try:
        document = read_json(path)
    except ModelError:  # any program may keep a config.json, in any dialect
        return None
    if not isinstance(document, dict):
        return None
    if "pretrained_cfg" in document:
        return _from_timm(convert(document, _Timm, path), path)
    if "model_type" in document and document.keys() & {"architectures", "id2label"}:
        return _from_transformers(convert(document, _Transformers, path), path)
    return None


def _from_timm(timm: _Timm, path: Path) -> dict[str, Any]:
    given = timm.pretrained_cfg
    is_stretched = given.crop_mode == "squash"
    return {
        "size": given.input_size and given.input_size[1:],
        "mean": given.mean,
        "std": given.std,
        "fit": "stretch" if is_stretched else "crop",
        "crop": None if is_stretched else given.crop_pct and min(given.crop_pct, 1),
        "resample": given.interpolation and _resample(given.interpolation == "nearest"),
        "labels": parse_labels(timm.label_names, str(path)) if timm.label_names else None,
    }


def _from_transformers(model: _Transformers, path: Path) -> dict[str, Any]:
    names = " ".join(model.architectures or ())
    labels = parse_labels(model.id2label, str(path)) if model.id2label else None
    return {
        "task": next((task for kind, task in _TASKS.items() if kind in names), None),
        "labels": None if labels == ("LABEL_0", "LABEL_1") else labels,  # written for any model
    }


def _read_processor(path: Path) -> dict[str, Any]:
    given = convert(read_json(path), _Processor, path)
    return {
        **_framing(given),
        **_normalization(given),
        "channels": "bgr" if given.do_flip_channel_order else "rgb",
        "resample": None
        if given.resample is None
        else _resample(given.resample == _PILLOW_NEAREST),
    }


def _resample(is_nearest: bool) -> str:
    """Both libraries antialias even their bilinear resize, which "linear" does not."""
    return "linear" if is_nearest else "bicubic"


def _normalization(given: _Processor) -> dict[str, Any]:
    if given.do_normalize and given.image_mean is None:
        return {}
    mean, std = (given.image_mean, given.image_std) if given.do_normalize else (None, None)
    white = 255 * (given.rescale_factor if given.do_rescale else 1)

    def share(values: _Values) -> _Values:
        return tuple(v / white for v in values) if isinstance(values, tuple) else values / white

    return {"mean": share(mean or 0.0), "std": share(std or 1.0)}


def _framing(given: _Processor) -> dict[str, Any]:
    resized, cropped = _sides(given.size), _sides(given.crop_size)
    if resized is None:
        return {}
    if given.crop_pct is not None and cropped is None:  # ConvNeXt and ResNet: `size` is final
        if resized[0] < _CONVNEXT_STRETCHES_FROM:
            return {"size": resized, "fit": "crop", "crop": given.crop_pct}
    elif cropped and given.do_center_crop is not False:
        share = given.crop_pct or min(cropped[0] / resized[0], 1)
        return {"size": cropped, "fit": "crop", "crop": share}
    return {"size": resized, "fit": "stretch"}


def _sides(size: int | _Size | None) -> tuple[int, int] | None:
    if isinstance(size, _Size) and size.height and size.width:
        return size.height, size.width
    side = size.shortest_edge if isinstance(size, _Size) else size
    return None if side is None else (side, side)
