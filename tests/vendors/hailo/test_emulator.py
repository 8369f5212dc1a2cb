import logging
import math
import struct
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from edgerun.core.config import Config, Settings
from edgerun.core.spec import NmsLevel, NmsSpec, TensorSpec
from edgerun.errors import DeviceError, ModelError
from edgerun.loading.devices import open_emulator
from edgerun.loading.files import read_spec
from edgerun.vendors.hailo.spec import HefModelSpec, HefSpec
from tests.support import networks
from tests.support.hefs import Layer, Nms, write_hef
from tests.support.networks import ANCHORS, STRIDES, WIDTH, Builder

PLAIN = Config(mean=0.0, std=1.0)
PIXELS = {"dtype": "u1"}
UNIT = {"scale": 1 / 65535}
LOGITS = {"scale": 1 / 512, "zero_point": 32768}


def tensor(*shape, dtype="u2", **more):
    return TensorSpec("t", shape, np.dtype(dtype), (1, *shape), has_batch_axis=False, **more)


def hef(outputs, inputs=None, nms=None):
    inputs = inputs or [tensor(64, 64, 3, **PIXELS)]
    path, needs = Path("x.hef"), HefSpec("hailo8", "3.30.0", 1, (26,), "net", ("net",))
    return HefModelSpec(path, "hef", path, tuple(inputs), tuple(outputs), nms=nms, hef=needs)


def photo(side=64):
    coarse = np.random.default_rng(1).integers(0, 256, (8, 8, 3), np.uint8)
    return cv2.resize(coarse, (side, side))[None]


def floats(model, pixels, divisor=255):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"images": pixels.transpose(0, 3, 1, 2).astype("f4") / divisor})


def real(tensor, codes):
    assert (codes.shape, codes.dtype) == ((1, *tensor.shape), tensor.dtype)
    return (codes.astype(float) - tensor.zero_point) * tensor.scale


@pytest.fixture
def emulate(tmp_path):
    def emulate(spec, model, config=PLAIN, options=(), **more):
        path = model if isinstance(model, Path) else networks.save(model, tmp_path / "net.onnx")
        emulate.settings = Settings(config)
        return open_emulator(spec, path, emulate.settings, {"threads": 1, **dict(options)}, **more)

    return emulate


def passing(*shapes):
    """Gives its inputs back, through a layer."""
    net, inputs, outputs = Builder(shapes[0]), [], []
    for index, shape in enumerate(shapes):
        inputs.append(onnx.helper.make_tensor_value_info(f"x{index}", 1, shape))
        outputs.append((net.op("Conv", f"x{index}", np.eye(shape[1])[..., None, None]), shape))
    model = net.model(*outputs)
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    return model


@pytest.mark.parametrize(
    ("config", "usual", "expected"),
    [
        (PLAIN, Config(mean=0.5), [1, 0.2, 0]),
        (Config(), Config(mean=(0.5, 0.2, 0.1), std=0.5), [1, 0, -0.2]),
        (Config(), Config(std=0.1, channels="bgr"), [0, 2, 10]),
        (Config(channels="bgr"), Config(std=0.1, channels="bgr"), [10, 2, 0]),
    ],
)
def test_folded_normalization(emulate, config, usual, expected):
    spec = hef([tensor(4, 6, 3, **LOGITS)], [tensor(4, 6, 3, **PIXELS)])
    backend = emulate(spec, passing((1, 3, 4, 6)), config, preprocess_defaults=usual)
    [codes] = backend.run([np.tile(np.uint8([255, 51, 0]), (1, 4, 6, 1))])
    np.testing.assert_allclose(real(spec.outputs[0], codes)[0, 1, 2], expected, atol=1e-3)
    assert "emulated normalization" in emulate.settings.assumed
    assert ("emulated channels" in emulate.settings.assumed) == (expected == [0, 2, 10])


def test_unknown_normalization_is_refused(emulate):
    with pytest.raises(ModelError, match="set `mean` and `std`"):
        emulate(hef([tensor(64, 64, 3, **LOGITS)]), passing((1, 3, 64, 64)), Config())


@pytest.mark.parametrize(
    ("shape", "yuv", "data"),
    [  # BT.601 gives Y 81, U 90 and V 240 for pure red
        ((4, 6, 4), None, [255, 0, 0, 99] * 24),
        ((2, 6, 3), "nv12", [81] * 24 + [90, 240] * 6),
        ((2, 6, 3), "nv21", [81] * 24 + [240, 90] * 6),
        ((2, 6, 3), "i420", [81] * 24 + [90] * 6 + [240] * 6),
        ((4, 6, 2), "yuyv", [81, 90, 81, 240] * 12),
    ],
)
def test_picture_formats(emulate, shape, yuv, data):
    spec = hef([tensor(4, 6, 3, **LOGITS)], [tensor(*shape, yuv=yuv, **PIXELS)])
    [codes] = emulate(spec, passing((1, 3, 4, 6))).run([np.uint8(data).reshape(1, *shape)])
    assert np.abs(real(spec.outputs[0], codes) - [1, 0, 0]).max() < 0.01


def test_several_inputs_cubes_and_per_channel_scales(emulate, caplog):
    shapes, scales = [(4, 4, 4), (2, 6, 3)], (1.0, 0.5, 0.25, 0.125)
    inputs = [tensor(*shape, dtype="u1", scale=0.5, zero_point=8) for shape in shapes]
    outputs = [tensor(2, 6, 3, **LOGITS), tensor(4, 4, 4, scale=scales, zero_point=(40.0,) * 4)]
    backend = emulate(hef(outputs, inputs), passing((1, 3, 2, 6), (1, 4, 4, 4)), Config())
    given = [2 * np.arange(math.prod(s), dtype="u1").reshape(1, *s) for s in shapes]
    with caplog.at_level(logging.WARNING):
        results = backend.run(given)
    for output, codes, sent in zip(outputs, results, given[::-1], strict=True):
        np.testing.assert_array_equal(real(output, codes), sent / 2 - 4)
    assert not caplog.records
    with pytest.raises(DeviceError, match="takes the buffers"):
        backend.run(given[::-1])


@pytest.mark.parametrize("shape", [(10,), (1, 1, 10)])
@pytest.mark.parametrize("in_network", [False, True])
@pytest.mark.parametrize("output", [LOGITS, UNIT, {"dtype": "f4"}])
def test_classifiers(emulate, shape, in_network, output):
    spec = hef([tensor(*shape, **output)])
    [codes] = emulate(spec, networks.classifier(size=(64, 64), softmax=in_network)).run([photo()])
    [expected] = floats(networks.classifier(size=(64, 64), softmax=output != LOGITS), photo())
    np.testing.assert_allclose(real(spec.outputs[0], codes).ravel(), expected[0], atol=2e-3)


def test_heads_of_equal_shape_go_by_range_or_are_refused(emulate):
    model = networks.yolov8(64)
    outputs = [tensor(side, side, 64, **q) for side in (8, 4, 2) for q in (UNIT, LOGITS)]
    results = emulate(hef(outputs), model).run([photo()])
    scores = np.concatenate([codes.reshape(-1, 64) / 65535 for codes in results[::2]])
    np.testing.assert_allclose(scores, floats(model, photo())[0][0, 4:].T, atol=1e-4)
    with pytest.raises(ModelError, match="in several ways"):
        emulate(hef([replace(output, **LOGITS) for output in outputs]), model)


def yolox(classes):
    net, levels = Builder((1, 3, 64, 64)), []
    for x in net.backbone():
        gates = [net.op("Sigmoid", net.conv(x, WIDTH, count)) for count in (1, classes)]
        joined = net.op("Concat", net.conv(x, WIDTH, 4), *gates, axis=1)
        levels.append(net.reshape(joined, 1, 5 + classes, -1))
    rows = net.op("Transpose", net.op("Concat", *levels, axis=2), perm=(0, 2, 1))
    return net.model((rows, (1, 84, 5 + classes)))


def nms_case(kind, layout, classes=3, cap=100, **more):
    """A HEF, its network, and the network's own corners (x first, in pixels) and scores."""
    sides = [64 // stride for stride in STRIDES]
    if kind == "yolov5":
        model = networks.yolov5(classes)
        rows = floats(model, photo())[0][0]
        heads = [tensor(side, side, 3 * (5 + classes), **UNIT) for side in sides]
        levels = [NmsLevel(s, i, anchors=ANCHORS[i]) for i, s in enumerate(STRIDES)]
    elif kind == "yolov8":
        model = networks.yolov8(classes)
        rows = np.insert(floats(model, photo())[0][0].T, 4, 1, axis=1)
        heads = [tensor(s, s, c, **q) for s in sides for c, q in ((64, LOGITS), (classes, UNIT))]
        levels = [NmsLevel(s, 2 * i, 2 * i + 1) for i, s in enumerate(STRIDES)]
    else:
        model = yolox(classes)
        rows = floats(model, photo())[0][0]
        cells = np.array([(x, y, 64 // s) for s in sides for y in range(s) for x in range(s)])
        rows[:, :2] = (rows[:, :2] + cells[:, :2]) * cells[:, 2:]
        rows[:, 2:4] = np.exp(rows[:, 2:4]) * cells[:, 2:]
        widths = (4, LOGITS), (classes, UNIT), (1, UNIT)
        heads = [tensor(s, s, c, **q) for s in sides for c, q in widths]
        levels = [NmsLevel(s, 3 * i, 3 * i + 1, 3 * i + 2) for i, s in enumerate(STRIDES)]
    reported = classes - ("background" in more)
    output = {
        "by_class": tensor(reported * (1 + 5 * cap), dtype="f4"),
        "by_score": tensor(2 + 22 * reported * cap, dtype="u1"),
        "boxes_only": tensor(1, len(rows), classes + (4 if kind == "yolov8" else 5), dtype="f4"),
    }[layout]
    more = {"image_size": (64, 64), "heads": tuple(heads), "levels": tuple(levels), **more}
    spec = hef([output], nms=NmsSpec(0, kind, layout, reported, cap, **more))
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    return spec, model, corners, rows[:, 5:] * rows[:, 4:5]


def by_class(buffer, classes):
    """Rows of y_min, x_min, y_max, x_max, score and class, and what follows them."""
    values, rows = buffer[0], []
    for class_id in range(classes):
        end = 1 + 5 * int(values[0])
        rows += [(*box, class_id) for box in values[1:end].reshape(-1, 5)]
        values = values[end:]
    return np.array(rows), values


def opencv_nms(corners, scores, thresholds, cap=100):
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).tolist()
    return np.array(
        [
            (*corners[row, [1, 0, 3, 2]] / 64, column[row], class_id)
            for class_id, column in enumerate(scores.T)
            for row in cv2.dnn.NMSBoxes(boxes, column.tolist(), *thresholds)[:cap]
        ]
    )


@pytest.mark.parametrize(
    ("kind", "classes"), [("yolov5", 3), ("yolov8", 3), ("yolox", 3), ("yolox", 4), ("yolox", 1)]
)
@pytest.mark.parametrize(("thresholds", "cap"), [((0.12, 0.45), 100), ((0.05, 0.7), 2)])
def test_by_class_equals_opencv(emulate, kind, classes, thresholds, cap):
    spec, model, corners, scores = nms_case(kind, "by_class", classes, cap)
    backend = emulate(spec, model, Config(std=1.0, sigmoid=False), thresholds=thresholds)
    found, rest = by_class(backend.run([photo()])[0], classes)
    expected = opencv_nms(corners, scores, thresholds, cap)
    assert len(expected) >= 2
    np.testing.assert_allclose(found, expected, atol=2e-3, rtol=2e-3)
    assert rest.any() or len(found) == classes * cap


def test_by_score_without_background(emulate):
    spec, model, corners, scores = nms_case("yolov5", "by_score", background=0)
    data = emulate(spec, model).run([photo()])[0].tobytes()
    found = list(struct.iter_unpack("<5fH", data[2 : 2 + 22 * int.from_bytes(data[:2], "little")]))
    expected = opencv_nms(corners, scores[:, 1:], (0.25, 0.45))
    np.testing.assert_allclose(found, expected[np.argsort(-expected[:, 4])], atol=2e-3)


@pytest.mark.parametrize(
    ("kind", "centre", "size"),
    [("yolov5", (64, 64), (128, 256)), ("yolov8", (128, 256), (128, 256)), ("yolox", 64, 64)],
)
def test_boxes_only_with_a_wrong_image_size(emulate, kind, centre, size):
    spec, model, corners, scores = nms_case(kind, "boxes_only", image_size=(128, 256))
    rows = emulate(spec, model).run([photo()])[0][0, 0]
    if kind == "yolov5":  # its rows go by cell and then anchor; the network's the other way
        levels = np.split(rows, [192, 240])
        rows = np.concatenate([r.reshape(-1, 3, 8).swapaxes(0, 1).reshape(-1, 8) for r in levels])
    near, far = corners[:, [1, 0]], corners[:, [3, 2]]
    np.testing.assert_allclose((rows[:, :2] + rows[:, 2:4]) * centre, near + far, atol=0.5)
    np.testing.assert_allclose((rows[:, 2:4] - rows[:, :2]) * size, far - near, atol=0.5)
    objectness = 1 if kind == "yolov8" else rows[:, 4:5]
    np.testing.assert_allclose(rows[:, -3:] * objectness, scores, atol=1e-4)


def test_byte_masks(emulate):
    """One cell finds a 16 x 24 box, and the prototype is positive left of x = 32."""
    net = Builder((1, 3, 64, 64))
    logits = np.zeros((1, 5 + 2 + 32, 8, 8))
    logits[0, 4:7] = -9
    logits[0, [4, 6, 7], 2, 3] = 9, 9, 1
    zero = net.op("Conv", "images", np.zeros((1, 3, 1, 1)), strides=[64, 64])
    bright = net.op("Conv", "images", np.ones((32, 3, 4, 4)) / 24, -np.ones(32), strides=[4, 4])
    flat = net.op("Gemm", net.op("Flatten", zero), np.zeros((1, logits.size)), logits.ravel())
    model = net.model((net.reshape(flat, 1, 39, 8, 8), (1, 39, 8, 8)), (bright, (1, 32, 16, 16)))
    heads = tensor(8, 8, 39, **LOGITS), tensor(16, 16, 32, **LOGITS)
    levels = (NmsLevel(8, 0, anchors=(16, 24)),)
    nms = NmsSpec(0, "yolov5_seg", "byte_mask", 2, 5, None, None, (64, 64), None, heads, levels, 1)
    pixels = np.zeros((1, 64, 64, 3), np.uint8)
    pixels[:, :, :32] = 255
    data = emulate(hef([tensor(999, dtype="u1")], nms=nms), model).run([pixels])[0][0]
    count, *box, _, class_id, size = struct.unpack_from("<H5fHQ", data)
    assert (count, class_id, size) == (1, 1, 24 * 16)
    assert [64 * side for side in box] == [8, 20, 32, 36]
    assert data[40 : 40 + size].reshape(24, 16).tolist() == [[1] * 12 + [0] * 4] * 24
    with pytest.raises(DeviceError, match="Raise the model's `conf`"):
        emulate(hef([tensor(99, dtype="u1")], nms=nms), model).run([pixels])


@pytest.mark.parametrize("kind", ["ssd", "iou", "on_chip"])
def test_other_nms_kinds_are_refused(emulate, kind):
    spec = hef([tensor(6, dtype="f4")], nms=NmsSpec(0, kind, "by_class", 1, 1))
    with pytest.raises(ModelError, match="does not model"):
        emulate(spec, networks.yolov5())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (networks.yolov5(4), "does not fit"),
        (networks.yolov8(), "does not fit"),
        (networks.yolov5(size=(96, 96)), "at the HEF's size"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(emulate, model, message):
    with pytest.raises(ModelError, match=message):
        emulate(nms_case("yolov5", "by_class")[0], model)


def test_the_chips_options_are_accepted(emulate):
    options = {"batch_size": 8, "priority": 3, "multi_process_service": True}
    options |= {"network_group": "a", "nms_by_score": False}
    assert emulate(*nms_case("yolov5", "by_class")[:2], options=options).device == "emulator"


@pytest.mark.parametrize("options", [{"cores": 4}, {"batch_size": 0}, {"threads": -1}])
def test_options_that_the_chip_refuses_are_refused(emulate, options):
    with pytest.raises(DeviceError, match=f"device_options.*{next(iter(options))}"):
        emulate(*nms_case("yolov5", "by_class")[:2], options=options)


@pytest.mark.parametrize(
    ("name", "side", "widths", "score_column"),
    [
        ("yolov8n-w8", 640, (80, 64), 4),
        ("yolov8n-seg-w8", 640, (80, 32, 64), 4),
        ("yolo11n-pose-w8", 640, (1, 51, 64), 4),
        ("yolo26n-w8", 640, (80, 4), None),
        ("yolo26n-obb-w8", 640, (15, 1, 4), None),
        ("yolox_nano", 416, (80, 1, 4), 5),
    ],
)
def test_real_networks_as_raw_heads(emulate, data, name, side, widths, score_column):
    """The first of `widths` holds the scores. A stated sigmoid must leave the angle alone."""
    path, is_yolox = data / "models" / f"{name}.onnx", name == "yolox_nano"
    gated = widths[: 1 + is_yolox]
    outputs = [
        tensor(side // stride, side // stride, width, **(UNIT if width in gated else LOGITS))
        for width in widths
        for stride in STRIDES
    ] + [tensor(160, 160, 32, **LOGITS)] * ("seg" in name)
    pixels = cv2.resize(cv2.imread(str(data / "photos/bus.jpg")), (side, side))[None]
    config = Config(std=1 / 255 if is_yolox else 1.0, sigmoid=True)
    spec = hef(outputs, [tensor(side, side, 3, **PIXELS)])
    results = emulate(spec, path, config).run([pixels])
    scores = np.concatenate([codes.reshape(-1, widths[0]) / 65535 for codes in results[:3]])
    rows = floats(onnx.load(path), pixels, 1 if is_yolox else 255)[0][0]
    if score_column is None:
        np.testing.assert_allclose(np.sort(scores, None)[:-11:-1], rows[:10, 4], atol=1e-3)
        assert real(outputs[3], results[3]).min() < 0 or "obb" not in name
    else:
        expected = (rows if is_yolox else rows.T)[:, score_column:][:, : widths[0]]
        np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_real_hef_with_a_wrong_image_size(emulate, data):
    spec = read_spec(data / "hef/yolov8n_nms_320_h8.hef")
    model = networks.yolov8(110, (320, 320))
    rows = floats(model, photo(320))[0][0].T
    threshold = float(np.sort(rows[:, 4:], None)[-20])
    [buffer] = emulate(spec, model, thresholds=(threshold, 0.7)).run([photo(320)])
    assert (buffer.shape, buffer.dtype) == ((1, 55110), np.float32)
    found, _ = by_class(buffer, 110)
    centres = (found[:, [1, 0]] + found[:, [3, 2]]) / 2 * 640
    assert np.abs(centres[:, None] - rows[:, :2]).max(axis=2).min(axis=1).max() < 2
    with pytest.raises(ModelError, match="does not fit"):
        emulate(spec, networks.yolov8(80, (320, 320)))


def test_real_hef_without_folded_normalization(emulate, data):
    spec = read_spec(data / "hef/mobilenet_v2_11cls_h8.hef")
    model = networks.classifier(11, (224, 224), softmax=True)
    [codes] = emulate(spec, model, Config()).run([photo(224)])
    values = (photo(224).astype("f4") - 114) * np.float32(0.0187234)
    [logits] = floats(networks.classifier(11, (224, 224)), values, 1)
    assert np.abs(codes - np.clip(logits / 0.04535853 + 110, 0, 255)).max() < 0.51


@pytest.mark.parametrize("name", ["yolov5n_seg_h8", "lightface_slim_h10", "xfeat_2ctx_h8"])
def test_real_hefs_keep_types_scales_and_order(emulate, data, name):
    spec = read_spec(data / "hef" / f"{name}.hef")
    height, width, channels = spec.inputs[0].shape
    net, outputs, expected = Builder((1, channels, height, width)), [], []
    for output in spec.outputs[::-1]:
        rows, columns, depth = output.shape
        codes = net.random.integers(0, 256, depth)
        bias = (codes - np.array(output.zero_point)) * output.scale
        steps = [math.ceil(height / rows), math.ceil(width / columns)]
        x = net.op("Conv", "images", np.zeros((depth, channels, 1, 1)), bias, strides=steps)
        outputs.append((x, (1, depth, rows, columns)))
        expected.insert(0, np.broadcast_to(codes, (1, *output.shape)))
    pixels = np.zeros((1, height, width, channels), np.uint8)
    results = emulate(spec, net.model(*outputs)).run([pixels])
    for output, codes, wanted in zip(spec.outputs, results, expected, strict=True):
        assert codes.dtype == output.dtype
        np.testing.assert_array_equal(codes, wanted)


def test_written_hef_with_nv12_input_and_nms(emulate, tmp_path):
    _, model, _, _ = nms_case("yolov5", "by_class")
    heads = [Layer(f"conv{side}", (side, side, 24), "uint16", **UNIT) for side in (2, 8, 4)]
    source = Layer("in", (32, 64, 3), format="NV12")
    write_hef(tmp_path / "x.hef", [source], heads, nms=Nms("yolov5", 3))
    luma = photo()[0, ..., 0].clip(16, 235)
    nv12 = np.vstack([luma, np.full((32, 64), 128, np.uint8)]).reshape(1, 32, 64, 3)
    [buffer] = emulate(read_spec(tmp_path / "x.hef"), model).run([nv12])
    grey = cv2.cvtColor(nv12.reshape(96, 64), cv2.COLOR_YUV2RGB_NV12)[None]
    rows = floats(model, grey)[0][0]
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    expected = opencv_nms(corners, rows[:, 5:] * rows[:, 4:5], (0.25, 0.45))
    np.testing.assert_allclose(by_class(buffer, 3)[0], expected, atol=2e-3)


@pytest.mark.parametrize("logits", ["softmax", "argmax"])
def test_written_hef_with_a_host_op(emulate, tmp_path, logits):
    output = Layer("fc", (10,), scale=0.1, zero_point=128, logits=logits)
    write_hef(tmp_path / "x.hef", [Layer("in", (64, 64, 3))], [output])
    spec, model = read_spec(tmp_path / "x.hef"), networks.classifier(size=(64, 64), softmax=True)
    if logits == "argmax":
        with pytest.raises(ModelError, match="does not fit"):
            emulate(spec, model)
    else:
        [found] = emulate(spec, model).run([photo()])
        np.testing.assert_allclose(found, floats(model, photo())[0], atol=1e-5)


@pytest.mark.parametrize("nms", [None, Nms("yolov5", 80)])
def test_written_hef_with_real_yolov5_weights(emulate, tmp_path, data, nms):
    path = data / "models/yolov5n.onnx"
    heads = [Layer(f"conv{side}", (side, side, 255), scale=1 / 255) for side in (20, 80, 40)]
    write_hef(tmp_path / "x.hef", [Layer("in", (640, 640, 3))], heads, nms=nms)
    pixels = cv2.resize(cv2.imread(str(data / "photos/bus.jpg")), (640, 640))[None, ..., ::-1]
    results = emulate(read_spec(tmp_path / "x.hef"), path).run([pixels])
    rows = floats(onnx.load(path), pixels)[0][0]
    best = rows[np.argmax(rows[:, 4] * rows[:, 5])]
    if nms:
        top, left, bottom, right, score, _ = by_class(results[0], 80)[0][0]
        assert score == pytest.approx(best[4] * best[5], abs=0.005)
        np.testing.assert_allclose([(left + right) * 320, (top + bottom) * 320], best[:2], atol=2)
    else:
        objectness = results[1][0, ..., 4::85].transpose(2, 0, 1).ravel()
        assert np.abs(objectness - rows[:19200, 4] * 255).max() < 0.51
