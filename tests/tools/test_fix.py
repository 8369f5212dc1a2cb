"""`fix` on small graphs with the patterns of the real exports."""

import json
import logging

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

from edgerun import Model, ModelError
from edgerun.cli import main
from edgerun.core.config import read_config_file
from edgerun.errors import InputError
from edgerun.tools.fix import fix, fixing
from tests.support.networks import Builder, classifier, dynamo_classifier, save, windowed_classifier

LAST, FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
SIDE = 4  # of every axis but the batch, so that a mixed-up axis still runs and has to be noticed
SHAPE = (1, SIDE, SIDE, SIDE)


def finish(net, *outputs, opset=17):
    """Outputs are names of tensors of SHAPE, or pairs of a name and a shape."""
    model = net.model(*((x, SHAPE) if isinstance(x, str) else x for x in outputs))
    model.opset_import[0].version = opset
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    return model


def run(model, shape):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {"images": np.random.default_rng(9).normal(size=shape).astype("f4")})


def kinds(model):
    return [node.op_type for node in model.graph.node]


@pytest.fixture
def fixed(tmp_path):
    """Fixes a model, and holds the result against `like` (or the model) and a second fix."""

    def fixed(model, target="hailo8", like=None, shapes=None, tolerance=1e-4):
        source, out, again = (tmp_path / f"{name}.onnx" for name in ("source", "out", "again"))
        before = save(model, source).read_bytes()
        report = fix(source, out, target, shapes, overwrite=True)
        assert report.written
        assert source.read_bytes() == before
        result, shape = onnx.load(out), report.shapes["images"]
        onnx.checker.check_model(result, full_check=True)
        assert [v.name for v in result.graph.output] == [v.name for v in model.graph.output]
        for got, wanted in zip(run(result, shape), run(like or model, shape), strict=True):
            assert got.shape == wanted.shape
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.ptp(wanted))
        assert fix(out, again, target, overwrite=True).changes == []
        assert again.read_bytes() == out.read_bytes()
        return result, report

    return fixed


def noise(net, *shape):
    return net.random.normal(0, 1, shape)


def layer_norm(net, x, opset):
    scale, bias = noise(net, SIDE), noise(net, SIDE)
    if opset >= 17:
        return net.op("LayerNormalization", x, scale, bias, epsilon=0.01)
    centred = net.op("Sub", x, net.op("ReduceMean", x, axes=[-1]))
    variance = net.op("ReduceMean", net.op("Pow", centred, 2), axes=[-1])
    normal = net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, 0.01)))
    return net.op("Add", net.op("Mul", normal, scale), bias)


def gelu(net, x, opset):
    if opset >= 20:
        return net.op("Gelu", x)
    curve = net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1)
    return net.op("Mul", net.op("Mul", x, curve), 0.5)


def linear(net, x, inputs, outputs):
    return net.op("Add", noise(net, outputs), net.op("MatMul", x, noise(net, inputs, outputs)))


def convnext(opset):
    net = Builder(SHAPE)
    x = net.op("Transpose", net.conv("images", SIDE, SIDE), perm=LAST)
    x = net.op("Transpose", layer_norm(net, x, opset), perm=FIRST)
    for _ in range(2):
        y = net.op("Conv", x, noise(net, SIDE, 1, 3, 3), group=SIDE, pads=[1] * 4)
        y = layer_norm(net, net.op("Transpose", y, perm=LAST), opset)
        y = linear(net, gelu(net, linear(net, y, SIDE, 16), opset), 16, SIDE)
        y = net.op("Mul", noise(net, SIDE, 1, 1), net.op("Transpose", y, perm=FIRST))
        x = net.op("Add", y, x)
    return finish(net, x, opset=opset)


@pytest.mark.parametrize(
    ("opset", "target", "expected"),
    [
        *((opset, "hailo8", 15) for opset in (9, 15, 17, 20)),
        *((opset, "metis", new) for opset, new in ((11, 14), (16, 16), (17, 17), (20, 17))),
    ],
)
def test_convnext_loses_every_transpose(fixed, opset, target, expected):
    result, report = fixed(convnext(opset), target)
    assert not {"Transpose", "MatMul", "LayerNormalization", "Gelu"} & set(kinds(result))
    assert kinds(result).count("Conv") == 7
    assert [entry.version for entry in result.opset_import] == [expected] == [report.opset]


def random_step(net, x, earlier):
    pick = net.random.choice
    shape = [(), (SIDE,), (SIDE, 1), (SIDE, 1, 1), (SIDE, SIDE), SHAPE][pick(6)]
    axis = int(pick([1, 2, 3, -1, -2, -3]))
    steps = [
        lambda: linear(net, x, SIDE, SIDE),
        lambda: net.op("MatMul", noise(net, SIDE, SIDE), x),
        lambda: net.op("MatMul", x, noise(net, SIDE, SIDE, SIDE)),
        lambda: layer_norm(net, x, pick([15, 17])),
        lambda: net.op("LayerNormalization", x, noise(net, SIDE, SIDE), axis=2),
        lambda: gelu(net, x, 17),
        lambda: net.op("Softmax", x, axis=axis),
        lambda: net.op(pick(["Add", "Mul", "Sub"]), x, noise(net, *shape)),
        lambda: net.op(pick(["Add", "Mul", "Sub"]), noise(net, *shape), x),
        lambda: net.op("Add", x, str(pick(earlier))),
        lambda: net.op("Sub", x, net.op("ReduceMean", x, axes=[axis], keepdims=int(pick(2)))),
        lambda: net.op("Transpose", x, perm=[LAST, FIRST, (0, 1, 3, 2)][pick(3)]),
        lambda: net.conv(x, SIDE, SIDE),
    ]
    return steps[pick(len(steps))]()


@pytest.mark.parametrize("seed", range(60))
def test_random_regions_compute_the_same(fixed, seed):
    net = Builder(SHAPE, seed)
    tensors = ["images", net.op("Transpose", "images", perm=LAST)]
    for _ in range(net.random.integers(1, 6)):
        tensors.append(random_step(net, tensors[-1], tensors))
    outputs = [net.op("Transpose", tensors[-1], perm=FIRST if seed % 7 else (0, 3, 2, 1))]
    inner = str(net.random.choice(tensors[1:]))
    outputs += [[], [], [inner], [net.conv(inner, SIDE, SIDE)]][seed % 4]
    result, _ = fixed(finish(net, *outputs), ["hailo8", "metis"][seed % 3 == 0])
    assert len(result.graph.output) == len(outputs)


def test_a_region_with_another_consumer_is_left_alone(fixed):
    net = Builder(SHAPE)
    inner = linear(net, net.op("Transpose", "images", perm=LAST), SIDE, SIDE)
    back = net.op("Transpose", net.op("Relu", inner), perm=FIRST)
    result, _ = fixed(finish(net, back, net.conv(inner, SIDE, SIDE)))
    assert kinds(result).count("Transpose") == 2


def mask(net, form):
    if form == "bernoulli":
        return net.op("Bernoulli", np.full((1, 1, 1, 1), 0.6))
    uniform = net.op("RandomUniformLike", np.zeros((1, 1, 1, 1)))
    if form == "less":
        return net.op("Cast", net.op("Less", uniform, 0.6), to=TensorProto.FLOAT)
    return net.op("Floor", net.op("Add", 0.6, uniform))


def batch_norm(net, x, **training):
    statistics = [np.arange(1.0, SIDE + 1) * factor for factor in (1, 2, 3, 4)]
    results = net.op("BatchNormalization", x, *statistics, outputs=3 if training else 1, **training)
    return results[0] if training else results


TRAINING = {
    "torchvision": lambda net, x: net.op("Mul", x, net.op("Div", mask(net, "less"), 0.6)),
    "bernoulli": lambda net, x: net.op("Mul", net.op("Div", mask(net, "bernoulli"), 0.6), x),
    "transformers": lambda net, x: net.op("Mul", net.op("Div", x, 0.6), mask(net, "floor")),
    "scaled after": lambda net, x: net.op("Div", net.op("Mul", x, mask(net, "less")), 0.6),
    "dropout": lambda net, x: net.op("Dropout", x, 0.5, net.constant(True, bool), outputs=2)[0],
}


@pytest.mark.parametrize("form", TRAINING)
def test_training_mode_becomes_inference_mode(fixed, form):
    trained, plain = Builder(SHAPE), Builder(SHAPE)
    x = batch_norm(trained, trained.conv("images", SIDE, SIDE), training_mode=1)
    y = batch_norm(plain, plain.conv("images", SIDE, SIDE))
    result, report = fixed(
        finish(trained, trained.op("Add", TRAINING[form](trained, x), "images")),
        like=finish(plain, plain.op("Add", y, "images")),
    )
    assert kinds(result) == ["Conv", "Add"]
    assert report.reference == "inference mode"


def test_mxnets_batch_norms(fixed):
    def network(spatial):
        net = Builder(SHAPE)
        statistics = [np.arange(1.0, SIDE + 1) * factor for factor in (1, 2, 3, 4)]
        x = net.op("Relu", net.conv("images", SIDE, SIDE))
        model = finish(net, net.op("BatchNormalization", x, *statistics, spatial=spatial), opset=8)
        model.ir_version = 4
        return model

    _, report = fixed(network(spatial=0), like=network(spatial=1))
    assert "Set spatial = 1 in 1 BatchNormalization node" in report.changes


@pytest.mark.parametrize(
    "step",
    [
        lambda net: net.op("Add", "images", net.op("RandomNormal", shape=SHAPE)),
        lambda net: net.op("Add", "images", mask(net, "less")),
        lambda net: net.op("Mul", "images", net.op("Div", mask(net, "less"), 3)),
    ],
)
def test_other_randomness_is_refused(tmp_path, step):
    net = Builder(SHAPE)
    with pytest.raises(ModelError, match="draws random numbers"):
        fix(save(finish(net, step(net)), tmp_path / "a.onnx"), tmp_path / "b.onnx", "hailo8")
    assert not (tmp_path / "b.onnx").exists()


def clip(opset=17, *, token_first=True, shared=False):
    net = Builder(SHAPE)
    x = net.reshape(net.conv("images", SIDE, SIDE, 2, 2), 1, SIDE, -1)
    parts = [noise(net, 1, 1, SIDE), net.op("Transpose", x, perm=(0, 2, 1))]
    tokens = net.op("Concat", *parts[:: 1 if token_first else -1], axis=1)
    x = layer_norm(net, net.op("Add", tokens, noise(net, 5, SIDE)), opset)
    attention = net.op("Softmax", net.op("MatMul", x, net.op("Transpose", x, perm=(0, 2, 1))))
    x = net.op("Gather", net.op("MatMul", attention, x), net.constant(0, np.int64), axis=1)
    embedding = net.op("MatMul", layer_norm(net, x, opset), noise(net, SIDE, 6))
    return finish(net, (embedding, (1, 6)), *[(tokens, (1, 5, SIDE))] * shared, opset=opset)


@pytest.mark.parametrize("options", [{}, {"opset": 14}, {"shared": True}])
def test_clip_loses_its_class_token_and_projection(fixed, options):
    result, report = fixed(clip(**options))
    assert "Concat" not in kinds(result)
    assert kinds(result)[-2:] == ["Conv", "Flatten"]
    assert not {"class-token", "token-projection"} & {f.rule for f in report.remaining}


def test_a_constant_after_the_tokens_is_no_class_token(fixed):
    assert "Concat" in kinds(fixed(clip(token_first=False))[0])


def test_space_to_depth_is_among_the_rewrites(fixed):
    net = Builder(SHAPE)
    x = net.conv(net.op("SpaceToDepth", "images", blocksize=2), 16, 16)
    result, _ = fixed(finish(net, net.op("DepthToSpace", x, blocksize=2)))
    assert kinds(result) == ["Conv", "DepthToSpace"]


@pytest.mark.parametrize("mixed", [False, True])
def test_float16_becomes_float32(fixed, mixed):
    model = classifier()
    for tensor in model.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f2"), tensor.name)
        )
    for value in [] if mixed else [*model.graph.input, *model.graph.output]:
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    result, report = fixed(model, like=classifier(), tolerance=1e-2)
    assert {tensor.data_type for tensor in result.graph.initializer} == {TensorProto.FLOAT}
    assert report.reference == ("float32 widening" if mixed else "original")
    assert bool(report.notes) == mixed


NEWER = {
    "reduce": lambda n, x: n.op("Sub", x, n.op("ReduceMax", x, n.constant([1], np.int64))),
    "split": lambda n, x: n.op(
        "Concat", *n.op("Split", x, outputs=2, num_outputs=2, axis=1)[::-1], axis=1
    ),
    "tanh gelu": lambda n, x: n.op("Gelu", x, approximate="tanh"),
    "mish": lambda n, x: n.op("Mish", x),
    "norm without bias": lambda n, x: n.op("LayerNormalization", x, noise(n, SIDE, SIDE), axis=2),
    "pool and resize": lambda n, x: n.op(
        "Resize",
        n.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2], dilations=[1, 1]),
        *("", [1, 1, 2, 2]),
        antialias=0,
        keep_aspect_ratio_policy="stretch",
    ),
}


@pytest.mark.parametrize("form", NEWER)
def test_newer_operators_come_down_to_opset_15(fixed, form):
    net = Builder(SHAPE)
    assert fixed(finish(net, NEWER[form](net, "images"), opset=20))[1].opset == 15


def test_an_operator_that_opset_15_lacks_is_named(fixed, tmp_path):
    net = Builder(SHAPE)
    sampled = net.op("GridSample", "images", noise(net, 1, SIDE, SIDE, 2), mode="linear")
    _, report = fixed(finish(net, sampled, opset=20))
    assert report.opset == 16
    assert "GridSample" in report.notes[0]

    net = Builder(SHAPE)
    smooth = net.op("Resize", "images", "", [1, 1, 0.5, 0.5], mode="linear", antialias=1)
    source = save(finish(net, (smooth, (1, SIDE, 2, 2)), opset=20), tmp_path / "a.onnx")
    with pytest.raises(ModelError, match="Resize cannot be converted from opset 20 to 15"):
        fix(source, tmp_path / "b.onnx", "hailo8")


def open_classifier(size=(32, 32)):
    model = classifier(size=size)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    helper.set_model_props(model, {"names": str(dict(enumerate("abcdefghij")))})
    return model


def test_an_open_batch_becomes_one_and_metadata_stays(fixed, tmp_path):
    result, report = fixed(open_classifier())
    assert report.shapes == {"images": (1, 3, 32, 32)}
    assert [d.dim_value for d in result.graph.output[0].type.tensor_type.shape.dim] == [1, 10]
    with Model(tmp_path / "out.onnx", config={"preprocess": "unit"}) as model:
        assert set(model.predict(np.zeros((40, 40, 3), np.uint8)).labels) < set("abcdefghij")


def invoke(source, out, *flags):
    return CliRunner().invoke(
        main, ["fix", str(source), "--target", "hailo8", "-o", str(out), *flags]
    )


@pytest.mark.parametrize("text", ["1,3,24,40", "1x3x24x40", "images=[1, 3, 24, 40]"])
def test_the_command_takes_a_shape(tmp_path, text):
    source = save(open_classifier(("h", "w")), tmp_path / "a.onnx")
    report = json.loads(invoke(source, tmp_path / "b.onnx", "--json", "--shape", text).stdout)
    assert report["shapes"] == {"images": [1, 3, 24, 40]}
    assert report["written"]


@pytest.mark.parametrize("text", ["", "1,3,-1,4", "1,3,0,4", "images"])
def test_a_malformed_shape_is_wrong_usage(tmp_path, text):
    assert invoke(tmp_path / "a.onnx", tmp_path / "b.onnx", "--shape", text).exit_code == 2


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, r"--shape images=1,3,\?,\?"),
        ((1, 32, 32, 3), "does not fit"),
        ((32, 32), "does not fit"),
        ({"x": (1, 3, 32, 32)}, "no input 'x'"),
        ((1, 3, 99999, 99999), "past the limit"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(tmp_path, shapes, message):
    source = save(open_classifier(("h", "w")), tmp_path / "a.onnx")
    with pytest.raises(ModelError, match=message):
        fix(source, tmp_path / "b.onnx", "metis", shapes)


def test_external_weights_are_embedded_and_never_overwritten(tmp_path):
    source, weights, link = (tmp_path / name for name in ("a.onnx", "a.data", "link.onnx"))
    onnx.save(classifier(), source, save_as_external_data=True, location="a.data", size_threshold=0)
    link.symlink_to(source)
    before = source.read_bytes(), weights.read_bytes()
    for out in (source, weights, link):
        with pytest.raises(ModelError, match="would overwrite"):
            fix(source, out, "hailo8")
    assert fix(source, tmp_path / "b.onnx", "hailo8").written
    assert (source.read_bytes(), weights.read_bytes()) == before
    weights.unlink()
    assert run(onnx.load(tmp_path / "b.onnx"), (1, 3, 32, 32))[0].shape == (1, 10)
    with pytest.raises(ModelError, match=r"a\.data, which is missing"):
        fix(source, tmp_path / "c.onnx", "hailo8")


@pytest.mark.parametrize("content", [b"", b"<html>", classifier().SerializeToString()[:900]])
def test_a_broken_file_is_refused(tmp_path, content):
    (tmp_path / "a.onnx").write_bytes(content)
    with pytest.raises(ModelError, match="not a whole, valid ONNX file"):
        fix(tmp_path / "a.onnx", tmp_path / "b.onnx", "hailo8")


@pytest.mark.parametrize("wrong", ["Tanh", "Log"])
def test_nothing_is_written_if_the_outputs_differ(tmp_path, monkeypatch, wrong):
    def spoil(model):
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Sigmoid", wrong)
        return []

    monkeypatch.setitem(fixing.REWRITES, "hailo8", (spoil,))
    (tmp_path / "b.onnx").write_bytes(b"earlier")
    result = invoke(save(classifier(), tmp_path / "a.onnx"), tmp_path / "b.onnx", "--overwrite")
    assert result.exit_code == 1
    assert "nothing was written" in result.output
    assert (tmp_path / "b.onnx").read_bytes() == b"earlier"


def test_shape_arithmetic_is_folded_in_silence(tmp_path, capfd):
    net = Builder(SHAPE)
    large = net.op("ConstantOfShape", net.constant([2048, 2048], np.int64))
    x = "images"
    for _ in range(3):  # each shape waits for the one before, as in Swin
        batch = net.op("Gather", net.op("Shape", x), net.constant(0, np.int64))
        batch = net.op("Unsqueeze", batch, net.constant([0], np.int64))
        sizes = net.op("Concat", batch, net.constant(SHAPE[1:], np.int64), axis=0)
        x = net.op("Tanh", net.op("Reshape", x, sizes))
    model = finish(net, net.op("Add", x, net.op("ReduceMax", large)))
    assert fix(save(model, tmp_path / "a.onnx"), tmp_path / "b.onnx", "hailo8").written
    assert kinds(onnx.load(tmp_path / "b.onnx")) == ["Tanh"] * 3
    assert capfd.readouterr() == ("", "")
    assert not logging.getLogger("onnxslim").handlers


def masked(scaling):
    net = Builder((1, 3, 8, 8))
    x = net.conv("images", 3, 4)
    noise = net.op("RandomUniform", shape=(1, 1, 1, 1))
    kept = net.op("Cast", net.op("Less", noise, 0.8), to=TensorProto.FLOAT)
    return net.model((scaling(net, x, kept), (1, 4, 8, 8)))


@pytest.mark.parametrize(
    "scaling",
    [
        lambda net, x, kept: net.op("Mul", x, net.op("Mul", kept, 1.25)),
        lambda net, x, kept: net.op("Mul", 1.25, net.op("Mul", x, kept)),
        lambda net, x, kept: net.op("Mul", kept, net.op("Mul", x, 1.25)),
    ],
)
def test_stochastic_depth_scaled_by_a_product_loses_its_scale(tmp_path, scaling):
    fix(save(masked(scaling), tmp_path / "in.onnx"), tmp_path / "out.onnx", "hailo8")
    plain = masked(lambda net, x, kept: x)
    ours, expected = (run(m, (1, 3, 8, 8)) for m in (onnx.load(tmp_path / "out.onnx"), plain))
    np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize("factor", [1.0, 2.0])
def test_a_mask_with_no_matching_scale_is_refused(tmp_path, factor):
    model = masked(lambda net, x, kept: net.op("Mul", net.op("Mul", x, kept), factor))
    with pytest.raises(ModelError, match="draws random numbers"):
        fix(save(model, tmp_path / "in.onnx"), tmp_path / "out.onnx", "hailo8")


def test_settings_that_stay_behind_are_named(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/edgerun.toml").write_text("mean = 0.5")
    source = save(classifier(), tmp_path / "source/in.onnx")
    assert "edgerun.toml" in fix(source, tmp_path / "out.onnx", "hailo8").notes[-1]
    assert not fix(source, tmp_path / "source/out.onnx", "hailo8").notes


def test_a_models_own_settings_are_copied_along(tmp_path):
    source, out = save(classifier(), tmp_path / "in.onnx"), tmp_path / "out.onnx"
    (tmp_path / "in.edgerun.toml").write_text("mean = 0.5  # as trained")
    (copy := tmp_path / "out.edgerun.toml").write_text("mean = 0.25")
    with pytest.raises(InputError, match=r"overwrite .*out\.edgerun\.toml"):
        fix(source, out, "hailo8")
    assert (out.exists(), copy.read_text()) == (False, "mean = 0.25")
    assert "copied" in fix(source, out, "hailo8", overwrite=True).notes[-1]
    assert copy.read_text() == "mean = 0.5  # as trained"
    (tmp_path / "in.edgerun.toml").unlink()
    assert "there already" in fix(source, out, "hailo8", overwrite=True).notes[-1]


def test_the_copied_settings_of_a_link_still_find_their_prompts(tmp_path):
    (tmp_path / "v1").mkdir()
    (current := tmp_path / "current.onnx").symlink_to(save(classifier(), tmp_path / "v1/in.onnx"))
    (tmp_path / "v1/in.edgerun.toml").write_text('prompts = "words.json"\nmean = 0.5')
    (tmp_path / "current.edgerun.toml").write_text("mean = 0.25")
    fix(current, tmp_path / "out.onnx", "hailo8")
    copied = read_config_file(tmp_path / "out.edgerun.toml")
    assert (copied.prompts, copied.mean) == (str(tmp_path / "v1/words.json"), 0.25)


@pytest.mark.parametrize("target", ["hailo8", "hailo10h"])
def test_kernel_shapes_are_stated(fixed, target):
    result, report = fixed(dynamo_classifier(), target)
    stated = [a.ints for n in result.graph.node for a in n.attribute if a.name == "kernel_shape"]
    assert (stated, report.remaining) == ([[3, 3]] * 2, [])


def test_fix_does_not_advise_itself(fixed):
    remaining = fixed(windowed_classifier(), "metis")[1].remaining
    assert {"LayerNormalization", "Erf", "MatMul"} <= {f.what.split()[0] for f in remaining}
    assert not any("edgerun fix" in finding.remedy for finding in remaining)
