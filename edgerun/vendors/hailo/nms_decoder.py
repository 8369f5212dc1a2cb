"""Outputs that HailoRT has already decoded, and mostly suppressed too. Their heads are hidden."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Settings
from edgerun.core.options import Options
from edgerun.core.spec import NmsSpec, TensorSpec
from edgerun.decode import kernels
from edgerun.decode.candidates import (
    CANDIDATE,
    Head,
    MaskGrid,
    centres_and_sizes,
    class_mask,
    corners_of,
)
from edgerun.decode.feature_map import rows_map
from edgerun.errors import DeviceError

_MASK_RECORD = struct.Struct("<5fHQ8x")
_FAMILIES = {"yolov5": "yolov5", "yolov5_seg": "yolov5", "yolov8": "yolov8", "yolox": "yolox"}


class NmsRecords(Head):
    """The boxes that survived the runtime's NMS, by class or by score."""

    suppression = "done by the runtime"

    def __init__(self, nms: NmsSpec, input_size: tuple[int, int]) -> None:
        self._nms, self._units = nms, _units(nms, input_size)
        self.family = _FAMILIES.get(nms.kind, "nms")
        self.classes, self.rows = nms.classes, min(nms.classes * nms.max_per_class, 1024)
        self.task = "segment" if nms.layout == "byte_mask" else "detect"

    def __str__(self) -> str:
        return f"{self.classes} classes, at most {self._nms.max_per_class} boxes of each"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        nms, data = self._nms, buffers[self._nms.output][0]
        common = self._units, options.conf, class_mask(self.classes, options.classes), found
        count: int
        if nms.layout == "by_class":
            count = _kernels().by_class(data, nms.max_per_class, *common)
        else:
            count = _kernels().by_score(data, nms.layout == "byte_mask", *common)
        if count < 0:
            raise DeviceError(
                "HailoRT returned an NMS buffer whose counts or boxes make no sense. Run `edgerun "
                "doctor` to check that the library, the driver and the file suit each other."
            )
        return count

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        """The family's usual layout, with a row for each survivor. Objectness holds the score."""
        everything = Options(conf=0.0)
        found = np.empty(self.find(buffers, everything, np.empty(0, CANDIDATE)), CANDIDATE)
        self.find(buffers, everything, found)
        found = found[np.argsort(-found["score"], kind="stable")]
        corners = corners_of(found)
        scores = np.zeros((len(found), self.classes), np.float32)
        scores[np.arange(len(found)), found["class_id"]] = found["score"]
        if self.family != "yolov8":
            scores = np.hstack([found["score"][:, None], np.sign(scores)])
        return [_in_family_layout(self.family, corners, scores)]

    def masks(
        self, buffers: Sequence[Array], kept: Array, input_size: tuple[int, int]
    ) -> list[MaskGrid]:
        """A byte for each pixel of the box, in an image of the op's own configured size."""
        data, size = buffers[self._nms.output][0], (self._nms.image_size or input_size)[::-1]
        step = (input_size[1] / size[0], input_size[0] / size[1])
        grids = []
        for start in kept["row"].tolist():
            top, left, bottom, right, _, _, count = _MASK_RECORD.unpack_from(data, start)
            sides = np.array([right, bottom], np.float32) - np.array([left, top], np.float32)
            width, height = np.ceil(sides * np.array(size, np.float32)).tolist()
            if width * height != count or min(width, height) < 0:
                raise DeviceError(
                    f"HailoRT returned a mask of {count} bytes for a box of {width:g}x{height:g}. "
                    "Please report this, with the output of `edgerun doctor --json`."
                )
            pixels = data[start + _MASK_RECORD.size :][:count].reshape(int(height), int(width))
            x, y = (
                max(math.ceil(edge * side), 0) for edge, side in zip((left, top), size, strict=True)
            )
            grids.append(MaskGrid(pixels - np.float32(0.5), (x * step[0], y * step[1]), step))
        return grids


class DecodedFractions(Head):
    """Box decoding only: every row, as (1, rows, 4 + classes) or with objectness."""

    def __init__(self, nms: NmsSpec, tensor: TensorSpec, input_size: tuple[int, int]) -> None:
        self._plane, self._units = rows_map(nms.output, tensor), _units(nms, input_size)
        self.family = _FAMILIES.get(nms.kind, "nms")
        self._has_objectness = self.family != "yolov8"
        self.rows, self.classes = self._plane.size, self._plane.channels - 4 - self._has_objectness

    def __str__(self) -> str:
        return f"{self.classes} classes in {self.rows} rows"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        plane, conf = self._plane, options.conf
        rows = plane.cells(buffers)
        wanted, gates = class_mask(self.classes, options.classes), plane.gates(conf)
        if self._has_objectness:
            count = kernels.scan.by_objectness(
                rows,
                plane.curve,
                gates,
                4,
                (rows, plane.curve, 5),
                plane.scratch(),
                0,
                0,
                conf,
                options.multi_label,
                wanted,
                found,
                0,
            )
        else:
            count = kernels.scan.by_class(
                rows, plane.curve, gates, 4, 0, conf, options.multi_label, wanted, found, 0
            )
        _kernels().fraction_boxes(rows, self._units, found[:count])
        return count

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        rows = self._plane.cells(buffers)
        low, high = rows[:, [1, 0]], rows[:, [3, 2]]
        centre, half = (low + high) / 2 * self._units[:2], (high - low) / 2 * self._units[2:]
        return [
            _in_family_layout(self.family, np.hstack([centre - half, centre + half]), rows[:, 4:])
        ]


def read_from_spec(
    nms: NmsSpec, tensors: Sequence[TensorSpec], input_size: tuple[int, int], settings: Settings
) -> Head:
    head: Head
    if nms.layout == "boxes_only":
        head = DecodedFractions(nms, tensors[nms.output], input_size)
    else:
        head = NmsRecords(nms, input_size)
        if nms.score_threshold is None:
            settings.assumed["conf"] = "the chip's own threshold applies first, and is unknown"
    settings.inferred["head"] = f"{head}, from the HEF's {nms.kind} NMS ({nms.layout})"
    if nms.image_size not in (None, input_size):
        settings.inferred["nms size"] = f"configured as {nms.image_size}; boxes are corrected"
    return head


def _kernels() -> Any:
    from edgerun.vendors.hailo import nms_kernels  # loads numba

    return nms_kernels


def _units(nms: NmsSpec, input_size: tuple[int, int]) -> Floats:
    """HailoRT divides some coordinates by the size in the op's own config, which can be wrong."""
    real, configured = input_size[::-1], (nms.image_size or input_size)[::-1]
    centre = configured if nms.kind == "yolov8" else real
    size = configured if nms.kind in ("yolov5", "yolov5_seg", "yolov8") else real
    return np.array([*centre, *size], np.float32)


def _in_family_layout(family: str, corners: Array, scores: Array) -> Floats:
    rows = np.hstack([centres_and_sizes(corners), scores])
    return np.ascontiguousarray((rows.T if family == "yolov8" else rows)[None], np.float32)
