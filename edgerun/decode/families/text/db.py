"""Differentiable binarization: a map that is high on a shrunken core of each line of text."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings
from edgerun.core.geometry import Geometry
from edgerun.core.options import Options
from edgerun.decode.decoder import Columns
from edgerun.decode.family import Candidate, Evidence
from edgerun.decode.feature_map import logistic
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.source_outputs import GridOutput, SourceDecoder, as_grid, gives_logits
from edgerun.results.rotated import corner_points

_MAP_THRESHOLD, _UNCLIP = 0.3, 1.6
_THINNEST_CORE, _THINNEST_BOX = 3, 5  # in the map's pixels
_MOST_CORES = 3000  # a page has some hundreds, and noise has no end of them


class TextDetector(SourceDecoder):
    task, family = "text_boxes", "db"
    classes, labels = 1, ("text",)
    preprocess_defaults = Config(fit="stretch", channels="bgr")
    likeliest_recipe = "signed"
    settings = ("map_threshold", "unclip", "sigmoid")
    options = ("conf", "max_det", "classes")
    default_options = Options(conf=0.5)  # every core scores about `map_threshold` or more

    def __init__(self, outputs: ModelOutputs, output: GridOutput, settings: Settings) -> None:
        super().__init__(outputs)
        config, self._output = settings.config, output
        if config.labels and len(config.labels) == 1:  # more would be a reader's characters
            self.labels = (config.labels[0],)
        self._gives_logits = gives_logits(outputs, output.index, config.sigmoid)
        level = config.get("map_threshold") or _MAP_THRESHOLD
        self._threshold = math.log(level / (1 - level)) if self._gives_logits else level
        self._unclip = _UNCLIP if config.get("unclip") is None else config.get("unclip")
        kind = "logits" if self._gives_logits else "probabilities"
        settings.inferred["head"] = f"DB's map of text, as {kind}"

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        plane = self._output.view(self.reader.stored(buffers, self._output.index))[..., 0]
        lines = self._lines(plane, options.conf) if options.classes != () else ()
        found = np.array(list(lines), np.float32).reshape(-1, 6)
        found = found[np.argsort(-found[:, 0], kind="stable")]
        rotated = _in_image(found[:, 1:], self._output.scale, geometry)
        points, (low, high) = corner_points(rotated), geometry.way_back[2:]
        boxes = np.hstack([points.min(1).clip(low, high), points.max(1).clip(low, high)])
        kept = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))[: options.max_det]
        return {
            "boxes": boxes[kept],
            "scores": found[kept, 0],
            "class_ids": np.zeros(len(kept), np.int64),
            "rotated_boxes": rotated[kept],
        }

    def _lines(self, plane: Array, conf: float) -> Iterator[tuple[float, ...]]:
        """The score and the rotated box of each, in the map's pixels."""
        import cv2

        is_text = self.reader.above(plane, self._output.index, self._threshold)
        mask = cv2.dilate(np.ascontiguousarray(is_text).view(np.uint8), np.ones((2, 2), np.uint8))
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        if len(contours) > _MOST_CORES:
            contours = sorted(contours, key=cv2.contourArea)[-_MOST_CORES:]
        for contour in contours:
            (x, y), (width, height), degrees = core = cv2.minAreaRect(contour)
            if min(width, height) < _THINNEST_CORE:
                continue
            growth = width * height * self._unclip / (width + height)  # twice area / perimeter
            score = self._mean_inside(plane, cv2.boxPoints(core))
            if score >= conf and min(width, height) + growth >= _THINNEST_BOX:
                yield score, x, y, width + growth, height + growth, math.radians(degrees)

    def _mean_inside(self, plane: Array, corners: Array) -> float:
        import cv2

        last = np.array(plane.shape[::-1]) - 1
        left, top = start = np.floor(corners.min(0)).clip(0, last).astype(int)
        right, bottom = np.ceil(corners.max(0)).clip(0, last).astype(int) + 1
        inside = np.zeros((bottom - top, right - left), np.uint8)
        cv2.fillPoly(inside, [(corners - start).astype(np.int32)], (1,))
        values = self.reader.real(plane[top:bottom, left:right], self._output.index)
        values = logistic(values) if self._gives_logits else values
        return min(float(cv2.mean(values, inside)[0]), 1.0)


def _in_image(boxes: Floats, scale: float, geometry: Geometry) -> Floats:
    """Rotated boxes of the map as the image's, with the width along the more level side."""
    gain, shift = geometry.way_back[:2]
    gain = gain / np.float32(scale)
    x, y, width, height, angle = boxes.T
    # A stretch makes a parallelogram of a tilted box. Its long side and its area are kept.
    angle = np.where(width >= height, angle, angle + np.pi / 2)
    along = np.column_stack([np.cos(angle), np.sin(angle)]) * gain
    length = np.maximum(width, height) * np.hypot(*along.T)
    thickness = width * height * gain.prod() / length
    angle = np.arctan2(along[:, 1], along[:, 0])
    quarters = np.round(angle / (np.pi / 2))
    sizes = np.where(quarters % 2 == 0, [length, thickness], [thickness, length]).T
    centres = np.column_stack([x, y]) * gain + shift
    return np.column_stack([centres, sizes, angle - quarters * np.pi / 2]).astype(np.float32)


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    """Only on request: a matte, a mask and a grey picture have the same output."""
    if config.task not in (None, "text_boxes") or config.head not in (None, "db"):
        return
    if not (config.task or config.head or config.labels == TextDetector.labels):
        return
    grids = (as_grid(outputs, index) for index in range(len(outputs.source_tensors)))
    output = next((each for each in grids if each and each.grid[2] == 1), None)
    if output and (config.task or config.head or output.scale == len(outputs.source_tensors) == 1):
        choice = {"task": "text_boxes", "head": "db"}
        build = partial(TextDetector, outputs, output)
        yield Candidate(build, Evidence.CLASS_COUNT, "a map of text", choice)
