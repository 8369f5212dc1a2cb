"""What a model file cannot say: `config=`, `edgerun.toml`, and the order in which they apply."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from edgerun.core.limits import read_text
from edgerun.core.validation import explain
from edgerun.errors import ModelError

CONFIG_FILE = "edgerun.toml"
CONFIG_VERSION = 1

BOX_TASKS = ("detect", "segment", "pose", "obb")
TASKS_WITH_BOXES = (*BOX_TASKS, "text_boxes")

BoxFormat = Literal["xywh", "xyxy", "yxyx"]  # xywh is the centre and the size
Role = Literal["boxes", "scores", "objectness", "masks", "prototypes", "keypoints", "angle"]
Channels = Literal["rgb", "bgr"]
Fit = Literal["letterbox", "corner", "stretch", "crop", "height"]
Recipe = Literal["imagenet", "clip", "unit", "signed", "bytes"]
Resample = Literal["linear", "bilinear", "bicubic", "area", "warp"]
_Pixels = Annotated[float, msgspec.Meta(gt=0, lt=1e6)]
_Side = Annotated[int, msgspec.Meta(ge=1, le=16384)]


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`None` leaves a setting to the next source, and in the end to inference.

    These are the shared settings. The families make a subclass that adds their own, and that
    narrows `task` and `head` to the values that they know.
    """

    task: str | None = None
    head: str | None = None
    nms: bool | Literal["weighted"] | None = None
    box_format: BoxFormat | None = None
    anchors: tuple[tuple[_Pixels, ...], ...] | None = None  # w, h, w, h...; finest grid first
    sigmoid: bool | None = None  # whether the device has applied it
    roles: tuple[Role, ...] | None = None  # of each raw output, in the runtime's order
    keypoints: tuple[_Side, Literal[2, 3]] | None = None  # how many, and the values of each
    angle: Literal["sigmoid", "radians"] | None = None  # what a raw head's angle is
    preprocess: Recipe | None = None  # a `mean` and `std` by name
    mean: float | tuple[float, ...] | None = None  # input = (pixel / 255 - mean) / std
    std: float | tuple[float, ...] | None = None
    channels: Channels | None = None  # the order that the network expects
    fit: Fit | None = None
    fill: Annotated[int, msgspec.Meta(ge=0, le=255)] | None = None  # the padding's grey level
    crop: Annotated[float, msgspec.Meta(ge=0.1, le=1)] | None = None  # share of the short side
    resample: Resample | None = None
    prompts: str | None = None  # the path of a table of text embeddings
    size: tuple[_Side, _Side] | None = None  # height and width, where the file leaves them open
    labels: tuple[str, ...] | None = None

    def get(self, name: str) -> Any:
        return getattr(self, name, None)


def parse_config(values: Mapping[str, Any], origin: str, schema: type[Config] = Config) -> Config:
    try:
        plain = msgspec.to_builtins(values, enc_hook=lambda array: array.tolist())
        return msgspec.convert(plain, schema)
    except (msgspec.ValidationError, AttributeError, TypeError, RecursionError) as error:
        names = ", ".join(schema.__struct_fields__)
        raise ModelError(
            f"{origin}: {explain(error, schema)}. The settings are {names}."
        ) from error


def read_config_file(path: Path, schema: type[Config] = Config) -> Config:
    try:
        values = msgspec.toml.decode(read_text(path))
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise ModelError(f"{path} is not valid TOML: {error}.") from error
    if (version := values.pop("version", 1)) != CONFIG_VERSION:
        raise ModelError(
            f"{path} has version {version!r}, and this edgerun reads version {CONFIG_VERSION}. "
            + ("Upgrade edgerun." if isinstance(version, int) else "Write it with no quotes.")
        )
    return parse_config(values, str(path), schema)


def encode_config(config: Config) -> bytes:
    return msgspec.toml.encode({"version": CONFIG_VERSION, **msgspec.to_builtins(config)})


def write_config_file(config: Config, folder: Path) -> None:
    (folder / CONFIG_FILE).write_bytes(encode_config(config))


def setting_lines(values: Mapping[str, Any]) -> list[str]:
    """As a settings file has them."""
    return [f"{name} = {json.dumps(value)}" for name, value in values.items()]


class MissingSetting(ModelError):
    """The results depend on a setting that is not known. `choices` lists it, likeliest first."""

    def __init__(self, reason: str, *choices: Mapping[str, Any]) -> None:
        super().__init__(reason)
        self.choices = choices


@dataclass
class Settings:
    """The merged config, and the record that `model.info` shows of how the rest was settled."""

    config: Config = field(default_factory=Config)
    origins: dict[str, str] = field(default_factory=dict)  # setting -> who gave it
    inferred: dict[str, str] = field(default_factory=dict)  # topic -> what, and from what
    assumed: dict[str, str] = field(default_factory=dict)  # topic -> what, and how to change it
    warnings: set[str] = field(default_factory=set)  # the topics of `assumed` that are also logged
    # A packed or split folder, or a recording of 0.2. A setting that it omits had its first choice.
    is_stored: bool = False
    recorded: Config | None = None  # the preprocessing of a replay, in place of any convention

    def require(self, reason: str, *choices: Mapping[str, Any]) -> None:
        """Raise `MissingSetting`.

        If `is_stored`, return instead: the caller takes the first choice.
        """
        if not self.is_stored:
            raise MissingSetting(reason, *choices)
        lines = ", ".join(setting_lines(choices[0]))
        self.assume(next(iter(choices[0])), f"{lines}, as when it was stored")

    def assume(self, topic: str, text: str, *, warn: bool = False) -> None:
        """`warn` is for an assumption that could move boxes or change the task."""
        self.assumed[topic] = text
        if warn:
            self.warnings.add(topic)

    def is_from_file(self, name: str) -> bool:
        """Whether an edgerun.toml or a NAME.edgerun.toml gave this setting."""
        return self.origins.get(name, "").endswith(CONFIG_FILE)

    @classmethod
    def merge(cls, sources: Iterable[tuple[str, Config]]) -> Settings:
        """Combine (origin, config) pairs, of which later ones override earlier ones."""
        values: dict[str, Any] = {}
        origins: dict[str, str] = {}
        schema = Config
        for origin, config in sources:
            if len(config.__struct_fields__) >= len(schema.__struct_fields__):
                schema = type(config)
            if config.preprocess:  # it replaces an earlier source's numbers
                for name in origins.keys() & {"mean", "std"}:
                    del values[name], origins[name]
            for name, value in msgspec.structs.asdict(config).items():
                if value is not None:
                    values[name], origins[name] = value, origin
        return cls(schema(**values), origins)
