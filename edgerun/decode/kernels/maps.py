"""The best class of each pixel. Among equals it is the first."""

from edgerun.core.arrays import Array, Floats
from edgerun.decode.kernels.codes import first_largest
from edgerun.jit import kernel


@kernel
def best_of_pixels(scores: Array, ids: Array) -> None:
    """`scores` is (height, width, classes), and a pixel's classes lie side by side."""
    for y in range(ids.shape[0]):
        for x in range(ids.shape[1]):
            ids[y, x] = first_largest(scores[y, x])


@kernel
def keep_better(scores: Floats, class_id: int, best: Floats, ids: Array) -> None:
    """One more class for every pixel. Both are written either way, so that the loop vectorizes."""
    for index in range(ids.size):
        score, highest, leader = scores[index], best[index], ids[index]
        best[index] = score if score > highest else highest
        ids[index] = class_id if score > highest else leader
