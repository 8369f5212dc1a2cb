"""An input buffer as rows of pixels: where a picture goes in it, and what surrounds that."""

from functools import lru_cache
from typing import TypeVar

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Rect
from edgerun.core.spec import TensorSpec
from edgerun.jit import compile_for
from edgerun.preprocess.kernels.pixels import surround

_Axis = TypeVar("_Axis")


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
