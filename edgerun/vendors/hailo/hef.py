"""A Hailo HEF becomes a `ModelSpec`. A file that HailoRT could not run is refused here first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgerun.errors import ModelError
from edgerun.vendors.hailo.hef_container import Header, read_container
from edgerun.vendors.hailo.hef_layers import Layer, boundary_layers
from edgerun.vendors.hailo.hef_ops import Output, layer_output, op_output
from edgerun.vendors.hailo.hef_schema import Message, inconsistent, parse_root
from edgerun.vendors.hailo.spec import HefModelSpec, HefSpec

# The compiler writes 103 for both the 10H and the 15H.
_CHIPS = {
    1: "hailo8",
    2: "hailo8r",
    3: "hailo8l",
    4: "hailo15m",
    5: "hailo10h",
    6: "hailo15l",
    103: "hailo10h",
}
_EARLY_HAILO8 = 0
_HAS_OPS, _PER_CHANNEL, _LAST_EXTENSION = 13, 25, 35
_ORIGINAL_NAMES = 5  # the number of that field in a layer's message


@dataclass(frozen=True)
class Group:
    """A network group. `core` is the message, at whatever depth, that has its contexts."""

    name: str
    message: Message
    core: Message


@dataclass(frozen=True)
class HefFile:
    """An intact HEF, whether or not any runtime would take it."""

    header: Header
    root: Message

    @property
    def compiler(self) -> str:
        """Compiler 5 wraps its version in a line of build details."""
        version = re.search(r"\d{1,4}\.\d{1,4}\.\d{1,4}", self.root.header.compiler)
        return version[0] if version else "unknown"

    @property
    def extensions(self) -> tuple[int, ...]:
        return tuple(extension.id for extension in self.root.required)

    def groups(self) -> list[Group]:
        groups = []
        has_ops = _HAS_OPS in self.extensions
        for message in self.root.groups:
            core = message
            if has_ops:
                core = next((op.core for op in message.ops if op.HasField("core")), message)
            if core.layouts:  # the 8L has one for each arrangement of its working clusters
                core = core.layouts[0].group
            groups.append(Group(core.metadata.name, message, core))
        return groups

    def layers(self, group: Group) -> list[Layer]:
        return boundary_layers(group.core, per_channel=_PER_CHANNEL in self.extensions)


def open_hef(path: Path) -> HefFile:
    header, protobuf = read_container(path)
    try:
        return HefFile(header, parse_root(protobuf))
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def read_hef(path: Path, group: str | None = None, *, nms_by_score: bool = False) -> HefModelSpec:
    file = open_hef(path)
    try:
        _check_runnable(file)
        return _describe(path, file, group, nms_by_score)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def _check_runnable(file: HefFile) -> None:
    if not file.root.groups:
        raise inconsistent("it holds no network")
    architecture = file.root.header.architecture
    if architecture == _EARLY_HAILO8:
        raise ModelError(
            "It was compiled for an early revision of the Hailo-8 (architecture 0), which HailoRT "
            "no longer runs. Compile it again for hailo8 or hailo8l."
        )
    if architecture not in _CHIPS:
        raise ModelError(
            f"It was compiled for the unknown architecture {architecture}; expected one of "
            f"{', '.join(sorted(set(_CHIPS.values())))}. Compile it for your chip, or upgrade "
            "edgerun."
        )
    for extension in file.root.required:
        if extension.id > _LAST_EXTENSION:
            raise ModelError(
                f"It requires the unknown extension {extension.id} ({extension.description!r}) of "
                f"compiler {file.compiler}. Upgrade edgerun, or use an earlier compiler."
            )


def _describe(path: Path, file: HefFile, name: str | None, by_score: bool) -> HefModelSpec:
    groups = file.groups()
    group = _choose_group(groups, name)
    layers = file.layers(group)
    inputs = tuple(layer.tensor() for layer in layers if not layer.is_output)
    chip = _CHIPS[file.root.header.architecture]
    if not chip.startswith("hailo8"):  # what HailoRT 5 does with an order of ours is unconfirmed
        inputs = tuple(replace(tensor, planar_rows=False) for tensor in inputs)
    outputs = _outputs(group, [layer for layer in layers if layer.is_output], by_score)
    if not (inputs and outputs):
        raise inconsistent(f"it has {len(inputs)} inputs and {len(outputs)} outputs")
    nms = [replace(nms, output=index) for index, (_, nms) in enumerate(outputs) if nms]
    if len(nms) > 1:
        raise ModelError(
            f"It has {len(nms)} NMS outputs; expected one at most. Compile each detector into a "
            "HEF of its own."
        )
    hef = HefSpec(
        chip=chip,
        compiler=file.compiler,
        header_version=file.header.version,
        extensions=file.extensions,
        group=group.name,
        groups=tuple(each.name for each in groups),
    )
    return HefModelSpec(
        path=path,
        format="hef",
        program=path,
        inputs=inputs,
        outputs=tuple(tensor for tensor, _ in outputs),
        config_folders=(path.parent,),
        hef=hef,
        checksum=file.header.checksum,
        needs_binding=_why_binding(chip, group, layers),
        computed_outputs=tuple(
            op.outputs[0].name for op in group.message.ops if op.HasField("logits")
        ),
        nms=nms[0] if nms else None,
    )


def _why_binding(chip: str, group: Group, layers: Sequence[Layer]) -> str | None:
    if not chip.startswith("hailo8"):
        return f"HailoRT's C API cannot configure a {chip}"
    if any(op.HasField("logits") for op in group.message.ops):
        return "HailoRT computes its softmax or argmax"
    return next((f"{layer.name} {layer.oddity}" for layer in layers if layer.oddity), None)


def _choose_group(groups: Sequence[Group], name: str | None) -> Group:
    if name is None and len(groups) == 1:
        return groups[0]
    for group in groups:
        if group.name == name:
            return group
    fault = "It has several network groups" if name is None else f"It has no group {name!r}"
    raise ModelError(
        f"{fault}. Choose one of {', '.join(repr(group.name) for group in groups)}, as in "
        f'device_options={{"network_group": "{groups[0].name}"}}.'
    )


def _outputs(group: Group, layers: Sequence[Layer], by_score: bool) -> list[Output]:
    """What the user gets, in the runtime's order: each op's output replaces the layers it reads."""
    feeders = {link.destination: link.source for link in group.message.links}
    outputs: list[Output] = []
    hidden = set()
    for op in group.message.ops:
        if op.HasField("core"):
            continue
        pads = {feeders.get(pad.index, -1) for pad in op.inputs}
        sources = [layer for layer in layers if layer.pad in pads]
        if len(sources) != len(op.inputs):
            raise inconsistent(f"an input of the op {op.name} is connected to no layer")
        outputs.append(op_output(op, sources, by_score=by_score))
        hidden |= pads
    outputs += [layer_output(layer) for layer in layers if layer.pad not in hidden]
    order = _output_order(group)
    for tensor, _ in outputs:
        if tensor.name not in order:
            raise inconsistent(f"{tensor.name} is missing from its list of outputs")
    return sorted(outputs, key=lambda output: order.index(output[0].name))


def _output_order(group: Group) -> list[str]:
    if group.core.fused.present and not group.message.ops:
        return list(group.core.fused.output_order)
    return list(group.message.output_order or group.core.output_order)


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
