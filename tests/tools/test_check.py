import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

from edgerun.cli import main
from edgerun.errors import ModelError
from edgerun.onnx_graph.files import load_model
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.protos import declared_shape
from edgerun.onnx_graph.simplifying import fix_shapes
from edgerun.onnx_graph.splitting import split_network
from edgerun.tools.check import REFUSAL, RISKY, RULES, TARGETS, check
from tests.support.networks import Builder, classifier, dynamo_classifier, save, yolov5, yolov8


def ints(net, *values):
    return net.constant(values, np.int64)


def stepped(net, x, axis, start=0):
    return net.op("Slice", x, ints(net, start), ints(net, 1 << 30), ints(net, axis), ints(net, 2))


def transposed(net, x, *perm):
    return net.op("Transpose", x, perm=perm)


def between_convs(layer, side=16, channels=8):
    """`layer` takes (1, 8, side, side) and gives `channels` channels."""
    net = Builder((1, 3, side, side))
    x = net.conv(layer(net, net.conv("images", 3, 8)), channels, 4)
    return net.model((x, (1, 4, "h", "w")))


def convnext(net, x):
    y = net.op("LayerNormalization", transposed(net, x, 0, 2, 3, 1), np.ones(8))
    y = net.op("MatMul", net.op("Erf", net.op("MatMul", y, np.ones((8, 200)))), np.ones((200, 8)))
    return net.op("Add", x, transposed(net, y, 0, 3, 1, 2))


def stochastic_depth(net, x):
    return net.op("Mul", x, net.op("RandomUniform", shape=(1, 1, 1, 1)))


def dropout(net, x):
    return net.op("Dropout", x, 0.5, net.constant(True, bool))


def shuffled(*perm):
    return lambda net, x: net.reshape(
        transposed(net, net.reshape(x, 1, 8, 8, 2, 8, 2), *perm), 1, 32, 8, 8
    )


def depth_to_space(net, x):
    x = transposed(net, net.reshape(x, 1, 2, 2, 2, 16, 16), 0, 1, 4, 2, 5, 3)
    return net.reshape(x, 1, 2, 32, 32)


def attention(net, x):
    query, key, value = net.split(net.reshape(x, 1, 1, 8, 256), (2, 2, 4), 2)
    scores = net.op("Mul", net.op("MatMul", transposed(net, query, 0, 1, 3, 2), key), 0.5)
    scores = transposed(net, net.op("Softmax", scores), 0, 1, 3, 2)
    mixed = net.reshape(net.op("MatMul", value, scores), 1, 4, 16, 16)
    return net.op("Add", mixed, net.reshape(value, 1, 4, 16, 16))


def windows(net, x):
    y = transposed(net, net.reshape(x, 1, 4, 4, 4, 4, 8), 0, 1, 3, 2, 4, 5)
    return net.op("Reshape", net.op("Softmax", y), net.op("Shape", x))


def vit():
    net = Builder((1, 3, 16, 16))
    x = transposed(net, net.reshape(net.conv("images", 3, 8, 4, 4), 1, 8, 16), 0, 2, 1)
    x = transposed(net, net.op("Concat", np.ones((1, 1, 8)), x, axis=1), 1, 0, 2)
    x = transposed(net, net.reshape(net.op("MatMul", x, np.ones((8, 8))), 17, 2, 4), 1, 0, 2)
    x = net.op("MatMul", net.reshape(x, 1, 17, 8), np.ones((8, 8)))
    x = net.op("Gather", x, net.constant(0, np.int64), axis=1)
    return net.model((net.op("MatMul", x, np.ones((8, 4))), (1, 4)))


def found(model, target):
    return {finding.rule: finding.severity for finding in check(model, target)}


def refusals(model, target):
    return [finding.what for finding in check(model, target) if finding.severity == REFUSAL]


@pytest.mark.parametrize(
    ("layer", "side", "channels", "expected"),
    [
        (Builder.silu, 16, 8, {}),
        (Builder.focus, 16, 32, {}),
        (attention, 16, 4, {}),
        (depth_to_space, 16, 2, {}),
        (convnext, 16, 8, {"channels-last-block": REFUSAL, "layer-norm": RISKY}),
        (stochastic_depth, 16, 8, {"stochastic-depth": REFUSAL}),
        (dropout, 16, 8, {"training-mode": RISKY}),
        (lambda n, x: n.op("Dropout", x), 16, 8, {}),
        (lambda n, x: n.op("SpaceToDepth", x, blocksize=2), 16, 32, {"space-to-depth": REFUSAL}),
        (shuffled(0, 3, 5, 1, 2, 4), 16, 32, {"space-to-depth": REFUSAL}),
        (shuffled(0, 1, 3, 5, 2, 4), 16, 32, {"pixel-unshuffle": RISKY}),
        (lambda n, x: stepped(n, x, 3), 16, 8, {"width-slice": REFUSAL}),
        (lambda n, x: stepped(n, x, -1), 16, 8, {"width-slice": REFUSAL}),
        (lambda n, x: stepped(n, x, 2), 16, 8, {"strided-slice": RISKY}),
        (lambda n, x: transposed(n, x, 0, 1, 3, 2), 400, 8, {"height-transpose": RISKY}),
        (lambda n, x: transposed(n, x, 0, 1, 3, 2), 450, 8, {"large-height-transpose": REFUSAL}),
        (lambda n, x: transposed(n, x, 0, 2, 1, 3), 450, 450, {"large-height-transpose": REFUSAL}),
        (lambda n, x: transposed(n, x, 0, 2, 3, 1), 450, 450, {"large-transpose": RISKY}),
        (lambda n, x: n.op("Expand", x, ints(n, 1, 8, 1, 1)), 16, 8, {"reported-operator": RISKY}),
        (windows, 16, 8, {"plain-swin-export": REFUSAL, "shape-arithmetic": RISKY, "opset": RISKY}),
    ],
)
def test_hailo_patterns(layer, side, channels, expected):
    assert found(between_convs(layer, side, channels), "hailo8") == expected


@pytest.mark.parametrize("target", ["hailo8", "hailo8l", "hailo10h"])
def test_a_conv_with_no_kernel_shape(target):
    assert found(dynamo_classifier(), target) == {"kernel-shape": REFUSAL, "opset": RISKY}


@pytest.mark.parametrize("target", ["hailo8", "metis"])
def test_nms_is_named(target):
    net = Builder((1, 3, 4, 4))
    boxes, scores = net.conv("images", 3, 4), net.conv("images", 3, 1)
    kept = net.op("NonMaxSuppression", net.reshape(boxes, 1, 16, 4), net.reshape(scores, 1, 1, 16))
    [finding] = check(net.model((net.op("Cast", kept, to=TensorProto.FLOAT), ("n", 3))), target)
    assert (finding.rule, "NonMaxSuppression" in finding.what) == ("nms", True)


def test_clip_patterns_are_risks():
    rules = ("class-token", "token-projection", "sequence-first", "token-shuffle")
    assert found(vit(), "hailo8") == dict.fromkeys(rules, RISKY)


def test_yolo_tails_are_risks_on_hailo_and_go_to_the_host_on_metis():
    assert found(yolov5(focus=True), "hailo8") == {"5d-slice": RISKY}
    assert found(yolov8(), "hailo8") == {"dfl-reshape": RISKY, "unlike-ranges": RISKY}
    for model in (yolov5(focus=True), yolov8(masks=4), classifier(softmax=True)):
        assert found(model, "metis") == {}


def resize(*scales, **attributes):
    return lambda n, x: n.op("Resize", x, "", (1, 1, *scales), **attributes)


def pool(**attributes):
    return lambda n, x: n.op("AveragePool", x, kernel_shape=(3, 3), pads=[1] * 4, **attributes)


def depthwise(*kernel, **attributes):
    return lambda n, x: n.op("Conv", x, np.ones((8, 1, *kernel)), group=8, **attributes)


def unary(kind, *constants, **attributes):
    return lambda n, x: n.op(kind, x, *constants, **attributes)


def padded(*pads, **attributes):
    return lambda n, x: n.op("Pad", x, ints(n, *pads), **attributes)


# The operator, a use that Axelera's table allows, and one that it does not.
METIS = [
    ("Add", unary("Add", np.ones((8, 1, 1))), unary("Add", np.ones((1, 8, 16, 16)))),
    ("AveragePool", pool(count_include_pad=1), pool()),
    ("Clip", unary("Clip", 0, 6), unary("Clip", 0, 1)),
    (
        "Concat",
        lambda n, x: n.op("Concat", x, x, axis=2),
        lambda n, x: n.op("Concat", x, x, axis=0),
    ),
    ("Conv", depthwise(11, 11), depthwise(13, 13)),
    ("Conv", depthwise(3, 3), depthwise(1, 3)),
    ("Conv", depthwise(3, 3, auto_pad="NOTSET"), depthwise(3, 3, auto_pad="SAME_UPPER")),
    (
        "ConvTranspose",
        unary("ConvTranspose", np.ones((8, 8, 2, 2))),
        unary("ConvTranspose", np.ones((8, 1, 2, 2)), group=8),
    ),
    ("Erf", unary("Tanh"), unary("Erf")),
    ("HardSigmoid", unary("HardSigmoid", alpha=1 / 6), unary("HardSigmoid")),
    ("Mul", Builder.silu, lambda n, x: n.op("Mul", x, x)),
    ("Pad", padded(0, 0, 1, 1, 0, 0, 1, 1), padded(0, 0, 1, 1, 0, 0, 1, 1, mode="reflect")),
    ("Pad", padded(0, 64, 0, 0, 0, 0, 0, 0), padded(0, 8, 0, 0, 0, 0, 0, 0)),
    ("PRelu", unary("PRelu", np.ones((8, 1, 1))), unary("PRelu", np.ones((16, 16)))),
    ("Reshape", lambda n, x: n.reshape(x, 1, 8, 16, -1), lambda n, x: n.reshape(x, 1, 8, 8, -1)),
    ("Resize", resize(2, 2, mode="linear"), resize(2, 3, mode="linear")),
    ("Resize", resize(2, 3), resize(2, 2, mode="cubic")),
    ("Resize", resize(2, 2), resize(2, 2, coordinate_transformation_mode="align_corners")),
    ("Slice", lambda n, x: stepped(n, x, 1), lambda n, x: stepped(n, x, 2)),
    ("Softmax", attention, unary("Softmax")),
    ("Split", lambda n, x: n.split(x, (4, 4), 1)[1], lambda n, x: n.split(x, (4, 4), -3)[1]),
    ("Sub", unary("Sub", 1), lambda n, x: n.op("Sub", x, n.op("Relu", x))),
    ("Transpose", unary("Transpose", perm=(0, 1, 2, 3)), unary("Transpose", perm=(0, 1, 3, 2))),
]


@pytest.mark.parametrize(("operator", "allowed", "refused"), METIS)
def test_metis_operator_table(operator, allowed, refused):
    assert found(between_convs(allowed), "metis") == {}
    assert [what.split()[0] for what in refusals(between_convs(refused), "metis")] == [operator]


def test_metis_leaves_unlisted_operators_at_either_end_to_the_host():
    net = Builder((1, 3, 16, 16))
    x = net.conv(net.conv(net.op("Div", "images", 255), 3, 8), 8, 8)
    x = net.op("LayerNormalization", net.op("Flatten", net.op("GlobalAveragePool", x)), np.ones(8))
    assert found(net.model((net.op("Gemm", x, np.ones((8, 2))), (1, 2))), "metis") == {}


@pytest.mark.parametrize(
    ("target", "opset", "risky"),
    [("metis", 13, 1), ("metis", 14, 0), ("metis", 18, 1), ("hailo8", 11, 0), ("hailo8", 18, 1)],
)
def test_opset(target, opset, risky):
    model = between_convs(Builder.silu)
    model.opset_import[0].version = opset
    assert found(model, target) == ({"opset": RISKY} if risky else {})


def test_an_unknown_operator_leaves_the_rest_checked():
    model = between_convs(lambda n, x: n.silu(n.op("Mine", stepped(n, x, 3), domain="custom")))
    model.opset_import.append(helper.make_opsetid("custom", 1))
    assert found(model, "hailo8") == {"width-slice": REFUSAL}
    assert found(model, "metis")["unknown-shape"] == RISKY


@pytest.mark.parametrize("target", TARGETS)
def test_float16(target):
    model = between_convs(Builder.silu)
    for tensor in model.graph.initializer:
        half = numpy_helper.to_array(tensor).astype(np.float16)
        tensor.CopyFrom(numpy_helper.from_array(half, tensor.name))
    assert found(model, target) == {"mixed-float16": REFUSAL}
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    before = model.SerializeToString()
    assert found(model, target) == {"float16": RISKY}
    assert model.SerializeToString() == before


def test_patterns_are_found_behind_open_sizes():
    model = between_convs(lambda n, x: stepped(n, n.focus(x), 3), "side", 32)
    findings = check(model, "hailo8")
    assert [(f.rule, f.count) for f in findings] == [("width-slice", 1), ("dynamic-shape", 1)]
    assert "images (1,3,?,?)" in findings[1].what


def test_repeats_are_grouped_and_unnamed_nodes_get_names():
    model = between_convs(lambda n, x: stepped(n, stepped(n, x, 3), 3))
    model.graph.node[1].name = "first"
    (finding,) = check(model, "hailo8")
    assert (finding.count, finding.nodes) == (2, ("first", "Slice:t2_0"))
    assert finding.outputs == ("t1_0", "t2_0")


def test_external_weights(tmp_path):
    path, weights = tmp_path / "model.onnx", tmp_path / "weights"
    model = between_convs(lambda n, x: stepped(n, n.conv(x, 8, 8, 5), 3))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert found(path, "hailo8") == {"width-slice": REFUSAL, "external-weights": RISKY}
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(ModelError, match="weights is cut off"):
        check(path, "hailo8")
    weights.unlink()
    with pytest.raises(ModelError, match="weights, which is missing"):
        check(path, "metis")


def run(path, *flags):
    return CliRunner().invoke(main, ["check", str(path), *flags])


@pytest.mark.parametrize(
    "content", [b"", b"<html>Not found</html>", b"PK\3\4", yolov5().SerializeToString()[:999]]
)
def test_a_broken_file_is_named(tmp_path, content):
    (path := tmp_path / "model.onnx").write_bytes(content)
    result = run(path, "--target", "metis")
    assert result.exit_code == 1
    assert "model.onnx is not a whole, valid ONNX file" in result.output


def test_a_broken_graph_is_refused():
    for layer in (lambda n, x: n.op("Add", x), lambda n, x: n.op("Add", x, "nowhere")):
        with pytest.raises(ModelError, match="not valid ONNX"):
            check(between_convs(layer), "metis")


def test_command(tmp_path):
    path = save(between_convs(lambda n, x: convnext(n, convnext(n, x))), tmp_path / "a.onnx")
    result = run(path, "--target", "hailo8")
    assert result.exit_code == 1
    assert result.output.count("error   UnsupportedShuffleLayerError") == 1
    assert "[channels-last-block, 2 times]" in result.output
    assert result.output.endswith("1 known refusal, 1 risky.\n")
    first, _ = json.loads(run(path, "--target", "hailo8", "--json").output)["findings"]
    assert (first["severity"], len(first["nodes"])) == ("known refusal", 12)
    assert run(path).exit_code == 2

    path = save(yolov5(), tmp_path / "b.onnx")
    for target, verdict in (
        ("hailo8", "No known refusal, 1 risky."),
        ("metis", "No known problem"),
    ):
        result = run(path, "--target", target)
        assert (result.exit_code, verdict in result.output) == (0, True)


def test_every_rule_is_documented():
    page = (Path(__file__).parents[2] / "docs/check.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^\| `([\w-]+)` \| (?:refusal|risky|-) ", page, re.MULTILINE))
    assert listed == {rule.name for rules in RULES.values() for rule in rules}


def test_the_device_parts_of_real_yolos_have_no_known_refusal(data):
    paths = sorted((data / "models").glob("yolo*.onnx"))
    assert paths
    for path in paths:
        model = load_model(path)
        sizes = declared_shape(model.graph.input[0])
        shape = tuple(size or usual for size, usual in zip(sizes, (1, 3, 640, 640), strict=True))
        device = split_network(Network(fix_shapes(model, [shape]))).device
        for target in TARGETS:
            assert refusals(device, target) == [], (path.name, target)
