"""Anchor-free heads from seeded random bytes, as raw HEF outputs and behind a graph."""

import pickle

import cv2
import numpy as np
import pytest

from edgerun import Model, ModelError
from edgerun.tools.pack import pack
from tests.support import builds, networks, plain
from tests.support.hefs import Layer, write_hef
from tests.support.networks import STRIDES
from tests.support.standins.hailo import Hailo

SIZE = (64, 96)
IMAGE = np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8)  # needs no resizing
OPTIONS = [{}, {"conf": 0.001, "multi_label": True}, {"agnostic": True}, {"classes": [0]}]


class Raw:
    """A HEF with these branches on each grid, in shuffled order, and a chip full of noise.

    A branch is (channels, whether a sigmoid ran on the chip).
    """

    def __init__(self, path, *branches, prototypes=0, dtype="uint8", per_channel=False):
        self.path, random, top = path, np.random.default_rng(len(branches)), np.iinfo(dtype).max
        outputs = []

        def output(role, stride, channels, squashed):
            shape = (SIZE[0] // stride, SIZE[1] // stride, channels)
            scale, zero = (1 / top, 0) if squashed else (8 / top, top // 2)
            scale = np.float32(scale * random.uniform(0.9, 1, channels if per_channel else None))
            codes = random.integers(0, top, shape, dtype)
            if channels == 4 and role == "boxes":  # plain distances are positive
                codes = codes // 2 + top // 2 + 1
            stated = tuple(scale.tolist()) if per_channel else float(scale)
            outputs.append((role, Layer(f"net/{len(outputs)}", shape, dtype, stated, zero), codes))
            return ((np.float32(codes) - zero) * scale).transpose(2, 0, 1)[None]

        roles = ("boxes", "scores", "masks")
        self.levels = [
            [output(role, stride, *branch) for role, branch in zip(roles, branches, strict=False)]
            for stride in STRIDES
        ]
        for level in self.levels:
            if len(level) > 1 and not branches[1][1]:
                level[1] = plain.sigmoid(level[1])
        self.prototypes = prototypes and output("prototypes", 4, prototypes, False)
        shuffled = [outputs[i] for i in random.permutation(len(outputs))]
        self.roles, layers, self.codes = zip(*shuffled, strict=True)
        write_hef(path, [Layer("net/input", (*SIZE, 3))], list(layers))

    def predict(self, config=None, labels=None, image=IMAGE, **options):
        chip = Hailo(lambda _: self.codes)
        with chip.installed(), Model(self.path, config=config, labels=labels) as model:
            self.info = model.info
            return model.predict(image, **options)


def check_boxes(result, table, count, iou=0.45, **options):
    boxes = plain.corners(table)
    rows, ids, scores = plain.select(boxes, table[:, 4 : 4 + count], iou_limit=iou, **options)
    np.testing.assert_allclose(result.scores, scores, atol=1e-6)
    np.testing.assert_array_equal(result.class_ids, ids)
    np.testing.assert_allclose(result.boxes, boxes[rows].clip(0, SIZE[::-1] * 2), atol=1e-2)
    return table[rows, 4 + count :]


@pytest.mark.parametrize("classes", [1, 4, 32, 64, 80])
@pytest.mark.parametrize("kind", [{}, {"dtype": "uint16"}, {"per_channel": True}])
def test_yolov8_with_the_sigmoid_on_the_chip_needs_no_settings(tmp_path, classes, kind):
    raw = Raw(tmp_path / "m.hef", (64, False), (classes, True), **kind)
    table = plain.anchor_free_rows(raw.levels, STRIDES)
    for options in OPTIONS:
        result = raw.predict(**options)
        check_boxes(result, table, classes, **options)
    np.testing.assert_allclose(result.raw, table.T[None], atol=1e-3)
    assert (raw.info.head, raw.info.labels[0]) == ("yolov8", "person" if classes == 80 else "0")


@pytest.mark.parametrize(
    ("branches", "prototypes"),
    [
        ([(64, False), (64, False)], 0),
        ([(4, False), (4, False)], 0),
        ([(64, False), (32, False), (32, False)], 32),
    ],
)
def test_equal_widths_of_logits_are_refused_until_roles_decide(tmp_path, branches, prototypes):
    raw = Raw(tmp_path / "m.hef", *branches, prototypes=prototypes)
    with pytest.raises(ModelError, match="roles = "):
        raw.predict()
    result = raw.predict({"roles": raw.roles, "head": "yolov8"})
    check_boxes(result, plain.anchor_free_rows(raw.levels, STRIDES), branches[1][0])


def test_yolov8_cut_after_its_concat_is_not_taken_for_yolov5(tmp_path):
    raw = Raw(tmp_path / "m.hef", (64 + 80, False))
    levels = [(both[:, :64], plain.sigmoid(both[:, 64:])) for (both,) in raw.levels]
    check_boxes(raw.predict({"head": "yolov8"}), plain.anchor_free_rows(levels, STRIDES), 80)
    raw = Raw(tmp_path / "m.hef", (64 + 32, False))
    with pytest.raises(ModelError, match="YOLOv5's with 27 classes"):
        raw.predict()
    raw.predict(labels=[f"class {i}" for i in range(32)])
    assert raw.info.head == "yolov8"


@pytest.mark.parametrize(("bins", "config"), [(1, {"head": "yolo26"}), (16, {"head": "yolov10"})])
def test_nms_free_heads_keep_the_best_300_pairs(tmp_path, bins, config):
    raw = Raw(tmp_path / "m.hef", (4 * bins, False), (20, False), dtype="uint16")
    result, table = raw.predict(config), plain.anchor_free_rows(raw.levels, STRIDES)
    check_boxes(result, table, 20, iou=2, multi_label=True)
    assert result.raw.shape == (1, 300, 6)
    np.testing.assert_allclose(result.raw[0, :, 4], result.scores, atol=1e-6)


@pytest.mark.parametrize(("bins", "shape"), [(16, (17, 3)), (16, (7, 2)), (1, (5, 3))])
def test_keypoints(tmp_path, bins, shape):
    raw = Raw(tmp_path / "m.hef", (4 * bins, False), (1, True), (shape[0] * shape[1], False))
    result = raw.predict({"head": "yolov8"})
    table = plain.anchor_free_rows(raw.levels, STRIDES, "pose", shape)
    points = check_boxes(result, table, 1).reshape(-1, *shape)
    np.testing.assert_allclose(
        result.keypoints[..., :2], points[..., :2].clip(0, SIZE[::-1]), atol=1e-3
    )
    np.testing.assert_allclose(
        result.keypoints[..., 2], points[..., 2] if shape[1] == 3 else 1, atol=1e-6
    )
    np.testing.assert_allclose(result.raw, table.T[None], atol=1e-3)
    assert result.to_supervision(keypoints=True).xy.shape == (len(result), shape[0], 2)


def test_what_shapes_leave_open_names_its_setting(tmp_path):
    for branches, setting in [
        ([(64, False), (1, True), (12, False)], "keypoints"),
        ([(64, False), (1, False), (51, False)], "task"),
    ]:
        with pytest.raises(ModelError, match=f"{setting} = "):
            Raw(tmp_path / "m.hef", *branches).predict()
    with pytest.raises(ModelError, match="angle = "):
        Raw(tmp_path / "m.hef", (4, False), (7, False), (1, False)).predict({"task": "obb"})


@pytest.mark.parametrize("angle", ["sigmoid", "radians"])
@pytest.mark.parametrize("options", OPTIONS)
def test_oriented_boxes_and_their_nms(tmp_path, angle, options):
    raw = Raw(tmp_path / "m.hef", (64, False), (3, True), (1, False))
    result = raw.predict({"angle": angle}, iou=0.7, **options)
    table = plain.anchor_free_rows(raw.levels, STRIDES, "obb", radians=angle == "radians")
    boxes = table[:, [0, 1, 2, 3, 7]]
    rows, ids, _ = plain.select(
        boxes, table[:, 4:7], iou_limit=0.7, overlap=plain.gaussian_overlap, **options
    )
    np.testing.assert_array_equal(result.class_ids, ids)
    np.testing.assert_allclose(result.rotated_boxes[:, :4], boxes[rows, :4], atol=1e-3)
    np.testing.assert_allclose(
        np.exp(1j * result.rotated_boxes[:, 4]), np.exp(1j * boxes[rows, 4]), atol=1e-5
    )
    x, y, width, height, radians = result[0].rotated_box
    points = cv2.boxPoints(((x, y), (width, height), np.degrees(radians)))
    enclosing = np.hstack([points.min(0), points.max(0)]).clip(0, SIZE[::-1] * 2)
    np.testing.assert_allclose(result.boxes[0], enclosing, atol=1e-2)
    ours = result.to_supervision().data["xyxyxyxy"][0]
    np.testing.assert_allclose(np.sort(ours, 0), np.sort(points, 0), atol=1e-2)


def whole_masks(coefficients, prototypes, boxes, size):
    logits = np.tensordot(coefficients, prototypes[0], 1).astype(np.float32)
    logits = np.stack(
        [cv2.resize(one, size[::-1], interpolation=cv2.INTER_LINEAR) for one in logits]
    )
    ys, xs = np.mgrid[: size[0], : size[1]]
    x1, y1, x2, y2 = boxes.T[..., None, None]
    return (logits > 0) & (xs >= x1) & (xs < x2) & (ys >= y1) & (ys < y2)


@pytest.mark.parametrize("classes", [5, 32])
@pytest.mark.parametrize("kind", [{}, {"per_channel": True}])
def test_masks_equal_whole_masks_cropped(tmp_path, classes, kind):
    raw = Raw(tmp_path / "m.hef", (64, False), (classes, True), (32, False), prototypes=32, **kind)
    result = raw.predict()
    coefficients = check_boxes(result, plain.anchor_free_rows(raw.levels, STRIDES), classes)
    expected = whole_masks(coefficients, raw.prototypes, result.boxes, SIZE)
    assert (result.masks != expected).mean() < 1e-4
    np.testing.assert_allclose(result.outputs[1], raw.prototypes, atol=1e-6)

    large = raw.predict(image=np.zeros((SIZE[0] * 3, SIZE[1] * 3, 3), np.uint8))
    expected = whole_masks(coefficients, raw.prototypes, large.boxes, large.image_size)
    assert (large.masks != expected).mean() < 1e-4
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(large))[1:3].masks, large.masks[1:3])
    np.testing.assert_array_equal(large[2].mask, large.to_supervision().mask[2])
    assert large[2].to_dict()["mask_area"] == large[2].box_mask.sum() == large.masks[2].sum()
    assert raw.predict(conf=1.0).masks.shape == (0, *SIZE)


def test_yolov5_masks(tmp_path):
    raw = Raw(tmp_path / "m.hef", (3 * (5 + 2 + 32), False), prototypes=32, dtype="uint16")
    heads = [head.reshape(3, 39, *head.shape[2:]) for (head,) in raw.levels]
    heads = [
        np.hstack([plain.sigmoid(h[:, :7]), h[:, 7:]]).reshape(1, -1, *h.shape[2:]) for h in heads
    ]
    table, result = (
        plain.yolov5_rows(heads, STRIDES, networks.ANCHORS)[0],
        raw.predict({"anchors": networks.ANCHORS}),
    )
    np.testing.assert_allclose(result.raw[0], table, atol=1e-3)
    table = np.hstack([table[:, :4], table[:, 4:5] * table[:, 5:7], table[:, 7:]])
    expected = whole_masks(check_boxes(result, table, 2), raw.prototypes, result.boxes, SIZE)
    assert (result.masks != expected).mean() < 1e-4


@pytest.mark.parametrize("classes", [1, 4, 20])
def test_yolox(tmp_path, classes):
    raw = Raw(tmp_path / "m.hef", (4, False), (classes, True), (1, True))
    tables = []
    for (boxes, scores, objectness), stride in zip(raw.levels, STRIDES, strict=True):
        cells = np.mgrid[: boxes.shape[2], : boxes.shape[3]][::-1]
        parts = (
            (boxes[0, :2] + cells) * stride,
            np.exp(boxes[0, 2:]) * stride,
            (scores * objectness)[0],
        )
        tables.append(np.vstack(parts).reshape(4 + classes, -1).T)
    result = raw.predict()
    check_boxes(result, np.float32(np.vstack(tables)), classes)
    assert (raw.info.head, result.raw.shape) == ("yolox", (1, 126, 5 + classes))


@pytest.mark.parametrize(("classes", "masks"), [(1, 0), (4, 0), (64, 0), (32, 32)])
def test_a_graph_decides_between_equal_widths(tmp_path, classes, masks):
    network = networks.save(networks.yolov8(classes, SIZE, masks=masks), tmp_path / "float.onnx")
    folder = pack(network, [IMAGE], tmp_path / "packed")
    with Model(folder) as fast, Model(folder, tail="onnx") as slow:
        ours, theirs = fast.predict(IMAGE, conf=0.05), slow.predict(IMAGE, conf=0.05)
    assert (fast.info.tail, slow.info.tail, fast.info.task) == ("kernel", "onnx", slow.info.task)
    for mine, true in zip(ours.outputs, theirs.outputs, strict=True):
        np.testing.assert_allclose(mine, true, atol=1e-3)
    assert len(ours) > 0
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-5)
    with Model(network) as whole:
        result = whole.predict(IMAGE, conf=0.05)
    table = builds.run(builds.session(network), [plain.to_tensor(IMAGE)])[0][0].T
    check_boxes(result, table, classes, conf=0.05)
