"""What a rule is, and what it reports."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from onnx import NodeProto

from edgerun.loading.split import Target as Target
from edgerun.tools.check.outline import Outline

Severity = Literal["known refusal", "risky"]

TARGETS: tuple[Target, ...] = get_args(Target)
REFUSAL: Severity = "known refusal"
RISKY: Severity = "risky"


@dataclass(frozen=True)
class Finding:
    """Every occurrence of one problem. A problem of the whole file has no nodes."""

    rule: str
    severity: Severity
    what: str
    count: int  # occurrences, each of which may span several nodes
    nodes: tuple[str, ...]
    outputs: tuple[str, ...]  # each node's first output
    error: str | None  # the compiler's own words, where they are on record
    source: str
    remedy: str

    @property
    def advises_fix(self) -> bool:
        return "edgerun fix" in self.remedy


class Hit:
    """One occurrence of a problem. A rule's hits with the same `detail` become one finding."""

    def __init__(self, *nodes: NodeProto, detail: str = "") -> None:
        self.nodes = nodes
        self.detail = detail


Finder = Callable[[Outline], Iterable[Hit]]


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    find: Finder
    what: str  # "{}" stands for a hit's detail
    source: str
    remedy: str
    error: str | None = None


def each(op_types: str, test: Callable[[Outline, NodeProto], object] | None = None) -> Finder:
    """Finds the layers of these space-separated types for which `test` is true."""
    return lambda net: (
        Hit(node, detail=node.op_type)
        for node in net.layers(*op_types.split())
        if test is None or test(net, node)
    )
