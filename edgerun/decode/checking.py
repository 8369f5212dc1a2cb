"""Whether a kernel gives the postprocess graph's answer, all the way from the device's bytes."""

from collections.abc import Iterable
from functools import partial
from itertools import islice

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.options import Options
from edgerun.decode.detector import build_detector
from edgerun.decode.family import Candidate, Evidence
from edgerun.decode.head import CANDIDATE, Head, corners_of
from edgerun.decode.outputs import ModelOutputs, random_codes

_MAX_GUESSES = 1000
_FAINT_SCORE = 1e-6  # far below it, one way of computing a sigmoid gives 0 and another does not


def check_against_graph(guesses: Iterable[Head], outputs: ModelOutputs) -> list[Candidate]:
    """A candidate for the first of `guesses` that reproduces the graph, if any does."""
    for head in islice(guesses, _MAX_GUESSES):
        if _reproduces(head, outputs):
            build = partial(build_detector, head, "learned from the graph and checked against it")
            choice = {"task": head.task, "head": head.family}
            return [Candidate(build, Evidence.GRAPH, str(head), choice)]
    return []


def on_the_codes(head: Head, guesses: Iterable[Head], outputs: ModelOutputs) -> Head:
    """For a graph that only rearranges raw heads, which `head` reads after it.

    The first of `guesses` that finds the same in the device's bytes, or else `head` itself.
    """
    if not outputs.may_replace_graph:
        return head
    random = np.random.default_rng(0)
    noise = [random_codes(tensor, random) for tensor in outputs.tensors]
    theirs = _everything_found(head, outputs.run(noise))
    for guess in islice(guesses, _MAX_GUESSES):
        ours = _everything_found(guess, noise)
        if ours.size and ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-4, 1e-3):
            return guess
    return head


def _everything_found(head: Head, buffers: list[Array]) -> Array:
    found = np.empty(head.rows, CANDIDATE)
    found = found[: head.find(buffers, Options(conf=_FAINT_SCORE), found)]
    extras = head.extras(buffers, found["row"])
    return np.column_stack([corners_of(found), found["score"], found["class_id"], extras])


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
