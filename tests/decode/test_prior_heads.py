"""Every family with priors, in every form of its outputs, against its plain twin."""

import json

import numpy as np
import pytest

from edgerun import ModelError
from edgerun.core.geometry import place
from edgerun.core.options import Options
from edgerun.loading import ModelPlan, read_source
from tests.support import builds, plain
from tests.support.fixed_outputs import write_fixed
from tests.support.hefs import Layer, write_hef
from tests.support.plain_priors import RARER_TWINS, TWINS
from tests.support.weightless import choices, plan_of_hef

STEP, ZERO = 0.0625, 128  # every form holds the same values, -8 to 7.94
CONF = 0.4
NO_NMS = {"nms": False}


def random_levels(twin, seed=0):
    """Low scores with some that stand out, and any boxes."""
    random, levels = np.random.default_rng(seed), []
    for grid, anchors in zip(twin.grids(), twin.anchors.values(), strict=True):
        tensors = [random.integers(-24, 40, (*grid, anchors, w)) * STEP for w in twin.widths]
        scores = tensors[0][..., :80] if twin.widths == (112,) else tensors[0]
        scores -= 6
        if twin.widths[0] == 2:
            scores[..., 0] += 6
        for _ in range(6):
            row = scores[tuple(random.integers(scores.shape[:3]))]
            row[random.integers(len(row) // 2, min(len(row), 80))] = random.integers(48) * STEP
        levels.append([tensor.reshape(*grid, -1) for tensor in tensors])
    return levels


def codes_of(levels):
    return [(tensor / STEP + ZERO)[None] for level in levels for tensor in level]


def open_plan(path, **arguments):
    return ModelPlan(*read_source(path, **arguments))


def write_heads(path, size, shapes, dtype="uint8", scale=STEP, zero_point=ZERO):
    layers = [Layer(f"net/conv{i}", s, dtype, scale, zero_point) for i, s in enumerate(shapes)]
    write_hef(path, [Layer("net/input", (*size, 3))], layers)
    return path


def as_hef(twin, levels, folder, dtype="uint8", config=NO_NMS):
    """In a shuffled order, as a compiler leaves them."""
    codes = codes_of(levels)
    codes = [codes[i].astype(dtype) for i in np.random.default_rng(1).permutation(len(codes))]
    path = write_heads(folder / "m.hef", twin.size, [each.shape[1:] for each in codes], dtype)
    return open_plan(path, config=config), codes


def as_build(twin, levels, folder):
    heads = [tensor.transpose(2, 0, 1)[None] for level in levels for tensor in level]
    manifest = builds.write_build(folder, twin.size, [head.shape for head in heads], [STEP, 0])
    return open_plan(folder, config=NO_NMS), builds.write_outputs(manifest, heads)


def as_onnx(twin, tensors, folder, config=NO_NMS):
    tensors = [np.ascontiguousarray(tensor, np.float32) for tensor in tensors]
    path = write_fixed(folder / "m.onnx", {f"o{i}": t for i, t in enumerate(tensors)}, twin.size)
    return open_plan(path, config=config), tensors


def as_float_grids(twin, levels, folder):
    return as_onnx(twin, [t.transpose(2, 0, 1)[None] for level in levels for t in level], folder)


def flattened(twin, levels):
    return [
        [level[i].reshape(-1, width) for level in levels] for i, width in enumerate(twin.widths)
    ]


def as_rows_with_no_batch(twin, levels, folder):
    return as_onnx(twin, [rows for branch in flattened(twin, levels) for rows in branch], folder)


def as_tables(twin, levels, folder):
    return as_onnx(twin, [np.vstack(branch)[None] for branch in flattened(twin, levels)], folder)


def decode(plan, buffers, size, **options):
    return plan.decode(buffers, place(size, size, "stretch"), Options(**options), keep_raw=True)


def assert_agrees(result, twin, levels):
    rows = [row for row in twin.rows(levels) if row[0].max() > CONF]
    assert len(result) == len(rows) > 3
    limits = twin.size[::-1]
    for scores, box, points in rows:
        same = np.isclose(result.scores, scores.max(), atol=1e-5)
        same &= result.class_ids == scores.argmax()
        same &= np.isclose(result.boxes, box.clip(0, limits * 2), atol=0.02).all(1)
        if points is not None:
            ours = result.keypoints[..., :2]
            same &= np.isclose(ours, points.clip(0, limits), atol=0.01).all((1, 2))
        assert same.any(), (scores.max(), box)


FORMS = as_hef, as_build, as_float_grids, as_rows_with_no_batch, as_tables


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", TWINS)
def test_every_form_gives_the_twins_boxes(tmp_path, name, form):
    twin = TWINS[name]
    levels = random_levels(twin, FORMS.index(form))
    plan, buffers = form(twin, levels, tmp_path)
    if name == "nanodet-plus" and form is not as_tables:  # PicoDet's levels are the same
        assert choices(plan)[:2] == [{"head": "nanodet"}, {"head": "picodet"}]
        plan = open_plan(plan.spec.path, config={"head": "nanodet", **NO_NMS})
    assert (plan.decoder.task, plan.decoder.family) == ("detect", twin.head)
    assert_agrees(decode(plan, buffers, twin.size, conf=CONF), twin, levels)


@pytest.mark.parametrize("name", RARER_TWINS)
def test_rarer_architectures(tmp_path, name):
    levels = random_levels(twin := RARER_TWINS[name])
    plan, buffers = as_hef(twin, levels, tmp_path, config={"head": twin.head, **NO_NMS})
    assert_agrees(decode(plan, buffers, twin.size, conf=CONF), twin, levels)


@pytest.mark.parametrize("name", ["scrfd", "lightface"])
def test_16_bit_heads(tmp_path, name):
    levels = random_levels(twin := TWINS[name])
    plan, buffers = as_hef(twin, levels, tmp_path, "uint16")
    assert_agrees(decode(plan, buffers, twin.size, conf=CONF), twin, levels)


def test_junk_in_a_builds_padding_is_no_face_and_hides_none(tmp_path):
    levels = random_levels(twin := TWINS["scrfd"])
    plan, buffers = as_build(twin, levels, tmp_path)
    for scores in buffers[::3]:
        scores[..., 2:] = 127
    assert_agrees(decode(plan, buffers, twin.size, conf=CONF), twin, levels)


@pytest.mark.parametrize("name", ["scrfd", "retinaface", "yunet"])
def test_the_integer_gates_lose_nothing_at_any_threshold(tmp_path, name):
    twin, random = TWINS[name], np.random.default_rng(2)
    levels = [
        [random.integers(-128, 128, tensor.shape) * STEP for tensor in level]
        for level in random_levels(twin)
    ]
    scores = np.array([row[0].max() for row in twin.rows(levels)])
    plan, buffers = as_hef(twin, levels, tmp_path)
    for conf in 0, 1, *random.choice(scores, 20) * (1 - 2e-6), *random.random(10):
        found = len(decode(plan, buffers, twin.size, conf=float(conf), max_det=1000))
        assert (scores > conf * (1 + 1e-6)).sum() <= found <= (scores > conf * (1 - 1e-6)).sum()


def test_an_inside_out_box_suppresses_no_other(tmp_path):
    twin = TWINS["scrfd, no keypoints"]
    levels = [[np.full((*grid, 2), -8.0), np.ones((*grid, 8))] for grid in twin.grids()]
    scores, sides = levels[0]
    scores[2, 2, 0], sides[2, 2, :4] = 3, (-4, 4, -4, 4)
    scores[9, 15, 0] = 2
    plan, buffers = as_hef(twin, levels, tmp_path, config=None)
    assert [112, 64, 128, 80] in decode(plan, buffers, twin.size).boxes.tolist()


def test_a_face_is_drawn_named_and_exported_with_its_keypoints(tmp_path):
    levels = random_levels(twin := TWINS["scrfd"])
    plan, buffers = as_hef(twin, levels, tmp_path)
    result = decode(plan, buffers, twin.size)
    assert set(result.labels) == {"face"}
    assert len(json.loads(json.dumps(result.to_dict()))["detections"][0]["keypoints"]) == 5
    assert len(result.to_supervision()) == len(result)
    np.testing.assert_array_equal(
        result.to_supervision(keypoints=True).xy, result.keypoints[..., :2]
    )
    x, y, _ = result.keypoints[0, 2].astype(int)
    assert result.draw(np.zeros((*twin.size, 3), np.uint8))[y - 1, x - 1].any()
    for output, codes in zip(result.outputs, buffers, strict=True):  # as `run` has always given
        np.testing.assert_array_equal(output, (codes.astype(float) - ZERO) * STEP)


def test_scores_that_the_export_has_squashed_and_boxes_that_it_has_decoded(tmp_path):
    levels = random_levels(twin := TWINS["lightface"])
    scores, boxes, _ = map(np.array, zip(*twin.rows(levels), strict=True))
    outputs = [np.hstack([1 - scores, scores])[None], boxes[None] / (twin.size[::-1] * 2)]
    plan, buffers = as_onnx(twin, outputs, tmp_path)
    assert_agrees(decode(plan, buffers, twin.size, conf=CONF), twin, levels)


@pytest.mark.parametrize("name", ["scrfd", "retinaface", "lightface"])
def test_an_export_that_decodes_to_pixels_is_not_decoded_again(tmp_path, name):
    levels = random_levels(twin := TWINS[name])
    outputs = [np.vstack(branch)[None] for branch in flattened(twin, levels)]
    outputs[1] = np.array([box for _, box, _ in twin.rows(levels)])[None]
    assert as_onnx(twin, outputs, tmp_path, None)[0].decoder.family != twin.head


def test_damo_yolos_own_export(tmp_path):
    levels = random_levels(twin := TWINS["damoyolo"])
    scores = plain.sigmoid(np.vstack(flattened(twin, levels)[0]))
    boxes = np.array([box for _, box, _ in twin.rows(levels)])
    config = {"head": "damoyolo", **NO_NMS}
    plan, buffers = as_onnx(twin, [scores[None], boxes[None]], tmp_path, config)
    assert_agrees(decode(plan, buffers, twin.size, conf=CONF), twin, levels)


def test_damo_yolos_spare_score_is_no_leading_background(tmp_path):
    outputs = [((320 // s, 320 // s, n), 0.1, 128) for s in (8, 16, 32) for n in (68, 4)]
    labels, config = ["background", *"abc"], {"head": "damoyolo"}
    plan = plan_of_hef(tmp_path, (320, 320), outputs, labels=labels, config=config)
    assert plan.labels == ("a", "b", "c")


def test_other_anchors_scale_the_boxes_and_too_few_are_refused(tmp_path):
    levels = random_levels(twin := TWINS["retinaface"])
    for level in levels:
        level[1][:] = 0
    anchors = [[6, 4] * 2] * 3
    plan, buffers = as_hef(twin, levels, tmp_path, config={"anchors": anchors})
    boxes = decode(plan, buffers, twin.size).boxes
    assert np.unique(boxes[:, 2:] - boxes[:, :2], axis=0).tolist() == [[6, 4]]
    with pytest.raises(ModelError, match="`anchors` needs a width and a height"):
        as_hef(twin, levels, tmp_path, config={"anchors": anchors[:2]})


def test_nanodet_with_as_many_classes_as_bins_needs_its_roles(tmp_path):
    shapes = [(320 // stride, 320 // stride, 32) for stride in (8, 16, 32) for _ in "ab"]
    path = write_heads(tmp_path / "m.hef", (320, 320), shapes)
    assert list(choices(open_plan(path, config={"head": "nanodet"}))[0]) == ["roles"]
    roles = {"roles": ["boxes", "scores"] * 3}
    assert {"head": "nanodet"} in choices(open_plan(path, config=roles))
    assert open_plan(path, config={"head": "nanodet", **roles}).decoder.family == "nanodet"


def test_nanodets_joined_heads_are_not_taken_for_yolov8_in_silence(tmp_path):
    shapes = [(320 // stride, 320 // stride, 80 + 32) for stride in (8, 16, 32)]
    path = write_heads(tmp_path / "m.hef", (320, 320), shapes)
    assert choices(open_plan(path)) == [{"head": "nanodet"}, {"head": "yolov8"}]
    for arguments in {"config": {"head": "nanodet"}}, {"labels": list(map(str, range(80)))}:
        plan = open_plan(path, **arguments)
        assert (plan.decoder.family, plan.decoder.classes, plan.warnings) == ("nanodet", 80, [])
    plan = open_plan(path, labels=list(map(str, range(48))))
    assert (plan.decoder.family, plan.warnings) == ("yolov8", [])


@pytest.mark.parametrize(("scores", "head"), [(slice(80), "nanodet"), (slice(64, None), "yolov8")])
def test_in_floats_the_values_suggest_nanodet_or_yolov8(tmp_path, scores, head):
    twin, random = TWINS["nanodet"], np.random.default_rng(0)
    heads = [random.normal(1, 1, (1, 112, *grid)) for grid in twin.grids()]
    for each in heads:
        each[:, scores] -= 7
    plan, _ = as_onnx(twin, heads, tmp_path, None)
    assert choices(plan)[0] == {"head": head}
