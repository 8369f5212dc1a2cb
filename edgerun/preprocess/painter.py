"""Writes an image into a tensor's buffer: resized, ordered, normalized, quantized and padded."""

import itertools
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.buffers import BufferPool
from edgerun.core.geometry import Geometry, Rect
from edgerun.core.planes import Planes
from edgerun.core.spec import TensorSpec
from edgerun.images import Frame
from edgerun.jit import compile_for
from edgerun.jit.simd import LANES
from edgerun.preprocess import cameras, filters, resizing
from edgerun.preprocess.config import PreprocessConfig
from edgerun.preprocess.kernels.pixels import look_up, look_up_words, surround, to_planar_rows
from edgerun.preprocess.resizing import ANY_PIXELS, Bytes, resize, warp

_Axis = TypeVar("_Axis")
_Corner = tuple[int, int]  # x, y
_FILTERS: dict[str, Callable[[Array, Geometry], Array]] = {
    **{name: partial(filters.antialiased, resample=name) for name in filters.REACH},
    "area": filters.area,
    "warp": warp,
}
_AS_THEY_ARE: dict[int, Bytes] = {1: ((0, 0),), 3: ((0, 0), (1, 0), (2, 0))}


class Canvas:
    """The surround is written for every frame, since a runtime may change its inputs in place."""

    def __init__(self, tensor: TensorSpec, grey: Array) -> None:
        """`grey` has the letterbox's code for each channel, the padded ones too."""
        self._channels_last, self._bits = tensor.channels_last, grey.dtype
        frames, self._height, width, channels = as_nhwc(tensor, tensor.shape)
        frame, self._rows, self._columns, _ = as_nhwc(tensor, tensor.interior)
        self._frame = frame.start  # the others, of a fixed batch or of padding, stay blank
        rows = np.full((frames, 2, width, channels), tensor.fill.view(self._bits))
        rows[self._frame, 1, self._columns] = grey
        if tensor.planar_rows:
            planes = rows.swapaxes(2, 3)[:, None]
        else:
            planes = rows[:, None] if self._channels_last else rows.transpose(0, 3, 1, 2)
        self._planar_rows, lines = tensor.planar_rows, channels if tensor.planar_rows else 1
        count = frames * planes.shape[1]
        self._templates = planes.copy().view(np.uint8).reshape(count, 2, lines, -1)
        self._shape = (count, self._height, *self._templates.shape[2:])
        self._shows = np.repeat(np.arange(frames) == self._frame, planes.shape[1])
        self._pixel_bytes = self._templates.shape[3] // width
        self._place = lru_cache(maxsize=64)(self._plan)
        edges = self._plan(Rect(0, 0, 1, 1))[1]
        compile_for(surround, self._templates, self._shows, edges, self._templates)

    def prepare(self, buffer: Array, target: Rect) -> Array:
        """Write all around `target`, and return it as (height, width, channels) of plain bits."""
        index, edges = self._place(target)
        stored = buffer.swapaxes(2, 3) if self._planar_rows else buffer
        surround(self._templates, self._shows, edges, stored.view(np.uint8).reshape(self._shape))
        bits = buffer.view(self._bits)
        return (bits if self._channels_last else bits.transpose(0, 2, 3, 1))[index]

    def _plan(self, target: Rect) -> tuple[tuple[int, slice, slice], Array]:
        left, top = self._columns.start + target.left, self._rows.start + target.top
        shown = target._replace(left=left, top=top)
        across = left * self._pixel_bytes, shown.columns.stop * self._pixel_bytes
        edges = np.array([self._rows.start, top, shown.rows.stop, self._rows.stop, *across])
        return (self._frame, shown.rows, shown.columns), edges


def as_nhwc(tensor: TensorSpec, axes: tuple[_Axis, ...]) -> tuple[_Axis, ...]:
    return axes if tensor.channels_last else (axes[0], axes[2], axes[3], axes[1])


class Painter:
    """Every step after the resize is a function of one byte, so it is worked out once, as a table.

    The usual YOLO scale makes that table `pixel ^ 0x80`, and an input of plain pixels makes it
    `pixel`. The resize then writes the device's bytes itself.
    """

    def __init__(self, tensor: TensorSpec, preprocessing: PreprocessConfig) -> None:
        assert tensor.grid is not None
        self._preprocessing = preprocessing
        height, width, self._channels = tensor.grid
        # Codes are only copied, so their type does not matter.
        bits = np.dtype(f"u{tensor.dtype.itemsize}")
        self._real = as_nhwc(tensor, tensor.interior)[3]
        self._tables = np.full((as_nhwc(tensor, tensor.shape)[3], 256), tensor.fill.view(bits))
        self._tables[self._real] = tensor.quantize(
            preprocessing.normalization.table(self._channels)
        ).view(bits)
        self._canvas = Canvas(tensor, self._tables[:, preprocessing.fill])
        self._scratch = BufferPool(
            [((height * width * cameras.SCRATCH_BYTES,), np.dtype(np.uint8))]
        )
        kinds = itertools.product(("bgr", "rgb"), (1, 3, 4))
        self._orders = {kind: self._source_channels(*kind) for kind in kinds}
        has_byte_pixels = tensor.channels_last and bits.itemsize == 1 and len(self._tables) <= 4
        self._xors = self._as_xors() if has_byte_pixels else None
        self._words = self._as_words() if has_byte_pixels else None
        # The resize writes whole pixels, whereas a table's codes can go anywhere.
        self._splits_rows = bool(self._xors and tensor.planar_rows)
        self._compile()

    def paint(
        self, frame: Frame | Planes, geometry: Geometry, buffer: Array, corner: _Corner = (0, 0)
    ) -> None:
        """`corner` is where, in a YUV frame, the image that `geometry` describes begins."""
        out = self._canvas.prepare(buffer, geometry.target)
        if not self._splits_rows:
            self._fill(frame, geometry, corner, out)
            return
        scratch = self._scratch.borrow()
        pixels = scratch[0][: out.size].reshape(out.shape)
        self._fill(frame, geometry, corner, pixels)
        if out.shape[1] >= LANES:
            to_planar_rows(pixels, out)
        else:
            out[:] = pixels

    def _fill(self, frame: Frame | Planes, geometry: Geometry, corner: _Corner, out: Array) -> None:
        xors = (
            self._xors if self._channels == 3 and self._preprocessing.resample == "linear" else None
        )
        if xors and isinstance(frame, Frame) and frame.color in ("bgr", "rgb"):
            resize(frame.pixels, geometry.window, xors[frame.color, frame.pixels.shape[2]], out)
            return
        scratch = self._scratch.borrow()
        if xors and cameras.is_upright(frame):
            cameras.convert(frame, geometry.window.moved(*corner), xors["bgr", 4], out, scratch[0])
            return
        pixels, color = self._at_size(frame, geometry, corner, scratch[0])
        if self._channels == 1 and pixels.shape[2] > 1:
            pixels = _luminance(pixels, color)
        kind = color, pixels.shape[2]
        if self._xors:
            resize(pixels, Rect(0, 0, *geometry.target[2:]), self._xors[kind], out)
        elif self._words is not None:
            look_up_words(pixels, self._orders[kind], self._words, out.view(np.uint32)[..., 0])
        else:
            look_up(pixels, self._orders[kind], self._tables, out)

    def _at_size(
        self, frame: Frame | Planes, geometry: Geometry, corner: _Corner, scratch: Array
    ) -> tuple[Array, str]:
        """The window's pixels at the target's size, and their order."""
        window, (_, _, width, height) = geometry.window, geometry.target
        resize_window = _FILTERS.get(self._preprocessing.resample)
        if isinstance(frame, Planes) or frame.color not in ("bgr", "rgb"):
            if resize_window is None:
                return cameras.to_bgrx(frame, window.moved(*corner), height, width, scratch), "bgr"
            part = filters.reach(geometry)  # a filter reads every pixel, so all are converted
            pixels = cameras.to_bgrx(frame, part.moved(*corner), part.height, part.width, scratch)
            return resize_window(pixels, geometry.within(part)), "bgr"
        if resize_window:
            return resize_window(frame.pixels, geometry), frame.color
        if window[2:] == (width, height):
            return frame.pixels[window.rows, window.columns], frame.color
        wanted = _AS_THEY_ARE[min(frame.pixels.shape[2], 3)]
        small = scratch[: height * width * len(wanted)].reshape(height, width, -1)
        resize(frame.pixels, window, wanted, small)
        return small, frame.color

    def _source_channels(self, color: str, count: int) -> Array:
        """For each of the buffer's channels, the image's channel that decides it."""
        order = np.zeros(len(self._tables), np.uint8)
        if count > 1 and self._channels == 3:
            order[self._real] = (0, 1, 2) if color == self._preprocessing.channels else (2, 1, 0)
        return order

    def _as_xors(self) -> dict[tuple[str, int], Bytes] | None:
        flips, real = self._tables[:, 0], range(len(self._tables))[self._real]
        if (self._tables[self._real] != np.arange(256) ^ flips[self._real, None]).any():
            return None
        return {
            kind: tuple(
                (int(order[i]) if i in real else None, int(flip)) for i, flip in enumerate(flips)
            )
            for kind, order in self._orders.items()
        }

    def _as_words(self) -> Array | None:
        if len(self._tables) != 4 or self._real.stop == 4:
            return None
        words = self._tables.astype(np.uint32) << np.array([[0], [8], [16], [24]], np.uint32)
        words[0] |= words[3]  # the fourth byte is padding, so the same for every pixel
        return words

    def _compile(self) -> None:
        resizing.compile_kernels()
        cameras.compile_kernels()
        if self._preprocessing.resample in filters.REACH:
            filters.compile_antialiased()
        order, out = self._orders["bgr", 3], np.zeros((4, 4, 4), self._tables.dtype)[::2, ::2]
        if self._splits_rows:
            compile_for(to_planar_rows, out.copy(), out)
        if self._xors:
            return
        if self._words is None:
            compile_for(look_up, ANY_PIXELS, order, self._tables, out)
        else:
            compile_for(look_up_words, ANY_PIXELS, order, self._words, out.view(np.uint32)[..., 0])


def _luminance(pixels: Array, color: str) -> Array:
    import cv2

    grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY if color == "bgr" else cv2.COLOR_RGB2GRAY)
    return grey[..., None]
