"""`edgerun check`"""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from edgerun.cli.display import print_json, print_table, print_title
from edgerun.cli.flags import json_flag
from edgerun.errors import needing_tools

if TYPE_CHECKING:
    from edgerun.tools.check import Finding, Target

_NODES_SHOWN = 4
_Command = TypeVar("_Command", bound=Callable[..., Any])


def target_flag(text: str = "The chip to compile for.") -> Callable[[_Command], _Command]:
    chips = click.Choice(["hailo8", "hailo8l", "hailo10h", "metis"], case_sensitive=False)
    return click.option("--target", required=True, type=chips, help=text)


@click.command()
@click.argument("network", metavar="MODEL.onnx", type=click.Path(path_type=Path))
@target_flag()
@json_flag
def check(network: Path, target: "Target", as_json: bool) -> None:
    """List what a vendor's compiler is known to refuse in an ONNX file."""
    with needing_tools("edgerun check"):
        from edgerun.tools import check as checking

    findings = checking.check(network, target)
    if as_json:
        listed = [dataclasses.asdict(finding) for finding in findings]
        print_json({"model": str(network), "target": target, "findings": listed})
    else:
        print_findings(findings)
    if any(finding.severity == checking.REFUSAL for finding in findings):
        raise click.exceptions.Exit(1)


def print_findings(findings: Sequence["Finding"]) -> None:
    for finding in findings:
        times = f", {finding.count} times" if finding.count > 1 else ""
        print_title(f"{finding.severity}: {finding.what} [{finding.rule}{times}]")
        rows = {
            "nodes": _some(finding.nodes),
            "error": finding.error,
            "source": finding.source,
            "remedy": finding.remedy,
        }
        print_table([row for row in rows.items() if row[1]])
        click.echo()
    click.echo(_verdict(findings))


def _some(nodes: Sequence[str]) -> str:
    hidden = len(nodes) - _NODES_SHOWN
    return ", ".join(nodes[:_NODES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")


def _verdict(findings: Sequence["Finding"]) -> str:
    risks = sum(finding.severity == "risky" for finding in findings)
    if refusals := len(findings) - risks:
        return f"{refusals} known refusal{'s' * (refusals > 1)}, {risks} risky."
    found = f"No known refusal, {risks} risky" if risks else "No known problem"
    return f"{found}. Only the vendor's compiler can tell whether it accepts the model."
