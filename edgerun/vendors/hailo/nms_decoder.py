"""Outputs that HailoRT has already decoded, and mostly suppressed too. Their heads are hidden."""

import math
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings
from edgerun.core.options import Options
from edgerun.core.spec import NmsSpec, TensorSpec
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.detector import Detector, build_detector
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.feature_map import rows_map
from edgerun.decode.head import (
    CANDIDATE,
    Head,
    MaskGrid,
    centres_and_sizes,
    class_mask,
    corners_of,
)
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.tables import scan_rows
from edgerun.errors import DeviceError
from edgerun.vendors.hailo.spec import NMS_HEADS, HefModelSpec

_MASK_RECORD = struct.Struct("<5fHQ8x")


class NmsRecords(Head):
    """The boxes that survived the runtime's NMS, by class or by score."""

    suppression = "done by the runtime"

    def __init__(self, nms: NmsSpec, units: Floats) -> None:
        self._nms, self._units = nms, units
        self.family = NMS_HEADS.get(nms.kind, "nms")
        self.classes, self.rows = nms.classes, min(nms.classes * nms.max_per_class, 1024)
        self.task = "segment" if nms.layout == "byte_mask" else "detect"

    def __str__(self) -> str:
        return f"{self.classes} classes, at most {self._nms.max_per_class} boxes of each"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        from edgerun.vendors.hailo import nms_kernels  # loads numba

        nms, data = self._nms, buffers[self._nms.output][0]
        common = self._units, options.conf, class_mask(self.classes, options.classes), found
        if nms.layout == "by_class":
            count = nms_kernels.by_class(data, nms.max_per_class, *common)
        else:
            count = nms_kernels.by_score(data, nms.layout == "byte_mask", *common)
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

    def __init__(self, nms: NmsSpec, tensor: TensorSpec, units: Floats) -> None:
        self._plane, self._units = rows_map(nms.output, tensor), units
        self.family = NMS_HEADS.get(nms.kind, "nms")
        self._has_objectness = self.family != "yolov8"
        self.rows, self.classes = self._plane.size, self._plane.channels - 4 - self._has_objectness

    def __str__(self) -> str:
        return f"{self.classes} classes in {self.rows} rows"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        from edgerun.vendors.hailo import nms_kernels  # loads numba

        rows = self._plane.cells(buffers)
        count = scan_rows(self._plane, rows, self.classes, self._has_objectness, options, found)
        nms_kernels.fraction_boxes(rows, self._units, found[:count])
        return count

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        rows = self._plane.cells(buffers)
        low, high = rows[:, [1, 0]], rows[:, [3, 2]]
        centre, half = (low + high) / 2 * self._units[:2], (high - low) / 2 * self._units[2:]
        return [
            _in_family_layout(self.family, np.hstack([centre - half, centre + half]), rows[:, 4:])
        ]


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if not (nms := outputs.nms):
        return
    assert isinstance(outputs.spec, HefModelSpec)
    resized = outputs.spec.resized_to
    size = resized or outputs.input_size
    units = _units(nms, size, outputs.input_size)
    head: Head
    if nms.layout == "boxes_only":
        head = DecodedFractions(nms, outputs.tensors[nms.output], units)
    else:
        head = NmsRecords(nms, units)
    if nms.kind == "yolox":
        head.preprocess_defaults = CONVENTIONS["yolox"]

    def build(settings: Settings) -> Detector:
        if nms.layout != "boxes_only" and nms.score_threshold is None:
            settings.assumed["conf"] = "the chip's own threshold applies first, and is unknown"
        if resized:
            settings.inferred["resize"] = f"on the chip, to {resized}, from the NMS's grids"
        if nms.image_size not in (None, size):
            settings.inferred["nms size"] = f"configured as {nms.image_size}; boxes are corrected"
        return build_detector(head, f"from the HEF's {nms.kind} NMS ({nms.layout})", settings)

    yield Candidate(build, Evidence.METADATA, str(head), {"task": head.task, "head": head.family})


def _units(nms: NmsSpec, network_size: tuple[int, int], input_size: tuple[int, int]) -> Floats:
    """HailoRT divides some coordinates by the size in the op's own config, which can be wrong."""
    real, configured = network_size[::-1], (nms.image_size or network_size)[::-1]
    centre = configured if nms.kind == "yolov8" else real
    size = configured if nms.kind in ("yolov5", "yolov5_seg", "yolov8") else real
    stretch = np.divide(input_size, network_size)[::-1]  # undoes a resize on the chip
    return np.array(np.multiply([centre, size], stretch).ravel(), np.float32)


def _in_family_layout(family: str, corners: Array, scores: Array) -> Floats:
    rows = np.hstack([centres_and_sizes(corners), scores])
    return np.ascontiguousarray((rows.T if family == "yolov8" else rows)[None], np.float32)


FAMILY = Family(match, ("detect", "segment"), tuple(dict.fromkeys(NMS_HEADS.values())))
