"""The source model's outputs, for decoders that find their answer before they dequantize it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgerun.core.arrays import Array, Floats, Shape
from edgerun.core.spec import is_unit_range
from edgerun.decode.decoder import NOT_A_NUMBER, Decoder
from edgerun.decode.outputs import ModelOutputs
from edgerun.errors import DecoderError

_TOKEN_WIDTHS = range(128, 4097, 32)  # transformers' feature widths; ViT-Tiny has 192


class SourceReader:
    """Gives each output in its source shape, still quantized if that keeps the values' order."""

    def __init__(self, outputs: ModelOutputs) -> None:
        self._spec, self._tensors = outputs.spec, outputs.tensors
        self.reads_codes = (
            outputs.is_bare
            and outputs.nms is None
            and all(tensor.is_quantized and not tensor.is_per_channel for tensor in self._tensors)
        )

    def stored(self, buffers: Sequence[Array], index: int) -> Array:
        """Codes or floats, without their padding."""
        if not self.reads_codes:
            return buffers[index]
        tensor = self._tensors[index]
        codes = buffers[index][tensor.interior]
        if tensor.transposed:
            codes = np.moveaxis(codes, -1, 1)
        return codes.reshape(tensor.source_shape)

    def real(self, stored: Array, index: int) -> Floats:
        if self.reads_codes:
            return self._tensors[index].dequantize(stored)
        return np.asarray(stored, np.float32)

    def above(self, stored: Array, index: int, threshold: float) -> Array:
        """Where the real values exceed `threshold`."""
        if not self.reads_codes:
            return stored > threshold
        tensor, codes = self._tensors[index], np.iinfo(stored.dtype)
        code = np.floor(np.divide(threshold, tensor.scale) + np.asarray(tensor.zero_point))
        if code < codes.min:
            return np.ones(stored.shape, bool)
        passes: Array = stored > stored.dtype.type(min(code, codes.max))
        return passes

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return self._spec.read_outputs(buffers) if self.reads_codes else list(buffers)


class SourceDecoder(Decoder):
    """A decoder that reads through a `SourceReader`."""

    def __init__(self, outputs: ModelOutputs) -> None:
        self.reader = SourceReader(outputs)
        self.reads_codes = self.reader.reads_codes

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return self.reader.outputs(buffers)


@dataclass(frozen=True)
class GridOutput:
    """One of the source model's outputs, seen as (height, width, channels)."""

    index: int
    grid: tuple[int, int, int]
    channels_last: bool
    scale: float  # its pixels for each of the input's

    def view(self, values: Array) -> Array:
        height, width, channels = self.grid
        if values.dtype.kind == "f" and np.isnan(values.max()):
            raise DecoderError(NOT_A_NUMBER)
        if self.channels_last:
            return values.reshape(self.grid)
        return values.reshape(channels, height, width).transpose(1, 2, 0)

    def read(self, buffers: Sequence[Array]) -> Array:
        return self.view(buffers[self.index])


def has_fixed_size(outputs: ModelOutputs, index: int) -> bool:
    """False for a list of detections, whose shape in one trial may look like a vector's."""
    size = math.prod(outputs.source_tensors[index].shape)
    return outputs.is_bare or outputs.sample[index].size == size


def as_grid(outputs: ModelOutputs, index: int) -> GridOutput | None:
    """The reading of an output's axes, if any, that has the input's proportions."""
    shape, input_size = outputs.source_tensors[index].shape, outputs.input_size
    if len(shape) not in (3, 4) or shape[0] != 1:
        return None
    readings = [(shape[1], shape[2], 1, True)]
    if len(shape) == 4:
        first, last = (shape[2], shape[3], shape[1], False), (shape[1], shape[2], shape[3], True)
        device = outputs.tensors[index] if outputs.is_bare else None
        is_last = device is not None and device.channels_last and not device.transposed
        readings = [last] if is_last else [first, last]
    for height, width, channels, channels_last in readings:
        scale = height / input_size[0]
        if min(height, width) > 1 and abs(width - input_size[1] * scale) <= 1:
            output = GridOutput(index, (height, width, channels), channels_last, scale)
            return output if has_fixed_size(outputs, index) else None
    return None


def vector_widths(outputs: ModelOutputs) -> dict[int, int]:
    """By index, for each output that is one vector of real numbers.

    An integer is a class id, or a code whose scale the file keeps to itself.
    """
    return {
        index: math.prod(tensor.shape)
        for index, tensor in enumerate(outputs.source_tensors)
        if math.prod(tensor.shape) == max(tensor.shape, default=1) and tensor.dtype.kind == "f"
        if has_fixed_size(outputs, index)
    }


def is_hidden_state(shape: Shape) -> bool:
    """Whether it is (1, tokens, features), which transformers' exports give beside their answer."""
    return len(shape) == 3 and shape[0] == 1 < shape[1] and shape[2] in _TOKEN_WIDTHS


def span(outputs: ModelOutputs, index: int) -> tuple[float, float]:
    """What an output can hold or, where the host computes it, what it gave in a trial."""
    if outputs.is_bare:  # on a chip, only a softmax gives floats
        return outputs.tensors[index].real_range or (0.0, 1.0)
    values = outputs.sample[index]
    return (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)


def within_unit(outputs: ModelOutputs, index: int) -> bool:
    """Whether a sigmoid or softmax has run."""
    return bool(is_unit_range(*span(outputs, index)))


def gives_logits(outputs: ModelOutputs, index: int, sigmoid: bool | None) -> bool:
    """`sigmoid` is the setting, which says that the values are probabilities already."""
    return not (within_unit(outputs, index) if sigmoid is None else sigmoid)
