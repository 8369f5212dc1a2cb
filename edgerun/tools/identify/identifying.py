"""Chooses the settings to try, ranks their trials, and says whether one of them stands out."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import CONFIG_VERSION, TASKS_WITH_BOXES, read_config_file, setting_lines
from edgerun.core.limits import read_text
from edgerun.core.saving import write_whole
from edgerun.decode.source_outputs import vector_widths
from edgerun.errors import InputError, ModelError
from edgerun.images import list_images, load_bgr
from edgerun.loading import ModelPlan, ModelSource, read_source
from edgerun.loading.settings_files import settings_file_of, settings_schema
from edgerun.model import Model
from edgerun.preprocess.config import takes_bytes
from edgerun.tools.evaluate import read_dataset
from edgerun.tools.evaluate.classes import match_classes
from edgerun.tools.identify.measures import judge_detector, sheet_row

_Item = TypeVar("_Item")
_MOST_PHOTOS, _MOST_LABELLED, _MOST_ON_SHEET = 32, 200, 6
_FEWEST_PHOTOS = 4
_CONF = 0.05
_OF_RECIPES = ("preprocess", "mean", "std", "channels", "fit")
_FOR_READING = ("device", "labels", "device_options")
_GOOD = {"confidence": 0.1, "accuracy": 0.8}  # below it, the right settings were not among them
_STEADY = 0.48  # right readings were measured at 0.6 to 0.8, and a wrong one at 0.36
_STEADIER = 0.08  # by which a reading has to lead the others
_STANDARD_ERRORS = {"confidence": 1.0, "accuracy": 2.0}  # by which the best has to lead
Choice = dict[str, Any]

_NEAR_ONE: list[Choice] = [{"preprocess": name} for name in ("unit", "signed", "imagenet")]
_BYTES: list[Choice] = [{"preprocess": "bytes"}]
_CAFFE: Choice = {"mean": [0.408, 0.459, 0.482], "std": 1 / 255, "channels": "bgr"}
_MAX_CHOICES = 6  # of one setting; `roles` may have hundreds


@dataclass(frozen=True)
class Trial:
    settings: Choice
    scores: tuple[float, ...] = ()  # for each picture
    steadiness: float | None = None  # of a detector's boxes

    @property
    def reading(self) -> str:
        """Its settings that say what the outputs mean."""
        return str({k: v for k, v in self.settings.items() if k not in _OF_RECIPES})

    @property
    def score(self) -> float | None:
        return float(np.mean(self.scores)) if self.scores else None


@dataclass(frozen=True)
class Report:
    """`settings` is None if the trials cannot tell, and `verdict` says why."""

    file: Path  # where the settings belong
    verdict: str
    settings: Choice | None = None
    measure: str | None = None
    trials: Sequence[Trial] = ()  # the best first
    sheet: Array | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        ranking = [
            {"settings": each.settings, "score": each.score, "steadiness": each.steadiness}
            for each in self.trials
        ]
        plain = {"verdict": self.verdict, "settings": self.settings, "measure": self.measure}
        return {**plain, "ranking": ranking}


def identify(
    source: ModelSource,
    pictures: Path,
    *,
    progress: Callable[[Sequence[Choice]], Iterable[Choice]] = iter,
    **arguments: Any,
) -> Report:
    """`arguments` are `Model`'s. What they or the model's files state is held fixed."""
    given = dict(arguments.pop("config", None) or {})

    def plan_with(choice: Choice) -> ModelPlan:
        spec, settings = read_source(
            source,
            config=given | choice,
            emulated="emulate" in arguments,
            network=arguments.get("emulate"),
            **{name: arguments[name] for name in _FOR_READING if name in arguments},
        )
        try:
            return ModelPlan(spec, settings)
        finally:
            spec.release()

    def model_with(choice: Choice, **options: Any) -> Model:
        return Model(source, config=given | choice, **arguments, **options)

    plan = plan_with({})
    file = settings_file_of(plan.spec)
    if plan.feed.picture is None:
        raise ModelError(plan.why_no_pictures)
    start: Choice = {}
    if _is_one_vector(plan) and _has_class_folders(pictures):
        start = {"task": "classify"}
    found = list(readings(plan_with, start))
    # A chip that normalizes may swap the colours too, which its float network cannot show.
    tries_colours = not (arguments.get("emulate") and plan.spec.folds_normalization)
    choices = [one | recipe for one, each in found for recipe in recipes(each, tries_colours)]
    tasks = {each.decoder.task for _, each in found}
    if not choices:
        raise ModelError(plan.why_no_pictures)
    if choices == [{}]:
        return Report(file, "The settings and the model's files leave nothing to try.", given)
    if tasks <= set(TASKS_WITH_BOXES):
        measure, trials = "confidence", _try_detector(model_with, progress(choices), pictures)
    elif tasks == {"classify"} and _has_class_folders(pictures):
        measure, trials = "accuracy", _try_classifier(model_with, progress(choices), pictures)
    elif tasks <= {"semantic", "depth", "image", "landmarks", "text"}:
        photos = _photos(pictures, _MOST_ON_SHEET)
        sheet = np.vstack([_row(model_with, each, photos) for each in progress(choices)])
        verdict = "Only a person can tell which is right. State the best row's settings."
        return Report(file, verdict, trials=list(map(Trial, choices)), sheet=sheet)
    else:
        return Report(file, _why_no_trial(plan), trials=list(map(Trial, choices)))
    trials = _ranked(trials)
    if doubt := _doubt(trials, measure):
        return Report(file, f"Cannot tell: {doubt}", None, measure, trials)
    return Report(file, "The first stands out.", given | trials[0].settings, measure, trials)


def write_settings(file: Path, settings: Mapping[str, Any]) -> None:
    """Adds to the file, whose own lines and comments stay."""
    text = f"version = {CONFIG_VERSION}"
    if file.exists():
        text, held = read_text(file).rstrip(), read_config_file(file, settings_schema())
        if taken := [name for name in settings if held.get(name) is not None]:
            raise InputError(f"{file} already sets `{taken[0]}`. Change it there.")
    write_whole(file, "\n".join([text, *setting_lines(settings), ""]).encode(), overwrite=True)


def _try_detector(
    model_with: Callable[..., Model], choices: Iterable[Choice], pictures: Path
) -> list[Trial]:
    photos, trials = _photos(pictures, _MOST_PHOTOS), []
    if len(photos) < _FEWEST_PHOTOS:
        raise InputError(
            f"A detector needs a folder of at least {_FEWEST_PHOTOS} photos that show its objects, "
            f"and {pictures} has {len(photos)}. Eight usually do."
        )
    for choice in choices:
        trial = Trial(choice, (0.0,) * len(photos), 0.0)
        # A wrong reading may give scores above 1, or NaN.
        with model_with(choice, conf=_CONF) as model, suppress(ModelError):
            trial = Trial(choice, *judge_detector(model, photos))
        trials.append(trial)
    return trials


def _try_classifier(
    model_with: Callable[..., Model], choices: Iterable[Choice], pictures: Path
) -> list[Trial]:
    dataset, trials = read_dataset(pictures), []
    samples = _spread(dataset.samples, _MOST_LABELLED)
    truths = [sample.truths[0].class_id for sample in samples]
    if len(set(truths)) < 2:
        raise InputError(f"{pictures} needs pictures of at least two classes.")
    for choice in choices:
        with model_with(choice) as model:
            ids = match_classes(model.info.labels, dataset).ids
            answers = [ids.get(int(model.predict(each.image).class_ids[0])) for each in samples]
        pairs = zip(answers, truths, strict=True)
        trials.append(Trial(choice, tuple(float(answer == truth) for answer, truth in pairs)))
    return trials


def _row(model_with: Callable[..., Model], choice: Choice, photos: Sequence[Array]) -> Array:
    with model_with(choice) as model:
        return sheet_row(model, photos, ", ".join(setting_lines(choice)))


def _ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Readings by the steadiness of their best recipe, and the recipes of each by their score."""
    by_reading: dict[str, list[Trial]] = {}
    for trial in sorted(trials, key=lambda trial: (not _is_steady(trial), -(trial.score or 0))):
        by_reading.setdefault(trial.reading, []).append(trial)
    groups = sorted(by_reading.values(), key=lambda group: -(group[0].steadiness or 0))
    return [trial for group in groups for trial in group]


def _is_steady(trial: Trial) -> bool:
    return trial.steadiness is None or trial.steadiness >= _STEADY


def _doubt(ranked: Sequence[Trial], measure: str) -> str | None:
    """Why the first trial is not to be believed, if it is not."""
    best, *others = ranked
    if (best.score or 0) < _GOOD[measure] or not _is_steady(best):
        return "none does well. Do the pictures show what the model was trained on?"
    if "anchors" in best.settings:
        return (
            "no trial shows the anchors. Set `anchors` to those of your training, or give the "
            "float network as tail=."
        )
    leaders = {trial.reading: trial for trial in reversed(ranked)}
    for other in filter(_is_steady, others):
        if other.reading != best.reading:
            lead = (best.steadiness or 0) - (leaders[other.reading].steadiness or 0)
            is_close = lead < _STEADIER
        elif {**other.settings, "fit": None} == {**best.settings, "fit": None}:
            is_close = False  # either fit gives true boxes and classes, so the better one is taken
        else:
            leads = np.subtract(best.scores, other.scores)
            error = leads.std(ddof=1) / math.sqrt(len(leads))
            # Too much contrast adds confident false boxes, which show only as lower steadiness.
            is_steadier = (other.steadiness or 0) - (best.steadiness or 0) >= _STEADIER
            is_close = is_steadier or bool(leads.mean() <= _STANDARD_ERRORS[measure] * error)
        if is_close:
            rival = ", ".join(setting_lines(other.settings))
            return f"{rival} does about as well as the first. More pictures may decide."
    return None


def _why_no_trial(plan: ModelPlan) -> str:
    if plan.decoder.task == "classify" or _is_one_vector(plan):
        return (
            "Cannot tell from unlabelled pictures, since a classifier is as sure with wrong "
            "settings as with right ones. Give a folder with a folder of pictures for each class."
        )
    return (
        f"Cannot tell: no trial judges the task {plan.decoder.task!r}. Take the settings from the "
        "code that trained the model or, if it gives a map or boxes, state its `task` or `head`."
    )


def _is_one_vector(plan: ModelPlan) -> bool:
    """Logits are given as tensors, until something says that they are a classifier's."""
    is_open = plan.decoder.task == "tensors" and plan.settings.config.task is None
    return is_open and len(plan.tail.ports) == len(vector_widths(plan.tail)) == 1


def _has_class_folders(pictures: Path) -> bool:
    folders = pictures.glob("[!.]*") if pictures.is_dir() else ()
    return any(path.is_dir() for path in folders)


def _photos(pictures: Path, most: int) -> list[Array]:
    return [load_bgr(path) for path in _spread(list_images([pictures]), most)]


def _spread(items: Sequence[_Item], most: int) -> Sequence[_Item]:
    return items[:: math.ceil(len(items) / most)]


def readings(
    plan_with: Callable[[Choice], ModelPlan], chosen: Choice
) -> Iterator[tuple[Choice, ModelPlan]]:
    """Follows each choice of each refusal, until at most the preprocessing is missing."""
    plan = plan_with(chosen)
    if plan.missing is None or "preprocess" in plan.missing.choices[0]:
        yield chosen, plan
        return
    for choice in plan.missing.choices[:_MAX_CHOICES]:
        with suppress(ModelError):  # such as labels that this reading cannot have
            yield from readings(plan_with, {**chosen, **choice})


def recipes(plan: ModelPlan, tries_colours: bool) -> list[Choice]:
    """What the settings or the files state is not varied, nor a scale that the weights rule out."""
    picture, stated = plan.feed.picture, plan.settings.origins.keys()
    assert picture is not None
    assert picture.grid is not None
    is_colour = picture.grid[2] == 3
    scales: list[Choice] = [{}]
    if not (stated & {"preprocess", "mean", "std"} or plan.feed.tensors[0].is_quantized):
        near_one, large = _NEAR_ONE[: 2 + is_colour], list(_BYTES)
        if is_colour and "channels" not in stated:
            large.append(_CAFFE)
        scales = {True: large, False: near_one, None: near_one + large}[takes_bytes(plan.spec)]
    colours: list[Choice] = [{}]
    if tries_colours and is_colour and "channels" not in stated:
        colours = [{"channels": "rgb"}, {"channels": "bgr"}]
    fits: list[Choice] = [{}]
    if not stated & {"fit", "crop", "fill"} and plan.decoder.preprocess_defaults.std is None:
        if plan.decoder.task == "classify":
            fits = [{"fit": "crop"}, {"fit": "stretch"}]
        elif plan.decoder.task in TASKS_WITH_BOXES:
            fits = [{"fit": "stretch"}, {"fit": "letterbox"}]
    return [
        {**scale, **colour, **fit}
        for scale, colour, fit in itertools.product(scales, colours, fits)
        if "channels" not in scale or scale["channels"] == colour["channels"]
    ]
