"""`edgerun split`, and `Model` on its folder: emulated, and on the vendors' stand-ins."""

import json
import pickle
import runpy
import shlex
import shutil
import subprocess
import sys
import types
from dataclasses import replace
from typing import get_args

import cv2
import numpy as np
import onnx
import PIL.Image
import pytest
from click.testing import CliRunner

from edgerun import EdgerunError, Model
from edgerun.cli import main
from edgerun.core.config import Fit, Resample, read_config_file
from edgerun.loading import prepare_floats
from edgerun.loading.files import read_spec
from edgerun.loading.names import SHAPES
from edgerun.tools.check import REFUSAL, check
from edgerun.tools.split import split
from edgerun.vendors.hailo.hef import node_names
from tests.support import builds, hefs, networks, plain
from tests.support.hefs import Layer, Nms, write_hef
from tests.support.standins.axelera import Metis
from tests.support.standins.hailo import Hailo

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
IMAGENET = {"mean": MEAN.tolist(), "std": STD.tolist()}
PIXELS = Layer("net/input", (64, 64, 3))
TENSOR = ((IMAGES[:1, ..., ::-1] / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)


def cli(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def whole(path, *tensors):
    return builds.run(builds.session(path), tensors)


def through_parts(folder, *tensors):
    for name in ("preprocess", "device", "postprocess"):
        if (path := folder / f"{name}_graph.onnx").exists():
            tensors = whole(path, *tensors)
    return tensors


def assert_close(ours, theirs, share):
    assert [o.shape for o in ours] == [t.shape for t in theirs]
    for a, b in zip(ours, theirs, strict=True):
        assert np.abs(a - b).max() <= share * np.ptp(b)


def make(tmp_path, model, target="hailo8", **options):
    network = networks.save(model, tmp_path / "float.onnx")
    return network, split(network, target, tmp_path / "out", config=IMAGENET, **options).folder


def device_outputs(device, picture, codes):
    """Channels last, and in reverse, since a compiler's order is arbitrary."""
    values = (codes.astype(np.float32) - picture.zero_point) * picture.scale
    if picture is PIXELS:
        values = (values / 255 - MEAN) / STD
    outputs = builds.run(device, [values.transpose(2, 0, 1)[None].astype(np.float32)])
    return [np.moveaxis(output[0], 0, -1) for output in outputs[::-1]]


def calibrated_layers(folder):
    device, layers = builds.session(folder / "device_graph.onnx"), []
    seen = [device_outputs(device, PIXELS, image[..., ::-1]) for image in IMAGES]
    for index, values in enumerate(zip(*seen, strict=True)):
        low, high = min(np.min(values), 0) * 1.05, max(np.max(values), 0) * 1.05
        scale = float(high - low) / 65535
        layers.append(
            Layer(f"net/conv{index}", values[0].shape, "uint16", scale, round(-low / scale))
        )
    return layers


def compile_hef(folder, picture, layers):
    """Writes the HEF, and gives the stand-in's `compute`."""
    device = builds.session(folder / "device_graph.onnx")
    write_hef(folder / "model.hef", [picture], layers)

    def compute(inputs):
        pairs = zip(device_outputs(device, picture, inputs[0]), layers, strict=True)
        return [np.round(v / x.scale + x.zero_point).clip(0, 65535).astype("u2") for v, x in pairs]

    return compute


def with_slices(place):
    """Three convolutions, and a stride on the width alone after `place` of them."""
    net = networks.Builder((1, 3, 64, 64))
    x, channels = "images", 3
    for index in range(4):
        if index == place:
            ends, axes, steps = (net.constant([v], np.int64) for v in (64, 3, 2))
            starts = [net.constant([v], np.int64) for v in (0, 1)]
            x = net.op(
                "Concat", *(net.op("Slice", x, s, ends, axes, steps) for s in starts), axis=1
            )
            channels *= 2
        if index < 3:
            x, channels = net.op("Relu", net.conv(x, channels, 8, 3, 1, 1)), 8
    return net.model((x, (1, channels, 64, 32)))


@pytest.fixture(scope="module")
def v8(tmp_path_factory):
    return make(tmp_path_factory.mktemp("v8"), networks.yolov8(masks=32))


@pytest.fixture
def folder(v8, tmp_path):
    return shutil.copytree(v8[1], tmp_path / "copy")


@pytest.mark.parametrize("target", ["hailo8", "metis"])
@pytest.mark.parametrize(
    "model",
    [
        networks.yolov5(),
        networks.yolov5(focus=True),
        networks.yolov8(masks=32),
        networks.classifier(size=(64, 64)),
        networks.classifier(size=(64, 64), softmax=True),
        with_slices(0),
        with_slices(3),
    ],
    ids=["v5", "focus", "v8-seg", "logits", "softmax", "refused first", "refused last"],
)
def test_the_parts_equal_the_whole(tmp_path, caplog, model, target):
    network, folder = make(tmp_path, model, target)
    assert_close(through_parts(folder, TENSOR), whole(network, TENSOR), 1e-5)
    assert REFUSAL not in [f.severity for f in check(folder / "device_graph.onnx", target)]
    with Model(folder, emulate=True) as ours, Model(network, config=IMAGENET) as theirs:
        assert_close(ours.run(TENSOR), whole(network, TENSOR), 1e-5)
        results = ours.predict(IMAGES[0]), theirs.predict(IMAGES[0])
    assert results[0].task == results[1].task
    if results[1].task in ("classify", "detect", "segment"):
        assert results[0].scores == pytest.approx(results[1].scores, abs=1e-4)
    assert "no quantization" in caplog.text


def test_the_command_reports_nodes_macs_and_quoted_commands(tmp_path):
    model = with_slices(0)
    for index, node in enumerate(n for n in model.graph.node if n.op_type in ("Conv", "Relu")):
        node.name = f"it's $({index})"
    network, out = networks.save(model, tmp_path / "m.onnx"), tmp_path / "my model"
    words = "split", network, "--target", "hailo8", "-o", out, "--end", "it's $(3)"
    words += "--config", "mean=0", "--config", "std=1"
    report = json.loads(cli(*words, "--json").stdout)
    assert (report["start_nodes"], report["end_nodes"]) == (["it's $(0)"], ["it's $(3)"])
    assert report["device_macs"] == 64 * 32 * 9 * 8 * (6 + 8)
    assert report["total_macs"] == 64 * 32 * 9 * 8 * (6 + 8 + 8)
    assert shlex.split(report["commands"][0]) == ["cd", str(out)]
    assert shlex.split(report["commands"][1])[-2:] == ["--end-node-names", "it's $(3)"]
    text = cli(*words, "--overwrite").stdout
    assert "63.64%" in text
    assert "have not run" in text


def test_named_nodes(v8, tmp_path):
    ends = [cut["nodes"][0] for cut in json.loads((v8[1] / "split.json").read_text())["outputs"]]
    words = (
        "split",
        v8[0],
        "--config",
        "std=1",
        "--target",
        "hailo8",
        "-o",
        tmp_path / "new" / "out",
    )
    for flags, message in [
        (("--end", "Conv_1x"), "nearest are 'Conv_1"),
        (("--end", "t0_0"), "name of a tensor"),
        (("--end", *ends[1:]), f"also need '{ends[0]}'"),
        (("--start", ends[0], "--end", "Conv_0"), "Nothing lies between"),
        (("--start", ends[0]), "every branch"),
    ]:
        result = cli(*words, *flags)
        assert (result.exit_code, message in result.output) == (1, True), result.output
        assert not list(tmp_path.iterdir())
    assert cli(*words, "--start", "Conv_3", "--end", *ends).exit_code == 0
    assert_close(through_parts(words[-1], TENSOR), whole(v8[0], TENSOR), 1e-5)


def test_a_refusal_in_mid_graph_writes_nothing(tmp_path):
    network = networks.save(with_slices(2), tmp_path / "m.onnx")
    result = cli(
        "split", network, "--target", "hailo8", "-o", tmp_path / "out", "--config", "std=1"
    )
    assert result.exit_code == 1
    assert "mid-graph" in result.output
    assert "edgerun fix" in result.output
    assert list(tmp_path.iterdir()) == [network]


@pytest.mark.parametrize("name", ["model.hef", "notes.txt"])
def test_only_an_earlier_split_is_replaced(v8, folder, name):
    split(v8[0], "metis", folder, overwrite=True)
    assert not (folder / "model.alls").exists()
    (folder / name).write_text("mine")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    with pytest.raises(EdgerunError, match=name):
        split(v8[0], "hailo8", folder, overwrite=True)
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_before_there_is_a_hef(folder, tmp_path):
    with pytest.raises(EdgerunError, match=r"no compiled model yet.*emulate=True"):
        Model(folder)
    assert json.loads(cli("inspect", folder, "--json").stdout)["task"] == "segment"
    cv2.imwrite(str(tmp_path / "a.png"), IMAGES[0])
    assert cli("predict", folder, tmp_path / "a.png", "--emulate").exit_code == 0
    script = (
        "import sys; sys.modules['onnx'] = sys.modules['onnxslim'] = None; import edgerun;"
        "edgerun.Model(sys.argv[1], emulate=True).close()"
    )
    subprocess.run([sys.executable, "-c", script, folder], check=True)
    with Model(folder, emulate=True) as model, pickle.loads(pickle.dumps(model)) as twin:
        assert twin.device == "emulator"
    with Model(SHAPES, emulate=True) as packed:
        assert packed.device == "emulator"


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2, "inputs": 0}, "upgrade edgerun"), ({"outputs": []}, "damaged")],
)
def test_a_record_that_cannot_be_read(folder, change, message):
    record = folder / "split.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(EdgerunError, match=message):
        Model(folder, emulate=True)


def test_a_calibration_set_outlasts_a_split_that_writes_none(tmp_path):
    _, folder = make(tmp_path, networks.yolov5())
    (folder / "calibration.npy").write_bytes(b"mine")
    make(tmp_path, networks.yolov5(), overwrite=True)
    assert (folder / "calibration.npy").read_bytes() == b"mine"


def test_calibration_quantizes_the_emulator_and_feeds_the_compiler(tmp_path, caplog):
    network, folder = make(tmp_path, networks.yolov5(), calibration=IMAGES)
    assert np.array_equal(np.load(folder / "calibration.npy"), IMAGES[..., ::-1])
    script = "normalization1 = normalization([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])\n"
    assert (folder / "model.alls").read_text() == script
    with Model(folder, emulate=True) as model:
        assert (model.info.tail, model.info.outputs[0].dtype) == ("kernel", np.uint8)
        assert_close(model.run(TENSOR), whole(network, TENSOR), 0.05)
    assert "no quantization" not in caplog.text


@pytest.mark.parametrize("emulate", [None, True])
@pytest.mark.parametrize("folded", [True, False])
def test_a_hef_runs_as_the_source_model(v8, folder, folded, emulate):
    picture = PIXELS if folded else Layer("net/input", (64, 64, 3), "uint16", 5 / 65535, 29000)
    layers = calibrated_layers(folder)
    compute = compile_hef(folder, picture, layers)
    expected = whole(v8[0], TENSOR)
    with Hailo(compute).installed() as hailo, Model(folder, emulate=emulate) as model:
        assert (model.info.tail, model.info.task) == ("kernel", "segment")
        assert [port.name for port in model.info.source_inputs] == ["images"]
        assert sorted(t.scale for t in model.info.outputs) == pytest.approx(
            sorted(layer.scale for layer in layers)
        )
        assert_close(model.run(TENSOR), expected, 1e-3)
        assert_close([model.predict(IMAGES[0]).raw], expected[:1], 1e-3)
    assert bool(hailo.runs) == (emulate is None)


def test_a_hef_behind_a_host_graph(tmp_path):
    network, folder = make(tmp_path, with_slices(0))
    picture = Layer("net/input", (64, 32, 6), "uint16", 5 / 65535, 29000)
    layers = [Layer("net/conv", (64, 32, 8), "uint16", 100 / 65535)]
    with Hailo(compile_hef(folder, picture, layers)).installed(), Model(folder) as model:
        assert_close(model.run(TENSOR), whole(network, TENSOR), 1e-3)
    write_hef(folder / "model.hef", [Layer("net/input", (64, 32, 6))], layers)
    with pytest.raises(EdgerunError, match=r"ranges over 0\.\.255"):
        Model(folder, emulate=True)


def test_a_hef_that_contradicts_the_record(folder):
    layers = calibrated_layers(folder)
    squashed = [
        replace(x, scale=1 / 65535, zero_point=0) if x.shape[2] == 64 else x for x in layers
    ]
    for picture, outputs, extra, message in [
        (PIXELS, layers[1:], {}, "Its outputs are"),
        (Layer("net/input", (32, 64, 3)), layers, {}, "Its inputs are"),
        (replace(PIXELS, scale=1 / 255), layers, {}, "normalization"),
        (Layer("net/input", (32, 64, 3), format="NV12"), layers, {}, "nv12"),
        (PIXELS, squashed, {}, "sigmoid or softmax was added"),
        (PIXELS, layers, {"nms": Nms("iou", 3)}, "NMS built in"),
    ]:
        write_hef(folder / "model.hef", [picture], outputs, **extra)
        with pytest.raises(EdgerunError, match=message):
            Model(folder, emulate=True)
    write_hef(folder / "model.hef", [PIXELS], layers)
    with pytest.raises(EdgerunError, match="records another normalization"):
        Model(folder, emulate=True, config={"mean": 0, "std": 1})
    (folder / "._model.hef").write_bytes(b"left by macOS")
    Model(folder, emulate=True).close()
    shutil.copy(folder / "model.hef", folder / "OLD.HEF")
    with pytest.raises(EdgerunError, match="2 compiled models"):
        Model(folder)


@pytest.mark.parametrize("clue", [None, "names", "ranges"])
def test_outputs_of_one_shape(tmp_path, monkeypatch, clue):
    model = networks.yolov8(classes=64)
    for tensor in model.graph.initializer:  # class logits lie far below zero, as trained ones do
        if tensor.dims == [64] and (bias := onnx.numpy_helper.to_array(tensor)).mean() < -1:
            tensor.CopyFrom(onnx.numpy_helper.from_array(bias * 100, tensor.name))
    network, folder = make(tmp_path, model, calibration=IMAGES if clue == "ranges" else None)
    if clue == "names":
        cuts, plain_layer = json.loads((folder / "split.json").read_text())["outputs"], hefs._layer
        names = {f"net/conv{i}": cut["nodes"][0] for i, cut in enumerate(cuts[::-1])}
        monkeypatch.setattr(
            hefs,
            "_layer",
            lambda x, *rest: plain_layer(x, *rest) + hefs._field(5, names.get(x.name, "other")),
        )
    compute = compile_hef(folder, PIXELS, calibrated_layers(folder))
    if clue is None:
        with pytest.raises(EdgerunError, match="which is which"):
            Model(folder, emulate=True)
        return
    with Hailo(compute).installed(), Model(folder) as ours:
        assert_close(ours.run(TENSOR), whole(network, TENSOR), 1e-3)


def test_a_metis_build(tmp_path, monkeypatch):
    network, folder = make(tmp_path, networks.yolov5(), "metis")
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(from_numpy=np.asarray))
    transform = runpy.run_path(str(folder / "transform.py"))["get_preprocess_transform"]
    assert_close([transform(PIL.Image.fromarray(IMAGES[0, ..., ::-1]))], TENSOR, 1e-6)

    heads = whole(folder / "device_graph.onnx", TENSOR)[::-1]
    scale, fed = max(float(np.abs(head).max()) for head in heads) / 127, []
    manifest = builds.write_build(
        folder / "build" / "compiled_model",
        (64, 64),
        [head.shape for head in heads],
        [scale, 0],
        input_params=[0.0187, -14],
        input_padding=[0] * 8,
    )

    def compute(inputs):
        fed.append((inputs[0].reshape(1, 64, 64, 3).transpose(0, 3, 1, 2) + 14.0) * 0.0187)
        paddings = manifest["n_padded_ch_outputs"]
        return [
            plain.quantize(h, scale, 0, p, "int8") for h, p in zip(heads, paddings, strict=True)
        ]

    with Metis(compute).installed(), Model(folder) as model:
        assert model.info.tail == "kernel"
        assert_close(model.run(TENSOR), whole(network, TENSOR), 0.1)
    assert np.abs(fed[-1] - TENSOR).max() < 0.0187


@pytest.mark.parametrize(("target", "channels"), [("hailo8", 3), ("metis", 12)])
def test_focus_goes_to_the_host_for_the_metis_alone(tmp_path, target, channels):
    _, folder = make(tmp_path, networks.yolov5(focus=True), target)
    [port] = builds.session(folder / "device_graph.onnx").get_inputs()
    assert port.shape[1] == channels


@pytest.mark.parametrize(("target", "version"), [("hailo8l", "3.x"), ("hailo10h", "5.x")])
def test_every_hailo(tmp_path, target, version):
    network, out = networks.save(networks.yolov8(), tmp_path / "m.onnx"), tmp_path / "out"
    done = cli("split", network, "--target", target, "-o", out, "--config", "std=1", "--json")
    report = json.loads(done.stdout)
    assert [f"--hw-arch {target} " in line for line in report["commands"][1:]] == [True] * 3
    assert version in report["notes"][0]
    assert (out / "model.alls").read_text().endswith("[255.0, 255.0, 255.0])\n")
    with Model(out, emulate=True) as model:
        assert model.info.task == "detect"


def test_a_metis_build_gets_a_quarter_of_the_memory(v8, tmp_path):
    words = shlex.split(split(v8[0], "metis", tmp_path, config=IMAGENET).commands[1])
    asked = json.loads((tmp_path / words[words.index("--conf") + 1]).read_text())
    assert asked == {"aipu_cores_used": 1, "resources_used": 0.25}


@pytest.mark.parametrize(
    ("target", "count", "too_few"),
    [("hailo8", 1023, True), ("hailo8", 1024, False), ("metis", 99, True), ("metis", 100, False)],
)
def test_too_few_calibration_pictures(tmp_path, target, count, too_few):
    network = networks.save(networks.classifier(size=(8, 8)), tmp_path / "m.onnx")
    pictures = [IMAGES[0, :8, :8]] * count
    report = split(network, target, tmp_path / "out", calibration=pictures, config=IMAGENET)
    assert any(f"Too few calibration pictures: {count}." in n for n in report.notes) == too_few


@pytest.mark.parametrize("resample", [name for name in get_args(Resample) if name != "warp"])
@pytest.mark.parametrize("fit", get_args(Fit))
def test_the_transform_fits_pictures_as_predict_does(tmp_path, monkeypatch, fit, resample):
    network = networks.save(networks.classifier(size=(32, 48)), tmp_path / "m.onnx")
    config = {**IMAGENET, "fit": fit, "resample": resample, "channels": "bgr"}
    folder = split(network, "metis", tmp_path / "out", config=config).folder
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(from_numpy=np.asarray))
    transform = runpy.run_path(str(folder / "transform.py"))["get_preprocess_transform"]
    prepare, random = prepare_floats(network, config=config)[0], np.random.default_rng(0)
    for size in random.integers(20, 200, (8, 2)):
        # Mid-tones: where bicubic overshoots and clips, Pillow's releases differ from each other.
        bgr = random.integers(64, 192, (*size, 3), np.uint8)
        theirs = transform(PIL.Image.fromarray(bgr[..., ::-1]))
        np.testing.assert_allclose(theirs, prepare(bgr)[0], atol=2.1 / 255 / STD.min())


@pytest.mark.parametrize("target", ["hailo8", "metis"])
def test_a_quantized_model_is_refused(tmp_path, target):
    net = networks.Builder((1, 3, 64, 64))
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", "images", 0.01), 0.01)
    model = net.model((net.conv(x, 3, 8), (1, 8, 64, 64)))
    assert check(model, target)[0].rule == "quantized"
    with pytest.raises(EdgerunError, match="already quantized"):
        make(tmp_path, model, target)


@pytest.mark.parametrize("target", ["hailo8", "metis"])
def test_a_dynamo_export(tmp_path, target):
    network, folder = make(tmp_path, networks.dynamo_classifier(), target)
    assert_close(through_parts(folder, TENSOR), whole(network, TENSOR), 1e-5)
    rules = [finding.rule for finding in check(folder / "device_graph.onnx", target)]
    assert rules == ["opset"] * (target == "hailo8")


def test_operators_that_a_metis_lacks_are_named(tmp_path):
    with pytest.raises(EdgerunError, match=r"LayerNormalization in mid-graph.*Erf") as refusal:
        make(tmp_path, networks.windowed_classifier(), "metis")
    assert "edgerun fix" not in str(refusal.value)


@pytest.mark.parametrize("emulate", [None, True])
@pytest.mark.parametrize(
    ("model", "channels"),
    [(networks.yolov8(), 3), (networks.yolov5(), 24)],
    ids=["v8", "v5"],
)
def test_a_hef_with_the_usual_sigmoid(tmp_path, model, channels, emulate):
    network, folder = make(tmp_path, model)
    device = builds.session(folder / "device_graph.onnx")
    layers = [
        replace(x, scale=1 / 65535, zero_point=0) if x.shape[2] == channels else x
        for x in calibrated_layers(folder)
    ]
    write_hef(folder / "model.hef", [PIXELS], layers)

    def compute(inputs):
        heads = device_outputs(device, PIXELS, inputs[0])
        heads = [plain.sigmoid(v) if v.shape[2] == channels else v for v in heads]
        pairs = zip(heads, layers, strict=True)
        return [np.round(v / x.scale + x.zero_point).astype("u2") for v, x in pairs]

    with Model(network, config=IMAGENET) as source:
        expected = source.predict(IMAGES[0], conf=0.05)
    cv2.imwrite(str(tmp_path / "a.png"), IMAGES[0])
    with Hailo(compute).installed():
        with Model(folder, emulate=emulate) as ours:
            assert ours.info.tail == "kernel"
            assert_close(ours.run(TENSOR), whole(network, TENSOR), 1e-3)
            scores = ours.predict(IMAGES[0], conf=0.05).scores
        flags = "--float-config", f"mean={MEAN.tolist()}", "--float-config", f"std={STD.tolist()}"
        compared = cli("compare", folder, network, tmp_path / "a.png", "--conf", 0.05, *flags)
    assert len(expected) > 0
    assert scores[:10] == pytest.approx(expected.scores[:10], abs=1e-3)
    assert compared.exit_code == 0, compared.output


@pytest.mark.parametrize(
    "words", [("split", "--target", "hailo8"), ("split", "--target", "metis"), ("pack",)]
)
def test_no_guess_is_written(tmp_path, words):
    network, out = networks.save(networks.classifier(), tmp_path / "m.onnx"), tmp_path / "out"
    cv2.imwrite(str(tmp_path / "a.png"), IMAGES[0])
    words = words[0], network, *words[1:], "-o", out, "--calib", tmp_path / "a.png"
    refused = cli(*words, "--config", "task=classify")
    assert (refused.exit_code, "preprocess = " in refused.output) == (1, True), refused.output
    assert not out.exists()
    assert cli(*words, "--config", "task=classify", "--config", "preprocess=signed").exit_code == 0
    written = read_config_file(out / "edgerun.toml")
    assert (np.unique(written.mean), np.unique(written.std)) == (0.5, 0.5)


def test_a_real_hef_records_its_nodes(data):
    names = node_names(read_spec(data / "hef" / "yolov5n_seg_h8.hef"))
    assert {"Conv_209", "Conv_249", "Conv_289", "Mul_208"} <= set().union(*names.values())


@pytest.mark.parametrize(
    ("name", "level", "prototypes"),
    [
        ("yolov5n", {255: "Conv"}, False),
        ("yolov5n-v7.0-fp16", {255: "Conv"}, False),
        ("yolov8n-w8", {64: "Conv", 80: "Conv"}, False),
        ("yolov8n-seg-w8", {64: "Conv", 80: "Conv", 32: "Conv"}, True),
        ("yolo11n-pose-w8", {64: "Conv", 1: "Conv", 51: "Conv"}, False),
        ("yolo26n-w8", {4: "Conv", 80: "Conv"}, False),
        ("yolo26n-obb-w8", {4: "Conv", 15: "Conv", 1: "Conv"}, False),
        ("yolox_nano", {4: "Conv", 1: "Sigmoid", 80: "Sigmoid"}, False),
    ],
)
def test_real_yolos_are_cut_as_the_model_zoo_cuts_them(data, tmp_path, name, level, prototypes):
    network = data / "models" / f"{name}.onnx"
    record = split(network, "hailo8", tmp_path).record
    expected = [*level.items()] * 3 + [(32, "Mul")] * prototypes
    assert sorted((cut.shape[1], cut.operator) for cut in record.outputs) == sorted(expected)
    assert REFUSAL not in [f.severity for f in check(tmp_path / "device_graph.onnx", "hailo8")]
