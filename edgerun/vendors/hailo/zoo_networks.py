"""Recognises the Hailo Model Zoo's networks, by the facts in zoo_networks.toml."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from edgerun.core.config import Config
from edgerun.core.labels import known_labels
from edgerun.core.spec import ModelSpec
from edgerun.decode.known import KnownNetwork
from edgerun.vendors.hailo.spec import HefModelSpec
from edgerun.vendors.repository import name_key

_RESIZE = ("fit", "crop", "fill")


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
    table = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes())
    networks = [_Network(name) for name in table["others"].split()]
    for kind in table["kind"]:
        settings = {key: value for key, value in kind.items() if "->" not in key}
        for shapes in kind.keys() - settings.keys():
            size, _, *outputs = shapes.split()
            networks += [_Network(name, size, outputs, settings) for name in kind[shapes].split()]
    return {_key(network.name): network for network in networks}
