"""What a model does with a frame's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Recipe
from edgerun.core.geometry import Geometry
from edgerun.core.options import Options
from edgerun.errors import DecoderError, InputError

Columns = dict[str, Any]
BOX_OPTIONS = ("conf", "iou", "max_det", "classes", "agnostic", "multi_label")
RANKING_OPTIONS = ("classes", "top_k")
NOT_A_NUMBER = (
    "The model's output holds NaN or infinity for this frame. Check its weights, its float16 "
    "export, and the settings `mean` and `std`."
)


class Decoder(ABC):
    """Device buffers or float tensors in, columns out. Called from several threads at once.

    Attributes:
        family: Shown as `model.info.head`.
        classes: How many labels it needs; 0 for none, or for a number that is not known.
        labels: Class names that it brings itself.
        reads_codes: It takes the device's padded, quantized buffers, not the source outputs.
        preprocess_defaults: How such networks take their pictures, where nothing says otherwise.
            With no `mean` and `std`, a float network is refused until its settings have them.
        likeliest_recipe: The value of `preprocess` that such a refusal suggests.
        settings: The decoding settings that it obeys. Any other that the user gives is refused.
        options: The same for the shared options.
        default_options: May be of a subclass of `Options`, whose further fields are its own.
        frame_columns: Its columns that describe the whole frame. All others have a row each.
    """

    task: str
    family: str | None = None
    classes = 0
    labels: tuple[str, ...] = ()
    reads_codes = False
    preprocess_defaults = Config()
    likeliest_recipe: Recipe = "unit"
    settings: Collection[str] = ()
    options: Collection[str] = ()
    default_options = Options()
    frame_columns: Collection[str] = ()

    @abstractmethod
    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        """A result's columns in the image's pixels. They share no memory with `buffers`."""

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        """The source model's outputs."""
        return list(buffers)

    def warm_up(self, blank: Sequence[Array]) -> None:  # noqa: B027 - most have no kernels
        """Compile the kernels that `decode` and `outputs` use, by running them on these buffers."""

    def task_of(self, columns: Columns) -> str:
        return self.task

    def check_options(self, wanted: Options) -> None:
        refuse_unused_options(wanted, self.default_options, self.options, self.task)


class PlainTensors(Decoder):
    """Any other network. It gives its outputs, and claims nothing about them."""

    task = "tensors"

    def decode(self, buffers: Sequence[Array], geometry: Geometry, options: Options) -> Columns:
        return {}


def refuse_unused_options(
    wanted: Options, defaults: Options, used: Collection[str], task: str
) -> None:
    for name in (*BOX_OPTIONS, *RANKING_OPTIONS):
        if name not in used and getattr(wanted, name) != getattr(defaults, name):
            raise InputError(
                f"The option {name} does not apply to this model, whose task is {task!r}. "
                "`edgerun inspect` shows what it was taken for."
            )


def finite(values: Array) -> Array:
    """`values`, unless any is NaN or infinite, which fails the frame."""
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise DecoderError(NOT_A_NUMBER)
    return values


def best_rows(scores: Floats, class_ids: Array, options: Options) -> Array:
    """The indices of the `top_k` highest scores among the wanted classes, best first."""
    rows = np.argsort(-scores, kind="stable")
    if options.classes is not None:
        rows = rows[np.isin(class_ids[rows], options.classes)]
    return rows[: options.top_k]
