"""Runs one picture through the build, through the float network, and through simulated faults."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from edgerun.core.arrays import Array
from edgerun.core.geometry import Geometry
from edgerun.core.limits import MAX_DETECTIONS
from edgerun.preprocess.config import PreprocessConfig
from edgerun.preprocess.preprocessors import ImagePreprocessor
from edgerun.tools.compare.recorded import Sample
from edgerun.tools.compare.sides import Answer, Build, FloatNetwork, decode
from edgerun.tools.compare.simulation import simulate_build


@dataclass(frozen=True)
class ComparedImage:
    path: Path
    bgr: Array
    geometry: Geometry
    values: list[Array]  # the float network's, at every output of the chip
    expected: Answer  # the float network's
    actual: Answer  # the build's


class Bench:
    def __init__(self, build: Build, network: Path, float_config: Mapping[str, Any]) -> None:
        self.build = build
        self.plan, self.options = build.plan, build.options
        if self.plan.decoder.task == "classify":  # whole distributions are compared
            self.options = msgspec.structs.replace(
                self.options, top_k=self.plan.decoder.classes or MAX_DETECTIONS
            )
        self.network = FloatNetwork(network, build, float_config)
        self.simulated = simulate_build(self.plan, self.options, self.network)
        # An input range that fits no normalization stops `predict`, but is worth a diagnosis.
        self.preprocessing = build.preprocessing or self.network.preprocessing
        self._feed = ImagePreprocessor(self.plan.feed, self.preprocessing)

    def frame(self, sample: Sample) -> ComparedImage:
        path, bgr, _ = sample
        buffers, geometry = self.build.run(self._feed, sample)
        actual = decode(self.plan, buffers, geometry, self.options)
        tensor, _ = self.network.prepare(bgr)
        expected = self.in_float(self.network.graph.run([tensor]), geometry)
        if self.simulated is None:
            return ComparedImage(path, bgr, geometry, [], expected, actual)
        values = self.simulated.graph.run([tensor])
        expected = replace(expected, tensors=values[: self.simulated.visible])
        actual = replace(actual, tensors=self.simulated.read(buffers))
        return ComparedImage(path, bgr, geometry, values, expected, actual)

    def in_float(self, outputs: list[Array], geometry: Geometry) -> Answer:
        return decode(self.network.plan, outputs, geometry, self.options)

    def fed(
        self, frame: ComparedImage, preprocessing: PreprocessConfig, *, rounded: bool = False
    ) -> Answer:
        """What a faithful build would give if its network got the picture by `preprocessing`."""
        tensor, _ = self.network.prepare(frame.bgr, preprocessing)
        if rounded:
            tensor = self.rounded_input(frame, preprocessing)
        if self.simulated is None:
            return self.in_float(self.network.graph.run([tensor]), frame.geometry)
        return self.simulated.answer(self.simulated.graph.run([tensor]), frame.geometry)

    def rounded_input(self, frame: ComparedImage, preprocessing: PreprocessConfig) -> Array:
        """The network's input after a trip through the device's input codes."""
        device = self.plan.feed.tensors[0]
        tensor, _ = self.network.prepare(frame.bgr, preprocessing)
        if self.plan.spec.folds_normalization or device.is_per_channel:
            return tensor  # whole pixel values need no rounding
        return device.dequantize(device.quantize(tensor))
