"""HEFs by name: Raspberry Pi OS's and hailo-apps' folders, and the Hailo Model Zoo.

The zoo's networks are recognised by the facts in zoo_networks.toml.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from edgerun.core.config import Config
from edgerun.core.labels import known_labels
from edgerun.core.spec import ModelSpec
from edgerun.errors import ModelError
from edgerun.vendors.downloads import cache_folder
from edgerun.vendors.hailo import runtime as hailo_runtime
from edgerun.vendors.hailo.heads import as_compiled
from edgerun.vendors.hailo.hef import open_hef, read_hef
from edgerun.vendors.hailo.hef_container import verify_hef
from edgerun.vendors.hailo.spec import HefModelSpec, HefSpec
from edgerun.vendors.hailo.ultralytics import FOLDER_SUFFIX, exported_hef
from edgerun.vendors.repository import Download, KnownNetwork, ModelRepository, name_key

_Version = tuple[int, ...]

_RASPBERRY_PI = Path("/usr/share/hailo-models")
_HAILO_APPS = Path("/usr/local/hailo/resources/models")
_ZOO = "https://hailo-model-zoo.s3.eu-west-2.amazonaws.com/ModelZoo/Compiled"
# Each release of the zoo and the HailoRT that it was compiled for, newest first.
_RELEASES = {
    "v5.4.0": (5, 4),
    "v5.2.0": (5, 2),
    "v5.1.0": (5, 1),
    "v2.19.0": (4, 24),
    "v2.18.0": (4, 23),
    "v2.17.0": (4, 23),
    "v2.16.0": (4, 22),
    "v2.15.0": (4, 21),
    "v2.14.0": (4, 20),
    "v2.13.0": (4, 19),
    "v2.12.0": (4, 18),
}
# The chips whose files each chip runs, best first.
_RUNS = {"hailo8": ("hailo8", "hailo8l"), "hailo8l": ("hailo8l",), "hailo10h": ("hailo10h",)}
_CHIP_TAG = re.compile(r"[_-]h(?:ailo)?(8l?|10)h?(?:_(?:mz|r?pi))?$", re.IGNORECASE)
_TAGGED_CHIPS = {"8": "hailo8", "8l": "hailo8l", "10": "hailo10h"}
_LICENCES = {
    r"yolov(5|8|1[012])[nsmlx]": "AGPL-3.0 (GPL-3.0 for early releases)",
    r"yolov[679]": "GPL-3.0",
    r"yolox": "Apache-2.0",
}
_OTHER_LICENCE = "that of the source model, to which the Hailo Model Zoo's tables link"
_RESIZE = ("fit", "crop", "fill")


def _names_of(path: Path) -> list[str]:
    if path.suffix.lower() == ".hef" and path.is_file():
        return [path.stem, _CHIP_TAG.sub("", path.stem)]
    if path.name.endswith(FOLDER_SUFFIX) and exported_hef(path):
        return [path.name, path.name.removesuffix(FOLDER_SUFFIX)]
    return []


def _folders(chips: tuple[str, ...], releases: list[str]) -> list[Path]:
    cache = cache_folder() / "hailo"
    cached = (cache / chip / release for chip in chips for release in releases)
    apps = (_HAILO_APPS / chip for chip in chips)
    return [_RASPBERRY_PI, *apps, *(folder for folder in cached if folder.is_dir())]


def read_needs(path: Path) -> HefSpec:
    """The chip and runtime that a HEF needs, which are the same for all its network groups."""
    path = exported_hef(path) or path
    first = next((group.name for group in open_hef(path).groups()), None)
    return read_hef(path, first).hef


def _tagged_chip(name: str) -> str | None:
    tag = _CHIP_TAG.search(name)
    return _TAGGED_CHIPS[tag[1].lower()] if tag else None


def _rank_without_chip(path: Path) -> int:
    chip = _tagged_chip(path.stem) or read_needs(path).chip
    return list(_RUNS).index(chip) if chip in _RUNS else len(_RUNS)


def _rank(chip: str, version: _Version, path: Path) -> int | str:
    try:
        hef = read_needs(path)
    except ModelError as error:
        if _tagged_chip(path.stem) in (None, *_RUNS[chip]):
            raise  # it may be the one that is meant, and no other may quietly take its place
        return str(error)
    return hailo_runtime.refusal(hef, chip, version) or int(hef.chip != chip)


def _in_zoo(chip: str, releases: list[str], name: str) -> Download | None:
    if not releases or _tagged_chip(name):
        return None
    name = zoo_spelling(name) or re.sub(r"^yolo(?=1[12])", "yolov", name.replace("-", "_"))
    licences = (licence for family, licence in _LICENCES.items() if re.match(family, name))
    return Download(
        f"{_ZOO}/{releases[0]}/{chip}/{name}.hef",
        sha256=None,
        licence=next(licences, _OTHER_LICENCE),
        subfolder=f"hailo/{chip}/{releases[0]}",
        verify=verify_hef,
    )


def _attach(device_id: str | None) -> ModelRepository:
    chip, version = hailo_runtime.attached_chip(device_id), hailo_runtime.runtime_version()
    releases = [
        release
        for release, needs in _RELEASES.items()
        if needs[0] == version[0] and needs <= version
    ]
    return replace(
        REPOSITORY,
        folders=partial(_folders, _RUNS[chip], releases),
        guess=partial(_in_zoo, chip, releases),
        rank=partial(_rank, chip, version),
    )


REPOSITORY = ModelRepository(
    device="hailo",
    is_fitted=hailo_runtime.is_fitted,
    names_of=_names_of,
    how_to_get="Put {name}.hef, compiled for your chip, in one of those folders (the Hailo Model "
    "Zoo's names are like yolov8n, yolov8n_seg and resnet_v1_50). To run the float model "
    'instead, pass device="cpu".',
    folders=partial(_folders, tuple(_RUNS), list(_RELEASES)),
    rank=_rank_without_chip,
    attach=_attach,
    model_in=exported_hef,
    recognise=lambda spec, size: recognise(as_compiled(spec), size),
)


@dataclass(frozen=True)
class _Network:
    name: str
    size: str = ""
    outputs: Sequence[str] = ()
    settings: Mapping[str, Any] | None = None


def zoo_spelling(name: str) -> str | None:
    """The name as the zoo's addresses have it, which mind case and signs."""
    network = _networks().get(_key(name))
    return network.name if network else None


def recognise(spec: ModelSpec, input_size: tuple[int, int]) -> KnownNetwork | None:
    """The zoo's network of this group name and these shapes. The file's name counts for nothing."""
    if not isinstance(spec, HefModelSpec) or spec.split:
        return None
    network = _networks().get(_key(spec.hef.group))
    if not (network and network.settings) or network.size != _shape_text(input_size):
        return None
    decoding, outputs = dict(network.settings), _outputs(spec)
    is_same = sorted(outputs) == sorted(network.outputs)
    is_detector = decoding["task"] in ("detect", "segment")
    if not (is_same or (is_detector and _grids(outputs) == _grids(network.outputs))):
        return None
    if not is_same:  # training for other classes may have changed them
        decoding.pop("anchors", None)
    labels = decoding.pop("labels", ())
    if isinstance(labels, str):
        # EfficientDet's NMS drops the last of COCO's slots.
        labels = known_labels(labels)[: spec.nms.classes if spec.nms else None]
    resize = {name: decoding.pop(name) for name in _RESIZE if name in decoding}
    defaults = Config(**resize, labels=tuple(labels) if labels and is_same else None)
    return KnownNetwork(f"the Hailo Model Zoo's {network.name}", decoding, defaults)


def _outputs(spec: ModelSpec) -> list[str]:
    plain = [_shape_text(tensor.frame.source_shape) for tensor in spec.without_nms(spec.outputs)]
    return [*plain, f"nms{spec.nms.classes}"] if spec.nms else plain


def _shape_text(shape: Sequence[int]) -> str:
    return "x".join(str(size) for size in shape if size > 1) or "1"


def _grids(outputs: Sequence[str]) -> list[list[str]]:
    """What retraining for other classes leaves as it is."""
    return sorted(["nms"] if text.startswith("nms") else text.split("x")[:2] for text in outputs)


def _key(name: str) -> str:
    """A network group has `_` for the dot in scrfd_2.5g."""
    return re.sub(r"\W", "", name_key(name))


@cache
def _networks() -> dict[str, _Network]:
    table = msgspec.toml.decode(Path(__file__).with_name("zoo_networks.toml").read_bytes())
    networks = [_Network(name) for name in table["others"].split()]
    for kind in table["kind"]:
        settings = {key: value for key, value in kind.items() if "->" not in key}
        for shapes in kind.keys() - settings.keys():
            size, _, *outputs = shapes.split()
            networks += [_Network(name, size, outputs, settings) for name in kind[shapes].split()]
    return {_key(network.name): network for network in networks}
