"""Whether a kernel gives the postprocess graph's answer, all the way from the device's bytes."""

from collections.abc import Iterator

import numpy as np

from edgerun.core.arrays import Array
from edgerun.decode.anchor_free import SideDistanceHead
from edgerun.decode.candidates import Head
from edgerun.decode.host_graph import HostGraph, random_codes

_PLANTED_A_LEVEL = 16


def reproduces(head: Head, tail: HostGraph) -> bool:
    for buffers in _trials(head, tail):
        ours, theirs = head.outputs(buffers), tail.run(buffers)
        if [output.shape for output in ours] != [output.shape for output in theirs]:
            return False
        same_first = _same_best_rows if head.top_k else _same
        if not (same_first(ours[0][0], theirs[0][0]) and all(map(_same, ours[1:], theirs[1:]))):
            return False
    return True


def _trials(head: Head, tail: HostGraph) -> Iterator[list[Array]]:
    """Every code in every place by chance, then only the extremes, where a clip would show."""
    random = np.random.default_rng(0)
    buffers = [random_codes(tensor, random) for tensor in tail.tensors]
    if isinstance(head, SideDistanceHead) and head.top_k:
        # Random scores tie at the top, where a top-k may take any. A few stand out instead.
        for level in head.levels:
            buffer = buffers[level.scores.index][level.scores.tensor.interior]
            scores, codes = buffer[..., level.first_score :], np.iinfo(buffer.dtype)
            places = tuple(random.integers(size, size=_PLANTED_A_LEVEL) for size in scores.shape)
            scores[...] = codes.min
            scores[places] = codes.max - 2 * random.permutation(_PLANTED_A_LEVEL)
        yield buffers
        return
    yield buffers
    ends = [np.array([np.iinfo(b.dtype).min, np.iinfo(b.dtype).max], b.dtype) for b in buffers]
    yield [np.where(buffer & 1, *pair) for buffer, pair in zip(buffers, ends, strict=True)]


def _close(ours: Array, theirs: Array) -> Array:
    close: Array = np.abs(ours - theirs) <= 9e-4 + 1e-6 * np.abs(theirs)
    return close


def _same(ours: Array, theirs: Array) -> bool:
    piece = 1 << 15  # whole tensors would need five temporaries of 8 MB, on a small board
    ours, theirs = ours.ravel(), theirs.ravel()
    starts = range(0, ours.size, piece)
    return all(_close(ours[at : at + piece], theirs[at : at + piece]).all() for at in starts)


def _same_best_rows(ours: Array, theirs: Array) -> bool:
    """The same scores, and the same rows wherever a score is no tie with those left out."""
    clear = theirs[theirs[:, 4] > theirs[-1, 4] * 1.01]
    found = [_close(ours, row).all(1).any() for row in clear]
    return len(clear) > 0 and all(found) and _same(ours[:, 4], theirs[:, 4])
