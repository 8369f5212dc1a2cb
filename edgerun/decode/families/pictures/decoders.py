"""An output that covers the picture, back in the source image's geometry."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import Config, Recipe
from edgerun.core.geometry import Geometry, place
from edgerun.core.options import Options
from edgerun.decode import kernels
from edgerun.decode.decoder import Columns, Decoder
from edgerun.decode.feature_map import logistic
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.source_outputs import GridOutput, SourceDecoder
from edgerun.images import check_image_size

Levels = tuple[Any, Any]  # mean and std: pixel = (output * std + mean) * 255
_LOG_DEPTH_LIMITS = (-4, 5)  # as Ultralytics' head clamps it
_SCENES = Config(fit="stretch")


class _Dense(Decoder):
    frame_columns = ("image", "map")
    preprocess_defaults = _SCENES
    likeliest_recipe: Recipe = "imagenet"

    def __init__(self, output: GridOutput) -> None:
        self._output = output


class Picture(_Dense):
    task = "image"
    likeliest_recipe = "unit"

    def __init__(self, output: GridOutput, levels: Levels, channels: str) -> None:
        super().__init__(output)
        self._channels = channels
        self._offsets, self._gains = (np.broadcast_to(v, output.grid[2]) * 255.0 for v in levels)

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        import cv2

        scale, window = max(self._output.scale, 1), geometry.window
        height, width = round(window.height * scale), round(window.width * scale)
        check_image_size(height, width)
        values = _unpadded(self._output.read(buffers), geometry)
        planes = [
            np.rint(values[..., channel] * np.float32(gain) + np.float32(offset)).clip(0, 255)
            for channel, (gain, offset) in enumerate(zip(self._gains, self._offsets, strict=True))
        ]
        order = 1 if (options.color == "rgb") == (self._channels == "rgb") else -1
        pixels = cv2.merge([plane.astype(np.uint8) for plane in planes[::order]])
        if pixels.shape[:2] != (height, width):
            how = cv2.INTER_AREA if height < len(pixels) else cv2.INTER_CUBIC
            pixels = cv2.resize(pixels, (width, height), interpolation=how)
        return {"image": pixels}


class DepthMap(_Dense):
    task = "depth"
    settings = ("log_depth", "disparity")

    def __init__(self, output: GridOutput, config: Config) -> None:
        super().__init__(output)
        self._log_depth, self._disparity = config.get("log_depth"), config.get("disparity")

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        depths = self._output.read(buffers)[..., 0]
        if self._log_depth:
            gain, offset = self._log_depth
            depths = np.exp(depths.clip(*_LOG_DEPTH_LIMITS) * gain + offset)
            depths = _corner_to_corner(depths, *geometry.input_size)
        elif self._disparity:
            gain, offset = self._disparity
            depths = 1 / (logistic(depths) * gain + offset)
        depths = _at_input_size(depths, geometry)
        window = geometry.window
        return {"map": _resized(_unpadded(depths, geometry), window.height, window.width)}


class SemanticMap(SourceDecoder):
    task = "semantic"
    frame_columns = _Dense.frame_columns
    preprocess_defaults = _SCENES
    likeliest_recipe: Recipe = "imagenet"

    def __init__(
        self, outputs: ModelOutputs, output: GridOutput, threshold: float | None = None
    ) -> None:
        """One channel holds class ids or, with a `threshold`, the score of class 1."""
        super().__init__(outputs)
        self._output, self._input_size = output, outputs.input_size
        self._threshold, channels = threshold, output.grid[2]
        self.classes = channels if channels > 1 else 0 if threshold is None else 2

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        stored = self._output.view(self.reader.stored(buffers, self._output.index))
        ids = _unpadded(self._class_ids(stored, geometry), geometry)
        return {"map": _resized(ids, geometry.window.height, geometry.window.width, blend=False)}

    def warm_up(self, blank: Sequence[Array]) -> None:
        size = self._input_size
        self.decode(blank, place(size, size, "stretch"), self.default_options)

    def _class_ids(self, stored: Array, geometry: Geometry) -> Array:
        is_fine = len(stored) >= geometry.input_size[0]
        if stored.shape[2] > 1 and is_fine and stored.strides[2] == stored.itemsize:
            ids = np.empty(stored.shape[:2], np.int32)
            kernels.maps.best_of_pixels(stored if self.reads_codes else self._real(stored), ids)
            return ids
        values = self._real(stored)
        if not self.classes:
            return _at_input_size(values[..., 0].round().astype(np.int32), geometry, blend=False)
        best = _at_input_size(values[..., 0], geometry)
        if self._threshold is not None:
            return (best > self._threshold).astype(np.int32)
        ids, best = np.zeros(best.shape, np.int32), best.flatten()
        for class_id in range(1, self.classes):  # one at a time: all, enlarged, can be 150 MB
            scores = _at_input_size(values[..., class_id], geometry)
            kernels.maps.keep_better(scores.ravel(), class_id, best, ids.ravel())
        return ids

    def _real(self, stored: Array) -> Array:
        return self.reader.real(stored, self._output.index)


def _resized(plane: Array, height: int, width: int, *, blend: bool = True) -> Array:
    import cv2

    if blend:
        return cv2.resize(np.asarray(plane, np.float32), (width, height))
    return cv2.resize(plane, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def _corner_to_corner(plane: Array, height: int, width: int) -> Array:
    """A linear resize with torch's `align_corners`, which Ultralytics trains its depth with.

    OpenCV 4's warps would round each position to 1/32 of a cell.
    """
    plane = np.asarray(plane, np.float32)
    for size in (width, height):  # each pass turns the plane, and blends whole rows
        rows = np.ascontiguousarray(plane.T)
        share, before = np.modf(np.linspace(0, len(rows) - 1, size))
        index, steps = before.astype(int), np.diff(rows, axis=0, append=rows[-1:])
        plane = rows[index] + steps[index] * share[:, None].astype(np.float32)
    return plane


def _at_input_size(plane: Array, geometry: Geometry, *, blend: bool = True) -> Array:
    """A coarse output is enlarged first, since the picture's edge may lie within a cell."""
    height, width = geometry.input_size
    return plane if len(plane) >= height else _resized(plane, height, width, blend=blend)


def _unpadded(values: Array, geometry: Geometry) -> Array:
    """The part of an output that shows the image."""
    target, (height, width) = geometry.target, geometry.input_size

    def scaled(span: slice, gain: float) -> slice:
        start = int(span.start * gain)
        return slice(start, max(round(span.stop * gain), start + 1))

    rows, columns = values.shape[:2]
    return values[scaled(target.rows, rows / height), scaled(target.columns, columns / width)]
