"""From a head's codes to the rows, classes and scores that pass. Most cells cost one compare."""

from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.decode.feature_map import Curve
from edgerun.decode.kernels.codes import ONE, affine, first_largest, real, squash
from edgerun.jit import inline, kernel
from edgerun.jit.simd import (
    LANES,
    any_lane,
    at_least,
    either,
    first_lane,
    load,
    maximum,
    prefetch,
    spread,
)

_CACHE_LINE = 64
_BLOCK = 16  # cells


@kernel
def by_objectness(
    cells: Array,
    curve: Curve,
    gates: Array,
    first: int,
    scores: tuple[Array, Curve, int],
    passing: Array,
    fields: int,
    first_row: int,
    conf: float,
    multi_label: bool,
    wanted: Array,
    found: Array,
    count: int,
) -> int:
    """Objectness is channel `first`, and `scores` has the classes' cells, curve and first channel.

    Each anchor has such a block, `fields` channels apart. `passing` is `FeatureMap.scratch`.
    """
    score_cells, score_curve, first_score = scores
    _list_passing(cells, gates, first, fields, passing)
    for anchor in range(passing.shape[0]):
        for index in range(passing[anchor, 0]):
            cell: Any = np.intp(passing[anchor, 1 + index])  # one type, so helpers compile once
            weight = real(cells, cell, anchor * fields + first, curve)
            if weight > np.float32(conf):
                row = first_row + anchor * cells.shape[0] + cell
                at = score_cells, cell, anchor * fields + first_score, score_curve
                count = _add_classes(at, weight, row, conf, multi_label, wanted, found, count)
    return count


@inline
def _list_passing(cells: Array, gates: Array, first: int, fields: int, passing: Array) -> None:
    """For each anchor, the number of cells whose objectness reaches its gate, then those cells.

    Memory is read once, block by block. A whole pass for each anchor took twice as long.
    """
    for anchor in range(passing.shape[0]):  # a slice's assignment takes far longer to compile
        passing[anchor, 0] = 0
    for start in range(0, cells.shape[0], _BLOCK):
        for anchor in range(passing.shape[0]):
            channel = anchor * fields + first
            gate, count = gates[channel], passing[anchor, 0]
            for cell in range(start, min(start + _BLOCK, cells.shape[0])):
                at = cell * cells.strides[0] + channel * cells.itemsize
                prefetch(cells, at + 4 * _BLOCK * cells.strides[0])
                if cells[np.uintp(cell), np.uintp(channel)] >= gate:
                    prefetch(cells, at + _CACHE_LINE)  # the rest of its classes
                    count += 1
                    passing[anchor, count] = cell
            passing[anchor, 0] = count


@kernel
def by_class(
    cells: Array,
    curve: Curve,
    gates: Array,
    first: int,
    first_row: int,
    conf: float,
    multi_label: bool,
    wanted: Array,
    found: Array,
    count: int,
) -> int:
    """Each cell has its class scores from channel `first` on, and no objectness."""
    limits = gates[first : first + wanted.size]
    for cell in range(cells.shape[0]):
        if _any_passes(cells[cell, first : first + wanted.size], limits):
            at, row = (cells, cell, first, curve), first_row + cell
            count = _add_classes(at, ONE, row, conf, multi_label, wanted, found, count)
    return count


@kernel
def by_anchor(
    cells: Array,
    curve: Curve,
    gates: Array,
    first: int,
    fields: int,
    anchors: int,
    first_row: int,
    conf: float,
    multi_label: bool,
    wanted: Array,
    found: Array,
    count: int,
) -> int:
    """As `by_class`, for cells with several anchors, `fields` channels apart and a row each."""
    lowest = gates[first]
    for channel in range(anchors * fields):
        lowest = min(lowest, gates[channel])
    is_all_scores = cells.shape[1] == anchors * wanted.size
    is_padded = anchors * fields < LANES <= cells.shape[1]
    for start in range(0, cells.shape[0], LANES):
        stop = min(start + LANES, cells.shape[0])
        if stop - start == LANES:
            if is_all_scores and not _block_reaches(cells, start, lowest):
                continue
            if is_padded and not _padded_block_reaches(cells, start, anchors * fields, lowest):
                continue
        for cell in range(start, stop):
            for anchor in range(anchors):
                channel = anchor * fields + first
                if wanted.size == 1:
                    passes = cells[np.uintp(cell), np.uintp(channel)] >= lowest
                else:
                    end = channel + wanted.size
                    passes = _any_passes(cells[cell, channel:end], gates[channel:end])
                if passes:
                    at, row = (cells, cell, channel, curve), first_row + cell * anchors + anchor
                    count = _add_classes(at, ONE, row, conf, multi_label, wanted, found, count)
    return count


@inline
def _block_reaches(cells: Array, start: int, gate: Any) -> bool:
    """Whether any code of `LANES` cells does. With one class, a vector spans several cells."""
    offset, step = start * cells.strides[0], LANES * cells.itemsize
    tops = load(cells, offset)
    for index in range(1, cells.shape[1]):
        tops = maximum(tops, load(cells, offset + index * step))
    return bool(any_lane(at_least(tops, spread(gate))))


@inline
def _padded_block_reaches(cells: Array, start: int, channels: int, gate: Any) -> bool:
    """The same for a few channels before padding, where a vector holds the start of one cell."""
    step = cells.strides[0]
    tops = load(cells, start * step)
    for index in range(1, LANES):
        tops = maximum(tops, load(cells, (start + index) * step))
    lanes = at_least(tops, spread(gate))
    return bool(any_lane(lanes)) and first_lane(lanes) < channels


@kernel
def by_softmax(
    cells: Array, curve: Curve, anchors: int, first_row: int, conf: float, found: Array, count: int
) -> int:
    """Each anchor has a logit for the background, then one for the only class.

    Their softmax is the sigmoid of their difference, so the difference of two codes decides.
    """
    clamped = min(max(conf, 1e-300), 1 - 1e-7)
    margin = np.log(clamped / (1 - clamped)) - 1e-6 / (1 - clamped)  # float32's rounding
    gate = np.float32(-np.inf if curve.per_channel else margin / curve.scale[0] - 0.05)
    for cell in range(cells.shape[0]):
        for anchor in range(anchors):
            at, first = np.uintp(cell), 2 * anchor
            background, face = cells[at, np.uintp(first)], cells[at, np.uintp(first + 1)]
            if np.float32(face) - np.float32(background) >= gate:
                logit = affine(cells, cell, first + 1, curve) - affine(cells, cell, first, curve)
                score, row = squash(logit), first_row + cell * anchors + anchor
                if score > np.float32(conf):
                    count = _add(score, 0, row, found, count)
    return count


@inline
def _any_passes(span: Array, gates: Array) -> bool:
    if span.size < LANES:
        passes = False
        for index in range(span.size):
            passes |= span[index] >= gates[index]
        return passes
    last = (span.size - LANES) * span.itemsize  # this vector may overlap the others
    lanes = at_least(load(span, last), load(gates, last))
    for offset in range(0, last, LANES * span.itemsize):
        lanes = either(lanes, at_least(load(span, offset), load(gates, offset)))
    return bool(any_lane(lanes))


@inline
def _add_classes(
    at: tuple[Array, int, int, Curve],
    weight: np.float32,
    row: int,
    conf: float,
    multi_label: bool,
    wanted: Array,
    found: Array,
    count: int,
) -> int:
    cells, cell, first, curve = at
    start, stop = 0, wanted.size
    if not multi_label:
        start = _best_class(cells, cell, first, curve, wanted.size)
        stop = start + 1
    for class_id in range(start, stop):
        score = weight * real(cells, cell, first + class_id, curve)
        if score > np.float32(conf) and wanted[class_id]:
            count = _add(score, class_id, row, found, count)
    return count


@inline
def _add(score: np.float32, class_id: int, row: int, found: Array, count: int) -> int:
    if count < found.size:
        found[count]["score"] = score
        found[count]["class_id"] = class_id
        found[count]["row"] = row
    return count + 1


@inline
def _best_class(cells: Array, cell: int, first: int, curve: Curve, classes: int) -> int:
    """The first of the largest. With one scale for all, the codes alone decide."""
    if curve.per_channel:
        best, highest = 0, affine(cells, cell, first, curve)
        for class_id in range(1, classes):
            value = affine(cells, cell, first + class_id, curve)
            if value > highest:
                best, highest = class_id, value
        return best
    return first_largest(cells[cell, first : first + classes])
