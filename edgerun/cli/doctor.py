"""`edgerun doctor`"""

import click

from edgerun.cli.display import print_json, print_table, print_title
from edgerun.cli.flags import json_flag
from edgerun.tools.doctor import Report, examine


@click.command()
@click.argument("source", metavar="[MODEL]", required=False)
@json_flag
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=30.0,
    show_default=True,
    help="Seconds to wait for each vendor's runtime.",
)
def doctor(source: str | None, as_json: bool, timeout: float) -> None:
    """Check drivers, runtimes, devices and packages, and run a frame of MODEL."""
    report = examine(source, timeout=timeout)
    if as_json:
        print_json(report.to_dict())
    else:
        _print_report(report)
        if source is None:
            click.echo("No frame was run. To try a device, name a model: edgerun doctor MODEL")
    if not report.ok:
        raise click.exceptions.Exit(1)


def _print_report(report: Report) -> None:
    print_title(", ".join(filter(None, report.system.values())))
    rows: list[tuple[str, str, str]] = []
    for finding in report.findings:
        first, *more = finding.cause.splitlines() or [""]
        rows.append((finding.status, finding.check, first))
        rows += [("", "", line) for line in more]
        if finding.fix:
            rows.append(("", "", f"Fix: {finding.fix}"))
    print_table(rows)
    statuses = [finding.status for finding in report.findings]
    problems, warnings = statuses.count("problem"), statuses.count("warning")
    also = f", with {warnings} warning{'s' * (warnings != 1)}" if warnings else ""
    print_title(f"{problems or 'No'} problem{'s' * (problems != 1)} found{also}.")
