"""The boxes that pass the score threshold, on their way from a head to NMS."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Task
from edgerun.core.options import Options
from edgerun.decode import kernels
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
BOX_TASKS = ("detect", "segment", "pose", "obb")

Suppression = Literal["needed", "not needed", "done by the runtime"]


class MaskGrid(NamedTuple):
    """An instance's logits, and where they lie in the input's pixels."""

    logits: Floats
    origin: tuple[float, float]
    step: tuple[float, float]


class Head(ABC):
    """One family's way from tensors to candidates."""

    family: str
    classes: int
    rows: int  # room for this many candidates is usually enough
    task: Task = "detect"
    suppression: Suppression = "needed"
    top_k: int | None = None  # the rows that an NMS-free head's source model keeps
    prototypes: FeatureMap | None = None
    keypoints: tuple[int, int] | None = None

    @abstractmethod
    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        """Fill `found` in the order of rows. Returns the count, even if not all had room."""

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        """The source model's outputs."""
        return list(buffers)

    def extras(self, buffers: Sequence[Array], rows: Array) -> Floats:
        """What follows the scores in these rows: mask coefficients, keypoints or an angle."""
        return np.empty((len(rows), 0), np.float32)

    def masks(
        self, buffers: Sequence[Array], kept: Array, input_size: tuple[int, int]
    ) -> list[MaskGrid]:
        """Coefficients times prototypes, inside each box and a margin for blending only."""
        plane = self.prototypes
        assert plane is not None
        grid, cells = np.array([plane.width, plane.height]), plane.cells(buffers)
        step = np.divide(input_size[::-1], grid)
        boxes = np.nan_to_num(corners_of(kept))
        starts = np.clip(np.floor(boxes[:, :2] / step) - 1, 0, grid).astype(int)
        sizes = np.clip(np.ceil(boxes[:, 2:] / step) + 1, starts, grid).astype(int) - starts
        # The prototypes' scale and zero point fold into the coefficients, so codes can be summed.
        weights = self.extras(buffers, kept["row"]) * plane.curve.scale[: plane.channels]
        biases = -(weights * plane.curve.zero_point[: plane.channels]).sum(1)
        ends = np.cumsum(sizes.prod(1))
        logits = np.empty(ends[-1] if len(ends) else 0, np.float32)
        windows = np.hstack([starts, sizes])
        kernels.masks.logits(
            cells, plane.width, np.ascontiguousarray(weights), biases, windows, logits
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
