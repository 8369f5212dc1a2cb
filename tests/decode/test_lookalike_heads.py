"""Outputs that look like those of another YOLO, on planted values."""

import logging

import numpy as np
import pytest

from edgerun import DecoderError, Model, ModelError
from tests.support import builds
from tests.support.fixed_outputs import write_fixed
from tests.support.hefs import Layer, write_hef
from tests.support.networks import ANCHORS
from tests.support.plain import sigmoid
from tests.support.standins.axelera import Metis
from tests.support.standins.hailo import Hailo

SIDE = 320
IMAGE = np.zeros((SIDE, SIDE, 3), np.uint8)
STRIDES = (8, 16, 32)
LOGITS, PROBABILITIES, DISTANCES = (0.1, 140), (1 / 255, 0), (0.1, 0)  # scale and zero point
X, Y = 5, 3  # the planted cell, at stride 16
BOX = [100, 120, 180, 220]


def grids(channels, strides=STRIDES, fill=-12.0):
    return [np.full((SIDE // s, SIDE // s, channels), fill, np.float32) for s in strides]


def on_hailo(folder, outputs, *, config=None, labels=None):
    """`outputs` are pairs of values and their quantization."""
    layers = [Layer(f"net/{i}", v.shape, "uint8", *q) for i, (v, q) in enumerate(outputs)]
    codes = [np.clip(np.round(v / q[0] + q[1]), 0, 255).astype(np.uint8) for v, q in outputs]
    write_hef(folder / "m.hef", [Layer("net/input", IMAGE.shape)], layers)
    device = Hailo(lambda _: codes)
    with device.installed(), Model(folder / "m.hef", config=config, labels=labels) as model:
        return model.predict(IMAGE), model.info


def on_metis(folder, outputs, *, config=None, labels=None):
    shapes = [(1, values.shape[2], *values.shape[:2]) for values, _ in outputs]
    params = [[scale, zero - 128] for _, (scale, zero) in outputs]
    builds.write_build(folder / "build", (SIDE, SIDE), shapes, None, dequantize_params=params)
    codes = [np.clip(np.round(v / q[0] + q[1]), 0, 255)[None] - 128 for v, q in outputs]
    padded = [np.pad(c, [(0, 0)] * 3 + [(0, -c.shape[3] % 64)]).astype(np.int8) for c in codes]
    device = Metis(compute=lambda _: padded)
    with device.installed(), Model(folder / "build", config=config, labels=labels) as model:
        return model.predict(IMAGE), model.info


on_both_chips = pytest.mark.parametrize("on_chip", [on_hailo, on_metis])


def on_cpu(folder, outputs, *, config=None, labels=None):
    if not isinstance(outputs, dict):
        outputs = {f"output{index}": values for index, values in enumerate(outputs)}
    path = write_fixed(folder / "m.onnx", outputs, (SIDE, SIDE))
    with Model(path, config=config, labels=labels) as model:
        return model.predict(IMAGE), model.info


def assert_boxes(result, boxes, class_ids):
    np.testing.assert_allclose(result.boxes, np.clip(boxes, 0, SIDE), atol=0.05)
    assert result.class_ids.tolist() == class_ids


def darknet_box(anchor, reach):
    centre = (sigmoid(np.array([1.0, -2.0])) * reach - (reach - 1) / 2 + (X, Y)) * 16
    half = np.exp([0.5, -0.3]) * anchor / 2
    return [[*(centre - half), *(centre + half)]]


def darknet_heads(strides):
    heads = grids(255, strides)
    heads[strides.index(16)][Y, X, [85, 86, 87, 88, 89, 97]] = 1, -2, 0.5, -0.3, 4, 4
    return heads


@pytest.mark.parametrize(("head", "reach"), [("yolov3", 1), ("yolov4", 1.05)])
@on_both_chips
def test_tiny_yolov3_and_v4_are_no_yolov8(tmp_path, on_chip, head, reach):
    outputs = [(h, LOGITS) for h in darknet_heads((32, 16))]
    with pytest.raises(ModelError, match="YOLOv4's with 80 classes, or YOLOv3's"):
        on_chip(tmp_path, outputs)
    result, _ = on_chip(tmp_path, outputs, config={"head": head})
    assert_boxes(result, darknet_box((37, 58), reach), [7])


@pytest.mark.parametrize(
    ("head", "anchor", "reach"), [("yolov3", (62, 45), 1), ("yolov4", (76, 55), 1.1)]
)
@on_both_chips
def test_three_heads_of_logits_need_their_family(tmp_path, on_chip, head, anchor, reach):
    heads = darknet_heads(STRIDES)
    outputs = [(h, LOGITS) for h in heads]
    with pytest.raises(ModelError, match=r'YOLOv4.*YOLOv3.*\n    head = "yolov5"'):
        on_chip(tmp_path, outputs)
    floats = [h.transpose(2, 0, 1)[None] for h in heads]
    stacks = [h.reshape(*h.shape[:2], 3, 85).transpose(2, 0, 1, 3)[None] for h in heads]
    for run, values in ((on_chip, outputs), (on_cpu, floats), (on_cpu, stacks)):
        result, _ = run(tmp_path, values, config={"head": head})
        assert_boxes(result, darknet_box(anchor, reach), [7])
    np.testing.assert_array_equal(result.outputs[1], stacks[1])


def test_a_sigmoid_on_the_chip_rules_darknet_out(tmp_path):
    _, info = on_hailo(tmp_path, [(h, PROBABILITIES) for h in grids(255, fill=0)])
    assert (info.head, "head" in info.assumed) == ("yolov5", False)


@on_both_chips
def test_yolov4_with_four_tensors_a_level(tmp_path, on_chip):
    outputs = []
    for head in darknet_heads(STRIDES):
        blocks = head.reshape(*head.shape[:2], 3, 85)
        parts = np.split(blocks, [2, 4, 5], -1)
        outputs += [(part.reshape(*head.shape[:2], -1), LOGITS) for part in parts]
    result, _ = on_chip(tmp_path, outputs, config={"head": "yolov4"})
    assert_boxes(result, darknet_box((76, 55), 1.1), [7])


@on_both_chips
def test_yolov5_face_is_refused_until_one_label_chooses_it(tmp_path, on_chip):
    heads, offsets = grids(48), np.arange(10) / 10
    heads[1][Y, X, 16:32] = 0, 0, 0, 0, 4, *offsets, 4
    outputs = [(h, LOGITS) for h in heads]
    with pytest.raises(ModelError, match="can be read as"):
        on_chip(tmp_path, outputs)
    for settings in ({"labels": ["face"]}, {"config": {"head": "yolov5_face"}}):
        result, _ = on_chip(tmp_path, outputs, **settings)
        assert_boxes(result, [[88 - 21.5, 56 - 27.5, 88 + 21.5, 56 + 27.5]], [0])
        points = offsets.reshape(5, 2) * (43, 55) + (80, 48)
        np.testing.assert_allclose(result.keypoints[0, :, :2], points, atol=1e-3)


@on_both_chips
def test_yolov8_face_is_refused_until_one_label_chooses_it(tmp_path, on_chip):
    heads = grids(80)
    heads[1][Y, X, [1, 18, 35, 52, 64]] = 11
    heads[1][Y, X, 65:] = [0.5, 1, 0] * 5
    outputs = [(h, LOGITS) for h in heads]
    with pytest.raises(ModelError, match="YOLOv8-face"):
        on_chip(tmp_path, outputs)
    result, info = on_chip(tmp_path, outputs, labels=["face"])
    assert_boxes(result, [[88 - 16, 56 - 32, 88 + 48, 56 + 64]], [0])
    np.testing.assert_allclose(result.keypoints[0], [[96, 80, 0.5]] * 5, atol=1e-3)
    assert info.task == "detect"


@on_both_chips
def test_plain_distances_get_nms_which_yolov6_needs(tmp_path, on_chip):
    boxes, scores = grids(4, fill=3), grids(80, fill=0)
    scores[1][Y, X : X + 2, 2] = 0.8, 0.6
    outputs = [(b, DISTANCES) for b in boxes] + [(s, PROBABILITIES) for s in scores]
    assert_boxes(on_chip(tmp_path, outputs)[0], [[40, 8, 136, 104]], [2])
    assert len(on_chip(tmp_path, outputs, config={"head": "yolo26"})[0]) == 2
    floats = [values.transpose(2, 0, 1)[None] for values, _ in outputs]
    for run, values in ((on_chip, outputs), (on_cpu, floats)):
        result, _ = run(tmp_path, values, config={"head": "yolov6"})
        assert_boxes(result, [[40, 8, 136, 104]], [2])
    assert result.raw.shape == (1, 2100, 85)


@pytest.mark.parametrize("classes", [1, 3, 80])
@on_both_chips
def test_rockchips_score_sum_is_no_angle(tmp_path, on_chip, classes):
    boxes, scores = grids(64), grids(classes, fill=0.001)
    boxes[1][Y, X, [1, 18, 35, 52]], scores[1][Y, X, -1] = 11, 0.8
    outputs, labels = [], [f"class {index}" for index in range(classes)]
    for box, score in zip(boxes, scores, strict=True):
        outputs += [(box, LOGITS), (score, PROBABILITIES)]
        outputs.append((score.sum(-1, keepdims=True).clip(0, 1), PROBABILITIES))
    floats = [values.transpose(2, 0, 1)[None] for values, _ in outputs]
    results = [on_cpu(tmp_path, floats, labels=labels)[0]]
    results.append(on_chip(tmp_path, outputs, labels=labels, config={"task": "detect"})[0])
    if classes == 80:
        results.append(on_chip(tmp_path, outputs, labels=labels)[0])
    else:
        with pytest.raises(ModelError, match="Rockchip"):
            on_chip(tmp_path, outputs, labels=labels)
    for result in results:
        assert result.task == "detect"
        assert_boxes(result, [[72, 24, 136, 120]], [classes - 1])


def table(form, classes=80):
    """A box around each cell, as a network gives, and one of them with a high score."""
    random = np.random.default_rng(0)
    cells = [(np.indices((SIDE // s,) * 2)[::-1].reshape(2, -1).T + 0.5) * s for s in STRIDES]
    centres = np.concatenate(cells)
    reaches = random.uniform(4, 60, (2, *centres.shape))
    boxes = np.hstack([centres - reaches[0], centres + reaches[1]])
    scores = random.uniform(0, 0.1, (len(boxes), classes))
    boxes[900], scores[900, 2] = BOX, 0.9
    if "centres" in form:
        boxes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    return np.hstack([boxes / (SIDE if "fractions" in form else 1), scores])


@pytest.mark.parametrize("head", [None, "yolov8", "yolo26"])
@pytest.mark.parametrize("form", ["centres", "corners", "centres, fractions", "corners, fractions"])
def test_a_tables_format_and_units_are_told_from_its_values(tmp_path, form, head):
    for values, stated in (table(form), head or "yolov8"), (table(form).T, head):
        assert_boxes(on_cpu(tmp_path, [values[None]], config={"head": stated})[0], [BOX], [2])


def test_cocos_class_count_breaks_no_tie(tmp_path):
    rows = table("centres", 81)[None]  # or an objectness and 80 classes
    with pytest.raises(ModelError, match=r'(?s)YOLOv8\'s with 81 classes.*head = "yolox"'):
        on_cpu(tmp_path, [rows])
    assert_boxes(on_cpu(tmp_path, [rows], config={"head": "yolov8"})[0], [BOX], [2])
    traffic_signs = [(level, LOGITS) for level in grids(3 * (5 + 43))]  # or 64 bins and 80 classes
    with pytest.raises(ModelError, match="YOLOv5's with 43 classes"):
        on_hailo(tmp_path, traffic_signs)


@pytest.mark.parametrize("given", [{"labels": ["a"]}, {"config": {"head": "yolov8"}}])
def test_a_transposed_table_of_one_class(tmp_path, given):
    rows = table("centres")[None, :, [0, 1, 2, 3, 6]]
    assert_boxes(on_cpu(tmp_path, [rows], **given)[0], [BOX], [0])


def test_nan_in_the_prototypes_fails_the_frame(tmp_path):
    rows, prototypes = table("centres"), np.ones((1, 32, 80, 80))
    rows = np.hstack([rows, np.full((len(rows), 32), 2)]).T[None]
    assert on_cpu(tmp_path, [rows, prototypes])[0].masks.any()
    prototypes[0, 3, 40, 35] = np.nan
    with pytest.raises(DecoderError, match="NaN"):
        on_cpu(tmp_path, [rows, prototypes])


def test_keypoints_in_fractions_are_no_classes(tmp_path):
    rows = table("centres, fractions", 3)
    points = np.tile(np.column_stack([rows[:, :2], np.full(len(rows), 0.5)]), 4)
    result, _ = on_cpu(tmp_path, [np.hstack([rows, points]).T[None]])
    assert_boxes(result, [BOX], [2])
    np.testing.assert_allclose(result.keypoints[0], [[140, 170, 0.5]] * 4, atol=1e-3)


@pytest.mark.parametrize("head", [None, "yolov8", "yolo26"])
def test_a_class_number_for_each_cell_is_no_score(tmp_path, head):
    rows = table("corners")
    rows = np.column_stack([rows[:, :4], rows[:, 4:].max(1), rows[:, 4:].argmax(1)])
    rows[901] = *BOX, 0.8 * (head != "yolo26"), 2
    assert_boxes(on_cpu(tmp_path, [rows[None]], config={"head": head})[0], [BOX], [2])


@pytest.mark.parametrize("head", [None, "yolo26"])
@pytest.mark.parametrize("class_id", [0, 1, 7])
@pytest.mark.parametrize(("count", "size"), [(300, (192, 320)), (500, (320, 320))])
def test_best_rows_may_be_as_many_as_some_strides_cells(tmp_path, head, class_id, count, size):
    box = [100, 20, 180, 120]
    rows = np.tile([*box, 0.0, class_id], (count, 1))
    rows[:2, 4] = 0.9, 0.8  # an NMS would drop the second
    path = write_fixed(tmp_path / "m.onnx", {"output0": rows[None]}, size)
    with Model(path, config={"head": head}) as model:
        assert model.info.head == "yolo26"
        assert_boxes(model.predict(IMAGE[: size[0]]), [box] * 2, [class_id] * 2)


@pytest.mark.parametrize("head", [None, "yolo26"])
@pytest.mark.parametrize("row", [[0] * 6, [*BOX, 1, 7]], ids=["nothing found", "saturated"])
@pytest.mark.parametrize(("count", "size"), [(300, (192, 320)), (500, (320, 320))])
def test_so_may_best_rows_whose_scores_for_noise_are_equal(tmp_path, head, row, count, size):
    path = write_fixed(tmp_path / "m.onnx", {"output0": np.tile(row, (1, count, 1))}, size)
    with Model(path, config={"head": head}) as model:
        assert (model.info.task, model.info.head) == ("detect", "yolo26")


def test_best_rows_in_fractions(tmp_path):
    rows = np.tile([*np.divide(BOX, SIDE), 0.01, 1], (300, 1))
    rows[0, 4] = 0.9
    assert_boxes(on_cpu(tmp_path, [rows[None]])[0], [BOX], [1])


def test_a_yolov5_table_with_no_grid_applied(tmp_path):
    rows = np.random.default_rng(0).uniform(0, 0.2, (6300, 85))
    rows[3 * 1600 + 400 + Y * 20 + X, :6] = 0.5, 0.5, 0.5, 0.5, 0.9, 0.9
    result, _ = on_cpu(tmp_path, [rows[None]])
    assert_boxes(result, [[88 - 31, 56 - 22.5, 88 + 31, 56 + 22.5]], [0])
    np.testing.assert_allclose(result.raw[0], rows, atol=1e-6)


def test_a_yolov5_face_table(tmp_path):
    boxes = np.repeat(table("centres", 3), 3, 0)
    rows = np.column_stack(
        [boxes[:, :4], boxes[:, 6], np.tile(boxes[:, :2], 5), boxes[:, 0] * 0 + 1]
    )
    result, _ = on_cpu(tmp_path, [rows[None]])
    assert_boxes(result, [BOX], [0])
    np.testing.assert_allclose(result.keypoints[0], [[140, 170, 1]] * 5, atol=1e-3)


def test_a_build_that_quantizes_boxes_and_scores_together_is_warned_of(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        result, _ = on_hailo(tmp_path, [(table("centres")[None], (1.3, 0))])
    assert result.task == "tensors"
    assert "steps of 1.3, too coarse" in caplog.text


def queries(width):
    logits, boxes = np.full((1, 100, width), -6.0), np.full((1, 100, 4), 0.5)
    logits[0, :, -1] = 3 if width == 92 else -6
    logits[0, 7, [2, -1]], boxes[0, 7] = (2, -1.3), np.divide([140, 170, 80, 100], SIDE)
    return logits, boxes


@pytest.mark.parametrize("width", [92, 91, 80, 5])
def test_detr_by_softmax_or_by_sigmoid(tmp_path, width):
    logits, boxes = queries(width)
    score = np.exp(2) / np.exp(logits[0, 7]).sum() if width == 92 else sigmoid(np.array(2.0))
    result, info = on_cpu(tmp_path, [logits, boxes])
    assert_boxes(result, [BOX], [2])
    assert (info.head, len(info.labels)) == ("detr", min(width, 91))
    assert result.scores[0] == pytest.approx(score, abs=1e-5)
    config = {"no_object": False} if width == 5 else None
    result, _ = on_hailo(tmp_path, [(boxes, PROBABILITIES), (logits, LOGITS)], config=config)
    np.testing.assert_allclose(result.boxes, [BOX], atol=1)
    assert result.scores[0] == pytest.approx(score, abs=1e-5)


def test_ultralytics_rt_detr(tmp_path):
    logits, boxes = queries(80)
    assert_boxes(on_cpu(tmp_path, [np.dstack([boxes, sigmoid(logits)])])[0], [BOX], [2])


FRACTIONS = np.divide(BOX, SIDE)
NMS_EXPORTS = {
    "TensorRT": {
        "num_dets": [[1]],
        "det_boxes": [[BOX, BOX]],
        "det_scores": [[0.9, 0.8]],
        "det_classes": [[2, 3]],
    },
    "TensorFlow": {
        "detection_boxes": [[FRACTIONS[[1, 0, 3, 2]], [0] * 4]],
        "detection_classes": [[2, 0]],
        "detection_scores": [[0.9, 0]],
        "num_detections": [1],
    },
    "MMDeploy": {"dets": [[[*BOX, 0.9], [0] * 5]], "labels": [[2, -1]]},
    "YOLOv7": {"output": [[0, *BOX, 2, 0.9]]},
    "PINTO": {"output": [[0, 2, 0.9, *BOX]]},
    "Caffe": {"detection_out": [[[[0, 2, 0.9, *FRACTIONS], [-1, 0, 0, 0, 0, 0, 0]]]]},
    "six": {"output": [[*BOX, 0.9, 2], [*BOX, 0.1, 1]]},
}


@pytest.mark.parametrize("exporter", NMS_EXPORTS)
def test_nms_in_the_graph(tmp_path, exporter):
    config = None if exporter == "TensorFlow" else {"box_format": "xyxy"}
    result, info = on_cpu(tmp_path, NMS_EXPORTS[exporter], config=config)
    assert_boxes(result, [BOX], [2])
    assert (info.head, result.scores[0]) == ("boxes", pytest.approx(0.9))
    with pytest.raises(ModelError, match="only 2 labels"):
        on_cpu(tmp_path, NMS_EXPORTS[exporter], config=config, labels=["a", "b"])


def test_seven_probabilities_are_no_box(tmp_path):
    assert on_cpu(tmp_path, [[[0, 0, 0.9, 0.01, 0.01, 0.04, 0.04]]])[1].task == "classify"


@pytest.mark.parametrize("classes", [6, 7])
def test_float_yolov5_heads_are_no_nanodet(tmp_path, classes):
    """Six classes make 33 channels, as do NanoDet's 32 bins and one class."""
    cell = np.tile([-0.2] * 4 + [-9.0] + [-3.0] * classes, 3)
    heads = [(cell + level).transpose(2, 0, 1)[None] for level in grids(len(cell), fill=0)]
    for level in heads:
        level[0, -1, Y, X] = 2
    with pytest.raises(ModelError, match=f"read as YOLOv5's with {classes} classes") as refusal:
        on_cpu(tmp_path, heads)
    assert "NanoDet" not in str(refusal.value)


@pytest.mark.parametrize("classes", [90, 91])
def test_a_yolo_with_as_many_classes_as_coco_has_ids_gets_numbers(tmp_path, classes):
    outputs = [(level, PROBABILITIES) for level in grids(3 * (5 + classes), fill=0)]
    _, info = on_hailo(tmp_path, outputs, config={"anchors": ANCHORS})
    assert info.labels == tuple(map(str, range(classes)))


def test_labels_that_do_not_fit_a_face_detector_are_refused(tmp_path):
    branches = (2, PROBABILITIES), (8, DISTANCES), (20, LOGITS)
    outputs = [(level, q) for channels, q in branches for level in grids(channels, fill=0)]
    assert on_hailo(tmp_path, outputs)[1].head == "scrfd"
    with pytest.raises(ModelError, match="gives 3 labels"):
        on_hailo(tmp_path, outputs, labels=list("abc"))
