"""A model is right with no settings, or is refused with the line to add."""

import json
from collections import Counter

import cv2
import numpy as np
import onnx
import pytest

from edgerun import Model, ModelError
from edgerun.core.labels import COCO
from edgerun.loading import ModelPlan, read_source
from edgerun.preprocess.config import takes_bytes
from edgerun.tools.pack import pack
from edgerun.tools.split import split
from tests.decode.test_lookalike_heads import BOX, assert_boxes, grids, on_cpu, queries, table
from tests.support import families, networks, upstream
from tests.support.fixed_outputs import state, write_fixed
from tests.support.weightless import choices

RGB = np.uint8([[[200, 100, 50]]]).repeat(32, 0).repeat(32, 1)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
STRETCHED = {"fit": "stretch", "resample": "linear", "channels": "bgr"}
SETTINGS = {
    "yolox_nano_early": {"preprocess": "imagenet"},
    "picodet_s_320": {
        "preprocess": "imagenet",
        "channels": "bgr",
        "fit": "letterbox",
        "fill": 0,
        "resample": "area",
    },
    "plate_colour": {"preprocess": "unit", **STRETCHED},
    "minifasnet_v2": {"task": "classify", "preprocess": "bytes", **STRETCHED},
    "meet_seg": {"preprocess": "unit"},
    "fsanet": {"mean": 0.5, "std": 128 / 255, "channels": "bgr"},
}
REFUSED = {*SETTINGS, "fastestdet", "deeplabv3_257", "lprnet", "mobilefacenet", "osnet_x0_25"}
REFUSED |= {"ppocrv4_det", "pydnet", "simplepose_nano"}


def plan(path, **config):
    return ModelPlan(*read_source(path, config=config))


@pytest.fixture
def regression(tmp_path):
    """Gives the mean of each channel that it is fed."""
    net = networks.Builder((1, 3, 32, 32))
    means = net.op("Flatten", net.op("GlobalAveragePool", "images"))
    return networks.save(net.model((means, (1, 3))), tmp_path / "m.onnx")


def test_a_bare_file_loads_and_runs_and_refuses_pictures(regression, tmp_path):
    refusal = r'm\.edgerun\.toml.*\n    preprocess = "unit"\n`edgerun identify m\.onnx'
    with Model(regression) as model:
        assert model.run(np.ones((1, 3, 32, 32), np.float32))[0].tolist() == [[1, 1, 1]]
        for call in (
            lambda: model.predict(RGB),
            lambda: model.submit(RGB).result(),
            lambda: list(model.stream([RGB])),
            lambda: model.predict_regions(RGB, [(0, 0, 9, 9)]),
            lambda: pack(regression, [RGB], tmp_path / "packed"),
            lambda: split(regression, "hailo8", tmp_path / "split"),
        ):
            with pytest.raises(ModelError, match=refusal):
                call()


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"preprocess": "unit"}, RGB[0, 0] / 255),
        ({"preprocess": "signed"}, RGB[0, 0] / 127.5 - 1),
        ({"preprocess": "bytes", "channels": "bgr"}, [50, 100, 200]),
        ({"preprocess": "imagenet"}, (RGB[0, 0] / 255 - MEAN) / STD),
        ({"preprocess": "imagenet", "channels": "bgr"}, ((RGB[0, 0] / 255 - MEAN) / STD)[::-1]),
        ({"preprocess": "imagenet", "std": 1}, RGB[0, 0] / 255 - MEAN),
    ],
)
def test_recipes_replace_a_files_numbers_and_a_regression_gives_tensors(
    regression, config, expected
):
    with Model(state(regression, mean=0.9, std=0.1), config=config) as model:
        result = model.predict(RGB, color="rgb")
    assert result.task == "tensors"
    np.testing.assert_allclose(result.raw[0], expected, atol=1e-4)


@pytest.mark.parametrize("version", ["0.2.0", "0.3.0"])
@pytest.mark.parametrize("has_sidecar", [False, True])
def test_a_replay_has_the_preprocessing_that_it_recorded(
    regression, tmp_path, monkeypatch, version, has_sidecar
):
    monkeypatch.setattr("edgerun.__version__", version)
    config = {"preprocess": "clip", "channels": "bgr", "fit": "crop", "resample": "area"}
    with Model(regression, config={**config, "task": "tensors"}, record=tmp_path / "r") as model:
        live = model.predict(RGB).raw
    if has_sidecar:
        sidecar = {"size": 32, "image_mean": 0.5, "image_std": 0.5, "resample": 2}
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(sidecar))
    with Model(regression, config={"task": "tensors"}, replay=tmp_path / "r") as model:
        np.testing.assert_array_equal(model.predict(RGB).raw, live)


def test_a_packed_regression_stays_one(tmp_path):
    network = state(networks.save(networks.classifier(3), tmp_path / "m.onnx"), preprocess="unit")
    assert plan(pack(network, [RGB], tmp_path / "packed")).decoder.task == "tensors"


def scaled(network, gain):
    """As if it had been trained on pixels `gain` times as large."""
    first = next(node for node in network.graph.node if node.op_type == "Conv")
    (weights,) = (each for each in network.graph.initializer if each.name == first.input[1])
    values = onnx.numpy_helper.to_array(weights) / np.float32(gain)
    weights.CopyFrom(onnx.numpy_helper.from_array(values, weights.name))
    return network


@pytest.mark.parametrize("focus", [False, True])
def test_the_weights_veto_a_convention_and_not_a_setting(tmp_path, focus):
    path = networks.save(networks.yolov5(focus=focus), tmp_path / "m.onnx")
    assert plan(path).preprocessing.normalization.std == (1,)
    networks.save(scaled(networks.yolov5(focus=focus), 255), path)
    assert choices(plan(path)) == [{"preprocess": "bytes"}]
    assert plan(path, preprocess="unit").preprocessing


@pytest.mark.parametrize(("variance", "expected"), [(1, False), (255**2, True)])
def test_a_batch_norm_counts_towards_the_scale(tmp_path, variance, expected):
    net = networks.Builder((1, 3, 32, 32))
    statistics = np.ones(8), np.zeros(8), np.zeros(8), np.full(8, variance)
    features = net.op("BatchNormalization", net.conv("images", 3, 8), *statistics)
    path = networks.save(net.model((net.op("Relu", features), (1, 8, 32, 32))), tmp_path / "m.onnx")
    assert takes_bytes(plan(path).spec) is expected


def test_imagenets_recipe_is_for_a_channels_first_cnn_of_1000_classes(tmp_path):
    def settled(network):
        return plan(networks.save(network, tmp_path / "m.onnx")).preprocessing

    assert settled(networks.classifier(1000, softmax=True)).normalization.mean == tuple(MEAN)
    net = networks.Builder((1, 3, 32, 32))
    tokens = net.op("Softmax", net.op("Flatten", net.op("GlobalAveragePool", "images")))
    attentive = net.model((net.op("MatMul", tokens, np.ones((3, 1000))), (1, 1000)))
    others = networks.classifier(1001), networks.classifier(1000, channels_last=True), attentive
    assert list(map(settled, others)) == [None] * 3


@pytest.mark.parametrize("as_table", [False, True])
def test_85_channels_are_neither_64_nor_32_and_something(tmp_path, as_table):
    levels = grids(85, fill=-6)
    for level in levels:
        level[..., :4] = 0.5
    levels[1][3, 5, :7] = 0.5, 0.5, np.log(4), np.log(2), 5, -6, 5
    outputs = [level.transpose(2, 0, 1)[None] for level in levels]
    if as_table:
        outputs = [np.vstack([level.reshape(-1, 85) for level in levels])[None]]
    with pytest.raises(ModelError, match=r'\n    head = "yolox"\n'):
        on_cpu(tmp_path, outputs)
    result, _ = on_cpu(tmp_path, outputs, config={"head": "yolox"})
    assert_boxes(result, [[56, 40, 120, 72]], [1])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("classes", [3, 4, 80])
@pytest.mark.parametrize("form", ["centres", "corners, fractions"])
def test_yolov8_cut_before_its_last_concat(tmp_path, form, classes, order):
    parts = np.split(table(form, classes).T[None], [4], 1)[::order]
    result, info = on_cpu(tmp_path, parts)
    assert_boxes(result, [BOX], [2])
    assert (info.head, len(info.labels), len(result.outputs)) == ("yolov8", classes, 2)


@pytest.mark.parametrize(
    ("width", "std"), [(92, tuple(STD)), (91, tuple(STD)), (80, (1,)), (5, None)]
)
def test_a_retrained_detr_may_be_rt_detr_or_rf_detr(tmp_path, width, std):
    outputs = dict(zip(("labels", "dets"), queries(width), strict=True))
    settled = plan(write_fixed(tmp_path / "m.onnx", outputs, preprocess=None)).preprocessing
    assert (settled and settled.normalization.std) == std


def test_picodet(tmp_path):
    strides = 8, 16, 32, 64
    scores, bins = grids(3, strides, fill=0.01), grids(32, strides, fill=2)
    scores[1][3, 5, 2], bins[1][3, 5, [1, 10, 19, 28]] = 0.9, 30
    result, info = on_cpu(tmp_path, [each.reshape(1, -1, each.shape[2]) for each in scores + bins])
    assert_boxes(result, [[87.5 - 16, 55.5 - 32, 87.5 + 48, 55.5 + 64]], [2])
    assert info.head == "picodet"


def test_picodets_last_convolutions_are_not_taken_for_nanodet_plus(tmp_path):
    levels = grids(80 + 32, (8, 16, 32, 64), fill=-8)
    for level in levels:
        level[..., 80:] = 2
    levels[1][3, 5, [2, 81, 90, 99, 108]] = 30
    outputs = [level.transpose(2, 0, 1)[None] for level in levels]
    for labels in None, COCO:
        with pytest.raises(ModelError, match="NanoDet-Plus's with 80 classes, or PicoDet's"):
            on_cpu(tmp_path, outputs, labels=labels)
    result, _ = on_cpu(tmp_path, outputs, config={"head": "picodet", "preprocess": "imagenet"})
    assert_boxes(result, [[87.5 - 16, 55.5 - 32, 87.5 + 48, 55.5 + 64]], [2])


def test_split_writes_down_a_head_that_quantization_would_hide(data, tmp_path):
    split(data / "families/models/nanodet_m_320.onnx", "hailo8", tmp_path / "split")
    assert 'head = "nanodet"' in (tmp_path / "split/edgerun.toml").read_text()


def test_with_no_settings_27_real_files_are_read_and_14_refused(data):
    """The tests of each family hold the 27 against their authors' answers."""
    outcomes = {
        path.stem: "refused" if plan(path).missing else "read"
        for folder in ("custom", "families/models", "exports", "models")
        for path in (data / folder).glob("*.onnx")
    }
    assert {name for name in outcomes if outcomes[name] == "refused"} == REFUSED
    assert Counter(outcomes.values()) == {"read": 27, "refused": 14}


@pytest.mark.parametrize("name", SETTINGS)
def test_with_their_settings_other_peoples_models_give_their_answers(data, name):
    answers = json.loads((data / "custom/expected.json").read_text())[f"{name}.onnx"]
    options = {"conf": 0.4, "iou": 0.3, "agnostic": True} if "picodet" in name else {}
    with Model(data / f"custom/{name}.onnx", config=SETTINGS[name], **options) as model:
        for picture, expected in answers.items():
            result = model.predict(cv2.imread(str(data / picture)))
            if result.task == "detect":
                families.assert_same_detections(result, expected, options.get("conf", 0.25))
            elif result.task == "semantic":
                assert result.map.mean() == pytest.approx(expected["person_share"], abs=0.01)
            elif result.task == "classify":
                assert result.scores[result.class_ids.argsort()] == pytest.approx(
                    expected, abs=0.01
                )
            else:
                assert result.raw[0] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("name", ["yolov8n-w8", "yolov8n-seg-w8", "yolo11n-pose-w8"])
def test_real_yolos_cut_before_their_last_concat(data, tmp_path, name):
    source, cut = data / f"models/{name}.onnx", tmp_path / "cut.onnx"
    graph = onnx.load(source).graph
    (last,) = (node for node in graph.node if graph.output[0].name in node.output)
    outputs = [*last.input, *(output.name for output in graph.output[1:])]
    onnx.utils.extract_model(str(source), str(cut), ["images"], outputs)
    photo = data / "photos/bus.jpg"
    with Model(cut, labels=["person"] if "pose" in name else None) as model:
        expected = dict(upstream.expected_images(data, name))[photo]
        assert len(upstream.pair_up(model.predict(photo), expected)) > 3
