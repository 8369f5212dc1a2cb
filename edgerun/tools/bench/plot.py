"""A benchmark as a chart."""

from __future__ import annotations

import importlib.util
import io
import os
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from edgerun.core.saving import check_output, write_whole
from edgerun.errors import EdgerunError, InputError
from edgerun.tools.bench.report import DECODE, END_TO_END, UNDER_LOAD, Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SUFFIXES = (".png", ".svg", ".pdf")
_COLOURS = {
    DECODE: "#cc79a7",
    "preprocess": "#0072b2",
    "inference": "#e69f00",
    "postprocess": "#009e73",
    END_TO_END: "#444444",
    UNDER_LOAD: "#999999",
}


def check_plot(path: Path, overwrite: bool = False) -> None:
    """Refuse before the run what would fail after it."""
    if importlib.util.find_spec("matplotlib") is None:
        raise EdgerunError("--plot needs matplotlib: pip install 'edgerun[tools]'.")
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot write the plot {path}: end its name in {', '.join(_SUFFIXES)}.")
    is_new = not os.path.lexists(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()
        if is_new:
            path.unlink()
    except OSError as error:
        raise _unwritable(path, error) from error
    check_output(path, overwrite)


def save_plot(report: Report, path: Path, title: str, overwrite: bool = False) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    # A "$" in a path is no formula, and an SVG's words stay searchable.
    with matplotlib.rc_context(
        {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
    ):
        figure = Figure(figsize=(11, 6.5), layout="constrained")
        axes = figure.subplot_mosaic([["stages", "rates"], ["frames", "frames"]])
        _draw_stages(axes["stages"], report)
        _draw_rates(axes["rates"], report)
        _draw_frames(axes["frames"], report)
        for panel in axes.values():
            panel.spines[["top", "right"]].set_visible(False)
        heading = [*textwrap.wrap(title, 95), *filter(None, [report.caveat])]
        figure.suptitle("\n".join(heading), fontweight="bold")
        figure.supxlabel("\n".join([*report.verdicts(), *report.origin()]), fontsize="medium")
        figure.savefig(chart := io.BytesIO(), format=path.suffix[1:].lower(), dpi=120)
    write_whole(path, chart.getvalue(), overwrite)


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write the plot {path}: {error.strerror}. Choose another path.")


def _draw_stages(axes: Axes, report: Report) -> None:
    latency = report.latency_rows
    for stage, times in latency.items():
        name, median, tail = stage.replace("_", " "), times["p50"], times["p99"]
        bar = axes.barh(name, median, xerr=[[0], [tail - median]], color=_COLOURS[stage], capsize=3)
        axes.bar_label(bar, [f"{median:.2f} / {tail:.2f}"], padding=5)
    longest = max(times["p99"] for times in latency.values())
    axes.set(title="Latency, p50 / p99", xlabel="ms", xlim=(0, 1.6 * longest))
    axes.invert_yaxis()


def _draw_rates(axes: Axes, report: Report) -> None:
    rates = [run.fps for run in report.runs.values()]
    colours = [_COLOURS[stage] for stage in (END_TO_END, END_TO_END, "inference", DECODE)]
    axes.bar_label(axes.barh(list(report.runs), rates, color=colours), fmt="%.1f", padding=5)
    axes.set(title="Throughput", xlabel="frames/s", xlim=(0, 1.2 * max(rates)))
    axes.invert_yaxis()


def _draw_frames(axes: Axes, report: Report) -> None:
    for stage, times in report.samples.items():
        axes.plot(times, ".", markersize=3, color=_COLOURS[stage], label=stage.replace("_", " "))
    axes.set(title="Each frame", xlabel="frame", ylabel="ms")
    axes.margins(y=0.25)  # room for the legend
    axes.set_ylim(bottom=0)
    axes.legend(loc="upper right", ncols=5, frameon=False, markerscale=3)
