import cv2
import numpy as np
import pytest
from onnx import TensorProto

from edgerun import Model, ModelError
from edgerun.core.geometry import place
from edgerun.core.options import Options
from edgerun.loading import ModelPlan, read_source
from tests.support import builds, networks
from tests.support.fixed_outputs import state, write_fixed
from tests.support.weightless import choices, decode_planted, plan_of_hef

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BGR = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)


def network(folder, build, shape, kind=TensorProto.FLOAT, size=(24, 32)):
    net = networks.Builder((1, 3, *size))
    model = net.model((build(net, "images"), shape))
    model.graph.output[0].type.tensor_type.elem_type = kind
    return state(networks.save(model, folder / "m.onnx"), preprocess="unit")


def doubled(net, x):
    return net.op("Resize", x, "", (1, 1, 2, 2), mode="nearest")


def twice(image):
    return image.repeat(2, 0).repeat(2, 1)


def bands(height, width):
    """Red, green and blue from left to right, with a blue top; and their RGB indices."""
    ids = np.tile(np.arange(width) * 3 // width, (height, 1))
    ids[: height // 2] = 2
    return (np.eye(3, dtype=np.uint8) * 255)[ids][..., ::-1], ids


@pytest.mark.parametrize(
    ("gain", "config"),
    [
        (1, {}),
        (255, {}),
        (1, {"mean": MEAN, "std": STD}),
        (1, {"mean": 0.5, "std": 0.5}),
        (1, {"std": 1 / 255, "channels": "bgr"}),
    ],
)
def test_super_resolution(tmp_path, gain, config):
    path = network(tmp_path, lambda net, x: net.op("Mul", doubled(net, x), gain), (1, 3, 48, 64))
    with Model(path, config=config) as model:
        assert model.info.task == "image"
        np.testing.assert_array_equal(model.predict(BGR).image, twice(BGR))
        np.testing.assert_array_equal(model.predict(BGR, color="rgb").image, twice(BGR))
        assert model.predict(BGR[:7, :9]).image.shape == (14, 18, 3)


def test_channels_last_and_letterbox(tmp_path):
    def build(net, x):
        return net.op("Transpose", doubled(net, x), perm=(0, 2, 3, 1))

    with Model(network(tmp_path, build, (1, 48, 64, 3)), config={"fit": "letterbox"}) as model:
        np.testing.assert_array_equal(model.predict(BGR[:11]).image, twice(BGR[:11]))


def test_full_hd(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (540, 960, 3), np.uint8)
    with Model(network(tmp_path, doubled, (1, 3, 1080, 1920), size=(540, 960))) as model:
        np.testing.assert_array_equal(model.predict(image).image, twice(image))


def test_depth(tmp_path):
    def build(net, x):
        return net.op("Mul", net.op("ReduceMax", x, axes=[1], keepdims=0), 10)

    config = {"task": "depth", "fit": "letterbox"}
    with Model(network(tmp_path, build, (1, 24, 32)), config=config) as model:
        depths = model.predict(BGR[:, :20]).map
        assert (model.info.task, depths.dtype) == ("depth", np.float32)
        np.testing.assert_allclose(depths, BGR[:, :20].max(2) / 25.5, rtol=1e-5)
        assert model.predict(BGR[:5, :7]).map.shape == (5, 7)


@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
@pytest.mark.parametrize("kind", ["logits", "coarse", "argmax"])
def test_semantic(tmp_path, kind, fit):
    def build(net, x):
        if kind == "coarse":
            return net.op("AveragePool", x, kernel_shape=(2, 2), strides=(2, 2))
        return net.op("ArgMax", x, axis=1, keepdims=0) if kind == "argmax" else net.op("Relu", x)

    shape = {"logits": (1, 3, 24, 24), "coarse": (1, 3, 12, 12), "argmax": (1, 24, 24)}[kind]
    dtype = TensorProto.INT64 if kind == "argmax" else TensorProto.FLOAT
    path = network(tmp_path, build, shape, dtype, size=(24, 24))
    image, ids = bands(48, 72)
    with Model(path, labels=["r", "g", "b"], config={"fit": fit, "mean": 0}) as model:
        result = model.predict(image)
    assert (result.task, result.map.dtype.kind) == ("semantic", "i")
    np.testing.assert_array_equal(result.map, ids)


@pytest.mark.parametrize("classes", [2, 15, 16, 21, 150])
@pytest.mark.parametrize("layout", ["codes", "channels last", "channels first"])
def test_the_first_of_the_best_classes_wins(tmp_path, classes, layout):
    random, config = np.random.default_rng(classes), {"task": "semantic"}
    scores = random.integers(-4, 5, (33, 47, classes)).astype(np.float32)  # so that many tie
    values = np.ascontiguousarray(np.moveaxis(scores, 2, 0) if "first" in layout else scores)
    if layout == "codes":
        plan = plan_of_hef(tmp_path, (33, 47), [(scores.shape, 0.5, 128)], config=config)
    else:
        path = write_fixed(tmp_path / "m.onnx", {"scores": values[None]}, size=(33, 47))
        plan = ModelPlan(*read_source(path, config=config))
    for height, width in (33, 47), (1, 1), *random.integers(2, 300, (8, 2)).tolist():
        how = cv2.INTER_NEAREST_EXACT
        expected = cv2.resize(scores.argmax(2).astype(np.uint8), (width, height), interpolation=how)
        result = decode_planted(plan, [values], (height, width))
        np.testing.assert_array_equal(result.map, expected)
    np.testing.assert_array_equal(result.raw[0], values)


def test_one_channel_of_scores_needs_a_task(tmp_path):
    path = network(tmp_path, lambda net, x: net.op("ReduceMin", x, axes=[1]), (1, 1, 24, 32))
    assert ModelPlan(*read_source(path)).decoder.task == "tensors"
    with Model(path, config={"task": "semantic", "mean": 0}) as model:
        np.testing.assert_array_equal(model.predict(BGR).map, BGR.min(2) > 127)
    with Model(path, config={"task": "image"}) as model:
        np.testing.assert_array_equal(model.predict(BGR).image, BGR.min(2))
    with pytest.raises(ModelError, match="needs the whole image"):
        Model(path, config={"task": "depth", "fit": "crop"})


@pytest.mark.parametrize(
    ("outputs", "params", "task"),
    [
        ([(1, 3, 64, 64)], builds.UNIT, "image"),
        ([(1, 1, 32, 32)], [0.04, -128], "tensors"),
        ([(1, 19, 32, 32)], builds.LOGITS, "semantic"),
        ([(1, 1, 32, 32)], builds.UNIT, "tensors"),
        ([(1, 64, 4, 4)], builds.LOGITS, "tensors"),
        ([(1, 19, 32, 20)], builds.LOGITS, "tensors"),
        ([(1, 3, 32, 32), (1, 1, 32, 32)], builds.UNIT, "tensors"),
    ],
)
def test_builds(tmp_path, outputs, params, task):
    builds.write_build(tmp_path, (32, 32), outputs, params)
    assert ModelPlan(*read_source(tmp_path)).decoder.task == task


@pytest.mark.parametrize(
    ("params", "mean", "std"),
    [
        ([1.3 / 255, -100], 0, 1),
        ([1.1, -120], 0, 1 / 255),
        ([2 / 255, 0], 0.5, 0.5),
        ([0.0187, -14], MEAN, STD),
    ],
)
def test_levels_from_the_range(tmp_path, params, mean, std):
    builds.write_build(tmp_path, (12, 16), [(1, 3, 24, 32)], params)
    values = ((BGR[..., ::-1] / 255 - mean) / std).transpose(2, 0, 1)[None].astype(np.float32)
    decoder = ModelPlan(*read_source(tmp_path)).decoder
    columns = decoder.decode([values], place((12, 16), (12, 16), "stretch"), Options())
    np.testing.assert_array_equal(columns["image"], BGR)


def test_three_channels_of_logits_are_no_picture(tmp_path):
    outputs = [((24, 72, 3), 0.137, 109)]
    offered = choices(plan_of_hef(tmp_path, (24, 72), outputs))
    assert offered == [{"task": "semantic"}, {"task": "image"}]
    plan = plan_of_hef(tmp_path, (24, 72), outputs, config=offered[0])
    ids = bands(24, 72)[1]
    np.testing.assert_array_equal(decode_planted(plan, [np.eye(3)[ids] * 9 - 4]).map, ids)


def test_logarithmic_depth(tmp_path):
    config = {"task": "depth", "log_depth": (0.5, 1.0)}
    plan = plan_of_hef(tmp_path, (8, 16), [((2, 4, 1), 0.1, 128)], config=config)
    depths = decode_planted(plan, [[[-9, 0, 2, 9]] * 2]).map
    expected = np.interp(range(16), [0, 5, 10, 15], np.exp([-4, 0, 2, 5]) ** 0.5 * np.e)
    np.testing.assert_allclose(depths, [expected] * 8, rtol=0.04)  # OpenCV 4 blends in 32nds


def test_disparity(tmp_path):
    config = {"task": "depth", "disparity": (10, 0.01)}
    plan = plan_of_hef(tmp_path, (2, 2), [((2, 2, 1), 0.1, 128)], config=config)
    logits = np.array([[-5, 0], [1, 3]])
    expected = 1 / (10 / (1 + np.exp(-logits)) + 0.01)
    np.testing.assert_allclose(decode_planted(plan, [logits]).map, expected, rtol=1e-4)


def test_one_class_needs_only_its_own_name(tmp_path):
    outputs, config = [((2, 2, 1), 0.1, 128)], {"task": "semantic"}
    plan = plan_of_hef(tmp_path, (16, 16), outputs, config=config, labels=["road"])
    assert plan.labels == ("background", "road")
    assert decode_planted(plan, [[[-3, 3]] * 2]).map[0].tolist() == [0] * 8 + [1] * 8
