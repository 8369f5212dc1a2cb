"""Every head family with real weights, against upstream's answers."""

import json

import numpy as np
import onnx
import pytest

from edgerun import Model
from edgerun.loading import ModelPlan, read_source
from edgerun.tools.pack import pack
from tests.support import builds, plain, upstream
from tests.support.hefs import Layer, Nms, write_hef
from tests.support.standins.axelera import Metis
from tests.test_real_models import runnable_copy

MODELS = {
    "yolov8n-w8": ("detect", "yolov8", (1, 84, 8400)),
    "yolov8n-seg-w8": ("segment", "yolov8", (1, 116, 8400)),
    "yolo11n-pose-w8": ("pose", "yolov8", (1, 56, 8400)),
    "yolo26n-w8": ("detect", "yolo26", (1, 300, 6)),
    "yolo26n-obb-w8": ("obb", "yolo26", (1, 300, 7)),
    "yolox_nano": ("detect", "yolox", (1, 3549, 85)),
}


@pytest.mark.parametrize("name", [*MODELS, "yolox_nano.class-aware"])
def test_the_cpu_gives_upstreams_results(data, name):
    file = name.removesuffix(".class-aware")
    options = {"yolox_nano": {"agnostic": True}, "yolox_nano.class-aware": {"multi_label": True}}
    with Model(data / "models" / f"{file}.onnx", **options.get(name, {})) as model:
        for path, detections in upstream.expected_images(data, name):
            result = model.predict(path)
            for index, expected in upstream.pair_up(result, detections):
                row = result[index]
                if "mask_area" in expected:
                    assert row.box_mask.sum() == pytest.approx(expected["mask_area"], rel=0.03)
                if "keypoints" in expected:
                    errors = np.abs(row.keypoints - expected["keypoints"]).max(0)
                    assert (errors <= [upstream.BOX_PIXELS] * 2 + [upstream.SCORE]).all()
                if "xywhr" in expected:
                    errors = np.abs(np.subtract(row.rotated_box, expected["xywhr"]))
                    assert (errors <= [upstream.BOX_PIXELS] * 4 + [0.01]).all()
    assert (model.info.task, model.info.head, result.raw.shape) == MODELS[file]


@pytest.mark.parametrize("name", MODELS)
def test_a_file_with_no_metadata_is_recognised_too(data, tmp_path, name):
    network = onnx.load(data / "models" / f"{name}.onnx")
    del network.metadata_props[:]
    onnx.save(network, tmp_path / "bare.onnx")
    info = ModelPlan(*read_source(tmp_path / "bare.onnx")).info()
    assert (info.task, info.head) == MODELS[name][:2]


@pytest.mark.parametrize("name", MODELS)
def test_kernels_take_the_place_of_real_graphs(data, tmp_path, name):
    photo = data / "photos" / ("boats.jpg" if "obb" in name else "bus.jpg")
    folder = pack(data / "models" / f"{name}.onnx", [photo], tmp_path / "packed")
    with Model(folder) as fast, Model(folder, tail="onnx") as slow:
        ours, theirs = fast.predict(photo), slow.predict(photo)
    assert (fast.info.tail, fast.info.task, fast.info.head) == ("kernel", *MODELS[name][:2])
    assert len(ours) == len(theirs) > 3
    for row in theirs:
        twin = ours[np.abs(ours.boxes - row.box).max(1).argmin()]
        np.testing.assert_allclose(twin.box, row.box, atol=0.01)
        if row.keypoints is not None:
            np.testing.assert_allclose(twin.keypoints, row.keypoints, atol=0.01)
        if row.mask is not None:
            assert (twin.mask != row.mask).sum() < 5
    if fast.info.head != "yolo26":  # whose equal scores may come in any order
        np.testing.assert_allclose(ours.raw, theirs.raw, atol=1e-3)
    assert (ours.draw(photo) != theirs[:0].draw(photo)).any()


def test_the_kitti_graph_is_reproduced(data, tmp_path):
    folder = runnable_copy(data, "kitti-yolov8n", tmp_path / "kitti") / "compiled_tracker2d"
    manifest, random = json.loads((folder / "manifest.json").read_text()), np.random.default_rng(5)
    heads = [random.integers(-128, 128, shape, np.int8) for shape in manifest["output_shapes"]]
    with Metis(lambda _: heads).installed(), Model(folder) as model:
        result = model.predict(np.zeros((375, 1242, 3), np.uint8))
    assert (model.info.tail, model.info.head, len(model.info.labels)) == ("kernel", "yolov8", 3)
    graph = builds.session(folder / "postprocess_graph.onnx")
    (expected,) = builds.run(graph, builds.read_outputs(manifest, heads))
    print(f"raw differs from the graph's by {np.abs(result.raw - expected).max()}")
    np.testing.assert_allclose(result.raw, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("path", "task", "head", "classes"),
    [
        ("hef/yolov5n_seg_h8.hef", "segment", "yolov5", 80),
        ("hef/mobilenet_v2_11cls_h8.hef", "tensors", None, 0),  # logits, until labels name them
        ("hef/yolov8n_nms_320_h8.hef", "detect", "yolov8", 110),
        ("axelera/zoo-squeezenet", "classify", None, 1000),
        ("hef/xfeat_2ctx_h8.hef", "tensors", None, 0),
        ("hef/lightface_slim_h10.hef", "detect", "lightface", 1),
        ("axelera/pointnet", "tensors", None, 0),
    ],
)
def test_real_files_are_taken_for_what_they_are(data, path, task, head, classes):
    info = ModelPlan(*read_source(data / path)).info()
    assert (info.task, info.head, len(info.labels)) == (task, head, classes)


@pytest.mark.parametrize("nms", [None, Nms("yolox", 80)])
def test_an_emulated_yolox_hef_gets_yoloxs_own_preprocessing(data, tmp_path, nms):
    branches = (4, 8 / 255, 90), (1, 1 / 255, 0), (80, 1 / 255, 0)
    heads = [
        Layer(f"net/{grid}_{channels}", (grid, grid, channels), "uint8", scale, zero)
        for grid in (52, 26, 13)
        for channels, scale, zero in branches
    ]
    write_hef(tmp_path / "x.hef", [Layer("net/input", (416, 416, 3))], heads, nms=nms)
    with Model(tmp_path / "x.hef", emulate=data / "models/yolox_nano.onnx") as model:
        result = model.predict(data / "photos/bus.jpg")
    expected = dict(upstream.expected_images(data, "yolox_nano"))[data / "photos/bus.jpg"]
    np.testing.assert_allclose(result.scores, [d["score"] for d in expected], atol=0.01)
    assert all(plain.iou(np.array(d["box"]), result.boxes).max() > 0.9 for d in expected)


def with_last_node(path, out, kind, *constants, **attributes):
    network = onnx.load(path)
    graph, output = network.graph, network.graph.output[0]
    graph.initializer.extend(onnx.numpy_helper.from_array(value, "constant") for value in constants)
    inputs = [output.name] + ["constant"] * len(constants)
    graph.node.append(onnx.helper.make_node(kind, inputs, ["changed"], **attributes))
    output.name = "changed"
    output.type.tensor_type.ClearField("shape")
    onnx.save(network, out)
    return out


@pytest.mark.parametrize("name", ["yolov8n-w8", "yolov8n-seg-w8", "yolo11n-pose-w8"])
def test_a_transposed_export_gives_the_same_objects(data, tmp_path, name):
    path = with_last_node(
        data / "models" / f"{name}.onnx", tmp_path / "t.onnx", "Transpose", perm=(0, 2, 1)
    )
    expected = dict(upstream.expected_images(data, name))[data / "photos/bus.jpg"]
    assert len(upstream.pair_up(Model(path).predict(data / "photos/bus.jpg"), expected)) > 3


def test_boxes_in_fractions_are_not_taken_for_pixels(data, tmp_path):
    units = np.float32([640] * 4 + [1, 1])
    path = with_last_node(data / "models/yolo26n-w8.onnx", tmp_path / "n.onnx", "Div", units)
    expected = dict(upstream.expected_images(data, "yolo26n-w8"))[data / "photos/bus.jpg"]
    assert len(upstream.pair_up(Model(path).predict(data / "photos/bus.jpg"), expected)) > 3
