"""From device bytes to the source model's outputs: depad, dequantize, run the postprocess graph."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from edgerun.core.arrays import Array, Shape
from edgerun.core.spec import ModelSpec, Port
from edgerun.errors import ModelError
from edgerun.onnx_graph.session import Graph


def why_graph_cannot_run(spec: ModelSpec) -> str | None:
    """None if the build's postprocess graph is there as ONNX, or if it has none."""
    graph = spec.postprocess_graph
    if graph and graph.suffix.lower() == ".pt2":
        return f"{graph} is a graph that needs PyTorch"
    return f"{graph} is missing" if graph and not graph.is_file() else None


class HostGraph:
    """The general way, for any network. A faster kernel replaces it only if they agree."""

    def __init__(self, spec: ModelSpec) -> None:
        self.tensors = tuple(tensor.frame for tensor in spec.outputs)
        self.has_graph = spec.postprocess_graph is not None
        self.nms = spec.nms
        self.spec = spec
        self.graph_shapes = (
            [port.fixed_shape for port in self.graph.inputs] if self.has_graph else []
        )
        self.graph_inputs = self._pair()  # for each of the graph's inputs, the device's output
        # The vendor's runtime appends what the graph does not take, such as mask prototypes.
        self.passed_by = [i for i in range(len(self.tensors)) if i not in self.graph_inputs]

    @cached_property
    def graph(self) -> Graph:
        assert self.spec.postprocess_graph is not None
        if not self.spec.split and (cause := why_graph_cannot_run(self.spec)):
            raise ModelError(
                f"{cause}. Copy the ONNX graph from where the model was built, or take it from "
                'the network that was compiled, with tail="float.onnx" or emulate="float.onnx". Or '
                'decode the raw heads, by stating their family: config={"head": "yolov5"}.'
            )
        return Graph(self.spec.postprocess_graph)

    def run(self, buffers: Sequence[Array]) -> list[Array]:
        if self.spec.format == "onnx":
            return list(buffers)
        values = self.spec.read_outputs(buffers)
        if not self.has_graph:
            return values
        pairs = zip(self.graph_inputs, self.graph_shapes, strict=True)
        outputs = self.graph.run([values[index].reshape(shape) for index, shape in pairs])
        return outputs + [values[index] for index in self.passed_by]

    def blank_buffers(self) -> list[Array]:
        return [np.full(tensor.shape, tensor.fill) for tensor in self.tensors]

    @cached_property
    def ports(self) -> tuple[Port, ...]:
        """What `run` gives."""
        if self.spec.format == "onnx":
            return tuple(Port(tensor.name, tensor.shape, tensor.dtype) for tensor in self.tensors)
        names = [port.name for port in self.graph.outputs] if self.has_graph else []
        names += [self.tensors[index].name for index in self.passed_by]
        outputs = zip(names, self.run(self.blank_buffers()), strict=True)
        return tuple(Port(name, output.shape, output.dtype) for name, output in outputs)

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


def _is_reshape_of(given: Shape, wanted: Shape) -> bool:
    """The same size, but not the same axes in another order, which a reshape would scramble."""
    old, new = ([size for size in shape if size != 1] for shape in (given, wanted))
    return math.prod(old) == math.prod(new) and (old == new or sorted(old) != sorted(new))
