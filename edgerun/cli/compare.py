"""`edgerun compare`"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgerun.cli.display import (
    print_json,
    print_table,
    print_title,
    printable,
    progress,
    shape_text,
)
from edgerun.cli.flags import (
    json_flag,
    key_values,
    model_flags,
    open_model,
    option_flags,
    overwrite_flag,
    replay_flag,
)
from edgerun.errors import needing_tools

if TYPE_CHECKING:
    from edgerun.tools.compare import Report

_VERDICTS = {
    "sound": "The build is sound: its results agree with the float network's.",
    "unexplained": (
        "The difference is unexplained. Colours, normalization, sigmoids, anchors and the ranges "
        "of the input and outputs do not account for it. Check that this ONNX file is the one that "
        "was compiled, then look at the compiler's report on the inner layers."
    ),
    "inconclusive": (
        "Inconclusive: the two have no detection in common and none that is sure. Give images "
        "that show the model's classes."
    ),
}


@click.command()
@click.argument("source", metavar="BUILD")
@click.argument(
    "network", metavar="FLOAT.onnx", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.argument("images", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--save",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write side-by-side pictures of the worst frames into this folder.",
)
@click.option(
    "--float-config",
    metavar="KEY=VALUE",
    multiple=True,
    callback=key_values,
    help="A setting of the float network, such as channels=bgr. --config is the build's.",
)
@overwrite_flag
@json_flag
@replay_flag
@model_flags
@option_flags
def compare(
    source: str,
    network: Path,
    images: tuple[Path, ...],
    save: Path | None,
    float_config: dict[str, Any],
    overwrite: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Find out why BUILD is worse than the network it was made from, on IMAGES.

    With --replay, a recording stands in for the board, and has its own IMAGES.
    """
    if not images and flags["replay"] is None:
        raise click.UsageError("Missing argument 'IMAGES...'.")
    with needing_tools("Comparing a build with its float network"):
        from edgerun.tools import compare as tool
        from edgerun.tools.pictures import typical_pictures
    paths = progress(typical_pictures(images), "Comparing") if images else None
    with open_model(source, flags) as model:
        if model.info.format == "split" and not any(t.is_quantized for t in model.info.outputs):
            raise click.ClickException(
                f"{source} holds no build and no ranges, so it would be compared with itself. Put "
                "the compiled model into it, or split again with --calib."
            )
        report = tool.compare(
            model, network, paths, float_config=float_config, save=save, overwrite=overwrite
        )
    if as_json:
        print_json(asdict(report))
    else:
        _print_report(report)
    if report.verdict != "sound":
        raise SystemExit(1)


def _print_report(report: Report) -> None:
    from edgerun.tools.compare.trial import title

    print_title(f"{report.images} image{'s' * (report.images != 1)} on {report.device}")
    if report.outputs:
        rows = [
            (index, out.name, shape_text(out.shape), f"{out.snr_db:.1f} dB", f"{out.clipped:.3%}")
            for index, out in enumerate(report.outputs)
        ]
        print_table(rows, header=("", "output", "shape", "signal to noise", "clipped"))
    print_title("Agreement with the float network")
    print_table((title(name), "-" if v is None else v) for name, v in report.agreement.items())
    print_title("Worst frames")
    print_table([path] for path in report.pictures or report.worst)
    for note in report.notes:
        click.echo(f"Note: {printable(note)}")
    if cause := report.cause:
        print_title(f"Likely cause: {cause.name}")
        print_table([("evidence", cause.evidence), ("fix", cause.fix)])
    else:
        print_title(_VERDICTS[report.verdict])
