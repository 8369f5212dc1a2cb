"""Finds an anchor-based head in a postprocess graph, in raw heads, or in a decoded table."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import Config, Settings
from edgerun.core.labels import COCO
from edgerun.decode.checking import check_against_graph
from edgerun.decode.detector import FROM_SHAPES, Detector, build_detector
from edgerun.decode.families.yolov5.head import BOX_FIELDS, AnchorHead, Level
from edgerun.decode.families.yolov5.layouts import match_blocks
from edgerun.decode.families.yolov5.rules import RULES, YOLOV5
from edgerun.decode.families.yolov5.tables import match_table
from edgerun.decode.family import Candidate, Evidence, Family, class_count_evidence
from edgerun.decode.feature_map import FeatureMap, logistic
from edgerun.decode.grids import group_by_stride, sigmoid_is_applied
from edgerun.decode.outputs import ModelOutputs
from edgerun.errors import ModelError


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if outputs.may_replace_graph and (learned := _learn_from_graph(outputs)):
        yield from check_against_graph([learned], outputs)
    if config.head in (None, "yolov5"):
        yield from _raw_heads(outputs, config)
    yield from match_blocks(outputs, config)
    yield from match_table(outputs, config)


def _raw_heads(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    """With no graph behind them, the anchors are given or assumed."""
    tensors = outputs.raw_heads
    groups, at = group_by_stride(tensors, outputs.input_size)
    maps = {stride: FeatureMap(group[0], tensors[group[0]]) for stride, group in groups.items()}
    widths = {each.channels for each in maps.values()}
    anchors = config.anchors or YOLOV5.anchors.get(tuple(groups))
    if len(widths) != 1 or any(len(group) > 1 for group in groups.values()) or not anchors:
        return
    prototypes = None if at is None else FeatureMap(at, tensors[at])
    channels, per_cell = widths.pop(), len(anchors[0]) // 2
    classes = channels // max(per_cell, 1) - BOX_FIELDS - (prototypes.channels if prototypes else 0)
    choice = {"task": "segment" if prototypes else "detect", "head": "yolov5"}
    description = f"YOLOv5's with {classes} classes"
    is_even = per_cell and [len(level) for level in anchors] == [2 * per_cell] * len(maps)
    if not (is_even and channels % per_cell == 0 and classes > 0):
        if config.anchors:
            refuse = partial(_refuse_anchors, tuple(maps), channels)
            yield Candidate(refuse, Evidence.SETTINGS, description, choice)
        return
    evidence = class_count_evidence(classes, config, usual=len(COCO))
    if config.anchors or config.sigmoid:  # here even the boxes pass through the sigmoid
        evidence = Evidence.SETTINGS
    yield Candidate(
        partial(_build, outputs, maps, anchors, prototypes, classes), evidence, description, choice
    )


def _build(
    outputs: ModelOutputs,
    maps: Mapping[int, FeatureMap],
    anchors: Sequence[Sequence[float]],
    prototypes: FeatureMap | None,
    classes: int,
    settings: Settings,
) -> Detector:
    levels = []
    for (stride, raw), sizes in zip(maps.items(), anchors, strict=True):
        seen = outputs.holds_probabilities(raw.index)
        needs_sigmoid = not sigmoid_is_applied(raw.tensor, settings, seen=seen)
        squashed = FeatureMap(raw.index, raw.tensor, sigmoid=needs_sigmoid)
        levels.append(Level(squashed, float(stride), np.array(sizes, np.float32).reshape(-1, 2)))
    if settings.config.anchors is None:
        YOLOV5.assume_anchors(anchors, classes, not needs_sigmoid, settings)
    fields = levels[0].features.channels // len(levels[0].anchors)
    return build_detector(AnchorHead(levels, fields, prototypes), FROM_SHAPES, settings)


def _refuse_anchors(strides: tuple[int, ...], channels: int, settings: Settings) -> Detector:
    raise ModelError(
        f"The anchors from {settings.origins['anchors']} do not fit {len(strides)} heads of "
        f"{channels} channels. Give one list of width, height pairs for each stride of {strides}."
    )


def _learn_from_graph(outputs: ModelOutputs) -> AnchorHead | None:
    """Constant inputs make the graph reveal its order, sigmoid state, strides and anchors."""
    if len(outputs.ports[0].shape) != 3 or not all(tensor.grid for tensor in outputs.tensors):
        return None
    _, at = (
        group_by_stride(outputs.tensors, outputs.input_size)
        if len(outputs.ports) > 1
        else (None, None)
    )
    prototypes = None if at is None else FeatureMap(at, outputs.tensors[at])
    _, rows, fields = outputs.ports[0].fixed_shape
    maps = [
        FeatureMap(index, outputs.tensors[index]) for index in outputs.graph_inputs if index != at
    ]
    other_fields = BOX_FIELDS + (prototypes.channels if prototypes else 0)
    if fields <= other_fields or any(features.channels % fields for features in maps):
        return None
    if rows != sum(features.size * features.channels // fields for features in maps):
        return None

    def probe(values: Array) -> Array:
        value_of = {features.index: value for features, value in zip(maps, values, strict=True)}
        shapes = zip(
            outputs.graph_shapes, [value_of.get(i, 0) for i in outputs.graph_inputs], strict=True
        )
        output: Array = outputs.graph.run([np.full(s, value, np.float32) for s, value in shapes])[
            0
        ][0]
        return output

    # With every sigmoid at a half, a box is its anchor, centred half a stride into its cell.
    halves = probe(np.zeros(len(maps)))
    sigmoid = bool(halves[0, 4] > 0.25)
    if not sigmoid:
        halves = probe(np.full(len(maps), 0.5))
    marks: Array = np.linspace(0.1, 0.9, len(maps))
    marked = probe(marks)[:, 4]
    marks = logistic(marks) if sigmoid else marks

    levels: list[Level] = []
    row = 0
    while row < rows:
        features = maps[int(np.abs(marks - marked[row]).argmin())]
        end = row + features.size * features.channels // fields
        if end > rows:
            return None
        is_logits = sigmoid and features.index not in outputs.spec.added_sigmoids
        features = FeatureMap(features.index, features.tensor, sigmoid=is_logits)
        anchors = halves[row : end : features.size, 2:4].copy()
        levels.append(Level(features, 2 * float(halves[row, 0]), anchors))
        row = end
    return AnchorHead(levels, fields, prototypes)


FAMILY = Family(match, tasks=("detect", "segment", "pose"), heads=tuple(RULES))
