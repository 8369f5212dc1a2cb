"""A model's accuracy on labelled images.

>>> with Model("yolov5s", conf=CONF) as model:
...     report = evaluate(model, read_dataset("coco/annotations/instances_val2017.json"))
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from edgerun.core.config import BOX_TASKS
from edgerun.core.options import Options, OptionValues
from edgerun.errors import InputError, needing_tools
from edgerun.loading.info import ModelInfo
from edgerun.model import Model
from edgerun.results.result import Result
from edgerun.tools.evaluate.classes import Matching, match_classes
from edgerun.tools.evaluate.dataset import Dataset, Sample, some
from edgerun.tools.evaluate.report import Report, Scores

if TYPE_CHECKING:
    from edgerun.tools.evaluate.objects import ObjectScorer


CONF = 0.001  # mAP covers the whole precision-recall curve, so it needs the weak boxes too
TOP_K = 5


def evaluate(
    model: Model,
    dataset: Dataset,
    *,
    classes: Iterable[int | str] | None = None,
    progress: Callable[[Sequence[Sample]], Iterable[Sample]] = iter,
) -> Report:
    """Score `model` with the options that it was opened with, on `classes` or on all."""
    info = _completed(model.info, dataset)
    check_task(info, dataset)
    matching, notes = _match(info, dataset, classes)
    samples, scored = dataset.samples, set(matching.ids.values())
    if not any(truth.class_id in scored and not truth.crowd for truth in dataset.truths):
        raise InputError(
            f"The {len(samples)} images taken from {dataset.path} show none of the classes to be "
            f"scored: {some(matching.names[c] for c in sorted(scored))}."
        )
    if info.task == "detect" and any(len(t.keypoints) for t in dataset.truths):
        notes.append("The data set's keypoints are not scored. That needs a model of task `pose`.")
    scorer = _scorer(str(info.task), dataset, matching)
    options: OptionValues = {}
    if not dataset.has_boxes:
        options = {"top_k": TOP_K}
        samples = [sample for sample in samples if sample.truths[0].class_id in scored]
    for sample in progress(samples):
        scorer.add(sample, model.predict(sample.image, keep_raw=False, **options))
    return Report(
        model=info.path,
        device=model.device,
        dataset=dataset.path,
        format=dataset.format,
        images=len(samples),
        matching=matching.method,
        scores=scorer.scores(),
        notes=[*dataset.notes, *notes, *scorer.notes],
    )


def check_task(info: ModelInfo, dataset: Dataset) -> None:
    """Refuse a model that the data set cannot score."""
    info = _completed(info, dataset)
    has_boxes = info.task in BOX_TASKS
    if not (has_boxes or (info.task in ("classify", "embed") and info.labels)):
        hint = "Set `prompts` to score it as a classifier. " * (info.task == "embed")
        raise InputError(
            f"{info.path} gives no classes to score: its task is {info.task!r}. {hint}"
            "`edgerun inspect` shows what it was taken for."
        )
    if has_boxes != dataset.has_boxes:
        needed = "COCO or YOLO labels" if has_boxes else "a folder for each class"
        raise InputError(
            f"The model's task is {info.task!r}, which needs {needed}, but {dataset.path} was "
            f"read as {dataset.format}."
        )
    if info.task == "pose" and dataset.is_normalized and any(t.mask for t in dataset.truths):
        raise InputError(
            f"The labels of {dataset.path} were read as polygons, but keypoints look the same. "
            "Put kpt_shape: [count, 2 or 3] in data.yaml."
        )


def _completed(info: ModelInfo, dataset: Dataset) -> ModelInfo:
    """A user's decoder need state neither its task nor its classes, so the data set's stand in."""
    if info.head != "custom":
        return info
    if "task" in info.assumed and not dataset.has_boxes:
        info = replace(info, task="classify")
    count = 1 + max((truth.class_id for truth in dataset.truths), default=0)
    numbers = tuple(map(str, range(len(dataset.names or ()) or count)))
    return replace(info, labels=info.labels or numbers)


def _scorer(task: str, dataset: Dataset, matching: Matching) -> ObjectScorer | RankScorer:
    if not dataset.has_boxes:
        return RankScorer(matching)
    with needing_tools("Measuring mAP"):
        from edgerun.tools.evaluate.objects import ObjectScorer
    return ObjectScorer(task, dataset, matching)


def _match(
    info: ModelInfo, dataset: Dataset, classes: Iterable[int | str] | None
) -> tuple[Matching, list[str]]:
    matching, notes = match_classes(info.labels, dataset), []
    if "labels" in info.assumed:
        notes.append(f"The model's labels are {info.assumed['labels']}.")
    if (wanted := Options().updated({"classes": classes}, info.labels).classes) is not None:
        matching = replace(matching, ids={a: b for a, b in matching.ids.items() if a in wanted})
    scored = set(matching.ids.values())
    if len(scored) < len(matching.names):
        kept = some(matching.names[c] for c in sorted(scored))
        notes.append(f"Of {len(matching.names)} classes, only these are scored: {kept}.")
    return matching, notes


class RankScorer:
    """An image's class competes with all of the model's, in the data set or not."""

    notes: Sequence[str] = ()

    def __init__(self, matching: Matching) -> None:
        self._matching = matching
        self._ranks: dict[int, list[int]] = defaultdict(list)

    def add(self, sample: Sample, result: Result) -> None:
        truth = sample.truths[0].class_id
        guesses = [self._matching.ids.get(guess) for guess in result.class_ids.tolist()]
        self._ranks[truth].append(guesses.index(truth) if truth in guesses else TOP_K)

    def scores(self) -> dict[str, Scores]:
        overall = _accuracy([rank for ranks in self._ranks.values() for rank in ranks])
        names = self._matching.names
        by_class = [(names[c], _accuracy(ranks)) for c, ranks in sorted(self._ranks.items())]
        return {"images": Scores(overall, by_class)}


def _accuracy(ranks: Sequence[int]) -> dict[str, float]:
    return {f"top-{k}": sum(rank < k for rank in ranks) / len(ranks) for k in (1, TOP_K)}
