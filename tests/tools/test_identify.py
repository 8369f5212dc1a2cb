"""`edgerun identify`, on drawn scenes and the built-in model, and on other people's models."""

import json
import shutil

import cv2
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from edgerun import InputError, Model
from edgerun.cli import main
from edgerun.loading.names import SHAPES
from edgerun.tools.identify import identify, write_settings
from edgerun.tools.scenes import draw_scene
from tests.support import networks
from tests.support.hefs import Layer, write_hef
from tests.support.standins.hailo import Hailo

SHAPES_ANCHORS = [[22, 21, 29, 28, 38, 36], [48, 46, 60, 57, 75, 71], [93, 88, 115, 109, 142, 135]]


def run(*arguments):
    return CliRunner().invoke(main, ["identify", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for seed in range(6):
        cv2.imwrite(str(folder / f"{seed}.png"), draw_scene(seed).image)
    return folder


@pytest.fixture
def colours(tmp_path):
    """A folder for each class, of flat pictures that are barely blue, green or red."""
    for channel, name in enumerate(["a blue", "b green", "c red"]):
        (tmp_path / "set" / name).mkdir(parents=True)
        for level in range(40, 200, 20):
            picture = np.full((40, 48, 3), level, np.uint8)
            picture[..., channel] += 6
            cv2.imwrite(str(tmp_path / "set" / name / f"{level}.png"), picture)
    return tmp_path / "set"


def strongest_channel(path):
    """Logits that are right only for BGR in 0..1: a darker input drowns in the ReLU."""
    net = networks.Builder((1, 3, 32, 32))
    channels = net.op("Relu", net.op("Conv", "images", np.eye(3).reshape(3, 3, 1, 1)))
    means = net.op("Flatten", net.op("GlobalAveragePool", channels))
    return networks.save(net.model((net.op("Mul", means, 10), (1, 3))), path)


def test_a_detectors_anchors_and_false_boxes_prevent_a_claim(tmp_path, scenes):
    """The built-in model's raw heads in floats. It takes 0..1 in RGB, and is surer on -1..1."""
    network = shutil.copy(SHAPES / "device_graph.onnx", tmp_path / "heads.onnx")
    report = identify(network, scenes, config={"preprocess": "unit", "channels": "rgb"})
    assert (report.settings, "anchors" in report.verdict) == (None, True)
    report = identify(network, scenes, config={"anchors": SHAPES_ANCHORS})
    steadiest = max(report.trials, key=lambda trial: trial.steadiness)
    assert (report.settings, steadiest.settings) == (
        None,
        {"preprocess": "unit", "channels": "rgb"},
    )


def test_a_detectors_colours_are_found(tmp_path, scenes):
    folder = shutil.copytree(SHAPES, tmp_path / "packed")
    (folder / "edgerun.toml").unlink()
    lines = run(folder, scenes).output.splitlines()
    assert (lines[0].split(), lines[1].split()[-1]) == (
        ["confidence", "steadiness", "settings"],
        '"rgb"',
    )


def test_a_classifier_needs_its_classes_and_is_then_written(tmp_path, colours):
    network = strongest_channel(tmp_path / "m.onnx")
    outcome = run(network, colours / "a blue", "--write")
    assert (outcome.exit_code, "a folder of pictures for each class" in outcome.output) == (1, True)
    file = tmp_path / "m.edgerun.toml"
    assert not file.exists()
    file.write_text("# mine")
    report = json.loads(run(network, colours, "--write", "--json").stdout)
    assert report["settings"].items() >= {"preprocess": "unit", "channels": "bgr"}.items()
    assert (report["ranking"][0]["score"], report["written"]) == (1, str(file))
    assert file.read_text().startswith("# mine\n")
    with Model(network) as model:
        assert model.predict(colours / "c red/40.png").class_ids[0] == 2
    assert "nothing to try" in run(network, colours).output
    with pytest.raises(InputError, match="already sets `channels`"):
        write_settings(file, {"channels": "rgb"})


def test_recipes_that_do_equally_well_are_not_told_apart(tmp_path, colours):
    net = networks.Builder((1, 3, 32, 32))
    means = net.op("Flatten", net.op("GlobalAveragePool", "images"))
    network = networks.save(net.model((net.op("Mul", means, 10), (1, 3))), tmp_path / "m.onnx")
    outcome = run(network, colours, "--write")
    assert (outcome.exit_code, "about as well" in outcome.output) == (1, True)
    assert not (tmp_path / "m.edgerun.toml").exists()


def test_on_a_chip_only_the_colours_and_the_fit_are_open(tmp_path, colours):
    write_hef(
        tmp_path / "m.hef", [Layer("n/in", (32, 32, 3))], [Layer("n/out", (3,), "uint8", 1, 9)]
    )
    with Hailo(lambda inputs: [inputs[0].reshape(-1, 3)[0, ::-1].copy()]).installed():
        report = identify(tmp_path / "m.hef", colours)
    assert (report.settings["channels"], len(report.trials)) == ("rgb", 4)


def test_the_emulator_says_nothing_of_a_chips_colour_order(tmp_path, colours):
    """The float network takes BGR, but the chip may swap the colours by itself."""
    logits = Layer("n/out", (3,), "uint16", 1 / 4096, 9)
    write_hef(tmp_path / "m.hef", [Layer("n/in", (32, 32, 3))], [logits])
    net = networks.Builder((1, 3, 32, 32))
    means = net.op("Flatten", net.op("GlobalAveragePool", "images"))
    model = net.model((net.op("Gemm", means, 10 * np.eye(3)), (1, 3)))
    network = networks.save(model, tmp_path / "float.onnx")
    report = identify(tmp_path / "m.hef", colours, emulate=network, config={"preprocess": "unit"})
    assert [trial.settings.get("channels") for trial in report.trials] == [None, None]
    assert report.settings is None


def test_a_map_gets_a_contact_sheet(tmp_path, scenes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = networks.Builder((1, 3, 32, 32))
    networks.save(net.model((net.conv("images", 3, 4), (1, 4, 32, 32))), "map.onnx")
    report = json.loads(run("map.onnx", scenes, "--json").stdout)
    assert (report["settings"], len(report["ranking"])) == (None, 6)
    assert len(cv2.imread(report["sheet"])) == 6 * 236
    assert "--overwrite" in run("map.onnx", scenes).output
    run("map.onnx", scenes, "--config", "preprocess=unit", "--config", "channels=rgb", "--write")
    with Model("map.onnx") as model:
        assert model.predict(scenes / "0.png").task == "semantic"


def test_one_photo_is_too_few(tmp_path, scenes):
    with pytest.raises(InputError, match="at least 4 photos"):
        identify(networks.save(networks.yolov8(), tmp_path / "m.onnx"), scenes / "0.png")


def yolox_raw_heads(data, path):
    """YOLOX-Nano, cut where each level is one tensor of 85 channels."""
    source = data / "models/yolox_nano.onnx"
    graph = onnx.load(source).graph
    joined = {node.output[0] for node in graph.node if node.op_type == "Concat"}
    heads = [n.input[0] for n in graph.node if n.op_type == "Reshape" and n.input[0] in joined]
    onnx.utils.extract_model(str(source), str(path), [graph.input[0].name], heads)
    return path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("custom/yolox_nano_early.onnx", {"preprocess": "imagenet", "channels": "rgb"}),
        # As PaddleDetection trains it. The repository that the file is from feeds it BGR.
        (
            "custom/picodet_s_320.onnx",
            {"preprocess": "imagenet", "channels": "rgb", "fit": "stretch"},
        ),
        ("families/models/nanodet_m_320.onnx", {"preprocess": "imagenet", "channels": "bgr"}),
        ("raw heads", {"head": "yolox", "preprocess": "bytes", "channels": "bgr"}),
        ("custom/plate_colour.onnx", None),
    ],
)
def test_real_models_on_eight_photos(data, tmp_path, name, expected):
    (photos := tmp_path / "photos").mkdir()
    for path in sorted((data / "coco/images").iterdir())[:8]:
        shutil.copy(path, photos)
    network = yolox_raw_heads(data, tmp_path / "m.onnx") if name == "raw heads" else data / name
    assert identify(network, photos, device_options={"threads": 1}).settings == expected
