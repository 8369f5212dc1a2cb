"""Runs two models on the same seeded inputs, and measures how far apart their outputs are."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgerun.core.arrays import Array, Shape
from edgerun.core.spec import Port
from edgerun.onnx_graph.session import Graph


@dataclass(frozen=True)
class Difference:
    """The largest difference in one output; `None` where shapes or non-finite values differ."""

    output: str
    absolute: float | None
    relative: float | None  # to the range of the reference's values


def run_trials(graph: Graph, shapes: Mapping[str, Shape]) -> list[dict[str, Array]]:
    """The outputs for inputs in 0..1, and for inputs spread like normalized pictures."""
    trials = []
    for normal in (False, True):
        seeds = {name: [normal, index] for index, name in enumerate(shapes)}
        inputs = [_noise(port, shapes[port.name], seeds[port.name]) for port in graph.inputs]
        names = [port.name for port in graph.outputs]
        trials.append(dict(zip(names, graph.run(inputs), strict=True)))
    return trials


def differences(
    expected: list[dict[str, Array]], actual: list[dict[str, Array]]
) -> list[Difference]:
    """For each output, its worst trial."""
    pairs = list(zip(expected, actual, strict=True))
    return [
        max(
            (_difference(name, wanted[name], got.get(name)) for wanted, got in pairs),
            key=lambda found: np.inf if found.relative is None else found.relative,
        )
        for name in expected[0]
    ]


def _difference(name: str, expected: Array, actual: Array | None) -> Difference:
    finite = np.isfinite(expected)
    if (
        actual is None
        or actual.shape != expected.shape
        or not np.array_equal(expected[~finite], actual[~finite], equal_nan=True)
        or not np.isfinite(actual[finite]).all()
        or (expected.size and not finite.any())  # outputs that are all NaN prove nothing
    ):
        return Difference(name, None, None)
    if not expected.size:
        return Difference(name, 0.0, 0.0)
    wanted = expected[finite].astype(np.float64)
    largest = float(np.abs(wanted - actual[finite]).max())
    span = float(np.ptp(wanted) or abs(wanted[0]) or 1)  # a constant output has no range
    return Difference(name, largest, largest / span)


def _noise(port: Port, shape: Shape, seed: list[int]) -> Array:
    random, normal = np.random.default_rng(seed), seed[0]
    if port.dtype.kind != "f":  # pixels, or else values that are valid as indices and as masks
        return random.integers(0, 256 if port.dtype == np.uint8 else 2, shape)
    values = random.standard_normal(shape) if normal else random.random(shape)
    return values.astype(np.float16)  # exact in both a float16 and a float32 model
