"""A line or a zone as text, the way that `--line` and `--zone` take it."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from edgerun.errors import InputError
from edgerun.tracking.boundary import Anchor, Coordinate
from edgerun.tracking.line import Line
from edgerun.tracking.zone import Zone

Kind = Literal["line", "zone"]
COORDINATES = {"line": "X1,Y1,X2,Y2", "zone": "X1,Y1,X2,Y2,X3,Y3..."}


@dataclass(frozen=True)
class Placement:
    """A line or a zone as a flag gives it: `[NAME][@SOURCE]=X1,Y1,X2,Y2...`."""

    kind: Kind
    points: tuple[tuple[Coordinate, Coordinate], ...]
    name: str | None = None
    source: str | None = None  # None is every source

    @classmethod
    def parse(cls, kind: Kind, text: str) -> "Placement":
        """Spaces, semicolons and brackets may stand between the numbers too."""
        title, _, coordinates = text.rpartition("=")
        name, _, source = title.partition("@")
        name = name.encode(errors="backslashreplace").decode()  # a shell may pass any bytes
        words = coordinates.translate(str.maketrans(",;()[]", "      ")).split()
        try:
            numbers: list[Coordinate] = [w if w.endswith("%") else float(w) for w in words]
        except ValueError:
            numbers = []
        if len(numbers) < 4 or len(numbers) % 2 or (kind == "line" and len(numbers) > 4):
            raise InputError(
                f"A {kind} is [NAME[@SOURCE]=]{COORDINATES[kind]}, in pixels or as percentages "
                f"such as 50%, not {text!r:.200}."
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
        values = (value for point in self.points for value in point)
        numbers = ",".join(v if isinstance(v, str) else f"{v:.10g}" for v in values)
        return f"--{self.kind} {shlex.quote(f'{title}={numbers}' if title else numbers)}"


def unused_name(kind: Kind, taken: Collection[str | None]) -> str:
    names = (kind, *(f"{kind}{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)
