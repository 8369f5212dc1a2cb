"""`--track`, `--line`, `--zone` and `--then`, for every command that streams."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, get_args

import click

from edgerun.cli.flags import open_model
from edgerun.errors import InputError
from edgerun.streaming.stream import Stream
from edgerun.tracking.boundary import Anchor
from edgerun.tracking.line import Line
from edgerun.tracking.placement import COORDINATES, Kind, Placement, unused_name
from edgerun.tracking.zone import Zone

_Command = TypeVar("_Command", bound=Callable[..., Any])
Placed = dict[str, list[Line | Zone]]  # by source
_FORM = "NAME[@CLASS,...]=MODEL"


def counting_flags(command: _Command) -> _Command:
    """Gives a command `track`, `lines`, `zones` and `anchor`. See `place`."""
    command = click.option(
        "--anchor",
        type=click.Choice(get_args(Anchor)),
        default="center",
        help="The point of a box that lines and zones go by.  [default: center]",
    )(command)
    command = _placement_flag("zone", "Count who is inside, and for how long.")(command)
    command = _placement_flag("line", "Count crossings, in and out.")(command)
    return click.option("--track", is_flag=True, help="Give each object an id.")(command)


def place(
    placements: Sequence[Placement], sources: Collection[str], anchor: Anchor = "center"
) -> Placed:
    """Each source's own lines and zones. Those with no name become line, line2, and so on."""
    placed: Placed = {source: [] for source in sources}
    taken = {placement.name for placement in placements}
    for placement in placements:
        if placement.name is None:
            placement = replace(placement, name=unused_name(placement.kind, taken))
            taken.add(placement.name)
        for source in sources if placement.source is None else [placement.source]:
            if source not in placed:
                raise click.UsageError(
                    f"--{placement.kind} is for the source {source}, but the sources are "
                    f"{', '.join(sources)}. NAME=SOURCE names one."
                )
            if any(other.name == placement.name for other in placed[source]):
                raise click.UsageError(
                    f"Two lines or zones of {source} are named {placement.name}. Rename one."
                )
            placed[source].append(placement.build(anchor))
    return placed


def summarize(placed: Placed) -> Iterator[str]:
    for source, boundaries in placed.items():
        for boundary in boundaries:
            yield f"{source}: {boundary}"
            entered, left = boundary.counts["in"], boundary.counts["out"]
            for label in sorted(entered | left):
                yield f"  {label}: {entered[label]} in, {left[label]} out"


def _placement_flag(kind: Kind, summary: str) -> Callable[[_Command], _Command]:
    def parse(_: click.Context, flag: click.Parameter, texts: Sequence[str]) -> list[Placement]:
        try:
            return [Placement.parse(kind, text) for text in texts]
        except InputError as error:
            raise click.BadParameter(str(error), param=flag) from error

    return click.option(
        f"--{kind}",
        f"{kind}s",
        metavar=f"[NAME[@SOURCE]=]{COORDINATES[kind]}",
        multiple=True,
        callback=parse,
        help=f"{summary} Implies --track.",
    )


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
