"""YUV frames: each plane is shrunk first, and only the small picture changes colour space."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Rect
from edgerun.core.planes import Matrix, Orientation, Planes
from edgerun.images import Frame
from edgerun.jit import compile_for
from edgerun.preprocess.kernels.pixels import ONE, from_yuv
from edgerun.preprocess.resizing import Bytes, lanes_for, resize

SCRATCH_BYTES = 7  # for each pixel: three planes, and the four bytes that they become
_BGR: Bytes = ((0, 0), (1, 0), (2, 0))
_BGRX: Bytes = (*_BGR, (None, 0))

# The shares of red and of blue in luma.
_SHARES: dict[Matrix, tuple[float, float]] = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
    "smpte240m": (0.212, 0.087),
}
# OpenCV's own rounding of BT.601's limited range, so that an array gives cvtColor's very bytes.
_OPENCV = np.array([16, 1220542, 2116026, -409993, -852492, 1673527], np.int32)


def is_upright(frame: Frame | Planes) -> bool:
    return isinstance(frame, Frame) or frame.orientation == Orientation()


def to_bgrx(frame: Frame | Planes, window: Rect, height: int, width: int, scratch: Array) -> Array:
    """The window at this size, upright. It may be a view of `scratch`."""
    count, turn = height * width, Orientation() if isinstance(frame, Frame) else frame.orientation
    if scratch.size < count * SCRATCH_BYTES:
        scratch = np.empty(count * SCRATCH_BYTES, np.uint8)
    size = (width, height) if turn.transposes else (height, width)
    pixels = scratch[3 * count : 7 * count].reshape(*size, 4)
    convert(frame, turn.stored(window, frame.size), _BGRX, pixels, scratch)
    return turn.upright(pixels)


def to_bgr(planes: Planes) -> Array:
    """The whole picture, with the same bytes on every processor, which a replay relies on."""
    bgr = np.empty((*planes.stored_size, 3), np.uint8)
    factors = _factors(planes.matrix, planes.is_full_range)
    _from_yuv(planes.yuv, planes.subsampling, factors, _BGR, bgr)
    return planes.orientation.upright(bgr)


def convert(frame: Frame | Planes, window: Rect, wanted: Bytes, out: Array, scratch: Array) -> None:
    """Fill `out` from a window of the stored picture. `scratch` has three bytes for each pixel."""
    size = out.shape[:2]
    if isinstance(frame, Frame):
        sources, factors = _planes(frame), _OPENCV
    else:
        factors = _factors(frame.matrix, frame.is_full_range)
        if window == (0, 0, *size[::-1]):  # as when a 640-wide camera feeds a 640-wide network
            _from_yuv(frame.yuv, frame.subsampling, factors, wanted, out)
            return
        y, u, v = (plane[..., None] for plane in frame.yuv)
        sources = [(y, 0, (1, 1)), (u, 0, frame.subsampling), (v, 0, frame.subsampling)]
    planes = scratch[: 3 * size[0] * size[1]].reshape(3, *size)
    for (source, channel, subsampling), plane in zip(sources, planes, strict=True):
        resize(source, window, ((channel, 0),), plane[..., None], subsampling)
    _from_yuv(planes, (1, 1), factors, wanted, out)


def compile_kernels() -> None:
    plane = np.frombuffer(bytes(4), np.uint8).reshape(2, 2)  # read-only, as a decoder's may be
    work, out = np.zeros((4, 4), np.int32), np.zeros((4, 4, 4), np.uint8)[::2, ::2]
    compile_for(from_yuv, plane, plane, plane, (1, 1), _OPENCV, lanes_for(_BGR, 4, 4), work, out)


_Source = tuple[Array, int, tuple[int, int]]  # a plane's pixels, its channel there, its subsampling


def _from_yuv(
    yuv: Iterable[Array], subsampling: tuple[int, int], factors: Array, wanted: Bytes, out: Array
) -> None:
    (y, u, v), work = yuv, np.empty((4, out.shape[1] + out.shape[1] % 2), np.int32)
    from_yuv(y, u, v, subsampling, factors, lanes_for(wanted, 4, 4), work, out)


@cache
def _factors(matrix: Matrix, is_full_range: bool) -> Array:
    """In the order that `from_yuv` takes them."""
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
