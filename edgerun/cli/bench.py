"""`edgerun bench`"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from edgerun.cli.display import print_json, print_table, print_title, printable
from edgerun.cli.flags import (
    json_flag,
    model_flags,
    open_model,
    option_flags,
    overwrite_flag,
    stream_flags,
    take_stream_flags,
)
from edgerun.cli.predict.sources import Pictures, input_files, parse_sources
from edgerun.cli.stages import SecondModel, then_flag
from edgerun.core.limits import user_path
from edgerun.errors import InputError
from edgerun.images import check_image_size, list_images
from edgerun.tools.bench.comparing import Comparison, compare, read_report
from edgerun.tools.bench.measuring import count_loops, measure
from edgerun.tools.bench.plot import check_plot, save_plot
from edgerun.tools.bench.provenance import describe, publishable
from edgerun.tools.bench.report import STATISTICS, Report
from edgerun.tools.bench.workloads import Then, Videos, choose_workload

_MAX_FRAMES = 1_000_000


def _size(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})", text.strip())):
        raise click.BadParameter(f"expected WIDTHxHEIGHT, such as 1280x720, got {text!r}")
    width, height = map(int, match.groups())
    try:
        check_image_size(height, width)
    except InputError as error:
        raise click.BadParameter(str(error)) from error
    return width, height


def _margin(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is not None and not re.fullmatch(r"\d{1,9}(\.\d+)?\s*%?", text.strip()):
        raise click.BadParameter(f"expected a percentage, such as 10, got {text!r}")
    return None if text is None else float(text.replace("%", ""))


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("arguments", metavar="[SOURCES]...", nargs=-1)
@click.option("--size", metavar="WxH", callback=_size, help="Resize the pictures before the run.")
@click.option(
    "--frames",
    metavar="N",
    type=click.IntRange(1, _MAX_FRAMES),
    default=200,
    show_default=True,
    help="Timed frames in each loop.",
)
@click.option(
    "--warmup",
    metavar="N",
    type=click.IntRange(0, _MAX_FRAMES),
    default=20,
    show_default=True,
    help="Untimed frames before each loop.",
)
@json_flag
@click.option("--plot", metavar="FILE", type=user_path, help="Draw a .png, .svg or .pdf chart.")
@overwrite_flag
@click.option(
    "--compare",
    "earlier_path",
    metavar="EARLIER.json",
    type=user_path,
    help="Show what has changed since this saved --json.",
)
@click.option(
    "--margin",
    metavar="PERCENT",
    callback=_margin,
    help="With --compare, fail if a main figure is worse by more than this.",
)
@click.option("--track", is_flag=True, help="Also give each object an id.")
@then_flag
@stream_flags
@model_flags
@option_flags
def bench(
    source: str,
    arguments: tuple[str, ...],
    size: tuple[int, int] | None,
    frames: int,
    warmup: int,
    as_json: bool,
    plot: Path | None,
    earlier_path: Path | None,
    margin: float | None,
    overwrite: bool,
    track: bool,
    second_models: list[SecondModel],
    **flags: Any,
) -> None:
    """Measure MODEL's latency, throughput, CPU use and memory.

    SOURCES are pictures and folders, or video files, or camera numbers and RTSP addresses. Of
    videos and cameras it says how many this board would hold. Without SOURCES it runs on drawn
    scenes of 1920x1080.
    """
    if margin is not None and earlier_path is None:
        raise click.UsageError("--margin needs a report to compare with: add --compare.")
    streaming = take_stream_flags(flags)
    if track:
        streaming["track"] = True
    frames_from, files = _choose_source(arguments, size, streaming)
    if second_models and not isinstance(frames_from, Videos):
        raise click.UsageError("--then is for a video or a camera.")
    earlier = read_report(earlier_path) if earlier_path else None
    if plot:
        if plot.resolve() in {path.resolve() for path in files}:
            raise InputError(f"The plot would overwrite the input {plot}. Choose another path.")
        check_plot(plot, overwrite)
    name = publishable(source)
    with open_model(source, flags, to_track=track) as model, ExitStack() as opened:
        inputs: dict[str, Any] = {"size": size, **streaming}
        then, shared = [], {"timeout": flags["timeout"]}
        for column, classes, second in second_models:
            then.append(Then(opened.enter_context(open_model(second, shared)), column, classes))
            inputs.setdefault("then", []).append(publishable(second))
        workload = choose_workload(model, frames_from, size, streaming.get("region"))
        provenance = describe(model, inputs)
        with _progress(count_loops(workload, then) * (warmup + frames)) as tick:
            report = measure(
                model,
                workload,
                provenance,
                name=name,
                frames=frames,
                warmup=warmup,
                then=then,
                advance=tick,
            )
    title = printable(f"{name} on {report.device}: {frames} frames, {report.inputs}")
    document = report.to_dict()
    comparison = compare(earlier, document, margin) if earlier else None
    if as_json:
        print_json({**document, "comparison": comparison and comparison.to_dict()})
    else:
        _print_report(report, title)
        if comparison and earlier_path:
            _print_comparison(comparison, earlier_path)
    if plot:
        save_plot(report, plot, title, overwrite)
    if comparison and comparison.failures:
        worse = "; ".join(f"{one.name} {one.percent:+.1f}%" for one in comparison.failures)
        raise click.ClickException(f"Worse by more than the margin of {margin:g}%: {worse}.")


def _choose_source(
    arguments: Sequence[str], size: tuple[int, int] | None, streaming: Mapping[str, Any]
) -> tuple[list[Path] | Videos, list[Path]]:
    """The pictures or the videos, and the files among them."""
    sources = parse_sources(arguments)
    videos = {name: one.address for name, one in sources.items() if not isinstance(one, Pictures)}
    files = input_files(sources)
    if not videos:
        if unused := [name for name in streaming if name != "region"]:
            raise click.UsageError(f"--{unused[0].replace('_', '-')} is for a video or a camera.")
        return list_images(files), files
    if len(sources) > len(videos):
        raise click.UsageError("Give pictures, or else videos or cameras.")
    if size:
        raise click.UsageError(
            "A video is timed at its own size: leave out --size. A USB camera takes --camera-size."
        )
    return Videos(videos, streaming), files


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    """One bar for all loops, seldom redrawn, so that it costs the measurement little."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    quiet = not console.is_terminal
    with Progress(console=console, transient=True, refresh_per_second=1, disable=quiet) as bar:
        task = bar.add_task("Measuring", total=total)
        yield (lambda: None) if quiet else (lambda: bar.advance(task))


def _print_report(report: Report, title: str) -> None:
    print_title(title)
    if report.caveat:
        click.secho(report.caveat, fg="yellow")
    click.echo()
    print_table(
        [
            (stage.replace("_", " "), *(f"{time:12.2f}" for time in times.values()))
            for stage, times in report.latency_rows.items()
        ],
        header=("latency, ms    ", *(name.rjust(12) for name in STATISTICS)),
    )
    click.echo()
    print_table(
        [
            (name, *(f"{figure:12.2f}" for figure in run.to_dict().values()))
            for name, run in report.runs.items()
        ],
        header=("throughput", *(name.rjust(12) for name in ("frames/s", "CPU, %", "CPU ms/frame"))),
    )
    click.echo("\nUnder load: a frame's age at its result, at the pipelined rate.")
    click.echo("CPU: the whole process's, the vendor's runtime included; 100% is one core.")
    click.echo(f"The device is kept full by {report.threads} threads.")
    if report.dropped is not None:
        click.echo(f"Dropped: {report.dropped} of the camera's frames, in the pipelined loop.")
    if memory := report.memory:
        click.echo(f"Memory: {memory.resident:.0f} MB resident, {memory.peak:.0f} MB at the peak.")
    for line in (*report.verdicts(), *report.notes):
        click.echo(printable(line))
    click.echo()
    for line in (*report.origin(), *_settings_lines(report.provenance.settings)):
        click.secho(printable(line), dim=True)


def _settings_lines(settings: Mapping[str, Any]) -> Iterator[str]:
    groups = {name: group for name, group in settings.items() if isinstance(group, dict)}
    loose = {name: value for name, value in settings.items() if name not in groups}
    for name, group in {"model": loose, **groups}.items():
        if pairs := [f"{key}={_plain(value)}" for key, value in group.items() if value is not None]:
            yield f"{name}: {' '.join(pairs)}"


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _print_comparison(comparison: Comparison, path: Path) -> None:
    click.echo()
    print_title(f"Since {path}")
    print_table(
        [
            (
                change.name,
                f"{change.earlier:10.2f}",
                f"{change.now:10.2f}",
                f"{change.percent:+9.1f}%",
                "past the margin" * change.past_margin,
            )
            for change in comparison.figures
        ],
        header=("", *(name.rjust(10) for name in ("earlier", "now", "change")), ""),
    )
    if comparison.setup:
        click.echo()
        rows = [(key, *map(_plain, values)) for key, values in comparison.setup.items()]
        print_table(rows, header=("what else differs", "earlier", "now"))
    if comparison.margin is not None and not comparison.failures:
        click.echo(f"\nNo main figure is more than {comparison.margin:g}% worse.")
