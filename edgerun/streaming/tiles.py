"""Small objects in a large frame: overlapping tiles, and their boxes merged."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from numbers import Real

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import BOX_TASKS
from edgerun.core.geometry import Region, region_rect
from edgerun.core.limits import MAX_TILES
from edgerun.core.options import Options
from edgerun.errors import InputError
from edgerun.results.result import Result

Corners = tuple[int, int, int, int]
OVERLAP = 0.2  # of a tile's side, by default
_EDGE = 0.01  # of a tile's side: a box that ends this near an inner edge may be cut off there
_MOSTLY = 0.6


def check_task(task: str | None) -> None:
    if task not in BOX_TASKS:
        raise InputError(f"Tiles need a model with boxes; this one's task is {task!r}.")


def lay_tiles(
    image_size: tuple[int, int],
    tile: int | tuple[int, int],
    overlap: float,
    region: Region | None = None,
) -> list[Corners]:
    """The whole frame or region, for objects larger than a tile, and then the tiles."""
    if region is not None:
        x1, y1, x2, y2 = region_rect(region, image_size).corners
        inside = lay_tiles((y2 - y1, x2 - x1), tile, overlap)
        return [
            (x1 + left, y1 + top, x1 + right, y1 + bottom) for left, top, right, bottom in inside
        ]
    if not (isinstance(overlap, Real) and 0 <= overlap <= 0.9):
        raise InputError(f"overlap is a share of a tile's side, from 0 to 0.9, not {overlap!r}.")
    sides = [min(side, whole) for side, whole in zip(_tile_size(tile), image_size, strict=True)]
    counts = [
        1 + math.ceil((whole - side) / (side * (1 - overlap)))
        for side, whole in zip(sides, image_size, strict=True)
    ]
    if math.prod(counts) > MAX_TILES:
        raise InputError(
            f"That makes {math.prod(counts):,} tiles; the limit is {MAX_TILES:,}. Use larger ones."
        )
    tops, lefts = (
        np.linspace(0, whole - side, count).round().astype(int).tolist()
        for side, whole, count in zip(sides, image_size, counts, strict=True)
    )
    tiles = [(left, top, left + sides[1], top + sides[0]) for top in tops for left in lefts]
    return list(dict.fromkeys([(0, 0, *image_size[::-1]), *tiles]))


def _tile_size(tile: int | tuple[int, int]) -> list[int]:
    with suppress(TypeError, ValueError):  # numpy's, for what is no array of numbers
        size = np.ravel(tile)
        if size.dtype.kind in "iu" and size.size in (1, 2) and size.min() >= 1:
            return [int(size[0]), int(size[-1])]
    raise InputError(
        f"Expected a tile's size in whole pixels, as a side or a height and width, got {tile!r}."
    )


def merge(
    results: Sequence[Result], tiles: Sequence[Corners], options: Options, weak_below: float = 0.0
) -> Result:
    """A whole box beats the pieces that tiles cut from it. Pieces with no whole are joined.

    Boxes that score under `weak_below` are there for a tracker, and change none of the others.
    """
    if not all(hasattr(result, "boxes") for result in results):  # a user's decoder may give none
        raise InputError("Tiles are merged by their boxes, and this model's decoder gave none.")
    merged = Result._joined(results)
    boxes, scores = merged.boxes, merged.scores
    origins = np.repeat(np.arange(len(results)), list(map(len, results)))
    is_cut = _is_cut(boxes, np.array(tiles)[origins], tiles[0])
    groups = np.zeros(len(merged)) if options.agnostic else merged.class_ids
    is_weak = scores < weak_below
    kept: list[int] = []
    ranks: dict[int, int] = {}  # a box's place in `kept`
    grid = _Grid(tiles)
    for index in np.lexsort((-scores, is_cut, is_weak)).tolist():
        # A tile's own boxes have been through its NMS, whatever kind that is.
        rivals = np.array([kept[rank] for rank in grid.near(boxes[index])], int)
        rivals = rivals[(groups[rivals] == groups[index]) & (origins[rivals] != origins[index])]
        sides, others = (
            _shared_sides(boxes[index], boxes[rivals]),
            np.diff(boxes[rivals].reshape(-1, 2, 2), axis=1)[:, 0],
        )
        own = boxes[index, 2:] - boxes[index, :2]
        shared = sides.prod(1)
        repeats = shared > options.iou * (own.prod() + others.prod(1) - shared)
        if is_cut[index]:
            lined_up = (sides > _MOSTLY * np.minimum(own, others)).any(1) & (shared > 0)
            if len(pieces := rivals[is_cut[rivals] & lined_up]):
                if is_weak[index] and not is_weak[pieces[0]]:
                    continue
                box = boxes[pieces[0]]
                box[:2], box[2:] = (
                    np.minimum(box, boxes[index])[:2],
                    np.maximum(box, boxes[index])[2:],
                )
                grid.add(box, ranks[pieces[0]])
                continue
            repeats |= shared > _MOSTLY * own.prod()
        if not repeats.any():
            ranks[index] = len(kept)
            grid.add(boxes[index], len(kept))
            kept.append(index)
    return merged[sorted(kept, key=lambda index: -scores[index])[: options.max_det]]


class _Grid:
    """Numbered boxes by the tile-sized cells that they touch, so that each meets only a few."""

    def __init__(self, tiles: Sequence[Corners]) -> None:
        left, top, right, bottom = tiles[-1]
        self._width, self._height = right - left, bottom - top
        self._cells: defaultdict[tuple[int, int], set[int]] = defaultdict(set)

    def add(self, box: Floats, number: int) -> None:
        for cell in self._touched(box):
            self._cells[cell].add(number)

    def near(self, box: Floats) -> list[int]:
        return sorted({number for cell in self._touched(box) for number in self._cells[cell]})

    def _touched(self, box: Floats) -> Iterator[tuple[int, int]]:
        left, top, right, bottom = map(int, box.tolist())
        columns = range(left // self._width, right // self._width + 1)
        return itertools.product(columns, range(top // self._height, bottom // self._height + 1))


def _is_cut(boxes: Floats, tiles: Array, whole: Corners) -> Array:
    margins = np.tile(tiles[:, 2:] - tiles[:, :2], 2) * _EDGE
    is_inner = tiles != whole
    cut: Array = np.any((np.abs(boxes - tiles) <= margins) & is_inner, 1)
    return cut


def _shared_sides(box: Floats, others: Floats) -> Floats:
    sides: Floats = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(
        0
    )
    return sides
