"""Results made by hand, further columns, and the ways to choose rows."""

import json
import pickle

import numpy as np
import pytest

from edgerun import InputError, Model, Result
from tests.support.fixed_outputs import write_fixed

BOXES = [[0, 0, 10, 10], [5, 5, 30, 20], [20, 20, 500, 30]]


def made(**columns):
    given = {"scores": [0.9, 0.8, 0.7], "class_ids": [0, 1, 0], "boxes": BOXES}
    return Result.from_arrays((40, 60), **{"names": ["person", "bus", "cat"], **given, **columns})


def test_a_result_made_by_hand_is_like_a_models():
    result = made(speed=[1.0, np.nan, 3.0], plate=["A", "B", "C"], embedding=np.eye(3))
    assert (result.task, result.labels) == ("detect", ["person", "bus", "person"])
    assert (result.boxes.dtype, result.boxes[2].tolist()) == (np.float32, [20, 20, 60, 30])
    assert result[2].data["plate"] == "C"
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))["detections"][1]
    assert record["data"] == {"speed": None, "plate": "B", "embedding": [0, 1, 0]}
    assert result.draw(np.zeros((40, 60, 3), np.uint8)).any()


def test_masks_keypoints_and_rotated_boxes_by_hand():
    masks = np.zeros((3, 40, 60), bool)
    masks[0, 2:8, 3:9] = masks[1, 6:9, 6:25] = True
    assert np.array_equal(made(masks=masks).masks, masks)
    assert made(keypoints=np.full((3, 1, 2), 4)).keypoints[0].tolist() == [[4, 4, 1]]
    turned = made(boxes=None, rotated_boxes=[[20, 20, 10, 4, np.pi / 2]] * 3)
    assert (turned.task, turned[0].box) == ("obb", pytest.approx((18, 15, 22, 25)))
    assert made(boxes=None, names=None).labels == ["0", "1", "0"]


@pytest.mark.parametrize(
    "columns",
    [
        {"scores": [0.9]},
        {"class_ids": [0, 1, 3]},
        {"boxes": [[9, 9, 1, 1]] * 3},
        {"boxes": [[0, 0, np.nan, 1]] * 3},
        {"speed": [1, 2]},
        {"masks": np.zeros((3, 4, 4))},
        {"names": "person"},
    ],
)
def test_columns_that_do_not_fit_are_refused(columns):
    with pytest.raises(InputError):
        made(**columns)


@pytest.mark.parametrize("seed", range(5))
def test_every_column_stays_with_its_row(seed):
    random = np.random.default_rng(seed)
    scores = random.random(20, np.float32)
    result = Result.from_arrays(
        (9, 9), scores=scores, class_ids=np.arange(20) % 3, twice=2 * scores
    )
    for index in random.permutation(20)[:7], scores > 0.5, np.where(scores > 0.5), slice(3, 9), []:
        part = pickle.loads(pickle.dumps(result[index]))
        assert part.data["twice"].tolist() == (2 * scores[index]).tolist()


def test_an_index_may_end_as_numpys_do():
    result = made()
    assert result[0:2,].labels == result[np.array([0, 1]), ...].labels == result.labels[:2]


def test_only_chooses_by_label_or_id():
    result = made(speed=[1, 2, 3])
    assert result.only("person").data["speed"].tolist() == [1, 3]
    assert result.only("cat", 1).labels == result.only(["bus"]).labels == ["bus"]
    assert result.only("cat").boxes.shape == (0, 4)
    with pytest.raises(InputError, match="no class 'persn'"):
        result.only("persn")


@pytest.mark.parametrize(
    "index", [True, False, np.True_, None, "person", ["bus"], [[0]], 0.5, (0, 1)]
)
def test_an_index_that_names_no_rows_points_to_only(index):
    with pytest.raises(InputError, match=r"result\.only"):
        made()[index]


def test_a_model_of_tensors_always_gives_them(tmp_path):
    image = np.zeros((20, 20, 3), np.uint8)
    with Model(write_fixed(tmp_path / "m.onnx", {"out": [[1, 2], [3, 4]]})) as model:
        results = [
            *model.predict_regions(image, [(0, 0, 9, 9)]),
            *model.stream([image]),
            model.submit(image).result(),
        ]
    for result in *results, pickle.loads(pickle.dumps(results[0])):
        assert (result.task, result.raw.tolist()) == ("tensors", [[1, 2], [3, 4]])


def test_a_name_needs_names():
    with pytest.raises(InputError, match=r"names= for Result\.from_arrays"):
        made(names=None).only("person")
