"""Instance masks from prototypes."""

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.jit import summing_kernel


@summing_kernel
def logits(
    cells: Array, width: int, weights: Floats, biases: Floats, windows: Array, out: Floats
) -> None:
    """For each instance's window (left, top, width, height) in turn, row by row."""
    at = 0
    for instance in range(windows.shape[0]):
        left, top = windows[instance, 0], windows[instance, 1]
        own = weights[instance]
        for y in range(top, top + windows[instance, 3]):
            for x in range(left, left + windows[instance, 2]):
                codes, total = cells[y * width + x], np.float32(0)
                for channel in range(own.size):
                    total += own[channel] * np.float32(codes[channel])
                out[at] = total + biases[instance]
                at += 1
