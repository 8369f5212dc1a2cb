"""Networks that give a picture or a map: super-resolution, depth, semantic segmentation."""

import numpy as np

from edgerun.core.config import Settings, Task
from edgerun.decode.decoder import Decoder
from edgerun.decode.dense import IMAGENET, DepthMap, GridOutput, Levels, Picture, SemanticMap
from edgerun.decode.host_graph import HostGraph
from edgerun.errors import ModelError

_LEVELS: dict[str, Levels] = {
    "0..1": (0.0, 1.0),
    "0..255": (0.0, 1 / 255),
    "-1..1": (0.5, 0.5),
    "ImageNet's mean and std": IMAGENET,
}
_MOST_CLASSES = 200  # in a full-size output; wider ones are descriptors


def recognise(tail: HostGraph, input_size: tuple[int, int], settings: Settings) -> Decoder | None:
    config, count = settings.config, len(tail.source_tensors)
    if config.task not in ("image", "depth", "semantic") and (config.task or count > 1):
        return None
    channels = {"image": (1, 3), "depth": (1,)}.get(config.task or "")
    seen = (_as_grid(tail, index, input_size) for index in range(count))
    fitting = [each for each in seen if each and (not channels or each.grid[2] in channels)]
    if not fitting:
        return None
    output = fitting[0]
    if len(fitting) > 1:
        settings.assumed["output"] = f"the first of {len(fitting)} that fit; see result.outputs"
    task = config.task or _infer_task(tail, output, settings)
    if task is None:
        return None
    if config.fit == "crop":
        raise ModelError(
            f'{settings.origins["fit"]} sets fit = "crop", but task {task!r} needs the whole '
            'image. Set `fit` to "stretch" or "letterbox".'
        )
    if task == "image":
        return Picture(output, _levels(tail, output, settings), config.channels or "rgb")
    if task == "depth":
        return DepthMap(output)
    if output.grid[2] > 1 or _holds_ids(tail, output.index):
        return SemanticMap(output)
    low, high = _span(tail, output.index)
    threshold = 0.5 if low > -0.05 and high < 1.1 else 0.0
    settings.inferred["classes"] = (
        f"two, split at {threshold}, from the range {low:.3g}..{high:.3g}"
    )
    return SemanticMap(output, threshold)


def _as_grid(tail: HostGraph, index: int, input_size: tuple[int, int]) -> GridOutput | None:
    """The reading of an output's axes, if any, that has the input's proportions."""
    shape = tail.source_tensors[index].shape
    if len(shape) not in (3, 4) or shape[0] != 1:
        return None
    readings = [(shape[1], shape[2], 1, True)]
    if len(shape) == 4:
        first, last = (shape[2], shape[3], shape[1], False), (shape[1], shape[2], shape[3], True)
        device = tail.tensors[index] if tail.is_bare else None
        is_last = device is not None and device.channels_last and not device.transposed
        readings = [last] if is_last else [first, last]
    for height, width, channels, channels_last in readings:
        scale = height / input_size[0]
        if min(height, width) > 1 and abs(width - input_size[1] * scale) <= 1:
            return GridOutput(index, (height, width, channels), channels_last, scale)
    return None


def _infer_task(tail: HostGraph, output: GridOutput, settings: Settings) -> Task | None:
    channels, scale, labels = output.grid[2], output.scale, settings.config.labels
    if scale > 1 and channels in (1, 3):
        settings.inferred["task"] = f"image, from an output {scale:g} times the input's size"
        return "image"
    if channels == 1 and scale >= 1 / 8 and _holds_ids(tail, output.index):
        settings.inferred["task"] = "semantic, from a map of whole numbers"
        return "semantic"
    if channels > 1 and scale >= 1 / 8 and labels is not None and len(labels) == channels:
        settings.inferred["task"] = f"semantic, from a map for each of {channels} labels"
        return "semantic"
    if scale != 1 or channels > _MOST_CLASSES:
        return None
    task: Task = "image" if channels == 3 else "semantic"
    if channels == 1:
        low, high = _span(tail, output.index)
        if low < -0.05 * high or high < 1.1:  # as well a mask, a matte or a grey picture
            settings.inferred["map"] = 'to get it, set `task` to "depth", "semantic" or "image"'
            return None
        task = "depth"
    settings.assumed["task"] = f"{task}, from {channels} channels at the input's size; set `task`"
    return task


def _span(tail: HostGraph, index: int) -> tuple[float, float]:
    """What an output can hold or, where the host computes it, what it gave in a trial."""
    if tail.is_bare:
        return tail.tensors[index].real_range or (0.0, 1.0)  # only HailoRT's softmax makes floats
    return float(tail.sample[index].min()), float(tail.sample[index].max())


def _holds_ids(tail: HostGraph, index: int) -> bool:
    if tail.is_bare and tail.tensors[index].is_quantized:
        return tail.tensors[index].scale == 1 and tail.tensors[index].zero_point == 0
    return tail.source_tensors[index].dtype.kind in "iub"


def _levels(tail: HostGraph, output: GridOutput, settings: Settings) -> Levels:
    config, channels = settings.config, output.grid[2]
    low, high = _span(tail, output.index)
    choices = dict(_LEVELS)
    name = "0..1"
    if config.mean is not None or config.std is not None:
        name = "the input's `mean` and `std`"
        choices = {name: (config.mean or 0.0, config.std or 1.0), **choices}
    choices = {k: v for k, v in choices.items() if {*map(np.size, v)} <= {1, channels}}

    def mismatch(choice: str) -> float:
        mean, std = map(np.asarray, choices[choice])
        black, white = float(np.min(-mean / std)), float(np.max((1 - mean) / std))
        return max(abs(black - low), abs(white - high)) / (white - black)

    if tail.is_bare or tail.has_graph:
        name = "0..255" if high > 16 else min(sorted(choices.keys() - {"0..255"}), key=mismatch)
        settings.inferred["levels"] = f"{name}, from the output's range {low:.3g}..{high:.3g}"
    else:  # noise shows the order of magnitude, and no more
        name = "0..255" if high > 16 else name if name in choices else "0..1"
        settings.assumed["levels"] = f"{name}; a trial gave {low:.3g}..{high:.3g}"
    return choices[name]
