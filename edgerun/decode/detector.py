"""Boxes from any head: threshold, rank, suppress, and map back to the image."""

import copy
import logging
from collections.abc import Sequence

import msgspec
import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings
from edgerun.core.geometry import Geometry, box_iou, corner_points, place
from edgerun.core.limits import MAX_DETECTIONS
from edgerun.core.options import Options
from edgerun.decode import kernels
from edgerun.decode.decoder import BOX_OPTIONS, Columns, Decoder, finite
from edgerun.decode.head import CANDIDATE, Head, centres_and_sizes, corners_of
from edgerun.errors import ModelError
from edgerun.results.masks import MaskPatch

FROM_SHAPES = "from the outputs' shapes and ranges"
NO_PROBABILITY = 1.5  # calibration leaves the top of a sigmoid's range a little above 1
_SAME_BOX = 0.9999


class Detector(Decoder):
    """The decoder of every family that finds boxes."""

    options = BOX_OPTIONS

    def __init__(self, head: Head, config: Config = Config()) -> None:  # noqa: B008 - it is frozen
        self.head, self.classes, self.task, self.family = head, head.classes, head.task, head.family
        self.reads_codes, self.default_options = head.reads_codes, head.default_options
        self.preprocess_defaults = head.preprocess_defaults
        self.likeliest_recipe = head.likeliest_recipe
        self.settings = {*head.settings, *["keypoints"] * bool(head.keypoints)}
        self._suppression, nms = head.suppression, None
        if head.suppression != "done by the runtime":
            self.settings.add("nms")
            nms = head.preprocess_defaults.nms if config.nms is None else config.nms
        if nms is not None:
            self._suppression = "needed" if nms else "not needed"
        self._averages = nms == "weighted"
        if self._averages and head.task == "obb":
            raise ModelError('nms = "weighted" cannot average oriented boxes. Set it to true.')
        self.checks_finite = not head.reads_codes  # integer codes are always finite
        self._has_data = type(head).data is not Head.data  # to skip the call if not
        self._warned: set[str] = set()

    def with_head(self, head: Head) -> "Detector":
        """The same detector, for a head that holds one frame's rows."""
        other = copy.copy(self)
        other.head = head
        return other

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        found = self._candidates(buffers, options)
        kept = self._survivors(buffers, found, options)
        points = self._points(buffers, kept) if self.head.keypoints else None
        if self._averages:
            self._average(buffers, found, kept, points, options)
        count = len(kept)
        boxes, scores = np.empty((count, 4), np.float32), np.empty(count, np.float32)
        class_ids = np.empty(count, np.int64)
        kernels.nms.to_columns(kept, geometry.way_back, boxes, scores, class_ids)
        if count and scores[0] > NO_PROBABILITY:
            raise ModelError(
                f"A score of {scores[0]:.3g} is no probability, so the model lacks its sigmoid. "
                "For raw heads set `sigmoid` to false; otherwise export or compile it again."
            )
        columns: Columns = {"boxes": boxes, "scores": scores, "class_ids": class_ids}
        if points is not None:
            columns["keypoints"] = mapped = np.empty((count, points.shape[1], 3), np.float32)
            kernels.nms.to_keypoints(points, geometry.way_back, mapped)
        if self.task == "segment":
            columns["masks"] = self._masks(buffers, kept, boxes, geometry)
        elif self.task == "obb":
            columns["rotated_boxes"] = rotated = self._rotated_boxes(buffers, kept, geometry)
            points, (low, high) = corner_points(rotated), geometry.way_back[2:]
            boxes[:] = np.hstack([points.min(1).clip(low, high), points.max(1).clip(low, high)])
        if self._has_data:
            columns |= self.head.data(buffers, kept["row"])
        return columns

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return self.head.outputs(buffers)

    def warm_up(self, blank: Sequence[Array]) -> None:
        # Blank codes may stand for any score, even one above 1, so no class is wanted.
        nothing = msgspec.structs.replace(self.default_options, conf=1.0, classes=())
        self.decode(blank, place((32, 32), (32, 32), "stretch"), nothing)
        self.outputs(blank)

    def _candidates(self, buffers: Sequence[Array], options: Options) -> Array:
        found = np.empty(self.head.rows, CANDIDATE)
        count = self.head.find(buffers, options, found)
        if count > len(found):
            found = np.empty(count, CANDIDATE)
            self.head.find(buffers, options, found)
        return self._without_nan(buffers, found[:count]) if self.checks_finite else found[:count]

    def _without_nan(self, buffers: Sequence[Array], found: Array) -> Array:
        numbers = [corners_of(found), found["score"][:, None]]
        if self.head.keypoints or self.task != "detect":
            numbers.append(self.head.extras(buffers, found["row"]))
        is_finite = np.isfinite(np.hstack(numbers)).all(1)
        if is_finite.all():
            return found
        if "nan" not in self._warned:
            self._warned.add("nan")
            logging.getLogger("edgerun").warning(
                "The model gives boxes that hold NaN or infinity. They are left out, on this frame "
                "and on later ones. Check its weights, its float16 export, and `mean` and `std`."
            )
        kept: Array = found[is_finite]
        return kept

    def _survivors(self, buffers: Sequence[Array], found: Array, options: Options) -> Array:
        head, keys = self.head, np.empty(len(found), np.uint64)
        kernels.nms.rank_keys(found, keys)
        if len(keys) > (most := head.top_k or MAX_DETECTIONS):
            keys = np.partition(keys, most)[:most]
        keys.sort()
        iou, agnostic = options.iou, options.agnostic
        if self._suppression != "needed" and not agnostic:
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
            if self.checks_finite:
                finite(logits)
            origin = x * gain_x + shift_x, y * gain_y + shift_y
            patches[index] = MaskPatch(
                logits, origin, (step_x * gain_x, step_y * gain_y), tuple(box)
            )
        return patches

    def _points(self, buffers: Sequence[Array], found: Array) -> Floats:
        assert self.head.keypoints is not None
        values = np.ascontiguousarray(self.head.extras(buffers, found["row"]), np.float32)
        return values.reshape(len(found), *self.head.keypoints)

    def _average(
        self,
        buffers: Sequence[Array],
        found: Array,
        kept: Array,
        points: Floats | None,
        options: Options,
    ) -> None:
        """Weighted NMS: each survivor becomes the mean, by score, of the boxes that it beat."""
        is_free, boxes = np.ones(len(found), bool), corners_of(found)
        for index, box in enumerate(corners_of(kept)):
            overlaps = box_iou(box[None], boxes)[0] > options.iou
            beaten = is_free & (overlaps | (found["row"] == kept["row"][index]))
            if not options.agnostic:
                beaten &= found["class_id"] == kept["class_id"][index]
            if beaten.any():
                is_free &= ~beaten
                weights = found["score"][beaten]
                box[:] = np.average(boxes[beaten], 0, weights)
                if points is not None:
                    points[index] = np.average(self._points(buffers, found[beaten]), 0, weights)

    def _rotated_boxes(self, buffers: Sequence[Array], kept: Array, geometry: Geometry) -> Floats:
        """Each axis is scaled as a vector, since the gain may differ between x and y."""
        gain, shift = geometry.way_back[:2]
        boxes, angles = centres_and_sizes(corners_of(kept)), self.head.extras(buffers, kept["row"])
        along = np.hstack([np.cos(angles), np.sin(angles)])
        across, along = along[:, ::-1] * gain, along * gain
        sizes = boxes[:, 2:] * np.column_stack([np.hypot(*along.T), np.hypot(*across.T)])
        return np.column_stack([boxes[:, :2] * gain + shift, sizes, np.arctan2(*along.T[::-1])])


def build_detector(head: Head, evidence: str, settings: Settings) -> Detector:
    """For `Candidate.build`. `evidence` says how the head was recognised."""
    settings.inferred["head"] = f"{head}, {evidence}"
    return Detector(head, settings.config)


def map_keypoints(points: Floats, geometry: Geometry) -> Floats:
    """(N, K, 2 or 3) in input pixels to (N, K, 3) in image pixels. Confidence defaults to 1."""
    gain, shift, low, high = geometry.way_back
    mapped = np.ones((*points.shape[:2], 3), np.float32)
    mapped[..., : points.shape[2]] = points
    mapped[..., :2] = np.clip(mapped[..., :2] * gain + shift, low, high)
    return mapped
