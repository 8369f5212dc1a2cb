"""YUV frames: each plane is shrunk first, and only the small picture changes colour space."""

from functools import cache

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Rect
from edgerun.core.planes import Matrix, Planes
from edgerun.images import Frame
from edgerun.jit import compile_for
from edgerun.preprocess.kernels.pixels import ONE, yuv_to_bgrx
from edgerun.preprocess.resizing import resize

SCRATCH_BYTES = 7  # for each pixel: three planes, and the four bytes that they become
_BAND = 32  # rows that are converted while they stay in the cache

# The shares of red and of blue in luma.
_SHARES: dict[Matrix, tuple[float, float]] = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
    "smpte240m": (0.212, 0.087),
}
# OpenCV's own rounding of BT.601's limited range, so that an array gives cvtColor's very bytes.
_OPENCV = np.array([16, 1220542, 2116026, -409993, -852492, 1673527], np.int32)


def to_bgrx(frame: Frame | Planes, window: Rect, height: int, width: int, scratch: Array) -> Array:
    """The window at this size, upright. It may be a view of `scratch`."""
    if isinstance(frame, Frame):
        return _shrink(_planes(frame), _OPENCV, window, (height, width), scratch)
    y, u, v = (plane[..., None] for plane in frame.yuv)
    sources = [(y, 0, (1, 1)), (u, 0, frame.subsampling), (v, 0, frame.subsampling)]
    turn, factors = frame.orientation, _factors(frame.matrix, frame.is_full_range)
    size = (width, height) if turn.transposes else (height, width)
    return turn.upright(_shrink(sources, factors, turn.stored(window, frame.size), size, scratch))


def to_bgr(planes: Planes) -> Array:
    """The whole picture, with the same bytes on every processor, which a replay relies on."""
    import cv2

    (height, width), (down, across) = planes.stored_size, planes.subsampling
    (y, u, v), factors = planes.yuv, _factors(planes.matrix, planes.is_full_range)
    bgr, band = np.empty((height, width, 3), np.uint8), np.empty((_BAND, width, 4), np.uint8)
    if across == 2:  # each byte twice
        u, v = (np.multiply(plane, 0x101, dtype=np.uint16).view(np.uint8) for plane in (u, v))
    for top in range(0, height, _BAND):
        bgrx, first = band[: height - top], top // down
        words = bgrx.view(np.uint32).reshape(-1, width)
        yuv_to_bgrx(y[top:], u[first:], v[first:], down, factors, words)
        cv2.cvtColor(bgrx, cv2.COLOR_BGRA2BGR, bgr[top : top + _BAND])
    return planes.orientation.upright(bgr)


def compile_kernels() -> None:
    plane = np.frombuffer(bytes(4), np.uint8).reshape(2, 2)  # read-only, as a decoder's may be
    compile_for(yuv_to_bgrx, plane, plane, plane, 1, _OPENCV, np.zeros((2, 2), np.uint32))


_Source = tuple[Array, int, tuple[int, int]]  # a plane's pixels, its channel there, its subsampling


def _shrink(
    sources: list[_Source], factors: Array, window: Rect, size: tuple[int, int], scratch: Array
) -> Array:
    count = size[0] * size[1]
    if scratch.size < count * SCRATCH_BYTES:
        scratch = np.empty(count * SCRATCH_BYTES, np.uint8)
    pixels, planes = scratch[: 4 * count], scratch[4 * count : 7 * count].reshape(3, *size)
    for (source, channel, subsampling), out in zip(sources, planes, strict=True):
        resize(source, window, ((channel, 0),), out[..., None], subsampling)
    y, u, v = planes
    yuv_to_bgrx(y, u, v, 1, factors, pixels.view(np.uint32).reshape(size))
    return pixels.reshape(*size, 4)


@cache
def _factors(matrix: Matrix, is_full_range: bool) -> Array:
    """In the order that `yuv_to_bgrx` takes them."""
    red, blue = _SHARES[matrix]
    black, luma, chroma = (0, 1.0, 1.0) if is_full_range else (16, 255 / 219, 255 / 224)
    blue_u, red_v, green = 2 * (1 - blue) * chroma, 2 * (1 - red) * chroma, 1 - red - blue
    gains = luma, blue_u, -blue_u * blue / green, -red_v * red / green, red_v
    return np.array([black, *(round(gain * ONE) for gain in gains)], np.int32)


def _planes(frame: Frame) -> list[_Source]:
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
