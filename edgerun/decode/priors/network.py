"""How a family describes its outputs and its priors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgerun.core.arrays import Floats
from edgerun.core.config import Config, Role
from edgerun.core.options import Options
from edgerun.decode.grids import grid_at

Size = tuple[int, int]  # height and width
Anchors = Sequence[Sequence[float]]  # for each level: width, height, width, height...


@dataclass(frozen=True)
class BoxCoding:
    """What a row's box values mean, in units of its prior's size.

    Attributes:
        kind: "sides" are the distances to the left, top, right and bottom. "offsets" move the
            centre, and give the size. "corners" are x1 y1 x2 y2, measured like keypoints.
        bins: Each side is the softmax mean of so many logits.
        variances: The factors of the offsets, keypoints' too, and of the sizes.
    """

    kind: Literal["sides", "offsets", "corners"]
    bins: int = 1
    variances: tuple[float, float] = (1.0, 1.0)
    log_sizes: bool = True
    y_first: bool = False


@dataclass(frozen=True)
class PriorNetwork:
    """One architecture of a family.

    Attributes:
        family: Its value of the setting `head`.
        anchors: Those of each level. Only their number matters until `priors` is called.
        tensors: What each output of a level holds for one row: roles in order, and their widths.
        priors: Makes x, y, width and height of every row from the input's size, the strides and
            the anchors.
        scoring: "sigmoid" for independent classes; "softmax" for a background and one class;
            "root" for the square root of a class times objectness.
        first_class: Scores before it are the background's.
        decoded: An export may decode the boxes, to corners in this unit.
        takes_anchors: Whether a user may have trained it with other anchors.
    """

    family: str
    title: str
    strides: Sequence[int]
    anchors: Anchors
    tensors: Sequence[dict[Role, int]]
    priors: Callable[[Size, Sequence[int], Anchors], Floats]
    coding: BoxCoding
    preprocessing: Config
    scoring: Literal["sigmoid", "softmax", "root"] = "sigmoid"
    classes: int = 1
    first_class: int = 0
    decoded: Literal["fractions", "pixels"] | None = None
    takes_anchors: bool = False
    options: Options = Options()  # noqa: RUF009 - it is frozen

    @property
    def keypoints(self) -> tuple[int, int] | None:
        width = sum(fields.get("keypoints", 0) for fields in self.tensors)
        return (width // 2, 2) if width else None

    def __str__(self) -> str:
        points = f" and {self.keypoints[0]} keypoints" if self.keypoints else ""
        return f"{self.title}'s with {self.classes} class{'es' * (self.classes > 1)}{points}"


def square_anchors(*levels: Sequence[float]) -> Anchors:
    return [[side for side in sides for _ in "wh"] for sides in levels]


def stated_anchors(config: Config, usual: Anchors) -> Anchors:
    """The setting `anchors`, if it has whole pairs for as many levels."""
    stated = config.anchors or ()
    fits = len(stated) == len(usual) and all(level and len(level) % 2 == 0 for level in stated)
    return stated if fits else usual


def grid_priors(
    size: Size, strides: Sequence[int], anchors: Anchors, centre: float = 0.5, spread: bool = False
) -> Floats:
    """Priors at `centre` of each cell, where 0 is its corner.

    With `spread`, a grid divides the input evenly even where its stride does not.
    """
    levels = []
    for stride, sizes in zip(strides, anchors, strict=True):
        height, width = grid_at(stride, size)
        step_y, step_x = (size[0] / height, size[1] / width) if spread else (stride, stride)
        level = np.empty((height, width, len(sizes) // 2, 4), np.float32)
        level[..., 0] = (np.arange(width)[:, None] + centre) * step_x
        level[..., 1] = (np.arange(height)[:, None, None] + centre) * step_y
        level[..., 2:] = np.reshape(sizes, (-1, 2))
        levels.append(level.reshape(-1, 4))
    return np.concatenate(levels)
