"""`--then`, for every command that streams."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import click

from edgerun.cli.flags import open_model
from edgerun.streaming.stream import Stream

_FORM = "NAME[@CLASS,...]=MODEL"


class SecondModel(NamedTuple):
    name: str
    classes: list[int | str] | None
    source: str


def _parse(_: click.Context, flag: click.Parameter, texts: Sequence[str]) -> list[SecondModel]:
    models = []
    for text in texts:
        title, _equals, source = text.partition("=")
        name, _at, listed = title.partition("@")
        if not (name.strip() and source):
            raise click.BadParameter(f"expected {_FORM}, such as kind@car=resnet50", param=flag)
        words = [word.strip() for word in listed.split(",") if word.strip()]
        classes = [int(word) if word.isdecimal() else word for word in words]
        models.append(SecondModel(name.strip(), classes or None, source))
    return models


then_flag = click.option(
    "--then",
    "second_models",
    metavar=_FORM,
    multiple=True,
    callback=_parse,
    help="Run a second model on each box, or with --track on each track.",
)


def add_second_models(
    stream: Stream,
    models: Sequence[SecondModel],
    flags: Mapping[str, Any],
    opened: ExitStack,
    *,
    track: bool,
) -> None:
    """The other `flags` describe the first model, so a second one's settings are in its files."""
    shared = {name: flags.get(name) for name in ("timeout", "record", "record_mb", "replay")}
    for name, classes, source in models:
        model = opened.enter_context(open_model(source, shared))
        stream.then(model, name=name, classes=classes, per="track" if track else "frame")
