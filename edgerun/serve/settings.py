"""A server's settings file. docs/serve.md lists its keys."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec.structs import asdict

from edgerun.core.addresses import refuse_address
from edgerun.core.limits import MAX_SOURCES, read_text, user_path
from edgerun.core.validation import explain
from edgerun.errors import InputError
from edgerun.loading.tails import tail_network
from edgerun.serve.setup import ModelCall, Setup
from edgerun.serve.shapes import build
from edgerun.serve.store import Definition
from edgerun.streaming.cameras import Transport, check_address
from edgerun.streaming.cascade import Per
from edgerun.streaming.sources import WITH_SCHEME, Source, is_live
from edgerun.tracking.boundary import Anchor
from edgerun.tracking.line import Line
from edgerun.tracking.placement import Kind
from edgerun.tracking.zone import Zone

VERSION = 1
_VARIABLE = re.compile(r"\$(?:\{(\w+)\})?")
_SECRETS = ("token", "read_token", "mqtt")
_OPTIONS = ("host", "port", "home_assistant", "frigate", "state", "loop", "anchor", *_SECRETS)

_Table = dict[str, Any]
_Tables = dict[str, Any]  # by the user's own names
_Classes = tuple[int | str, ...]
_Struct = TypeVar("_Struct", bound=msgspec.Struct)


class _File(msgspec.Struct):
    model: _Table
    then: _Tables = {}
    sources: _Tables = {}
    track: bool = False
    tiles: bool = False
    motion: bool = False
    loop: bool | None = None
    anchor: Anchor = "center"
    host: str | None = None
    port: int | None = None
    token: str | None = None
    read_token: str | None = None
    mqtt: str | None = None
    home_assistant: bool | str | None = None
    frigate: str | None = None
    state: str | None = None


class _Model(msgspec.Struct):
    path: str
    device: str | None = None
    emulate: bool | str | None = None
    labels: str | tuple[str, ...] | None = None
    config: _Table | None = None
    tail: str | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None
    device_options: _Table | None = None
    record: str | None = None
    record_mb: Annotated[float, msgspec.Meta(gt=0)] | None = None
    conf: float | None = None
    iou: float | None = None
    max_det: int | None = None
    classes: _Classes | None = None
    agnostic: bool | None = None
    multi_label: bool | None = None
    top_k: int | None = None


class _Then(_Model):
    """Its `classes` are the first model's, as in `Stream.then`."""

    per: Per = "frame"
    margin: Annotated[float, msgspec.Meta(ge=0)] = 0


class _Source(msgspec.Struct):
    address: int | str
    region: tuple[int, int, int, int] | None = None
    every: int | None = None
    rotate: int = 0
    size: tuple[int, int] | None = None
    rate: float | None = None
    transport: Transport | None = None
    verify_tls: bool | None = None
    lines: _Tables = {}
    zones: _Tables = {}


class _Shape(msgspec.Struct):
    points: tuple[tuple[float | str, float | str], ...]
    anchor: Anchor | None = None
    classes: _Classes | None = None
    size: tuple[int, int] | None = None  # the width and height that the points refer to


def read_settings(path: Path) -> tuple[Setup, dict[str, Any]]:
    """What to run, and those of the server's `Options` that the file gives."""
    try:
        values = msgspec.toml.decode(read_text(path))
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    if (version := values.pop("version", VERSION)) != VERSION:
        raise InputError(
            f"{path} has version {version!r}, and this edgerun reads version {VERSION}. "
            + ("Upgrade edgerun." if isinstance(version, int) else "Write it with no quotes.")
        )
    with _within(str(path)):
        file, folder = _convert(values, _File), path.absolute().parent
        options = {key: value for key in _OPTIONS if (value := getattr(file, key)) is not None}
        options |= {key: _expand(options[key]) or None for key in _SECRETS if key in options}
        if file.state is not None:
            options["state"] = folder / user_path(file.state)
        return _setup(file, folder), options | {"settings_file": path}


def _setup(file: _File, folder: Path) -> Setup:
    with _within("[model]"):
        model = _model(asdict(_convert(file.model, _Model)), folder)
    if len(file.sources) > MAX_SOURCES:
        raise InputError(f"There are {len(file.sources)} sources; the limit is {MAX_SOURCES}.")
    if not file.sources and (file.then or file.track or file.mqtt):
        raise InputError("then, track and mqtt need a source to watch. Add [sources.NAME].")
    second_models = []
    for name, table in file.then.items():
        with _within(f"[then.{name}]"):
            values = asdict(_convert(table, _Then))
            then = {"name": name, **{key: values.pop(key) for key in ("classes", "per", "margin")}}
            second_models.append((_model(values, folder), then))
    sources, boundaries = {}, {}
    for name, table in file.sources.items():
        refuse_address(name, "a source's name")
        with _within(f"[sources.{name}]"):
            values = asdict(_convert(table, _Source))
            shapes: dict[Kind, _Tables] = {"line": values.pop("lines"), "zone": values.pop("zones")}
            sources[name] = Source(_address(values.pop("address"), folder), **values)
            if both := shapes["line"].keys() & shapes["zone"].keys():
                raise InputError(f"A line and a zone are both named {both.pop()}. Rename one.")
        boundaries[name] = list(_boundaries(name, shapes, file.anchor))
    needs_tracks = any(boundaries.values()) or any(t["per"] == "track" for _, t in second_models)
    keywords = {"track": file.track or needs_tracks, "tiles": file.tiles, "motion": file.motion}
    return Setup(model, sources, keywords, boundaries, second_models)


def _model(values: _Table, folder: Path) -> ModelCall:
    """A relative path is taken from the file's folder. A bare word may be a model's name."""
    values = {key: value for key, value in values.items() if value is not None}
    source = values.pop("path")
    if "/" in source or Path(source).suffix[1:].isalpha() or (folder / user_path(source)).exists():
        source = str(folder / user_path(source))
    for key in "emulate", "labels", "record", "tail":
        if isinstance(path := values.get(key), str) and (key != "tail" or tail_network(path)):
            values[key] = str(folder / user_path(path))
    if isinstance(prompts := values.get("config", {}).get("prompts"), str):
        values["config"]["prompts"] = str(folder / user_path(prompts))
    return ModelCall(source, values)


def _address(given: int | str, folder: Path) -> int | str | Path:
    text = _expand(str(given))
    address = int(text) if re.fullmatch(r"-?\d{1,9}", text) else text
    if is_live(address):
        check_address(address)
        return address
    path = folder / os.path.expanduser(text)  # noqa: PTH111 - `user_path` would look in the cwd
    if not (text and os.path.exists(path)):  # noqa: PTH110 - Path's own raises for a long name
        refuse_address(text, WITH_SCHEME)
        raise InputError(f"There is no file or folder {given}.")
    return path


def _boundaries(
    source: str, shapes: Mapping[Kind, _Tables], anchor: Anchor
) -> Iterator[Line | Zone]:
    for kind, tables in shapes.items():
        for name, table in tables.items():
            with _within(f"[sources.{source}.{kind}s.{name}]"):
                one = _convert(table, _Shape)
                size = one.size[::-1] if one.size else None
                facts = one.points, one.anchor or anchor, one.classes, size
                boundary = build(Definition(source, name, kind, *facts, is_drawn=False))
            yield boundary


def _expand(text: str) -> str:
    """With each ${NAME} from the environment. In an address's login, any character is safe."""

    def value_of(variable: re.Match[str]) -> str:
        if variable[1] is None:
            raise InputError(
                "A variable is written ${NAME}, with no default and no spaces. Put text that has "
                "a $ of its own in a variable."
            )
        if (value := os.environ.get(variable[1])) is None:
            raise InputError(f"The environment has no variable {variable[1]}.")
        is_in_login = "://" in text[: variable.start()] and re.match(
            "[^/]*@", text[variable.end() :]
        )
        value = value.strip("\r\n")
        return quote(value, ":", errors="surrogateescape") if is_in_login else value

    return _VARIABLE.sub(value_of, text)


def _convert(table: object, schema: type[_Struct]) -> _Struct:
    keys = schema.__struct_fields__
    if not isinstance(table, dict):
        raise InputError(f"Expected a table with `{keys[0]}`, not a single value or a list.")
    for key in table:
        if key not in keys:
            refuse_address(key, "a key")
            [nearest] = difflib.get_close_matches(key.lower(), keys, 1, 0)
            hint = f"Did you mean `{nearest}`? The keys here are {', '.join(keys)}."
            if key in (*_File.__struct_fields__, "version"):
                hint = "It belongs at the top, before the first table."
            raise InputError(f"There is no key `{key}` here. {hint}")
    try:
        return msgspec.convert(table, schema)
    except msgspec.ValidationError as error:
        for key, value in table.items():
            if isinstance(value, str) and repr(value) in str(error):
                refuse_address(value, f"one of the choices for `{key}`")
        raise InputError(f"{explain(error, schema).replace('$.', '')}.") from None


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
