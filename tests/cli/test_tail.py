"""`--tail kernel` and `--tail FLOAT.onnx`."""

import json

import cv2
import numpy as np
import pytest

from tests.cli.test_recording import cli
from tests.support import networks
from tests.support.hefs import Layer, Level, Nms, write_hef
from tests.support.standins.hailo import Hailo

ANCHORS = ((6, 10, 9, 20, 21, 8), (14, 33, 30, 17, 25, 26), (40, 22, 31, 50, 60, 58))
HEADS = [Layer(f"net/conv{grid}", (grid, grid, 24), "uint16", 1 / 65535) for grid in (8, 4, 2)]
BOX = [33, 23, 39, 33]  # the first anchor, in the middle of the cell that `planted` fills


def planted(_inputs):
    codes = [np.zeros(layer.shape, np.uint16) for layer in HEADS]
    codes[0][3, 4, :8] = 65535 * np.array([0.5, 0.5, 0.5, 0.5, 1, 0, 0.9, 0])
    return codes


@pytest.fixture(params=["kernel", "network"])
def model(request, tmp_path):
    """A HEF and its flag. Only the NMS op, or the float network, knows the anchors."""
    path, picture = tmp_path / "m.hef", Layer("net/input", (64, 64, 3))
    if request.param == "kernel":
        levels = tuple(Level(8 << i, i, anchors=sizes) for i, sizes in enumerate(ANCHORS))
        write_hef(path, [picture], HEADS, nms=Nms("yolov5", 3, levels))
        return path, "--tail", "kernel"
    write_hef(path, [picture], HEADS)
    return path, "--tail", networks.save(networks.yolov5(anchors=ANCHORS), tmp_path / "float.onnx")


def test_predict_decodes_with_the_true_anchors_and_replays(tmp_path, model):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((64, 64, 3), np.uint8))
    with Hailo(planted).installed():
        live = cli("predict", *model, tmp_path / "a.png", "--json", "--record", tmp_path / "r")
    for outcome in live, cli("predict", *model, "--json", "--replay", tmp_path / "r"):
        [entry] = json.loads(outcome.stdout)
        [found] = entry["detections"]
        assert (found["class_id"], found["box"]) == (1, pytest.approx(BOX, abs=0.01))


def test_inspect_shows_the_whole_output(model):
    info = json.loads(cli("inspect", *model, "--json").stdout)
    assert (info["head"], info["tail"], info["nms"]) == ("yolov5", "kernel", None)
    assert "anchors" not in info["assumed"]


def test_inspect_refuses_an_unknown_tail():
    assert "not 'kernal'" in cli("inspect", "shapes", "--tail", "kernal", status=1).stderr
