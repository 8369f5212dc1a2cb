"""The files that transformers and timm save beside a model: its preprocessing and class names.

What they ask for is either followed exactly, or listed as a difference.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from edgerun.core.config import Config, Settings, parse_config
from edgerun.core.labels import parse_labels
from edgerun.core.validation import convert, read_json
from edgerun.errors import ModelError

_Side = Annotated[int, msgspec.Meta(ge=1)]
_Values = float | tuple[float, ...]
_MODEL_FILE, _PROCESSOR_FILE = "config.json", "preprocessor_config.json"
_CONVNEXT_STRETCHES_FROM = 384
_TASKS = {  # by a part of the architecture's name
    "ForImageClassification": "classify",
    "ForObjectDetection": "detect",
    "ForSemanticSegmentation": "semantic",
    "ForDepthEstimation": "depth",
    "ForImageSuperResolution": "image",
    "Model": "embed",  # a backbone with no head, such as Dinov2Model
}
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
_CLOSEST_FILTERS = {"nearest": "linear", "box": "area", "hamming": "bilinear"}  # else bicubic
# The processors whose every step is known, and the filter of each where its file names none.
_PROCESSORS = {
    **dict.fromkeys(("vit", "segformer", "mobilenetv1", "mobilenetv2"), "bilinear"),
    **dict.fromkeys(("detr", "conditionaldetr", "deformabledetr", "rtdetr", "yolos"), "bilinear"),
    **dict.fromkeys(("beit", "bit", "clip", "convnext", "deit", "dpt", "siglip"), "bicubic"),
    **dict.fromkeys(("efficientnet", "mobilevit", "poolformer"), "bicubic"),
}
_ODD_MARGIN = "where the margin is odd, the crop may lie one pixel aside"
_KEEPS_PROPORTIONS = "the picture keeps its proportions before the crop, and is not stretched"


class _Size(msgspec.Struct):
    height: _Side | None = None
    width: _Side | None = None
    shortest_edge: _Side | None = None
    longest_edge: _Side | None = None
    max_height: _Side | None = None
    max_width: _Side | None = None


class _Processor(msgspec.Struct):
    image_processor_type: str | None = None
    feature_extractor_type: str | None = None  # its name in older files
    do_resize: bool = True
    size: _Side | _Size | None = None
    max_size: _Side | None = None  # `longest_edge` in older files
    keep_aspect_ratio: bool = False
    crop_size: _Side | _Size | None = None
    crop_pct: float | None = None
    do_center_crop: bool | None = None
    do_rescale: bool = True
    rescale_factor: Annotated[float, msgspec.Meta(gt=0)] = 1 / 255
    rescale_offset: bool = False  # EfficientNet's: subtract 1 after rescaling
    do_normalize: bool = True
    image_mean: _Values | None = None
    image_std: _Values | None = None
    include_top: bool = False  # EfficientNet's: divide by the std once more
    do_flip_channel_order: bool = False
    resample: int | None = None


class _Transformers(msgspec.Struct):
    model_type: str | None = None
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


@dataclass
class HubFiles:
    """The settings in those files, and notes on where edgerun cannot match the library."""

    config: Config = field(default_factory=Config)
    origin: str = ""
    differences: list[str] = field(default_factory=list)


def read_hub_files(folder: Path, *, takes_mask: bool) -> HubFiles:
    """`takes_mask` says that the network is told which pixels are padding."""
    if folder.name == "onnx" and not (folder / _MODEL_FILE).is_file():  # the hub's layout
        folder = folder.parent
    path, document = folder / _MODEL_FILE, _read_any(folder / _MODEL_FILE)
    differences: list[str] = []
    values, model_type = {}, None
    if "pretrained_cfg" in document:
        values[path] = _from_timm(convert(document, _Timm, path), path, differences)
    elif "model_type" in document and document.keys() & {"architectures", "id2label"}:
        model = convert(document, _Transformers, path)
        values[path], model_type = _from_transformers(model, path), model.model_type
    if (path := folder / _PROCESSOR_FILE).is_file():  # it comes last, and so wins
        processor = convert(read_json(path), _Processor, path)
        values[path] = _from_processor(processor, model_type, takes_mask, differences)
    configs = {path.name: parse_config(each, str(path)) for path, each in values.items()}
    origin = " and ".join(name for name, config in configs.items() if config != Config())
    return HubFiles(Settings.merge(configs.items()).config, origin, differences)


def _read_any(path: Path) -> dict[str, Any]:
    """Any program may keep a config.json, in any dialect."""
    try:
        document = read_json(path) if path.is_file() else None
    except ModelError:
        return {}
    return document if isinstance(document, dict) else {}


def _from_timm(timm: _Timm, path: Path, differences: list[str]) -> dict[str, Any]:
    given = timm.pretrained_cfg
    share, is_stretched = given.crop_pct, given.crop_mode == "squash"
    if given.crop_mode == "border" or (share or 1) > 1:
        differences.append("the picture's centre is cropped, and no border is added")
    elif is_stretched and share != 1:
        differences.append("the stretched picture is not cropped")
    elif share == 1 and not is_stretched:
        differences.append(_ODD_MARGIN)
    return {
        "size": given.input_size and given.input_size[1:],
        "mean": given.mean,
        "std": given.std,
        "fit": "stretch" if is_stretched else "crop",
        "crop": None if is_stretched else share and min(share, 1),
        "resample": _resample(given.interpolation, differences),
        "labels": parse_labels(timm.label_names, str(path)) if timm.label_names else None,
    }


def _from_transformers(model: _Transformers, path: Path) -> dict[str, Any]:
    names = " ".join(model.architectures or ())
    labels = parse_labels(model.id2label, str(path)) if model.id2label else None
    return {
        "task": next((task for kind, task in _TASKS.items() if kind in names), None),
        "labels": None if labels == ("LABEL_0", "LABEL_1") else labels,  # written for any model
    }


def _from_processor(
    given: _Processor, model_type: str | None, takes_mask: bool, differences: list[str]
) -> dict[str, Any]:
    name = given.image_processor_type or given.feature_extractor_type or model_type or ""
    kind = re.sub("(ImageProcessor|FeatureExtractor).*|_", "", name).lower()
    if kind not in _PROCESSORS:
        differences.append(f"any steps that are special to {name or 'its processor'} are left out")
    wanted = _PROCESSORS.get(kind)
    if given.resample is not None:
        wanted = _PILLOW_FILTERS.get(given.resample, str(given.resample))
    return {
        **(
            _bounded(bounds, takes_mask, differences)
            if (bounds := _bounds(given))
            else _framing(given, kind, differences)
        ),
        **_normalization(given),
        "channels": "bgr" if given.do_flip_channel_order else "rgb",
        "resample": _resample(wanted, differences),
    }


def _resample(wanted: str | None, differences: list[str]) -> str | None:
    if wanted in (None, "bilinear", "bicubic"):
        return wanted
    closest = _CLOSEST_FILTERS.get(wanted, "bicubic")
    differences.append(f"the filter is {closest}, not {wanted}")
    return closest


def _normalization(given: _Processor) -> dict[str, Any]:
    if given.do_normalize and given.image_mean is None:
        return {}
    mean, std = (given.image_mean, given.image_std) if given.do_normalize else (None, None)
    white = 255 * (given.rescale_factor if given.do_rescale else 1)

    def share(values: _Values, offset: float = 0, power: int = 1) -> _Values:
        if isinstance(values, tuple):
            return tuple((value**power + offset) / white for value in values)
        return (values**power + offset) / white

    return {
        "mean": share(mean or 0.0, offset=given.do_rescale and given.rescale_offset),
        "std": share(std or 1.0, power=2 if given.include_top else 1),
    }


def _framing(given: _Processor, kind: str, differences: list[str]) -> dict[str, Any]:
    if not given.do_resize:
        differences.append("the picture is resized to the input, though do_resize is false")
        return {}
    resized, cropped = _sides(given.size), _sides(given.crop_size)
    if resized is None:
        return {}
    by_short_side = isinstance(given.size, _Size) and not given.size.height
    if given.crop_pct is not None and cropped is None:  # ConvNeXt and ResNet: `size` is final
        if resized[0] >= _CONVNEXT_STRETCHES_FROM:
            return {"size": resized, "fit": "stretch"}
        cropped, share = resized, given.crop_pct
    elif cropped and given.do_center_crop is not False:
        share = given.crop_pct or cropped[0] / resized[0]
        # A bare number is the short side, except to these two.
        if not by_short_side and (isinstance(given.size, _Size) or kind in ("deit", "beit")):
            if cropped == resized:
                return {"size": resized, "fit": "stretch"}
            differences.append(_KEEPS_PROPORTIONS)
    else:
        if by_short_side or given.keep_aspect_ratio:
            differences.append("the picture is stretched, and does not keep its proportions")
        return {"size": resized, "fit": "stretch"}
    if share != 1:
        differences.append(_ODD_MARGIN if share < 1 else "no border is added around the crop")
    return {"size": cropped, "fit": "crop", "crop": min(share, 1)}


def _bounded(bounds: tuple[int, int], takes_mask: bool, differences: list[str]) -> dict[str, Any]:
    """DETR takes padding for part of the picture unless it is masked, and stretching harms less."""
    if takes_mask:
        differences.append("the picture is resized to fit the input, and the masked rest is grey")
        return {"size": bounds, "fit": "corner"}
    differences.append(
        "the picture does not keep its proportions; for that, export with the input pixel_mask"
    )
    return {"size": (bounds[0], bounds[0])}


def _bounds(given: _Processor) -> tuple[int, int] | None:
    """The height and width that hold a wide picture, if both sides have a limit, as DETR's have."""
    size = given.size if isinstance(given.size, _Size) else _Size(shortest_edge=given.size)
    height = size.max_height or size.shortest_edge
    width = size.max_width or size.longest_edge or given.max_size
    return (height, width) if height and width else None


def _sides(size: int | _Size | None) -> tuple[int, int] | None:
    if isinstance(size, _Size) and size.height and size.width:
        return size.height, size.width
    side = size.shortest_edge if isinstance(size, _Size) else size
    return None if side is None else (side, side)
