import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from edgerun.core.config import Config, Settings
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.errors import DeviceError, ModelError
from edgerun.loading.devices import open_emulator
from edgerun.onnx_graph.files import load_model
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.protos import declared_shape
from edgerun.onnx_graph.simplifying import fix_shapes
from edgerun.onnx_graph.splitting import split_network
from tests.support import networks

INT8 = np.dtype(np.int8)
UNIT = {"scale": 1 / 255, "zero_point": -128}
LOGITS = {"scale": 0.25, "zero_point": 0}


def image_input(side=64, channels=3):
    shape, source = (1, side + 4, side + 16, channels + 1), (1, channels, side, side)
    padding = ((0, 0), (2, 2), (2, 14), (0, 1))
    return TensorSpec("x", shape, INT8, source, padding, transposed=True, **UNIT)


def head(channels, side, quantization):
    shape, source = (1, side, side, channels + 5), (1, channels, side, side)
    padding = ((0, 0), (0, 0), (0, 0), (0, 5))
    return TensorSpec("y", shape, INT8, source, padding, transposed=True, **quantization)


def build(outputs, source=None, **graphs):
    inputs = (source or image_input(),)
    return ModelSpec(Path("manifest.json"), "axelera", Path(), inputs, tuple(outputs), **graphs)


def v5_build(quantization=UNIT, **more):
    return build([head(24, side, quantization) for side in (4, 2, 8)], **more)


def photo(side=64):
    return np.random.default_rng(1).integers(0, 256, (1, 3, side, side)).astype("f4") / 255


def device_bytes(values):
    codes = np.round(values.transpose(0, 2, 3, 1) * 255 - 128).astype(np.int8)
    return np.pad(codes, ((0, 0), (2, 2), (2, 14), (0, 1)), constant_values=-128)


def floats(model, values, *inner):
    """The network's outputs, or these inner tensors, straight from onnxruntime."""
    model = onnx.load_from_string(model.SerializeToString())
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(list(inner) or None, {"images": values})


def head_convs(model):
    """The builders' heads are their only biased 1x1 Convs."""
    sizes = {weight.name: weight.dims[2:] for weight in model.graph.initializer}
    convs = [node for node in model.graph.node if node.op_type == "Conv" and len(node.input) == 3]
    return [node.output[0] for node in convs if sizes[node.input[1]] == [1, 1]]


def assert_gives(backend, spec, values, expected):
    buffers = backend.run([device_bytes(values)])
    for tensor, buffer, wanted in zip(spec.outputs, buffers, expected, strict=True):
        assert (buffer.shape, buffer.dtype) == (tensor.shape, INT8)
        codes = np.clip(wanted / tensor.scale + tensor.zero_point, -128, 127)
        found = buffer[..., :-5].transpose(0, 3, 1, 2)
        np.testing.assert_allclose(found, codes.reshape(found.shape), atol=0.51)


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


@pytest.fixture
def emulate(tmp_path):
    def emulate(spec, model, options=None, **config):
        path = networks.save(model, tmp_path / "float.onnx")
        return open_emulator(spec, path, Settings(Config(**config)), options or {"threads": 1})

    return emulate


@pytest.mark.parametrize(
    ("quantization", "stated", "squashed"),
    [(UNIT, None, True), (LOGITS, None, False), (LOGITS, True, True), (UNIT, False, False)],
)
def test_heads_have_the_builds_order_scales_and_sigmoid(emulate, quantization, stated, squashed):
    model, spec = networks.yolov5(), v5_build(quantization)
    fine, middle, coarse = floats(model, photo(), *head_convs(model))
    expected = [sigmoid(x) if squashed else x for x in (middle, coarse, fine)]
    assert_gives(emulate(spec, model, sigmoid=stated), spec, photo(), expected)


def test_sigmoid_is_added_only_where_the_network_has_one(emulate):
    model = networks.yolov8()
    spec = build(head(channels, side, LOGITS) for side in (8, 4, 2) for channels in (64, 3))
    expected = floats(model, photo(), *head_convs(model))
    expected[1::2] = map(sigmoid, expected[1::2])
    assert_gives(emulate(spec, model, sigmoid=True), spec, photo(), expected)


def test_equal_shapes_need_the_postprocess_graph(emulate, tmp_path):
    model, order = networks.yolov8(classes=64), (1, 0, 2, 3, 5, 4)
    spec = build(head(64, side, LOGITS) for side in (8, 8, 4, 4, 2, 2))
    with pytest.raises(ModelError, match="in 8 ways"):
        emulate(spec, model)
    names = [head_convs(model)[index] for index in order]
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    tail = extractor.extract_model(names, [model.graph.output[0].name])
    spec = replace(spec, postprocess_graph=networks.save(tail, tmp_path / "tail.onnx"))
    assert_gives(emulate(spec, model), spec, photo(), floats(model, photo(), *names))


def test_a_unique_fit_stands_whatever_the_graph(emulate, tmp_path):
    model = networks.yolov5()
    spec = v5_build(postprocess_graph=networks.save(networks.yolov8(), tmp_path / "other.onnx"))
    fine, middle, coarse = map(sigmoid, floats(model, photo(), *head_convs(model)))
    assert_gives(emulate(spec, model), spec, photo(), [middle, coarse, fine])


def test_prototypes_come_after_their_activation(emulate):
    model = networks.yolov8(masks=32)
    heads = [head(channels, side, LOGITS) for side in (8, 4, 2) for channels in (64, 3)]
    spec = build(heads + [head(32, side, LOGITS) for side in (8, 4, 2, 16)])
    expected = [*floats(model, photo(), *head_convs(model)[:-1]), floats(model, photo())[1]]
    assert_gives(emulate(spec, model), spec, photo(), expected)


@pytest.mark.parametrize("quantization", [UNIT, LOGITS])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("size", [(64, 64), ("height", "width")])
def test_classifier_is_cut_by_its_range(emulate, quantization, channels_last, size):
    model = networks.classifier(size=size, softmax=True, channels_last=channels_last)
    spec = build([replace(head(10, 1, quantization), source_shape=(1, 10))])
    expected = floats(networks.classifier(size=(64, 64), softmax=quantization is UNIT), photo())
    assert_gives(emulate(spec, model), spec, photo(), expected)


def test_device_part_starts_behind_the_preprocess_graph(emulate, tmp_path):
    model, focus = networks.yolov5(focus=True), networks.focus_graph()
    graph = networks.save(focus, tmp_path / "focus.onnx")
    spec = v5_build(LOGITS, source=image_input(32, 12), preprocess_graph=graph)
    fine, middle, coarse = floats(model, photo(), *head_convs(model))
    assert_gives(emulate(spec, model), spec, floats(focus, photo())[0], [middle, coarse, fine])
    with pytest.raises(ModelError, match=r"equals the \(1, 12, 32, 32\)"):
        emulate(spec, networks.yolov5())


def test_shape_arithmetic_is_folded(emulate):
    net = networks.Builder(("batch", 3, "height", "width"))
    x = net.conv(*net.backbone((8,)), networks.WIDTH, 6)
    first = net.op("Slice", net.op("Shape", x), *(net.constant([n], np.int64) for n in (0, 2)))
    flat = net.op("Reshape", x, net.op("Concat", first, net.constant([-1], np.int64), axis=0))
    model, spec = net.model((net.op("Sigmoid", flat), ("batch", 6, "n"))), build([head(6, 8, UNIT)])
    assert_gives(emulate(spec, model), spec, photo(), floats(model, photo()))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (networks.yolov5(classes=4), r"\(1, 27, 8, 8\).*\(1, 24, 4, 4\)"),
        (networks.yolov5(size=(96, 96)), r"\(1, 3, 96, 96\).*\(1, 3, 64, 64\)"),
        (networks.yolov5(anchors=[[9] * 6] * 4, strides=(8, 16, 32, 64)), "does not fit"),
        (onnx.ModelProto(), "not a whole, valid ONNX file"),
    ],
    ids=["classes", "size", "extra level", "empty"],
)
def test_another_network_is_refused(emulate, model, message):
    with pytest.raises(ModelError, match=message):
        emulate(v5_build(), model)


@pytest.mark.parametrize("place", [(1, 9), (66, 9), (9, 0), (9, 79)])
def test_border_must_hold_the_fill_code(emulate, place):
    backend, buffer = emulate(v5_build(), networks.yolov5()), device_bytes(photo())
    buffer[..., 3] = 77  # the padded channel is free
    assert len(np.unique(backend.run([buffer])[2][..., 24:])) > 100
    buffer[0, place[0], place[1], 2] = 0
    with pytest.raises(DeviceError, match="border"):
        backend.run([buffer])


def test_misuse_is_a_device_error(emulate):
    with pytest.raises(DeviceError, match="takes threads"):
        emulate(v5_build(), networks.yolov5(), {"core": 4})
    backend = emulate(v5_build(), networks.yolov5())
    with pytest.raises(DeviceError, match=r"\(1, 68, 80, 4\).*\(1, 3, 64, 64\)"):
        backend.run([photo()])
    backend.close()
    backend.close()
    with pytest.raises(DeviceError, match="closed"):
        backend.run([device_bytes(photo())])


@pytest.mark.parametrize(("bias", "warnings"), [(40, 1), (-40, 0)])
def test_only_harmful_clipping_is_reported_and_only_once(emulate, caplog, bias, warnings):
    net = networks.Builder((1, 3, 64, 64))
    model = net.model((net.conv("images", 3, 2, stride=8, bias=bias), (1, 2, 8, 8)))
    backend = emulate(build([head(2, 8, {"scale": 0.1})]), model)
    with caplog.at_level(logging.WARNING, "edgerun"):
        for _ in range(2):
            backend.run([device_bytes(photo())])
    assert (backend.clipped, len(caplog.records)) == ([2 * 128], warnings)


@pytest.mark.parametrize(
    ("name", "channels", "prototypes"),
    [
        ("yolov5n", [255], 0),
        ("yolov5n-v7.0-fp16", [255], 0),
        ("yolov8n-w8", [64, 80], 0),
        ("yolov8n-seg-w8", [64, 80, 32], 1),
        ("yolo11n-pose-w8", [64, 1, 51], 0),
        ("yolo26n-w8", [4, 80], 0),
        ("yolo26n-obb-w8", [4, 15, 1], 0),
        ("yolox_nano", [4, 1, 80], 0),
    ],
)
def test_real_networks_are_cut_at_their_heads(data, name, channels, prototypes):
    path, side = data / "models" / f"{name}.onnx", 416 if name == "yolox_nano" else 640
    heads = [head(c, side // stride, LOGITS) for c in channels for stride in (16, 32, 8)]
    spec = build(heads + [head(32, 160, LOGITS)] * prototypes, image_input(side))
    settings = Settings()
    open_emulator(spec, path, settings, {"threads": 1})
    assert settings.inferred["emulator cut"].endswith("from the shapes")
    split = split_network(Network(fix_shapes(load_model(path), [(1, 3, side, side)])))
    shapes = map(declared_shape, split.device.graph.output)
    assert sorted(shapes) == sorted(tensor.source_shape for tensor in spec.outputs)
    assert sum(split.sigmoids) == {"yolov5n": 3, "yolox_n": 6}.get(name[:7], 0)
