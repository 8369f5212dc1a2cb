"""Where a vendor's models are found by name, and downloaded from."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgerun.core.config import Config
from edgerun.core.spec import ModelSpec


@dataclass(frozen=True)
class KnownNetwork:
    """What a vendor's zoo says of the network that has a model's name and shapes.

    A retrained file keeps its name, so all of this is only assumed.

    Attributes:
        name: For messages, such as "the Acme zoo's resnet18".
        decoding: Settings for the resolver: `task`, and any of `head`, `anchors` and the like.
        defaults: Its resize and its labels, which replace those of the family.
    """

    name: str
    decoding: Mapping[str, Any]
    defaults: Config


def name_key(name: str) -> str:
    """The same for each vendor's spelling: yolo11n-seg, yolov11n_seg and yolo11nseg."""
    return re.sub(r"^yolov(?=\d\d)|[-_]", lambda part: part[0][:-1], name.lower())


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str | None  # None where none is published; `verify` then stands in
    licence: str
    subfolder: str = ""  # of the cache
    verify: Callable[[Path], object] | None = None

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class ModelRepository:
    """The models for one device: where they lie, what they are called, how to get more."""

    device: str
    is_fitted: Callable[[], bool]
    # The names that a file or folder answers to, its own first; none if it is not such a model.
    names_of: Callable[[Path], Sequence[str]]
    how_to_get: str
    folders: Callable[[], Sequence[Path]] = tuple  # besides the user's own
    downloads: Mapping[str, Download] = field(default_factory=dict)
    # Where a zoo that has no index would keep a name, if it has that model at all.
    guess: Callable[[str], Download | None] = lambda name: None
    # How well a file suits the device, 0 being best; or else why it cannot run there.
    rank: Callable[[Path], int | str] = lambda path: 0
    # This repository narrowed to the attached device of that id, where files differ by chip.
    attach: Callable[[str | None], ModelRepository] | None = None
    # The model file that a folder stands for, if that is an export for this device.
    model_in: Callable[[Path], Path | None] = lambda folder: None
    # The zoo's network that a model is, given the height and width of its picture.
    recognise: Callable[[ModelSpec, tuple[int, int]], KnownNetwork | None] = lambda spec, size: None

    def download_of(self, name: str) -> Download | None:
        listed = {name_key(own): download for own, download in self.downloads.items()}
        return listed.get(name_key(name)) or self.guess(name)
