"""`tail="kernel"`: the heads from behind HailoRT's NMS op."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from edgerun import Model, ModelError
from edgerun.vendors.hailo.heads import edited_file, expose_heads
from edgerun.vendors.hailo.hef import read_hef
from tests.support import builds, hailo_yolo, networks, plain, upstream
from tests.support.hefs import Group, Layer, Level, Nms, wrap, write_hef
from tests.support.standins import hailo_bytes
from tests.support.standins.hailo import Hailo

PICTURE = Layer("net/input", (64, 96, 3))
IMAGE = np.zeros((64, 96, 3), np.uint8)
STRIDES = (8, 16, 32)


def heads(*channels, size=(64, 96)):
    return [
        Layer(f"net/conv{s}_{i}", (size[0] // s, size[1] // s, c), scale=1 / 255)
        for s in STRIDES
        for i, c in enumerate(channels)
    ]


def test_a_real_file_is_edited_in_memory(data, tmp_path):
    path = data / "hef/yolov8n_nms_320_h8.hef"
    before, spec = path.read_bytes(), read_hef(path)
    (tmp_path / "edited.hef").write_bytes(edited_file(expose_heads(spec)))
    edited = read_hef(tmp_path / "edited.hef")  # which verifies the checksum
    assert (edited.nms, edited.inputs, edited.outputs) == (None, spec.inputs, spec.nms.heads)
    with Hailo().installed(), Model(path, tail="kernel") as model:
        assert model.predict(IMAGE).raw.shape == (1, 114, 2100)
        assert model.info.tail == "kernel"
    assert path.read_bytes() == before


def test_an_8l_file_is_edited_too(data):
    path = data / "hef/yolov8s_nms_h8l_metadata_only.hef"
    with Hailo(chip="hailo8l").installed(), Model(path, tail="kernel") as model:
        assert model.predict(IMAGE).raw.shape == (1, 4 + read_hef(path).nms.classes, 8400)


def test_real_weights_give_the_same_boxes_as_with_the_op(data, tmp_path):
    hailo, path, found = Hailo(), tmp_path / "v5.hef", 0
    bare = hailo_yolo.raw_heads(data, tmp_path / "bare.hef")
    behind_op = hailo_yolo.with_nms(data, path, hailo)
    with (
        hailo.installed(),
        Model(path, device_options={"api": "binding"}) as op,
        Model(path) as kernel,
    ):
        for photo, _ in upstream.expected_images(data, "yolov5n"):
            hailo.score_threshold, hailo.iou_threshold, hailo.compute = 0.25, 0.45, behind_op
            expected = op.predict(photo, multi_label=True)
            hailo.compute = lambda inputs: sorted(bare(inputs), key=len, reverse=True)
            result = kernel.predict(photo, multi_label=True)
            found += len(expected)
            assert result.class_ids.tolist() == expected.class_ids.tolist()
            np.testing.assert_allclose(result.boxes, expected.boxes, atol=0.01)
            np.testing.assert_allclose(result.scores, expected.scores, atol=1e-5)
            assert result.raw.shape == (1, 25200, 85)
        assert len(kernel.predict(photo, conf=0.01, iou=0.9)) > len(result)
    assert found > 10


@pytest.mark.parametrize(
    ("version", "hef"),
    [
        ("4.19.0", {"compiler": "3.27.0", "header_version": 0}),
        ("4.20.0", {"compiler": "3.30.0", "header_version": 1, "chip": "hailo8l"}),
        ("4.23.0", {"header_version": 2}),
        ("5.2.0", {"compiler": "5.2.0", "header_version": 3, "chip": "hailo10h"}),
    ],
)
def test_the_ops_own_anchors_decode_the_heads(tmp_path, caplog, version, hef):
    anchors = [(5, 7, 9, 11), (20, 14, 17, 33), (40, 50, 70, 30)]
    levels = tuple(Level(8 << i, i, anchors=anchors[i]) for i in (2, 0, 1))
    layers = heads(2 * 8)
    write_hef(tmp_path / "m.hef", [PICTURE], layers, nms=Nms("yolov5", 3, levels), **hef)
    random = np.random.default_rng(0)
    codes = [random.integers(0, 256, layer.shape, np.uint8) for layer in layers]
    with Hailo(lambda _: codes, version).installed():  # noqa: SIM117
        with Model(tmp_path / "m.hef", tail="kernel") as model:
            raw = model.predict(IMAGE).raw
    values = [(code / 255).transpose(2, 0, 1)[None] for code in codes]
    np.testing.assert_allclose(raw, plain.yolov5_rows(values, STRIDES, anchors), atol=1e-3)
    assert not caplog.text


def test_a_retrained_zoo_network_keeps_the_ops_anchors(tmp_path):
    anchors = [(5, 7, 9, 11, 3, 4), (20, 14, 17, 33, 9, 8), (40, 50, 70, 30, 90, 95)]
    levels = tuple(Level(8 << i, i, anchors=anchors[i]) for i in range(3))
    layers, picture = heads(255, size=(640, 640)), Layer("net/input", (640, 640, 3))
    nms = Nms("yolov5", 80, levels)
    write_hef(tmp_path / "m.hef", [picture], layers, nms=nms, groups=("yolov7",))
    codes = [np.full(layer.shape, 102, np.uint8) for layer in layers]
    with Hailo(lambda _: codes).installed(), Model(tmp_path / "m.hef", tail="kernel") as model:
        raw = model.predict(IMAGE).raw
    np.testing.assert_allclose(raw[0, [0, -1], 2:4], 0.8**2 * np.array([(5, 7), (90, 95)]), 1e-5)


@pytest.mark.parametrize(
    ("kind", "channels", "classes", "raw"),
    [
        ("yolov8", (64, 64), 64, (1, 68, 126)),
        ("yolov8", (64, 1), 1, (1, 5, 126)),
        ("yolox", (4, 1, 4), 4, (1, 126, 9)),
        ("yolox", (4, 1, 1), 1, (1, 126, 6)),
    ],
)
def test_the_op_settles_what_shapes_cannot(tmp_path, caplog, kind, channels, classes, raw):
    layers = heads(*channels)
    write_hef(tmp_path / "m.hef", [PICTURE], layers, nms=Nms(kind, classes))
    codes = [np.zeros(layer.shape, np.uint8) for layer in layers]
    codes[len(channels) - 1][3, 4, classes - 1] = 204
    codes[1][3, 4, -1] = 204 if kind == "yolov8" else 255
    with Hailo(lambda _: codes).installed(), Model(tmp_path / "m.hef", tail="kernel") as model:
        result = model.predict(IMAGE)
    assert (result.raw.shape, result.class_ids.tolist()) == (raw, [classes - 1])
    np.testing.assert_allclose(result.scores, [0.8], atol=1e-6)
    assert not caplog.text


def test_masks_come_from_the_kernel_where_hailort_is_too_old_for_its_own(tmp_path):
    layers = [replace(layer, scale=0.1, zero_point=128) for layer in heads(120)]
    layers.append(Layer("net/prototypes", (16, 24, 32), scale=0.1))
    write_hef(tmp_path / "m.hef", [PICTURE], layers, nms=Nms("yolov5_seg", 3), compiler="3.30.0")
    with Hailo(version="4.20.0").installed(), Model(tmp_path / "m.hef", tail="kernel") as model:
        assert (model.info.task, len(model.predict(IMAGE))) == ("segment", 0)


@pytest.mark.parametrize("levels", [1, 2, 3])
@pytest.mark.parametrize(
    ("kind", "channels"), [("yolov5", (24,)), ("yolov8", (64, 3)), ("yolox", (4, 1, 3))]
)
def test_a_file_with_an_nms_detects_by_default(tmp_path, kind, channels, levels):
    layers = heads(*channels)[: levels * len(channels)]
    write_hef(path := tmp_path / "m.hef", [PICTURE], layers, nms=Nms(kind, 3))
    with Hailo(library=True).installed(), Model(path) as model:
        assert (model.info.task, model.info.head) == ("detect", kind)


def test_only_the_chosen_group_is_edited(tmp_path):
    groups = [Group(name, [PICTURE], heads(24), Nms("yolov5", 3)) for name in ("day", "night")]
    write_hef(tmp_path / "m.hef", [], [], groups=groups)
    spec = expose_heads(read_hef(tmp_path / "m.hef", "night"))
    (edited := tmp_path / "edited.hef").write_bytes(edited_file(spec))
    assert read_hef(edited, "day").nms
    assert read_hef(edited, "night").outputs == spec.outputs


def test_the_weights_of_header_3_keep_their_alignment(tmp_path):
    path, hef = tmp_path / "m.hef", {"chip": "hailo10h", "header_version": 3}
    write_hef(path, [PICTURE], heads(24), nms=Nms("yolov5", 3), weights=b"WEIGHTS", **hef)
    edited = edited_file(expose_heads(read_hef(path)))
    assert edited.index(b"WEIGHTS") % 4096 == path.read_bytes().index(b"WEIGHTS") % 4096


def test_the_stand_in_refuses_a_stale_checksum_or_order(tmp_path):
    write_hef(path := tmp_path / "m.hef", [PICTURE], heads(24), nms=Nms("yolov5", 3), weights=b"")
    spec = expose_heads(read_hef(path))
    good = edited_file(spec)
    assert good == wrap(good[44:], 2)
    stale_order = edited_file(replace(spec, outputs=read_hef(path).outputs))
    stale_checksum = good[:12] + path.read_bytes()[12:20] + good[20:]
    stale_length = good[:8] + struct.pack(">I", len(good)) + good[12:]
    hailo = Hailo()
    assert hailo_bytes.load(good, hailo.require)
    for content, status in (stale_order, 8), (stale_checksum, 91), (stale_length, 91):
        with pytest.raises(Exception, match=f"error: {status} "):
            hailo_bytes.load(content, hailo.require)


@pytest.mark.parametrize("kind", ["yolov5", "yolov8"])
def test_the_emulator_gives_the_same_boxes_as_with_the_op(tmp_path, scene, kind):
    if kind == "yolov5":
        network, size = builds.shapes_network(tmp_path / "float.onnx"), (640, 640)
        anchors = (22, 21, 29, 28, 38, 36), (48, 46, 60, 57, 75, 71), (93, 88, 115, 109, 142, 135)
        levels = tuple(Level(8 << i, i, anchors=sizes) for i, sizes in enumerate(anchors))
        layers, nms = heads(30, size=size), Nms(kind, 5, levels)
    else:
        model = networks.yolov8(classes=3, size=(size := (64, 96)))
        network, nms = networks.save(model, tmp_path / "float.onnx"), Nms(kind, 3)
        layers = heads(64, 3)
        layers[::2] = [replace(layer, scale=0.1, zero_point=128) for layer in layers[::2]]
    write_hef(path := tmp_path / "m.hef", [Layer("net/input", (*size, 3))], layers, nms=nms)
    options = {"emulate": network, "multi_label": True}
    with (
        Model(path, device_options={"api": "binding"}, **options) as op,
        Model(path, **options) as kernel,
    ):
        expected, result = op.predict(scene.image), kernel.predict(scene.image)
    assert result.raw.shape == ((1, 25200, 10) if kind == "yolov5" else (1, 7, 126))
    assert len(result) == len(expected) > 0
    np.testing.assert_allclose(np.sort(result.boxes, 0), np.sort(expected.boxes, 0), atol=0.01)


@pytest.mark.parametrize(
    ("layers", "nms", "cause"),
    [
        ([Layer("net/nms", (3, 5, 10), format="NMS")], None, "chip itself decodes"),
        (heads(24), Nms("ssd", 3), "no kernel decodes the heads behind HailoRT's ssd op"),
        (heads(24), Nms("yolov5", 3, background=0), "background"),
        ([Layer("net/out", (3, 5, 7))], None, r"\(1, 3, 5, 7\)\] are no heads"),
    ],
)
def test_a_model_with_no_kernel_says_why(tmp_path, layers, nms, cause):
    write_hef(tmp_path / "m.hef", [PICTURE], layers, nms=nms)
    with pytest.raises(ModelError, match=cause):
        Model(tmp_path / "m.hef", tail="kernel")


def test_other_devices_use_their_kernel_or_say_why_not(tmp_path):
    with Model("shapes", tail="kernel") as model:
        assert model.info.tail == "kernel"
    with pytest.raises(ModelError, match="runs in float"):
        Model(networks.save(networks.yolov5(), tmp_path / "net.onnx"), tail="kernel")


def test_your_own_decoder_gets_the_heads(tmp_path):
    write_hef(tmp_path / "m.hef", [PICTURE], heads(24), nms=Nms("yolov5", 3))

    def decode(outputs):
        return {"scores": np.ones(1), "class_ids": [outputs["net/conv16_0"].shape[1]]}

    with Hailo().installed(), Model(tmp_path / "m.hef", tail="kernel", decoder=decode) as model:
        assert model.predict(IMAGE).class_ids.tolist() == [4]
