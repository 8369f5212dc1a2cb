"""`edgerun identify`"""

from pathlib import Path
from typing import Any

import click

from edgerun.cli.display import print_json, print_table, printable, progress
from edgerun.cli.flags import device_flags, json_flag, model_arguments, overwrite_flag
from edgerun.core.config import setting_lines
from edgerun.images import save_image
from edgerun.tools import identify as identifying


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("pictures", type=click.Path(exists=True, path_type=Path))
@click.option("--write", is_flag=True, help="Save what is found in NAME.edgerun.toml.")
@json_flag
@overwrite_flag
@device_flags
def identify(
    source: str, pictures: Path, write: bool, as_json: bool, overwrite: bool, **flags: Any
) -> None:
    """Find MODEL's missing settings by trying them on PICTURES.

    A detector needs a folder of about eight photos. A classifier needs a folder for each class.
    For a map, NAME-identify.jpg is written, with a row for each choice.
    """
    report = identifying.identify(
        source,
        pictures,
        progress=lambda choices: progress(choices, "Trying"),
        **model_arguments(flags),
    )
    sheet = written = None
    if report.sheet is not None:
        sheet = Path(f"{Path(source).stem}-identify.jpg")
        save_image(sheet, report.sheet, overwrite)
    if write and report.settings:
        identifying.write_settings(written := report.file, report.settings)
    if as_json:
        files = {"sheet": sheet and str(sheet), "written": written and str(written)}
        print_json(report.to_dict() | files)
    else:
        _print_report(report, sheet, written)
    if report.settings is None:
        raise SystemExit(1)


def _print_report(report: identifying.Report, sheet: Path | None, written: Path | None) -> None:
    if report.measure:
        is_detector = report.trials[0].steadiness is not None
        rows = [
            (
                *(f"{figure:.2f}" for figure in (t.score, t.steadiness) if figure is not None),
                ", ".join(setting_lines(t.settings)),
            )
            for t in report.trials
        ]
        print_table(rows, header=(report.measure, *["steadiness"] * is_detector, "settings"))
        click.echo()
    if sheet:
        click.echo(
            f"Wrote {printable(sheet)}, with a row for each of {len(report.trials)} choices."
        )
    click.echo(printable(report.verdict))
    if report.settings:
        file = printable(report.file)
        click.echo(f"Added to {file}:" if written else f"--write adds this to {file}:")
        print_table([(line,) for line in setting_lines(report.settings)])
