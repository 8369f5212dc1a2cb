"""Where `edgerun predict` puts each frame: text, JSON and the closing summary."""

import json
import os
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import click
import numpy as np

from edgerun.cli.display import StatusLine, print_result, print_title, printable, shape_text
from edgerun.cli.predict.sources import Pictures, Sources
from edgerun.cli.stages import Placed, summarize
from edgerun.errors import EdgerunError, InputError
from edgerun.results.result import Result
from edgerun.results.row import Row
from edgerun.runtime.stats import STAGES

Sink = Callable[[dict[str, Any]], None]
_HOLDS = 0.5  # the score from which a video's line names an attribute


@contextmanager
def json_list() -> Iterator[Sink]:
    """Printed entry by entry, so that a long video takes no memory."""
    separator = ""

    def write(record: dict[str, Any]) -> None:
        nonlocal separator
        click.echo(separator + textwrap.indent(json.dumps(record, indent=2), "  "), nl=False)
        separator = ",\n"

    click.echo("[")
    try:
        yield write
    finally:
        click.echo("\n]")


@contextmanager
def json_lines(target: str, append: bool) -> Iterator[Sink]:
    if target == "-":
        yield lambda record: click.echo(json.dumps(record))
        return
    try:
        (path := Path(target)).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a" if append else "w", encoding="utf-8") as file:
            if _ends_in_half_a_line(path):  # left by a power cut; start a new line
                file.write("\n")
            yield lambda record: click.echo(json.dumps(record), file)
    except BrokenPipeError:
        raise  # the pipe's reader has closed it
    except OSError as error:
        raise EdgerunError(f"Cannot write {target}: {error.strerror}.") from error


def can_append(path: Path) -> bool:
    """False for a file that does not begin like one of our logs.

    A power cut may leave zeros in a log.
    """
    if not (path.is_file() and os.access(path, os.R_OK)):
        return True
    with path.open("rb") as file:
        return file.read(65536).lstrip(b"\0\n")[:2] in (b'{"', b"")


def _ends_in_half_a_line(path: Path) -> bool:
    if not (path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"


@dataclass
class _Count:
    """Up to the last frame reported. Frames read ahead of a stop are not lost ones."""

    frames: int = 0
    results: int = 0
    failures: int = 0

    def __str__(self) -> str:
        drops = self.frames - self.results - self.failures
        return (
            f"{self.frames} frame{'s' * (self.frames != 1)}, {self.results} predicted, "
            f"{drops} dropped, {self.failures} failed"
        )


class Reporter:
    def __init__(
        self,
        sources: Sources,
        device: str,
        sinks: Sequence[Sink],
        text: bool,
        total: int | None,
        placed: Placed,
        every: int = 1,
    ) -> None:
        self._every = every
        self._sources, self._device, self._sinks = sources, device, sinks
        self._text, self._expected, self._placed = text, total, placed
        self._counts = {name: _Count() for name in sources}
        self._latest: dict[str, object] = {}
        self._in_view: dict[str, str] = {}
        self._started, self._status = monotonic(), StatusLine()
        self.total = _Count()

    def result(self, result: Result) -> None:
        if not self.is_closing(result):
            self._count(result.source, result.index or 0, failed=False)
            self._latest[result.source] = result.index, result.timestamp
        boundaries = self._placed.get(result.source)
        if self._sinks:
            image = {"image": str(result.path)} if result.path else {}
            record = {**image, "device": self._device, **result.to_dict(), **_tensors(result)}
            if boundaries:
                record.setdefault("events", [])
                record["counts"] = [boundary.to_dict() for boundary in boundaries]
            self._write(record)
        if boundaries:
            for event in result.events if self._text else ():
                self._status.clear()
                click.echo(printable(f"{event.source} frame {event.index}: {event}"))
        elif self._text and result.path:
            self._status.clear()
            milliseconds = sum(result.timing[stage] for stage in STAGES)
            print_title(f"{result.path}: {milliseconds:.1f} ms on {self._device}")
            print_result(result)
            for row in result if _answers(result) else ():
                if answers := _answers_of(row):
                    click.echo(printable(f"  {row.label} {row.score:.2f}: {answers}"))
        elif self._text and (in_view := _in_view(result)) != self._in_view.get(result.source):
            self._in_view[result.source] = in_view
            self._status.clear()
            click.echo(printable(f"{result.source} frame {result.index}: {in_view}"))
        self._status.show(self._progress)

    def failure(self, error: EdgerunError) -> None:
        source, index = self._sources[error.source], error.index or 0
        self._count(error.source, index, failed=True)
        image = {"image": str(source.paths[index])} if isinstance(source, Pictures) else {}
        self._status.clear()
        where = "" if image and isinstance(error, InputError) else f"{error.source} frame {index}: "
        click.echo(printable(f"Error: {where}{error}"), err=True)
        self._write({**image, "source": error.source, "index": index, "error": str(error)})

    def is_closing(self, result: Result) -> bool:
        """Whether the result belongs to no frame, and only ends a lost source's tracks."""
        return self._latest.get(result.source) == (result.index, result.timestamp)

    def summarize(self) -> None:
        self._status.clear()
        for line in summarize(self._placed):
            click.echo(printable(line), err=not self._text)
        if len(self._counts) > 1:
            for name, count in self._counts.items():
                click.echo(printable(f"{name}: {count}"), err=True)
        click.echo(f"{self.total}; {self._rate()} on {self._device}", err=True)

    def _write(self, record: dict[str, Any]) -> None:
        if not self._text:
            self._status.clear()
        for sink in self._sinks:
            sink(record)

    def _count(self, name: str, index: int, failed: bool) -> None:
        # A recording's indices start again where its program did.
        new_frames = max(len(range(0, index, self._every)) + 1 - self._counts[name].frames, 1)
        for count in self._counts[name], self.total:
            count.frames += new_frames
            count.results += not failed
            count.failures += failed

    def _rate(self) -> str:
        return f"{self.total.results / max(monotonic() - self._started, 1e-3):.1f} frames/s"

    def _progress(self) -> str:
        done = self.total.results + self.total.failures
        share = f"{min(done / self._expected, 1):.0%}  " if self._expected else ""
        return f"{share}{self._rate()}  {self.total}"


def _tensors(result: Result) -> dict[str, Any]:
    """The outputs of a model that has no other answer. JSON has no NaN, so that becomes null."""
    if result.task != "tensors":
        return {}
    return {
        "outputs": [
            {"shape": o.shape, "values": np.ma.array(o, mask=~np.isfinite(o)).tolist()}
            for o in result.outputs
        ]
    }


def _answers(result: Result) -> bool:
    return any(isinstance(v, Result) for c in result.data.values() if np.ndim(c) == 1 for v in c)


def _answers_of(row: Row) -> str:
    """The second models' answers for this row."""
    answers = ((name, v) for name, v in row.data.items() if isinstance(v, Result))
    return "; ".join(f"{name}: {_in_view(answer)}" for name, answer in answers)


def _in_view(result: Result) -> str:
    if result.task == "tensors":
        return f"tensors {', '.join(shape_text(output.shape) for output in result.outputs)}"
    if not hasattr(result, "scores"):
        return result.task
    if result.task == "text":
        return " ".join(f'"{text}"' for text in result.texts if text) or "no text"
    if result.task == "landmarks":
        return f"{result.keypoints.shape[1]} keypoints" if len(result) else "nothing found"
    if result.task == "attributes":  # attributes are independent, so list all of them
        return ", ".join(sorted(result[result.scores >= _HOLDS].labels)) or "no attribute"
    if not hasattr(result, "boxes"):
        return result.labels[0] if len(result) else "nothing found"
    labels = result.labels
    if _answers(result):
        labels = [f"{row.label} ({_answers_of(row) or 'no answer'})" for row in result]
    counts = sorted(Counter(labels).items())
    return ", ".join(f"{count} {label}" for label, count in counts) or "nothing found"
