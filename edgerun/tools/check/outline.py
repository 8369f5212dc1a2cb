"""The view of a model that rules examine: its graph with every shape that can be worked out."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import onnx
import onnx.inliner
from onnx import ModelProto, NodeProto, numpy_helper

from edgerun.core.arrays import Array, Shape
from edgerun.errors import ModelError
from edgerun.onnx_graph.files import weight_file_names
from edgerun.onnx_graph.heads import learned_tensors
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.protos import (
    OpenShape,
    attribute,
    declared_shape,
    is_small_and_loaded,
    static_shape,
)
from edgerun.onnx_graph.skeleton import fold_skeleton, make_skeleton


class Outline(Network):
    """Any model as a `Network`: float32, with shape arithmetic folded and no large weights.

    An open batch counts as 1. `as_exported` is the graph before those changes.
    """

    def __init__(self, model: ModelProto) -> None:
        self.external_files = weight_file_names(model)
        self.opset = max((o.version for o in model.opset_import if not o.domain), default=0)
        self.as_exported = make_skeleton(model)
        if self.as_exported.functions:
            self.as_exported = onnx.inliner.inline_local_functions(self.as_exported)
        _name_nodes_by_output(self.as_exported)
        _validate_nodes(self.as_exported, self.opset)
        self.open_inputs: dict[str, OpenShape] = {
            value.name: declared_shape(value)
            for value in self.as_exported.graph.input
            if None in declared_shape(value)
        }
        super().__init__(fold_skeleton(self.as_exported))

    @property
    def size_is_known(self) -> bool:
        """False if an input's height or width is open, so that shapes are only assumed."""
        return all(None not in shape[1:] for shape in self.open_inputs.values())

    def layers(self, *op_types: str) -> Iterator[NodeProto]:
        """The nodes of these types, or of all, that lie between an input and an output."""
        return (node for node in self._layers if not op_types or node.op_type in op_types)

    def shape(self, name: str) -> Shape | None:
        """The shape of any tensor, weights included, if it is known."""
        if name in self._weights:
            return tuple(self._weights[name].dims)
        if name not in self._values:
            return None
        return static_shape(self._values[name].type)

    def constant(self, name: str) -> Array | None:
        """The value of a small constant. Large weights are not loaded, and give None."""
        tensor = self._weights.get(name)
        return numpy_helper.to_array(tensor) if tensor and is_small_and_loaded(tensor) else None

    def setting(self, node: NodeProto, name: str, position: int = -1, default: Any = None) -> Any:
        """An attribute, or the constant input at `position` that later opsets have instead."""
        if (value := attribute(node, name)) is not None:
            return value.decode(errors="replace") if isinstance(value, bytes) else value
        value = self.constant(node.input[position]) if 0 <= position < len(node.input) else None
        return default if value is None else value.tolist()

    def rank(self, name: str) -> int | None:
        shape = self.shape(name)
        return None if shape is None else len(shape)

    def made_by(self, name: str, *op_types: str) -> NodeProto | None:
        node = self.producers.get(name)
        return node if node and node.op_type in op_types else None

    def in_middle(self, node: NodeProto) -> bool:
        """Whether the node is a learned layer or lies between two, where no host graph can be.

        A closing dense layer on one vector does not count, as it costs a host next to nothing.
        """
        return not self._middle.isdisjoint(node.output)

    @cached_property
    def _layers(self) -> list[NodeProto]:
        live = self.upstream(self.outputs) & self.variables
        return [node for node in self.nodes if not live.isdisjoint(node.output)]

    @cached_property
    def _middle(self) -> set[str]:
        learned = learned_tensors(self)
        inner = self.upstream(read for name in learned for read in self.producers[name].input)
        learned = [name for name in learned if name in inner or self.rank(name) != 2]
        return self.upstream(learned) & self.downstream(learned)


def _validate_nodes(model: ModelProto, opset: int) -> None:
    """Run onnx's checker node by node, since its check of a whole model reads the weights."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, {"": opset}
    for node in model.graph.node:
        if not node.domain and not any(a.HasField("t") or a.HasField("g") for a in node.attribute):
            try:
                onnx.checker.check_node(node, context)
            except onnx.checker.ValidationError as error:
                raise ModelError(
                    f"The model is not valid ONNX; export it again. onnx said: {error}"
                ) from error


def _name_nodes_by_output(model: ModelProto) -> None:
    """Name unnamed nodes after their outputs, so that names are the same in an extracted part."""
    for node in model.graph.node:
        if not node.output:
            raise ModelError(f"The model's {node.op_type} node has no output. Export it again.")
        node.name = node.name or f"{node.op_type}:{node.output[0]}"
