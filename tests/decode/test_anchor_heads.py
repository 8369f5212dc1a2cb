"""Anchor-based heads, from device bytes to boxes, through the real backend on the stand-in."""

import numpy as np
import pytest

from edgerun import Model, ModelError
from tests.support import builds, plain
from tests.support.networks import ANCHORS, STRIDES
from tests.support.standins.axelera import Metis

P6 = ((9, 11, 21, 19), (43, 32, 39, 70), (86, 64, 65, 131), (134, 130, 120, 264))
# name: classes, size, anchors, strides, device order, whether the graph has the sigmoid, padding
HEADS = {
    "v5": (80, (64, 64), ANCHORS, STRIDES, (1, 2, 0), False, None),
    "logits": (17, (64, 96), ANCHORS, STRIDES, (2, 1, 0), True, None),
    "one class": (1, (96, 32), ANCHORS, STRIDES, (0, 1, 2), True, None),
    "P6 with two anchors": (3, (128, 64), P6, (8, 16, 32, 64), (3, 0, 2, 1), False, None),
    "tiny": (16, (64, 64), ANCHORS[1:], (16, 32), (1, 0), True, None),
    "padded all round": (4, (64, 64), ANCHORS, STRIDES, (0, 2, 1), False, (0, 0, 1, 2, 3, 0, 2, 5)),
}
OPTIONS = [
    {},
    {"conf": 0.0, "max_det": 1000},
    {"conf": 0.6, "iou": 0.1},
    {"conf": 1.0},
    {"max_det": 7},
    {"agnostic": True, "iou": 0.2},
    {"multi_label": True, "conf": 0.01},
    {"classes": [0], "multi_label": True},
    {"classes": [0]},
]


class Bench:
    """A build, and a chip that answers with seeded random bytes."""

    def __init__(self, folder, name, *, graph=True, tweak=None, batch=1):
        classes, size, self.anchors, self.strides, self.order, self.logits, padding = HEADS[name]
        tail = builds.yolov5_tail(
            classes, size, self.anchors, self.strides, self.order, sigmoid=self.logits, tweak=tweak
        )
        shapes = [
            [d.dim_value for d in port.type.tensor_type.shape.dim] for port in tail.graph.input
        ]
        self.manifest = builds.write_build(
            folder, size, shapes, builds.LOGITS if self.logits else builds.UNIT,
            graph=tail if graph else None, output_padding=padding, batch=batch,
        )  # fmt: skip
        random = np.random.default_rng(len(name))
        self.buffers = [
            random.integers(-128, 128, (1, *shape[1:]), dtype=np.int8)
            for shape in self.manifest["output_shapes"]
        ]
        self.heads = builds.read_outputs(self.manifest, self.buffers)
        self.graph_output = builds.run(builds.session(tail), self.heads)[0]
        self.size, self.image = size, np.zeros((150, 111, 3), np.uint8)
        self.metis = Metis(compute=lambda inputs: self.buffers)

    def rows(self):
        heads = [self.heads[self.order.index(level)] for level in range(len(self.order))]
        heads = list(map(plain.sigmoid, heads)) if self.logits else heads
        return plain.yolov5_rows(heads, self.strides, self.anchors)

    def check(self, result, rows, iou=0.45, **options):
        boxes = plain.corners(rows[0])
        kept, ids, scores = plain.select(
            boxes, rows[0, :, 4:5] * rows[0, :, 5:], iou_limit=iou, **options
        )
        _, gain, offset = plain.letterbox(self.image, self.size)
        np.testing.assert_array_equal(result.class_ids, ids)
        np.testing.assert_allclose(result.scores, scores, atol=1e-6)
        expected = plain.to_image(boxes[kept], gain, offset, self.image.shape)
        np.testing.assert_allclose(result.boxes, expected, atol=1e-2)


@pytest.mark.parametrize("name", HEADS)
def test_kernels_are_learned_and_match_the_graph_and_plain_nms(tmp_path, name):
    bench = Bench(tmp_path, name)
    with bench.metis.installed(), Model(tmp_path) as model:
        assert (model.info.tail, model.info.head) == ("kernel", "yolov5")
        np.testing.assert_allclose(model.predict(bench.image).raw, bench.graph_output, atol=1e-3)
        for options in OPTIONS:
            bench.check(model.predict(bench.image, **options), bench.rows(), **options)


@pytest.mark.parametrize("batch", [1, 4])
def test_the_forced_graph_gives_the_same_boxes(tmp_path, batch):
    bench = Bench(tmp_path, "v5", batch=batch)
    with bench.metis.installed(), Model(tmp_path, tail="onnx") as model:
        result = model.predict(bench.image)
        assert model.info.tail == "onnx"
    np.testing.assert_array_equal(result.raw, bench.graph_output)
    bench.check(result, bench.rows())


def test_run_goes_through_the_graph(tmp_path):
    bench, seen = Bench(tmp_path, "logits"), []
    bench.metis.compute = lambda inputs: seen.append(inputs[0].copy()) or bench.buffers
    tensor = np.random.default_rng(0).random((1, 3, *bench.size), np.float32)
    with bench.metis.installed(), Model(tmp_path) as model:
        np.testing.assert_array_equal(model.run(tensor)[0], bench.graph_output)
    padding = bench.manifest["n_padded_ch_inputs"][0]
    np.testing.assert_array_equal(seen[0], plain.quantize(tensor, *builds.UNIT, padding))


def nudge_one_row(net, x):
    shift = np.zeros((252, 85))
    shift[200, 0] = 0.5
    return net.op("Add", x, shift)


@pytest.mark.parametrize(
    "tweak",
    [
        nudge_one_row,
        lambda net, x: net.op("Min", x, 1400),
        lambda net, x: net.op("Mul", x, [1] * 84 + [0.99]),
        lambda net, x: net.op("Gather", x, net.constant([1, 0, *range(2, 85)], np.int64), axis=2),
    ],
    ids=["one row moved", "boxes capped", "one class damped", "x and y swapped"],
)
def test_a_lookalike_keeps_its_graph_and_still_gives_boxes(tmp_path, tweak):
    bench = Bench(tmp_path, "v5", tweak=tweak)
    with bench.metis.installed(), Model(tmp_path) as model:
        result = model.predict(bench.image)
        assert model.info.tail == "onnx"
    np.testing.assert_array_equal(result.raw, bench.graph_output)
    bench.check(result, bench.graph_output)


def test_raw_heads_of_coco_with_the_sigmoid_on_the_chip_have_the_stock_anchors(tmp_path):
    bench = Bench(tmp_path, "v5", graph=False)
    with bench.metis.installed(), Model(tmp_path) as model:
        assert "anchors" in model.info.assumed
        bench.check(model.predict(bench.image), bench.rows())


def test_raw_heads_of_other_classes_need_their_anchors(tmp_path):
    bench, config = Bench(tmp_path, "logits", graph=False), {"head": "yolov5"}
    with bench.metis.installed():
        with Model(tmp_path, config=config) as model, pytest.raises(ModelError, match="anchors = "):
            model.predict(bench.image)
        with Model(tmp_path, config={**config, "anchors": ANCHORS}) as model:
            bench.check(model.predict(bench.image), bench.rows())


def test_raw_heads_take_given_anchors(tmp_path):
    bench = Bench(tmp_path, "P6 with two anchors", graph=False)
    with bench.metis.installed(), Model(tmp_path, config={"anchors": np.array(P6)}) as model:
        assert "anchors" not in model.info.assumed
        bench.check(model.predict(bench.image), bench.rows())
    with pytest.raises(ModelError, match="do not fit 4 heads"):
        Model(tmp_path, config={"anchors": ANCHORS})


def test_anchors_are_not_ignored_where_the_graph_has_its_own(tmp_path):
    Bench(tmp_path, "v5")
    with pytest.raises(ModelError, match="`anchors`, which cannot apply"):
        Model(tmp_path, config={"anchors": ANCHORS})


def test_logits_taken_for_scores_are_an_error(tmp_path):
    bench = Bench(tmp_path, "logits", graph=False)
    with (
        bench.metis.installed(),
        Model(tmp_path, config={"sigmoid": True, "anchors": ANCHORS}) as model,
        pytest.raises(ModelError, match="no probability"),
    ):
        model.predict(bench.image)
