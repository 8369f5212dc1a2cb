"""`edgerun compare` names the cause that is planted, and none in a sound build."""

import json
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from edgerun.cli import main
from edgerun.loading.names import SHAPES
from edgerun.tools.pack import pack
from edgerun.tools.scenes import draw_scene
from edgerun.tools.split import split
from tests.support import builds, networks, plain
from tests.support.hefs import Layer, Level, Nms, write_hef
from tests.support.networks import STRIDES
from tests.support.standins.axelera import Metis
from tests.support.standins.hailo import Hailo

SIZE = (640, 640)
GRIDS = [640 // stride for stride in STRIDES]
HEADS = [(1, 30, grid, grid) for grid in GRIDS]


def run(*arguments, status=None):
    done = CliRunner().invoke(main, ["compare", *map(str, arguments)], catch_exceptions=False)
    assert status in (None, done.exit_code), done.output
    return done


def report_of(*arguments):
    done = run(*arguments, "--json")
    assert done.stdout, done.output
    report = json.loads(done.stdout)
    assert done.exit_code == (report["verdict"] != "sound")
    return report


def finding(report):
    return report["cause"]["name"] if report["cause"] else report["verdict"]


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    """The shapes network: its float file, a picture, its device part and its anchors."""
    folder = tmp_path_factory.mktemp("float")
    cv2.imwrite(str(folder / "scene.png"), draw_scene(0).image)
    device, tail = (builds.session(SHAPES / f"{n}_graph.onnx") for n in ("device", "postprocess"))
    rows = builds.run(tail, [np.full(shape, 0.5, np.float32) for shape in HEADS])[0][0]
    starts = np.cumsum([0, *np.repeat(np.square(GRIDS), 3)])[:-1]
    return SimpleNamespace(
        given=(builds.shapes_network(folder / "float.onnx"), folder / "scene.png"),
        heads=lambda tensor: builds.run(device, [np.ascontiguousarray(tensor, np.float32)]),
        anchors=rows[starts, 2:4].round(2).reshape(3, 6).astype(float),
    )


def same(values):
    return values


def logit(values):
    values = values.astype(np.float64).clip(1e-9, 1 - 1e-9)
    return np.log(values / (1 - values))


def noisy(values):
    """Noise that no hypothesis models, as from a chip's inner arithmetic: about 35 dB."""
    return plain.sigmoid(logit(values) + np.random.default_rng(0).normal(0, 0.05, values.shape))


def on_metis(
    net, folder, *flags, before=same, after=same, params=builds.UNIT, sigmoid=False, stretch=1,
    tweak=None, **build,
):  # fmt: skip
    anchors = net.anchors * stretch
    graph = builds.yolov5_tail(5, SIZE, anchors, STRIDES, (0, 1, 2), sigmoid=sigmoid, tweak=tweak)
    manifest = builds.write_build(folder, SIZE, HEADS, params, graph=graph, **build)

    def compute(inputs):
        heads = net.heads(before(builds.read_input(manifest, inputs)))
        return builds.write_outputs(manifest, map(after, heads))

    with Metis(compute=compute).installed():
        return report_of(folder, *net.given, *flags)


def on_hailo(net, folder, *flags, before=same, after=same, params=(1 / 255, 0), stretch=1):
    layers = [Layer(f"net/conv{g}", (g, g, 30), "uint8", *params) for g in GRIDS]
    write_hef(folder / "net.hef", [Layer("net/input", (*SIZE, 3))], layers)
    (folder / "edgerun.toml").write_text(f"anchors = {(net.anchors * stretch).tolist()}")

    def compute(inputs):
        heads = net.heads(before(plain.to_tensor(inputs[0][..., ::-1])))
        return [plain.quantize(after(head), *params, [0] * 8, "uint8")[0] for head in heads]

    with Hailo(compute=compute).installed():
        return report_of(folder / "net.hef", *net.given, *flags)


def swap(tensor):
    return tensor[:, ::-1]


def shuffled(values):
    return np.random.default_rng(0).permutation(values.ravel()).reshape(values.shape)


@pytest.mark.parametrize("device", [on_metis, on_hailo])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"after": noisy}, "sound"),
        ({"before": swap, "after": noisy}, "swapped colours"),
        ({"before": lambda x: x * 255}, "missing normalization"),
        ({"before": lambda x: x / 255}, "doubled normalization"),
        ({"after": plain.sigmoid}, "doubled sigmoid"),
        ({"after": logit}, "missing sigmoid"),
        ({"stretch": 1.6, "after": noisy}, "wrong anchors"),
        ({"after": shuffled}, "unexplained"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_on_both_chips(net, tmp_path, device, fault, expected):
    report = device(net, tmp_path, **fault)
    assert finding(report) == expected, report
    assert report["device"].startswith("axelera" if device is on_metis else "hailo")
    if expected == "wrong anchors":
        fix = report["cause"]["fix"]
        named = json.loads(fix[fix.index("[[") : fix.index("]]") + 2])
        np.testing.assert_allclose(named, net.anchors, atol=0.011)


def shifted(builder, rows):
    return builder.op("Add", rows, [60, 0, 0, 0, 0, 0, 0, 0, 0, 0])


def gated_again(builder, rows):
    boxes, scores = builder.split(rows, (4, 6), 2)
    return builder.op("Concat", boxes, builder.op("Sigmoid", scores), axis=2)


LOGITS = {"after": logit, "params": [0.1, 40]}
AS_UNIT = ("--config", "mean=0", "--config", "std=1")


@pytest.mark.parametrize(
    ("device", "flags", "fault", "expected", "words"),
    [
        (on_metis, (), {"sigmoid": True}, "doubled sigmoid", "postprocess graph"),
        (on_metis, (), LOGITS, "missing sigmoid", "is no probability"),
        (on_metis, (), {**LOGITS, "sigmoid": True, "tweak": gated_again}, "doubled sigmoid", "off"),
        (on_metis, (), {"input_params": [1, -128]}, "missing normalization", "0..255"),
        (on_metis, (), {"params": [0.6 / 255, -128]}, "poor calibration", "clips"),
        (on_metis, (), {"params": [0.3, -128]}, "poor calibration", "coarse"),
        (on_metis, (), {"input_params": [0.3 / 255, -128]}, "poor calibration", "the input"),
        (on_metis, AS_UNIT, {"input_params": [2, -128]}, "poor calibration", "the input"),
        (on_metis, (), {"stretch": 1.07}, "wrong anchors", "postprocess graph"),
        (on_metis, (), {"tweak": shifted}, "unexplained", ""),
        (on_metis, ("--config", "channels=bgr"), {}, "swapped colours", 'channels = \\"rgb'),
        (on_metis, ("--config", "channels=bgr"), {"before": swap}, "sound", ""),
        (on_hailo, (), {"params": (0.6 / 255, 0)}, "poor calibration", "clips"),
        (on_hailo, ("--config", "sigmoid=false"), {}, "doubled sigmoid", "sigmoid = true"),
    ],
)
def test_faults_in_graphs_scales_and_settings(net, tmp_path, device, flags, fault, expected, words):
    report = device(net, tmp_path, *flags, **fault)
    assert finding(report) == expected, report
    assert words in json.dumps(report)


def test_figures_are_those_of_plain_arithmetic(net, tmp_path):
    scale = 0.6 / 255
    report = on_metis(net, tmp_path, params=[scale, -128])
    picture = plain.letterbox(cv2.imread(str(net.given[1])), SIZE)[0]
    for output, head in zip(report["outputs"], net.heads(plain.to_tensor(picture)), strict=True):
        noise = np.round(head / scale).clip(0, 255) * scale - head
        snr = 10 * np.log10(np.sum(head**2) / np.sum(noise**2))
        assert output["snr_db"] == pytest.approx(snr, abs=0.2)
        assert output["clipped"] == pytest.approx(np.mean(head > 255.5 * scale), rel=0.02)


@pytest.mark.parametrize(
    ("before", "after", "stretch", "expected"),
    [
        (same, same, 1, "sound"),
        (swap, same, 1, "swapped colours"),
        (same, same, 1.6, "wrong anchors"),
        (same, np.zeros_like, 1, "unexplained"),
    ],
)
def test_hef_that_hides_its_heads(net, tmp_path, before, after, stretch, expected):
    anchors = (net.anchors * stretch).round().astype(int).tolist()
    layers = [Layer(f"net/conv{g}", (g, g, 30), scale=1 / 255) for g in GRIDS]
    levels = tuple(Level(STRIDES[i], i, anchors=tuple(anchors[i])) for i in range(3))
    nms = Nms("yolov5", 5, levels)
    write_hef(tmp_path / "net.hef", [Layer("net/input", (*SIZE, 3))], layers, nms=nms)

    def compute(inputs):
        heads = net.heads(before(plain.to_tensor(inputs[0][..., ::-1])))
        rows = plain.yolov5_rows([after(head) for head in heads], STRIDES, anchors)[0]
        scores = rows[:, 4:5] * rows[:, 5:]
        return [plain.by_class_buffer(plain.corners(rows), scores, SIZE, conf=0.25, iou_limit=0.45)]

    with Hailo(compute=compute).installed():
        report = report_of(tmp_path / "net.hef", *net.given, "--device-option", "api=binding")
    assert finding(report) == expected, report
    assert report["outputs"] == []
    assert "none to compare" in report["notes"][0]


def test_packed_folder_as_text_with_pictures(net, tmp_path):
    output = run(SHAPES, *net.given, "--save", tmp_path, status=0).stdout
    for text in "on emulator", "only the effect of the build's scales", "dB", "is sound":
        assert text in output
    assert ["matched", str(len(draw_scene(0).boxes))] in map(str.split, output.splitlines())
    assert cv2.imread(str(tmp_path / "worst-1-scene.png")).shape == (760, 2566, 3)


def test_pictures_with_nothing_in_them_prove_nothing(net, tmp_path):
    cv2.imwrite(str(tmp_path / "grey.png"), np.full((90, 120, 3), 220, np.uint8))
    assert finding(report_of(SHAPES, net.given[0], tmp_path)) == "inconclusive"


def test_emulation_only_on_request_and_settings_shared_by_a_folder(net, tmp_path):
    layers = [Layer(f"net/conv{g}", (g, g, 30), scale=1 / 255) for g in GRIDS]
    write_hef(tmp_path / "net.hef", [Layer("net/input", (*SIZE, 3))], layers)
    (tmp_path / "edgerun.toml").write_text(f"anchors = {net.anchors.tolist()}")
    network = shutil.copy(net.given[0], tmp_path)
    arguments = tmp_path / "net.hef", network, net.given[1]
    assert run(*arguments, status=1).stdout == ""
    report = report_of(*arguments, "--emulate", network)
    assert (report["device"], report["verdict"]) == ("emulator", "sound")


def test_refusals(net, tmp_path):
    network, picture = net.given
    other = networks.save(networks.yolov5(3, SIZE), tmp_path / "other.onnx")
    assert "is a float network" in run(network, network, picture, status=1).output
    assert "3 classes" in run(SHAPES, other, picture, status=1).output
    assert "missing.png" in run(SHAPES, network, tmp_path / "missing.png", status=1).output


@pytest.mark.parametrize(
    ("task", "figure"),
    [("classify", "same_top1"), ("embed", "mean_cosine"), ("tensors", "mean_relative_error")],
)
def test_other_tasks(net, tmp_path, task, figure):
    network, picture = networks.save_classifier(tmp_path / "net.onnx"), net.given[1]
    folder = pack(network, [picture], tmp_path / "build", config={"task": task})
    report = report_of(folder, network, picture, "--save", tmp_path / "worst")
    assert finding(report) == "sound", report
    assert report["agreement"][figure] == pytest.approx(int(task != "tensors"), abs=0.01)
    wrong = report_of(folder, network, picture, "--config", "channels=bgr")
    assert finding(wrong) == "swapped colours", wrong


IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
RECIPE = "".join(f"{key} = {value}\n" for key, value in IMAGENET.items()) + 'channels = "rgb"\n'


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """A classifier's float file with its settings, and a picture of the input's size."""
    folder = tmp_path_factory.mktemp("resnet")
    (folder / "edgerun.toml").write_text(RECIPE + 'fit = "stretch"\n')
    cv2.imwrite(str(folder / "a.png"), cv2.resize(draw_scene(0).image, (64, 64)))
    return networks.save(networks.dynamo_classifier(), folder / "net.onnx"), folder / "a.png"


def classified_on_metis(resnet, folder, params, before=same, after=same):
    session = builds.session(resnet[0])
    manifest = builds.write_build(
        folder, (64, 64), [(1, 10, 1, 1)], params, input_params=[0.0187, -14]
    )
    (folder / "edgerun.toml").write_text(RECIPE + 'fit = "stretch"\ntask = "classify"\n')

    def compute(inputs):
        tensor = np.ascontiguousarray(before(builds.read_input(manifest, inputs)), np.float32)
        logits = builds.run(session, [tensor])[0]
        return builds.write_outputs(manifest, [after(logits)[..., None, None]])

    with Metis(compute=compute).installed():
        return report_of(folder, *resnet)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def test_a_softmax_on_the_device_is_sound(resnet, tmp_path):
    report = classified_on_metis(resnet, tmp_path, builds.UNIT, after=softmax)
    assert finding(report) == "sound", report


def test_colours_swapped_after_normalizing(resnet, tmp_path):
    report = classified_on_metis(resnet, tmp_path, [0.15, 0], before=swap)
    assert finding(report) == "swapped colours", report
    assert "after normalizing" in report["cause"]["evidence"]
    assert 'channels = "bgr", mean = [0.406, 0.456, 0.485]' in report["cause"]["fix"]


def test_heavy_clipping_is_a_fault_though_the_best_class_survives(resnet, tmp_path):
    pixels = cv2.imread(str(resnet[1]))[None, ..., ::-1] / 255
    tensor = ((pixels - IMAGENET["mean"]) / IMAGENET["std"]).transpose(0, 3, 1, 2)
    logits = np.sort(builds.run(builds.session(resnet[0]), [tensor.astype("f4")])[0][0])
    low, high = logits[5:7].mean(), logits[-1] + 0.1
    scale = float(high - low) / 255
    report = classified_on_metis(resnet, tmp_path, [scale, round(-128 - low / scale)])
    assert report["agreement"]["mean_moved_probability"] < 0.15
    assert finding(report) == "poor calibration", report
    assert "clips 60%" in report["cause"]["evidence"]


@pytest.mark.parametrize("flags", [{}, {"start": ["Conv_2", "Add_3"], "end": ["Add_3"]}])
def test_a_split_folder_is_compared_at_its_own_cut(resnet, tmp_path, flags):
    split(resnet[0], "metis", tmp_path, calibration=resnet[1:], **flags)
    report = report_of(tmp_path, *resnet, "--emulate")
    assert (finding(report), report["outputs"][0]["shape"][2:]) == ("sound", [32, 32])
    wrong = report_of(tmp_path, *resnet, "--config", "channels=bgr", "--emulate")
    assert finding(wrong) == "swapped colours", wrong


def test_a_build_that_leaves_the_pooling_to_the_host(resnet, tmp_path):
    [cut] = split(resnet[0], "metis", tmp_path / "cut", calibration=resnet[1:]).record.outputs
    builds.write_build(
        tmp_path / "build", (64, 64), [cut.shape], [cut.range[1] / 255, -128],
        graph=onnx.load(tmp_path / "cut/postprocess_graph.onnx"), input_params=[0.0187, -14],
    )  # fmt: skip
    shutil.copy(tmp_path / "cut/edgerun.toml", tmp_path / "build")
    report = report_of(tmp_path / "build", *resnet, "--emulate", resnet[0])
    assert finding(report) == "sound", report


@pytest.fixture
def photos(data):
    return sorted((data / "coco/images").iterdir())[:3]


@pytest.mark.parametrize(("channels", "expected"), [("rgb", "sound"), ("bgr", "swapped colours")])
def test_forum_build_with_yolov5n(data, photos, tmp_path, channels, expected):
    manifest = builds.forum_build(data, tmp_path)
    with Metis(compute=builds.forum_chip(data, manifest)).installed():
        arguments = data / "models/yolov5n.onnx", *photos, "--config", f"channels={channels}"
        report = report_of(tmp_path, *arguments)
    assert finding(report) == expected, report


@pytest.mark.parametrize(
    ("name", "figure", "perfect"),
    [
        ("yolov8n", "mean_iou", 1),
        ("yolov8n-seg", "mean_mask_iou", 1),
        ("yolo11n-pose", "mean_keypoint_shift", 0),
    ],
)
def test_packed_real_models(data, tmp_path, name, figure, perfect):
    network, photo = data / f"models/{name}-w8.onnx", data / "photos/street.jpg"
    report = report_of(pack(network, [photo], tmp_path / "build"), network, photo)
    assert finding(report) == "sound", report
    assert report["agreement"][figure] == pytest.approx(perfect, abs=0.05)


@pytest.mark.parametrize(
    ("name", "photo", "settings", "wrong"),
    [
        ("ppocrv4_rec", "text_line_0.png", {}, "blank=last"),
        (
            "ppocrv4_det",
            "text_page.png",
            {"task": "text_boxes", "preprocess": "signed"},
            "sigmoid=false",
        ),
        ("face_landmark", "person_a1.jpg", {}, "units=0..1"),
    ],
)
def test_equal_outputs_that_are_decoded_wrongly(data, tmp_path, name, photo, settings, wrong):
    network, photo = data / f"families/models/{name}.onnx", data / "families/photos" / photo
    folder = pack(network, [photo], tmp_path / "build", config=settings)
    assert finding(report_of(folder, network, photo)) == "sound"
    assert finding(report_of(folder, network, photo, "--config", wrong)) != "sound"


def test_a_face_detectors_keypoints_count(data, tmp_path):
    network, photo = data / "families/models/scrfd_500m_kps.onnx", data / "photos/zidane.jpg"
    folder = pack(network, [photo], tmp_path / "build")
    assert finding(report_of(folder, network, photo)) == "sound"
    manifest = json.loads((folder / "manifest.json").read_text())
    for scale_and_zero in manifest["dequantize_params"][6:]:
        scale_and_zero[0] /= 10
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert finding(report_of(folder, network, photo)) == "poor calibration"


def test_a_network_that_takes_bytes(data, tmp_path):
    network, photo = data / "families/models/ssd_mobilenet_v1.onnx", data / "photos/bus.jpg"
    report = report_of(pack(network, [photo], tmp_path / "build"), network, photo)
    assert report["agreement"]["matched"] >= 4
