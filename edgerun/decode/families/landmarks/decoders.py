"""One row of keypoints, from a heat map for each or from their coordinates."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config
from edgerun.core.geometry import Geometry
from edgerun.core.options import Options
from edgerun.decode.decoder import Columns, finite
from edgerun.decode.detector import map_keypoints
from edgerun.decode.feature_map import logistic
from edgerun.decode.heat_maps import highest_cells
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.source_outputs import GridOutput, SourceDecoder

Units = Literal["pixels", "0..1", "-1..1"]


class HeatMaps(SourceDecoder):
    task, family, classes = "landmarks", "heatmaps", 1
    preprocess_defaults = Config(fit="stretch", resample="area")
    likeliest_recipe = "imagenet"
    settings = ("sigmoid",)

    def __init__(self, outputs: ModelOutputs, output: GridOutput, peak: float | None) -> None:
        """`peak` is the height of a sure keypoint, or `None` for maps of logits."""
        super().__init__(outputs)
        self._output, self._peak = output, peak

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        output = self._output
        maps = output.view(self.reader.stored(buffers, output.index))
        rows, columns = highest_cells(maps)
        heights = finite(self.reader.real(maps[rows, columns, np.arange(len(rows))], output.index))
        sureness = logistic(heights) if self._peak is None else (heights / self._peak).clip(0, 1)
        points = np.column_stack([columns / output.scale, rows / output.scale, sureness])
        return _one_row(points, float(sureness.mean()), geometry)


class Points(SourceDecoder):
    task, family, classes = "landmarks", "points", 1
    preprocess_defaults = Config(fit="stretch")
    settings = ("keypoints", "units", "score_output", "sigmoid")

    def __init__(
        self,
        outputs: ModelOutputs,
        index: int,
        shape: tuple[int, int],
        units: Units,
        score: tuple[int, bool] | None,
    ) -> None:
        """`score` is the output that says whether anything is there, and whether it is a logit."""
        super().__init__(outputs)
        self._index, self._shape, self._score = index, shape, score
        height, width = outputs.input_size
        size = np.array([width, height, width], np.float32)  # z is in the units of x
        self._gain = {"pixels": size / size, "0..1": size, "-1..1": size / 2}[units][: shape[1]]
        self._shift = size[:2] / 2 * (units == "-1..1")

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        points, score = self._read(buffers, self._index).reshape(self._shape) * self._gain, 1.0
        if self._score:
            index, is_logit = self._score
            value = self._read(buffers, index)
            score = (logistic(value) if is_logit else value.clip(0, 1)).item()
        columns = _one_row(points[:, :2] + self._shift, score, geometry)
        if self._shape[1] == 3:
            columns["z"] = points[None, :, 2] * geometry.way_back[0, 0]
        return columns

    def _read(self, buffers: Sequence[Array], index: int) -> Floats:
        return finite(self.reader.real(self.reader.stored(buffers, index), index).ravel())


def _one_row(points: Array, score: float, geometry: Geometry) -> Columns:
    return {
        "scores": np.array([score], np.float32),
        "class_ids": np.zeros(1, np.int64),
        "keypoints": map_keypoints(points[None], geometry),
    }
