"""`--track`, `--line` and `--zone`, for every command that streams."""

import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, get_args

import click

from edgerun.errors import InputError, redact
from edgerun.tracking.boundary import Anchor, Point
from edgerun.tracking.line import Line
from edgerun.tracking.zone import Zone

_Command = TypeVar("_Command", bound=Callable[..., Any])
Kind = Literal["line", "zone"]
_COORDINATES = {"line": "X1,Y1,X2,Y2", "zone": "X1,Y1,X2,Y2,X3,Y3..."}


@dataclass(frozen=True)
class Placement:
    """A line or a zone as a flag gives it: `[NAME][@SOURCE]=X1,Y1,X2,Y2...`."""

    kind: Kind
    points: tuple[Point, ...]
    name: str | None = None
    source: str | None = None  # None is every source

    @classmethod
    def parse(cls, kind: Kind, text: str) -> "Placement":
        """Spaces, semicolons and brackets may stand between the numbers too."""
        title, _, coordinates = text.rpartition("=")
        name, _, source = title.partition("@")
        words = coordinates.translate(str.maketrans(",;()[]", "      ")).split()
        try:
            numbers = [float(word) for word in words]
        except ValueError:
            numbers = []
        if len(numbers) < 4 or len(numbers) % 2 or (kind == "line" and len(numbers) > 4):
            raise InputError(
                f"A {kind} is [NAME[@SOURCE]=]{_COORDINATES[kind]} in pixels, not {text!r:.200}."
            )
        points = tuple(zip(numbers[::2], numbers[1::2], strict=True))
        placement = cls(kind, points, name.strip() or None, source.strip() or None)
        placement.build()  # which refuses points that make no line or zone
        return placement

    def build(self, anchor: Anchor = "center") -> Line | Zone:
        if self.kind == "line":
            return Line(*self.points, name=self.name, anchor=anchor)
        return Zone(self.points, name=self.name, anchor=anchor)

    def flag(self) -> str:
        """What to type in a shell to get it again, such as `--line door@front=320,0,320,480`."""
        title = (self.name or "") + (f"@{self.source}" if self.source else "")
        numbers = ",".join(f"{number:.10g}" for point in self.points for number in point)
        return f"--{self.kind} {shlex.quote(f'{title}={numbers}' if title else numbers)}"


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
) -> dict[str, list[Line | Zone]]:
    """Each source's own lines and zones. Those with no name become line, line2, and so on."""
    placed: dict[str, list[Line | Zone]] = {source: [] for source in sources}
    taken = {placement.name for placement in placements}
    for placement in placements:
        if placement.name is None:
            placement = replace(placement, name=unused_name(placement.kind, taken))
            taken.add(placement.name)
        for source in sources if placement.source is None else [placement.source]:
            if source not in placed:
                raise click.UsageError(
                    f"--{placement.kind} is for the source {redact(source)}, but the sources are "
                    f"{', '.join(sources)}. NAME=SOURCE names one."
                )
            if any(other.name == placement.name for other in placed[source]):
                raise click.UsageError(
                    f"Two lines or zones of {source} are named {placement.name}. Rename one."
                )
            placed[source].append(placement.build(anchor))
    return placed


def unused_name(kind: Kind, taken: Collection[str | None]) -> str:
    names = (kind, *(f"{kind}{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)


def _placement_flag(kind: Kind, summary: str) -> Callable[[_Command], _Command]:
    def parse(_: click.Context, flag: click.Parameter, texts: Sequence[str]) -> list[Placement]:
        try:
            return [Placement.parse(kind, text) for text in texts]
        except InputError as error:
            raise click.BadParameter(str(error), param=flag) from error

    return click.option(
        f"--{kind}",
        f"{kind}s",
        metavar=f"[NAME[@SOURCE]=]{_COORDINATES[kind]}",
        multiple=True,
        callback=parse,
        help=f"{summary} Implies --track.",
    )
