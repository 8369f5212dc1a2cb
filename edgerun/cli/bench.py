"""`edgerun bench`"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from edgerun.cli.display import print_json, print_table, print_title, printable
from edgerun.cli.flags import json_flag, model_flags, open_model, option_flags, overwrite_flag
from edgerun.core.limits import user_path
from edgerun.errors import InputError
from edgerun.images import check_image_size, list_images
from edgerun.tools.bench.measuring import LOOPS, measure
from edgerun.tools.bench.plot import check_plot, save_plot
from edgerun.tools.bench.report import STATISTICS, Report
from edgerun.tools.bench.workloads import choose_workload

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


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("images", nargs=-1, type=click.Path(path_type=Path))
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
@model_flags
@option_flags
def bench(
    source: str,
    images: tuple[Path, ...],
    size: tuple[int, int] | None,
    frames: int,
    warmup: int,
    as_json: bool,
    plot: Path | None,
    overwrite: bool,
    **flags: Any,
) -> None:
    """Measure MODEL's latency, throughput, CPU use and memory.

    IMAGES are files or folders. Without them it runs on drawn scenes of 1920x1080.
    """
    paths = list_images(list(images))
    if plot:
        if plot.resolve() in {path.resolve() for path in paths}:
            raise InputError(f"The plot would overwrite the input {plot}. Choose another path.")
        check_plot(plot, overwrite)
    with open_model(source, flags) as model:
        workload = choose_workload(model, paths, size)
        with _progress(LOOPS * (warmup + frames)) as advance:
            report = measure(
                model, workload, name=source, frames=frames, warmup=warmup, advance=advance
            )
    title = printable(f"{source} on {report.device}: {frames} frames, {report.inputs}")
    if as_json:
        print_json(report.to_dict())
    else:
        _print_report(report, title)
    if plot:
        save_plot(report, plot, title, overwrite)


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
            for stage, times in report.latency.items()
        ],
        header=("latency, ms    ", *(name.rjust(12) for name in STATISTICS)),
    )
    click.echo()
    print_table(
        [
            (name, *(f"{figure:12.1f}" for figure in run.to_dict().values()))
            for name, run in report.runs.items()
        ],
        header=("throughput", *(name.rjust(12) for name in ("frames/s", "CPU, %", "CPU ms/frame"))),
    )
    click.echo(f"\nCPU: 100% is one core. The last two rows use {report.threads} threads.")
    if memory := report.memory:
        click.echo(f"Memory: {memory.resident:.0f} MB resident, {memory.peak:.0f} MB at the peak.")
    for line in (*report.verdicts(), *report.notes):
        click.echo(printable(line))
