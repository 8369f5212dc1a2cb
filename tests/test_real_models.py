"""Real weights, builds and photos."""

import json
import shutil

import cv2
import numpy as np
import onnx
import pytest

from edgerun import InputError, Model, ModelError
from tests.support import builds, plain, upstream
from tests.support.standins.axelera import Metis, write_blobs


@pytest.mark.parametrize("name", ["yolov5n", "yolov5n-v7.0-fp16"])
def test_yolov5n_by_name_gives_upstreams_detections(data, name, tmp_path, monkeypatch):
    shutil.copyfile(data / "models" / f"{name}.onnx", tmp_path / "yolov5n.onnx")
    monkeypatch.setenv("EDGERUN_MODEL_PATH", str(tmp_path))
    with Model("yolov5n") as model:
        for path, detections in upstream.expected_images(data, name):
            result = model.predict(path)
            upstream.pair_up(result, detections)
    assert (result.raw.shape, result.raw.dtype) == ((1, 25200, 85), np.float32)


def assert_bus_and_people(result, data):
    expected = dict(upstream.expected_images(data, "yolov5n"))[data / "photos/bus.jpg"]
    assert sorted(result.labels) == ["bus", "person", "person", "person"]
    for detection in expected:
        boxes = result.boxes[result.class_ids == detection["class_id"]]
        assert plain.iou(np.array(detection["box"]), boxes).max() > 0.9


@pytest.mark.parametrize("network", ["yolov5n", "yolov5n-v7.0-fp16"])
def test_the_forum_build_on_the_emulator(data, tmp_path, network):
    builds.forum_build(data, tmp_path)
    emulate = data / "models" / f"{network}.onnx"
    with (
        Model(tmp_path, emulate=emulate) as model,
        Model(tmp_path, emulate=emulate, tail="onnx") as slow,
    ):
        result, reference = (m.predict(data / "photos/bus.jpg") for m in (model, slow))
    assert (model.info.tail, model.device) == ("kernel", "emulator")
    assert [tensor.shape for tensor in model.info.inputs + model.info.outputs] == [
        (1, 644, 656, 4), (1, 40, 40, 256), (1, 20, 20, 256), (1, 80, 80, 256),
    ]  # fmt: skip
    np.testing.assert_allclose(result.raw, reference.raw, atol=1e-3, rtol=0)
    assert_bus_and_people(result, data)


def test_the_forum_build_on_the_metis_backend(data, tmp_path):
    manifest, frames = builds.forum_build(data, tmp_path), []
    chip = builds.forum_chip(data, manifest)

    def compute(inputs):
        frames.append((inputs[0].copy(), chip(inputs)))
        return frames[-1][1]

    image = cv2.imread(str(data / "photos/bus.jpg"))
    with Metis(compute).installed(), Model(tmp_path) as model:
        result = model.predict(image)
    assert_bus_and_people(result, data)
    ((sent, heads),) = frames
    tensor = plain.to_tensor(plain.letterbox(image, (640, 640))[0])
    params, padding = manifest["quantize_params"][0], manifest["n_padded_ch_inputs"][0]
    np.testing.assert_array_equal(sent, plain.quantize(tensor, *params, padding))
    graph = builds.session(tmp_path / "compiled_model/postprocess_graph.onnx")
    expected = builds.run(graph, builds.read_outputs(manifest, heads))[0]
    print(f"raw differs from the graph's by {np.abs(result.raw - expected).max()}")
    np.testing.assert_allclose(result.raw, expected, atol=1e-3, rtol=0)


def test_changed_anchors_change_the_boxes(data, tmp_path):
    builds.forum_build(data, tmp_path)
    options = {"emulate": data / "models/yolov5n.onnx", "iou": 1.0}
    before = Model(tmp_path, **options).predict(data / "photos/bus.jpg")
    path = tmp_path / "compiled_model/postprocess_graph.onnx"
    graph = onnx.load(path)
    for weights in graph.graph.initializer:
        values = onnx.numpy_helper.to_array(weights)
        if values.ndim == 5 and values.min() >= 10:
            weights.CopyFrom(onnx.numpy_helper.from_array(values / 2, weights.name))
    onnx.save(graph, path)
    model = Model(tmp_path, **options)
    after = model.predict(data / "photos/bus.jpg")
    assert model.info.tail == "kernel"
    np.testing.assert_allclose(after.raw[..., 2:4], before.raw[..., 2:4] / 2, rtol=1e-6)
    widths = [np.diff(result.boxes[0, ::2]) for result in (before, after)]
    np.testing.assert_allclose(widths[1], widths[0] / 2, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("forum-yolov5s", "postprocess_graph.onnx is missing"),
        ("zoo-yolov5s", "postprocess_graph.onnx is missing"),
        ("sdk-yolov5n-graph", "manifest"),
        ("sdk-focus-graph", "manifest"),
    ],
)
def test_incomplete_sets_are_refused_for_what_they_lack(data, name, cause):
    with pytest.raises(ModelError, match=cause):
        Model(data / "axelera" / name)


def runnable_copy(data, name, folder):
    shutil.copytree(data / "axelera" / name, folder, copy_function=shutil.copyfile)
    for path in [folder, *folder.rglob("*/")]:
        path.chmod(0o755)
    for program in folder.rglob("model.json"):
        write_blobs(program.parent)
    return folder


@pytest.mark.parametrize(
    ("name", "given", "taken"),
    [
        ("kitti-yolov8n", (1, 3, 640, 640), (1, 7, 8400)),
        ("zoo-squeezenet", (1, 3, 224, 224), (1, 1000)),
        ("pointnet", (1, 4, 255, 1), (1, 8, 1, 1)),
    ],
)
def test_complete_sets_run_by_the_vendors_formulas(data, tmp_path, name, given, taken):
    folder = runnable_copy(data, name, tmp_path / name)
    (path,) = folder.rglob("manifest.json")
    manifest, random, seen = json.loads(path.read_text()), np.random.default_rng(0), []
    heads = [random.integers(-128, 128, shape, np.int8) for shape in manifest["output_shapes"]]
    tensor = random.normal(0.5, 1, given).astype(np.float32)
    metis = Metis(lambda inputs: seen.append(inputs[0].copy()) or heads)
    with metis.installed(), Model(folder) as model:
        (output,) = model.run(tensor)
    params, padding = manifest["quantize_params"][0], manifest["n_padded_ch_inputs"][0]
    np.testing.assert_array_equal(seen[0], plain.quantize(tensor, *params, padding))
    expected = builds.read_outputs(manifest, heads)
    if manifest["postprocess_graph"]:
        expected = builds.run(builds.session(path.parent / "postprocess_graph.onnx"), expected)
    np.testing.assert_array_equal(output, expected[0].reshape(taken))


def test_pointnet_takes_no_pictures(data, tmp_path, scene):
    folder = runnable_copy(data, "pointnet", tmp_path / "pointnet")
    with Metis().installed(), Model(folder) as model:
        with pytest.raises(ModelError, match="not one picture"):
            model.predict(scene.image)
        with pytest.raises(InputError, match="expected shape"):
            model.run(np.zeros((1, 255, 4), np.float32))


@pytest.mark.parametrize("cores", ["1", "4"])
def test_the_zoo_builds_find_the_bus_once_they_have_a_graph(data, tmp_path, cores):
    folder = runnable_copy(data, "zoo-yolov5s", tmp_path / "zoo")
    (build,) = folder.rglob(cores)
    graph = data / "axelera/sdk-yolov5n-graph/yolov5n_postamble.onnx"
    shutil.copyfile(graph, build / "postprocess_graph.onnx")
    chip = builds.forum_chip(data, json.loads((build / "manifest.json").read_text()))
    with Metis(chip).installed(), Model(build) as model:
        assert_bus_and_people(model.predict(data / "photos/bus.jpg"), data)
    with Model(build, emulate=data / "models/yolov5n.onnx") as model:
        assert_bus_and_people(model.predict(data / "photos/bus.jpg"), data)


def test_the_real_focus_graph_runs_before_the_device(data, tmp_path):
    outputs = [(1, 7, 5, 5)]
    builds.write_build(
        tmp_path, (320, 320), outputs, builds.LOGITS, channels=12,
        input_padding=(0,) * 7 + (52,), preprocess_graph="focus.onnx",
    )  # fmt: skip
    graph = data / "axelera/sdk-focus-graph/focus_preprocess_graph.onnx"
    shutil.copyfile(graph, tmp_path / "focus.onnx")
    image, seen = np.random.default_rng(0).integers(0, 256, (640, 640, 3), np.uint8), []
    metis = Metis(lambda inputs: seen.append(inputs[0].copy()) or [np.zeros((1, 5, 5, 64), "i1")])
    with metis.installed(), Model(tmp_path) as model:
        model.predict(image, color="rgb")
    np.testing.assert_array_equal(seen[0][0, ..., 3:6].astype(int) + 128, image[1::2, ::2])
