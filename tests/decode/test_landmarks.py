import numpy as np
import pytest

from edgerun import Model, ModelError, Result
from edgerun.loading import ModelPlan, read_source
from edgerun.tools.split import split
from tests.support.families import CLEAR, PIXELS, SCORE, load_answers
from tests.support.fixed_outputs import write_fixed
from tests.support.weightless import choices, decode_on_metis, decode_planted, plan_of_hef

NAMES = [f"part {number}" for number in range(17)]
SETTINGS = {"simplepose_nano": {"preprocess": "imagenet"}}
UNIT, PIXEL_RANGE = (1 / 250, 0), (1.0, 20)


@pytest.mark.parametrize("labels", [None, NAMES])
@pytest.mark.parametrize("peak", [1, 255])
def test_heat_maps_are_no_semantic_map(tmp_path, labels, peak):
    random = np.random.default_rng(peak)
    maps = random.uniform(0, 0.2, (64, 48, 17))
    x, y, heights = (
        random.integers(0, 48, 17),
        random.integers(0, 64, 17),
        random.uniform(0.3, 0.9, 17),
    )
    maps[y, x, range(17)] = heights
    plan = plan_of_hef(tmp_path, (256, 192), [((64, 48, 17), peak / 250, 8)], labels=labels)
    result = decode_planted(plan, [maps * peak], (512, 192))
    assert (result.task, result.labels, plan.warnings) == ("landmarks", ["person"], [])
    np.testing.assert_allclose(result.keypoints[0].T, [x * 4, y * 8, heights], atol=0.003)
    assert result.scores == pytest.approx([heights.mean()], abs=0.003)


def test_a_map_that_could_be_either_names_its_rival(tmp_path):
    outputs = [((32, 32, 17), 0.1, 128)]
    plan = plan_of_hef(tmp_path, (128, 128), outputs, labels=NAMES)
    assert choices(plan) == [{"head": "heatmaps"}, {"task": "semantic"}]
    assert plan_of_hef(tmp_path, (128, 128), outputs).decoder.task == "tensors"
    for task in ("landmarks", "semantic"):
        plan = plan_of_hef(tmp_path, (128, 128), outputs, labels=NAMES, config={"task": task})
        assert (plan.decoder.task, plan.warnings) == (task, [])


def test_heat_maps_of_an_unpublished_set_are_named_as_the_rival(tmp_path):
    plan = plan_of_hef(tmp_path, (128, 128), [((32, 32, 13), *UNIT)], labels=NAMES[:13])
    assert choices(plan) == [{"head": "heatmaps"}, {"task": "semantic"}]


def test_a_regions_caption_is_drawn_at_that_region(tmp_path):
    path = write_fixed(tmp_path / "m.onnx", {"xy": np.full((1, 68, 2), 60)})
    image = np.zeros((400, 400, 3), np.uint8)
    with Model(path, config={"task": "landmarks"}) as model:
        drawn = model.predict(image, region=(200, 200, 400, 400)).draw(image)
    assert drawn[180:200, 200:230].any()
    assert not drawn[:150].any()


@pytest.mark.parametrize("first", ["pixels", "metres"])
def test_a_hand(tmp_path, first):
    points = np.random.default_rng(0).integers(0, 224, (21, 3))
    pair = [(((63,), *PIXEL_RANGE), points), (((63,), 0.001, 128), np.zeros(63))]
    pair += [(((1,), *UNIT), 0.8), (((1,), *UNIT), 0.2)]
    outputs, values = zip(
        *(pair if first == "pixels" else [pair[1], pair[0], *pair[2:]]), strict=True
    )
    result = decode_planted(plan_of_hef(tmp_path, (224, 224), outputs), values, (224, 448))
    assert (result.labels, result.scores) == (["hand"], pytest.approx([0.8]))
    np.testing.assert_allclose(result.keypoints[0, :, :2], points[:, :2] * (2, 1))
    np.testing.assert_allclose(result.data["z"][0], points[:, 2] * 2)
    plan = plan_of_hef(tmp_path, (224, 224), outputs, config={"score_output": 3})
    assert decode_planted(plan, values).scores == pytest.approx([0.2])
    with pytest.raises(ModelError, match=r"one number are \[2, 3\]"):
        plan_of_hef(tmp_path, (224, 224), outputs, config={"score_output": 0})


@pytest.mark.parametrize("width", [1404, 1434])
def test_a_classifier_as_wide_as_a_face_mesh(tmp_path, width):
    outputs = [((width,), 0.4, 100)]
    assert plan_of_hef(tmp_path, (224, 224), outputs).decoder.task == "tensors"
    plan = plan_of_hef(tmp_path, (192, 192), outputs)
    assert plan.decoder.task == "landmarks"
    assert '"classify"' in plan.info().assumed["task"]
    for task in ("landmarks", "classify"):
        plan = plan_of_hef(tmp_path, (192, 192), outputs, config={"task": task})
        assert (plan.decoder.task, plan.warnings) == (task, [])


@pytest.mark.parametrize("shape", [(1, 136), (1, 68, 2)])
@pytest.mark.parametrize(("gain", "shift"), [(1, 0), (2, -1), ((96, 64), 0)])
def test_units_of_points(tmp_path, shape, gain, shift):
    fractions = np.random.default_rng(0).random((68, 2))
    path = write_fixed(
        tmp_path / "m.onnx", {"xy": (fractions * gain + shift).reshape(shape)}, (64, 96)
    )
    units = {1: "0..1", 2: "-1..1"}.get(gain)  # pixels show by their size
    if units:
        plan = ModelPlan(*read_source(path, config={"task": "landmarks"}))
        assert choices(plan)[0] == {"units": units}
    with Model(path, config={"task": "landmarks", "units": units}) as model:
        result = model.predict(np.zeros((50, 200, 3), np.uint8))
    np.testing.assert_allclose(result.keypoints[0, :, :2], fractions * (200, 50), atol=1e-3)


def test_axelera_builds(tmp_path):
    random = np.random.default_rng(0)
    (x, y), maps = random.integers(0, 48, (2, 17)), np.zeros((1, 17, 64, 48))
    maps[0, range(17), y, x] = 0.8
    result = decode_on_metis(tmp_path / "pose", (256, 192), [maps], [[0.004, -120]])
    np.testing.assert_allclose(result.keypoints[0].T, [x * 4, y * 4, [0.8] * 17], atol=1e-3)
    points = random.integers(0, 192, (468, 3))
    values = [points.reshape(1, -1, 1, 1), np.zeros((1, 1, 1, 1))]
    result = decode_on_metis(tmp_path / "face", (192, 192), values, [[1.0, -108], [0.1, 0]])
    assert (result.labels, result.scores.tolist()) == (["face"], [0.5])
    np.testing.assert_array_equal(result.keypoints[0, :, :2], points[:, :2])


def test_landmarks_go_everywhere():
    result = Result.from_arrays((90, 90), scores=[1], class_ids=[0], keypoints=[[[70, 60]]])
    assert result.task == "landmarks"
    assert result.to_dict()["detections"][0]["keypoints"] == [[70, 60, 1]]
    assert result.to_supervision().xy.tolist() == [[[70, 60]]]
    assert result.draw(np.zeros((90, 90, 3), np.uint8))[60, 70].any()


@pytest.mark.parametrize("name", ["simplepose_nano", "face_landmark"])
def test_real_models(data, name):
    answers = load_answers(data, name)
    with Model(answers.network, config=SETTINGS.get(name)) as model:
        for path, entry in answers.images.items():
            result = model.predict(path)
            if "keypoints" not in entry:  # no face is there
                assert result.scores[0] == pytest.approx(entry["score"], abs=SCORE)
                continue
            expected = np.array(entry["keypoints"])
            points = expected[:, :2].clip(0, result.image_size[::-1])
            np.testing.assert_allclose(result.keypoints[0, :, :2], points, atol=PIXELS, rtol=0)
            if "score" in entry:
                assert result.scores[0] == pytest.approx(entry["score"], abs=SCORE)
                np.testing.assert_allclose(result.data["z"][0], expected[:, 2], atol=PIXELS)
            else:
                np.testing.assert_allclose(result.keypoints[0, :, 2], expected[:, 2], atol=SCORE)


@pytest.mark.parametrize(
    ("name", "target", "end"),
    [
        ("simplepose_nano", "hailo8", []),
        ("simplepose_nano", "metis", ["hybridsequential0_relu0_fwd"]),  # before a ConvTranspose
        ("face_landmark", "hailo8", []),  # the Metis lacks its Pad
    ],
)
def test_int8(data, tmp_path, name, target, end):
    """A keypoint is kept if it stays within a twentieth of the crop, as PCK counts it."""
    answers, kept = load_answers(data, name), []
    crops = {path: entry for path, entry in answers.images.items() if "keypoints" in entry}
    split(
        answers.network,
        target,
        tmp_path / "parts",
        end=end,
        calibration=list(answers.images),
        config=SETTINGS.get(name),
    )
    with Model(tmp_path / "parts", emulate=True) as model:
        for path, entry in crops.items():
            result, expected = model.predict(path), np.array(entry["keypoints"])
            errors = np.hypot(*(result.keypoints[0] - expected)[:, :2].T) / max(result.image_size)
            is_clear = (expected[:, 2] >= 0.2 + CLEAR) | ("score" in entry)
            kept += (errors[is_clear] < 0.05).tolist()
    assert np.mean(kept) >= 0.9


@pytest.mark.parametrize(
    ("name", "task", "head"),
    [
        ("face_landmarks_lite", "landmarks", "points"),
        ("mspn_regnetx_800mf_metadata_only", "landmarks", "heatmaps"),
        ("arcface_mobilefacenet", "embed", None),
    ],
)
def test_real_hefs(data, name, task, head):
    info = ModelPlan(*read_source(data / "zoo" / f"{name}.hef")).info()
    assert (info.task, info.head) == (task, head)
    assert info.assumed["normalization"].startswith("folded into the build")
