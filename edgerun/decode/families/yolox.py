"""YOLOX: a box for each cell, as an offset and the logarithm of its size, with objectness."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import Config, Settings
from edgerun.core.labels import COCO
from edgerun.core.options import Options
from edgerun.core.spec import TensorSpec
from edgerun.decode import kernels
from edgerun.decode.branches import (
    CellsHead,
    HeadLayout,
    Level,
    head_layouts,
    is_score_sum,
    needs_sigmoid,
    ranges_fit,
)
from edgerun.decode.checking import check_against_graph
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.detector import FROM_SHAPES, Detector, build_detector
from edgerun.decode.family import Candidate, Evidence, Family, class_count_evidence
from edgerun.decode.feature_map import FeatureMap
from edgerun.decode.grids import grid_at, stride_runs
from edgerun.decode.head import class_mask
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.samples import are_fractions, are_scores, spans_input
from edgerun.decode.tables import FROM_VALUES, dense_rows, find_table, stated_extras

_FIRST_SCORE = 5  # in a tensor that holds the box, objectness and the scores
_CHOICE = {"task": "detect", "head": "yolox"}


class YoloxHead(CellsHead):
    """Its source model applies neither grid nor stride, so `raw` does not either."""

    family = "yolox"
    preprocess_defaults = CONVENTIONS["yolox"]

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        conf, wanted = options.conf, class_mask(self.classes, options.classes)
        count = 0
        for level, first_row in zip(self.levels, self._first_rows, strict=True):
            (objectness, channel), boxes, start = self._objectness(level), level.boxes, count
            scores = level.scores.cells(buffers), level.scores.curve, level.first_score
            count = kernels.scan.by_objectness(
                objectness.cells(buffers), objectness.curve, objectness.gates(conf), channel,
                scores, objectness.scratch(), 0, first_row, conf, options.multi_label, wanted,
                found, count,
            )  # fmt: skip
            kernels.distances.yolox_boxes(
                boxes.cells(buffers), boxes.curve, boxes.width, float(level.stride), first_row,
                found[start:count],
            )  # fmt: skip
        return count

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        boxes = [level.boxes.values(buffers)[:, :4] for level in self.levels]
        objectness = [p.values(buffers)[:, at] for p, at in map(self._objectness, self.levels)]
        columns = np.concatenate(boxes), np.concatenate(objectness), self._scores(buffers)
        return [np.column_stack(columns)[None]]

    @staticmethod
    def _objectness(level: Level) -> tuple[FeatureMap, int]:
        return (level.extra, 0) if level.extra else (level.scores, 4)


class YoloxRows(YoloxHead):
    """YOLOX's export: its levels' raw rows, one after another in one tensor."""

    reads_codes = False

    def __init__(
        self, tensor: TensorSpec, strides: Sequence[int], size: tuple[int, int], is_logits: bool
    ) -> None:
        levels = []
        for index, stride in enumerate(strides):
            shape = (1, *grid_at(stride, size), tensor.shape[2])
            level = TensorSpec("", shape, tensor.dtype, shape)
            scores = FeatureMap(index, level, sigmoid=is_logits)
            levels.append(Level(stride, FeatureMap(index, level), scores, _FIRST_SCORE))
        super().__init__(levels)

    def __str__(self) -> str:
        return f"{self.classes} classes in {self.rows} rows"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        return super().find(np.split(buffers[0][0], self._first_rows[1:]), options, found)

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return list(buffers)


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if outputs.may_replace_graph:
        yield from check_against_graph(_guesses_for_graph(outputs), outputs)
    if outputs.raw_heads and config.task in (None, "detect") and not config.keypoints:
        yield from _raw_heads(outputs, config)
    yield from _table(outputs, config)


def _layouts(outputs: ModelOutputs) -> Iterator[HeadLayout]:
    """Boxes, scores and objectness; or one tensor a level with all three."""

    def fits(channels: tuple[int, ...]) -> bool:
        return channels[0] > _FIRST_SCORE if len(channels) == 1 else channels[::2] == (4, 1)

    found = head_layouts(outputs.tensors, outputs.input_size, fits)
    return (layout for layout in found if layout.prototypes is None)


def _classes(layout: HeadLayout) -> int:
    return layout.channels[1] if len(layout.channels) > 1 else layout.channels[0] - _FIRST_SCORE


def _head(
    layout: HeadLayout, tensors: Sequence[TensorSpec], is_logits: Callable[[TensorSpec], bool]
) -> YoloxHead:
    levels = []
    for stride, (boxes, *others) in layout.levels.items():
        scores, *objectness = (
            FeatureMap(index, tensors[index], sigmoid=is_logits(tensors[index]))
            for index in others or [boxes]
        )
        first = 0 if others else _FIRST_SCORE
        levels.append(Level(stride, FeatureMap(boxes, tensors[boxes]), scores, first, *objectness))
    return YoloxHead(levels)


def _guesses_for_graph(outputs: ModelOutputs) -> Iterator[YoloxHead]:
    for layout in _layouts(outputs):
        shape = (1, layout.cells(outputs.tensors), _FIRST_SCORE + _classes(layout))
        if outputs.ports[0].shape == shape:
            yield _head(layout, outputs.tensors, lambda _: True)
            yield _head(layout, outputs.tensors, lambda _: False)


def _raw_heads(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    tensors = outputs.raw_heads

    def fits(layout: HeadLayout) -> bool:
        roles = layout.roles("boxes", "scores", "objectness")
        if config.roles:
            return config.roles == roles
        if is_score_sum(layout, outputs) and not config.head:
            return False
        is_offered = (
            len(layout.channels) > 1 or config.head or _is_counted(_classes(layout), config)
        )
        return bool(is_offered) and ranges_fit(roles, tensors, ("objectness",))

    def build(layout: HeadLayout, settings: Settings) -> Detector:
        head = _head(layout, tensors, partial(needs_sigmoid, outputs, settings))
        return build_detector(head, FROM_SHAPES, settings)

    for layout in islice(filter(fits, _layouts(outputs)), 2):
        classes, roles = _classes(layout), layout.roles("boxes", "scores", "objectness")
        # Many networks have one tensor a level, so that form needs a stated `head`.
        is_apart = len(layout.channels) > 1
        yield Candidate(
            partial(build, layout),
            class_count_evidence(classes, config) if is_apart else Evidence.LIKELY,
            f"YOLOX's with {classes} classes",
            {**_CHOICE, "roles": roles},
        )
        if classes == 1:  # a score and objectness are only multiplied, in either order
            return


def _is_counted(classes: int, config: Config) -> bool:
    return class_count_evidence(classes, config, usual=len(COCO)) > Evidence.SHAPES


def _table(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if not (table := find_table(outputs)):
        return
    (_, rows, fields), size, sample = table.tensor.shape, outputs.input_size, table.sample
    if rows not in (runs := stride_runs(size)) or fields <= _FIRST_SCORE or not sample.size:
        return
    classes = fields - _FIRST_SCORE - stated_extras(table, config)
    description = f"YOLOX's with {classes} classes"
    if not (spans_input(sample, size) or are_fractions(sample, size)):
        is_logits = not are_scores(sample[:, 4:]).all()
        is_offered = config.head or _is_counted(classes, config) or not is_logits
        if table.index == 0 and is_offered and not are_scores(sample).all():
            rows_head = YoloxRows(table.tensor, runs[rows], size, is_logits)
            build = partial(build_detector, rows_head, FROM_VALUES)
            evidence = Evidence.LIKELY if is_logits else Evidence.VALUES
            yield Candidate(build, evidence, description, _CHOICE)
        return
    # Exported with its grid applied, where field 4 could also be a class. A constant is neither.
    head = dense_rows(table, outputs, config, "yolox", has_objectness=True)
    if head and (config.head or not (sample[:, 4] == 1).all()):
        head.preprocess_defaults = CONVENTIONS["yolox"]
        evidence = class_count_evidence(
            classes, config, usual=len(COCO), otherwise=Evidence.POSSIBLE
        )
        yield head.candidate(evidence, description)


FAMILY = Family(match, tasks=("detect", "segment", "pose"), heads=("yolox",))
