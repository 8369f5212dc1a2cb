"""Tables and progress. Labels and paths are printed as text, never as markup or escape codes."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

import click

from edgerun.errors import printable as printable

if TYPE_CHECKING:
    from edgerun.results.result import Result

_REDRAW_SECONDS = 0.2
_Item = TypeVar("_Item")


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        padded = (
            text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)
        )
        click.secho(f"  {'  '.join(padded)}".rstrip(), dim=(bool(header) and number == 0) or None)


def print_title(text: object) -> None:
    click.secho(printable(text), bold=True)


def print_result(result: "Result") -> None:
    if not hasattr(result, "scores"):
        print_table([("output", shape_text(output.shape)) for output in result.outputs])
    elif result.task == "text":
        print_table([(r.text, f"{r.score:.2f}") for r in result], header=("text", "score"))
    elif result.task == "landmarks" and len(result):
        rows = [(r.label, f"{r.score:.2f}", str(result.keypoints.shape[1])) for r in result]
        print_table(rows, header=("label", "score", "keypoints"))
    elif len(result):
        cells = [(r.label, f"{r.score:.2f}", *(f"{v:.0f}" for v in r.box or ())) for r in result]
        header = ("label", "score", "x1", "y1", "x2", "y2")[: len(cells[0])]
        if hasattr(result, "track_ids"):
            cells = [(*row, str(n)) for row, n in zip(cells, result.track_ids, strict=True)]
            header += ("track",)
        print_table(cells, header=header)
    else:
        click.echo("  nothing found")


class StatusLine:
    """A line on a terminal's standard error that gives way to other output."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._drawn: float | None = None

    def show(self, text: Callable[[], str]) -> None:
        if self._is_terminal and (
            self._drawn is None or monotonic() - self._drawn > _REDRAW_SECONDS
        ):
            # Unwrapped, and with the cursor left at its start, where a warning writes over it.
            click.echo(f"\x1b[?7l{text()}\x1b[K\x1b[?7h\r", nl=False, err=True)
            self._drawn = monotonic()

    def clear(self) -> None:
        if self._drawn is not None:
            click.echo("\x1b[K", nl=False, err=True)
            self._drawn = None


def shape_text(shape: Sequence[int | None]) -> str:
    return f"({','.join('?' if size is None else str(size) for size in shape)})"


def progress(items: Sequence[_Item], description: str) -> Iterable[_Item]:
    """On standard error, and only where that is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    quiet = not console.is_terminal or len(items) < 2
    with Progress(console=console, transient=True, redirect_stdout=False, disable=quiet) as bar:
        yield from bar.track(items, description=description)
