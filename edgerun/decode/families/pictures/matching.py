"""Finds an output that covers the picture, and works out what its values mean."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import msgspec
import numpy as np

from edgerun.core.config import Config, Settings
from edgerun.decode.decoder import Decoder, PlainTensors
from edgerun.decode.families.pictures.decoders import (
    DepthMap,
    Levels,
    Picture,
    SemanticMap,
)
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.source_outputs import GridOutput, as_grid, span, within_unit
from edgerun.errors import ModelError
from edgerun.preprocess.config import IMAGENET, stated_normalization

_LEVELS: dict[str, Levels] = {
    "0..1": (0.0, 1.0),
    "0..255": (0.0, 1 / 255),
    "-1..1": (0.5, 0.5),
    "ImageNet's mean and std": (IMAGENET.mean, IMAGENET.std),
}
_MOST_CLASSES = 200  # in a full-size output; wider ones are descriptors
# A picture's levels lie within the first, or pass the second.
_PAST_NORMALIZED, _PAST_LOGITS = 4, 64
_ONE_CHANNEL_TASKS = '"depth", "semantic", "image" or "text_boxes"'
_DESCRIPTIONS = {
    "image": "a picture",
    "depth": "depths",
    "semantic": "a map of classes",
    "tensors": "numbers",
}
_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
_Exponent = Annotated[float, msgspec.Meta(ge=-10, le=10)]


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    count = len(outputs.source_tensors)
    if count > 1 and not config.task:
        return
    channels = {"image": (1, 3), "depth": (1,)}.get(config.task or "")
    seen = (as_grid(outputs, index) for index in range(count))
    fitting = [each for each in seen if each and (not channels or each.grid[2] in channels)]
    if not fitting:
        return

    def build(task: str, reason: str, settings: Settings) -> Decoder:
        if len(fitting) > 1:
            settings.assumed["output"] = f"the first of {len(fitting)} that fit; see result.outputs"
        if task == "tensors":
            settings.inferred["map"] = reason
            return PlainTensors()
        if reason:
            settings.inferred["task"] = reason
        return _decoder(outputs, task, fitting[0], settings)

    tasks, reason = (
        ((config.task,), "") if config.task else _infer_tasks(outputs, fitting[0], config)
    )
    for task in tasks:
        evidence = Evidence.SHAPES if len(tasks) == 1 else Evidence.POSSIBLE
        yield Candidate(partial(build, task, reason), evidence, _DESCRIPTIONS[task], {"task": task})


def _decoder(outputs: ModelOutputs, task: str, output: GridOutput, settings: Settings) -> Decoder:
    config = settings.config
    if config.fit == "crop":
        raise ModelError(
            f'{settings.origins["fit"]} sets fit = "crop", but task {task!r} needs the whole '
            'image. Set `fit` to "stretch" or "letterbox".'
        )
    if task == "image":
        return Picture(output, _levels(outputs, output, settings), config.channels or "rgb")
    if task == "depth":
        if config.get("log_depth") and config.get("disparity"):
            raise ModelError("`log_depth` and `disparity` are both set, and an output is only one.")
        return DepthMap(output, config)
    if output.grid[2] > 1 or _holds_ids(outputs, output.index):
        return SemanticMap(outputs, output)
    low, high = span(outputs, output.index)
    threshold = 0.5 if within_unit(outputs, output.index) else 0.0
    settings.inferred["classes"] = (
        f"two, split at {threshold}, from the range {low:.3g}..{high:.3g}"
    )
    decoder = SemanticMap(outputs, output, threshold)
    if config.labels and len(config.labels) == 1:  # a model of one class names only that
        decoder.labels = ("background", *config.labels)
    return decoder


def _infer_tasks(
    outputs: ModelOutputs, output: GridOutput, config: Config
) -> tuple[tuple[str, ...], str]:
    """The tasks that have such an output, the likeliest first, and the reason."""
    channels, scale, labels = output.grid[2], output.scale, config.labels
    if scale > 1 and channels in (1, 3):
        return ("image",), f"image, from an output {scale:g} times the input's size"
    if channels == 1 and scale >= 1 / 8 and _holds_ids(outputs, output.index):
        return ("semantic",), "semantic, from a map of whole numbers"
    if channels > 1 and scale >= 1 / 8 and labels is not None and len(labels) == channels:
        return ("semantic",), f"semantic, from a map for each of {channels} labels"
    if scale != 1 or channels > _MOST_CLASSES:
        return (), ""
    if channels not in (1, 3):
        return ("semantic",), f"semantic, from {channels} channels at the input's size"
    low, high = span(outputs, output.index)
    if channels == 3:
        are_logits = low < min(-_PAST_NORMALIZED, -high / 4) and high < _PAST_LOGITS
        return (("semantic", "image") if are_logits else ("image", "semantic")), ""
    if low < -0.05 * high or high < 1.1:  # as well a mask, a matte or a grey picture
        return ("tensors",), f"to get it, set `task` to {_ONE_CHANNEL_TASKS}"
    return ("depth", "semantic", "image"), ""


def _holds_ids(outputs: ModelOutputs, index: int) -> bool:
    if outputs.is_bare and outputs.tensors[index].is_quantized:
        return outputs.tensors[index].scale == 1 and outputs.tensors[index].zero_point == 0
    return outputs.source_tensors[index].dtype.kind in "iub"


def _levels(outputs: ModelOutputs, output: GridOutput, settings: Settings) -> Levels:
    config, channels = settings.config, output.grid[2]
    low, high = span(outputs, output.index)
    choices = dict(_LEVELS)
    name = "0..1"
    if stated := stated_normalization(config, 3):
        name = "the input's `mean` and `std`"
        choices = {name: (stated.mean, stated.std), **choices}
    choices = {k: v for k, v in choices.items() if {*map(np.size, v)} <= {1, channels}}

    def mismatch(choice: str) -> float:
        mean, std = map(np.asarray, choices[choice])
        black, white = float(np.min(-mean / std)), float(np.max((1 - mean) / std))
        return max(abs(black - low), abs(white - high)) / (white - black)

    if outputs.is_bare or outputs.has_graph:
        name = "0..255" if high > 16 else min(sorted(choices.keys() - {"0..255"}), key=mismatch)
        settings.inferred["levels"] = f"{name}, from the output's range {low:.3g}..{high:.3g}"
    else:  # noise shows the order of magnitude, and no more
        name = "0..255" if high > 16 else name if name in choices else "0..1"
        settings.assumed["levels"] = f"{name}; a trial gave {low:.3g}..{high:.3g}"
    return choices[name]


FAMILY = Family(
    match,
    tasks=("image", "depth", "semantic"),
    settings={"log_depth": tuple[_Exponent, _Exponent], "disparity": tuple[_Positive, _Positive]},
)
