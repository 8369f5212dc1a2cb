"""Flags that several commands share. Their values go to `Model` under the same names."""

import pkgutil
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click
import msgspec

from edgerun.loading.plan import TailMode
from edgerun.loading.tails import tail_network
from edgerun.model import Model
from edgerun.runtime.recording.opening import RECORD_MB
from edgerun.streaming.cameras import Transport
from edgerun.tracking.tracker import WEAK_CONF

_Command = TypeVar("_Command", bound=Callable[..., Any])
_WHOLE = re.compile(r"\d{1,9}")
_STREAM_FLAGS = (
    "region",
    "every",
    "camera_size",
    "camera_rate",
    "rtsp_transport",
    "verify_tls",
    "motion",
)


def key_values(_: click.Context, flag: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    values = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"expected KEY=VALUE, got {pair!r}", param=flag)
        try:
            values[key.strip()] = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            values[key.strip()] = text  # a bare word, as in fit=stretch
    return values


def _class_list(_: click.Context, __: click.Parameter, text: str | None) -> list[int | str] | None:
    names = [name.strip() for name in (text or "").split(",") if name.strip()]
    return [int(name) if name.isdecimal() else name for name in names] or None


def _decoder(_: click.Context, flag: click.Parameter, text: str | None) -> Any:
    """`module:function`, with the working directory searched first, as `python -m` does."""
    if text is None:
        return None
    module, _colon, function = text.rpartition(":")
    if not (module and function):
        raise click.BadParameter(f"expected module:function, got {text!r}", param=flag)
    file = Path(module).expanduser()
    folder, module = (file.parent, file.stem) if file.suffix == ".py" else (Path(), module)
    sys.path.insert(0, str(folder.absolute()))
    try:
        return pkgutil.resolve_name(f"{module}:{function}")
    except Exception as error:  # the user's module may raise anything
        cause = f"cannot import {text}: {type(error).__name__}: {error}"
        raise click.BadParameter(cause, param=flag) from error


def _together(*flags: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def _tail(_context: click.Context, _parameter: click.Parameter, text: str | None) -> str | None:
    if text not in (None, *get_args(TailMode)) and not tail_network(text):
        raise click.BadParameter(f"{text!r} is not auto, onnx, kernel or an ONNX file.")
    return text


def _numbers(form: str, separator: str) -> Callable[..., tuple[int, ...] | None]:
    def parse(_: click.Context, flag: click.Parameter, text: str | None) -> tuple[int, ...] | None:
        if text is None:
            return None
        parts = [part.strip() for part in text.lower().split(separator)]
        if len(parts) != form.count(separator) + 1 or not all(map(_WHOLE.fullmatch, parts)):
            raise click.BadParameter(f"expected {form} in whole pixels, got {text!r}", param=flag)
        return tuple(map(int, parts))

    return parse


overwrite_flag = click.option("--overwrite", is_flag=True, help="Replace output files that exist.")
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

setting_flags = _together(
    click.option("--labels", metavar="FILE", help="Class names: a text, JSON or YAML file."),
    click.option(
        "--config",
        metavar="KEY=VALUE",
        multiple=True,
        callback=key_values,
        help="A setting of edgerun.toml, such as fit=stretch or mean=[0.5,0.5,0.5].",
    ),
)

device_option_flag = click.option(
    "--device-option",
    "device_options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=key_values,
    help="A setting of the backend, such as cores=2.",
)

decoder_flag = click.option(
    "--decoder",
    metavar="MODULE:FUNCTION",
    callback=_decoder,
    help="Your own function from the model's outputs to scores, class_ids and boxes.",
)

device_flags = _together(
    click.option("--device", help="auto, cpu, hailo or axelera, with an optional :id."),
    click.option(
        "--emulate",
        metavar="[FLOAT.onnx]",
        is_flag=False,
        flag_value="true",
        help="Run a build with no accelerator. A split or packed folder needs no file.",
    ),
    setting_flags,
    click.option("--timeout", type=float, help="Seconds to wait for the device.  [default: 10]"),
    device_option_flag,
)

model_flags = _together(
    device_flags,
    decoder_flag,
    click.option(
        "--tail",
        metavar="[auto|onnx|kernel|FLOAT.onnx]",
        callback=_tail,
        help="onnx forces the graph, and kernel our own decoding, even of a HEF with NMS. "
        "A file lends the tail of the float network.",
    ),
)

replay_flag = click.option(
    "--replay", metavar="RECORDING", help="Answer from a recording, with no device."
)

record_flags = _together(
    click.option("--record", metavar="DIR", help="Keep the latest frames and answers here."),
    click.option(
        "--record-mb",
        type=click.FloatRange(0, min_open=True),
        help=f"The most that the recording may take.  [default: {RECORD_MB}]",
    ),
)

option_flags = _together(
    click.option("--conf", type=click.FloatRange(0, 1), help="Lowest score.  [default: 0.25]"),
    click.option("--iou", type=click.FloatRange(0, 1), help="NMS overlap.  [default: 0.45]"),
    click.option("--max-det", type=click.IntRange(1), help="Most boxes.  [default: 300]"),
    click.option("--classes", metavar="A,B", callback=_class_list, help="Only these names or ids."),
    click.option("--agnostic", is_flag=True, default=None, help="Suppress across classes."),
    click.option("--multi-label", is_flag=True, default=None, help="Several classes a box."),
    click.option("--top-k", type=click.IntRange(1), help="A classifier's answers.  [default: 5]"),
)

stream_flags = _together(
    click.option(
        "--region",
        metavar="X1,Y1,X2,Y2",
        callback=_numbers("X1,Y1,X2,Y2", ","),
        help="Look only at this part of each frame.",
    ),
    click.option("--every", metavar="N", type=click.IntRange(1), help="Take every Nth frame."),
    click.option(
        "--motion",
        is_flag=True,
        default=None,
        help="Run the network only while the picture changes.",
    ),
    click.option(
        "--camera-size",
        metavar="WxH",
        callback=_numbers("WIDTHxHEIGHT", "x"),
        help="Ask a USB camera for this size, such as 1280x720.",
    ),
    click.option(
        "--camera-rate",
        metavar="FPS",
        type=click.FloatRange(0, min_open=True),
        help="Ask a USB camera for so many frames a second.",
    ),
    click.option(
        "--rtsp-transport",
        type=click.Choice(get_args(Transport)),
        help="How RTSP cameras send their frames.  [default: tcp]",
    ),
    click.option(
        "--no-verify-tls",
        "verify_tls",
        is_flag=True,
        callback=lambda _context, _flag, is_given: False if is_given else None,
        help="Accept any certificate, such as one that a camera made for itself.",
    ),
)


def take_stream_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Removes them from `flags`, and returns those that were given, for `Model.stream`."""
    return {name: value for name in _STREAM_FLAGS if (value := flags.pop(name)) is not None}


def open_model(source: str, flags: dict[str, Any], *, to_track: bool = False) -> Model:
    if to_track:
        flags = {**flags, "min_conf": WEAK_CONF}
    return Model(source, **model_arguments(flags))


def model_arguments(flags: dict[str, Any]) -> dict[str, Any]:
    if str(flags.get("emulate")).lower() == "true":
        flags = {**flags, "emulate": True}
    return {name: value for name, value in flags.items() if value is not None}
