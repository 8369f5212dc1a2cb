"""Outputs whose size depends on the picture, though no trial at load shows it."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgerun import DecoderError, Model

BLACK, WHITE = (np.full((64, 64, 3), level, np.uint8) for level in (0, 255))
UNIT = {"mean": 0, "std": 1}


def write_shrinking(path, values, axis):
    """`values`, of which a white picture leaves the first two along `axis`."""
    nodes = [
        helper.make_node("ReduceMin", ["image"], ["darkest"], keepdims=0),
        helper.make_node("Greater", ["limits", "darkest"], ["kept"]),
        helper.make_node("Compress", ["values", "kept"], ["found"], axis=axis),
    ]
    limits = np.where(np.arange(values.shape[axis]) < 2, 2, 0.9)
    constants = {"limits": limits, "values": values}
    shape = ["open" if at == axis else size for at, size in enumerate(values.shape)]
    graph = helper.make_graph(
        nodes,
        "shrinking",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, 64, 64))],
        [helper.make_tensor_value_info("found", TensorProto.FLOAT, shape)],
        [numpy_helper.from_array(v.astype(np.float32), name) for name, v in constants.items()],
    )
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


@pytest.mark.parametrize(
    ("task", "shape", "axis"),
    [
        ("classify", (1, 10), 1),
        ("attributes", (1, 10), 1),
        ("landmarks", (1, 10), 1),
        ("landmarks", (1, 17, 16, 16), 1),
        ("semantic", (1, 5, 64, 64), 1),
        ("detect", (1, 7, 84), 2),
    ],
)
def test_the_frame_fails_and_names_the_output(tmp_path, task, shape, axis):
    values = np.random.default_rng(0).random(shape)
    if task == "detect":
        values[0, :4] *= 64
    path = write_shrinking(tmp_path / "m.onnx", values, axis)
    units = {"units": "0..1"} if (task, len(shape)) == ("landmarks", 2) else {}
    with Model(path, config={"task": task, **UNIT, **units}) as model:
        with pytest.raises(DecoderError, match=r"found is \(.*2.*for this frame"):
            model.predict(WHITE)
        assert model.predict(BLACK).task == task


def test_a_list_of_boxes_may_shrink(tmp_path):
    rows = np.array([[[4, 4, 20, 30, 0.9 - 0.1 * row, row] for row in range(5)]])
    with Model(write_shrinking(tmp_path / "m.onnx", rows, 1), config=UNIT) as model:
        assert [len(model.predict(image)) for image in (BLACK, WHITE)] == [5, 2]
