"""What a detector's head gives to NMS: the boxes that pass the score threshold."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import BoxFormat, Recipe
from edgerun.core.options import Options
from edgerun.decode import kernels
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.feature_map import FeatureMap

CORNERS = ("x1", "y1", "x2", "y2")  # in input pixels; of an oriented box, before it is turned
CANDIDATE = np.dtype(
    [
        *[(corner, np.float32) for corner in CORNERS],
        ("score", np.float32),
        ("class_id", np.int32),
        ("row", np.int32),  # of the source model's output
    ],
    align=True,
)

Suppression = Literal["needed", "not needed", "done by the runtime"]


class MaskGrid(NamedTuple):
    """An instance's logits, and where they lie in the input's pixels."""

    logits: Floats
    origin: tuple[float, float]
    step: tuple[float, float]


class Head(ABC):
    """The part of a detector that is a family's own. `Detector` does the rest.

    `family`, `classes`, `task` and the last five attributes mean what they do in `Decoder`.
    """

    family: str
    classes: int
    rows: int  # room for this many candidates is usually enough
    task = "detect"
    suppression: Suppression = "needed"
    top_k: int | None = None  # the rows that an NMS-free head's source model keeps
    prototypes: FeatureMap | None = None
    keypoints: tuple[int, int] | None = None  # how many a row has, and the values of each
    reads_codes = True
    preprocess_defaults = CONVENTIONS["yolo"]
    likeliest_recipe: Recipe = "unit"
    settings: Collection[str] = ()
    default_options = Options()

    def __str__(self) -> str:
        return f"{self.classes} classes"

    @abstractmethod
    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        """Fill `found` in the order of rows. Returns the count, even if not all had room."""

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        """The source model's outputs."""
        return list(buffers)

    def extras(self, buffers: Sequence[Array], rows: Array) -> Floats:
        """What follows the scores in these rows: mask coefficients, keypoints or an angle."""
        return np.empty((len(rows), 0), np.float32)

    def data(self, buffers: Sequence[Array], rows: Array) -> dict[str, Any]:
        """Further columns for these rows, which become `result.data`."""
        return {}

    def trials(self, noise: list[Array], random: np.random.Generator) -> Iterator[list[Array]]:
        """Device buffers on which `outputs` has to agree with a postprocess graph."""
        yield noise
        # Only the lowest and the highest code, which shows any clipping in the graph.
        ends = [np.array([np.iinfo(b.dtype).min, np.iinfo(b.dtype).max], b.dtype) for b in noise]
        yield [np.where(buffer & 1, *pair) for buffer, pair in zip(noise, ends, strict=True)]

    def masks(
        self, buffers: Sequence[Array], kept: Array, input_size: tuple[int, int]
    ) -> list[MaskGrid]:
        """Coefficients times prototypes, inside each box and a margin for blending only."""
        if not len(kept):
            return []
        features = self.prototypes
        assert features is not None
        grid, cells = np.array([features.width, features.height]), features.cells(buffers)
        step = np.divide(input_size[::-1], grid)
        boxes = np.nan_to_num(corners_of(kept))
        starts = np.clip(np.floor(boxes[:, :2] / step) - 1, 0, grid).astype(int)
        sizes = np.clip(np.ceil(boxes[:, 2:] / step) + 1, starts, grid).astype(int) - starts
        # The prototypes' scale and zero point fold into the coefficients, so codes can be summed.
        weights = self.extras(buffers, kept["row"]) * features.curve.scale[: features.channels]
        biases = -(weights * features.curve.zero_point[: features.channels]).sum(1)
        ends = np.cumsum(sizes.prod(1))
        logits = np.empty(ends[-1], np.float32)
        windows = np.hstack([starts, sizes])
        kernels.masks.logits(
            cells, features.width, np.ascontiguousarray(weights), biases, windows, logits
        )
        steps = tuple(step.tolist())
        return [
            MaskGrid(
                logits[end - width * height : end].reshape(height, width), tuple(origin), steps
            )
            for end, (width, height), origin in zip(
                ends.tolist(), sizes.tolist(), (starts * step).tolist(), strict=True
            )
        ]


@lru_cache(maxsize=64)
def class_mask(classes: int, wanted: tuple[int, ...] | None) -> Array:
    return np.ones(classes, bool) if wanted is None else np.isin(np.arange(classes), wanted)


def corners_of(found: Array) -> Floats:
    """A writable (N, 4) view of the candidates' boxes."""
    return found.view(np.float32).reshape(-1, CANDIDATE.itemsize // 4)[:, :4]


def centres_and_sizes(corners: Floats) -> Floats:
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def as_corners(boxes: Floats, box_format: BoxFormat) -> Floats:
    """x1 y1 x2 y2."""
    if box_format == "xywh":
        return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    return boxes if box_format == "xyxy" else boxes[:, [1, 0, 3, 2]]
