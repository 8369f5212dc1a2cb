"""What a HEF says about itself, beyond what every model does."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.options import Options
from edgerun.core.spec import ModelSpec, NmsSpec, TensorSpec
from edgerun.errors import InputError, ModelError

_UNLISTED = {"label": None}  # in the JSON of `edgerun inspect`, but not in its table
# The `head` behind each kind of NMS op.
NMS_HEADS = {"yolov5": "yolov5", "yolov5_seg": "yolov5", "yolov8": "yolov8", "yolox": "yolox"}


@dataclass(frozen=True)
class HefSpec:
    """What decides whether a runtime and a chip can run a HEF."""

    chip: str  # "hailo8", "hailo8l", "hailo8r", "hailo10h", "hailo15m", "hailo15l"...
    compiler: str  # such as "3.31.0"
    header_version: int = field(metadata=_UNLISTED)
    extensions: tuple[int, ...] = field(metadata=_UNLISTED)
    group: str = field(metadata={"label": "network group"})  # the one that the spec describes
    groups: tuple[str, ...] = field(metadata=_UNLISTED)


@dataclass(frozen=True)
class Route:
    """Which of HailoRT's APIs runs a model on this machine."""

    api: Literal["direct", "binding"]
    why: str


@dataclass(frozen=True, kw_only=True)
class HefModelSpec(ModelSpec):
    hef: HefSpec
    checksum: bytes = b""  # of the file as it was read
    needs_binding: str | None = None  # why the direct path cannot serve, on any machine
    route: Route | None = None  # once the tail is settled
    computed_outputs: tuple[str, ...] = ()  # by HailoRT's softmax and argmax ops
    removed_nms: NmsSpec | None = None  # the op that the file has, and that HailoRT is not shown

    @property
    def resized_to(self) -> tuple[int, int] | None:
        """The network's height and width, if the chip resizes its input to that.

        Only an NMS op reveals it: its grids and strides then do not cover the input.
        """
        if not (self.nms and self.nms.levels and (grid := self.inputs[0].grid)):
            return None
        height, width, channels = grid
        if yuv := self.inputs[0].yuv:  # the shape gives only the number of bytes
            height = height * channels // 2 if yuv == "yuyv" else height * channels * 2 // 3
        finest = min(self.nms.levels, key=lambda level: level.stride)
        rows, columns, _ = self.nms.heads[finest.boxes].shape
        size = rows * finest.stride, columns * finest.stride
        return size if max(abs(size[0] - height), abs(size[1] - width)) >= finest.stride else None

    @property
    def folds_normalization(self) -> bool:
        if self.split:
            return super().folds_normalization
        return all(tensor.holds_pixels for tensor in self.inputs)

    @property
    def takes_rgbx(self) -> bool:
        return self.inputs[0].frame.shape[3:] == (4,) and self.inputs[0].holds_pixels

    @property
    def details(self) -> Mapping[str, Any]:
        return {"hef": self.hef, **({"hailort": self.route} if self.route else {})}

    @property
    def keeps_output_order(self) -> bool:
        return False

    @property
    def may_add_activation(self) -> bool:
        return True  # a model script can add one

    def read_outputs(self, buffers: Sequence[Array]) -> list[Array]:
        values = super().read_outputs(buffers)
        if self.nms and self.nms.layout != "boxes_only":
            end = _end_of_records(buffers[self.nms.output][0], self.nms)
            values[self.nms.output][0, end:] = 0  # may hold an earlier frame's boxes
        return values

    def check_options(self, opened: Options, wanted: Options) -> None:
        """HailoRT freezes the NMS thresholds when a model opens."""
        nms = self.nms
        if nms is None or nms.layout == "boxes_only":
            return
        if nms.score_threshold is None:
            if wanted.iou != Options().iou or wanted.conf < opened.conf:
                raise InputError(
                    "Another iou, or a lower conf than the model's, cannot take effect: this HEF "
                    "suppresses boxes on the chip, with the thresholds that it was compiled with."
                )
        elif wanted.conf < opened.conf or wanted.iou != opened.iou:
            raise InputError(
                f"conf={wanted.conf:g}, iou={wanted.iou:g} cannot take effect: HailoRT runs this "
                f"HEF's NMS, and was set to conf={opened.conf:g}, iou={opened.iou:g} when the "
                "model opened. A call cannot go below that conf. Give the values to "
                "Model(...) instead."
            )


def _end_of_records(data: Array, nms: NmsSpec) -> int:
    """Where HailoRT stopped writing. The layouts are described in nms_kernels.py."""
    by_class, has_masks = nms.layout == "by_class", nms.layout == "byte_mask"
    end = 0 if by_class else 2
    for _ in range(nms.classes if by_class else int.from_bytes(data[:2], "little")):
        if by_class:
            end += 1 + 5 * int(np.nan_to_num(data[end : end + 1].sum()).clip(0, data.size))
        else:
            end += 22 + has_masks * (16 + int.from_bytes(data[end + 22 : end + 30], "little"))
    return end


def agree(what: str, read: object, reported: object) -> None:
    """What edgerun read from a HEF must be what HailoRT reports, or kernels would misread it."""
    if read != reported:
        raise ModelError(
            f"HailoRT reports {what} as {reported}, but edgerun read {read} from the file. "
            "Please report this, with the output of `edgerun doctor --json` for the model."
        )


def agree_on_scale(tensor: TensorSpec, scale: float, zero_point: float) -> None:
    # A scale of 0 stands for per-channel ones, which HailoRT does not show.
    if scale and tensor.is_quantized and not tensor.is_per_channel:
        read: Any = (tensor.scale, tensor.zero_point)
        pairs = zip(read, (scale, zero_point), strict=True)
        if not all(math.isclose(ours, theirs, rel_tol=1e-5) for ours, theirs in pairs):
            agree(f"the scale and zero point of {tensor.name}", read, (scale, zero_point))
