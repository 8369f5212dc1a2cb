import json

import numpy as np
import PIL.Image
import pytest
from onnx import helper

from edgerun import DecoderError, Model, ModelError
from edgerun.core.geometry import place
from edgerun.core.options import Options
from edgerun.loading import ModelPlan, read_source
from edgerun.loading.files import read_spec
from edgerun.preprocess import config as recipe
from edgerun.preprocess.filters import antialiased
from tests.support import builds, networks
from tests.support.fixed_outputs import state, write_fixed

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
RGB = np.random.default_rng(0).integers(0, 256, (90, 133, 3), np.uint8)


def resize_and_crop(rgb, short, side, *, round_down=False):
    """torchvision's Resize and CenterCrop; with `round_down`, those of transformers."""
    height, width = rgb.shape[:2]
    size = [int(short * length / min(height, width)) for length in (width, height)]
    resized = np.asarray(PIL.Image.fromarray(rgb).resize(size, PIL.Image.Resampling.BICUBIC))
    left, top = ((int if round_down else round)((length - side) / 2) for length in size)
    return resized[top : top + side, left : left + side]


def run_normalized(network, rgb, mean=MEAN, std=STD):
    tensor = ((rgb / 255 - mean) / std).transpose(2, 0, 1)[None].astype(np.float32)
    return builds.run(builds.session(network), [tensor])[0][0]


def softmax(logits):
    powers = np.exp(logits.astype(float))
    return powers / powers.sum()


@pytest.mark.parametrize(("short", "side"), [(64, 56), (59, 56), (56, 56)])
def test_window_equals_resize_then_crop(short, side):
    """Pillow rounds and clips between two passes whose order may depend on the image's shape."""
    random = np.random.default_rng(short)
    for height, width in random.integers(9, 400, (40, 2)).tolist():
        rgba = random.integers(48, 208, (height, width, 4), np.uint8)
        geometry = place((height, width), (side, side), "crop", side / short)
        ours = antialiased(rgba, geometry, "bicubic")
        theirs = resize_and_crop(rgba[..., :3].copy(), short, side, round_down=short == side)
        assert np.abs(ours[..., :3].astype(int) - theirs).max() <= 1


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 900, 3), (900, 1, 4), (2, 3, 3)])
@pytest.mark.parametrize("resample", ["linear", "bicubic"])
def test_tiny_and_thin_images(tmp_path, shape, resample):
    network = networks.classifier()
    path = networks.save(network, tmp_path / "m.onnx")
    with Model(
        path, config={"resample": resample, "task": "classify", "preprocess": "imagenet"}
    ) as model:
        raw = model.predict(np.full(shape, 77, np.uint8)).raw[0]
    np.testing.assert_allclose(raw, run_normalized(network, np.full((32, 32, 3), 77)), atol=1e-4)


@pytest.mark.parametrize("classes", [2, 10, 1000, 1001])
@pytest.mark.parametrize("has_softmax", [False, True])
def test_scores(tmp_path, classes, has_softmax):
    network = networks.classifier(classes, (56, 56), softmax=has_softmax)
    logits = run_normalized(networks.classifier(classes, (56, 56)), resize_and_crop(RGB, 64, 56))
    expected = softmax(logits)
    path = state(
        networks.save(network, tmp_path / "m.onnx"), task="classify", preprocess="imagenet"
    )
    with Model(path) as model:
        result = model.predict(RGB[..., ::-1])
        chosen = model.predict(RGB, color="rgb", classes=[1, 0, 1], top_k=3)
    assert result.task == "classify"
    assert result.class_ids.tolist() == np.argsort(-expected)[:5].tolist()
    np.testing.assert_allclose(result.scores, expected[result.class_ids], atol=1e-3)
    assert chosen.class_ids.tolist() == np.argsort(-expected[:2]).tolist()
    np.testing.assert_allclose(chosen.scores, expected[chosen.class_ids], atol=1e-3)


def test_one_number_is_a_score_only_on_request(tmp_path):
    path = networks.save(networks.classifier(1), tmp_path / "m.onnx")
    assert ModelPlan(*read_source(path)).decoder.task == "tensors"
    for has_sigmoid, expected in (False, 1 / (1 + np.exp(-0.25))), (True, 0.25):
        spec, settings = read_source(path, config={"task": "classify", "sigmoid": has_sigmoid})
        decoder = ModelPlan(spec, settings).decoder
        columns = decoder.decode([np.float32([[0.25]])], None, Options())
        assert columns["scores"] == pytest.approx([expected])


@pytest.mark.parametrize(
    ("classes", "ends", "expected"),
    [
        (1000, (-2.12, 2.64), recipe.IMAGENET),
        (1000, (-1.79, 2.15), recipe.CLIP),
        (1000, (0, 1), recipe.UNIT),
        (1000, (-1.9, 2.3), recipe.IMAGENET),  # nearer to CLIP's, but a classifier
        (512, (-1.95, 2.31), recipe.CLIP),
        (512, (-2.12, 2.64), recipe.IMAGENET),
    ],
)
def test_normalization_from_the_range(tmp_path, classes, ends, expected):
    scale = (ends[1] - ends[0]) / 255
    params = [scale, round(-128 - ends[0] / scale)]
    builds.write_build(tmp_path, (224, 224), [(1, classes, 1, 1)], [0.1, 0], input_params=params)
    assert ModelPlan(*read_source(tmp_path)).preprocessing.normalization == expected


@pytest.mark.parametrize(
    ("params", "scores"), [([0.1, 0], "a softmax is added"), (builds.UNIT, "the model's own")]
)
def test_softmax_from_the_range(tmp_path, params, scores):
    builds.write_build(tmp_path, (32, 32), [(1, 7, 1, 1)], params)
    plan = ModelPlan(*read_source(tmp_path, config={"task": "classify"}))
    assert plan.info().inferred["scores"].startswith(scores)


def test_crop_needs_its_fit(tmp_path):
    path = networks.save(networks.classifier(), tmp_path / "m.onnx")
    with pytest.raises(ModelError, match='needs fit = "crop"'):
        Model(path, config={"crop": 0.9, "fit": "stretch", "preprocess": "unit"}).predict(RGB)


HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
TIMM = {"input_size": [3, 48, 48], "mean": MEAN, "std": STD, "crop_pct": 0.95}
PROCESSOR = "preprocessor_config.json"


@pytest.mark.parametrize(
    ("name", "document", "expected"),
    [
        (
            "config.json",
            {"pretrained_cfg": {**TIMM, "interpolation": "bicubic"}, "label_names": ["a", "b"]},
            {
                "size": (48, 48),
                "crop": 0.95,
                "std": STD,
                "resample": "bicubic",
                "labels": ("a", "b"),
            },
        ),
        ("config.json", {"pretrained_cfg": {**TIMM, "crop_mode": "squash"}}, {"fit": "stretch"}),
        (
            "config.json",
            {
                "model_type": "vit",
                "architectures": ["ViTForImageClassification"],
                "id2label": {"1": "b", "0": "a"},
            },
            {"task": "classify", "labels": ("a", "b")},
        ),
        (
            "config.json",
            {"model_type": "clip", "id2label": {"0": "LABEL_0", "1": "LABEL_1"}},
            {"labels": None},
        ),
        ("config.json", {"mean": 7, "id2label": 3}, {"mean": None, "labels": None}),
        ("config.json", "// not JSON", {"mean": None}),
        (PROCESSOR, {"size": 224, **HALVES}, {"fit": "stretch", "mean": (0.5,) * 3}),
        (PROCESSOR, {"size": 224, "crop_pct": 0.875}, {"size": (224, 224), "crop": 0.875}),
        (PROCESSOR, {"size": {"shortest_edge": 384}, "crop_pct": 0.875}, {"fit": "stretch"}),
        (
            PROCESSOR,
            {"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}},
            {"size": (224, 224), "fit": "crop", "crop": 0.875},
        ),
        (
            PROCESSOR,
            {"size": 224, "crop_size": 224, "resample": 3},
            {"crop": 1, "resample": "bicubic"},
        ),
        (
            PROCESSOR,
            {"do_normalize": False, "do_rescale": False, **HALVES},
            {"mean": 0, "std": 1 / 255},
        ),
    ],
)
def test_sidecars(tmp_path, name, document, expected):
    text = document if isinstance(document, str) else json.dumps(document)
    (tmp_path / name).write_text(text, encoding="utf-8-sig")
    found = read_spec(networks.save(networks.classifier(2), tmp_path / "m.onnx")).metadata
    assert {setting: getattr(found, setting) for setting in expected} == expected


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"task": "classify"}, {"task": "classify", "mean": 0, "std": 1, "crop": 1}),
        ({"task": "pose", "kpt_shape": "[5, 2]"}, {"keypoints": (5, 2), "mean": None}),
        ({"names": "['a']"}, {"labels": ("a",), "crop": None}),
    ],
)
def test_a_file_that_describes_itself_ignores_sidecars(tmp_path, metadata, expected):
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": TIMM}))
    network = networks.classifier()
    helper.set_model_props(network, metadata)
    found = read_spec(networks.save(network, tmp_path / "m.onnx")).metadata
    assert {setting: getattr(found, setting) for setting in expected} == expected


@pytest.mark.parametrize(
    ("name", "classes"), [("hef/mobilenet_v2_11cls_h8.hef", 11), ("axelera/zoo-squeezenet", 1000)]
)
def test_real_builds(data, name, classes):
    plan = ModelPlan(*read_source(data / name, labels=list(map(str, range(classes)))))
    assert (plan.decoder.task, len(plan.labels)) == ("classify", classes)
    assert plan.preprocessing == recipe.PreprocessConfig(
        "crop", "rgb", recipe.IMAGENET, 0.875, "bicubic"
    )
    assert plan.info().inferred["scores"].startswith("a softmax is added")


@pytest.mark.filterwarnings("error")
def test_an_infinite_logit_fails_the_frame_and_nothing_else(tmp_path):
    path = write_fixed(tmp_path / "m.onnx", {"logits": [[1, np.inf, -2]]})
    with (
        Model(path, labels=list("abc")) as model,
        pytest.raises(DecoderError, match="NaN or infinity"),
    ):
        model.predict(RGB)


def test_a_table_that_is_empty_for_noise_is_no_vector(data):
    plan = ModelPlan(*read_source(data / "exports/yolov9n_wholebody25_post_256x320.onnx"))
    assert plan.decoder.task in ("detect", "tensors")
