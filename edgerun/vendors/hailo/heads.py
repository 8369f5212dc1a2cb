"""The heads behind a HEF's NMS op. The binding gives them only with the op edited out."""

from dataclasses import replace

import msgspec

from edgerun.core.config import Config, Role
from edgerun.core.spec import ModelSpec, NmsSpec
from edgerun.errors import ModelError
from edgerun.vendors.hailo.hef_container import with_protobuf
from edgerun.vendors.hailo.hef_ops import nms_buffer
from edgerun.vendors.hailo.hef_schema import parse_editable
from edgerun.vendors.hailo.spec import NMS_HEADS, HefModelSpec


def expose_heads(spec: HefModelSpec) -> HefModelSpec:
    """The model without its NMS op. What the op knew of the heads becomes its metadata."""
    if (nms := spec.nms) is None:
        return spec
    if obstacle := why_heads_stay_hidden(spec, nms):
        raise ModelError(
            f'tail="kernel" cannot apply to {spec.path}: {obstacle}. Leave tail= out to use the '
            "file's own NMS."
        )
    metadata = _described_by(nms, spec.metadata)
    return replace(spec, outputs=spec.chip_outputs, nms=None, removed_nms=nms, metadata=metadata)


def as_compiled(spec: ModelSpec) -> ModelSpec:
    """With any NMS op back in place, as the model zoo's tables describe a file."""
    if isinstance(spec, HefModelSpec) and (nms := spec.removed_nms):
        return replace(spec, outputs=(nms_buffer("nms", nms),), nms=nms, removed_nms=None)
    return spec


def edited_file(spec: HefModelSpec) -> bytes:
    """The HEF that gives `spec`'s outputs. The file on the disk is only read."""

    def edit(protobuf: bytes) -> bytes:
        root = parse_editable(protobuf)
        group = root.groups[spec.hef.groups.index(spec.hef.group)]
        for index in reversed(range(len(group.ops))):
            if group.ops[index].nms:
                del group.ops[index]
        group.output_order[:] = [tensor.name for tensor in spec.outputs]
        edited: bytes = root.SerializeToString()
        return edited

    return with_protobuf(spec.program, edit)


def why_heads_stay_hidden(spec: HefModelSpec, nms: NmsSpec) -> str | None:
    if nms.kind in ("on_chip", "iou"):
        return "the chip itself decodes its boxes, so the heads never reach the host"
    if nms.kind not in NMS_HEADS:
        return f"no kernel decodes the heads behind HailoRT's {nms.kind} op"
    if len(nms.levels) == 1 and not nms.levels[0].anchors:
        return "the kernels need several grids of a head without anchors"
    if nms.background is not None:
        return "its NMS removes a background class, which the kernels would report"
    if len(spec.outputs) > 1:
        return "it has other outputs beside its NMS"
    if spec.resized_to:
        return "the chip resizes the picture, and the kernels need grids over the input"
    return None


def _described_by(nms: NmsSpec, metadata: Config) -> Config:
    levels = sorted(nms.levels, key=lambda level: level.stride)
    # Only the YOLOv5-seg op applies a sigmoid itself. The others take scores as they come.
    metadata = msgspec.structs.replace(
        metadata, head=NMS_HEADS[nms.kind], sigmoid=nms.kind != "yolov5_seg"
    )
    if levels[0].anchors:
        return msgspec.structs.replace(metadata, anchors=tuple(each.anchors for each in levels))
    roles: dict[int | None, Role] = {}
    for level in levels:
        roles |= {level.boxes: "boxes", level.scores: "scores", level.objectness: "objectness"}
    ordered = tuple(roles[index] for index in range(len(nms.heads)) if index in roles)
    return msgspec.structs.replace(metadata, roles=ordered)
