"""A whole model and its skeleton are folded by one walk, with an evaluator each."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

from edgerun.onnx_graph.folding import fold_constants
from edgerun.onnx_graph.skeleton import fold_skeleton, make_skeleton


def whole(model):
    fold_constants(model)
    return model


def skeleton(model):
    return fold_skeleton(make_skeleton(model))


def parse(body):
    header = '<ir_version: 8, opset_import: ["": 17]> g (float[1,3,4,5] x) => (float[?,?] y)'
    return onnx.parser.parse_model(f"{header} {{ {body} }}")


@pytest.mark.parametrize("fold", [whole, skeleton])
def test_a_shape_that_depends_on_another_is_folded_in_one_pass(fold):
    model = parse("""
        rest = Constant <value = int64[1] {-1}> ()
        width = Shape <start = 3> (x)
        first = Concat <axis = 0> (width, rest)
        flat = Reshape (x, first)
        columns = Shape <start = 1> (flat)
        second = Concat <axis = 0> (columns, rest)
        y = Reshape (flat, second)
    """)
    graph = fold(model).graph
    assert [node.op_type for node in graph.node] == ["Reshape", "Reshape"]
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    np.testing.assert_array_equal(values["second"], [12, -1])


@pytest.mark.parametrize("fold", [whole, skeleton])
def test_random_numbers_are_not_frozen(fold):
    model = parse("noise = RandomUniform <shape = [5]> ()  z = Mul (x, noise)  y = Flatten (z)")
    assert [node.op_type for node in fold(model).graph.node] == ["RandomUniform", "Mul", "Flatten"]
