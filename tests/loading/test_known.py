"""A HEF with the group name and shapes of a network in the Hailo Model Zoo, and retrained ones."""

import numpy as np
import pytest

from edgerun.core.geometry import place
from edgerun.loading import ModelPlan, read_source
from tests.support.hefs import Layer, Nms, write_hef

CLIP, TINY = "clip_vit_b_32_image_encoder", "tiny_yolov3"
LOGITS = {"scale": 0.125, "zero_point": 128}


@pytest.fixture
def plan(tmp_path):
    def plan(group, side, shapes, *, file="model.hef", nms=None, **arguments):
        outputs = [Layer(f"{group}/out{i}", shape, **LOGITS) for i, shape in enumerate(shapes)]
        picture = Layer(f"{group}/input", (side, side, 3))
        write_hef(tmp_path / file, [picture], outputs, groups=(group,), nms=nms)
        return ModelPlan(*read_source(tmp_path / file, **arguments))

    return plan


def tiny_heads(classes):
    return [(grid, grid, 3 * (5 + classes)) for grid in (13, 26)]


def size_of_first_anchor(plan):
    """The width and height of a box whose logits are all 0, on the coarse grid."""
    buffers = [np.zeros(tensor.shape, np.uint8)[None] for tensor in plan.spec.outputs]
    buffers[0][0, 6, 6, :6] = 128, 128, 128, 128, 255, 255
    geometry = place((416, 416), (416, 416), "stretch")
    (box,) = plan.decode(buffers, geometry, plan.default_options, False).boxes
    return np.round(box[2:] - box[:2]).tolist()


def test_what_comes_from_the_table_is_listed_as_assumed(plan):
    known = plan(TINY, 416, tiny_heads(80))
    info = known.info()
    assert size_of_first_anchor(known) == [81, 82]
    assert (known.preprocessing.fit, info.labels[0], known.warnings) == ("corner", "person", [])
    for setting in ("task", "head", "anchors", "fit", "labels"):
        assert "the Hailo Model Zoo's tiny_yolov3" in info.assumed[setting]
        assert setting not in info.given


@pytest.mark.parametrize(
    ("group", "side", "width", "fit"),
    [
        (CLIP, 224, 512, "stretch"),
        ("mine", 224, 512, "crop"),
        (CLIP, 256, 512, "crop"),
        (CLIP, 224, 768, "crop"),
    ],
)
def test_the_group_s_name_and_the_shapes_both_count(plan, group, side, width, fit):
    found = plan(group, side, [(width,)], file=f"{CLIP}.hef")
    assert (found.decoder.task, found.preprocessing.fit) == ("embed", fit)


def test_the_user_s_settings_win(plan):
    anchors = [[10, 20, 30, 40, 50, 60], [70, 90, 110, 130, 150, 170]]
    labels = [f"part {index}" for index in range(80)]
    config = {"anchors": anchors, "fit": "stretch"}
    own = plan(TINY, 416, tiny_heads(80), config=config, labels=labels)
    assert size_of_first_anchor(own) == [70, 90]
    assert (own.preprocessing.fit, list(own.labels)) == ("stretch", labels)
    assert own.info().assumed.keys().isdisjoint({"anchors", "fit", "labels"})


def test_other_classes_lose_the_labels_and_the_anchors(plan):
    (offered,) = plan(TINY, 416, tiny_heads(2)).missing.choices
    retrained = plan(TINY, 416, tiny_heads(2), config=offered)
    assert (size_of_first_anchor(retrained), retrained.labels) == ([81, 82], ("0", "1"))


def test_an_encoder_s_name_does_not_hide_a_classifier(plan):
    labels = list(map(str, range(512)))
    assert plan(CLIP, 224, [(512,)], labels=labels).decoder.task == "classify"


def test_tensors_get_nothing_from_the_table(plan):
    info = plan(TINY, 416, tiny_heads(80), config={"task": "tensors"}).info()
    assert info.task == "tensors"
    assert "Zoo" not in str(info.assumed)


@pytest.mark.parametrize(("classes", "labels"), [(2, ("person", "face")), (3, ("0", "1", "2"))])
def test_labels_behind_nms(plan, classes, labels):
    heads = [(grid, grid, 3 * (5 + classes)) for grid in (80, 40, 20)]
    assert plan("yolov5s_personface", 640, heads, nms=Nms("yolov5", classes)).labels == labels
