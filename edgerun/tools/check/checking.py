"""Applies a target's rules to a model, and groups their hits into findings."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from onnx import ModelProto

from edgerun.core.limits import user_path
from edgerun.errors import ModelError
from edgerun.onnx_graph.files import read_structure
from edgerun.tools.check import hailo, metis
from edgerun.tools.check.findings import REFUSAL, TARGETS, Finding, Hit, Rule, Target
from edgerun.tools.check.outline import Outline

RULES = {target: metis.RULES if target == "metis" else hailo.RULES for target in TARGETS}


def check(model: Path | ModelProto, target: Target) -> list[Finding]:
    """The findings, known refusals first. The model is left as it is."""
    if target not in RULES:
        raise ModelError(f"Unknown target {target!r}. Choose one of {', '.join(TARGETS)}.")
    outline = Outline(model if isinstance(model, ModelProto) else read_structure(user_path(model)))
    findings = [finding for rule in RULES[target] for finding in _apply(rule, outline)]
    return sorted(findings, key=lambda finding: finding.severity != REFUSAL)


def _apply(rule: Rule, outline: Outline) -> Iterator[Finding]:
    groups: dict[str, list[Hit]] = defaultdict(list)
    for hit in rule.find(outline):
        groups[rule.what.format(hit.detail)].append(hit)
    for what, hits in groups.items():
        names = {node.output[0]: node.name for hit in hits for node in hit.nodes}
        yield Finding(
            rule=rule.name,
            severity=rule.severity,
            what=what,
            count=len(hits),
            nodes=tuple(names.values()),
            outputs=tuple(names),
            error=rule.error,
            source=rule.source,
            remedy=rule.remedy,
        )
