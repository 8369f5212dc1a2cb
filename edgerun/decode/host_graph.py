"""From device bytes to the source model's outputs: depad, dequantize, run the postprocess graph."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from edgerun.core.arrays import Array, Shape
from edgerun.core.spec import ModelSpec, Port, TensorSpec
from edgerun.errors import ModelError
from edgerun.onnx_graph.session import Graph


class HostGraph:
    """Always right, and slow. A kernel takes its place only by giving the same answers."""

    def __init__(self, spec: ModelSpec) -> None:
        self.tensors = tuple(tensor.frame for tensor in spec.outputs)
        self.has_graph = spec.postprocess_graph is not None
        self.nms = spec.nms
        self._spec = spec
        self.graph_shapes = (
            [port.fixed_shape for port in self.graph.inputs] if self.has_graph else []
        )
        self.graph_inputs = self._pair()  # for each of the graph's inputs, the device's output
        # The vendor's runtime appends what the graph does not take, such as mask prototypes.
        self.passed_by = [i for i in range(len(self.tensors)) if i not in self.graph_inputs]

    @cached_property
    def graph(self) -> Graph:
        assert self._spec.postprocess_graph is not None
        return Graph(self._spec.postprocess_graph)

    def drop_session(self) -> None:
        """Free the graph's memory. It is opened again if `run` needs it."""
        self.__dict__.pop("graph", None)
        self.__dict__.pop("sample", None)

    def run(self, buffers: Sequence[Array]) -> list[Array]:
        if self._spec.format == "onnx":
            return list(buffers)
        values = self._spec.read_outputs(buffers)
        if not self.has_graph:
            return values
        pairs = zip(self.graph_inputs, self.graph_shapes, strict=True)
        outputs = self.graph.run([values[index].reshape(shape) for index, shape in pairs])
        return outputs + [values[index] for index in self.passed_by]

    def blank_buffers(self) -> list[Array]:
        return [np.full(tensor.shape, tensor.fill) for tensor in self.tensors]

    @property
    def is_bare(self) -> bool:
        """Whether the source outputs are the device's own tensors, with no graph after them."""
        return not (self.has_graph or self._spec.runs_in_float)

    @cached_property
    def sample(self) -> list[Array]:
        """The source outputs for noise, whose values show what their shapes leave open."""
        random = np.random.default_rng(0)
        if not self._spec.runs_in_float:
            return self.run([random_codes(tensor, random) for tensor in self.tensors])
        noise = [random_codes(tensor, random) for tensor in self._spec.inputs]
        return self.run(Graph(self._spec.program, threads=0).run(noise))

    @cached_property
    def ports(self) -> tuple[Port, ...]:
        """What `run` gives."""
        if self._spec.format == "onnx":
            return tuple(Port(tensor.name, tensor.shape, tensor.dtype) for tensor in self.tensors)
        names = [port.name for port in self.graph.outputs] if self.has_graph else []
        names += [self.tensors[index].name for index in self.passed_by]
        outputs = zip(names, self.run(self.blank_buffers()), strict=True)
        return tuple(Port(name, output.shape, output.dtype) for name, output in outputs)

    @cached_property
    def source_tensors(self) -> tuple[TensorSpec, ...]:
        """The ports as specs, for heads that read the source model's outputs."""
        shapes = [tuple(size or 1 for size in port.shape) for port in self.ports]
        return tuple(
            TensorSpec(port.name, shape, port.dtype, shape, channels_last=False)
            for port, shape in zip(self.ports, shapes, strict=True)
        )

    def _pair(self) -> list[int]:
        """By position if every shape fits, else by shape, else by size; in order among equals."""
        given = [tensor.source_shape for tensor in self.tensors]
        wanted = self.graph_shapes
        if given[: len(wanted)] == wanted:
            return list(range(len(wanted)))
        pairs: dict[int, int] = {}
        for fits in (tuple.__eq__, _is_reshape_of):
            for position, shape in enumerate(wanted):
                free = (
                    i for i, has in enumerate(given) if i not in pairs.values() and fits(has, shape)
                )
                if position not in pairs and (index := next(free, None)) is not None:
                    pairs[position] = index
        if len(pairs) < len(wanted):
            raise ModelError(
                f"{self.graph.name} takes {wanted}, but the device gives {given}. Do the graph and "
                "the manifest come from the same build?"
            )
        return [pairs[position] for position in range(len(wanted))]


def random_codes(tensor: TensorSpec, random: np.random.Generator) -> Array:
    if not tensor.is_quantized:
        return random.random(tensor.shape, np.float32).astype(tensor.dtype)
    codes = np.iinfo(tensor.dtype)
    return random.integers(codes.min, codes.max, tensor.shape, tensor.dtype, endpoint=True)


def _is_reshape_of(given: Shape, wanted: Shape) -> bool:
    """The same size, but not the same axes in another order, which a reshape would scramble."""
    old, new = ([size for size in shape if size != 1] for shape in (given, wanted))
    return math.prod(old) == math.prod(new) and (old == new or sorted(old) != sorted(new))
