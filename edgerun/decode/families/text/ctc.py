"""Readers of one line: a character or a blank for each step from left to right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import Config, Settings
from edgerun.core.geometry import Geometry
from edgerun.core.options import Options
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.decoder import Columns, finite
from edgerun.decode.family import Candidate, Evidence
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.source_outputs import SourceDecoder, gives_logits, has_fixed_size
from edgerun.errors import ModelError

_BLANK_NAMES = ("", "-", "_", "blank", "<blank>", "[blank]", "[ctcblank]")
_DIGITS = tuple("0123456789")
_LARGE_ALPHABET = 3000  # as Chinese has, and wider than any network's features
_PADDLE_HEIGHT, _LPRNET_SIZE = 48, (24, 94)


@dataclass(frozen=True)
class StepLayout:
    """The output's axes. A reader that keeps several `rows` leaves their mean to the host."""

    rows: int
    steps: int
    classes: int
    classes_first: bool

    def view(self, values: Array) -> Array:
        """(rows, steps, classes)."""
        if self.classes_first:
            return values.reshape(self.classes, self.rows, self.steps).transpose(1, 2, 0)
        return values.reshape(self.rows, self.steps, self.classes)


class TextReader(SourceDecoder):
    task, family = "text", "ctc"
    classes, labels = 1, ("text",)
    likeliest_recipe = "signed"
    settings = ("blank", "sigmoid")

    def __init__(self, outputs: ModelOutputs, layout: StepLayout, settings: Settings) -> None:
        super().__init__(outputs)
        self._layout = layout
        self._gives_logits = gives_logits(outputs, 0, settings.config.sigmoid)
        _check_count(layout, settings)
        is_first = _blank_is_first(outputs, layout, settings)
        self._blank = 0 if is_first else layout.classes - 1
        self._characters = _characters(layout.classes, self._blank, settings)
        self.preprocess_defaults = usual = CONVENTIONS["paddleocr" if is_first else "lprnet"]
        size = outputs.input_size
        if not (size[0] == _PADDLE_HEIGHT if is_first else size == _LPRNET_SIZE):  # another reader
            self.preprocess_defaults = msgspec.structs.replace(usual, mean=None, std=None)
        settings.inferred["head"] = f"CTC over {layout.steps} steps of {layout.classes} classes"

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        rows = self._layout.view(self.reader.stored(buffers, 0))
        steps = rows[0] if len(rows) == 1 else rows.mean(0, dtype=np.float32)
        best = steps.argmax(1)  # which takes a NaN for the highest
        finite(steps[np.arange(len(best)), best])
        kept = np.flatnonzero((best != self._blank) & (np.diff(best, prepend=-1) != 0))
        values = self.reader.real(steps[kept], 0)
        scores = values.max(1)
        if self._gives_logits:
            scores = 1 / np.exp(values - scores[:, None]).sum(1)
        return {
            "scores": np.array([min(scores.mean(), 1) if len(kept) else 0], np.float32),
            "class_ids": np.zeros(1, np.int64),
            "texts": np.array(["".join(self._characters[i] for i in best[kept].tolist())], object),
        }


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if config.task not in (None, "text") or config.head not in (None, "ctc"):
        return
    layouts, (height, width) = list(_layouts(outputs)), outputs.input_size
    is_asked = bool(config.task or config.head)
    if not is_asked:  # a line is wide, and a step covers a few of its pixels
        layouts = [
            each for each in layouts if width >= 2 * height and 2 <= width / each.steps <= 17
        ]
        # A semantic map has a class for each label too, and the picture's proportions.
        layouts = [each for each in layouts if each.rows == 1]
    if listed := [each for each in layouts if _fits(config.labels, each.classes)]:
        layout, evidence = listed[0], Evidence.CLASS_COUNT
    elif is_asked and layouts:
        layout = min(layouts, key=lambda each: not 2 <= width / each.steps <= 17)
        evidence = Evidence.SHAPES
    elif layouts and not config.labels and layouts[0].classes >= _LARGE_ALPHABET:
        layout, evidence = layouts[0], Evidence.SHAPES
    else:
        return
    if not has_fixed_size(outputs, 0):
        return
    description = f"a line of text in {layout.classes} classes"
    build = partial(TextReader, outputs, layout)
    yield Candidate(build, evidence, description, {"task": "text", "head": "ctc"})


def _layouts(outputs: ModelOutputs) -> Iterator[StepLayout]:
    if len(outputs.source_tensors) != 1 or outputs.source_tensors[0].dtype.kind != "f":
        return
    sizes = [size for size in outputs.source_tensors[0].shape if size > 1]
    if len(sizes) == 2:
        yield StepLayout(1, sizes[0], sizes[1], classes_first=False)
        yield StepLayout(1, sizes[1], sizes[0], classes_first=True)
    elif len(sizes) == 3:
        both = (
            StepLayout(sizes[0], sizes[1], sizes[2], classes_first=False),
            StepLayout(sizes[1], sizes[2], sizes[0], classes_first=True),
        )
        yield from (each for each in both if each.rows < each.steps)


def _fits(labels: Sequence[str] | None, classes: int) -> bool:
    """A list may leave out the blank, and PaddleOCR's leave out the space as well."""
    return labels is not None and 0 <= classes - len(labels) <= 2


def _lacks_space(labels: Sequence[str], classes: int) -> bool:
    names_blank = bool(labels) and len(labels[0]) > 1 and labels[0].lower() in _BLANK_NAMES
    return bool(labels) and len(labels) - names_blank == classes - 2


def _check_count(layout: StepLayout, settings: Settings) -> None:
    labels, classes = settings.config.labels, layout.classes
    if labels is not None and not _fits(labels, classes):
        raise ModelError(
            f"{settings.origins['labels']} gives {len(labels)} characters, but the model has "
            f"{classes} classes, of which one is the blank and one may be the space. Pass labels= "
            "with the list that it was trained with, one character on each line."
        )


def _blank_is_first(outputs: ModelOutputs, layout: StepLayout, settings: Settings) -> bool:
    if stated := settings.config.get("blank"):
        return bool(stated == "first")
    labels, is_first, reason = settings.config.labels or (), None, ""
    if len(labels) == layout.classes:
        first, last = (labels[end].lower() in _BLANK_NAMES for end in (0, -1))
        is_first, reason = first if first != last else None, "as the character list names it"
    elif _lacks_space(labels, layout.classes):
        is_first, reason = True, "and the space last, as PaddleOCR's lists leave it out"
    if is_first is None and outputs.spec.runs_in_float:
        wins = np.bincount(layout.view(outputs.sample[0]).mean(0).argmax(1), None, layout.classes)
        if max(wins[0], wins[-1]) > layout.steps / 2:
            is_first, reason = bool(wins[0] > wins[-1]), "as it wins most steps of a trial on noise"
    if is_first is not None:
        settings.inferred["blank"] = f"{'first' if is_first else 'last'}, {reason}"
        return is_first
    is_first = not layout.classes_first and layout.rows == 1
    ends = ("first", "last") if is_first else ("last", "first")
    settings.require("Nothing says which class is the blank", *({"blank": end} for end in ends))
    return is_first


def _characters(classes: int, blank: int, settings: Settings) -> list[str]:
    """What each class spells."""
    labels = settings.config.labels
    if labels is None and classes == len(_DIGITS) + 1:
        labels = _DIGITS
        settings.assumed["labels"] = "the digits, as there are ten characters; pass labels="
    if labels is None:
        text = "class numbers such as <12>, as no file lists the characters; pass labels="
        settings.assume("labels", text, warn=True)
        return [f"<{class_id}>" for class_id in range(classes)]
    characters = [*labels, " "] if _lacks_space(labels, classes) else list(labels)
    if len(characters) < classes:
        characters.insert(blank, "")
    return characters
