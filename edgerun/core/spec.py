"""What a model file says about itself, in the same terms for every vendor."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from edgerun.core.arrays import Array, Floats, Shape
from edgerun.core.config import Config
from edgerun.core.limits import check_tensor_size
from edgerun.core.options import Options
from edgerun.core.temporary import TemporaryFolder
from edgerun.errors import ModelError

_T = TypeVar("_T")
Padding = tuple[tuple[int, int], ...]
Yuv = Literal["nv12", "nv21", "i420", "yuyv"]
# What runs with no accelerator: an ONNX file, a packed folder, and a split one not yet compiled.
HOST_FORMATS = ("onnx", "packed", "split")

RECORDED_FACTS = "recorded_facts"


@dataclass(frozen=True)
class Port:
    """An input or output of a float network. An axis of open size is `None`."""

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]

    @property
    def fixed_shape(self) -> Shape:
        """The shape for one frame: an open batch axis counts as 1, and no other may be open."""
        if None in self.shape[1:]:
            raise ModelError(f"Tensor {self.name} has the open shape {self.shape}; fix its size.")
        return tuple(1 if size is None else size for size in self.shape)

    def accepts(self, shape: Shape) -> bool:
        return len(shape) == len(self.shape) and all(
            wanted in (None, size) for wanted, size in zip(self.shape, shape, strict=True)
        )


@dataclass(frozen=True)
class TensorSpec:
    """One device tensor, and how it relates to the float network's tensor at the same place.

    Construction checks the numbers against each other. The kernels do not check bounds, and rely
    on that.
    """

    name: str
    shape: Shape  # as the runtime has it: padded, with the compiled batch
    dtype: np.dtype[Any]
    source_shape: Shape  # one frame of the float network's tensor
    padding: Padding = ()  # (before, after) for each axis; () for none
    scale: float | tuple[float, ...] = 1.0  # a tuple has one for each channel of the last axis
    zero_point: float | tuple[float, ...] = 0  # the true one, which may lie outside the dtype
    channels_last: bool = True  # the device's layout
    transposed: bool = False  # the source has channels first where the device has them last
    batch: int = 1  # frames in one device buffer, along the first axis
    replica_of: int | None = None  # this input must get the same bytes as that one
    has_batch_axis: bool = True  # if not, `frame` and `source_shape` add it
    yuv: Yuv | None = None  # an input whose bytes are a picture in this format
    planar_rows: bool = False  # an input that in memory has each row as one line for each channel

    def __post_init__(self) -> None:
        if not self.padding:
            object.__setattr__(self, "padding", ((0, 0),) * len(self.shape))
        if len(self.padding) != len(self.shape) or any(min(pair) < 0 for pair in self.padding):
            raise ModelError(f"{self.name}: padding {self.padding} does not fit {self.shape}.")
        if min(self.unpadded_shape + self.source_shape, default=1) < 1:
            raise ModelError(
                f"{self.name}: shape {self.shape} with padding {self.padding} and original shape "
                f"{self.source_shape} holds no values."
            )
        check_tensor_size(self.name, self.shape)
        if math.prod(self.unpadded_shape) != self.batch * math.prod(self.source_shape):
            raise ModelError(
                f"{self.name}: {self.shape} is {self.unpadded_shape} without its padding, which "
                f"is not {self.batch} of the original shape {self.source_shape}."
            )
        scale, zero_point = np.asarray(self.scale, float), np.asarray(self.zero_point, float)
        if not {scale.shape, zero_point.shape} <= {(), self.shape[-1:]} or (
            self.is_per_channel and any(self.padding[-1])
        ):
            raise ModelError(
                f"{self.name}: {scale.size} scales and {zero_point.size} zero points do not fit "
                f"the channels of {self.shape}."
            )
        if not (np.all((scale > 1e-30) & (scale < 1e30)) and np.all(abs(zero_point) < 1 << 24)):
            raise ModelError(
                f"{self.name}: scale {self.scale} and zero point {self.zero_point} are not a "
                "quantization; expected a positive scale and a moderate zero point."
            )

    @cached_property
    def unpadded_shape(self) -> Shape:
        return tuple(size - sum(pair) for size, pair in zip(self.shape, self.padding, strict=True))

    @cached_property
    def frame(self) -> TensorSpec:
        """One frame of a batch. Backends take and give buffers of `frame.shape`."""
        if not self.has_batch_axis:
            padding = ((0, 0), *self.padding)
            return replace(self, shape=(1, *self.shape), padding=padding, has_batch_axis=True)
        if self.batch == 1:
            return self
        return replace(
            self, shape=(1, *self.shape[1:]), padding=((0, 0), *self.padding[1:]), batch=1
        )

    def with_source(self, source_shape: Shape, *, transposed: bool) -> TensorSpec:
        return replace(self, source_shape=source_shape, transposed=transposed)

    @cached_property
    def interior(self) -> tuple[slice, ...]:
        """The index that cuts the padding off a buffer."""
        pairs = zip(self.shape, self.padding, strict=True)
        return tuple(slice(before, size - after) for size, (before, after) in pairs)

    @property
    def grid(self) -> tuple[int, int, int] | None:
        """Height, width and channels without padding, if the tensor has such axes."""
        if len(self.shape) not in (3, 4) or (len(self.shape) == 3 and not self.channels_last):
            return None
        first, second, third = self.unpadded_shape[-3:]
        return (first, second, third) if self.channels_last else (second, third, first)

    @property
    def is_quantized(self) -> bool:
        return self.dtype.kind in "iu" and self.dtype.itemsize <= 2

    @property
    def is_per_channel(self) -> bool:
        return isinstance(self.scale, tuple) or isinstance(self.zero_point, tuple)

    @property
    def real_range(self) -> tuple[float, float] | None:
        """The lowest and highest value that the codes can stand for."""
        if not self.is_quantized:
            return None
        codes = np.iinfo(self.dtype)
        low, high = (
            np.subtract(end, self.zero_point) * np.asarray(self.scale)
            for end in (codes.min, codes.max)
        )
        return float(np.min(low)), float(np.max(high))

    @property
    def holds_probabilities(self) -> bool:
        """Whether a sigmoid or softmax ran on the device."""
        span = self.real_range
        return span is not None and is_unit_range(*span)

    @property
    def holds_pixels(self) -> bool:
        """Whether the range is about 0..255, so that any normalization is left to the device."""
        span = self.real_range
        return span is not None and abs(span[0]) < 32 and 160 < span[1] < 290

    @cached_property
    def fill(self) -> Array:
        """The code that padding gets: real zero, as near as the dtype comes to it."""
        return self.quantize(np.zeros(1, np.float32)).reshape(-1 if self.is_per_channel else ())

    def quantize(self, values: Array) -> Array:
        if not self.is_quantized:
            return values.astype(self.dtype, copy=False)
        codes = np.iinfo(self.dtype)
        scale, zero_point = self._as_float32
        steps = np.round(values / scale + zero_point)
        quantized: Array = np.clip(steps, codes.min, codes.max).astype(self.dtype)
        return quantized

    def dequantize(self, codes: Array) -> Floats:
        values = codes.astype(np.float32)
        if self.is_quantized:
            scale, zero_point = self._as_float32
            values -= zero_point
            values *= scale
        return values

    @cached_property
    def _as_float32(self) -> tuple[Floats, Floats]:
        return np.array(self.scale, np.float32), np.array(self.zero_point, np.float32)

    def write(self, values: Array, buffer: Array) -> None:
        """Transpose, quantize and pad one frame of the source tensor into `buffer`."""
        frame = self.frame
        *outer, channels = frame.unpadded_shape
        if self.transposed:
            values = np.moveaxis(values.reshape(outer[0], channels, *outer[1:]), 1, -1)
        buffer[...] = self.fill
        buffer[frame.interior] = self.quantize(values.reshape(frame.unpadded_shape))

    def read(self, buffer: Array) -> Floats:
        """Depad, dequantize and transpose one frame's `buffer` into a new source tensor."""
        codes = buffer[self.frame.interior]
        if self.transposed and not self.is_per_channel:  # codes are fewer bytes to move than floats
            return self.dequantize(np.moveaxis(codes, -1, 1).copy()).reshape(self.source_shape)
        values = self.dequantize(codes)
        return (np.moveaxis(values, -1, 1) if self.transposed else values).reshape(
            self.source_shape
        )


@dataclass(frozen=True)
class NmsLevel:
    """One grid behind an NMS output. The numbers are indices into `NmsSpec.heads`."""

    stride: int
    boxes: int  # with anchors, the one tensor that holds everything
    scores: int | None = None
    objectness: int | None = None
    anchors: tuple[int, ...] = ()  # width, height, width, height...


@dataclass(frozen=True)
class NmsSpec:
    """Box decoding that the vendor's runtime does itself, hiding the heads behind one output."""

    output: int  # its index among the model's outputs
    kind: Literal["yolov5", "yolov5_seg", "yolov8", "yolox", "ssd", "iou", "on_chip"]
    layout: Literal["by_class", "by_score", "byte_mask", "boxes_only"]
    classes: int  # as reported, so without a removed background
    max_per_class: int
    score_threshold: float | None = None  # baked in; None where the runtime cannot change them
    iou_threshold: float | None = None
    image_size: tuple[int, int] | None = None  # height and width in its own config; can be wrong
    background: int | None = None  # the class that it removes
    heads: tuple[TensorSpec, ...] = ()
    levels: tuple[NmsLevel, ...] = ()
    prototypes: int | None = None  # index into `heads`
    mask_threshold: float = 0.5


@dataclass(frozen=True)
class SplitSpec:
    """What a folder from `edgerun split` adds. Its tensors are in the device graph's order."""

    device_graph: Path
    unfolded: TensorSpec | None = None  # an input of pixels, in the units of the source model
    build: ModelSpec | None = None  # the compiled model by itself, if there is one yet
    input_order: tuple[int, ...] = ()  # each tensor's index in the build
    output_order: tuple[int, ...] = ()
    added_sigmoids: tuple[int, ...] = ()  # outputs of logits, to which the build applies one


@dataclass(frozen=True)
class ModelSpec:
    """A model as its files describe it. Tensors are in the runtime's order."""

    path: Path  # the manifest, archive or file that was read
    format: str  # a vendor's name for this kind of file, or "split" until that is compiled
    program: Path  # what the backend loads
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    # The graphs and the program may be absent from the disk: whoever opens one says so.
    preprocess_graph: Path | None = None
    postprocess_graph: Path | None = None
    metadata: Config = field(default_factory=Config)
    metadata_origin: str = "the model's metadata"
    config_folders: tuple[Path, ...] = ()  # where edgerun.toml may lie, nearest first
    assumed: Mapping[str, str] = field(default_factory=dict)  # topic -> what and why
    warnings: tuple[str, ...] = ()  # the topics of `assumed` that are also logged
    resources: TemporaryFolder | None = field(default=None, compare=False, repr=False)
    open_inputs: tuple[Port, ...] = ()  # an ONNX file's own, whose sizes may be open
    nms: NmsSpec | None = None
    split: SplitSpec | None = None
    # JSON of what only the vendor's runtime could tell. A replay gives it back to `Vendor.read`,
    # as the option `RECORDED_FACTS`.
    runtime_facts: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def release(self) -> None:
        """Delete what was unpacked from an archive."""
        if self.resources is not None:
            self.resources.cleanup()

    @property
    def folds_normalization(self) -> bool:
        """Whether the device takes plain pixels, and itself does what the source model needs."""
        return self.split is not None and self.split.unfolded is not None

    @property
    def takes_rgbx(self) -> bool:
        """Whether the input's fourth channel is the padding of a picture, rather than data."""
        return False

    @property
    def details(self) -> Mapping[str, Any]:
        """The vendor's own facts for `model.info`: a dataclass for each key of its JSON.

        `edgerun inspect` prints each field, under the "label" in its metadata if it has one. A
        label of None leaves the field out.
        """
        return {}

    @property
    def keeps_output_order(self) -> bool:
        """Whether the compiler leaves the outputs in the float network's order."""
        return True

    @property
    def may_add_activation(self) -> bool:
        """Whether the build may end in a sigmoid or softmax that the float network lacks."""
        return False

    @property
    def chip_outputs(self) -> tuple[TensorSpec, ...]:
        """What the chip computes: the plain outputs, then the heads that an NMS output hides."""
        return (*self.without_nms(self.outputs), *(self.nms.heads if self.nms else ()))

    def without_nms(self, items: Sequence[_T]) -> list[_T]:
        """Of one item for each of `outputs`, all but the NMS output's."""
        return [item for i, item in enumerate(items) if not self.nms or i != self.nms.output]

    def with_nms(self, items: Sequence[_T], merge: Callable[[Sequence[_T]], _T]) -> list[_T]:
        """Turn one item for each of `chip_outputs` into one for each of `outputs`.

        `merge` makes the NMS output's item from those of the hidden heads.
        """
        if self.nms is None:
            return list(items)
        plain, place = len(self.outputs) - 1, self.nms.output
        return [*items[:place], merge(items[plain:]), *items[place:plain]]

    def read_outputs(self, buffers: Sequence[Array]) -> list[Array]:
        """One frame's output buffers, depadded and dequantized, as the host graph takes them."""
        pairs = zip(self.outputs, buffers, strict=True)
        values = [tensor.frame.read(buffer) for tensor, buffer in pairs]
        for index in self.added_sigmoids:
            values[index] = logit(values[index])
        return values

    @property
    def added_sigmoids(self) -> tuple[int, ...]:
        """The outputs that hold probabilities, though the host graph takes their logits."""
        return self.split.added_sigmoids if self.split else ()

    def check_options(self, opened: Options, wanted: Options) -> None:
        """Refuse `wanted` if it changes an option that the device fixed when it was `opened`."""

    @property
    def runs_on_chip(self) -> bool:
        """Whether it runs on an accelerator unless emulated, where reopening can cure a fault."""
        return self.format not in HOST_FORMATS

    @property
    def runs_in_float(self) -> bool:
        """Whether `program` is an ONNX file whose own tensors are this spec's."""
        return self.format == "onnx" or (self.format == "split" and not self.inputs[0].is_quantized)

    @property
    def float_inputs(self) -> tuple[TensorSpec, ...]:
        """The fed inputs, with a folded normalization undone where it is known."""
        return (self.split.unfolded,) if self.split and self.split.unfolded else self.fed_inputs

    @property
    def fed_inputs(self) -> tuple[TensorSpec, ...]:
        """The inputs that a frame fills. The backend makes the replicas."""
        return tuple(tensor for tensor in self.inputs if tensor.replica_of is None)


def quantization_for(low: float, high: float, dtype: np.dtype[Any]) -> tuple[float, int]:
    """The scale and zero point for a range, which is widened to hold the zero of padding."""
    low, high, codes = min(low, 0.0), max(high, 0.0), np.iinfo(dtype)
    scale = max(high - low, 1e-6) / (codes.max - codes.min)
    return scale, round(codes.min - low / scale)


def logit(probabilities: Array) -> Floats:
    """The inverse of the sigmoid, finite at 0 and 1."""
    inside = probabilities.astype(np.float64).clip(1e-9, 1 - 1e-9)
    logits: Floats = np.log(inside / (1 - inside)).astype(np.float32)
    return logits


def is_unit_range(low: Any, high: Any) -> Any:
    """Whether it is about 0..1, for numbers or arrays. Calibration blurs both ends a little."""
    return (low > -0.05) & (high < 1.1)
