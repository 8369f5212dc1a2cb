"""MXNet's batch norms, which onnxruntime loads and then cannot run."""

import numpy as np
import onnx
from onnx import helper

from edgerun.onnx_graph.session import Graph


def test_one_scale_a_channel_beside_spatial_0(tmp_path):
    statistics = {"scale": [2, 3], "bias": [1, 0], "mean": [1, 2], "variance": [4, 1]}
    norm = helper.make_node("BatchNormalization", ["x", *statistics], ["y"], spatial=0, epsilon=0.0)
    x, y = (helper.make_tensor_value_info(name, 1, (1, 2, 1, 1)) for name in "xy")
    weights = [helper.make_tensor(name, 1, (2,), values) for name, values in statistics.items()]
    graph = helper.make_graph([norm], "g", [x], [y], weights)
    opsets = [helper.make_opsetid("", 8)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=4), tmp_path / "norm.onnx")
    (output,) = Graph(tmp_path / "norm.onnx").run([np.full((1, 2, 1, 1), 5)])
    assert output.ravel().tolist() == [5, 9]
