"""`fill` and `resample`, seen through a network that hands back its input."""

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from edgerun import Model, ModelError


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, 3, 32, 32))] for name in "xy"
    ]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "mirror", *ports)
    path = tmp_path_factory.mktemp("mirror") / "m.onnx"
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )
    return path


@pytest.mark.parametrize(("fill", "width", "channels"), [(0, 210, 3), (255, 20, 4), (37, 90, 1)])
def test_area_resampling_is_opencvs_on_the_chosen_grey(mirror, fill, width, channels):
    image = np.random.default_rng(fill).integers(0, 256, (width // 2, width, channels), np.uint8)
    config = {
        "task": "tensors",
        "preprocess": "unit",
        "fit": "letterbox",
        "fill": fill,
        "resample": "area",
        "channels": "bgr",
    }
    expected = np.full((32, 32, 3), fill)
    expected[8:24] = np.atleast_3d(cv2.resize(image, (32, 16), interpolation=cv2.INTER_AREA))[
        ..., :3
    ]
    seen = Model(mirror, config=config).predict(image).raw[0].transpose(1, 2, 0) * 255
    np.testing.assert_allclose(seen, expected, atol=1e-3)


def test_fill_needs_padding(mirror):
    with pytest.raises(ModelError, match='needs fit = "letterbox"'):
        Model(mirror, config={"task": "tensors", "preprocess": "unit", "fill": 0})
