"""`edgerun split`"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from edgerun.cli.check import print_findings, target_flag
from edgerun.cli.display import (
    print_json,
    print_table,
    print_title,
    printable,
    progress,
    shape_text,
)
from edgerun.cli.flags import json_flag, overwrite_flag, setting_flags
from edgerun.errors import needing_tools

if TYPE_CHECKING:
    from edgerun.tools.check import Target
    from edgerun.tools.split import Report

_PATH = click.Path(path_type=Path)
_LISTS = ("--start", "--end", "--calib")


class _ListCommand(click.Command):
    """Reads `--end a b` as `--end a --end b`, for lists of nodes and for `--calib *.jpg`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        flag = ""
        for word in args:
            if word.startswith("-"):
                flag = word.partition("=")[0]
            elif flag in _LISTS and spread[-1] != flag:
                spread.append(flag)
            spread.append(word)
        return super().parse_args(ctx, spread)


@click.command(cls=_ListCommand)
@click.argument("network", metavar="MODEL.onnx", type=_PATH)
@target_flag()
@click.option("-o", "--output", metavar="DIR", required=True, type=_PATH, help="Where to write.")
@click.option("--start", metavar="NODE...", multiple=True, help="The first nodes on the chip.")
@click.option("--end", metavar="NODE...", multiple=True, help="The last nodes on the chip.")
@click.option(
    "--calib",
    metavar="IMAGES",
    multiple=True,
    type=_PATH,
    help="Typical pictures, as files or a folder, for the compiler and the emulator.",
)
@overwrite_flag
@json_flag
@setting_flags
def split(
    network: Path,
    target: "Target",
    output: Path,
    calib: tuple[Path, ...],
    as_json: bool,
    **flags: Any,
) -> None:
    """Cut an ONNX file into a graph for the chip, and host graphs before and after it."""
    with needing_tools("edgerun split"):
        from edgerun.tools import split as splitting
        from edgerun.tools.pictures import typical_pictures

    if calib:
        pictures = typical_pictures(calib)
        flags["calibration"] = progress(pictures, "Calibrating")
        # Axelera's compiler is given one flat folder.
        flags["image_folder"] = calib[0] if calib == (pictures[0].parent,) else None
    try:
        report = splitting.split(network, target, output, **flags)
    except splitting.Refused as refusal:
        if as_json:
            findings = list(map(dataclasses.asdict, refusal.findings))
            print_json({"folder": None, "findings": findings, "problem": str(refusal)})
        else:
            print_findings(refusal.findings)
        raise
    if as_json:
        print_json(_as_dict(report))
    else:
        _print_report(report)


def _as_dict(report: "Report") -> dict[str, Any]:
    return {
        "folder": str(report.folder),
        **msgspec.to_builtins(report.record),
        "start_nodes": report.record.start_nodes,
        "end_nodes": report.record.end_nodes,
        "device_macs": report.device_macs,
        "total_macs": report.total_macs,
        "device_share": report.device_share,
        "difference": report.difference,
        "findings": list(map(dataclasses.asdict, report.findings)),
        "assumed": dict(report.assumed),
        "commands": report.commands,
        "notes": report.notes,
        "problem": None,
    }


def _print_report(report: "Report") -> None:
    record = report.record
    hosts = {"before": record.host_before, "after": record.host_after}
    print_title(f"Wrote {report.folder}")
    rows = {
        "on the chip": f"{report.device_share:.2%} of {report.total_macs:,} MACs",
        "host graphs": " and ".join(side for side in hosts if hosts[side]) or "none",
        "parts against whole": f"differ by {report.difference:.1g} of an output's range at most",
        **{f"assumed {topic}": text for topic, text in report.assumed.items()},
    }
    print_table(rows.items())
    for title, cuts in (("Start nodes", record.inputs), ("End nodes", record.outputs)):
        print_title(title)
        print_table([(node, shape_text(cut.shape)) for cut in cuts for node in cut.nodes])
    print_title("The device graph")
    print_findings(report.findings)
    print_title("Next, with the vendor's compiler (we have not run these commands)")
    for line in (*(f"  {command}" for command in report.commands), *report.notes):
        click.echo(printable(line))
    click.echo("Model(DIR) runs the folder once it holds the result, and with emulate=True before.")
