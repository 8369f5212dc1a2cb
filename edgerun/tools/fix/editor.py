"""What the rewrites share: reading attributes, and putting new nodes in the place of old ones."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from edgerun.core.arrays import Array
from edgerun.onnx_graph.network import Network, operands

Operand = str | float | Array  # a tensor's name, or the values of a new constant
STANDARD_DOMAINS = ("", "ai.onnx")


class Editor(Network):
    """Reads the model as it was given; `commit` applies the replacements to it."""

    def __init__(self, model: ModelProto) -> None:
        super().__init__(model)
        self._taken = {*self.inputs, *self.producers, *self._weights, *(n.name for n in self.nodes)}
        self._replacements: dict[int, list[NodeProto]] = {}
        self._new: list[NodeProto] = []
        self._stem = ""

    def replace(self, node: NodeProto) -> None:
        """The nodes added from here on stand in for `node`."""
        self._new = self._replacements[id(node)] = []
        self._stem = node.name or node.output[0]

    def add(self, kind: str, *inputs: Operand, output: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.store(x) for x in inputs]
        name = self._fresh(kind)
        output = output or self._fresh(f"{kind}_output")
        self._new.append(helper.make_node(kind, names, [output], name, **attributes))
        return output

    def forward(self, node: NodeProto, source: str) -> None:
        """Replace `node` by handing on `source`."""
        self.replace(node)
        self.add("Identity", source, output=node.output[0])

    def store(self, values: float | Array) -> str:
        name = self._fresh("constant")
        array = values if isinstance(values, np.ndarray) else np.array(values, np.float32)
        self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def commit(self) -> None:
        """Nodes that no output needs any more are dropped."""
        if not self._replacements:
            return
        nodes = [new for old in self.nodes for new in self._replacements.get(id(old), [old])]
        needed, kept = set(self.outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.output):
                needed.update(operands(node))
                kept.append(node)
        del self.model.graph.node[:]
        self.model.graph.node.extend(reversed(kept))

    def _fresh(self, word: str) -> str:
        names = (f"{self._stem}/{word}" + (f"_{number}" if number else "") for number in count())
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def set_attribute(node: NodeProto, name: str, value: Any) -> None:
    """A value of `None` removes the attribute."""
    for old in [a for a in node.attribute if a.name == name]:
        node.attribute.remove(old)
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))


def integers(values: Sequence[int]) -> Array:
    return np.array(values, np.int64)


def opset_of(model: ModelProto) -> int:
    return next((o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS), 1)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
