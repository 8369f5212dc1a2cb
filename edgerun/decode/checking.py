"""Whether a kernel gives the postprocess graph's answer, all the way from the device's bytes."""

from collections.abc import Iterable
from functools import partial
from itertools import islice

import numpy as np

from edgerun.core.arrays import Array
from edgerun.decode.detector import build_detector
from edgerun.decode.family import Candidate, Evidence
from edgerun.decode.head import Head
from edgerun.decode.outputs import ModelOutputs, random_codes

_MAX_GUESSES = 1000


def check_against_graph(guesses: Iterable[Head], outputs: ModelOutputs) -> list[Candidate]:
    """A candidate for the first of `guesses` that reproduces the graph, if any does."""
    for head in islice(guesses, _MAX_GUESSES):
        if _reproduces(head, outputs):
            build = partial(build_detector, head, "learned from the graph and checked against it")
            choice = {"task": head.task, "head": head.family}
            return [Candidate(build, Evidence.GRAPH, str(head), choice)]
    return []


def _reproduces(head: Head, outputs: ModelOutputs) -> bool:
    random = np.random.default_rng(0)
    noise = [random_codes(tensor, random) for tensor in outputs.tensors]
    for buffers in head.trials(noise, random):
        ours, theirs = head.outputs(buffers), outputs.run(buffers)
        if [output.shape for output in ours] != [output.shape for output in theirs]:
            return False
        same_first = _same_best_rows if head.top_k else _same
        if not (same_first(ours[0][0], theirs[0][0]) and all(map(_same, ours[1:], theirs[1:]))):
            return False
    return True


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
