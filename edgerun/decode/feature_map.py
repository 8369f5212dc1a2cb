"""A tensor as the kernels read it: one row of codes a cell, still padded and quantized."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.buffers import with_channel_padding
from edgerun.core.spec import TensorSpec


class Curve(NamedTuple):
    """From a code to its value: through `table` if that has entries, else by arithmetic."""

    table: Floats
    scale: Floats  # for each channel
    zero_point: Floats
    sigmoid: bool
    per_channel: bool  # so codes of different channels cannot be compared


class FeatureMap:
    """Output number `index`, read through a sigmoid if the network has yet to apply one."""

    def __init__(self, index: int, tensor: TensorSpec, *, sigmoid: bool = False) -> None:
        assert tensor.grid is not None
        self.index, self.tensor = index, tensor.frame
        self.height, self.width, self.channels = tensor.grid
        self.size = self.height * self.width
        *outer, (channels_before, _) = self.tensor.padding
        # Padding after the channels is simply skipped. Any other has to be cut off by a copy.
        self._in_place = tensor.channels_last and not channels_before and not any(map(sum, outer))
        stored = tensor.shape[-1] if self._in_place else self.channels
        self._shape = (-1, self.size, stored)

        scale, zero_point = np.ones(stored, np.float32), np.zeros(stored, np.float32)
        if tensor.is_quantized:
            scale[: self.channels], zero_point[: self.channels] = tensor.scale, tensor.zero_point
        table = np.empty(0, np.float32)
        if tensor.dtype.itemsize == 1 and not tensor.is_per_channel:
            table = tensor.dequantize(np.arange(256, dtype=np.uint8).view(tensor.dtype))
            table = logistic(table) if sigmoid else table
        self.curve = Curve(table, scale, zero_point, sigmoid, tensor.is_per_channel)
        self.gates = lru_cache(maxsize=16)(self._gates)

    def cells(self, buffers: Sequence[Array]) -> Array:
        """(cells, channels and their padding). The reshape is the kernels' bounds check."""
        buffer = buffers[self.index]
        if self._in_place and not buffer.flags.c_contiguous and buffer.shape == self.tensor.shape:
            # A runtime's own padding, which the spec does not show, is skipped in the same way.
            buffer = with_channel_padding(buffer)
            return np.ascontiguousarray(buffer).reshape(self.size, buffer.shape[-1])
        if not self._in_place:
            buffer = buffer.reshape(self.tensor.shape)[self.tensor.interior]
            buffer = buffer if self.tensor.channels_last else np.moveaxis(buffer, 1, -1)
        cells: Array = np.ascontiguousarray(buffer).reshape(self._shape)[0]
        return cells

    @cached_property
    def decay(self) -> Floats:
        """exp of 0 to 255 steps down, so that a softmax over 8-bit codes needs no exp."""
        steps = np.arange(self.curve.table.size)
        weights: Floats = np.exp(-steps * float(self.curve.scale[0])).astype(np.float32)
        return weights

    def scratch(self, anchors: int = 1) -> Array:
        return np.empty((anchors, 1 + self.size), np.int32)

    def values(self, buffers: Sequence[Array], cells: Array | None = None) -> Floats:
        """(cells, channels) in real units, for all cells or for those chosen."""
        codes = self.cells(buffers)[slice(None) if cells is None else cells, : self.channels]
        if self.curve.table.size:
            return self.curve.table.take(codes.view(np.uint8))
        values = self.tensor.dequantize(codes)
        return logistic(values) if self.curve.sigmoid else values

    def channels_first(self, buffers: Sequence[Array]) -> Floats:
        return np.ascontiguousarray(self.values(buffers).T).reshape(1, -1, self.height, self.width)

    def _gates(self, threshold: float) -> Array:
        """For each channel, a code below which no value passes `threshold`."""
        value = threshold
        if self.curve.sigmoid:
            clamped = min(max(threshold, 1e-300), 1 - 1e-7)
            value = np.log(clamped / (1 - clamped)) - 1e-6 / (1 - clamped)  # float32's rounding
        codes = value / self.curve.scale.astype(np.float64) + self.curve.zero_point
        if self.tensor.is_quantized:
            limits = np.iinfo(self.tensor.dtype)
            codes = np.clip(np.ceil(codes - 0.05), limits.min, limits.max)
        gates: Array = codes.astype(self.tensor.dtype)
        return gates


def logistic(values: Array) -> Floats:
    squashed: Floats = (0.5 + 0.5 * np.tanh(values.astype(np.float64) / 2)).astype(np.float32)
    return squashed


def rows_map(index: int, tensor: TensorSpec, *, transposed: bool = False) -> FeatureMap:
    """A (1, rows, fields) output, or (1, fields, rows), as a grid that is one cell wide."""
    frames, first, second = tensor.shape[-3:]
    shape = (frames, first, 1, second)
    return FeatureMap(
        index, TensorSpec(tensor.name, shape, tensor.dtype, shape, channels_last=not transposed)
    )
