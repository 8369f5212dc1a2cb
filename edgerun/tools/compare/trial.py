"""Simulates a suspected fault, and decides whether it explains what the build gave."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from edgerun.core.arrays import Array
from edgerun.core.config import TASKS_WITH_BOXES
from edgerun.core.geometry import Geometry
from edgerun.core.limits import MAX_DETECTIONS
from edgerun.preprocess.config import PreprocessConfig
from edgerun.preprocess.preprocessors import ImagePreprocessor
from edgerun.tools.compare.measures import Agreement, agreement, decibels, energy
from edgerun.tools.compare.sides import Answer, Build, FloatNetwork, Sample, decode
from edgerun.tools.compare.simulation import simulate_build

Name = Literal[
    "swapped colours",
    "missing normalization",
    "doubled normalization",
    "wrong normalization",
    "doubled sigmoid",
    "missing sigmoid",
    "wrong anchors",
    "poor calibration",
]
GAIN = 4  # a hypothesis must leave at most a quarter of the difference
_UNEXPLAINED_VARIANCE = 0.5  # a larger difference rules a hypothesis out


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


@dataclass(frozen=True)
class Cause:
    name: Name
    evidence: str
    fix: str


class Trial:
    """A few frames, on which a simulated fault's answers are compared with the build's."""

    def __init__(self, bench: Bench, frames: Sequence[ComparedImage]) -> None:
        self.bench, self.frames = bench, frames
        self.expected, self.actual = [f.expected for f in frames], [f.actual for f in frames]
        self.has_tensors = bool(self.actual[0].tensors) and bench.plan.spec.nms is None
        preprocessing = bench.network.preprocessing
        # What a build gives whose only fault is its own rounding.
        self.faithful = [bench.fed(frame, preprocessing, rounded=True) for frame in frames]

    def agreement(self, first: Iterable[Answer], second: Iterable[Answer]) -> Agreement:
        return agreement(self.bench.plan.decoder.task, self.bench.options.conf, first, second)

    def error(self, guess: Sequence[Answer]) -> float:
        """How far the build is from `guess`: in its tensors where it shows them."""
        if self.has_tensors:
            return sum(self._noise(guess))
        return self.agreement(guess, self.actual).distance

    def fits(self, guess: Sequence[Answer]) -> bool:
        if self.has_tensors:
            tensors = (values for answer in self.actual for values in answer.tensors)
            variance = sum(energy(values - values.mean()) for values in tensors)
            return self.error(guess) <= _UNEXPLAINED_VARIANCE * variance
        return self.error(guess) <= 1

    def explains(self, guess: Sequence[Answer]) -> bool:
        """Whether `guess` fits the build, and far better than the float network as it is."""
        baseline = self.error(self.faithful)
        if not self.has_tensors:
            # Many faults give empty results, so two empty results are no evidence.
            found = self.agreement(guess, self.actual).matched
            if baseline <= 1 or (self.bench.plan.decoder.task in TASKS_WITH_BOXES and not found):
                return False
        return self.fits(guess) and GAIN * self.error(guess) < baseline

    def improves(self, before: Agreement, after: Agreement) -> bool:
        """Whether results that disagreed now agree, or at least come far closer."""
        closer = math.isfinite(before.distance) and GAIN * after.distance < before.distance
        return before.distance > 1 and (after.distance <= 1 or closer)

    def worst_snr(self, guess: Sequence[Answer]) -> float:
        """Of the output in which the build is furthest from `guess`."""
        by_output = zip(*(answer.tensors for answer in guess), strict=True)
        signals = [sum(map(energy, values)) for values in by_output]
        return min(map(decibels, signals, self._noise(guess)))

    def support(self, guess: Sequence[Answer]) -> str:
        """The end of a sentence that begins by saying what was tried."""
        if self.has_tensors:
            return (
                f"it matches the build's outputs to {self.worst_snr(guess):.1f} dB, against "
                f"{self.worst_snr(self.expected):.1f} dB as it is"
            )
        tried, plain = (self.agreement(side, self.actual) for side in (guess, self.expected))
        return f"it gives the build's results ({summary(tried)}; as it is, {summary(plain)})"

    def _noise(self, guess: Sequence[Answer]) -> list[float]:
        frames = [
            [energy(a - b) for a, b in zip(ours.tensors, theirs.tensors, strict=True)]
            for ours, theirs in zip(guess, self.actual, strict=True)
        ]
        return [sum(output) for output in zip(*frames, strict=True)]


def summary(measured: Agreement) -> str:
    figures = measured.figures().items()
    return ", ".join(f"{title(name)} {value:.3g}" for name, value in figures if value is not None)


def title(figure: str) -> str:
    return figure.replace("_", " ").replace("iou", "IoU").replace("top1", "top-1")
