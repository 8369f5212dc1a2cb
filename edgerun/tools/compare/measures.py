"""How far apart two tensors, or two sets of results, are."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import TASKS_WITH_BOXES
from edgerun.results.result import Result
from edgerun.tools.compare.sides import Answer

MAX_SNR = 120.0  # dB, given for equal tensors; float32 itself holds little more
_MATCH_IOU = 0.5

# Results agree up to these. Each is a distance of 1.
_UNMATCHED = 0.1  # share of all detections, weighted by how far each is above the threshold
_IOU_LOSS = 0.15
_SCORE_GAP = 0.04
_MASK_LOSS = 0.2
_KEYPOINT_SHIFT = 0.05  # of the box's diagonal, or the picture's where there is no box
_TEXT_LOSS = 0.1  # share of the characters
_MOVED_PROBABILITY = 0.15
_COSINE_LOSS = 0.03
_RELATIVE_ERROR = 0.1  # 20 dB


def energy(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return MAX_SNR
    return min(MAX_SNR, max(-MAX_SNR, 10 * math.log10(max(signal / noise, 1e-30))))


def score_fields(expected: Array, actual: Array) -> tuple[Array, Array] | None:
    """Of two decoded outputs, the fields that are probabilities in `expected`, if there are any."""
    if expected.shape != actual.shape or expected.ndim not in (2, 3):
        return None
    if expected.ndim == 3 and expected.shape[1] < expected.shape[2]:
        expected, actual = expected.swapaxes(1, 2), actual.swapaxes(1, 2)
    inside = (expected >= 0) & (expected <= 1)
    fields = (
        inside.all(axis=(0, 1)) if expected.ndim == 3 else np.full(inside.shape[1], inside.all())
    )
    return (expected[..., fields], actual[..., fields]) if fields.any() else None


@dataclass
class Agreement:
    """Sums over frames, of which each task uses a few."""

    task: str
    conf: float
    frames: int = 0
    refused: int = 0
    matched: int = 0
    missed: int = 0
    extra: int = 0
    _iou: float = 0.0
    _score_gap: float = 0.0
    _mask_loss: float = 0.0
    _keypoint_shift: float = 0.0
    _has_keypoints: bool = False
    _text_loss: float = 0.0
    _weight: float = 0.0
    _unmatched_weight: float = 0.0
    _same_top: int = 0
    _moved: float = 0.0
    _cosine: float = 0.0
    _relative_error: float = 0.0

    def add(self, expected: Answer, actual: Answer) -> None:
        self.frames += 1
        if expected.result is None or actual.result is None:
            self.refused += 1
            if self.task in TASKS_WITH_BOXES and expected.result is not None:
                self.missed += len(expected.result)
        elif self.task in TASKS_WITH_BOXES:
            self._add_boxes(expected.result, actual.result)
        elif self.task == "classify":
            self._add_classes(expected.result, actual.result)
        elif self.task == "embed":
            first, second = expected.result.embedding, actual.result.embedding
            lengths = math.sqrt(energy(first) * energy(second))
            self._cosine += float(np.vdot(first, second)) / max(lengths, 1e-30)
        else:
            self._add_outputs(expected, actual)
            self._add_row(expected.result, actual.result)

    @property
    def distance(self) -> float:
        """0 for equal results, and up to 1 for those that agree."""
        if self.refused:
            return math.inf
        if self.task in TASKS_WITH_BOXES:
            # Weigh misses against at least one confident detection.
            unmatched = self._unmatched_weight / max(self._weight, 1.0)
            losses = (
                (self.matched - self._iou) / _IOU_LOSS,
                self._score_gap / _SCORE_GAP,
                self._mask_loss / _MASK_LOSS,
                self._keypoint_shift / _KEYPOINT_SHIFT,
            )
            return max(unmatched / _UNMATCHED, max(losses) / max(self.matched, 1))
        if self.task == "classify":
            return self._moved / self.frames / _MOVED_PROBABILITY
        if self.task == "embed":
            return (1 - self._cosine / self.frames) / _COSINE_LOSS
        return (
            max(
                self._relative_error / _RELATIVE_ERROR,
                self._text_loss / _TEXT_LOSS,
                self._keypoint_shift / _KEYPOINT_SHIFT,
                self._moved / _MOVED_PROBABILITY,
            )
            / self.frames
        )

    def figures(self) -> dict[str, float | None]:
        def mean(total: float, count: int) -> float | None:
            return round(total / count, 4) if count else None

        answered = self.frames - self.refused
        if self.task in TASKS_WITH_BOXES:
            own = {}
            if self.task == "segment":
                own["mean_mask_iou"] = mean(self.matched - self._mask_loss, self.matched)
            if self.task == "pose" or self._has_keypoints:
                own["mean_keypoint_shift"] = mean(self._keypoint_shift, self.matched)
            return {
                "matched": self.matched,
                "missed": self.missed,
                "extra": self.extra,
                "mean_iou": mean(self._iou, self.matched),
                "mean_score_difference": mean(self._score_gap, self.matched),
                **own,
            }
        if self.task == "classify":
            return {
                "same_top1": mean(self._same_top, self.frames),
                "mean_moved_probability": mean(self._moved, answered),
            }
        if self.task == "embed":
            return {"mean_cosine": mean(self._cosine, answered)}
        of_row = {
            "text": {"mean_text_difference": mean(self._text_loss, answered)},
            "landmarks": {"mean_keypoint_shift": mean(self._keypoint_shift, answered)},
            "attributes": {"mean_moved_probability": mean(self._moved, answered)},
        }
        return {
            "mean_relative_error": mean(self._relative_error, answered),
            **of_row.get(self.task, {}),
        }

    def _add_boxes(self, expected: Result, actual: Result) -> None:
        weights = [result.scores - self.conf for result in (expected, actual)]
        self._weight += float(sum(side.sum() for side in weights))
        pairs = list(_matches(expected, actual))
        for first, second, iou in pairs:
            self._iou += iou
            self._score_gap += abs(float(expected.scores[first] - actual.scores[second]))
            if self.task == "segment":
                self._mask_loss += _mask_loss(expected[[first]], actual[[second]])
            elif hasattr(expected, "keypoints") and hasattr(actual, "keypoints"):
                self._has_keypoints = True
                self._keypoint_shift += _keypoint_shift(expected[[first]], actual[[second]])
            weights[0][first] = weights[1][second] = 0
        self._unmatched_weight += float(sum(side.sum() for side in weights))
        self.matched += len(pairs)
        self.missed += len(expected) - len(pairs)
        self.extra += len(actual) - len(pairs)

    def _add_classes(self, expected: Result, actual: Result) -> None:
        first, second = _scores_by_class(expected), _scores_by_class(actual)
        self._same_top += list(first)[:1] == list(second)[:1]
        self._moved += sum(abs(first.get(i, 0) - second.get(i, 0)) for i in first | second) / 2

    def _add_row(self, expected: Result, actual: Result) -> None:
        """Equal outputs can still be decoded with a wrong setting."""
        if self.task == "text":
            texts = "".join(expected.texts), "".join(actual.texts)
            self._text_loss += 1 - SequenceMatcher(None, *texts, autojunk=False).ratio()
        elif self.task == "landmarks":
            self._keypoint_shift += _keypoint_shift(expected, actual)
        elif self.task == "attributes":
            self._moved += _attribute_gap(expected, actual, self.conf)

    def _add_outputs(self, expected: Answer, actual: Answer) -> None:
        first: Sequence[Array] = expected.outputs()
        second: Sequence[Array] = actual.outputs()
        if [t.shape for t in first] != [t.shape for t in second]:  # a HEF keeps its own layout
            first, second = expected.tensors, actual.tensors
        self._relative_error += max(
            math.sqrt(energy(b - a) / max(energy(a), 1e-30))
            for a, b in zip(first, second, strict=True)
        )


def agreement(
    task: str, conf: float, expected: Iterable[Answer], actual: Iterable[Answer]
) -> Agreement:
    total = Agreement(task, conf)
    for pair in zip(expected, actual, strict=True):
        total.add(*pair)
    return total


def _mask_loss(expected: Result, actual: Result) -> float:
    first, second = expected.masks[0], actual.masks[0]
    return int(np.count_nonzero(first ^ second)) / max(int(np.count_nonzero(first | second)), 1)


def _keypoint_shift(expected: Result, actual: Result) -> float:
    if expected.keypoints.shape != actual.keypoints.shape:
        return 1.0
    shifts = np.linalg.norm(expected.keypoints[0, :, :2] - actual.keypoints[0, :, :2], axis=1)
    box = (
        expected.boxes[0] if hasattr(expected, "boxes") else np.array((0, 0, *expected.image_size))
    )
    return float(shifts.mean()) / max(float(np.linalg.norm(box[2:] - box[:2])), 1.0)


def _attribute_gap(expected: Result, actual: Result, conf: float) -> float:
    """The mean difference in the scores that either gives. One with no row counts as `conf`."""
    first, second = _scores_by_class(expected), _scores_by_class(actual)
    gaps = [abs(first.get(i, conf) - second.get(i, conf)) for i in first | second]
    return sum(gaps) / max(len(gaps), 1)


def _scores_by_class(result: Result) -> dict[int, float]:
    return dict(zip(result.class_ids.tolist(), result.scores.tolist(), strict=True))


def _matches(expected: Result, actual: Result) -> Iterator[tuple[int, int, float]]:
    """Best first, each expected box takes the free box of its class that it overlaps most."""
    boxes, free = actual.boxes, np.ones(len(actual), bool)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    for index, box in enumerate(expected.boxes if len(actual) else ()):
        sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
        shared = sides.clip(0).prod(axis=1)
        union = (box[2:] - box[:2]).prod() + areas - shared
        ious = (shared + 1e-9) / (union + 1e-9)  # boxes clipped to nothing match each other
        ious *= free & (actual.class_ids == expected.class_ids[index])
        if ious[best := int(ious.argmax())] >= _MATCH_IOU:
            free[best] = False
            yield index, best, float(ious[best])
