"""The real face, palm and NanoDet models, against upstream's answers."""

import itertools

import cv2
import numpy as np
import pytest

from edgerun import Model
from edgerun.tools.pack import pack
from tests.support import families

MODELS = {
    "scrfd_500m_kps": "scrfd",
    "retinaface_mnet025": "retinaface",
    "yunet_n_640": "yunet",
    "lightface_slim_320": "lightface",
    "lightface_slim_320_offsets": "lightface",
    "lightface_slim_320_heads": "lightface",
    "palm_lite": "palm",
    "nanodet_m_320": "nanodet",
}
# `split` refuses NanoDet's channel shuffles and the palm detector's padding of channels.
UNCUT = ("nanodet_m_320", "metis"), ("palm_lite", "metis")


@pytest.mark.parametrize("name", MODELS)
def test_the_cpu_gives_upstreams_answers_with_no_settings(data, name):
    answers = families.load_answers(data, name)
    # The face and palm families bring their upstream's thresholds.
    options = answers.options if name == "nanodet_m_320" else {}
    with Model(answers.network, **options) as model:
        assert (model.info.task, model.info.head) == ("detect", MODELS[name])
        for path, entry in answers.images.items():
            image, detections = cv2.imread(str(path)), entry["detections"]
            if name == "nanodet_m_320" and image.shape[:2] == (640, 424):
                # Upstream's int(320 / (640 / 424)) is 211, not 212.
                image = cv2.resize(image, (211, 320), interpolation=cv2.INTER_AREA)
                gain = np.tile([211 / 424, 0.5], 2)
                detections = [{**each, "box": each["box"] * gain} for each in detections]
            result = model.predict(image)
            families.assert_same_detections(result, detections, answers.settings["conf"])
            assert {*result.labels} >= {each["name"] for each in detections[:1]}


@pytest.mark.parametrize(
    ("name", "target"),
    [pair for pair in itertools.product(MODELS, families.TARGETS) if pair not in UNCUT],
)
def test_int8_keeps_the_clear_answers_and_a_kernel_replaces_the_graph(data, tmp_path, name, target):
    answers = families.load_answers(data, name)
    if name != "palm_lite":
        answers = answers.some("zidane.jpg", "bus.jpg", "5001.jpg", "25603.jpg")
    network, pictures = answers.network, answers.images
    with families.open_int8(network, target, pictures, tmp_path, **answers.options) as model:
        assert (model.info.head, model.info.tail) == (MODELS[name], "kernel")
        share = families.share_kept(model, answers)
    assert share >= 0.9


@pytest.mark.parametrize("name", [name for name, _ in UNCUT])
def test_what_split_refuses_for_the_metis_runs_as_a_packed_build(data, tmp_path, name):
    answers = families.load_answers(data, name)
    pack(answers.network, list(answers.images), tmp_path)
    with Model(tmp_path, **answers.options) as model:
        assert model.info.head == MODELS[name]
        assert families.share_kept(model, answers) >= 0.9


def test_the_real_lightface_hef_finds_the_faces(data):
    answers = families.load_answers(data, "lightface_slim_320_heads").some("zidane.jpg")
    hef = data / "hef/lightface_slim_h10.hef"
    for network in answers.network, answers.network.with_name("lightface_slim_320.onnx"):
        with Model(hef, emulate=network, **answers.options) as model:
            assert (model.info.head, model.info.tail) == ("lightface", "kernel")
            assert families.share_kept(model, answers) == 1
            assert set(model.predict(data / "photos/zidane.jpg").labels) == {"face"}
