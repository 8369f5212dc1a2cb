"""A stream's buffer in the chip's own layout, and the way between it and a channels-last tensor."""

import math
import mmap
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from edgerun.core.arrays import Array, Shape
from edgerun.core.spec import TensorSpec
from edgerun.jit import compile_for, kernel
from edgerun.jit.simd import LANES, load, store, transpose

# HailoRT's numbers for the orders. NHWC, FCR, NHW and NC all have the channels last.
NHCW, F8CR = 2, 4
ORDERS = (1, NHCW, 3, F8CR, 5, 6)
_GROUP = 8  # F8CR has, in each row, a line of cells for each eight channels


class StreamBuffer:
    """Page-aligned memory for one frame of a stream, whose padding starts as zeros.

    `stored` is the height, width and channels with that padding.
    """

    def __init__(self, tensor: TensorSpec, order: int, stored: Shape, size: int) -> None:
        # Shared, since after a fork a private page would move and leave the chip the old one.
        # The slack is for `_to_channels_last`.
        memory = mmap.mmap(-1, size + LANES)
        self._bytes: Array = np.frombuffer(memory, np.uint8)
        self.address, self.size = self._bytes.ctypes.data, size
        self._shape = tensor.frame.shape
        self._grid = height, width, channels = grid_of(tensor)
        self._order, self._stored = order, stored
        _, columns, depth = stored
        shape = {
            NHCW: (1, height, depth, columns),
            F8CR: (1, height, depth // _GROUP, columns, _GROUP),
        }.get(order, (1, height, columns, depth))
        whole: Array = np.ndarray(shape, tensor.dtype, memory)
        self._cells = (whole.swapaxes(2, 3) if order in (NHCW, F8CR) else whole)[:, :, :width]
        if order != F8CR:
            self._cells = self._cells[..., :channels]

    def write(self, values: Array) -> None:
        if self._order == F8CR:
            _copy_all(self._groups(values))
        else:
            self._cells[...] = values.reshape(self._cells.shape)

    def reader(self) -> tuple[Array, Callable[[], object] | None]:
        """The tensor, and what to call after each frame unless the chip writes it in place."""
        cells, (_, width, channels) = self._cells, self._grid
        if self._order == F8CR:
            out = np.empty(self._shape, cells.dtype)
            return out, partial(_copy_all, [pair[::-1] for pair in self._groups(out)])
        # The decoders' kernels step over padding after the channels, given a vector's worth.
        has_gaps_only = self._order != NHCW and self._stored[1] == width and channels >= LANES
        if cells.flags.c_contiguous or (has_gaps_only and cells.shape == self._shape):
            return (cells if cells.shape == self._shape else cells.reshape(self._shape)), None
        out = np.empty(self._shape, cells.dtype)
        if self._order == NHCW and cells.itemsize == 1 and channels >= LANES:
            lines = np.arange(LANES, dtype=np.intp) * self._stored[1]
            square = np.empty(LANES * LANES, np.uint8)
            arguments = self._bytes, cells.strides[1], lines, square, out.reshape(self._grid)
            compile_for(_to_channels_last, *arguments)
            return out, partial(_to_channels_last, *arguments)
        return out, partial(np.copyto, out.reshape(cells.shape), cells)

    def _groups(self, tensor: Array) -> list[tuple[Array, Array]]:
        """For each eight channels of F8CR, their place here and in `tensor`."""
        channels = self._grid[2]
        parts = np.split(tensor.reshape(1, *self._grid), range(_GROUP, channels, _GROUP), axis=-1)
        return [(self._cells[..., i, : part.shape[-1]], part) for i, part in enumerate(parts)]


def _copy_all(pairs: Iterable[Sequence[Array]]) -> None:
    for target, source in pairs:
        target[...] = source


def grid_of(tensor: TensorSpec) -> Shape:
    """Height, width and channels, as HailoRT counts those of a vector or a plane too."""
    shape = tensor.shape
    return {1: (1, 1, *shape), 2: (*shape, 1)}.get(len(shape), shape)


def fits(tensor: TensorSpec, order: int, stored: Shape, size: int) -> bool:
    """Whether a `StreamBuffer` can hold such a stream. The kernel checks no bounds."""
    return (
        order in ORDERS
        and all(own <= padded for own, padded in zip(grid_of(tensor), stored, strict=True))
        and math.prod(stored) * tensor.dtype.itemsize <= size
        and not (order == F8CR and stored[2] % _GROUP)
    )


@kernel
def _to_channels_last(nhcw: Array, row_bytes: int, lines: Array, square: Array, out: Array) -> None:
    """In squares of 16 cells by 16 channels. `lines` are the offsets of 16 channels in a row."""
    height, width, channels = out.shape
    for y in range(height):
        for x in range(0, width, LANES):
            for block in range(0, channels, LANES):
                first = min(block, channels - LANES)  # the last square overlaps the one before
                transpose(nhcw, y * row_bytes + first * lines[1] + x, lines, square)
                for cell in range(min(LANES, width - x)):
                    at = (y * width + x + cell) * channels + first
                    store(out, at, load(square, cell * LANES))
