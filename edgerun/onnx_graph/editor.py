"""Replacing nodes in a network: the base of the rewrites."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from edgerun.core.arrays import Array
from edgerun.onnx_graph.editing import claim_name, drop_unused_nodes
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.protos import node_label

Operand = str | float | Array  # a tensor's name, or the values of a new constant


class Editor(Network):
    """Collects replacements. Queries see the old nodes until `commit` changes the model."""

    def __init__(self, model: ModelProto) -> None:
        super().__init__(model)
        self._taken = {*self.inputs, *self.producers, *self._weights, *(n.name for n in self.nodes)}
        self._replacements: dict[int, list[NodeProto]] = {}
        self._new: list[NodeProto] = []
        self._stem = ""

    def replace(self, node: NodeProto) -> None:
        """Start replacing `node`: the following calls of `add` make its new nodes."""
        self._new = self._replacements[id(node)] = []
        self._stem = node_label(node)

    def add(self, kind: str, *inputs: Operand, output: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.store(x) for x in inputs]
        name = self._new_name(kind)
        output = output or self._new_name(f"{kind}_output")
        self._new.append(helper.make_node(kind, names, [output], name, **attributes))
        return output

    def forward(self, node: NodeProto, source: str) -> None:
        """Replace `node` by an Identity of `source`."""
        self.replace(node)
        self.add("Identity", source, output=node.output[0])

    def store(self, values: float | Array) -> str:
        name = self._new_name("constant")
        array = values if isinstance(values, np.ndarray) else np.array(values, np.float32)
        self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def commit(self) -> None:
        """Apply the replacements, and drop the nodes that no output needs any more."""
        if not self._replacements:
            return
        nodes = [new for old in self.nodes for new in self._replacements.get(id(old), [old])]
        del self.model.graph.node[:]
        self.model.graph.node.extend(nodes)
        drop_unused_nodes(self.model)

    def _new_name(self, word: str) -> str:
        return claim_name(f"{self._stem}/{word}", self._taken)


def integers(values: Sequence[int]) -> Array:
    return np.array(values, np.int64)
