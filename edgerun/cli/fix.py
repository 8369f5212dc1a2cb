"""`edgerun fix`"""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgerun.cli.check import print_findings, target_flag
from edgerun.cli.display import print_json, print_table, print_title, printable
from edgerun.cli.flags import json_flag, overwrite_flag
from edgerun.core.arrays import Shape
from edgerun.errors import needing_tools

if TYPE_CHECKING:
    from edgerun.tools.check import Target
    from edgerun.tools.fix import Difference, Report

_PATH = click.Path(path_type=Path)
_REFERENCES = {
    "original": "the original",
    "inference mode": "the original in inference mode",
    "float32 widening": "the original widened to float32",
}


def _shapes(
    _: click.Context, flag: click.Parameter, texts: tuple[str, ...]
) -> dict[str, Shape] | Shape | None:
    shapes = {}
    for text in texts:
        name, _equals, sizes = text.rpartition("=")
        parts = re.split(r"\s*[,xX]\s*", sizes.strip("()[] "))
        if not all(part.isdecimal() and int(part) > 0 for part in parts):
            message = f"expected sizes such as 1,3,224,224 or images=1,3,224,224, got {text!r}"
            raise click.BadParameter(message, param=flag)
        shapes[name.strip()] = tuple(map(int, parts))
    if len(shapes) < len(texts) or ("" in shapes and len(shapes) > 1):
        raise click.BadParameter("name each input once, as in images=1,3,224,224", param=flag)
    return shapes.get("") or shapes or None


@click.command()
@click.argument("network", metavar="MODEL.onnx", type=_PATH)
@target_flag("The chip to compile for: opset 15 for a Hailo, 14 to 17 for metis.")
@click.option(
    "-o", "--output", metavar="OUT.onnx", required=True, type=_PATH, help="Where to write."
)
@click.option(
    "--shape",
    "shapes",
    metavar="[INPUT=]N,C,H,W",
    multiple=True,
    callback=_shapes,
    help="An input's sizes, where the file leaves them open. An open batch is 1 by default.",
)
@overwrite_flag
@json_flag
def fix(
    network: Path,
    target: "Target",
    output: Path,
    shapes: dict[str, Shape] | Shape | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Rewrite an ONNX file without the patterns that a compiler refuses.

    The result is one simplified float32 file of fixed shapes, without dropout or stochastic
    depth. SpaceToDepth and strided slices become convolutions, ConvNeXt's blocks stay
    channels-first, and for a Hailo CLIP's class token and final projection are rewritten.

    Both models run on seeded inputs. If an output differs by more than 1e-4 of its range (1e-2
    from float16), nothing is written and the exit status is 1. What `edgerun check` still finds
    is listed, and leaves the status 0. MODEL.onnx is never changed.
    """
    from rich.console import Console

    with needing_tools("edgerun fix"):
        from edgerun.tools import fix as fixing

        with Console(stderr=True).status("Rewriting and comparing"):
            report = fixing.fix(network, output, target, shapes, overwrite=overwrite)
    if as_json:
        print_json(dataclasses.asdict(report))
    else:
        _print_report(report)
    if not report.written:
        raise click.exceptions.Exit(1)


def _print_report(report: "Report") -> None:
    print_title("Changes")
    print_table([change] for change in report.changes or ["None"])
    print_title(f"Largest difference from {_REFERENCES[report.reference]}")
    header = ("output", "absolute", f"of its range (limit {report.tolerance:.0e})")
    print_table(map(_row, report.differences), header)
    for note in report.notes:
        click.echo(printable(note))
    if not report.written:
        click.echo(
            "\nThe outputs differ, so nothing was written. `edgerun check` lists what to change "
            "in the model's source, and `edgerun split` cuts the model as it is."
        )
        return
    click.echo(f"\nWrote {printable(report.output)}.\n")
    if report.remaining:
        print_title("What remains")
    print_findings(report.remaining)


def _row(difference: "Difference") -> tuple[str, str, str]:
    if difference.relative is None:
        return difference.output, "-", "not comparable: another shape, or values are not finite"
    return difference.output, f"{difference.absolute:.1e}", f"{difference.relative:.1e}"
