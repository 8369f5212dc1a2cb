"""Raw heads that are not plainly YOLOv5's: by another rule, or laid out in another way."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgerun.core.config import Config, Settings
from edgerun.core.labels import COCO
from edgerun.core.spec import TensorSpec
from edgerun.decode.branches import channels_of
from edgerun.decode.checking import on_the_codes
from edgerun.decode.detector import FROM_SHAPES, Detector, build_detector
from edgerun.decode.families.yolov5.blocks import Block, BlockHead, Field, RowsOfGrid
from edgerun.decode.families.yolov5.head import BOX_FIELDS
from edgerun.decode.families.yolov5.rules import RULES, YOLOV3, YOLOV4, YOLOV5, YOLOV5_FACE, Rule
from edgerun.decode.family import Candidate, Evidence, class_count_evidence
from edgerun.decode.feature_map import FeatureMap
from edgerun.decode.grids import (
    STRIDES,
    grid_at,
    group_by_stride,
    may_hold_scores,
    sigmoid_is_applied,
)
from edgerun.decode.outputs import ModelOutputs, pass_on


@dataclass(frozen=True)
class Layout:
    """Where each level's values lie.

    A level is one tensor of `per_cell` x `fields` channels; or one of five axes, (1, anchors,
    height, width, fields); or four tensors, of centres, sizes, objectness and scores.
    """

    tensors: Sequence[TensorSpec]
    levels: dict[int, list[int]]  # stride -> its tensors
    per_cell: int
    fields: int

    @property
    def is_stacked(self) -> bool:
        return len(self.tensors[0].shape) == 5

    @property
    def is_apart(self) -> bool:
        return len(self.tensors) > len(self.levels)

    def classes(self, rule: Rule) -> int:
        return self.fields - BOX_FIELDS - rule.points

    def blocks(
        self, rule: Rule, anchors: Sequence[Sequence[float]], is_logits: Callable[[int], bool]
    ) -> list[Block]:
        return [
            Block(stride, size, *self._fields(rule, indices, anchor, is_logits))
            for (stride, indices), sizes in zip(self.levels.items(), anchors, strict=True)
            for anchor, size in enumerate(np.array(sizes, np.float32).reshape(-1, 2))
        ]

    def _fields(
        self, rule: Rule, indices: list[int], anchor: int, is_logits: Callable[[int], bool]
    ) -> list[Field]:
        def field(index: int, channel: int, *, squashed: bool = True) -> Field:
            tensor, sigmoid = self.tensors[index], squashed and is_logits(index)
            if not self.is_stacked:
                return Field(FeatureMap(index, tensor, sigmoid=sigmoid), channel)
            height, width = tensor.shape[2:4]
            start = anchor * height * width
            return Field(
                RowsOfGrid(index, tensor, start, (height, width), sigmoid=sigmoid), channel
            )

        if self.is_apart:
            firsts = [anchor * count for count in (2, 2, 1, self.classes(rule))]
        else:
            start = 0 if self.is_stacked else anchor * self.fields
            firsts, indices = (
                [start + at for at in (0, 2, 4, BOX_FIELDS + rule.points)],
                indices * 4,
            )
        centre, size, objectness, scores = zip(indices, firsts, strict=True)
        points = [field(indices[0], firsts[2] + 1, squashed=False)] if rule.points else []
        return [
            field(*centre),
            field(*size, squashed=rule.is_squared),
            field(*objectness),
            field(*scores),
            *points,
        ]


def match_blocks(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    per_cell = len(config.anchors[0]) // 2 if config.anchors else 3
    layout = _grids(outputs.raw_heads, outputs.input_size, per_cell) or _stacks(outputs, per_cell)
    if not layout:
        return
    for rule, evidence in _rules(layout, outputs, config):
        anchors = config.anchors or rule.anchors.get(tuple(layout.levels), ())
        fits = [len(level) for level in anchors] == [2 * per_cell] * len(layout.levels)
        if fits and layout.classes(rule) > 0:
            yield Candidate(
                partial(_build, rule, layout, anchors, outputs),
                evidence,
                f"{rule.name}'s with {layout.classes(rule)} classes",
                {"task": "detect", "head": rule.head},
            )


def _rules(layout: Layout, outputs: ModelOutputs, config: Config) -> list[tuple[Rule, Evidence]]:
    """The readings to offer. One tensor of channels a level by YOLOv5's rule is matched apart."""
    is_plain = not (layout.is_stacked or layout.is_apart)
    # Sizes that go through exp, and keypoints, cannot have passed through a sigmoid.
    is_squashed = is_plain and (config.sigmoid or outputs.holds_probabilities(0))
    if is_squashed or (config.head == "yolov5" and is_plain):
        return []
    if config.head:
        rule = RULES[config.head]
        return [] if layout.is_apart and rule.points else [(rule, Evidence.SETTINGS)]
    if not all(map(may_hold_scores, layout.tensors)):
        return []

    def rated(rule: Rule) -> tuple[Rule, Evidence]:
        evidence = class_count_evidence(layout.classes(rule), config, usual=len(COCO))
        return rule, Evidence.SETTINGS if config.anchors and not rule.points else evidence

    # Only Darknet exports these.
    if layout.is_apart or (len(layout.levels) == 2 and not config.anchors):
        is_counted = layout.is_apart or rated(YOLOV4)[1] > Evidence.SHAPES
        return [rated(r) if is_counted else (r, Evidence.POSSIBLE) for r in (YOLOV4, YOLOV3)]
    rules = [rated(rule) for rule in (*[YOLOV5] * layout.is_stacked, YOLOV4, YOLOV3)]
    if layout.classes(YOLOV5_FACE) == 1:
        if _is_one_class_model(layout, outputs):
            return [(YOLOV5_FACE, Evidence.SETTINGS if config.anchors else Evidence.VALUES)]
        counted = rated(YOLOV5_FACE)[1]
        is_level = config.anchors and (counted > Evidence.SHAPES or not config.labels)
        rules.append((YOLOV5_FACE, Evidence.SETTINGS if is_level else counted))
    return rules


def _is_one_class_model(layout: Layout, outputs: ModelOutputs) -> bool:
    """A one-class model has high class logits everywhere."""
    if not outputs.spec.runs_in_float:
        return False
    last = slice(layout.fields - 1, None, layout.fields)
    return all(
        (values[..., last] if layout.is_stacked else values[..., last, :, :]).min() > 1
        for values in outputs.sample
    )


def _grids(tensors: Sequence[TensorSpec], size: tuple[int, int], per_cell: int) -> Layout | None:
    levels, prototypes = group_by_stride(tensors, size)
    widths = [channels_of(tensor) for tensor in tensors]
    sets = {tuple(sorted(widths[index] for index in level)) for level in levels.values()}
    if len(levels) < 2 or prototypes is not None or len(sets) != 1 or not per_cell:
        return None
    shared = sets.pop()
    fields, rest = divmod(sum(shared), per_cell)
    wanted = [per_cell * count for count in (2, 2, 1, fields - BOX_FIELDS)]
    if rest or (len(shared) > 1 and sorted(wanted) != list(shared)):
        return None
    if len(shared) > 1:  # among equal widths, the order is the file's
        for stride, level in levels.items():
            by_width = {w: iter([i for i in level if widths[i] == w]) for w in wanted}
            levels[stride] = [next(by_width[width]) for width in wanted]
    return Layout(tensors, levels, per_cell, fields)


def _stacks(outputs: ModelOutputs, per_cell: int) -> Layout | None:
    if outputs.is_bare or len(tensors := outputs.source_tensors) < 2:
        return None
    fields, strides = tensors[0].shape[-1:], {grid_at(s, outputs.input_size): s for s in STRIDES}
    levels = {
        strides[tensor.shape[2:4]]: [index]  # type: ignore[index]
        for index, tensor in enumerate(tensors)
        if tensor.shape[2:4] in strides
        and tensor.shape == (1, per_cell, *tensor.shape[2:4], *fields)
        and tensor.dtype == np.float32
    }
    if len(levels) != len(tensors):
        return None
    return Layout(tensors, dict(sorted(levels.items())), per_cell, fields[0])


def _build(
    rule: Rule,
    layout: Layout,
    anchors: Sequence[Sequence[float]],
    outputs: ModelOutputs,
    settings: Settings,
) -> Detector:
    config, classes = settings.config, layout.classes(rule)
    if config.anchors is None:
        rule.assume_anchors(anchors, classes, False, settings)
    if layout.is_apart:
        settings.assumed["order"] = "a level's centres come before its sizes, as in Hailo's zoo"
    if rule.points:
        pass_on(settings, head=rule.head)

    def is_logits(index: int) -> bool:
        if layout.is_stacked:
            values = outputs.sample[index]
            seen = bool(values.min() >= 0 and values.max() <= 1)
        else:
            seen = outputs.holds_probabilities(index)
        return not sigmoid_is_applied(layout.tensors[index], settings, seen=seen)

    blocks = layout.blocks(rule, anchors, is_logits)
    head = BlockHead(rule, blocks, classes, None if layout.is_stacked else outputs.run)
    guesses = guesses_for_graph(rule, anchors, layout.fields, outputs)
    return build_detector(on_the_codes(head, guesses, outputs), FROM_SHAPES, settings)


def guesses_for_graph(
    rule: Rule, anchors: Sequence[Sequence[float]], fields: int, outputs: ModelOutputs
) -> Iterator[BlockHead]:
    """The device's own tensors by this rule, with and without a sigmoid."""
    layout = _grids(outputs.tensors, outputs.input_size, len(anchors[0]) // 2)
    if layout and (layout.fields, len(layout.levels)) == (fields, len(anchors)):
        for is_logits in (lambda _: True, lambda _: False):
            blocks = layout.blocks(rule, anchors, is_logits)
            yield BlockHead(rule, blocks, layout.classes(rule), outputs.run)
