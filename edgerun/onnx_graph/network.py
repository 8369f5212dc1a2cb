"""Walking a network of fixed shapes, and extracting parts of it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from edgerun.core.arrays import Array, Shape
from edgerun.errors import ModelError
from edgerun.onnx_graph.protos import constant_tensor, declared_shape, operands
from edgerun.onnx_graph.session import Graph


class Network:
    """A read-only view of a model that has been through `fix_shapes`. Tensors are given by name."""

    def __init__(self, model: ModelProto) -> None:
        graph = model.graph
        self.model = model
        self.nodes = list(graph.node)
        self.inputs = [value.name for value in graph.input]
        self.outputs = [value.name for value in graph.output]
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in operands(node):
                self.consumers[name].append(node)
        self.variables = self.downstream(self.inputs)  # the tensors that depend on an input
        self._values = {v.name: v for v in (*graph.value_info, *graph.input, *graph.output)}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self.input_shapes = {  # of any type: TensorFlow's exports take bytes
            value.name: tuple(size or 0 for size in declared_shape(value)) for value in graph.input
        }
        self.shapes: dict[str, Shape] = {  # of the float variables whose shape is known
            name: tuple(size or 0 for size in declared_shape(value))
            for name, value in self._values.items()
            if name in self.variables
            and None not in declared_shape(value)
            and value.type.tensor_type.elem_type == TensorProto.FLOAT
        }

    def constant(self, name: str) -> Array | None:
        """The value of a weight or of a Constant node."""
        if name in self._weights:
            return numpy_helper.to_array(self._weights[name])
        node = self.producers.get(name)
        tensor = constant_tensor(node) if node else None
        return None if tensor is None else numpy_helper.to_array(tensor)

    def sole_consumer(self, name: str) -> NodeProto | None:
        nodes = self.consumers[name]
        return nodes[0] if len(nodes) == 1 and name not in self.outputs else None

    def upstream(self, names: Iterable[str], stop: Collection[str] = ()) -> set[str]:
        """`names` and all that they are computed from, going no further back than `stop`."""
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                if name in self.producers and name not in stop:
                    pending += operands(self.producers[name])
        return found

    def downstream(self, names: Iterable[str]) -> set[str]:
        """`names` and all that is computed from them."""
        found = set(names)
        for node in self.nodes:
            if not found.isdisjoint(operands(node)):
                found.update(filter(None, node.output))
        return found

    def in_order(self, names: Collection[str]) -> list[str]:
        """`names` in the order in which the network computes them."""
        return [name for name in (*self.inputs, *self.producers) if name in names]

    def frontier(self, names: Collection[str], ends: Iterable[str] | None = None) -> list[str]:
        """The first of `names` on each path back from `ends`, which default to the outputs."""
        reached = self.upstream(self.outputs if ends is None else ends, names)
        return self.in_order(reached.intersection(names))

    def separates(self, cut: Collection[str], ends: Iterable[str]) -> bool:
        """Whether `ends` can be computed from `cut` alone."""
        return self.upstream(ends, cut).intersection(self.inputs).issubset(cut)

    def extract(self, inputs: Sequence[str], outputs: Sequence[str]) -> ModelProto:
        """The part that computes `outputs` from `inputs`, as a model of its own."""
        if not self.separates(inputs, outputs):
            raise ModelError(f"The tensors {list(outputs)} need more than {list(inputs)}.")
        needed = self.upstream(outputs, inputs).difference(inputs)
        graph = helper.make_graph(
            [node for node in self.nodes if not needed.isdisjoint(node.output)],
            self.model.graph.name,
            [self._values[name] for name in inputs],
            [self._values[name] for name in outputs],
            [tensor for name, tensor in self._weights.items() if name in needed],
        )
        return helper.make_model(
            graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version
        )

    def evaluate(self, given: dict[str, Array], wanted: Iterable[str]) -> dict[str, Array]:
        """`given`, and the `wanted` tensors that follow from it."""
        names = [name for name in dict.fromkeys(wanted) if name not in given]
        if not names:
            return given
        graph = Graph(self.extract(list(given), names).SerializeToString(), optimize=False)
        return given | dict(zip(names, graph.run(list(given.values())), strict=True))


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
