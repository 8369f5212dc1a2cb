"""The outputs that HailoRT computes on the host from hidden layers: NMS, softmax and argmax."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgerun.core.limits import MAX_IMAGE_SIDE
from edgerun.core.spec import NmsLevel, NmsSpec, TensorSpec
from edgerun.errors import ModelError
from edgerun.vendors.hailo.byte_masks import COUNT_BYTES, RECORD_BYTES
from edgerun.vendors.hailo.hef_layers import CHIP_NMS, PLANE, VECTOR, Layer, shape_in_format, stream
from edgerun.vendors.hailo.hef_schema import Message, inconsistent
from edgerun.vendors.hailo.spec import HefModelSpec

Output = tuple[TensorSpec, NmsSpec | None]  # `NmsSpec.output` is set once the order is known

_NMS_FIELDS = ("yolov5", "yolov5_seg", "yolov8", "yolox", "ssd", "iou_only")
_ARGMAX, _SOFTMAX = 0, 1
_PAD_DTYPES = {1: np.uint8, 2: np.uint16, 3: np.float32}
_PAD_FORMATS = {5: PLANE, 6: VECTOR}
_BOX_FLOATS = 5
_SCORED_BOX_BYTES = 22


def layer_output(layer: Layer) -> Output:
    if layer.format != CHIP_NMS:
        return layer.tensor(), None
    classes, _, max_per_class = layer.grid
    nms = NmsSpec(0, "on_chip", "by_class", classes, max_per_class)
    return nms_buffer(layer.name, nms), nms


def with_mask_areas(spec: HefModelSpec, areas: int) -> HefModelSpec:
    """`spec` with room for masks that cover the picture so many times, if its NMS makes any."""
    if not (spec.nms and spec.nms.layout == "byte_mask"):
        return spec
    outputs, index = list(spec.outputs), spec.nms.output
    outputs[index] = nms_buffer(outputs[index].name, spec.nms, areas)
    return replace(spec, outputs=tuple(outputs))


def op_output(op: Message, sources: Sequence[Layer], *, by_score: bool) -> Output:
    if not (op.outputs and sources):
        raise inconsistent(f"the op {op.name} lacks an input or an output")
    if op.HasField("nms"):
        nms = _read_nms(op.nms, sources, by_score)
        return nms_buffer(op.outputs[0].name, nms), nms
    if op.HasField("logits") and op.logits.kind in (_ARGMAX, _SOFTMAX):
        return _logits_output(op.logits.kind, op.outputs[0], sources[0]), None
    raise ModelError(f"The op {op.name} is of an unknown kind. Upgrade edgerun.")


def _logits_output(kind: int, pad: Message, source: Layer) -> TensorSpec:
    """A pad that leaves its order or type open gets the runtime's default."""
    format = _PAD_FORMATS.get(pad.order, 0) if pad.order else source.format
    if kind == _SOFTMAX:
        # Even where the pad has an integer type: the backend asks for floats.
        return stream(pad.name, shape_in_format(source.grid, format), np.float32)
    if not pad.order and format != VECTOR:
        format = PLANE
    shape = shape_in_format((*source.grid[:2], 1), format)
    return stream(pad.name, shape, _PAD_DTYPES.get(pad.type, source.tensor().dtype))


def _read_nms(op: Message, sources: Sequence[Layer], by_score: bool) -> NmsSpec:
    field: Any = next(filter(op.HasField, _NMS_FIELDS), None)
    if field is None:
        raise ModelError("The NMS is of an unknown kind. Upgrade edgerun, or compile without NMS.")
    if not (0 <= op.score <= 1 and 0 <= op.iou <= 1):
        raise inconsistent(f"the NMS thresholds {op.score} and {op.iou} are not within 0 to 1")
    nms = NmsSpec(
        output=0,
        kind="iou",
        layout="by_class",
        classes=op.classes - op.removes_background,
        max_per_class=op.max_per_class,
        score_threshold=op.score,
        iou_threshold=op.iou,
        background=op.background if op.removes_background else None,
    )
    if field == "iou_only":  # its source is an on-chip list of boxes, not a head
        return nms
    config = getattr(op, field)
    if not (1 <= config.height <= MAX_IMAGE_SIDE and 1 <= config.width <= MAX_IMAGE_SIDE):
        raise inconsistent(f"the NMS is set up for images of {config.width} x {config.height}")
    nms = replace(
        nms,
        kind=field,
        image_size=(int(config.height), int(config.width)),
        heads=tuple(layer.tensor(layer.grid) for layer in sources),
        levels=() if field == "ssd" else _read_levels(field, config.levels, sources),
    )
    if field == "yolov5_seg":
        return _with_masks(nms, config)
    if op.boxes_only and field in ("yolov5", "yolov8"):
        unfiltered: dict[str, Any] = dict.fromkeys(
            ("score_threshold", "iou_threshold", "background")
        )
        return replace(nms, layout="boxes_only", classes=op.classes, **unfiltered)
    return replace(nms, layout="by_score") if by_score else nms


def _with_masks(nms: NmsSpec, config: Message) -> NmsSpec:
    names = [head.name for head in nms.heads]
    if config.prototypes.name not in names:
        raise inconsistent(f"the mask prototypes {config.prototypes.name!r} are not among {names}")
    prototypes = names.index(config.prototypes.name)
    return replace(
        nms, layout="byte_mask", prototypes=prototypes, mask_threshold=config.mask_threshold
    )


def _read_levels(kind: str, levels: Message, sources: Sequence[Layer]) -> tuple[NmsLevel, ...]:
    heads = {layer.pad: index for index, layer in enumerate(sources)}

    def head(pad: int) -> int:
        if pad not in heads:
            raise inconsistent(f"the NMS reads pad {pad}, which is none of its inputs")
        return heads[pad]

    def read(level: Message) -> NmsLevel:
        if kind in ("yolov8", "yolox"):
            objectness = head(level.objectness) if kind == "yolox" else None
            return NmsLevel(level.stride, head(level.boxes), head(level.scores), objectness)
        if not level.widths or len(level.widths) != len(level.heights):
            raise inconsistent("the anchors' widths and heights do not pair up")
        pairs = zip(level.widths, level.heights, strict=True)
        anchors = tuple(side for pair in pairs for side in pair)
        return NmsLevel(level.stride, head(level.pad), anchors=anchors)

    if not 1 <= len(levels) <= len(sources):
        raise inconsistent(f"the NMS has {len(levels)} levels for {len(sources)} heads")
    return tuple(map(read, levels))


def nms_buffer(name: str, nms: NmsSpec, mask_areas: int = 2) -> TensorSpec:
    """The flat array that the runtime fills."""
    if nms.classes < 1 or (nms.max_per_class < 1 and nms.layout != "boxes_only"):
        raise inconsistent(f"{name} has {nms.classes} classes of {nms.max_per_class} boxes")
    boxes = nms.classes * nms.max_per_class
    if nms.layout == "by_class":
        return stream(name, (nms.classes + _BOX_FLOATS * boxes,), np.float32)
    if nms.layout == "by_score":
        return stream(name, (COUNT_BYTES + _SCORED_BOX_BYTES * boxes,), np.uint8)
    if nms.layout == "byte_mask":
        assert nms.image_size is not None
        masks = mask_areas * nms.image_size[0] * nms.image_size[1]
        return stream(name, (COUNT_BYTES + RECORD_BYTES * boxes + masks,), np.uint8)
    rows = 0
    for level in nms.levels:
        height, width, _ = nms.heads[level.boxes].shape
        rows += height * width * (len(level.anchors) // 2 or 1)
    fields = nms.classes + (5 if nms.kind == "yolov5" else 4)
    return stream(name, (1, rows, fields), np.float32)
