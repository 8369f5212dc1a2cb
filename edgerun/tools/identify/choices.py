"""The settings worth trying: each reading that the outputs allow, with each usual recipe."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from edgerun.core.config import TASKS_WITH_BOXES
from edgerun.errors import ModelError
from edgerun.loading import ModelPlan
from edgerun.preprocess.weights import takes_bytes

Choice = dict[str, Any]

_NEAR_ONE: list[Choice] = [{"preprocess": name} for name in ("unit", "signed", "imagenet")]
_BYTES: list[Choice] = [{"preprocess": "bytes"}]
_CAFFE: Choice = {"mean": [0.408, 0.459, 0.482], "std": 1 / 255, "channels": "bgr"}
_MAX_CHOICES = 6  # of one setting; `roles` may have hundreds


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


def recipes(plan: ModelPlan) -> list[Choice]:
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
    if is_colour and "channels" not in stated:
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
