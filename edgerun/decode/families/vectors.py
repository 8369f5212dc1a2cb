"""Networks that give one vector for a picture: classifiers and encoders."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings
from edgerun.core.geometry import Geometry
from edgerun.core.limits import user_path
from edgerun.core.options import Options
from edgerun.decode.decoder import RANKING_OPTIONS, Columns, Decoder, best_rows, finite
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.outputs import ModelOutputs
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


class Classifier(Decoder):
    task = "classify"
    preprocess_defaults = _IMAGENET
    settings = ("sigmoid",)
    options = RANKING_OPTIONS

    def __init__(self, index: int, classes: int, *, gives_logits: bool) -> None:
        self._index, self.classes, self._gives_logits = index, classes, gives_logits

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        values = buffers[self._index].ravel().astype(np.float32)
        if not self._gives_logits:
            scores = values.clip(0, 1)
        elif self.classes == 1:  # a sigmoid, which is the softmax against a logit of 0
            scores = softmax(np.append(values, np.float32(0)))[:1]
        else:
            scores = softmax(values)
        return _best(finite(scores), options)


class Encoder(Decoder):
    task = "embed"
    settings = ("prompts",)
    frame_columns = ("embedding",)

    def __init__(self, index: int, preprocess_defaults: Config, table: PromptTable | None) -> None:
        self._index, self.preprocess_defaults, self._table = index, preprocess_defaults, table
        self.labels = table.prompts if table else ()
        self.classes = len(self.labels)
        self.options = RANKING_OPTIONS if table else ()

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        embedding = unit_length(finite(buffers[self._index]).ravel())
        ranking = _best(self._table.scores(embedding), options) if self._table else {}
        return {**ranking, "embedding": embedding}


def _best(scores: Floats, options: Options) -> Columns:
    """A class filter narrows the ranking. The scores stay those among all classes."""
    ids = best_rows(scores, np.arange(len(scores)), options)
    return {"scores": scores[ids], "class_ids": ids}


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    widths = {
        index: max(tensor.shape, default=1)
        for index, tensor in enumerate(outputs.source_tensors)
        if math.prod(tensor.shape) == max(tensor.shape, default=1) and _is_real(outputs, index)
    }
    if config.prompts is not None:
        zero_shot = partial(_zero_shot, config.prompts, widths)
        yield Candidate(zero_shot, Evidence.SETTINGS, "an image encoder's", {"task": "embed"})
        return
    is_one_vector = len(outputs.source_tensors) == 1 and widths.get(0, 1) > 1
    if not (widths if config.task else is_one_vector):
        return
    task, reason, is_guess = config.task, "", False
    if task is None:
        task, reason, is_guess = _infer_task(outputs, widths[0], config)

    def build(settings: Settings) -> Decoder:
        if is_guess:
            settings.assume("task", reason, warn=True)
        elif reason:
            settings.inferred["task"] = reason
        return _decoder(outputs, task, widths, settings)

    description = "a classifier's" if task == "classify" else "an image encoder's"
    yield Candidate(build, Evidence.SHAPES, description, {"task": task}, is_default=True)


def _decoder(
    outputs: ModelOutputs, task: str, widths: dict[int, int], settings: Settings
) -> Decoder:
    index = _only(widths)
    if task == "classify":
        gives_logits = _gives_logits(outputs, index, settings)
        return Classifier(index, widths[index], gives_logits=gives_logits)
    height, width = outputs.input_size
    whole_scene = _CLIP if widths[index] in _CLIP_WIDTHS else _IMAGENET
    return Encoder(index, whole_scene if height == width >= 224 else _CUTOUTS, None)


def _is_real(outputs: ModelOutputs, index: int) -> bool:
    """An integer here is a class id or a code whose scale the file keeps to itself."""
    return outputs.source_tensors[index].dtype.kind == "f"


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


def _infer_task(outputs: ModelOutputs, width: int, config: Config) -> tuple[str, str, bool]:
    """The task, the reason for it, and whether that is only a guess."""
    labels = config.labels
    if labels is not None and abs(len(labels) - width) <= 1:  # with or without a background
        return "classify", f"classify, from {width} values and {len(labels)} labels", False
    if width in _IMAGENET_CLASSES:
        return "classify", f"classify, from the {width} values that ImageNet has", False
    if width in _EMBEDDING_WIDTHS and not _sums_to_one(outputs, 0):
        return "embed", f'embed, as {width} is a usual width; or set `task` "classify"', True
    if _sums_to_one(outputs, 0) or _within_unit(outputs, 0):
        return "classify", f"classify, from one vector of {width} probabilities", False
    reason = f'classify, as the output is one vector of {width}; or set `task` "embed" or "tensors"'
    return "classify", reason, True


def _gives_logits(outputs: ModelOutputs, index: int, settings: Settings) -> bool:
    if settings.config.sigmoid is not None:
        return not settings.config.sigmoid
    if _sums_to_one(outputs, index):
        settings.inferred["scores"] = "the model's own, which end in a softmax"
    elif not _within_unit(outputs, index):
        settings.inferred["scores"] = "a softmax is added, as the output reaches outside 0..1"
        return True
    elif not outputs.is_bare:  # a few logits may lie there by chance
        settings.assumed["scores"] = "the model's own, as a trial gave 0..1; or set `sigmoid` false"
    else:
        settings.inferred["scores"] = "the model's own, as the output is quantized for 0..1"
    return False


def _sums_to_one(outputs: ModelOutputs, index: int) -> bool:
    if outputs.is_bare:
        return not outputs.tensors[index].is_quantized  # on a chip, only a softmax gives floats
    values = outputs.sample[index]
    return bool(values.min() >= 0 and abs(values.sum() - 1) < 2e-3)


def _within_unit(outputs: ModelOutputs, index: int) -> bool:
    if outputs.is_bare:
        return outputs.tensors[index].holds_probabilities
    values = outputs.sample[index]
    return bool(values.min() > -0.05 and values.max() < 1.1)


FAMILY = Family(match, tasks=("classify", "embed"))
