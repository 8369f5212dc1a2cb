"""Inlining a model's local functions."""

import onnx.inliner
from onnx import ModelProto

from edgerun.onnx_graph.protos import nested_graphs


def _drop_unnamed_inputs(model: ModelProto) -> None:
    """Axelera's compiler makes an omitted optional input into a function's input with no name."""
    nodes = [node for graph in nested_graphs(model.graph) for node in graph.node]
    nodes += [node for function in model.functions for node in function.node]
    for function in model.functions:
        calls = [n for n in nodes if (n.domain, n.op_type) == (function.domain, function.name)]
        for index in reversed([i for i, name in enumerate(function.input) if not name]):
            del function.input[index]
            for call in calls:
                del call.input[index : index + 1]


def inline_functions(model: ModelProto) -> ModelProto:
    """A copy without functions. `model` loses its functions' unnamed inputs."""
    _drop_unnamed_inputs(model)
    return onnx.inliner.inline_local_functions(model)
