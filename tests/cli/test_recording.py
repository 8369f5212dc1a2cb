import json

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgerun import Model
from edgerun.cli import main
from edgerun.cli.recording import recording
from edgerun.tools.pack import pack
from edgerun.tools.scenes import draw_scene
from tests.support import builds, networks
from tests.support.fixed_outputs import write_fixed


def cli(*arguments, command=main, status=0):
    outcome = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


def detections(*arguments):
    return [entry["detections"] for entry in json.loads(cli(*arguments, "--json").stdout)]


@pytest.fixture
def pictures(tmp_path):
    paths = [tmp_path / f"{seed}.png" for seed in range(2)]
    for seed, path in enumerate(paths):
        cv2.imwrite(str(path), draw_scene(seed).image)
    return paths


def test_record_list_and_replay(tmp_path, pictures):
    folder = tmp_path / "field"
    live = detections("predict", "shapes", *pictures, "--record", folder, "--max-det", 2)
    replay = "predict", "shapes", "--replay", folder
    assert sorted(detections(*replay), key=str) == sorted(live, key=str)
    assert [len(found) for found in detections(*replay, "--max-det", 1)] == [1, 1]
    assert detections(*replay, *pictures, "--max-det", 2) == live
    assert "2 frames" in cli(folder, command=recording).stdout
    listed = json.loads(cli(folder, "--save", tmp_path / "out", "--json", command=recording).stdout)
    assert [entry["options"]["max_det"] for entry in listed["frames"]] == [2, 2]
    saved = detections(*replay, tmp_path / "out", "--max-det", 2)
    assert sorted(saved, key=str) == sorted(live, key=str)
    cv2.imwrite(str(pictures[0]), draw_scene(5).image)
    assert "not in the recording" in cli(*replay, pictures[0], status=1).stderr
    cli("predict", "shapes", status=2)


def test_each_recorded_region_is_reported_and_drawn(tmp_path, scene):
    with Model("shapes", record=tmp_path / "r") as model:
        model.predict_regions(scene.image[..., ::-1], [(0, 0, 99, 99), (9, 9, 99, 99)], color="rgb")
    outcome = cli("predict", "shapes", "--replay", tmp_path / "r", "--save", tmp_path / "out")
    assert "2 frames, 2 predicted, 0 dropped" in outcome.stderr
    copies = [cv2.imread(str(path)) for path in (tmp_path / "out").iterdir()]
    assert [np.array_equal(copy[200:], scene.image[200:]) for copy in copies] == [True, True]


def test_compare_takes_a_recording_in_place_of_a_board(tmp_path, pictures):
    network, folder = builds.shapes_network(tmp_path / "float.onnx"), tmp_path / "r"
    cli("predict", "shapes", *pictures, "--record", folder)
    live = json.loads(cli("compare", "shapes", network, *pictures, "--json").stdout)
    for images in (), pictures:
        arguments = "compare", "shapes", network, *images, "--replay", folder, "--json"
        report = json.loads(cli(*arguments).stdout)
        assert (report["device"], report["verdict"], report["images"]) == ("replay", "sound", 2)
        assert (report["outputs"], report["agreement"]) == (live["outputs"], live["agreement"])
    refusal = cli(*arguments, "--config", "channels=bgr", status=1)
    assert "recorded with channels = 'rgb'" in refusal.stderr


def test_compare_sees_a_classifiers_regions_as_the_device_did(tmp_path, scene):
    network = networks.save_classifier(tmp_path / "c.onnx")
    pack(network, [draw_scene(seed).image for seed in range(4)], tmp_path / "build")
    with Model(tmp_path / "build", record=tmp_path / "r") as model:
        model.predict_regions(scene.image, scene.boxes, margin=1)
    arguments = "compare", tmp_path / "build", network, "--replay", tmp_path / "r", "--json"
    report = json.loads(cli(*arguments).stdout)
    assert (report["verdict"], report["images"]) == ("sound", len(scene.boxes))


def test_predict_says_when_nothing_is_decoded(tmp_path, pictures):
    write_fixed(tmp_path / "m.onnx", {"out": np.ones((1, 3, 5, 7, 2), np.float32)})
    outcome = cli("predict", tmp_path / "m.onnx", *pictures, "--json")
    assert outcome.stderr.count("Nothing is decoded") == 1
    assert "decoder=" in outcome.stderr
    assert "decoder=" not in outcome.stdout
    assert "Nothing is decoded" not in cli("predict", "shapes", pictures[0]).stderr
