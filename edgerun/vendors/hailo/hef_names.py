"""Which ONNX nodes a HEF's tensors came from."""

from collections.abc import Iterator
from typing import Any

from edgerun.vendors.hailo.hef import open_hef
from edgerun.vendors.hailo.hef_schema import Message
from edgerun.vendors.hailo.spec import HefModelSpec

_ORIGINAL_NAMES = 5  # the number of that field in a layer's message


def node_names(build: HefModelSpec) -> dict[str, set[str]]:
    """For each of a HEF's tensors, the ONNX nodes that the compiler fused into its layer."""
    core = next(g.core for g in open_hef(build.program).groups() if g.name == build.hef.group)
    edges = (edge for context in core.contexts for edge in context.metadata.edges)
    return {
        layer.name: _original_names(layer)
        for edge in edges
        if not edge.switch.is_internal
        for layer in _layers(edge)
    }


def _original_names(layer: Message) -> set[str]:
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields: Any = UnknownFieldSet(layer)
    return {
        field.data.decode(errors="replace")
        for field in fields
        if field.field_number == _ORIGINAL_NAMES and isinstance(field.data, bytes)
    }


def _layers(node: Message) -> Iterator[Message]:
    if not node.HasField("mux"):
        yield node.layer
    for member in node.mux.members:
        yield from _layers(member)
