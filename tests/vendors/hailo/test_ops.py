"""HailoRT's ops on the host: argmax, softmax, masks in each release, and a resize before NMS."""

import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgerun import DeviceError, Model, ModelError
from tests.support import builds, plain
from tests.support.hefs import Layer, Level, Nms, write_hef
from tests.support.standins.hailo import Hailo
from tests.vendors.hailo.test_models import H10, IMAGE, PICTURE, by_class

STRIDES = (8, 16, 32)


def test_an_argmax_gives_indices_whatever_scale_hailort_reports(tmp_path):
    layer = Layer("net/out", (64, 96, 19), scale=0.25, zero_point=100, logits="argmax")
    write_hef(tmp_path / "m.hef", [PICTURE], [layer])
    indices = np.random.default_rng(0).integers(0, 19, (64, 96), np.uint8)
    with Hailo(lambda _: [indices]).installed(), Model(tmp_path / "m.hef") as model:
        np.testing.assert_array_equal(model.run(np.float32(IMAGE))[0], indices[None])


@pytest.mark.parametrize("pad", ["UINT8", "UINT16", "FLOAT32"])
def test_a_softmax_gives_probabilities_whatever_its_pads_type(tmp_path, pad):
    layer = Layer("net/out", (4,), scale=0.25, zero_point=100, logits="softmax", softmax_type=pad)
    write_hef(tmp_path / "m.hef", [PICTURE], [layer])
    scores = np.float32([0.1, 0.2, 0.65, 0.05])
    with Hailo(lambda _: [scores]).installed(), Model(tmp_path / "m.hef") as model:
        np.testing.assert_array_equal(model.run(np.float32(IMAGE))[0], scores[None])


def with_masks(path, version):
    heads = [
        Layer(f"net/conv{s}", (64 // s, 96 // s, 120), scale=0.1, zero_point=128) for s in STRIDES
    ]
    heads.append(Layer("net/prototypes", (16, 24, 32), scale=0.1))
    hef = H10 if version > "5" else {"compiler": "3.28.0", "header_version": 1}
    write_hef(path, [PICTURE], heads, nms=Nms("yolov5_seg", 3, max_per_class=3), **hef)
    return path


def whole_picture_masks(count, version):
    masks = np.random.default_rng(0).integers(0, 2, (count, 64, 96), np.uint8)
    buffer = struct.pack("<H", count)
    for index, mask in enumerate(masks):
        buffer += struct.pack("<5fHQQ", 0, 0, 1, 1, 0.9 - index / 50, index % 3, mask.size, 1234)
        if version >= "5.2":
            buffer += struct.pack("<Q", len(buffer) + 8)
        buffer += mask.tobytes()
    return masks, buffer


@pytest.mark.parametrize("version", ["4.21.0", "4.23.0", "5.1.0", "5.2.0"])
def test_masks_of_a_crowd_arrive_in_each_release(tmp_path, version):
    masks, buffer = whole_picture_masks(7, version)
    path = with_masks(tmp_path / "m.hef", version)
    with (
        Hailo(lambda _: [buffer], version).installed(),
        Model(path, device_options={"api": "binding"}, multi_label=True) as model,
    ):
        np.testing.assert_array_equal(model.predict(IMAGE).masks, masks)


@pytest.mark.parametrize("version", ["4.18.0", "4.19.0", "4.20.0"])
def test_older_releases_are_refused_masks(tmp_path, version):
    with Hailo(version=version).installed(), pytest.raises(ModelError, match=r"4\.21.*kernel"):
        Model(with_masks(tmp_path / "m.hef", version), device_options={"api": "binding"})


def test_masks_that_do_not_fit_name_the_option_that_makes_room(tmp_path):
    masks, buffer = whole_picture_masks(9, "4.23.0")
    path = with_masks(tmp_path / "m.hef", "4.23.0")
    with Hailo(lambda _: [buffer]).installed():
        with Model(path, device_options={"api": "binding"}) as model:
            for _ in range(7):  # more than a faulty chip is given
                with pytest.raises(DeviceError, match="mask_areas"):
                    model.predict(IMAGE)
            assert model.stats.reopens == 0
        with Model(path, device_options={"mask_areas": 9}, multi_label=True) as model:
            np.testing.assert_array_equal(model.predict(IMAGE).masks, masks)


def test_mask_areas_needs_masks(tmp_path):
    write_hef(tmp_path / "m.hef", [PICTURE], [Layer("net/out", (3, 5, 7))])
    with pytest.raises(ModelError, match="mask_areas cannot apply"):
        Model(tmp_path / "m.hef", device_options={"mask_areas": 4})


@pytest.mark.parametrize("layout", ["NHWC", "NV12"])
@pytest.mark.parametrize("kind", ["yolov8", "yolov5", "yolox"])
def test_boxes_behind_a_resize_on_the_chip_are_right_as_they_come(tmp_path, kind, layout):
    channels = {"yolov8": (64, 3), "yolov5": (24,), "yolox": (4, 1, 3)}[kind]
    heads = [Layer(f"net/c{s}_{c}", (64 // s, 64 // s, c)) for s in STRIDES for c in channels]
    levels = {
        "yolov8": [Level(8 << i, 2 * i, 2 * i + 1) for i in range(3)],
        "yolov5": [Level(8 << i, i, anchors=(4, 4) * 3) for i in range(3)],
        "yolox": [Level(8 << i, 3 * i, 3 * i + 2, 3 * i + 1) for i in range(3)],
    }[kind]
    picture = Layer("net/input", (108 if layout == "NHWC" else 54, 192, 3), format=layout)
    nms = Nms(kind, 3, tuple(levels), image_size=(64, 64), max_per_class=4)
    write_hef(path := tmp_path / "m.hef", [picture], heads, nms=nms)
    buffer = by_class([(1, 0.25, 0.125, 0.75, 0.5, 0.9)])
    with Hailo(lambda _: [buffer]).installed(), Model(path) as model:
        result = model.predict(np.zeros((108, 192, 3), np.uint8))
        assert "nms size" not in model.info.inferred
    np.testing.assert_allclose(result.boxes, [[24, 27, 96, 81]], atol=1e-4)
    with pytest.raises(ModelError, match="chip resizes"):
        Model(path, tail="kernel")


def test_the_emulator_resizes_as_the_chip_does(tmp_path, scene):
    network = builds.shapes_network(tmp_path / "float.onnx")
    anchors = [(22, 21, 29, 28, 38, 36), (48, 46, 60, 57, 75, 71), (93, 88, 115, 109, 142, 135)]
    levels = tuple(Level(8 << i, i, anchors=sizes) for i, sizes in enumerate(anchors))
    heads = [Layer(f"net/conv{g}", (g, g, 30), scale=1 / 255) for g in (80, 40, 20)]
    nms = Nms("yolov5", 5, levels, image_size=(640, 640))
    write_hef(tmp_path / "m.hef", [replace(PICTURE, shape=(960, 1280, 3))], heads, nms=nms)
    square = np.full((1280, 1280, 3), 114, np.uint8)
    square[: len(scene.image)] = scene.image
    with Model(tmp_path / "m.hef", emulate=network) as model:
        result = model.predict(cv2.resize(square, (1280, 960)))
    assert len(result) == len(scene.boxes)
    for box, class_id in zip(scene.boxes * [1, 0.75, 1, 0.75], scene.class_ids, strict=True):
        assert plain.iou(box, result.boxes[result.class_ids == class_id]).max() > 0.8
