"""Camera frames: each plane is shrunk first, and only the small picture changes colour space."""

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Rect
from edgerun.images import Frame
from edgerun.jit import compile_for
from edgerun.preprocess.kernels.pixels import yuv_to_bgrx
from edgerun.preprocess.resizing import resize

SCRATCH_BYTES = 7  # for each pixel: three planes, and the four bytes that they become


def to_bgrx(frame: Frame, window: Rect, height: int, width: int, scratch: Array) -> Array:
    """The window at this size, as a view of `scratch`."""
    size = height * width
    if scratch.size < size * SCRATCH_BYTES:
        scratch = np.empty(size * SCRATCH_BYTES, np.uint8)
    pixels, planes = scratch[: 4 * size], scratch[4 * size : 7 * size].reshape(3, height, width, 1)
    for (source, channel, subsampling), out in zip(_planes(frame), planes, strict=True):
        resize(source, window, ((channel, 0),), out, subsampling)
    yuv_to_bgrx(planes.reshape(3, size), pixels.view(np.uint32))
    return pixels.reshape(height, width, 4)


def compile_kernels() -> None:
    compile_for(yuv_to_bgrx, np.zeros((3, 2), np.uint8), np.zeros(2, np.uint32))


def _planes(frame: Frame) -> list[tuple[Array, int, tuple[int, int]]]:
    """For Y, U and V: the pixels that hold it, its channel there, and its subsampling."""
    data, (height, width) = frame.pixels, frame.size
    if frame.color == "yuyv":
        pairs = data.reshape(height, width // 2, 4)
        return [(data, 0, (1, 1)), (pairs, 1, (1, 2)), (pairs, 3, (1, 2))]
    luma, chroma = data[:height], data[height:]
    if frame.color == "nv12":
        pairs = chroma.reshape(height // 2, width // 2, 2)
        return [(luma, 0, (1, 1)), (pairs, 0, (2, 2)), (pairs, 1, (2, 2))]
    u, v = chroma.reshape(2, height // 2, width // 2, 1)
    return [(luma, 0, (1, 1)), (u, 0, (2, 2)), (v, 0, (2, 2))]
