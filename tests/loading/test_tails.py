"""`tail="float.onnx"`, and builds whose postprocess graph is missing."""

import pickle
import shutil

import numpy as np
import pytest

from edgerun import Model, ModelError
from tests.support import builds, hailo_yolo, networks, plain
from tests.support.builds import LOGITS, UNIT
from tests.support.hefs import Layer, write_hef
from tests.support.standins.axelera import Metis, write_model_json
from tests.support.standins.hailo import Hailo

OWN_ANCHORS = ((5, 7, 9, 20, 21, 8), (14, 33, 30, 17, 25, 26), (40, 22, 31, 50, 60, 58))
IMAGE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
GRIDS = (4, 2, 8)  # a compiler's order is arbitrary
MISSING = {"postprocess_graph": "postprocess_graph.onnx"}


def saved(tmp_path, model):
    return networks.save(model, tmp_path / "float.onnx")


def floats(network):
    return builds.run(builds.session(network), [plain.to_tensor(IMAGE)])


@pytest.mark.parametrize(("scale", "zero_point"), [(1 / 65535, 0), (1 / 2048, 32768)])
def test_a_raw_hef_gets_its_true_anchors(tmp_path, scale, zero_point):
    network = saved(tmp_path, networks.yolov5(anchors=OWN_ANCHORS))
    heads = [Layer(f"net/conv{g}", (g, g, 24), "uint16", scale, zero_point) for g in GRIDS]
    write_hef(tmp_path / "net.hef", [Layer("net/input", (64, 64, 3))], heads)
    with Model(tmp_path / "net.hef", emulate=network, tail=network) as model:
        np.testing.assert_allclose(model.predict(IMAGE).raw, floats(network)[0], atol=0.05)
        assert (model.info.head, model.info.tail) == ("yolov5", "kernel")
        assert "anchors" not in model.info.assumed
        with pickle.loads(pickle.dumps(model)) as copy:
            assert copy.info.inferred == model.info.inferred


def test_heads_in_several_branches_and_an_output_that_passes_by(tmp_path):
    network = saved(tmp_path, networks.yolov8(masks=32))
    shapes = [(g, g, c) for c in (32, 3, 64) for g in GRIDS] + [(16, 16, 32)]
    heads = [Layer(f"net/conv{i}", s, "uint16", 1 / 1024, 32768) for i, s in enumerate(shapes)]
    write_hef(tmp_path / "net.hef", [Layer("net/input", (64, 64, 3))], heads)
    with Model(tmp_path / "net.hef", emulate=network, tail=str(network)) as model:
        for ours, theirs in zip(model.predict(IMAGE).outputs, floats(network), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=0.2)
        assert (model.info.task, model.info.tail) == ("segment", "kernel")


@pytest.fixture
def incomplete(tmp_path):
    shapes = [(1, 24, grid, grid) for grid in GRIDS]
    builds.write_build(tmp_path / "build", (64, 64), shapes, UNIT, **MISSING)
    return tmp_path / "build"


@pytest.mark.parametrize("graph", ["postprocess_graph.onnx", "postprocess_graph.pt2"])
def test_the_error_offers_each_way(tmp_path, graph):
    builds.write_build(tmp_path, (64, 64), [(1, 24, 8, 8)], UNIT, postprocess_graph=graph)
    (tmp_path / "postprocess_graph.pt2").touch()
    cause = "is missing" if graph.endswith("onnx") else "is a graph that needs PyTorch"
    with pytest.raises(ModelError, match=f'{graph} {cause}.*tail="float.*emulate="float.*"head"'):
        Model(tmp_path)


def test_the_emulated_network_stands_in_for_the_graph(tmp_path, incomplete, caplog):
    network = saved(tmp_path, networks.yolov5(anchors=OWN_ANCHORS))
    with Model(incomplete, emulate=network) as model:
        np.testing.assert_allclose(model.predict(IMAGE).raw, floats(network)[0], 0.05, 0.5)
    assert "pass that file as tail=" in caplog.text


def test_a_stated_head_comes_before_the_emulated_network(tmp_path, incomplete):
    network = saved(tmp_path, networks.yolov5(anchors=OWN_ANCHORS))
    with Model(incomplete, emulate=network, config={"head": "yolov5"}) as model:
        assert "do not record their anchors" in model.info.inferred["pictures"]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (networks.yolov5(classes=4), "does not fit the build"),
        (networks.yolov5(size=(96, 96)), "but the build takes"),
        (None, "is not a file"),
    ],
)
def test_another_network_is_refused(tmp_path, incomplete, model, cause):
    with pytest.raises(ModelError, match=cause):
        Model(incomplete, tail=saved(tmp_path, model) if model else tmp_path / "absent.onnx")


def test_a_network_with_no_tail_and_a_model_with_its_own(tmp_path):
    network = saved(tmp_path, networks.classifier())
    builds.write_build(tmp_path / "build", (32, 32), [(1, 10, 1, 1)], LOGITS)
    with pytest.raises(ModelError, match="no tail to give"):
        Model(tmp_path / "build", tail=network)
    with pytest.raises(ModelError, match="holds its own tail"):
        Model(network, tail=network)


@pytest.mark.parametrize("way", ["tail", "head"])
def test_the_forum_s_build_as_it_was_posted(data, tmp_path, way):
    manifest = builds.forum_build(data, tmp_path / "whole")
    shutil.copytree(
        data / "axelera/forum-yolov5s", tmp_path / "posted", copy_function=shutil.copyfile
    )
    (tmp_path / "posted").chmod(0o755)
    write_model_json(tmp_path / "posted/compiled_model", manifest, builds.FORUM_L2_BYTES)
    given = (
        {"tail": data / "models/yolov5n.onnx"} if way == "tail" else {"config": {"head": "yolov5"}}
    )
    with Metis(compute=builds.forum_chip(data, manifest)).installed():
        with Model(tmp_path / "whole", tail="onnx") as model:  # the vendor's own graph
            expected = model.predict(data / "photos/bus.jpg")
        with Model(tmp_path / "posted", **given) as model:
            result = model.predict(data / "photos/bus.jpg")
            assert model.info.tail == "kernel"
    assert "bus" in result.labels
    np.testing.assert_allclose(result.raw, expected.raw, rtol=1e-4, atol=2e-3)


def test_a_raw_hef_on_the_stand_in(data, tmp_path):
    compute = hailo_yolo.raw_heads(data, tmp_path / "v5.hef")
    with Hailo(compute).installed():
        with Model(tmp_path / "v5.hef", tail=data / "models/yolov5n.onnx") as model:
            result = model.predict(data / "photos/bus.jpg")
        with Model(tmp_path / "v5.hef") as model:  # the default anchors are this network's
            expected = model.predict(data / "photos/bus.jpg")
    assert "bus" in result.labels
    np.testing.assert_allclose(result.boxes, expected.boxes, atol=0.01)
