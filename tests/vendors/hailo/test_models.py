"""`Model` on a HEF: inputs, raw heads and NMS outputs, on the stand-in and the emulator."""

import json
import struct
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgerun import DeviceError, InputError, Model
from tests.support import builds, hailo_yolo, plain, upstream
from tests.support.hefs import Layer, Level, Nms, write_hef
from tests.support.networks import ANCHORS, STRIDES
from tests.support.standins.hailo import Hailo

H10 = {"chip": "hailo10h", "compiler": "5.1.0", "header_version": 3}
BINDING = {"api": "binding"}  # for HailoRT's own NMS
PICTURE = Layer("net/input", (64, 96, 3))
VECTOR = Layer("net/out", (3, 5, 7), scale=0.1)
IMAGE = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)


def recall(model, data):
    """The share of upstream's detections of 0.35 or more that are found at IoU 0.8."""
    found = []
    for path, detections in upstream.expected_images(data, "yolov5n"):
        result = model.predict(path)
        for wanted in (d for d in detections if d["score"] >= 0.35):
            boxes = result.boxes[result.class_ids == wanted["class_id"]]
            found.append(plain.iou(np.array(wanted["box"]), boxes).max(initial=0) >= 0.8)
    print(f"found {sum(found)} of {len(found)}")
    return np.mean(found)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("sigmoid", [True, False])
def test_real_weights_as_raw_heads(data, tmp_path, dtype, sigmoid):
    compute = hailo_yolo.raw_heads(data, tmp_path / "v5.hef", dtype, sigmoid=sigmoid)
    config = None if sigmoid else {"head": "yolov5"}  # logits could be Darknet's
    with Hailo(compute).installed(), Model(tmp_path / "v5.hef", config=config) as model:
        assert recall(model, data) >= 0.95
        assert model.predict(IMAGE).raw.shape == (1, 25200, 85)


def test_real_weights_behind_nms(data, tmp_path):
    hailo = Hailo()
    hailo.compute = hailo_yolo.with_nms(data, tmp_path / "v5.hef", hailo)
    with hailo.installed(), Model(tmp_path / "v5.hef", device_options=BINDING) as model:
        assert recall(model, data) >= 0.95


@pytest.mark.parametrize("nms", [None, Nms("yolov5", 5), Nms("yolov5", 5, boxes_only=True)])
@pytest.mark.parametrize("layout", ["NHWC", "NV12", "RGBX"])
def test_an_emulated_hef_finds_what_was_drawn(tmp_path, scene, nms, layout):

    network = builds.shapes_network(tmp_path / "float.onnx")
    anchors = [(22, 21, 29, 28, 38, 36), (48, 46, 60, 57, 75, 71), (93, 88, 115, 109, 142, 135)]
    heads = [Layer(f"net/conv{g}", (g, g, 30), scale=1 / 255) for g in (80, 40, 20)]
    picture = {
        "NHWC": Layer("net/input", (640, 640, 3)),
        "RGBX": Layer("net/input", (640, 640, 4)),
        "NV12": Layer("net/input", (320, 640, 3), format="NV12"),
    }[layout]
    levels = tuple(Level(8 << i, i, anchors=sizes) for i, sizes in enumerate(anchors))
    write_hef(tmp_path / "m.hef", [picture], heads, nms=nms and replace(nms, levels=levels))
    with Model(
        tmp_path / "m.hef", emulate=network, config=None if nms else {"anchors": anchors}
    ) as model:
        result = model.predict(scene.image)
    assert len(result) == len(scene.boxes)
    for box, class_id in zip(scene.boxes, scene.class_ids, strict=True):
        assert plain.iou(box, result.boxes[result.class_ids == class_id]).max() > 0.8


@pytest.mark.parametrize("dtypes", [("uint8",) * 3, ("uint16", "uint8", "uint16")])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("classes", [2, 40])
def test_raw_heads_of_any_type_match_plain_numpy(tmp_path, dtypes, per_channel, classes):
    random, channels = np.random.default_rng(1), 3 * (5 + classes)
    layers, codes, heads = [], [], []
    for stride, dtype in zip(STRIDES, dtypes, strict=True):
        top, shape = np.iinfo(dtype).max, (64 // stride, 96 // stride, channels)
        scale = np.float32(random.uniform(8, 12, channels if per_channel else None) / top)
        stated = tuple(scale.tolist()) if per_channel else float(scale)
        layers.append(Layer(f"net/conv{stride}", shape, dtype, stated, top * 2 // 3))
        codes.append(random.integers(0, top, shape, dtype))
        heads.append(plain.sigmoid((np.float32(codes[-1]) - top * 2 // 3) * scale))
    write_hef(tmp_path / "m.hef", [PICTURE], layers, **H10)
    with (
        Hailo(lambda _: codes, "5.2.0").installed(),
        Model(tmp_path / "m.hef", config={"head": "yolov5", "anchors": ANCHORS}) as model,
    ):
        result = model.predict(IMAGE, conf=0.6)
    rows = plain.yolov5_rows([h.transpose(2, 0, 1)[None] for h in heads], STRIDES, ANCHORS)
    np.testing.assert_allclose(result.raw, rows, atol=1e-3)
    _, ids, scores = plain.select(
        plain.corners(rows[0]), rows[0, :, 4:5] * rows[0, :, 5:], conf=0.6
    )
    np.testing.assert_allclose(result.scores, scores, atol=1e-5)
    assert sorted(result.class_ids) == sorted(ids)


def sent_to_the_chip(path, picture, act):
    write_hef(path, picture, [VECTOR])
    seen = []

    def compute(inputs):
        seen.extend(buffer.copy() for buffer in inputs)
        return [np.full(VECTOR.shape, 30, np.uint8)]

    with Hailo(compute).installed(), Model(path) as model:
        np.testing.assert_allclose(act(model), np.full((1, *VECTOR.shape), 3.0))
    return seen


RGB = IMAGE[..., ::-1]
I420 = cv2.cvtColor(IMAGE, cv2.COLOR_BGR2YUV_I420)
NV12 = np.concatenate([I420[:64].ravel(), I420[64:].reshape(2, -1).T.ravel()])
IMAGENET = plain.to_tensor(IMAGE, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@pytest.mark.parametrize(
    ("picture", "expected"),
    [
        (PICTURE, RGB),
        (replace(PICTURE, scale=1 / 255), RGB),
        (
            replace(PICTURE, scale=0.01872340589761734, zero_point=114),
            plain.quantize(IMAGENET, 0.01872340589761734, 114, [0] * 8, np.uint8),
        ),
        (Layer("net/input", (64, 96, 4)), np.pad(RGB, ((0, 0), (0, 0), (0, 1)))),
        (Layer("net/input", (32, 96, 3), format="NV12"), NV12),
        (Layer("net/input", (32, 96, 3), format="I420"), I420),
    ],
    ids=["folded", "0..1", "imagenet", "rgbx", "nv12", "i420"],
)
def test_each_kind_of_input_gets_its_bytes(tmp_path, picture, expected):
    (sent,) = sent_to_the_chip(tmp_path / "m.hef", [picture], lambda m: m.predict(IMAGE).raw)
    np.testing.assert_array_equal(sent.ravel(), expected.ravel())


def test_run_takes_several_inputs_in_real_units(tmp_path):
    inputs = [Layer("net/a", (2, 2, 3), scale=0.5, zero_point=10), Layer("net/b", (4,), "uint16")]
    tensors = np.full((1, 2, 2, 3), -2.0), np.array([0.0, 1, 300, 1e6])
    first, second = sent_to_the_chip(tmp_path / "m.hef", inputs, lambda m: m.run(*tensors)[0])
    assert (set(first.ravel()), second.tolist()) == ({6}, [0, 1, 300, 65535])


def nms_model(path, kind="yolov8", **nms):
    channels = {"yolov8": (64, 3), "yolov5": (24,), "yolox": (4, 1, 3)}[kind]
    heads = [
        Layer(f"net/conv{s}_{c}", (64 // s, 96 // s, c), scale=1 / 255)
        for s in STRIDES
        for c in channels
    ]
    write_hef(path, [PICTURE], heads, nms=Nms(kind, 3, max_per_class=4, **nms))
    return path


# class, then y_min, x_min, y_max, x_max and score. The second and third are one box.
RECORDS = [
    (2, 0.25, 0.5, 0.75, 1.25, 0.9),
    (0, 0.0, 0.125, 0.5, 0.25, 0.8),
    (2, 0.0, 0.125, 0.5, 0.25, 0.5),
]


def by_class(records=RECORDS):
    values = []
    for class_id in range(3):
        own = [record[1:] for record in records if record[0] == class_id]
        values += [len(own), *np.ravel(own)]
    return np.float32(values + [9] * (63 - len(values)))


def by_score():
    packed = b"".join(struct.pack("<5fH", *record[1:], record[0]) for record in RECORDS)
    return np.frombuffer(struct.pack("<H", len(RECORDS)) + packed, np.uint8)


@pytest.mark.parametrize("sorted_by_score", [False, True])
def test_nms_records_become_boxes_in_the_images_pixels(tmp_path, sorted_by_score):
    path, buffer = nms_model(tmp_path / "m.hef"), by_score() if sorted_by_score else by_class()
    with (
        Hailo(lambda _: [buffer]).installed(),
        Model(path, device_options={"nms_by_score": sorted_by_score, **BINDING}) as model,
    ):
        wide = np.zeros((64, 192, 3), np.uint8)  # halved, with 16 rows of border above
        result = model.predict(wide)
        assert model.predict(wide, multi_label=True).class_ids.tolist() == [2, 0, 2]
        assert model.predict(wide, conf=0.85).class_ids.tolist() == [2]
        assert model.predict(wide, classes=[0]).class_ids.tolist() == [0]
    np.testing.assert_allclose(result.boxes, [[96, 0, 192, 64], [24, 0, 48, 32]], atol=1e-4)
    np.testing.assert_allclose(result.scores, [0.9, 0.8])
    assert result.raw.shape == (1, 7, 3)
    np.testing.assert_allclose(result.raw[0, :, 0], [84, 32, 72, 32, 0, 0, 0.9], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "reported"),
    [
        ("yolov8", (1 / 8, 1 / 8, 3 / 8, 3 / 8)),
        ("yolov5", (3 / 8, 3 / 8, 5 / 8, 5 / 8)),
        ("yolox", (1 / 4, 1 / 4, 3 / 4, 3 / 4)),
    ],
)
def test_a_wrong_configured_size_is_undone(tmp_path, kind, reported):
    path = nms_model(tmp_path / "m.hef", kind, image_size=(128, 192))
    with (
        Hailo(lambda _: [by_class([(1, *reported, 0.9)])]).installed(),
        Model(path, device_options=BINDING) as model,
    ):
        result = model.predict(IMAGE)
    np.testing.assert_allclose(result.boxes, [[24, 16, 72, 48]])
    if kind != "yolov8":
        np.testing.assert_allclose(result.raw, [[[48, 32, 48, 32, 0.9, 0, 1, 0]]])


def test_thresholds_reach_hailort_or_are_refused(tmp_path):
    with (
        Hailo().installed() as hailo,
        Model(nms_model(tmp_path / "m.hef"), device_options=BINDING, conf=0.1, iou=0.3) as model,
    ):
        assert (hailo.score_threshold, hailo.iou_threshold) == (0.1, 0.3)
        for options in {"conf": 0.05}, {"iou": 0.5}:
            with pytest.raises(InputError, match="cannot take effect"):
                model.predict(IMAGE, **options)
        assert model.predict(IMAGE, conf=0.5, iou=0.3).raw.shape == (1, 7, 0)


def test_run_clears_what_follows_the_last_class(tmp_path):
    with (
        Hailo(lambda _: [by_class()]).installed(),
        Model(nms_model(tmp_path / "m.hef"), device_options=BINDING) as model,
    ):
        (output,) = model.run(np.zeros((64, 96, 3), np.float32))
    np.testing.assert_array_equal(output[0], np.where(by_class() == 9, 0, by_class()))


@pytest.mark.parametrize(
    ("at", "value"), [(0, 5), (0, -1), (0, np.nan), (0, 1e30), (1, np.nan), (3, np.inf), (2, 2)]
)
def test_a_nonsensical_buffer_is_an_error(tmp_path, at, value):
    buffer = by_class()
    buffer[at] = value
    with (
        Hailo(lambda _: [buffer]).installed(),
        Model(nms_model(tmp_path / "m.hef"), device_options=BINDING) as model,
        pytest.raises(DeviceError, match="make no sense"),
    ):
        model.predict(IMAGE)


def test_a_newer_compiler_is_a_warning_that_names_both_versions(tmp_path, caplog):
    write_hef(tmp_path / "m.hef", [PICTURE], [VECTOR], compiler="3.33.0", header_version=2)
    with Hailo(version="4.21.0").installed(), Model(tmp_path / "m.hef"):
        assert "4.23 or later, but HailoRT 4.21" in caplog.text


def test_inspect_needs_no_vendor_no_numba_and_no_onnxruntime(tmp_path):
    code = (
        "import sys; from edgerun.cli import main; main(sys.argv[1:], standalone_mode=False);"
        "assert not {'numba', 'onnxruntime'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", code, "inspect", nms_model(tmp_path / "m.hef"), "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (report["head"], report["hef"]["chip"]) == ("yolov8", "hailo8")
    assert (report["inputs"][0]["shape"], len(report["outputs"])) == ([64, 96, 3], 6)


def test_byte_masks_land_in_their_boxes(tmp_path):
    heads = [
        Layer(f"net/conv{s}", (64 // s, 96 // s, 120), scale=0.1, zero_point=128) for s in STRIDES
    ]
    heads.append(Layer("net/prototypes", (16, 24, 32), scale=0.1))
    write_hef(tmp_path / "m.hef", [PICTURE], heads, nms=Nms("yolov5_seg", 3))
    masks = np.random.default_rng(0).integers(0, 2, (2, 32, 24), np.uint8)
    records = [(0.25, 0.5, 0.75, 0.75, 0.9, 2), (0.5, 0.0, 1.0, 0.25, 0.8, 1)]
    buffer = struct.pack("<H", 2) + b"".join(
        struct.pack("<5fHQQ", *record, mask.size, 1234) + mask.tobytes()
        for record, mask in zip(records, masks, strict=True)
    )
    with (
        Hailo(lambda _: [buffer]).installed(),
        Model(tmp_path / "m.hef", device_options=BINDING) as model,
    ):
        result = model.predict(IMAGE)
    expected = np.zeros((2, 64, 96), bool)
    expected[0, 16:48, 48:72], expected[1, 32:, :24] = masks
    np.testing.assert_array_equal(result.masks, expected)


def test_kernels_can_be_compiled_with_no_device(tmp_path):
    code = (
        "import sys; from edgerun.cli import main; main(sys.argv[1:], standalone_mode=False);"
        "from edgerun.vendors.hailo import nms_kernels as records;"
        "from edgerun.preprocess.kernels import resizing;"
        "assert records.by_class.signatures and resizing.by_taps.signatures"
    )
    arguments = ["inspect", nms_model(tmp_path / "m.hef"), "--compile-kernels"]
    arguments += ["--device-option", "api=binding"]
    assert subprocess.run([sys.executable, "-c", code, *arguments], check=False).returncode == 0
