"""Graphs with local functions, as Axelera's compiler leaves them."""

import numpy as np
import onnx
import pytest
from onnx import helper

from edgerun.errors import ModelError
from edgerun.onnx_graph.files import load_model
from edgerun.onnx_graph.session import Graph

DOMAIN = "custom_host_onnx_functions"


@pytest.fixture
def path(tmp_path):
    """Clips at 2. Clip's omitted minimum has become an input of the function."""
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid(DOMAIN, 1)]
    clip = helper.make_node("Clip", ["a", "", "top"], ["b"])
    function = helper.make_function(DOMAIN, "Cap", ["a", "", "top"], ["b"], [clip], opsets[:1])
    x, y = (helper.make_tensor_value_info(name, 1, (3,)) for name in "xy")
    call = helper.make_node("Cap", ["x", "", "two"], ["y"], domain=DOMAIN)
    graph = helper.make_graph([call], "g", [x], [y], [helper.make_tensor("two", 1, (), [2.0])])
    model = helper.make_model(graph, opset_imports=opsets, functions=[function], ir_version=8)
    onnx.save(model, tmp_path / "graph.onnx")
    return tmp_path / "graph.onnx"


def test_a_function_with_an_unnamed_input(path):
    for source in (path, load_model(path).SerializeToString()):
        assert Graph(source).run([np.float32([-5, 1, 7])])[0].tolist() == [-5, 1, 2]


def test_a_cut_off_file_is_still_refused_as_such(path):
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(ModelError, match="is it a whole ONNX file"):
        Graph(path)
