"""Networks that give one vector for a picture: classifiers, attribute models and encoders."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Recipe, Settings
from edgerun.core.geometry import Geometry
from edgerun.core.limits import user_path
from edgerun.core.options import Options
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.decoder import (
    RANKING_OPTIONS,
    Columns,
    Decoder,
    PlainTensors,
    best_rows,
    finite,
)
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.feature_map import logistic
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.source_outputs import is_hidden_state, vector_widths, within_unit
from edgerun.errors import ModelError
from edgerun.onnx_graph.constants import has_attention
from edgerun.prompts import PromptTable, read_table, softmax, unit_length

_CLIP_WIDTHS = (512, 640, 768, 1024)
_EMBEDDING_WIDTHS = (128, 192, 256, 384, *_CLIP_WIDTHS, 1152, 1280, 1536, 2048, 4096)
_IMAGENET_CLASSES = (1000, 1001)
# Networks known by their input's size and their vector's width.
_CELEBA_ATTRIBUTES, _FACE_MODEL_3DDFA = ((218, 178), 80), ((120, 120), 62)
_CLASSIFIED = Config(fit="crop", crop=0.875, resample="bicubic")
_CUTOUTS = Config(fit="stretch", resample="bicubic")  # faces, people
_CLIP = Config(fit="crop", crop=1.0, resample="bicubic")
_ALIGNED_FACE = (112, 112)


class Classifier(Decoder):
    task = "classify"
    preprocess_defaults = _CLASSIFIED
    likeliest_recipe = "imagenet"
    settings = ("sigmoid",)
    options = RANKING_OPTIONS

    def __init__(self, index: int, classes: int, *, gives_logits: bool) -> None:
        self._index, self.classes, self._gives_logits = index, classes, gives_logits

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        values = buffers[self._index].reshape(self.classes).astype(np.float32)
        finite(values.max(keepdims=True))  # a logit of minus infinity is a class that is ruled out
        if not self._gives_logits:
            scores = values.clip(0, 1)
        elif self.classes == 1:  # a sigmoid, which is the softmax against a logit of 0
            scores = softmax(np.append(values, np.float32(0)))[:1]
        else:
            scores = softmax(values)
        return _best(scores, options)


class Attributes(Decoder):
    """Scores that do not compete: each has a logit of its own, or a pair of them for no and yes."""

    task = "attributes"
    preprocess_defaults = _CUTOUTS
    likeliest_recipe = "imagenet"
    settings = ("sigmoid", "pairs")
    options = ("conf", "classes")
    default_options = Options(conf=0.5)  # a row says that the attribute is there

    def __init__(self, index: int, width: int, *, gives_logits: bool, in_pairs: bool) -> None:
        self._index, self._gives_logits, self._in_pairs = index, gives_logits, in_pairs
        self._width, self.classes = width, width // 2 if in_pairs else width

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        values = finite(buffers[self._index]).reshape(self._width).astype(np.float32)
        if self._in_pairs:
            values = values[1::2] - values[::2] if self._gives_logits else values[1::2]
        scores = logistic(values) if self._gives_logits else values.clip(0, 1)
        ids = np.argsort(-scores, kind="stable")
        ids = ids[scores[ids] >= options.conf]
        if options.classes is not None:
            ids = ids[np.isin(ids, options.classes)]
        return {"scores": scores[ids], "class_ids": ids}


class Encoder(Decoder):
    task = "embed"
    settings = ("prompts",)
    frame_columns = ("embedding",)

    def __init__(
        self, index: int, framing: Config, recipe: Recipe, table: PromptTable | None = None
    ) -> None:
        self._index, self._table = index, table
        self.preprocess_defaults, self.likeliest_recipe = framing, recipe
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
    widths = vector_widths(outputs)
    if config.prompts is not None:
        zero_shot = partial(_zero_shot, config.prompts, widths)
        yield Candidate(zero_shot, Evidence.SETTINGS, "an image encoder's", {"task": "embed"})
        return
    answers = [i for i, t in enumerate(outputs.source_tensors) if not is_hidden_state(t.shape)]
    is_one_vector = len(answers) == 1 and widths.get(answers[0], 1) > 1
    if not (widths if config.task else is_one_vector):
        return
    task, reason = config.task, ""
    if task is None:
        task, reason = _infer_task(outputs, answers[0], widths[answers[0]], config)

    def build(settings: Settings) -> Decoder:
        if task == "tensors" and settings.is_stored and reason:  # 0.2 took it for a classifier
            settings.require(reason, {"task": "classify"})
            return _decoder(outputs, "classify", widths, settings)
        if reason:
            (settings.inferred if task == "tensors" else settings.assumed)["task"] = reason
        return PlainTensors() if task == "tensors" else _decoder(outputs, task, widths, settings)

    description = {"embed": "an image encoder's", "tensors": "numbers"}.get(task, "a classifier's")
    yield Candidate(build, Evidence.SHAPES, description, {"task": task})


def _decoder(
    outputs: ModelOutputs, task: str, widths: dict[int, int], settings: Settings
) -> Decoder:
    index = _only(widths)
    if task == "classify":
        gives_logits = _gives_logits(outputs, index, settings)
        classifier = Classifier(index, widths[index], gives_logits=gives_logits)
        if widths[index] == 1000 and _is_channels_first_cnn(outputs):
            classifier.preprocess_defaults = CONVENTIONS["imagenet"]
        return classifier
    if task == "attributes":
        return _attributes(outputs, index, widths[index], settings)
    height, width = outputs.input_size
    if not height == width >= 224:
        return Encoder(
            index, _CUTOUTS, "signed" if (height, width) == _ALIGNED_FACE else "imagenet"
        )
    if widths[index] in _CLIP_WIDTHS:
        return Encoder(index, _CLIP, "clip")
    return Encoder(index, _CLASSIFIED, "imagenet")


def _is_channels_first_cnn(outputs: ModelOutputs) -> bool:
    """Transformers, and networks from TensorFlow, are often trained on -1..1."""
    spec = outputs.spec
    if spec.format != "onnx" or spec.inputs[0].channels_last:
        return False
    return not has_attention(spec.program)


def _attributes(outputs: ModelOutputs, index: int, width: int, settings: Settings) -> Attributes:
    config = settings.config
    in_pairs = config.get("pairs")
    if in_pairs is None:
        is_celeba = (outputs.input_size, width) == _CELEBA_ATTRIBUTES
        in_pairs = 2 * len(config.labels) == width if config.labels else is_celeba
        if in_pairs:
            settings.assumed["pairs"] = "no, then yes, for each attribute in turn; set `pairs`"
    if in_pairs and width % 2:
        raise ModelError(f"`pairs` is set, but the model gives {width} values, which is odd.")
    gives_logits = not (within_unit(outputs, index) if config.sigmoid is None else config.sigmoid)
    settings.inferred["scores"] = "a sigmoid is added" if gives_logits else "the model's own"
    return Attributes(index, width, gives_logits=gives_logits, in_pairs=in_pairs)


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
    return Encoder(_only(fitting), _CLIP, "clip", table)


def _infer_task(outputs: ModelOutputs, index: int, width: int, config: Config) -> tuple[str, str]:
    """The task, and the reason for it."""
    labels, network = config.labels, (outputs.input_size, width)
    if labels is not None and abs(len(labels) - width) <= 1:  # with or without a background
        other = 'for independent scores, set `task` to "attributes"'
        return "classify", f"classify, from {width} values and {len(labels)} labels; {other}"
    if network == _CELEBA_ATTRIBUTES and not _sums_to_one(outputs, index):
        return "attributes", 'attributes, as CelebA has 40 at this size; or set `task` "classify"'
    if network == _FACE_MODEL_3DDFA and labels is None and not within_unit(outputs, index):
        return "tensors", ""  # the parameters of a 3D face, which need that model's basis
    if width in _IMAGENET_CLASSES:
        return "classify", f"classify, from the {width} values that ImageNet has"
    if width in _EMBEDDING_WIDTHS and not _sums_to_one(outputs, index):
        return "embed", f'embed, as {width} is a usual width; or set `task` "classify"'
    if within_unit(outputs, index) and (outputs.is_bare or _sums_to_one(outputs, index)):
        return "classify", f"classify, from one vector of {width} probabilities"
    if labels is not None:  # a wrong number of them is refused later
        return "classify", "classify, as there are labels"
    tasks = '"classify", "attributes", "landmarks" or "embed"'
    return "tensors", f"{width} numbers may be a regression's, so for more set `task` to {tasks}"


def _gives_logits(outputs: ModelOutputs, index: int, settings: Settings) -> bool:
    if settings.config.sigmoid is not None:
        return not settings.config.sigmoid
    if _sums_to_one(outputs, index):
        settings.inferred["scores"] = "the model's own, which end in a softmax"
    elif not within_unit(outputs, index):
        settings.inferred["scores"] = "a softmax is added, as the output reaches outside 0..1"
        return True
    elif not outputs.is_bare:  # a short vector of logits may lie in 0..1 by chance
        settings.assumed["scores"] = "the model's own, as a trial gave 0..1; or set `sigmoid` false"
    else:
        settings.inferred["scores"] = "the model's own, as the output is quantized for 0..1"
    return False


def _sums_to_one(outputs: ModelOutputs, index: int) -> bool:
    if outputs.is_bare:
        return not outputs.tensors[index].is_quantized  # on a chip, only a softmax gives floats
    values = outputs.sample[index]
    return bool(values.min(initial=0) >= 0 and abs(values.sum() - 1) < 2e-3)


FAMILY = Family(match, tasks=("classify", "embed", "attributes"), settings={"pairs": bool})
