"""A replay tells its own model from one that differs only outside the main file."""

import hashlib
import json

import numpy as np
import onnx
import pytest

from edgerun import Model, ModelError, Recording
from edgerun.tools.pack import pack
from edgerun.tools.scenes import draw_scene
from tests.support import networks
from tests.support.fixed_outputs import state

IMAGE = draw_scene(0).image


def record(source, folder):
    with Model(source, record=folder) as model:
        return model.predict(IMAGE).scores


def replay(source, folder):
    with Model(source, replay=folder) as model:
        return model.predict(IMAGE).scores


def test_a_lone_file_has_its_own_sha256(tmp_path):
    network = networks.save_classifier(tmp_path / "c.onnx")
    record(network, tmp_path / "r")
    expected = hashlib.sha256(network.read_bytes()).hexdigest()
    assert Recording(tmp_path / "r")[0].session.sha256 == expected


@pytest.mark.parametrize("as_constants", [False, True])
def test_other_external_weights_are_another_model(tmp_path, as_constants):
    network, path = networks.classifier(), tmp_path / "c.onnx"
    if as_constants:
        for tensor in network.graph.initializer:
            constant = onnx.helper.make_node("Constant", [], [tensor.name], value=tensor)
            network.graph.node.insert(0, constant)
        del network.graph.initializer[:]
    external = {"location": "weights", "size_threshold": 128, "convert_attribute": True}
    onnx.save(network, path, save_as_external_data=True, **external)
    live = record(state(path, task="classify", preprocess="unit"), tmp_path / "r")
    np.testing.assert_array_equal(replay(path, tmp_path / "r"), live)
    (np.fromfile(tmp_path / "weights", np.float32) / 2).tofile(tmp_path / "weights")
    with pytest.raises(ModelError, match="another model"):
        replay(path, tmp_path / "r")


@pytest.mark.parametrize("key", ["quantize_params", "dequantize_params"])
def test_another_calibration_is_another_model(tmp_path, key):
    network, build = networks.save_classifier(tmp_path / "c.onnx"), tmp_path / "build"
    pack(network, [IMAGE], build)
    live = record(build, tmp_path / "r")
    manifest = json.loads((build / "manifest.json").read_text())
    (build / "manifest.json").write_text(json.dumps(manifest, indent=7))
    np.testing.assert_array_equal(replay(build, tmp_path / "r"), live)
    manifest[key][0][0] *= 2
    (build / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ModelError, match="another model"):
        replay(build, tmp_path / "r")
