"""DETR and its line (RT-DETR, D-FINE, RF-DETR): a box and class scores for each of a few queries.

A box is a centre and a size in fractions of the input. No NMS is needed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings
from edgerun.core.labels import COCO
from edgerun.core.options import Options
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.detector import FROM_SHAPES, Detector, build_detector
from edgerun.decode.family import Candidate, Evidence, Family, class_count_evidence
from edgerun.decode.feature_map import logistic
from edgerun.decode.grids import stride_runs
from edgerun.decode.head import Head, as_corners, class_mask, corners_of
from edgerun.decode.outputs import ModelOutputs, pass_on
from edgerun.decode.samples import are_class_ids, are_scores
from edgerun.decode.source_outputs import is_hidden_state

_USUAL_QUERIES = (100, 200, 300, 500, 900)
_COCO_IDS = 91  # the original numbers its classes by COCO's category ids, which have gaps


@dataclass(frozen=True)
class Columns:
    """Some columns of a source output."""

    index: int
    width: int
    part: slice

    def read(self, outputs: Sequence[Array]) -> Floats:
        values: Floats = outputs[self.index].reshape(-1, self.width)[:, self.part]
        return values


class QueryHead(Head):
    family = "detr"
    reads_codes = False
    suppression = "not needed"
    # Retrained, an RT-DETR, which takes 0..1, looks just like an RF-DETR, which takes ImageNet's.
    preprocess_defaults = Config(fit="stretch")
    settings = ("box_format", "no_object", "sigmoid")

    def __init__(
        self, boxes: Columns, scores: Columns, outputs: ModelOutputs, settings: Settings
    ) -> None:
        config, sample = settings.config, scores.read(outputs.sample)
        self._boxes, self._scores, (self.rows, width) = boxes, scores, sample.shape
        self._units = np.tile(outputs.input_size[::-1], 2)
        self._box_format = config.box_format or "xywh"
        self._boxes_are_logits = not are_scores(boxes.read(outputs.sample)).all()
        is_squashed = are_scores(sample).all() if config.sigmoid is None else config.sigmoid
        self._scores_are_logits = not is_squashed
        self._has_no_object = _has_no_object(sample, outputs, settings)
        self.classes = width - self._has_no_object
        if self._has_no_object or width == _COCO_IDS:
            self.preprocess_defaults = CONVENTIONS["detr"]
        elif width == len(COCO) or boxes.index == scores.index:
            self.preprocess_defaults = CONVENTIONS["rtdetr"]

    def __str__(self) -> str:
        kind = 'a softmax with "no object"' if self._has_no_object else "independent scores"
        return f"{self.classes} classes in {self.rows} queries, {kind}"

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        scores = self._probabilities(self._scores.read(buffers))[:, : self.classes]
        passes = (scores > np.float32(options.conf)) & class_mask(self.classes, options.classes)
        if not options.multi_label:
            passes &= np.arange(self.classes) == scores.argmax(1)[:, None]
        rows, ids = np.nonzero(passes)
        if len(rows) <= len(found):
            kept, boxes = found[: len(rows)], self._boxes.read(buffers)[rows]
            kept["row"], kept["class_id"], kept["score"] = rows, ids, scores[rows, ids]
            boxes = logistic(boxes) if self._boxes_are_logits else boxes
            corners_of(kept)[:] = as_corners(boxes, self._box_format) * self._units
        return len(rows)

    def _probabilities(self, values: Floats) -> Floats:
        if not self._scores_are_logits:
            return values
        if not self._has_no_object:
            return logistic(values)
        weights = np.exp(values - values.max(1, keepdims=True))
        shares: Array = weights / weights.sum(1, keepdims=True)
        return shares


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    tensors = outputs.source_tensors
    if any(is_hidden_state(tensor.shape) for tensor in tensors[2:]):
        tensors = tensors[:2]
    shapes = [t.shape for t in tensors if t.dtype == np.float32]
    if outputs.nms or not 0 < len(shapes) == len(tensors) <= 2:
        return
    if any(len(shape) < 3 or set(shape[:-2]) != {1} for shape in shapes):
        return
    queries, widths = shapes[0][-2], [shape[-1] for shape in shapes]
    is_usual = queries in _USUAL_QUERIES and queries not in stride_runs(outputs.input_size)
    if shapes[-1][-2] != queries or not (is_usual or config.head):
        return
    if [values.shape for values in outputs.sample[: len(shapes)]] != shapes:
        return
    if len(shapes) == 1:  # Ultralytics' RT-DETR
        readings = [(Columns(0, widths[0], slice(4)), Columns(0, widths[0], slice(4, None)))]
    else:
        both = [Columns(index, width, slice(None)) for index, width in enumerate(widths)]
        readings = [pair for pair in ((both[1], both[0]), (both[0], both[1])) if pair[0].width == 4]
    for boxes, scores in readings:
        if _fits(boxes, scores, outputs, config):
            classes = scores.read(outputs.sample).shape[1]
            yield Candidate(
                partial(_build, boxes, scores, outputs),
                class_count_evidence(classes, config, usual=len(COCO)),
                f"DETR's with {classes} scores a query",
                {"task": "detect", "head": "detr"},
            )
            return


def _fits(boxes: Columns, scores: Columns, outputs: ModelOutputs, config: Config) -> bool:
    places, values = boxes.read(outputs.sample), scores.read(outputs.sample)
    if not values.size or not np.isfinite(places).all():
        return False
    in_fractions, are_logits = bool(are_scores(places).all()), not are_scores(values).all()
    if boxes.index == scores.index:
        is_counted = (
            class_count_evidence(values.shape[1], config, usual=len(COCO)) > Evidence.SHAPES
        )
        is_best_rows = values.shape[1] == 2 and are_class_ids(values[:, 1])
        return in_fractions and not (are_logits or is_best_rows) and bool(is_counted or config.head)
    # A compiler may leave the boxes' sigmoid to the host. Pixels would range far wider.
    if not in_fractions and (not outputs.is_bare or np.abs(places).max() > 20):
        return False
    is_original = values.shape[1] == _COCO_IDS + 1
    return bool(config.head) or (are_logits and (in_fractions or is_original))


def _has_no_object(sample: Floats, outputs: ModelOutputs, settings: Settings) -> bool:
    config, width = settings.config, int(sample.shape[1])
    if (stated := config.get("no_object")) is not None:
        return bool(stated) and width > 1
    if outputs.spec.runs_in_float:  # on noise, most queries score high for "no object"
        is_sure = sample[:, -1] > sample[:, :-1].max(1, initial=0.5)
        has_it = width > 1 and bool(is_sure.mean() > 0.5)
        settings.inferred["no_object"] = "from the last score's values for noise"
        pass_on(settings, no_object=has_it)
        return has_it
    has_it = width == _COCO_IDS + 1 or (width > 1 and len(config.labels or ()) == width - 1)
    text = "the last class" if has_it else "none, so each class has its own sigmoid"
    if width not in (len(COCO), _COCO_IDS, _COCO_IDS + 1) and not config.labels:
        reason = 'The outputs do not show whether the last class is "no object"'
        settings.require(reason, {"no_object": has_it}, {"no_object": not has_it})
    settings.assume("no_object", f"{text}; set `no_object` if that is wrong")
    return has_it


def _build(boxes: Columns, scores: Columns, outputs: ModelOutputs, settings: Settings) -> Detector:
    return build_detector(QueryHead(boxes, scores, outputs, settings), FROM_SHAPES, settings)


FAMILY = Family(match, tasks=("detect",), heads=("detr",), settings={"no_object": bool})
