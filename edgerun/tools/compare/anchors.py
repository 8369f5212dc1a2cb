"""Hypothesis: the build scales its boxes by other anchors than the float network's."""

from itertools import groupby

import numpy as np

from edgerun.core.arrays import Array
from edgerun.onnx_graph.files import load_model
from edgerun.onnx_graph.heads import last_learned
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.simplifying import fix_shapes
from edgerun.tools.compare.sides import Answer, FloatNetwork
from edgerun.tools.compare.trial import GAIN, Cause, Trial, summary
from edgerun.vendors.hailo.heads import as_compiled

_SAME_SIZE = 0.05  # anchors are often rounded to whole pixels


def wrong_anchors(trial: Trial) -> Cause | None:
    bench = trial.bench
    if bench.network.plan.decoder.family != "yolov5":
        return None
    anchors, counts = _float_anchors(bench.network)
    used = _build_anchors(trial, anchors, counts)
    if used is None or np.allclose(used, anchors, rtol=_SAME_SIZE, atol=0.5):
        return None
    factors = np.repeat(used / anchors, counts, axis=0)

    def with_build_anchors(answer: Answer, index: int) -> Answer:
        rows, *others = answer.outputs()
        rows = rows.copy()
        rows[0, :, 2:4] *= factors
        return bench.in_float([rows, *others], trial.frames[index].geometry)

    guess = [with_build_anchors(answer, index) for index, answer in enumerate(trial.expected)]
    before, after = (trial.agreement(side, trial.actual) for side in (trial.expected, guess))
    if not (trial.improves(before, after) or GAIN * after.distance < before.distance <= 1):
        return None
    evidence = (
        f"The build's anchors are about {_by_level(used, counts, 0)}. With those, the float "
        f"network gives its results ({summary(after)}; with its own, {summary(before)})."
    )
    right = _by_level(anchors, counts, 2)
    if as_compiled(bench.plan.spec).nms:
        fix = f"Put the anchors {right} into the JSON file of nms_postprocess, and compile again."
    elif bench.plan.tail.has_graph:
        fix = f"The postprocess graph needs the anchors {right}. Compile this ONNX file again."
    else:
        fix = f"Set anchors = {right} in the build's edgerun.toml."
    return Cause("wrong anchors", evidence, fix)


def _float_anchors(side: FloatNetwork) -> tuple[Array, Array]:
    """Each anchor, and how many rows use it. With all logits at zero, a box is its anchor."""
    network = Network(fix_shapes(load_model(side.plan.spec.program), [side.input.source_shape]))
    zeros: dict[str, Array] = {
        name: np.zeros(network.shapes[name], np.float32) for name in last_learned(network)
    }
    rows = network.evaluate(zeros, network.outputs[:1])[network.outputs[0]][0]
    # An anchor's rows run through its grid, so the next anchor starts where y falls back.
    starts = np.flatnonzero(np.diff(rows[:, 1], prepend=np.inf) < 0)
    return rows[starts, 2:4], np.diff(starts, append=len(rows))


def _build_anchors(trial: Trial, anchors: Array, counts: Array) -> Array | None:
    """The build's anchors: those in its NMS op, or else estimated from the sizes of its boxes."""
    if nms := as_compiled(trial.bench.plan.spec).nms:
        levels = sorted(nms.levels, key=lambda level: level.stride)
        stated = np.reshape([size for level in levels for size in level.anchors], (-1, 2))
        return stated if stated.shape == anchors.shape else None
    expected, actual = trial.expected[0].outputs()[0], trial.actual[0].outputs()[0]
    if expected.shape != actual.shape:
        return None
    ratios = actual[0, :, 2:4] / np.maximum(expected[0, :, 2:4], 1e-9)
    blocks = np.split(ratios, np.cumsum(counts)[:-1])
    used: Array = anchors * [np.median(block, axis=0) for block in blocks]
    return used


def _by_level(anchors: Array, counts: Array, digits: int) -> str:
    """Format them for the `anchors` setting. Those with equally many rows share a level."""
    levels = groupby(zip(counts.tolist(), anchors.tolist(), strict=True), key=lambda pair: pair[0])
    lists = (
        ", ".join(f"{round(size, digits):g}" for _, pair in level for size in pair)
        for _, level in levels
    )
    return f"[[{'], ['.join(lists)}]]"
