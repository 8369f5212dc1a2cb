"""Networks that give one vector for a picture: classifiers and encoders."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings, Task
from edgerun.core.geometry import Geometry
from edgerun.core.limits import user_path
from edgerun.core.options import Options
from edgerun.decode.decoder import Decoder
from edgerun.decode.host_graph import HostGraph
from edgerun.errors import ModelError
from edgerun.prompts import PromptTable, read_table, softmax, unit_length

_CLIP_WIDTHS = (512, 640, 768, 1024)
_EMBEDDING_WIDTHS = (128, 192, 256, 384, *_CLIP_WIDTHS, 1152, 1280, 1536, 2048, 4096)
_IMAGENET_CLASSES = (1000, 1001)
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_IMAGENET = Config(fit="crop", crop=0.875, resample="bicubic", mean=_MEAN, std=_STD)
_CUTOUTS = Config(fit="stretch", resample="bicubic", mean=_MEAN, std=_STD)  # faces, people
_CLIP = Config(
    fit="crop",
    crop=1.0,
    resample="bicubic",
    mean=(0.48145466, 0.4578275, 0.40821073),
    std=(0.26862954, 0.26130258, 0.27577711),
)


class Classifier:
    task: Task = "classify"
    family: str | None = None
    preprocess_defaults = _IMAGENET

    def __init__(self, index: int, classes: int, *, gives_logits: bool) -> None:
        self._index, self.classes, self._gives_logits = index, classes, gives_logits

    def decode(
        self, buffers: Sequence[Array], geometry: Geometry, options: Options
    ) -> dict[str, Any]:
        values = buffers[self._index].ravel().astype(np.float32)
        if not self._gives_logits:
            scores = values.clip(0, 1)
        elif self.classes == 1:  # a sigmoid, which is the softmax against a logit of 0
            scores = softmax(np.append(values, np.float32(0)))[:1]
        else:
            scores = softmax(values)
        return _best(scores, options)

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return list(buffers)


class Encoder:
    task: Task = "embed"
    family: str | None = None

    def __init__(self, index: int, preprocess_defaults: Config, table: PromptTable | None) -> None:
        self._index, self.preprocess_defaults, self._table = index, preprocess_defaults, table
        self.labels = table.prompts if table else ()
        self.classes = len(self.labels)

    def decode(
        self, buffers: Sequence[Array], geometry: Geometry, options: Options
    ) -> dict[str, Any]:
        embedding = unit_length(buffers[self._index].ravel())
        ranking = _best(self._table.scores(embedding), options) if self._table else {}
        return {**ranking, "embedding": embedding}

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return list(buffers)


def _best(scores: Floats, options: Options) -> dict[str, Any]:
    """A class filter narrows the ranking. The scores stay those among all classes."""
    wanted = options.classes
    ids = np.arange(len(scores)) if wanted is None else np.unique(np.array(wanted, np.intp))
    ids = ids[np.argsort(-scores[ids], kind="stable")[: options.top_k]]
    return {"scores": scores[ids], "class_ids": ids}


def recognise(tail: HostGraph, input_size: tuple[int, int], settings: Settings) -> Decoder | None:
    config = settings.config
    widths = {
        index: max(tensor.shape, default=1)
        for index, tensor in enumerate(tail.source_tensors)
        if math.prod(tensor.shape) == max(tensor.shape, default=1) and _is_real(tail, index)
    }
    if config.prompts is not None:
        return _zero_shot(config.prompts, widths, settings)
    if config.task is None:
        if len(tail.source_tensors) > 1 or widths.get(0, 1) == 1:
            return None
    elif config.task not in ("classify", "embed") or not widths:
        return None
    index = _only(widths)
    width = widths[index]
    if (config.task or _infer_task(tail, width, settings)) == "classify":
        return Classifier(index, width, gives_logits=_gives_logits(tail, index, settings))
    is_whole_scene = input_size[0] == input_size[1] >= 224
    preprocess_defaults = (
        (_CLIP if width in _CLIP_WIDTHS else _IMAGENET) if is_whole_scene else _CUTOUTS
    )
    return Encoder(index, preprocess_defaults, None)


def _is_real(tail: HostGraph, index: int) -> bool:
    """An integer here is a class id or a code whose scale the file keeps to itself."""
    return tail.source_tensors[index].dtype.kind == "f"


def _only(widths: dict[int, int]) -> int:
    if len(widths) > 1:
        raise ModelError(
            f"Outputs {list(widths)} are all vectors, of widths {list(widths.values())}, and one "
            'is needed. Export the model with that one alone, or set `task` to "tensors".'
        )
    return next(iter(widths))


def _zero_shot(path: str, widths: dict[int, int], settings: Settings) -> Encoder:
    table = read_table(user_path(path))
    count, width = table.embeddings.shape
    fitting = {index: own for index, own in widths.items() if own == width}
    if not fitting:
        raise ModelError(
            f"{path} holds embeddings of width {width}, but the model gives "
            f"{' and '.join(map(str, widths.values())) or 'no vector'}. Make the table with the "
            "text encoder that was trained with this image encoder; both need their projection."
        )
    settings.inferred["scores"] = f"softmax over {count} prompts at scale {table.logit_scale:.4g}"
    return Encoder(_only(fitting), _CLIP, table)


def _infer_task(tail: HostGraph, width: int, settings: Settings) -> Task:
    labels = settings.config.labels
    if labels is not None and abs(len(labels) - width) <= 1:  # with or without a background
        settings.inferred["task"] = f"classify, from {width} values and {len(labels)} labels"
    elif width in _IMAGENET_CLASSES:
        settings.inferred["task"] = f"classify, from the {width} values that ImageNet has"
    elif width in _EMBEDDING_WIDTHS and not _sums_to_one(tail, 0):
        settings.assumed["task"] = f'embed, as {width} is a usual width; or set `task` "classify"'
        return "embed"
    elif _sums_to_one(tail, 0) or _within_unit(tail, 0):
        settings.inferred["task"] = f"classify, from one vector of {width} probabilities"
    else:
        settings.assumed["task"] = (
            f'classify, as the output is one vector of {width}; or set `task` "embed" or "tensors"'
        )
    return "classify"


def _gives_logits(tail: HostGraph, index: int, settings: Settings) -> bool:
    if settings.config.sigmoid is not None:
        return not settings.config.sigmoid
    if _sums_to_one(tail, index):
        settings.inferred["scores"] = "the model's own, which end in a softmax"
    elif not _within_unit(tail, index):
        settings.inferred["scores"] = "a softmax is added, as the output reaches outside 0..1"
        return True
    elif not tail.is_bare:  # a few logits may lie there by chance
        settings.assumed["scores"] = "the model's own, as a trial gave 0..1; or set `sigmoid` false"
    else:
        settings.inferred["scores"] = "the model's own, as the output is quantized for 0..1"
    return False


def _sums_to_one(tail: HostGraph, index: int) -> bool:
    if tail.is_bare:
        return not tail.tensors[index].is_quantized  # only HailoRT's softmax makes floats
    values = tail.sample[index]
    return bool(values.min() >= 0 and abs(values.sum() - 1) < 2e-3)


def _within_unit(tail: HostGraph, index: int) -> bool:
    if tail.is_bare:
        return tail.tensors[index].holds_probabilities
    values = tail.sample[index]
    return bool(values.min() > -0.05 and values.max() < 1.1)
