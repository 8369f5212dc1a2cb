"""Boxes from any head: threshold, rank, suppress, and map back to the image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Task
from edgerun.core.geometry import Geometry
from edgerun.core.limits import MAX_DETECTIONS
from edgerun.core.options import Options
from edgerun.decode import kernels
from edgerun.decode.candidates import CANDIDATE, Head, centres_and_sizes, corners_of
from edgerun.errors import ModelError
from edgerun.results.masks import MaskPatch
from edgerun.results.rotated import corner_points

_SAME_BOX = 0.9999
_NO_PROBABILITY = 1.5  # calibration leaves the top of a sigmoid's range a little above 1
_YOLO = Config(fit="letterbox", mean=0.0, std=1.0)
_YOLOX = Config(fit="corner", channels="bgr", mean=0.0, std=1 / 255)


class Detector:
    def __init__(self, head: Head) -> None:
        self.head, self.classes = head, head.classes
        self.task: Task = head.task
        self.family: str | None = head.family
        self.preprocess_defaults = _YOLOX if head.family == "yolox" else _YOLO

    def decode(
        self, buffers: Sequence[Array], geometry: Geometry, options: Options
    ) -> dict[str, Any]:
        kept = self._survivors(buffers, self._candidates(buffers, options), options)
        count = len(kept)
        boxes, scores = np.empty((count, 4), np.float32), np.empty(count, np.float32)
        class_ids = np.empty(count, np.int64)
        kernels.nms.to_columns(kept, geometry.way_back, boxes, scores, class_ids)
        if count and scores[0] > _NO_PROBABILITY:
            raise ModelError(
                f"A score of {scores[0]:.3g} is no probability, so the model lacks its sigmoid. "
                "For raw heads set `sigmoid` to false; otherwise export or compile it again."
            )
        columns: dict[str, Any] = {"boxes": boxes, "scores": scores, "class_ids": class_ids}
        if self.task == "segment":
            columns["masks"] = self._masks(buffers, kept, boxes, geometry)
        elif self.task == "pose":
            columns["keypoints"] = self._keypoints(buffers, kept, geometry)
        elif self.task == "obb":
            columns["rotated_boxes"] = rotated = self._rotated_boxes(buffers, kept, geometry)
            points, (low, high) = corner_points(rotated), geometry.way_back[2:]
            boxes[:] = np.hstack([points.min(1).clip(low, high), points.max(1).clip(low, high)])
        return columns

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return self.head.outputs(buffers)

    def _candidates(self, buffers: Sequence[Array], options: Options) -> Array:
        found = np.empty(self.head.rows, CANDIDATE)
        count = self.head.find(buffers, options, found)
        if count > len(found):
            found = np.empty(count, CANDIDATE)
            self.head.find(buffers, options, found)
        return found[:count]

    def _survivors(self, buffers: Sequence[Array], found: Array, options: Options) -> Array:
        head, keys = self.head, np.empty(len(found), np.uint64)
        kernels.nms.rank_keys(found, keys)
        if len(keys) > (most := head.top_k or MAX_DETECTIONS):
            keys = np.partition(keys, most)[:most]
        keys.sort()
        iou, agnostic = options.iou, options.agnostic
        if head.suppression != "needed" and not agnostic:
            # The runtime reports a box once for each class that passes; one label keeps the best.
            one_label = head.suppression == "done by the runtime" and not options.multi_label
            iou, agnostic = (_SAME_BOX if one_label else np.inf), True
        room = min(options.max_det, len(keys))
        kept, work = np.empty(room, CANDIDATE), np.empty((6, room + kernels.nms.ROUND), np.float32)
        if self.task != "obb":
            return kept[: kernels.nms.suppress(found, keys, iou, agnostic, work, kept)]
        angles = head.extras(buffers, found["row"])[:, 0].copy()
        return kept[: kernels.nms.suppress_rotated(found, angles, keys, iou, agnostic, work, kept)]

    def _masks(
        self, buffers: Sequence[Array], kept: Array, boxes: Floats, geometry: Geometry
    ) -> Array:
        (gain_x, gain_y), (shift_x, shift_y) = geometry.way_back[:2].tolist()
        grids = self.head.masks(buffers, kept, geometry.input_size)
        patches = np.empty(len(kept), object)
        for index, box in enumerate(np.nan_to_num(boxes).tolist()):
            logits, (x, y), (step_x, step_y) = grids[index]
            origin = x * gain_x + shift_x, y * gain_y + shift_y
            patches[index] = MaskPatch(
                logits, origin, (step_x * gain_x, step_y * gain_y), tuple(box)
            )
        return patches

    def _keypoints(self, buffers: Sequence[Array], kept: Array, geometry: Geometry) -> Floats:
        assert self.head.keypoints is not None
        (count, values), (gain, shift, low, high) = self.head.keypoints, geometry.way_back
        points = np.ones((len(kept), count, 3), np.float32)
        points[..., :values] = self.head.extras(buffers, kept["row"]).reshape(-1, count, values)
        points[..., :2] = np.clip(points[..., :2] * gain + shift, low, high)
        return points

    def _rotated_boxes(self, buffers: Sequence[Array], kept: Array, geometry: Geometry) -> Floats:
        """Each axis is scaled as a vector, since the gain may differ between x and y."""
        gain, shift = geometry.way_back[:2]
        boxes, angles = centres_and_sizes(corners_of(kept)), self.head.extras(buffers, kept["row"])
        along = np.hstack([np.cos(angles), np.sin(angles)])
        across, along = along[:, ::-1] * gain, along * gain
        sizes = boxes[:, 2:] * np.column_stack([np.hypot(*along.T), np.hypot(*across.T)])
        return np.column_stack([boxes[:, :2] * gain + shift, sizes, np.arctan2(*along.T[::-1])])
