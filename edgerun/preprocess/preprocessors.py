"""Fills a frame's input buffers, from an image or from the source model's own tensors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.buffers import BufferPool
from edgerun.core.geometry import Geometry, Rect, Region, place, region_rect, unrounded
from edgerun.core.planes import Planes
from edgerun.core.spec import ModelSpec, Port, TensorSpec
from edgerun.errors import InputError, ModelError
from edgerun.images import Frame
from edgerun.onnx_graph.session import Graph
from edgerun.preprocess import yuv
from edgerun.preprocess.config import PreprocessConfig

_FLOAT32 = np.dtype(np.float32)


class TensorPreprocessor:
    """Source tensors to device bytes, through the preprocess graph where there is one."""

    def __init__(self, spec: ModelSpec) -> None:
        self.tensors = tuple(tensor.frame for tensor in spec.fed_inputs)
        self.pool = BufferPool(
            ((tensor.shape, tensor.dtype) for tensor in self.tensors),
            [index for index, tensor in enumerate(self.tensors) if tensor.planar_rows],
        )
        self.graph = Graph(spec.preprocess_graph) if spec.preprocess_graph else None
        self._is_open, self._takes_rgbx = bool(spec.open_inputs), spec.takes_rgbx
        if self.graph is None:
            self.ports = source_ports(spec)
        else:
            self.ports = tuple(Port(p.name, p.fixed_shape, p.dtype) for p in self.graph.inputs)
            self.tensors = self.tensors if spec.split else self._fit_to(self.graph)
        self._in_floats = tuple(t.frame for t in spec.float_inputs) if spec.split else self.tensors

    def __call__(self, values: Sequence[Array]) -> Sequence[Array]:
        if self._is_open:  # the CPU takes them as they are, in any size that the file allows
            return values
        buffers = self.pool.borrow()
        if self.graph is not None:
            values = self.graph.run(values)
        for tensor, value, buffer in zip(self._in_floats, values, buffers, strict=True):
            tensor.write(value, buffer)
        return buffers

    @property
    def picture(self) -> TensorSpec | None:
        """The tensor that an image is written to, if the network takes just one image."""
        fills_other = takes_size(self.tensors) or mask_index(self.tensors) is not None
        if len(self.ports) != 1 and (self.graph or not fills_other):
            return None
        tensor = self.tensors[1 if mask_index(self.tensors) == 0 else 0]
        if self.graph is not None:
            name, shape = self.ports[0].name, self.ports[0].fixed_shape
            tensor = TensorSpec(name, shape, _FLOAT32, shape, channels_last=shape[-1] <= 3)
        elif tensor.yuv:
            shape = (1, *yuv.picture_size(tensor.shape, tensor.yuv), 3)
            even = shape[1] % 2 == shape[2] % 2 == 0 and tensor.dtype == np.uint8
            return TensorSpec(tensor.name, shape, tensor.dtype, shape) if even else None
        elif self._takes_rgbx:
            padding = (*tensor.padding[:3], (0, 1))
            tensor = replace(tensor, padding=padding, source_shape=(*tensor.shape[:3], 3))
        grid = tensor.grid
        is_image = len(tensor.shape) == 4 and grid and grid[2] in (1, 3) and min(grid[:2]) > 1
        return tensor if is_image else None

    def _fit_to(self, graph: Graph) -> tuple[TensorSpec, ...]:
        """The graph may emit either layout; nothing in a manifest says which."""
        given = [port.shape for port in graph.outputs]
        wanted = [tensor.unpadded_shape for tensor in self.tensors]
        fitted = []
        for port, tensor in zip(graph.outputs, self.tensors, strict=False):
            last = tensor.unpadded_shape
            first = (last[0], last[-1], *last[1:-1])
            if shape := next(filter(port.accepts, (first, last)), None):
                fitted.append(tensor.with_source(shape, transposed=shape == first))
        if not len(given) == len(wanted) == len(fitted):
            raise ModelError(
                f"{graph.name} gives {given}, but without its padding the device takes {wanted}. "
                "Do the graph and the manifest come from the same build?"
            )
        return tuple(fitted)


class ImagePreprocessor:
    """An image to device bytes. Only a preprocess graph puts a float image in between."""

    def __init__(self, feed: TensorPreprocessor, preprocessing: PreprocessConfig) -> None:
        from edgerun.preprocess.painter import Painter  # loads numba

        picture = feed.picture
        assert picture is not None
        assert picture.grid is not None
        self._feed, self._preprocessing, self.size = feed, preprocessing, picture.grid[:2]
        self._painter = Painter(picture, preprocessing)
        self._yuv, self._mask = feed.tensors[0].yuv, mask_index(feed.tensors)
        is_direct = not (feed.graph or self._yuv)
        self._pool = feed.pool if is_direct else BufferPool([(picture.shape, picture.dtype)])

    def __call__(
        self, frame: Frame | Planes, region: Region | None = None
    ) -> tuple[Sequence[Array], Geometry]:
        rect = None if region is None else region_rect(region, frame.size)
        size = (rect.height, rect.width) if rect else frame.size
        painted = geometry = place(
            size, self.size, self._preprocessing.fit, self._preprocessing.crop
        )
        if self._preprocessing.resample == "warp":
            painted = geometry = unrounded(geometry, self._preprocessing.fit)
        if self._mask is not None:  # the network skips the padding, so its answers span the window
            geometry = replace(geometry, target=Rect(0, 0, *self.size[::-1]), exact_target=None)
        corner = 0, 0
        if rect:
            geometry = geometry.inside(frame.size, rect)
            if isinstance(frame, Frame) and frame.color in ("bgr", "rgb"):
                # A view, so that no filter reaches past its edge.
                frame = Frame(frame.pixels[rect.rows, rect.columns], frame.color, size)
            else:  # colour planes cannot be cut at an odd pixel
                corner = rect.left, rect.top
        buffers = self._pool.borrow()
        self._painter.paint(frame, painted, buffers[1 if self._mask == 0 else 0], corner)
        if self._mask is not None:
            _mark_picture(buffers[self._mask][0], painted)
        elif len(buffers) > 1:  # given the input's own size, the model gives boxes in its pixels
            buffers[1][:] = self.size[::-1]
        if self._yuv:
            encoded = self._feed.pool.borrow()
            yuv.encode(buffers[0][0], self._yuv, encoded[0])
            return encoded, geometry
        return (self._feed(buffers) if self._feed.graph else buffers), geometry


def takes_size(inputs: Sequence[TensorSpec]) -> bool:
    """Whether the second input is the width and height to scale boxes to, as in DETR exports."""
    return [(t.name, t.shape) for t in inputs[1:]] == [("orig_target_sizes", (1, 2))]


def mask_index(inputs: Sequence[TensorSpec]) -> int | None:
    """Which of two inputs, if any, tells the picture from its padding, as in transformers' DETR."""
    masks = (i for i, t in enumerate(inputs) if (t.name, len(t.shape)) == ("pixel_mask", 3))
    return next(masks, None) if len(inputs) == 2 else None


def _mark_picture(mask: Array, geometry: Geometry) -> None:
    """1 on the picture and 0 on its padding. Some exports take a mask smaller than the input."""
    scale = np.tile(np.divide(mask.shape, geometry.input_size)[::-1], 2)
    shown = region_rect(geometry.target.corners * scale, (mask.shape[0], mask.shape[1]))
    mask[:] = 0
    mask[shown.rows, shown.columns] = 1


def source_ports(spec: ModelSpec) -> tuple[Port, ...]:
    """The source model's inputs, where no preprocess graph stands before the device."""
    return spec.open_inputs or tuple(
        Port(t.name, t.source_shape, _FLOAT32) for t in spec.fed_inputs
    )


def check_tensors(values: Sequence[object], ports: Sequence[Port]) -> list[Array]:
    """What a caller gave to `model.run`, as arrays that fit the source model."""
    if len(values) != len(ports):
        shapes = ", ".join(str(port.shape) for port in ports)
        raise InputError(f"The model takes {len(ports)} tensors ({shapes}), got {len(values)}.")
    arrays = []
    for value, port in zip(values, ports, strict=True):
        if not isinstance(value, np.ndarray):
            raise InputError(f"{port.name}: expected a NumPy array, got {type(value).__name__}.")
        if port.shape == (1, *value.shape):  # some runtimes' own shapes have no batch axis
            value = value[None]
        if not port.accepts(value.shape) or value.size == 0:
            raise InputError(f"{port.name}: expected shape {port.shape}, got {value.shape}.")
        if value.dtype.kind not in ("f" if port.dtype.kind == "f" else "iub"):
            raise InputError(
                f"{port.name}: expected {port.dtype}, got {value.dtype}. `run` takes the network's "
                "own tensors; give images to model.predict."
            )
        if value.dtype.kind == "f" and np.isnan(value).any():
            raise InputError(f"{port.name} holds NaN.")
        arrays.append(value)
    return arrays
