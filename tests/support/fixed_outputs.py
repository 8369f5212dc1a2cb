"""ONNX files that give the same tensors for every picture."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def state(path, **settings):
    """Writes the model's NAME.edgerun.toml, and returns the model's path."""
    lines = [f"{name} = {json.dumps(value)}\n" for name, value in settings.items()]
    path.with_suffix(".edgerun.toml").write_text("".join(lines))
    return path


def write_fixed(path, outputs, size=(64, 64), *, preprocess="unit"):
    """`outputs` maps each name to its values. Any `preprocess` will do, so one is stated."""
    nodes = [
        helper.make_node("ReduceMean", ["image"], ["mean"], keepdims=0),
        helper.make_node("Mul", ["mean", "zero"], ["nothing"]),
        *(helper.make_node("Add", [f"{name}/values", "nothing"], [name]) for name in outputs),
    ]
    constants = {"zero": 0, **{f"{name}/values": values for name, values in outputs.items()}}
    graph = helper.make_graph(
        nodes,
        "fixed",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, *size))],
        [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, np.shape(v))
            for n, v in outputs.items()
        ],
        [numpy_helper.from_array(np.asarray(v, np.float32), n) for n, v in constants.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )
    return state(path, preprocess=preprocess) if preprocess else path
